//! The task that keeps a consumer's stream open and sends its settlements.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use stratalog_api::Error;
use stratalog_api::v1::group_service_client::GroupServiceClient;
use stratalog_api::v1::{AckRequest, ErrorReason, SubscribeRequest};
use stratalog_route::Backoff;
use tokio::time::{Instant, sleep};
use tonic::Response;

use super::replies::Replies;
use super::{Shared, outputs};
use crate::Client;
use crate::client::stub_call;

/// Of acknowledgements with outputs. They keep the disk busy while others are on their way to it.
const REQUESTS_IN_FLIGHT: usize = 16;

/// Opens a stream and takes its first reply, which is the proof of membership.
pub async fn subscribe(
    client: &Client,
    request: &SubscribeRequest,
    shared: &Shared,
) -> Result<Replies, Error> {
    let join = |channel| {
        let opened = Replies::open(channel, request.clone());
        async move {
            let mut replies = opened.await?;
            let first = replies.next().await?;
            Ok(Response::new((first, replies)))
        }
    };
    let (first, replies) = client.call(join).await?;
    shared.update(|inbox, acks| inbox.receive(first, acks));
    Ok(replies)
}

/// Runs until the consumer has left, is dropped, or cannot go on. The stream stays open until the
/// last settlement is answered, since its leases end with it.
pub async fn run(client: Client, request: SubscribeRequest, replies: Replies, shared: Arc<Shared>) {
    let receive = async {
        let failure = receive(&client, &request, replies, &shared).await;
        shared.update(|inbox, _| inbox.end(failure));
        pending().await
    };
    let outcome = tokio::select! {
        outcome = settle(&client, &request, &shared) => outcome,
        never = receive => never,
    };
    let left = || Error::new(ErrorReason::LeaseLost, "the consumer has left its group");
    let failure = outcome.err().unwrap_or_else(left);
    shared.update(|inbox, acks| {
        inbox.end(failure.clone());
        acks.end(failure);
    });
    shared.has_answer.notify_waiters();
}

async fn receive(
    client: &Client,
    request: &SubscribeRequest,
    mut replies: Replies,
    shared: &Shared,
) -> Error {
    loop {
        while shared.state.lock().inbox.is_full() {
            shared.has_room.notified().await;
        }
        match replies.next().await.map_err(Error::from) {
            Ok(reply) => shared.update(|inbox, acks| inbox.receive(reply, acks)),
            Err(error) if error.is_retry_safe() && !shared.state.lock().acks.is_leaving => {
                shared.update(|inbox, _| inbox.lose_all());
                match subscribe(client, request, shared).await {
                    Ok(rejoined) => replies = rejoined,
                    Err(error) => return error,
                }
            }
            Err(error) => return error,
        }
    }
}

async fn settle(client: &Client, member: &SubscribeRequest, shared: &Shared) -> Result<(), Error> {
    let (mut sent, mut answers) = (VecDeque::new(), FuturesOrdered::new());
    loop {
        let (next, is_closed) = shared.update(|_, acks| {
            let next = match sent.back() {
                None => acks.take_request(),
                Some(last) if sent.len() < REQUESTS_IN_FLIGHT => acks.take_follower(last),
                Some(_) => None,
            };
            (next, acks.is_closed)
        });
        if let Some(mut request) = next {
            request.group.clone_from(&member.group);
            request.consumer.clone_from(&member.consumer);
            answers.push_back(send(client, outputs::joined(&request)));
            sent.push_back(request);
            continue;
        }
        if is_closed && sent.is_empty() {
            return Ok(());
        }
        let answer = tokio::select! {
            biased;
            Some(answer) = answers.next() => answer,
            () = shared.has_acks.notified() => continue,
        };
        let request = sent.pop_front().expect("an answer has a request");
        let is_last = request.leave;
        if answer.is_err() {
            answers = FuturesOrdered::new();
        }
        shared.update(|_, acks| {
            let Err(error) = &answer else {
                return acks.answer(&request, answer);
            };
            sent.drain(..).rev().for_each(|later| acks.put_back(later));
            // It may only have come too early.
            if request.after_tag.is_some() && error.reason() == ErrorReason::FailedPrecondition {
                acks.put_back(request);
                return Ok(());
            }
            acks.answer(&request, answer)
        })?;
        shared.has_answer.notify_waiters();
        if is_last {
            return Ok(());
        }
    }
}

/// Outputs that find a backlog or a disk full wait for room, until the client's timeout.
async fn send(client: &Client, request: AckRequest) -> Result<(), Error> {
    let (give_up, mut backoff) = (Instant::now() + client.timeout, Backoff::default());
    let is_full = |error: &Error| {
        matches!(
            error.reason(),
            ErrorReason::BacklogFull | ErrorReason::DiskFull
        )
    };
    loop {
        match client
            .call(stub_call!(GroupServiceClient, ack, request))
            .await
        {
            Err(error) if is_full(&error) && Instant::now() < give_up => {
                sleep(backoff.next_pause()).await
            }
            answer => return answer.map(drop),
        }
    }
}
