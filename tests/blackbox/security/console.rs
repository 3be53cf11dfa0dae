//! Every route of the console with no token, a wrong one, too narrow a one and one that will do.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stratalog_tests::curl;

use super::*;

/// What a valid token gets that has no grant on `shop.`.
#[derive(Clone, Copy, PartialEq)]
enum Narrow {
    Refused,
    /// An answer that shows nothing of `shop.`.
    Filtered,
}
use Narrow::*;

/// In an order in which each succeeds for the owner.
fn routes() -> Vec<(&'static str, Narrow, Value)> {
    let (topic, group) = ("shop.orders", "shop.billing");
    let record = json!({"name": group, "topic": topic, "partition": 0, "offset": 0});
    vec![
        ("caller", Filtered, json!({})),
        ("cluster", Filtered, json!({})),
        ("topics", Filtered, json!({"internal": true})),
        ("topic", Refused, json!({"name": topic})),
        ("create-topic", Refused, json!({"name": "shop.new"})),
        ("newest", Refused, json!({"topic": topic})),
        ("read", Refused, json!({"topic": topic})),
        ("record", Refused, record.clone()),
        ("find", Refused, json!({"topic": topic, "key": "alice"})),
        ("send", Refused, json!({"topic": topic, "value": "sent"})),
        ("groups", Filtered, json!({})),
        ("group", Refused, json!({"name": group})),
        ("pause", Refused, json!({"name": group, "paused": true})),
        ("skip", Refused, record),
        ("redrive", Refused, json!({"name": group})),
        ("timers", Filtered, json!({})),
        (
            "cancel-timer",
            Refused,
            json!({"topic": topic, "id": "later"}),
        ),
        ("transactions", Filtered, json!({})),
        ("commit", Refused, json!({"id": "shop.one"})),
        ("rollback", Refused, json!({"id": "shop.two"})),
        ("exchanges", Filtered, json!({})),
        ("exchange", Refused, json!({"name": "shop.events"})),
    ]
}

impl Secured {
    /// A GET, or with `body` a POST. An empty token sends none.
    fn http(&self, token: &str, path: &str, body: Option<&Value>) -> (u16, String) {
        let (ca, authorization) = (
            self.file("ca.pem"),
            format!("Authorization: Bearer {token}"),
        );
        let body = body.map(Value::to_string);
        let mut flags = vec!["--cacert", ca.to_str().unwrap()];
        if !token.is_empty() {
            flags.extend(["-H", &authorization]);
        }
        if let Some(body) = &body {
            flags.extend(["-H", "Content-Type: application/json", "--data", body]);
        }
        let url = self.cluster.node(1).console_url();
        curl(&(url.replace("127.0.0.1", "localhost") + path), &flags)
    }
}

#[test]
fn the_table_has_every_route() {
    let tried: BTreeSet<_> = routes().into_iter().map(|(name, ..)| name).collect();
    assert_eq!(tried, stratalog_console::route_names().collect());
}

#[tokio::test(flavor = "multi_thread")]
async fn every_route_obeys_tokens() {
    let secured = Secured::start(1);
    secured.run(&[
        "topic create shop.orders --partitions 1",
        "group create shop.billing --topic shop.orders",
        "produce shop.orders tea --key alice",
        "produce shop.orders coffee --delay 1d --timer-id later",
        "exchange create shop.events --type fanout",
    ]);
    for id in ["shop.one", "shop.two"] {
        let prepare = v1::PrepareRequest {
            transaction_id: id.into(),
            producer_group: "shop.producers".into(),
            writes: vec![write("shop.orders")],
            ..Default::default()
        };
        let stub = secured.stub(1, &secured.admin);
        stub.send("TransactionService/Prepare", prepare)
            .await
            .unwrap();
    }
    let (owner, narrow) = (
        secured.token("owner --admin shop."),
        secured.token("other --admin other."),
    );
    let (writer, wrong) = (secured.token("writer --produce shop."), format!("{owner}x"));

    for (name, expected, body) in routes() {
        let call = |token: &str| secured.http(token, &format!("/api/{name}"), Some(&body));
        for token in ["", &wrong] {
            let (status, answer) = call(token);
            assert!(
                status == 401 && !answer.contains(&owner),
                "{name}: {status} {answer}"
            );
        }
        let (status, answer) = call(&narrow);
        assert_eq!(
            status,
            if expected == Refused { 403 } else { 200 },
            "{name}: {answer}"
        );
        if expected == Filtered {
            assert!(
                !answer.contains("shop.") && !answer.contains("__"),
                "{name}: {answer}"
            );
        }
        if [
            "newest",
            "read",
            "record",
            "find",
            "create-topic",
            "skip",
            "redrive",
        ]
        .contains(&name)
        {
            assert_eq!(
                call(&writer).0,
                403,
                "{name} with the right prefix and the wrong right"
            );
        }
        let (status, answer) = call(&owner);
        assert_eq!(status, 200, "{name}: {answer}");
        assert!(
            expected == Refused || name == "cluster" || answer.contains("shop."),
            "{name}: {answer}"
        );
    }

    // The totals of the charts are of what the caller sees, too.
    for (route, series) in [("topics", "rates"), ("groups", "lags")] {
        let (_, answer) = secured.http(&narrow, &format!("/api/{route}"), Some(&json!({})));
        let answer: Value = serde_json::from_str(&answer).unwrap();
        assert!(
            answer[series]
                .as_array()
                .unwrap()
                .iter()
                .all(Value::is_null),
            "{answer}"
        );
    }
    for (token, status) in [
        ("", 401),
        (&wrong, 401),
        (&owner, 403),
        (&secured.admin, 200),
    ] {
        assert_eq!(secured.http(token, "/metrics", None).0, status);
    }
    for open in ["/", "/ready"] {
        assert_eq!(secured.http("", open, None).0, 200);
    }
    secured.run(&["token revoke owner --yes"]);
    assert_eq!(secured.http(&owner, "/api/topics", Some(&json!({}))).0, 401);
    assert!(!secured.cluster.node(1).log().contains(&owner));
}
