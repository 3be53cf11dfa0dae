//! Keeping the requests of one stream in order, in each log and across layouts.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use stratalog_raft::LogNumber;
use stratalog_route::Pipeline;
use tokio::sync::oneshot;

use crate::PATIENCE;

/// A stream forgets its idle pipelines when it has more than this.
const PIPELINES: usize = 4096;

#[derive(Default)]
pub(super) struct Order {
    pipelines: Mutex<HashMap<(Bytes, LogNumber), Pipeline>>,
    unanswered: Mutex<Unanswered>,
}

#[derive(Default)]
struct Unanswered {
    by_number: BTreeMap<u64, Placed>,
    /// No request before this one is behind this layout, which spares a search among them.
    settled: (u64, u32),
}

struct Placed {
    /// The layout that the request was last placed by.
    layout: u32,
    /// Later requests, which are woken when this is dropped.
    waiting: Vec<oneshot::Sender<()>>,
}

/// A request's place in its stream, until it is answered.
pub(super) struct Turn {
    order: Arc<Order>,
    number: u64,
    life: Arc<()>,
}

impl Order {
    /// The turn of the stream's next request, which counts as placed by `layout`.
    pub fn turn(self: &Arc<Self>, number: u64, layout: u32) -> Turn {
        let order = self.clone();
        let turn = Turn {
            order,
            number,
            life: Arc::default(),
        };
        turn.note(layout);
        turn
    }

    /// The number of the oldest unanswered request.
    pub fn oldest(&self) -> Option<u64> {
        self.unanswered.lock().by_number.keys().next().copied()
    }
}

impl Turn {
    /// Lets `place` queue the request's parts once every earlier request has queued its own for
    /// `layout`. Keys move between layouts, so one partition's pipeline alone cannot order them.
    pub async fn place<T>(&self, layout: u32, place: impl FnOnce() -> T) -> T {
        while let Some(moved_on) = self.last_behind(layout) {
            let _ = moved_on.await;
        }
        let parts = place();
        self.note(layout);
        parts
    }

    /// Lives until the request is answered.
    pub fn untold(&self) -> Weak<()> {
        Arc::downgrade(&self.life)
    }

    /// Lets `push` use the stream's pipeline from `producer` to `log`.
    pub fn with_pipeline<T>(
        &self,
        producer: Bytes,
        log: LogNumber,
        push: impl FnOnce(&Pipeline) -> T,
    ) -> T {
        let mut pipelines = self.order.pipelines.lock();
        if pipelines.len() >= PIPELINES && pipelines.len() == pipelines.capacity() {
            pipelines.retain(|_, pipeline| !pipeline.is_idle());
        }
        let pipeline = pipelines.entry((producer, log));
        push(pipeline.or_insert_with(|| Pipeline::new(PATIENCE)))
    }

    /// Waits on the last earlier request that is behind `layout`, so that each step wakes few.
    fn last_behind(&self, layout: u32) -> Option<oneshot::Receiver<()>> {
        let Unanswered { by_number, settled } = &mut *self.order.unanswered.lock();
        let from = if layout <= settled.1 { settled.0 } else { 0 };
        let mut earlier = by_number.range_mut(from.min(self.number)..self.number);
        let Some((_, behind)) = earlier.rfind(|(_, earlier)| earlier.layout < layout) else {
            *settled = (self.number, layout);
            return None;
        };
        let (waiter, moved_on) = oneshot::channel();
        behind.waiting.push(waiter);
        Some(moved_on)
    }

    fn note(&self, layout: u32) {
        let waiting = Vec::new();
        let mut unanswered = self.order.unanswered.lock();
        (unanswered.by_number).insert(self.number, Placed { layout, waiting });
        if layout < unanswered.settled.1 {
            unanswered.settled.0 = unanswered.settled.0.min(self.number);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.order.unanswered.lock().by_number.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_request_moves_to_a_new_layout_only_after_all_earlier_ones() {
        let order = Arc::new(Order::default());
        let [first, second, third] = [0, 1, 2].map(|number| order.turn(number, 4));
        let mut placing = pin!(third.place(8, || ()));
        assert!(placing.as_mut().now_or_never().is_none());
        drop(second);
        assert!(placing.as_mut().now_or_never().is_none());
        assert!(first.place(8, || ()).now_or_never().is_some());
        assert!(placing.now_or_never().is_some());
        assert_eq!(order.oldest(), Some(0));
    }
}
