//! Many produce calls at once over one `ProduceStream`, which is opened when first needed and
//! after a break. Requests leave in the order they were given.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use foldhash::HashMap;
use futures_util::stream::poll_fn;
use parking_lot::Mutex;
use stratalog_api::Error;
use stratalog_api::v1::produce_stream_response::Result as Reply;
use stratalog_api::v1::record_service_client::RecordServiceClient;
use stratalog_api::v1::{ErrorReason, ProduceRequest, ProduceResponse, ProduceStreamRequest};
use tokio::sync::oneshot;
use tonic::Status;

use crate::link::Channel;

/// The node's answer to a request, or how the stream broke.
pub type Answer = Result<Result<ProduceResponse, Error>, Status>;

#[derive(Debug)]
pub struct ProduceStream {
    channel: Channel,
    current: Mutex<Option<Arc<Mutex<Calls>>>>,
}

/// The calls on one stream.
#[derive(Debug, Default)]
struct Calls {
    unsent: VecDeque<(ProduceRequest, oneshot::Sender<Answer>)>,
    sent: HashMap<u64, oneshot::Sender<Answer>>,
    next_number: u64,
    writer: Option<Waker>,
    is_broken: bool,
    /// Calls were waiting at the last look, and none has been answered since.
    is_quiet: bool,
}

impl ProduceStream {
    pub fn new(channel: Channel) -> Self {
        let current = Mutex::default();
        Self { channel, current }
    }

    /// Queues `request` at once; the future only brings the answer.
    pub fn send(&self, request: ProduceRequest) -> impl Future<Output = Answer> + use<> {
        let (answer, answered) = oneshot::channel();
        let mut current = self.current.lock();
        loop {
            let mut calls = current.get_or_insert_with(|| self.open()).lock();
            if !calls.is_broken {
                calls.queue(request, answer);
                break;
            }
            drop(calls);
            *current = None;
        }
        async { answered.await.unwrap_or_else(|_| Err(ended())) }
    }

    /// Whether calls have waited since the last time this was asked, without any answer.
    pub fn is_stalled(&self) -> bool {
        self.current.lock().as_ref().is_some_and(|calls| {
            let mut calls = calls.lock();
            let is_waiting = !calls.sent.is_empty() || !calls.unsent.is_empty();
            std::mem::replace(&mut calls.is_quiet, is_waiting) && is_waiting
        })
    }

    /// Fails the calls that wait, as if the connection had broken.
    pub fn abandon(&self, cause: &str) {
        if let Some(calls) = self.current.lock().take() {
            calls.lock().break_off(&Status::unavailable(cause));
        }
    }

    fn open(&self) -> Arc<Mutex<Calls>> {
        let calls = Arc::new(Mutex::new(Calls::default()));
        let (channel, weak) = (self.channel.clone(), Arc::downgrade(&calls));
        tokio::spawn(async move {
            let status = exchange(channel, &weak).await.err().unwrap_or_else(ended);
            if let Some(calls) = weak.upgrade() {
                calls.lock().break_off(&status);
            }
        });
        calls
    }
}

fn ended() -> Status {
    Status::unavailable("the broker ended the stream")
}

async fn exchange(channel: Channel, calls: &Weak<Mutex<Calls>>) -> Result<(), Status> {
    let source = calls.clone();
    let requests = poll_fn(move |context| match source.upgrade() {
        Some(calls) => calls.lock().poll_unsent(context),
        None => Poll::Ready(None),
    });
    let mut stub = RecordServiceClient::new(channel);
    let mut replies = stub.produce_stream(requests).await?.into_inner();
    while let Some(reply) = replies.message().await? {
        let Some(calls) = calls.upgrade() else { break };
        let answer = calls.lock().take_sent(reply.request_number);
        let result = match reply.result {
            Some(Reply::Response(response)) => Ok(response),
            Some(Reply::Error(error)) => Err(error.into()),
            None => Err(Error::new(ErrorReason::Internal, "an empty reply").outcome_unknown()),
        };
        if let Some(answer) = answer {
            // Its caller may have given up.
            let _ = answer.send(Ok(result));
        }
    }
    Ok(())
}

impl Calls {
    fn queue(&mut self, request: ProduceRequest, answer: oneshot::Sender<Answer>) {
        // A stalled stream must not hoard the records of callers who gave up.
        while (self.unsent.pop_front_if(|(_, answer)| answer.is_closed())).is_some() {}
        self.unsent.push_back((request, answer));
        self.wake_writer();
    }

    fn poll_unsent(&mut self, context: &Context<'_>) -> Poll<Option<ProduceStreamRequest>> {
        if self.is_broken {
            return Poll::Ready(None);
        }
        let Some((request, answer)) = self.unsent.pop_front() else {
            self.writer = Some(context.waker().clone());
            return Poll::Pending;
        };
        self.sent.insert(self.next_number, answer);
        self.next_number += 1;
        let request = Some(request);
        Poll::Ready(Some(ProduceStreamRequest { request }))
    }

    fn take_sent(&mut self, number: u64) -> Option<oneshot::Sender<Answer>> {
        self.is_quiet = false;
        self.sent.remove(&number)
    }

    fn break_off(&mut self, status: &Status) {
        self.is_broken = true;
        self.wake_writer();
        let unsent = self.unsent.drain(..).map(|(_, answer)| answer);
        for answer in self.sent.drain().map(|(_, answer)| answer).chain(unsent) {
            let _ = answer.send(Err(status.clone()));
        }
    }

    fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        self.wake_writer();
    }
}
