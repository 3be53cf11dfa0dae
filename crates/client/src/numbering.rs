//! Producer ids and sequences for calls that run at once, in no order.
//!
//! The broker remembers each id for a quarter of an hour, so calls share few. It remembers only so
//! many sequences of each, so an id takes no more calls while one lags far behind.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use stratalog_api::v1::ProduceRequest;

use crate::client::unique_id;

/// Half of what a log remembers of one producer.
const WINDOW: u64 = 2048;

#[derive(Debug, Default)]
pub(crate) struct Numbering(Mutex<Vec<Id>>);

#[derive(Debug)]
struct Id {
    name: String,
    next: u64,
    unanswered: BTreeSet<u64>,
}

impl Id {
    fn oldest(&self) -> u64 {
        self.unanswered.first().copied().unwrap_or(self.next)
    }
}

/// A request may be sent again until this is dropped.
pub(crate) struct Numbered<'a> {
    numbering: &'a Numbering,
    id: usize,
    sequence: u64,
}

impl Numbering {
    pub fn number(&self, request: &mut ProduceRequest) -> Numbered<'_> {
        let mut ids = self.0.lock();
        let with_room = ids.iter().position(|id| id.next - id.oldest() < WINDOW);
        let index = with_room.unwrap_or_else(|| {
            ids.push(Id {
                name: unique_id(),
                next: 0,
                unanswered: BTreeSet::new(),
            });
            ids.len() - 1
        });
        let id = &mut ids[index];
        request.producer_id.clone_from(&id.name);
        (request.sequence, request.oldest_unanswered) = (id.next, Some(id.oldest()));
        id.unanswered.insert(id.next);
        id.next += 1;
        Numbered {
            numbering: self,
            id: index,
            sequence: request.sequence,
        }
    }
}

impl Drop for Numbered<'_> {
    fn drop(&mut self) {
        self.numbering.0.lock()[self.id]
            .unanswered
            .remove(&self.sequence);
    }
}

/// For calls that cannot say which sequences are unanswered: ids that no call is using, each with
/// its next sequence.
#[derive(Debug, Default)]
pub(crate) struct SpareIds(Mutex<Vec<(String, u64)>>);

impl SpareIds {
    /// A producer id and a sequence for one call.
    pub fn take(&self) -> (String, u64) {
        let spare = self.0.lock().pop();
        spare.unwrap_or_else(|| (unique_id(), 0))
    }

    pub fn give_back(&self, producer_id: String, used: u64) {
        self.0.lock().push((producer_id, used + 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_rests_while_one_of_its_calls_lags() {
        let numbering = Numbering::default();
        let (mut first, mut later) = (ProduceRequest::default(), ProduceRequest::default());
        let lagging = numbering.number(&mut first);
        for sequence in 1..WINDOW {
            numbering.number(&mut later);
            assert_eq!(
                (later.sequence, later.oldest_unanswered),
                (sequence, Some(0))
            );
        }
        numbering.number(&mut later);
        assert_ne!(later.producer_id, first.producer_id);
        drop(lagging);
        numbering.number(&mut later);
        assert_eq!(
            (later.producer_id, later.oldest_unanswered),
            (first.producer_id, Some(WINDOW))
        );
    }
}
