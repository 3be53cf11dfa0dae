use serde_json::json;
use stratalog_tests::wait_until;

use super::*;

/// Record `n` has the routing key `m.(n % 3)`, the header `even` and one of five keys.
fn numbers(cluster: &Cluster, numbers: std::ops::Range<u32>) {
    let lines = numbers.map(|n| {
        let (key, routing_key) = ((n % 5).to_string(), format!("m.{}", n % 3));
        let headers = json!({"even": n.is_multiple_of(2).to_string()});
        let record = json!({"value": n.to_string(), "key": key, "routing_key": routing_key, "headers": headers});
        format!("{record}\n")
    });
    cluster
        .cli("produce t --input json")
        .stdin(String::from_iter(lines))
        .ok();
}

fn consumed(cluster: &Cluster, flags: &str) -> Vec<u32> {
    let printed = cluster.cli(&format!("consume t --until end {flags}")).ok();
    let mut numbers = Vec::from_iter(printed.lines().map(|line| line.parse::<u32>().unwrap()));
    numbers.sort_unstable();
    numbers
}

#[test]
fn every_mode_takes_what_matches_and_counts_the_rest_as_finished() {
    let mut cluster = Cluster::start(1);
    cluster.cli("topic create t -p 2").ok();
    numbers(&cluster, 0..3000);
    let (modes, filter) = (
        ["ordered", "shared", "keyed", "broadcast"],
        "--filter '*.0' --filter-header even=true",
    );
    let mut taken = Vec::new();
    for mode in modes {
        let first = format!("consume t -g {mode} --mode {mode} --name me {filter} -n 1");
        taken.push(cluster.cli(&first).ok().trim().parse::<u32>().unwrap());
    }
    cluster.kill_all();
    cluster.start_all();
    for (mode, taken) in modes.into_iter().zip(taken) {
        let expected = Vec::from_iter((0..3000).step_by(6).filter(|&n| n != taken));
        assert_eq!(
            consumed(&cluster, &format!("-g {mode} --name me")),
            expected,
            "{mode}"
        );
        let group = cluster.cli(&format!("group describe {mode}")).json();
        assert_eq!(
            (&group["lag"], &group["lost"]),
            (&json!(0), &json!(0)),
            "{mode}"
        );
    }
}

#[test]
fn a_filter_works_with_no_consumer_and_can_be_changed() {
    let cluster = Cluster::start(1);
    run(
        &cluster,
        "topic create t -p 1\ngroup create g --topic t --filter m.1 --max-backlog 20 --overflow dead-letter",
    );
    numbers(&cluster, 0..30);
    wait_until("the others to be finished", || {
        cluster.cli("group describe g").json()["lag"] == 10
    });
    cluster.cli("group alter g --filter m.2").ok();
    numbers(&cluster, 30..36);
    cluster
        .cli("consume t -g g --filter m.1")
        .fails("takes \"m.2\"");
    let expected = Vec::from_iter((1..30).step_by(3).chain([32, 35]));
    assert_eq!(consumed(&cluster, "-g g --filter m.2"), expected);

    run(
        &cluster,
        "group alter g --no-filter\ngroup seek g --to 33 -y",
    );
    assert_eq!(consumed(&cluster, "-g g"), [33, 34, 35]);
    cluster
        .cli("group alter g --filter 'm*'")
        .fails("whole words");
    cluster.cli("consume t --filter m.1").fails("add --group");
}
