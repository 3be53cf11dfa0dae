//! The clients of a round. A workload sets up its own topics, works until the cluster is healed,
//! drains what is left, and checks what it recorded.

mod producers;
mod readers;
mod records;
mod value;

use clap::ValueEnum;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::check::Anomaly;
use super::stage::Stage;
pub(super) use readers::entries_of;

/// What a workload found, or what kept it from finishing.
type Findings = Result<Vec<Anomaly>, Anomaly>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Every way to produce, and readers at the tip
    Records,
    /// Producers and readers on a topic that is trimmed again and again
    Trims,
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
        })
    }
}
