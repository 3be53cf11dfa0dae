use fastrand::Rng;
use stratalog_api::v1::{self, ErrorReason, ExchangeType, Header, HeaderMatch};
use stratalog_api::{Batch, BatchBuilder, NewRecord};

use super::*;
use crate::stored::ExchangeDefinition;

fn split(key: &str) -> Vec<&str> {
    key.split('.').filter(|_| !key.is_empty()).collect()
}

/// The definition, which tries every way to divide the key.
fn naive(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        ([], key) => key.is_empty(),
        (["#", rest @ ..], key) => (0..=key.len()).any(|taken| naive(rest, &key[taken..])),
        ([first, rest @ ..], [word, tail @ ..]) => ["*", word].contains(first) && naive(rest, tail),
        _ => false,
    }
}

fn phrase(rng: &mut Rng, words: &[&str], most: usize) -> String {
    let count = rng.usize(..=most);
    let chosen = (0..count).map(|_| words[rng.usize(..words.len())]);
    chosen.collect::<Vec<_>>().join(".")
}

fn matches(patterns: &Patterns, key: &str, walk: &mut Walk) -> Vec<u32> {
    let mut labels = Vec::new();
    patterns.find(key, walk, |label| labels.push(label));
    labels.sort_unstable();
    labels
}

#[test]
fn patterns_agree_with_the_definition() {
    let (mut walk, mut matched) = (Walk::default(), 0);
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let texts: Vec<String> = (0..rng.usize(1..40))
            .map(|_| phrase(rng, &["a", "b", "é", "", "*", "#", "#"], 6))
            .collect();
        let mut patterns = Patterns::default();
        for (text, label) in texts.iter().zip(0..) {
            patterns.insert(text, label);
        }
        for _ in 0..30 {
            let key = phrase(rng, &["a", "a", "b", "b", "é", "", "*", "#"], 7);
            let fits = |&label: &u32| naive(&split(&texts[label as usize]), &split(&key));
            let expected: Vec<u32> = (0..texts.len() as u32).filter(fits).collect();
            let found = matches(&patterns, &key, &mut walk);
            assert_eq!(found, expected, "seed {seed}: {key:?} among {texts:?}");
            matched += found.len();
        }
    }
    assert!(matched > 10_000, "only {matched} pairs matched");
}

/// The definition would take longer than the universe has existed.
#[test]
fn a_pattern_that_invites_backtracking_ends() {
    let mut patterns = Patterns::default();
    patterns.insert(&format!("{}b", "#.a.".repeat(63)), 7);
    let (key, walk) = ("a.".repeat(5_000), &mut Walk::default());
    assert_eq!(matches(&patterns, &format!("{key}c"), walk), [0; 0]);
    assert_eq!(matches(&patterns, &format!("{key}b"), walk), [7]);
}

fn exchange(kind: ExchangeType, bindings: &[(u64, v1::Binding)]) -> Exchange {
    let mut exchange = Exchange::new(ExchangeDefinition {
        name: "x".into(),
        r#type: kind.into(),
        ..Default::default()
    });
    let checked = |(topic, asked): &(u64, _)| exchange.binding_to(*topic, asked).unwrap();
    let added: Vec<_> = bindings.iter().map(checked).collect();
    exchange.change(&added, &[]);
    exchange
}

fn by_key(key: &str) -> v1::Binding {
    v1::Binding {
        routing_key: Some(key.into()),
        ..Default::default()
    }
}

fn keyed(keys: &[&str]) -> Batch {
    let mut batch = BatchBuilder::new();
    for key in keys {
        batch.push(&NewRecord::new("v").routing_key(key));
    }
    batch.finish()
}

fn pairs(rng: &mut Rng, count: usize) -> Vec<Header> {
    let pair = |_| Header {
        name: rng.char('a'..='d').into(),
        value: ["", "1", "2"][rng.usize(..3)].into(),
    };
    (0..count).map(pair).collect()
}

#[test]
fn header_rules_agree_with_the_definition() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let binding = |topic| {
            let count = rng.usize(1..4);
            let rule = v1::Binding {
                headers: pairs(rng, count),
                header_match: rng.i32(0..3),
                ..Default::default()
            };
            (topic, rule)
        };
        let bindings: Vec<_> = (0..20).map(binding).collect();
        let exchange = exchange(ExchangeType::Headers, &bindings);
        for count in 0..10 {
            let headers = pairs(rng, count);
            let fits = |(_, rule): &&(u64, v1::Binding)| match rule.header_match() {
                HeaderMatch::Any => rule.headers.iter().any(|pair| headers.contains(pair)),
                _ => rule.headers.iter().all(|pair| headers.contains(pair)),
            };
            let expected: Vec<u64> = bindings.iter().filter(fits).map(|found| found.0).collect();
            let mut batch = BatchBuilder::new();
            batch.push(&NewRecord::new("v").headers(&headers));
            let routed = exchange.route(&batch.finish()).unwrap();
            let mut found: Vec<u64> = routed.topics.iter().map(|found| found.0).collect();
            found.sort_unstable();
            assert_eq!(found, expected, "seed {seed}");
        }
    }
}

#[test]
fn a_topic_gets_a_record_once_however_many_bindings_match() {
    let bindings = [(1, "a.*"), (1, "a.#"), (1, "*.b"), (2, "*.*"), (2, "a")];
    let exchange = exchange(
        ExchangeType::Topic,
        &bindings.map(|(to, key)| (to, by_key(key))),
    );
    let mut routed = exchange.route(&keyed(&["a.b", "c.d", "", "a"])).unwrap();
    routed.topics.sort();
    assert_eq!(routed.topics, [(1, vec![0, 3]), (2, vec![0, 1, 3])]);
    assert_eq!(routed.unroutable, [2]);
}

#[test]
fn a_direct_exchange_has_no_wildcards() {
    let exchange = exchange(ExchangeType::Direct, &[(1, by_key("a*")), (2, by_key("#"))]);
    let routed = exchange.route(&keyed(&["ab", "a*"])).unwrap();
    assert_eq!(routed.topics, [(1, vec![1])]);
    assert_eq!(routed.unroutable, [0]);
}

#[test]
fn a_binding_that_does_not_suit_its_exchange_is_refused() {
    let refusal = |kind, asked| exchange(kind, &[]).binding_to(1, &asked).unwrap_err();
    let says = |kind, asked, cause| assert!(refusal(kind, asked).message().contains(cause));
    says(ExchangeType::Topic, by_key("orders.eu*"), "\"eu*\"");
    says(ExchangeType::Topic, by_key(&"a".repeat(256)), "255");
    says(
        ExchangeType::Topic,
        v1::Binding::default(),
        "needs a pattern",
    );
    says(ExchangeType::Fanout, by_key("a"), "takes no routing key");
    says(
        ExchangeType::Headers,
        v1::Binding::default(),
        "at least one header",
    );
}

#[test]
fn too_many_copies_are_refused() {
    let bindings: Vec<_> = (0..600).map(|to| (to, v1::Binding::default())).collect();
    let mut batch = BatchBuilder::new();
    batch.push(&NewRecord::new(&vec![0; 1 << 20]));
    let refused = exchange(ExchangeType::Fanout, &bindings).route(&batch.finish());
    assert_eq!(refused.unwrap_err().reason(), ErrorReason::LimitExceeded);
}

#[test]
fn a_filter_needs_one_of_its_patterns_and_its_headers() {
    let eu = [Header {
        name: "region".into(),
        value: "eu".into(),
    }];
    let mut filter = Filter::new(&v1::Filter {
        routing_keys: vec!["paid".into(), "refund.#".into()],
        headers: eu.to_vec(),
        ..Default::default()
    });
    let mut batch = BatchBuilder::new();
    batch.push(&NewRecord::new("").routing_key("refund.late").headers(&eu));
    batch.push(&NewRecord::new("").routing_key("paid"));
    batch.push(&NewRecord::new("").routing_key("sent").headers(&eu));
    let taken = Vec::from_iter(batch.finish().records().map(|record| filter.takes(record)));
    assert_eq!(taken, [true, false, false]);
}
