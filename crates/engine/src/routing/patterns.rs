//! Routing-key patterns: words between dots, where `*` is one word and `#` is any number of them.
//!
//! The patterns form a tree of words, and a key walks all its branches at once. Nothing is tried
//! twice, so each word of the key costs one step on each branch that is still alive.

use std::mem::swap;

use foldhash::{HashMap, HashSet};
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Error, limits};

type NodeId = u32;

/// Refuses a pattern that is too long, or that cannot mean what its author thought.
pub fn check_pattern(pattern: &str) -> Result<(), Error> {
    check_length("the pattern", pattern)?;
    let is_mixed = |word: &&str| word.len() > 1 && word.contains(['*', '#']);
    match words(pattern).find(is_mixed) {
        None => Ok(()),
        Some(word) => Err(Error::new(
            ErrorReason::InvalidArgument,
            format!(
                "the pattern {pattern:?} has the word {word:?}, but * and # stand for whole words: \
                 put dots around them, as in orders.*.paid"
            ),
        )),
    }
}

pub(super) fn check_length(what: &str, key: &str) -> Result<(), Error> {
    let (bytes, limit) = (key.len(), limits::ROUTING_KEY_BYTES);
    if bytes <= limit {
        return Ok(());
    }
    let message = format!("{what} is {bytes} bytes long; the limit is {limit}");
    Err(Error::new(ErrorReason::LimitExceeded, message))
}

/// The empty key has no words. Any other has one more than it has dots, even if they are empty.
fn words(key: &str) -> impl Iterator<Item = &str> {
    let words = key.as_bytes().split(|&byte| byte == b'.');
    let mut start = 0;
    words.filter(|_| !key.is_empty()).map(move |word| {
        let word = &key[start..start + word.len()];
        start += word.len() + 1;
        word
    })
}

#[derive(Debug, Default)]
struct Node {
    by_word: HashMap<Box<str>, NodeId>,
    after_star: Option<NodeId>,
    after_hash: Option<NodeId>,
    /// A `#` lies on the way here, so a key can arrive more than once.
    follows_hash: bool,
    /// Of the patterns that end here.
    labels: Vec<u32>,
}

/// A set of patterns, each with a number of the caller's.
#[derive(Debug)]
pub struct Patterns {
    /// The root is first.
    nodes: Vec<Node>,
}

/// Room for matching, which one caller reuses from key to key.
#[derive(Default)]
pub struct Walk {
    /// The nodes that the words so far lead to, apart from those in `looping`.
    here: Vec<NodeId>,
    next: Vec<NodeId>,
    /// The nodes just after a `#` that were reached. It takes any word, so they stay.
    looping: Vec<NodeId>,
    /// Those of them that can be reached again.
    entered: HashSet<NodeId>,
}

impl Default for Patterns {
    fn default() -> Self {
        let nodes = vec![Node::default()];
        Self { nodes }
    }
}

impl Patterns {
    pub fn insert(&mut self, pattern: &str, label: u32) {
        // A run of wildcards means the same with its stars first and one `#` last.
        let (mut at, mut owes_hash) = (0, false);
        for word in words(pattern) {
            if word == "#" {
                owes_hash = true;
                continue;
            }
            if word != "*" && std::mem::take(&mut owes_hash) {
                at = self.child(at, "#");
            }
            at = self.child(at, word);
        }
        if owes_hash {
            at = self.child(at, "#");
        }
        self.nodes[at as usize].labels.push(label);
    }

    fn child(&mut self, parent: NodeId, word: &str) -> NodeId {
        let new = self.nodes.len() as NodeId;
        let parent = &mut self.nodes[parent as usize];
        let follows_hash = parent.follows_hash || word == "#";
        let child = *match word {
            "*" => parent.after_star.get_or_insert(new),
            "#" => parent.after_hash.get_or_insert(new),
            _ => parent.by_word.entry(word.into()).or_insert(new),
        };
        if child == new {
            self.nodes.push(Node {
                follows_hash,
                ..Node::default()
            });
        }
        child
    }

    /// Calls `found` with the label of each pattern that `key` matches.
    pub fn find(&self, key: &str, walk: &mut Walk, mut found: impl FnMut(u32)) {
        walk.next.clear();
        walk.looping.clear();
        walk.entered.clear();
        self.enter(0, walk);
        for word in words(key) {
            swap(&mut walk.here, &mut walk.next);
            walk.next.clear();
            walk.here.extend_from_slice(&walk.looping);
            if walk.here.is_empty() {
                return;
            }
            for index in 0..walk.here.len() {
                let node = &self.nodes[walk.here[index] as usize];
                if let Some(&child) = node.by_word.get(word) {
                    self.enter(child, walk);
                }
                if let Some(child) = node.after_star {
                    self.enter(child, walk);
                }
            }
        }
        for &end in walk.next.iter().chain(&walk.looping) {
            let labels = &self.nodes[end as usize].labels;
            labels.iter().copied().for_each(&mut found);
        }
    }

    #[inline]
    fn enter(&self, id: NodeId, walk: &mut Walk) {
        walk.next.push(id);
        let node = &self.nodes[id as usize];
        if let Some(hash) = node.after_hash
            && (!node.follows_hash || walk.entered.insert(hash))
        {
            walk.looping.push(hash);
        }
    }
}
