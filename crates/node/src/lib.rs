//! A Stratalog node: runs the engine's rules on replicated logs.
//!
//! The broker's operations are reached through a [`Caller`], which authorises each. They take and return
//! the API's types, know no wire protocol, and work on any node: each finds the leaders that it needs.

// The layout of a call's future nests that deep.
#![recursion_limit = "256"]

mod access;
mod calls;
mod catalog;
mod cluster;
mod exchanges;
mod fetch;
mod find;
mod governor;
mod group;
mod holding;
mod inspect;
mod machines;
mod metrics;
mod outbox;
mod partition;
mod produce;
mod reconcile;
mod request;
mod retention;
mod start;
mod stopped;
mod topics;

#[allow(clippy::all)]
mod wire {
    include!("generated/stratalog.internal.node.rs");
}

use std::future::Future;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use stratalog_raft::{Deposed, Host, Mesh, NodeId};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use access::{Caller, Operation, ProduceStream, TokenHash, new_secret};
pub use metrics::TopicSums;
pub use start::{Config, StartError};
pub use stopped::Stopped;

/// How long an operation waits for leaders before it gives up.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Node(Arc<Core>);

pub struct Core {
    id: NodeId,
    incarnation: u32,
    cluster_id: String,
    admin_token: Option<TokenHash>,
    host: Arc<Host>,
    catalog: Arc<catalog::CatalogMachine>,
    machines: machines::Machines,
    metrics: metrics::Metrics,
    moves: partition::Moves,
    remainders: partition::Remainders,
    frames: group::FrameCache,
    busy_streams: group::BusyStreams,
    view: group::View,
    intake: produce::Intake,
    backlogs: outbox::Backlogs,
    replies: request::Replies,
    ticker: outbox::Ticker,
    status: watch::Sender<Status>,
    stop: CancellationToken,
}

#[derive(Clone, Default)]
struct Status {
    /// The catalog has caught up since the node started, and the node runs its replicas.
    ready: bool,
    failure: Option<String>,
}

impl Deref for Node {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.0
    }
}

impl Node {
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Resolves once the cluster has formed and this node serves.
    pub async fn ready(&self) {
        let _ = self.status.subscribe().wait_for(|now| now.ready).await;
    }

    pub fn is_ready(&self) -> bool {
        self.status.borrow().ready
    }

    /// Resolves, with the cause, if this node cannot go on.
    pub async fn failed(&self) -> String {
        let mut status = self.status.subscribe();
        let failed = status.wait_for(|now| now.failure.is_some()).await;
        failed
            .ok()
            .and_then(|now| now.failure.clone())
            .unwrap_or_default()
    }

    /// Gives this node's leaderships to others, so that stopping it pauses nothing.
    pub async fn hand_over(&self) {
        self.host.hand_over().await;
    }

    /// Stops everything, and closes the store.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.host.shut_down().await;
        self.machines.clear();
        self.view.close();
        let store = self.host.store().clone();
        let _ = tokio::task::spawn_blocking(move || store.close()).await;
    }

    fn fail(&self, cause: String) {
        self.status.send_modify(|status| {
            status.failure.get_or_insert(cause);
        });
    }

    fn mesh(&self) -> &Mesh {
        self.host.mesh()
    }

    /// The cluster's clock, in Unix milliseconds.
    fn now_ms(&self) -> u64 {
        self.mesh().clock().now_ms()
    }

    /// Runs `work` until the node shuts down.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }
}

/// When an operation that starts now gives up.
fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

/// The error for a caller whose leader was deposed. Another try finds the next one.
fn deposed(cause: Deposed) -> Error {
    let error = Error::new(ErrorReason::NotLeader, cause.to_string());
    match cause {
        Deposed::Refused => error,
        Deposed::OutcomeUnknown => error.outcome_unknown(),
    }
}

/// The error for a caller whose read or write the store failed.
fn storage_error(cause: stratalog_log::Error) -> Error {
    use stratalog_log::Error as Cause;
    let reason = match cause {
        Cause::Damaged { .. } | Cause::StoreDamaged(_) => ErrorReason::Damaged,
        Cause::Full(_) => ErrorReason::DiskFull,
        _ => ErrorReason::Unavailable,
    };
    Error::new(reason, cause.to_string())
}

fn random_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorReason::InvalidArgument, message)
}
