//! The operations that stay open. Each message is judged as it passes, so none passes after a revocation.

use std::future::{Future, ready};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use stratalog_api::Error;
use stratalog_api::v1::{self, Right};
use tokio::sync::mpsc;

use super::groups::check_deliveries;
use super::writes::addressee;
use super::{Caller, censor};
use crate::produce::ProduceSession;

/// One reply is read from the log while the one before it is sent.
const REPLIES_AHEAD: usize = 1;

/// The requests of one stream. Each partition stores them in the order they were submitted.
pub struct ProduceStream {
    caller: Caller,
    session: ProduceSession,
}

impl ProduceStream {
    /// Sets `request` on its way, waiting only for room to do so. The future brings its answer.
    pub async fn submit(
        &mut self,
        mut request: v1::ProduceRequest,
    ) -> BoxFuture<'static, Result<v1::ProduceResponse, Error>> {
        let permit = match self.caller.permit().await {
            Ok(permit) if permit.rights.token().is_none() => {
                return self.session.submit(request).await;
            }
            Ok(permit) => permit,
            Err(refusal) => return ready(Err(refusal)).boxed(),
        };
        if let Err(refusal) = Box::pin(permit.produce(&mut request)).await {
            return ready(Err(refusal)).boxed();
        }
        let (node, rights) = (permit.node.clone(), permit.rights);
        let answer = Box::pin(self.session.submit(request)).await;
        answer
            .map_err(move |error| censor(&node, &rights, error))
            .boxed()
    }
}

impl Caller {
    pub fn produce_stream(&self) -> ProduceStream {
        ProduceStream {
            caller: self.clone(),
            session: self.node.produce_session(),
        }
    }

    /// Joins a group. The stream ends after its first error, which is that of `stopping` if that resolves.
    pub async fn subscribe(
        &self,
        request: v1::SubscribeRequest,
        stopping: impl Future<Output = Error> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<v1::SubscribeResponse, Error>>, Error> {
        let (permit, group) = (self.permit().await?, request.group.clone());
        let settings = (request.create.as_ref()).and_then(|new| new.settings.as_ref());
        permit.enrolment(&group, &request.topics, settings).await?;
        let subscription = self.node.subscribe(request).await?;
        let (replies, mut sent) = mpsc::channel(REPLIES_AHEAD);
        tokio::spawn(subscription.run(replies, self.clone().ended(stopping)));

        let caller = self.clone();
        let judge = move |reply: Result<v1::SubscribeResponse, Error>| {
            let rights = caller.rights()?;
            let mut reply = reply.map_err(|error| censor(&caller.node, &rights, error))?;
            check_deliveries(&rights, &group, &reply.deliveries)?;
            if let Some(membership) = &mut reply.membership {
                membership.assigned.retain(|held| rights.sees(&held.topic));
            }
            Ok(reply)
        };
        let replies = stream::poll_fn(move |context| sent.poll_recv(context));
        Ok(replies.map(judge).boxed())
    }

    /// Joins a producer group. The stream ends with an error, as that of [`Caller::subscribe`] does.
    pub async fn watch_checks(
        &self,
        request: v1::WatchChecksRequest,
        stopping: impl Future<Output = Error> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<v1::WatchChecksResponse, Error>>, Error> {
        let rights = self.permit().await?.rights;
        rights.require(Right::Produce, "producer group", &request.producer_group)?;
        let checks = self.node.watch_checks(request).await?;
        let caller = self.clone();
        let judge = move |mut check: v1::WatchChecksResponse| {
            let (rights, count) = (caller.rights()?, check.writes.len());
            check.writes.retain(|write| {
                rights.allows(Right::Produce, addressee(&write.topic, &write.exchange))
            });
            check.truncated |= check.writes.len() < count;
            Ok(check)
        };
        let end = self.clone().ended(stopping).map(Err).into_stream();
        Ok(stream::select(end, checks.map(judge)).boxed())
    }

    async fn ended(self, stopping: impl Future<Output = Error>) -> Error {
        tokio::select! {
            error = stopping => error,
            refusal = self.revoked() => refusal,
        }
    }
}
