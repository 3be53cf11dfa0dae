//! Whatever was acknowledged is there, once, after every node crashes at once in the middle of writing.

use std::io::Write;

use serde_json::Value;
use stratalog_tests::{Cluster, Disk, Node, Process, Signal, did_not_run};

#[test]
fn kill_9_of_one_node() {
    assert_survives(Cluster::start(1), Cluster::kill_all);
}

#[test]
fn kill_9_of_three_nodes() {
    assert_survives(Cluster::start(3), Cluster::kill_all);
}

#[test]
fn power_loss_on_one_node() {
    on_a_disk(1, |cluster, cut_power| assert_survives(cluster, cut_power));
}

#[test]
fn power_loss_on_three_nodes() {
    on_a_disk(3, |cluster, cut_power| assert_survives(cluster, cut_power));
}

#[test]
fn power_loss_right_after_the_first_record() {
    on_a_disk(1, |mut cluster, cut_power| {
        cluster.cli("topic create t").ok();
        cluster.cli("produce t only").ok();
        cut_power(&mut cluster);
        cluster.start_all();
        assert_eq!(cluster.cli("consume t --until end").ok(), "only\n");
    });
}

/// Bursts of large records go straight to their segments, and the small ones between to the journal.
#[test]
fn power_loss_amid_bulk_writes() {
    on_a_disk(1, |mut cluster, cut_power| {
        cluster.cli("topic create stream --partitions 2").ok();
        let producer = stream_numbers(&cluster, |number| match number % 100 {
            50..60 => 400_000,
            _ => 0,
        });
        cut_power(&mut cluster);
        assert_stream_survived(&mut cluster, producer);
    });
}

/// Runs `test` with a running cluster whose nodes share a disk, and the way to cut its power.
fn on_a_disk(size: u32, test: impl FnOnce(Cluster, &dyn Fn(&mut Cluster))) {
    let disk = match Disk::new(4 << 30) {
        Ok(disk) => disk,
        Err(why) => return did_not_run(format!("it needs root, to mount a disk image: {why}")),
    };
    let mut cluster = Cluster::new(size);
    for node in cluster.nodes_mut() {
        node.data_dir = disk.path().join(format!("node-{}", node.id()));
    }
    cluster.start_all();
    test(cluster, &|cluster| {
        cluster.nodes_mut().iter_mut().for_each(Node::pause);
        disk.cut_power(|| cluster.kill_all());
    });
}

fn assert_survives(mut cluster: Cluster, crash: impl Fn(&mut Cluster)) {
    for topic in ["stream", "jobs", "later"] {
        cluster.cli(&format!("topic create {topic}")).ok();
    }
    cluster.cli("produce jobs").stdin(numbers(0..100)).ok();
    let producer = stream_numbers(&cluster, |_| 0);

    // At the crash the first of these have arrived, the second are falling due, and the third wait.
    cluster
        .cli("produce later -k k --level 1")
        .stdin(numbers(0..50))
        .ok();
    cluster.cli("consume later -n 1").ok();
    cluster
        .cli("produce later -k k --level 1")
        .stdin(numbers(50..100))
        .ok();
    cluster
        .cli("produce later -k k --level 2")
        .stdin(numbers(100..150))
        .ok();
    assert_eq!(
        cluster.cli("consume jobs -g workers -n 60").ok(),
        numbers(0..60)
    );
    crash(&mut cluster);
    assert_stream_survived(&mut cluster, producer);
    assert_eq!(
        cluster.cli("consume jobs -g workers --until end").ok(),
        numbers(60..100)
    );
    // A level keeps its order, so a copy of anything would come before the last of its level.
    cluster.cli("produce later 150 -k k --level 1").ok();
    cluster.cli("produce later 151 -k k --level 2").ok();
    let arrived = cluster.cli("consume later -n 152").ok();
    let mut arrived: Vec<u32> = arrived.lines().map(|line| line.parse().unwrap()).collect();
    arrived.sort_unstable();
    assert_eq!(arrived, Vec::from_iter(0..152));
}

/// Starts producing numbers, each followed by so many spaces, and waits until some are stored.
fn stream_numbers(cluster: &Cluster, padding: fn(usize) -> usize) -> Process {
    let mut producer = cluster
        .cli("produce stream --key-separator : -o json")
        .spawn();
    let mut input = producer.take_stdin();
    std::thread::spawn(move || {
        for number in 0..200_000 {
            let padding = " ".repeat(padding(number));
            if writeln!(input, "key-{}:{number}{padding}", number % 16).is_err() {
                return;
            }
            if number % 10 == 0 {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        }
    });
    producer.wait_for_stdout("acknowledgements", |printed| printed.lines().count() > 500);
    producer
}

/// Starts the crashed cluster again.
fn assert_stream_survived(cluster: &mut Cluster, producer: Process) {
    let printed = String::from_utf8(producer.stop(Signal::KILL).stdout).unwrap();
    cluster.start_all();

    let stored = cluster.cli("consume stream --until end").json_lines();
    assert_each_is_there_once(&printed, &stored);
}

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// Line `n` of `acknowledged` says where the value `n` is. Others may be stored too, but in key order.
fn assert_each_is_there_once(acknowledged: &str, stored: &[Value]) {
    let mut by_value = std::collections::HashMap::new();
    let mut next_of_key: [usize; 16] = std::array::from_fn(|key| key);
    for record in stored {
        let value: usize = record["value"]
            .as_str()
            .unwrap()
            .trim_end()
            .parse()
            .unwrap();
        assert_eq!(
            value,
            next_of_key[value % 16],
            "a gap or a copy at {record}"
        );
        next_of_key[value % 16] += 16;
        by_value.insert(value, record);
    }
    let whole_lines = acknowledged
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    for (value, line) in whole_lines.enumerate() {
        let promised: Value = serde_json::from_str(line).unwrap();
        let record = by_value
            .get(&value)
            .unwrap_or_else(|| panic!("{value} at {promised} is lost"));
        let place = |of: &Value| (of["partition"].clone(), of["offset"].clone());
        assert_eq!(place(record), place(&promised), "{value} has moved");
    }
}
