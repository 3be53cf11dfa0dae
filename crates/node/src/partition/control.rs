//! Positions, trims, seals and pins, on a partition's leader.

use stratalog_api::Error;
use stratalog_api::v1::Position;
use stratalog_api::v1::position::At;
use stratalog_engine::stored::partition_command::Kind;
use stratalog_engine::stored::{Bounds, Trim};

use super::Partition;
use crate::Node;
use crate::calls::Call;
use crate::wire::{Locate, Located, Seal, SetPins, TrimPartition};

impl Partition {
    async fn locate(&self, position: Option<Position>) -> Result<u64, Error> {
        let bounds = self.confirmed_bounds().await?;
        let offset = match position.and_then(|position| position.at) {
            None => bounds.start,
            Some(At::FromStart(records)) => bounds.start.saturating_add(records),
            Some(At::FromEnd(records)) => bounds.end.saturating_sub(records),
            Some(At::Offset(offset)) => bounds.check(self.partition, offset).map(|()| offset)?,
            Some(At::TimeMs(time_ms)) => self.offset_at_time(time_ms, bounds).await?,
        };
        Ok(offset.clamp(bounds.start, bounds.end))
    }

    /// The first record appended at or after `time_ms`, or else the end of `bounds`.
    pub async fn offset_at_time(&self, time_ms: u64, bounds: Bounds) -> Result<u64, Error> {
        let found = self.records()?.offset_at_time(time_ms).await;
        Ok(found
            .map_err(|cause| self.unreadable(cause))?
            .map_or(bounds.end, |offset| offset.0))
    }

    /// Deletes as much of `wanted` as may go, and returns the start.
    pub async fn trim(&self, wanted: Trim, waits_for_groups: bool) -> Result<u64, Error> {
        let start = self.decide(|lead| {
            if let Some(trim) = lead.state.trim(wanted, waits_for_groups) {
                lead.propose(Kind::Trim(trim));
            }
            Ok(lead.state.bounds().start)
        });
        start.await
    }
}

impl Call for Locate {
    type Reply = Located;

    async fn serve(self, node: Node) -> Result<Located, Error> {
        let offset = node
            .machine::<Partition>(self.log)?
            .locate(self.position)
            .await?;
        Ok(Located { offset })
    }
}

impl Call for TrimPartition {
    type Reply = Located;

    async fn serve(self, node: Node) -> Result<Located, Error> {
        let partition = node.machine::<Partition>(self.log)?;
        let wanted = Trim {
            start: self.before,
            oldest_ms: 0,
        };
        let offset = partition.trim(wanted, false).await?;
        node.host
            .replica(self.log)
            .inspect(|replica| replica.tidy());
        Ok(Located { offset })
    }
}

impl Call for Seal {
    type Reply = Located;

    async fn serve(self, node: Node) -> Result<Located, Error> {
        let partition = node.machine::<Partition>(self.log)?;
        let sealed = partition.decide(|lead| {
            if lead.state.bounds().layout < self.layout {
                lead.propose(Kind::Seal(self.layout));
            }
            let offset = lead.state.sealed_at();
            Ok(Located { offset })
        });
        sealed.await
    }
}

impl Call for SetPins {
    type Reply = Bounds;

    async fn serve(self, node: Node) -> Result<Bounds, Error> {
        let partition = node.machine::<Partition>(self.log)?;
        let mut pins = self.pins.unwrap_or_default();
        let pinned = partition.decide(|lead| {
            let bounds = lead.state.bounds();
            for pin in &mut pins.set {
                if self.clamp {
                    pin.offset = pin.offset.clamp(bounds.start, bounds.end);
                }
                bounds.check(partition.partition, pin.offset)?;
            }
            lead.propose(Kind::Pins(pins));
            Ok(bounds)
        });
        pinned.await
    }
}
