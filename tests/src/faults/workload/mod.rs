//! The clients of a round. A workload sets up its own topics, works until the cluster is healed,
//! drains what is left, and checks what it recorded.

mod consumers;
mod delays;
mod groups;
mod pipeline;
mod producers;
mod readers;
mod records;
mod routing;
mod transactions;
mod value;

use clap::ValueEnum;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stratalog_client::v1::GroupMode;

use super::check::Anomaly;
use super::stage::{Findings, Stage};
pub(super) use readers::entries_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Every way to produce, and readers at the tip
    Records,
    /// Producers and readers on a topic that is trimmed again and again
    Trims,
    /// An `ordered` group
    Ordered,
    /// A `shared` group, whose records are dead-lettered at their third attempt
    Shared,
    /// A `keyed` group
    Keyed,
    /// A `broadcast` group
    Broadcast,
    /// Records of delay level 1
    Levels,
    /// Timers, half of which are cancelled
    Timers,
    /// Half messages with checks, and atomic produces
    Transactions,
    /// An exchange with three topics, and a fourth that is bound and unbound
    FanOut,
    /// Records with ids, each sent several times, straight and by the relay
    Dedup,
    /// Three stages of acknowledge-and-produce
    Pipeline,
}

impl Workload {
    /// Sets it up before any fault, and returns the rest of its work.
    pub(super) async fn prepare(
        self,
        stage: Stage,
    ) -> Result<BoxFuture<'static, Findings>, Anomaly> {
        Ok(match self {
            Workload::Records => records::prepare(stage).await?.boxed(),
            Workload::Trims => records::prepare_trims(stage).await?.boxed(),
            Workload::Ordered => groups::prepare(stage, GroupMode::Ordered).await?.boxed(),
            Workload::Shared => groups::prepare(stage, GroupMode::Shared).await?.boxed(),
            Workload::Keyed => groups::prepare(stage, GroupMode::Keyed).await?.boxed(),
            Workload::Broadcast => groups::prepare(stage, GroupMode::Broadcast).await?.boxed(),
            Workload::Levels => delays::prepare_levels(stage).await?.boxed(),
            Workload::Timers => delays::prepare_timers(stage).await?.boxed(),
            Workload::Transactions => transactions::prepare(stage).await?.boxed(),
            Workload::FanOut => routing::prepare_fan_out(stage).await?.boxed(),
            Workload::Dedup => routing::prepare_dedup(stage).await?.boxed(),
            Workload::Pipeline => pipeline::prepare(stage).await?.boxed(),
        })
    }
}
