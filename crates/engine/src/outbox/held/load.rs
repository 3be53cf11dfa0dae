//! Building the index from the log, at a cost per item that does not grow with their number.
//!
//! Ids fall on the tables at random, and the tables of a large index are far larger than the
//! processor's cache. So each id is first set aside for its table, and each table is then built at once.

use super::Held;
use super::slots::{Label, State, TABLES};
use crate::stored::OutboxItem;

/// An index that has yet to see all of its log.
pub struct Loading {
    held: Held,
    /// For each table that is still to be built.
    labels: Vec<Vec<Label>>,
}

impl Loading {
    /// An index that will be given the items from `start` to `end`.
    pub fn new(start: u64, end: u64) -> Loading {
        let share = (end - start) as usize / TABLES;
        let room = |_| Vec::with_capacity(share + share / 16);
        Loading {
            held: Held::new(start),
            labels: (0..TABLES).map(room).collect(),
        }
    }

    /// The offset of the next item to fold.
    pub fn end(&self) -> u64 {
        self.held.end()
    }

    pub fn fold(&mut self, item: &OutboxItem, append_time: u64) {
        if let Some((table, label)) = self.held.add(item, append_time) {
            self.labels[table].push(label);
        }
    }

    /// After the last item: builds one table, or answers false if none is left.
    pub fn build_table(&mut self) -> bool {
        let Some(labels) = self.labels.pop() else {
            return false;
        };
        let table = self.labels.len();
        self.held.slots.reserve(table, labels.len());
        for label in labels {
            if let Some(earlier) = self.held.slots.name(table, label) {
                self.held.set(earlier, State::Spent, 0);
            }
        }
        true
    }

    pub fn finish(mut self) -> Held {
        while self.build_table() {}
        self.held
    }
}
