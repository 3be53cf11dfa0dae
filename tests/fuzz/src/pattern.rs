//! The tree of routing patterns against a table that follows their definition.
//!
//! Each line of the input is a key, and a pattern too if it is a valid one.

use stratalog_engine::routing::{Patterns, Walk, check_pattern};

/// Every line is tried on every other.
const LINES: usize = 12;

pub fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let keys: Vec<&str> = text.lines().take(LINES).collect();
    let mut valid = keys.clone();
    valid.retain(|line| check_pattern(line).is_ok());
    let mut patterns = Patterns::default();
    for (pattern, label) in valid.iter().zip(0..) {
        patterns.insert(pattern, label);
    }
    let mut walk = Walk::default();
    for key in &keys {
        let mut found = Vec::new();
        patterns.find(key, &mut walk, |label| found.push(label as usize));
        found.sort_unstable();
        let expected = (0..valid.len()).filter(|&label| matches(valid[label], key));
        assert_eq!(found, expected.collect::<Vec<_>>(), "{key:?} in {valid:?}");
    }
    !valid.is_empty()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split('.').filter(|_| !text.is_empty())
}

fn matches(pattern: &str, key: &str) -> bool {
    let key: Vec<&str> = words(key).collect();
    // Whether the pattern so far can take exactly this many words of the key.
    let mut takes = vec![false; key.len() + 1];
    takes[0] = true;
    for word in words(pattern) {
        if word == "#" {
            (0..key.len()).for_each(|count| takes[count + 1] |= takes[count]);
            continue;
        }
        for count in (0..key.len()).rev() {
            takes[count + 1] = takes[count] && ["*", key[count]].contains(&word);
        }
        takes[0] = false;
    }
    takes[key.len()]
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec!["orders.*.paid\n#.eu.#\norders.eu.paid\n\n#.*.#.é\na..é".into()]
}
