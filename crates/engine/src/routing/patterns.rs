//! Routing-key patterns: words between dots, where `*` is one word and `#` is any number of them.
//!
//! The patterns form a tree of words, and a key walks all its branches at once. Nothing is tried
//! twice, so each word of the key costs one step on each branch that is still alive.

use std::mem::swap;

use foldhash::{HashMap, HashSet};
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Error, limits};

type NodeId = u32;
type WordId = u32;

/// No child, word or ending has this number.
const NONE: u32 = 0;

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

/// Small, since a large tree costs mostly what it misses in the cache.
#[derive(Clone, Copy, Debug, Default)]
struct Node {
    /// Most nodes have at most one child by a word. The others are in `Patterns::edges`.
    first_word: WordId,
    after_first_word: NodeId,
    after_star: NodeId,
    after_hash: NodeId,
    /// The last pattern that ends here, as a place in `Patterns::endings`.
    ending: u32,
    has_edges: bool,
    /// A `#` lies on the way here, so a key can arrive more than once.
    follows_hash: bool,
}

/// A pattern's label, and the place of the one before it that ends at the same node.
#[derive(Clone, Copy, Debug, Default)]
struct Ending {
    label: u32,
    previous: u32,
}

/// A set of patterns, each with a number of the caller's.
#[derive(Debug)]
pub struct Patterns {
    words: HashMap<Box<str>, WordId>,
    /// The root is first.
    nodes: Vec<Node>,
    edges: HashMap<(NodeId, WordId), NodeId>,
    /// The first is not used.
    endings: Vec<Ending>,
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
        Self {
            words: HashMap::default(),
            nodes: vec![Node::default()],
            edges: HashMap::default(),
            endings: vec![Ending::default()],
        }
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
        let place = self.endings.len() as u32;
        let previous = std::mem::replace(&mut self.nodes[at as usize].ending, place);
        self.endings.push(Ending { label, previous });
    }

    fn child(&mut self, parent: NodeId, word: &str) -> NodeId {
        let (new, new_word) = (self.nodes.len() as NodeId, self.words.len() as WordId + 1);
        let node = &mut self.nodes[parent as usize];
        let follows_hash = node.follows_hash || word == "#";
        let child = match word {
            "*" => &mut node.after_star,
            "#" => &mut node.after_hash,
            _ => match *self.words.entry(word.into()).or_insert(new_word) {
                word if [NONE, word].contains(&node.first_word) => {
                    node.first_word = word;
                    &mut node.after_first_word
                }
                word => {
                    node.has_edges = true;
                    self.edges.entry((parent, word)).or_insert(NONE)
                }
            },
        };
        if *child != NONE {
            return *child;
        }
        *child = new;
        self.nodes.push(Node {
            follows_hash,
            ..Node::default()
        });
        new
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
            let word = self.words.get(word).copied();
            for index in 0..walk.here.len() {
                let id = walk.here[index];
                let node = &self.nodes[id as usize];
                let by_word = match word {
                    Some(word) if word == node.first_word => node.after_first_word,
                    Some(word) if node.has_edges => *self.edges.get(&(id, word)).unwrap_or(&NONE),
                    _ => NONE,
                };
                for child in [by_word, node.after_star] {
                    if child != NONE {
                        self.enter(child, walk);
                    }
                }
            }
        }
        for &end in walk.next.iter().chain(&walk.looping) {
            let mut place = self.nodes[end as usize].ending;
            while place != NONE {
                let Ending { label, previous } = self.endings[place as usize];
                found(label);
                place = previous;
            }
        }
    }

    #[inline]
    fn enter(&self, id: NodeId, walk: &mut Walk) {
        walk.next.push(id);
        let node = &self.nodes[id as usize];
        if node.after_hash != NONE && (!node.follows_hash || walk.entered.insert(node.after_hash)) {
            walk.looping.push(node.after_hash);
        }
    }
}
