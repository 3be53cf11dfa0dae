//! The ways round a grant that the broker's features might open. Team `shop.` tries each on `bank.`.

use std::time::Duration;

use stratalog_api::v1::*;
use stratalog_tests::PATIENCE;

use super::{Secured, Stub, denied, next, produce, receive, write};

const DENIED: &str = "does not have";

/// A cluster with a topic for each team, and the token of the shop, which has admin on `shop.`.
fn two_teams(size: u32) -> (Secured, String) {
    let secured = Secured::start(size);
    secured.run(&[
        "topic create shop.orders --partitions 1",
        "topic create bank.orders --partitions 1",
        "produce shop.orders own",
        "produce bank.orders secret",
    ]);
    let shop = secured.token("shop --admin shop.");
    (secured, shop)
}

async fn receipt(stub: &Stub, group: &str, topic: &str) -> Delivery {
    let request = ReceiveRequest {
        wait_ms: 60_000,
        ..receive(group, &[topic])
    };
    let reply = stub.call::<ReceiveResponse>("GroupService/Receive", request);
    reply.await.unwrap().deliveries.remove(0)
}

#[test]
fn exchanges_and_bindings_reach_only_topics_that_the_token_may_produce_to() {
    let (secured, shop) = two_teams(1);
    let shop = |line: &str| secured.cli(&shop, line);
    shop("exchange create shop.events --type direct").ok();
    shop("exchange bind shop.events shop.orders --key own").ok();
    shop("exchange bind shop.events bank.orders --key theirs").fails(DENIED);

    secured.run(&[
        "exchange bind shop.events bank.orders --key theirs",
        "exchange create bank.events --type fanout",
    ]);
    shop("publish shop.events routed -r own").ok();
    for way in ["", "--level 1", "--delay 1ms", "--atomic"] {
        let refusal = shop(&format!("publish shop.events x -r theirs {way}")).fails(DENIED);
        assert!(!refusal.contains("bank."), "{refusal}");
    }
    assert!(!shop("exchange describe shop.events").ok().contains("bank."));
    shop("exchange unbind shop.events bank.orders --key theirs").fails(DENIED);
    shop("exchange bind bank.events shop.orders").fails(DENIED);
    shop("publish bank.events x").fails(DENIED);
    assert_eq!(secured.values("bank.orders"), "secret\n");
    assert_eq!(secured.values("shop.orders"), "own\nrouted\n");
}

#[tokio::test]
async fn no_delay_transaction_or_acknowledgement_carries_a_record_out() {
    let (secured, shop) = two_teams(1);
    secured.run(&[
        "exchange create shop.out --type fanout",
        "exchange bind shop.out bank.orders",
        "produce bank.orders later --delay 1d --timer-id theirs",
    ]);
    let stub = secured.stub(1, &shop);
    let done = vec![
        receipt(&stub, "shop.g", "shop.orders")
            .await
            .receipt
            .unwrap(),
    ];
    let through_exchange = Write {
        exchange: "shop.out".into(),
        ..write("")
    };
    let at_level = Write {
        delay_level: 1,
        ..write("bank.orders")
    };
    let timer = write("bank.orders").after(Duration::ZERO);
    for foreign in [
        write("bank.orders"),
        at_level,
        timer,
        through_exchange,
        write("__undeliverable"),
    ] {
        let alone = ProduceRequest {
            exchange: foreign.exchange.clone(),
            delay_level: foreign.delay_level,
            delay_ms: foreign.delay_ms,
            ..produce(&foreign.topic, "smuggled")
        };
        denied(stub.send("RecordService/Produce", alone).await);
        let atomic = ProduceRequest {
            atomic: true,
            more_writes: vec![foreign.clone()],
            ..produce("shop.orders", "cover")
        };
        denied(stub.send("RecordService/Produce", atomic).await);
        let writes = vec![write("shop.orders"), foreign];
        let prepare = PrepareRequest {
            producer_group: "shop.web".into(),
            writes: writes.clone(),
            ..Default::default()
        };
        denied(stub.send("TransactionService/Prepare", prepare).await);
        let ack = AckRequest {
            group: "shop.g".into(),
            done: done.clone(),
            produce: writes,
            ..Default::default()
        };
        denied(stub.send("GroupService/Ack", ack).await);
    }
    secured
        .cli(&shop, "timer cancel bank.orders theirs")
        .fails(DENIED);
    assert_eq!(secured.values("bank.orders"), "secret\n");
    assert_eq!(secured.values("shop.orders"), "own\n");
}

#[tokio::test]
async fn a_transaction_is_decided_and_seen_only_by_its_own_team() {
    let (secured, shop) = two_teams(1);
    let bank_token = secured.token("bank --produce bank.");
    let (shop, bank) = (secured.stub(1, &shop), secured.stub(1, &bank_token));
    let prepare = |id: &str, group: &str, topic: &str| PrepareRequest {
        transaction_id: id.into(),
        producer_group: group.into(),
        writes: vec![write(topic)],
        check_after_ms: 1,
        ..Default::default()
    };
    let method = "TransactionService/Prepare";
    let prepared = bank.call::<PrepareResponse>(method, prepare("", "bank.web", "bank.orders"));
    let id = prepared.await.unwrap().transaction_id;
    for decision in ["commit", "rollback"] {
        secured
            .cli(&shop.token, &format!("transaction {decision} {id}"))
            .fails(DENIED);
    }
    denied(
        shop.send(method, prepare("bank.next", "shop.web", "shop.orders"))
            .await,
    );
    denied(
        shop.send(method, prepare("shop.1", "bank.web", "shop.orders"))
            .await,
    );
    secured
        .cli(&bank_token, &format!("transaction commit {id}"))
        .ok();

    // A wider token puts the bank's records under the shop's producer group.
    let admin = secured.stub(1, &secured.admin);
    admin
        .send(method, prepare("wide", "shop.web", "bank.orders"))
        .await
        .unwrap();
    let producer_group = "shop.web".into();
    let check = shop.call(
        "TransactionService/WatchChecks",
        WatchChecksRequest { producer_group },
    );
    let check: WatchChecksResponse = check.await.unwrap();
    assert!(check.writes.is_empty() && check.truncated, "{check:?}");
}

#[tokio::test]
async fn a_group_gives_no_way_into_another_teams_topics() {
    let (secured, token) = two_teams(1);
    let shop = |line: &str| secured.cli(&token, line);
    shop("group create shop.spy --topic bank.orders").fails(DENIED);
    shop("group create bank.spy --topic shop.orders").fails(DENIED);
    shop("group create shop.g --topic shop.orders --dead-letter-topic bank.orders").fails(DENIED);
    shop("group create shop.g --topic shop.orders").ok();
    shop("group alter shop.g --dead-letter-topic bank.orders").fails(DENIED);
    shop("consume bank.orders -g shop.g -n 1").fails(DENIED);
    let stub = secured.stub(1, &token);
    let settings = Some(GroupSettings {
        dead_letter_topic: Some("bank.new".into()),
        ..Default::default()
    });
    let creating = ReceiveRequest {
        create: Some(NewGroup {
            settings,
            ..Default::default()
        }),
        ..receive("shop.new", &["shop.orders"])
    };
    denied(stub.send("GroupService/Receive", creating).await);

    // The operator gives the shop's group a topic of the bank, while one of its streams is open.
    let subscribe = SubscribeRequest {
        group: "shop.g".into(),
        ..Default::default()
    };
    shop("group seek shop.g --to end --yes").ok();
    let mut stream = stub
        .open("GroupService/Subscribe", subscribe)
        .await
        .unwrap();
    next::<SubscribeResponse>(&mut stream).await.unwrap();
    let admin = secured.stub(1, &secured.admin);
    secured.run(&["group alter shop.g --mode shared", "group pause shop.g"]);
    admin
        .send("GroupService/Receive", receive("shop.g", &["bank.orders"]))
        .await
        .unwrap();
    secured.run(&["group resume shop.g"]);
    denied(loop {
        match next::<SubscribeResponse>(&mut stream).await {
            Ok(reply) => assert_eq!(reply.deliveries, []),
            refusal => break refusal,
        }
    });
    denied(
        stub.send("GroupService/Receive", receive("shop.g", &[]))
            .await,
    );
    let reject = vec![Failure {
        receipt: Some(Receipt { tag: 0, count: 99 }),
        ..Default::default()
    }];
    let ack = AckRequest {
        group: "shop.g".into(),
        reject,
        ..Default::default()
    };
    denied(stub.send("GroupService/Ack", ack).await);
    for line in [
        "describe shop.g",
        "alter shop.g --ttl 1ms",
        "skip shop.g --yes",
    ] {
        shop(&format!("group {line}")).fails(DENIED);
    }
    assert!(!shop("group list").ok().contains("shop.g"));
    assert_eq!(secured.values("shop.g.dlq"), "");

    // Reading a topic does not extend to its dead letters' home, or to stopping its producers.
    let guest = secured.token("guest --admin guest. --consume shop.orders --produce bank.");
    let guest = |line: &str| secured.cli(&guest, line);
    guest("group create guest.g --topic shop.orders --max-backlog 1").fails("backlog limit");
    guest("group create guest.g --topic shop.orders --dead-letter-topic bank.new").fails("admin");
    guest("group create guest.g --topic shop.orders --dead-letter-topic bank.orders").ok();
    guest("group alter guest.g --max-backlog 1").fails("backlog limit");
    guest("group redrive guest.g").fails("consume on the dead-letter topic");
}

#[test]
fn the_brokers_own_topics_are_the_operators_alone() {
    let secured = Secured::start(1);
    let wide = secured.token("wide --produce * --consume * --admin _");
    for topic in ["__undeliverable", "__replies"] {
        secured.run(&[&format!("topic describe {topic}")]);
        for line in [
            "consume TOPIC --until end",
            "consume TOPIC -g spy -n 1",
            "find TOPIC -k x",
            "topic describe TOPIC",
            "topic trim TOPIC --before end --yes",
        ] {
            secured
                .cli(&wide, &line.replace("TOPIC", topic))
                .fails(DENIED);
        }
    }
}

#[test]
fn no_answer_tells_of_a_name_that_is_not_the_callers() {
    let (secured, token) = two_teams(1);
    secured.run(&[
        "topic create shoq.refunds",
        "exchange create shoq.refunds --type fanout",
        "group create bank.audit --topic shop.orders",
        "produce shop.orders keyed -k k",
    ]);
    let shop = |line: &str| secured.cli(&token, line);
    for line in [
        "produce shop.refunds x",
        "produce shop.refunds x --atomic",
        "publish shop.refunds x",
        "consume shop.refunds -g shop.g",
        "topic alter shop.refunds --max-bytes 1GB",
    ] {
        secured
            .cli(&secured.admin, line)
            .fails("did you mean shoq.refunds?");
        shop(line).fails("create it with");
    }
    shop("produce shop.order x").fails("did you mean shop.orders?");
    let (present, absent) = (
        shop("topic describe bank.orders"),
        shop("topic describe bank.absent"),
    );
    assert_eq!(
        present.fails(DENIED).replace("orders", "absent"),
        absent.fails(DENIED)
    );

    let reader = secured.token("reader --consume shop.");
    for line in [
        "find shop.orders -k k",
        "group list --topic shop.orders",
        "topic describe shop.orders",
    ] {
        assert!(secured.run(&[line]).contains("bank.audit"), "{line}");
        assert!(
            !secured.cli(&reader, line).ok().contains("bank.audit"),
            "{line}"
        );
    }
}

#[tokio::test]
async fn producer_ids_and_replies_belong_to_their_token() {
    let (secured, first) = two_teams(1);
    let second = secured.token("second --produce shop.orders");
    let (first, second) = (secured.stub(1, &first), secured.stub(1, &second));
    let numbered = |sequence, value| ProduceRequest {
        producer_id: "checkout".into(),
        sequence,
        ..produce("shop.orders", value)
    };
    // The second token goes far ahead, and also takes the very request that the first is about to send.
    for (stub, sequence, is_duplicate) in [
        (&second, 1, false),
        (&second, 900, false),
        (&first, 1, false),
        (&first, 1, true),
    ] {
        let stored = stub.call::<ProduceResponse>("RecordService/Produce", numbered(sequence, "x"));
        assert_eq!(stored.await.unwrap().placements[0].duplicate, is_duplicate);
    }

    secured.run(&["topic create shop.quotes --partitions 1"]);
    let rival = secured.stub(1, &secured.token("rival --produce shop.quotes"));
    let request = RequestRequest {
        topic: "shop.quotes".into(),
        record: Some(Record::default()),
        timeout_ms: PATIENCE.as_millis() as u64,
        producer_id: "checkout".into(),
        sequence: 1,
    };
    for (caller, answer) in [(&first, "for the first"), (&rival, "for the rival")] {
        let asking = caller.call::<RequestResponse>("RecordService/Request", request.clone());
        let answering = async {
            let delivery = receipt(&first, "shop.quoting", "shop.quotes").await;
            let asked = stratalog_api::Batch::from_reply(delivery.batch);
            let to = asked
                .records()
                .next()
                .unwrap()
                .to_record()
                .headers
                .remove(0)
                .value;
            let ack = AckRequest {
                group: "shop.quoting".into(),
                done: vec![delivery.receipt.unwrap()],
                replies: vec![Reply {
                    to,
                    value: answer.into(),
                    headers: Vec::new(),
                }],
                ..Default::default()
            };
            first.send("GroupService/Ack", ack).await.unwrap();
        };
        assert_eq!(tokio::join!(asking, answering).0.unwrap().value, answer);
    }
}

#[tokio::test]
async fn a_node_that_only_forwards_judges_as_the_leader_does() {
    let mut secured = Secured::new(3);
    // Node 3 has its certificate, and was not told of tokens.
    let files = [
        "tls-cert=node.pem",
        "tls-key=node-key.pem",
        "peer-ca=ca.pem",
    ];
    let own = format!("={}/", secured.file("node-3").display());
    secured.cluster.node_mut(3).args = files
        .map(|flag| format!("--{}", flag.replace('=', &own)))
        .into();
    secured.cluster.start_all();
    secured.run(&["topic create bank.orders --partitions 1 --replicas 1"]);
    let (shop, bank) = (
        secured.token("shop --admin shop."),
        secured.token("bank --admin bank."),
    );
    for node in 1..=3 {
        let send = async |token: &str| {
            let stub = secured.stub(node, token);
            let produced = stub
                .send("RecordService/Produce", produce("bank.orders", "x"))
                .await;
            let received = stub
                .send("GroupService/Receive", receive("bank.g", &["bank.orders"]))
                .await;
            [produced, received].map(|outcome| outcome.err().map(|error| error.reason()))
        };
        assert_eq!(send("").await, [Some(ErrorReason::Unauthenticated); 2]);
        assert_eq!(send(&shop).await, [Some(ErrorReason::PermissionDenied); 2]);
        assert_eq!(send(&bank).await, [None; 2]);
    }
    assert_eq!(secured.values("bank.orders"), "x\nx\nx\n");
}
