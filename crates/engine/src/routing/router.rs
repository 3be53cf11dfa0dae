//! An exchange's bindings, arranged for routing a batch.

use foldhash::HashMap;
use stratalog_api::v1::{ErrorReason, ExchangeType};
use stratalog_api::{Batch, Error, limits};

use super::headers::HeaderRules;
use super::patterns::{Patterns, Walk};
use crate::stored::Binding;

/// What a copy of a record costs besides its bytes, so that empty records count too.
const COPY_OVERHEAD: usize = 16;

#[derive(Debug)]
enum Rules {
    Direct(HashMap<String, Vec<u32>>),
    Fanout,
    Topic(Patterns),
    Headers(HeaderRules),
}

#[derive(Debug)]
pub(super) struct Router {
    /// Its labels are places in `topics`.
    rules: Rules,
    topics: Vec<u64>,
}

/// Where the records of a batch go, by their rising indexes.
#[derive(Debug, Default, PartialEq)]
pub struct Routed {
    /// By topic id. No indexes means all of the records.
    pub topics: Vec<(u64, Vec<u32>)>,
    pub unroutable: Vec<u32>,
}

impl Router {
    pub fn new(kind: ExchangeType, bindings: impl Iterator<Item = Binding>) -> Router {
        let mut rules = match kind {
            ExchangeType::Direct => Rules::Direct(HashMap::default()),
            ExchangeType::Topic => Rules::Topic(Patterns::default()),
            ExchangeType::Headers => Rules::Headers(HeaderRules::default()),
            ExchangeType::Fanout | ExchangeType::Unspecified => Rules::Fanout,
        };
        let (mut topics, mut labels) = (Vec::new(), HashMap::default());
        for binding in bindings {
            let label = *labels.entry(binding.topic).or_insert_with(|| {
                topics.push(binding.topic);
                topics.len() as u32 - 1
            });
            let key = binding.routing_key();
            match &mut rules {
                Rules::Direct(keys) => keys.entry(key.to_owned()).or_default().push(label),
                Rules::Fanout => {}
                Rules::Topic(patterns) => patterns.insert(key, label),
                Rules::Headers(rules) => {
                    rules.insert(&binding.headers, binding.header_match(), label)
                }
            }
        }
        Router { rules, topics }
    }

    pub fn route(&self, batch: &Batch) -> Result<Routed, Error> {
        let mut routed = Routed::default();
        if matches!(self.rules, Rules::Fanout) && !self.topics.is_empty() {
            let bytes = batch.bytes().len() + batch.count() as usize * COPY_OVERHEAD;
            check_copies(bytes * self.topics.len())?;
            routed.topics = self.topics.iter().map(|&id| (id, Vec::new())).collect();
            return Ok(routed);
        }
        let (mut walk, mut pairs, mut bytes) = (Walk::default(), Vec::new(), 0);
        // By label: one more than its place in `routed.topics`.
        let mut places = vec![0_u32; self.topics.len()];
        for (record, index) in batch.records().zip(0..) {
            let bytes_before = bytes;
            let found = |label: u32| {
                let place = &mut places[label as usize];
                if *place == 0 {
                    let topic = self.topics[label as usize];
                    routed.topics.push((topic, Vec::new()));
                    *place = routed.topics.len() as u32;
                }
                let indexes = &mut routed.topics[*place as usize - 1].1;
                if indexes.last() != Some(&index) {
                    indexes.push(index);
                    bytes += record.raw().len() + COPY_OVERHEAD;
                }
            };
            match &self.rules {
                Rules::Direct(keys) => {
                    let labels = keys.get(record.routing_key()).into_iter().flatten();
                    labels.copied().for_each(found);
                }
                Rules::Fanout => {}
                Rules::Topic(patterns) => patterns.find(record.routing_key(), &mut walk, found),
                Rules::Headers(rules) => rules.find(record, &mut pairs, found),
            }
            if bytes == bytes_before {
                routed.unroutable.push(index);
            }
            check_copies(bytes)?;
        }
        for (_, indexes) in &mut routed.topics {
            if indexes.len() == batch.count() as usize {
                *indexes = Vec::new();
            }
        }
        Ok(routed)
    }
}

/// Refuses copies that add up to more than the relay may have to hold at once.
#[inline]
pub fn check_copies(bytes: usize) -> Result<(), Error> {
    if bytes <= limits::ROUTED_BYTES {
        return Ok(());
    }
    let message = format!(
        "the copies of these records for all their topics would pass the limit of {} MiB; \
         publish smaller batches",
        limits::ROUTED_BYTES >> 20
    );
    Err(Error::new(ErrorReason::LimitExceeded, message))
}
