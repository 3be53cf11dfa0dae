//! Rules on headers: all of some pairs of name and value, or any of them.
//!
//! Each distinct pair has a number, and a rule is the path of its pairs' rising numbers in a tree. A
//! record follows only paths whose pairs it has. A rule for any pair is one path for each.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;
use stratalog_api::v1::{ErrorReason, Header, HeaderMatch};
use stratalog_api::{Error, RecordView, limits};

type PairId = u32;
type NodeId = u32;

/// Checks a rule's `match` field and its pairs, of which there may be none.
pub(super) fn check_headers(headers: &[Header], rule: i32) -> Result<(), Error> {
    if HeaderMatch::try_from(rule).is_err() {
        let message = format!("there is no way {rule} to match headers");
        return Err(Error::new(ErrorReason::InvalidArgument, message));
    }
    let size = |header: &Header| header.name.len() + header.value.len();
    let bytes: usize = headers.iter().map(size).sum();
    if headers.len() <= limits::RULE_HEADERS && bytes <= limits::RULE_HEADER_BYTES {
        return Ok(());
    }
    let message = format!(
        "{} headers of {bytes} bytes are to be matched; the limits are {} headers and {} bytes",
        headers.len(),
        limits::RULE_HEADERS,
        limits::RULE_HEADER_BYTES
    );
    Err(Error::new(ErrorReason::LimitExceeded, message))
}

#[derive(Debug, Default)]
struct Node {
    children: BTreeMap<PairId, NodeId>,
    /// Of the rules that end here.
    labels: Vec<u32>,
}

/// A set of rules, each with a number of the caller's.
#[derive(Debug)]
pub(super) struct HeaderRules {
    /// By name, then value.
    pairs: HashMap<String, HashMap<Bytes, PairId>>,
    pair_count: u32,
    /// The root is first.
    nodes: Vec<Node>,
}

impl Default for HeaderRules {
    fn default() -> Self {
        Self {
            pairs: HashMap::default(),
            pair_count: 0,
            nodes: vec![Node::default()],
        }
    }
}

impl HeaderRules {
    pub fn insert(&mut self, headers: &[Header], rule: HeaderMatch, label: u32) {
        let mut pairs: Vec<PairId> = headers.iter().map(|pair| self.number(pair)).collect();
        pairs.sort_unstable();
        pairs.dedup();
        match rule {
            HeaderMatch::Any => pairs.chunks(1).for_each(|pair| self.add_path(pair, label)),
            HeaderMatch::All | HeaderMatch::Unspecified => self.add_path(&pairs, label),
        }
    }

    fn number(&mut self, pair: &Header) -> PairId {
        let values = self.pairs.entry(pair.name.clone()).or_default();
        *values.entry(pair.value.clone()).or_insert_with(|| {
            self.pair_count += 1;
            self.pair_count
        })
    }

    fn add_path(&mut self, pairs: &[PairId], label: u32) {
        let mut at = 0;
        for &pair in pairs {
            let new = self.nodes.len() as NodeId;
            at = *self.nodes[at as usize].children.entry(pair).or_insert(new);
            if at == new {
                self.nodes.push(Node::default());
            }
        }
        self.nodes[at as usize].labels.push(label);
    }

    /// Calls `found` for each rule that `record` meets, perhaps more than once. `pairs` is scratch room.
    pub fn find(&self, record: RecordView<'_>, pairs: &mut Vec<u32>, mut found: impl FnMut(u32)) {
        let known = |(name, value): (&str, &[u8])| self.pairs.get(name)?.get(value).copied();
        pairs.clear();
        pairs.extend(record.headers().filter_map(known));
        pairs.sort_unstable();
        pairs.dedup();
        self.descend(0, pairs, &mut found);
    }

    /// It goes as deep as the longest rule has pairs.
    fn descend(&self, at: NodeId, pairs: &[PairId], found: &mut impl FnMut(u32)) {
        let Node { children, labels } = &self.nodes[at as usize];
        labels.iter().copied().for_each(&mut *found);
        if children.len() < pairs.len() {
            for (pair, &child) in children {
                if let Ok(index) = pairs.binary_search(pair) {
                    self.descend(child, &pairs[index + 1..], found);
                }
            }
        } else {
            for (index, pair) in pairs.iter().enumerate() {
                if let Some(&child) = children.get(pair) {
                    self.descend(child, &pairs[index + 1..], found);
                }
            }
        }
    }
}
