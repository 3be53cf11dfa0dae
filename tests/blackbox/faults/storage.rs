//! Full, failing and damaged disks.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use stratalog_client::v1::ErrorReason;
use stratalog_tests::{Damage, Flow, Rig, Shim, cli, files_under, wait_until};

use super::load::Load;
use super::*;

/// The segment files of a node that hold records of [`lines`].
fn segments(rig: &Rig, node: u32) -> Vec<PathBuf> {
    let mut files = files_under(&rig.cluster.node(node).data_dir.join("store/logs"));
    let has_records = |bytes: Vec<u8>| bytes.windows(7).any(|word| word == b"record-");
    files.retain(|file| fs::read(file).is_ok_and(has_records));
    files
}

#[test]
fn a_full_disk_refuses_records_and_nothing_else_also_after_a_restart() {
    let Some(mut rig) = with_disks(1) else { return };
    for topic in ["t", "probe", "spare"] {
        rig.cluster
            .cli(&format!("topic create {topic} --partitions 1"))
            .ok();
    }
    fill(&rig, "t", 0..100);
    rig.cluster.cli("group create g --topic t").ok();
    rig.fill_disk(1);
    let mut probes = 0;
    for read in [0..30, 30..60] {
        let refusal = eventually("a refusal", || {
            let answer = produce(&rig, 1, request("probe", &["x"]));
            probes += usize::from(answer.is_ok());
            answer.err()
        });
        assert_eq!(refusal.reason(), ErrorReason::DiskFull, "{refusal}");
        assert!(!refusal.is_outcome_unknown());
        assert_eq!(rig.cluster.cli("consume t --until end").ok(), lines(0..100));
        assert_eq!(rig.cluster.cli("consume t -g g -n 30").ok(), lines(read));
        rig.cluster.node_mut(1).kill();
        rig.cluster.node_mut(1).start();
    }
    rig.cluster.cli("topic delete spare --yes").ok();
    rig.cluster.cli("topic trim t --before 10 --yes").ok();

    rig.free_disk(1);
    until_ok(|| produce(&rig, 1, request("probe", &["x"])));
    let stored = rig.cluster.cli("consume probe --until end").ok();
    assert_eq!(stored.lines().count(), probes + 1);
    let rest = rig.cluster.cli("consume t -g g --until end").ok();
    assert_eq!(rest, lines(60..100));
}

#[test]
fn one_full_disk_of_three_stops_no_writes_and_catches_up() {
    let Some(rig) = with_disks(3) else { return };
    rig.cluster.cli("topic create t --partitions 3").ok();
    rig.fill_disk(2);
    wait_until("the full disk to be reported", || {
        let status = rig.cluster.cli("cluster status").json();
        status["nodes"][1]["problems"][0].is_string() && status["nodes"][1]["leaders"] == 0
    });
    rig.cluster.cli("produce t").stdin(lines(0..300)).ok();
    rig.free_disk(2);
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 300);
}

#[test]
fn a_failed_write_or_sync_is_not_acknowledged_and_stops_the_node() {
    let mut rig = Rig::start(1);
    rig.cluster.cli("topic create t --partitions 1").ok();
    for (fail, before) in [(Shim::fail_writes as fn(&Shim), 0), (Shim::fail_syncs, 10)] {
        fill(&rig, "t", before..before + 10);
        fail(rig.shim(1));
        let failure = produce(&rig, 1, request("t", &["doubtful"])).unwrap_err();
        assert!(failure.is_outcome_unknown(), "{failure:?}");
        rig.cluster.node_mut(1).wait().fails("Input/output error");
        rig.shim(1).heal();
        rig.cluster.node_mut(1).start();
    }
    let stored = rig.cluster.cli("consume t --until end").ok();
    assert_eq!(stored.replace("doubtful\n", ""), lines(0..20));
}

#[test]
fn a_vote_outlasts_a_power_cut_before_and_after_a_checkpoint() {
    let Some(mut rig) = with_disks(3) else { return };
    let vote = |rig: &Rig, node| {
        let dump = cli("log dump --data-dir").arg(&rig.cluster.node(node).data_dir);
        let logs = dump.json()["logs"].as_array().unwrap().clone();
        let log = logs.into_iter().find(|log| log["log"] == "t/0").unwrap();
        (
            log["term"].as_u64().unwrap(),
            log["voted_for"].as_u64().unwrap(),
        )
    };
    rig.cluster.cli("topic create t --partitions 1").ok();
    let deposed = leader(&rig, "t", 0);
    let [one, other] = [deposed % 3 + 1, (deposed + 1) % 3 + 1];
    rig.cluster.node_mut(deposed).kill();
    rig.cluster.cli("produce t elected").ok();
    rig.cut_power(&[one, other]);
    let cast = vote(&rig, one);
    assert_eq!(cast, vote(&rig, other));
    assert!(cast.0 > vote(&rig, deposed).0);

    // Alone, it can neither stand nor be asked. A clean stop writes a checkpoint.
    rig.cluster.node_mut(one).spawn();
    wait_until("it to serve", || {
        let status = rig.cluster.node(one).cli("cluster status").run();
        status.status.success()
    });
    rig.cluster.node_mut(one).terminate();
    rig.cut_power(&[one]);
    assert_eq!(vote(&rig, one), cast);

    // A node that had forgotten the election would follow the deposed leader.
    rig.cluster.node_mut(deposed).spawn();
    rig.cluster.node_mut(one).start();
    assert_eq!(rig.cluster.cli("consume t --until end").ok(), "elected\n");
}

#[test]
fn damaged_or_missing_metadata_costs_no_data_file() {
    let mut rig = Rig::start(1);
    rig.cluster.cli("topic create t --partitions 1").ok();
    fill(&rig, "t", 0..100);
    rig.cluster.node_mut(1).terminate();
    let data_dir = rig.cluster.node(1).data_dir.clone();
    let mut metadata = files_under(&data_dir);
    metadata.retain(|file| !file.starts_with(data_dir.join("store/logs")));
    metadata.retain(|file| !file.ends_with("reserve"));
    let (kept, mut rng) = (segments(&rig, 1), Rng::with_seed(1));
    assert!(kept.len() > 1 && metadata.len() > 1);
    let backup = rig.cluster.directory().join("backup");
    let (data_dir, backup) = (data_dir.display(), backup.display());
    (rig.cluster.shell(&format!("cp -a {data_dir} {backup}"))).ok();

    for file in &metadata {
        for damage in [Damage::FlipBit, Damage::Truncate, Damage::Remove] {
            let harm = damage.apply(file, &mut rng);
            let node = rig.cluster.node_mut(1);
            node.spawn();
            let serves = eventually("a start or a refusal", || {
                let is_ready = node.process().stdout().contains("is ready");
                (is_ready || node.process().exit_status().is_some()).then_some(is_ready)
            });
            if serves {
                let read = node.cli("consume t --until end").ok();
                assert!(read == lines(0..100), "records differ after {harm}");
                node.kill();
            } else {
                node.wait().fails("store");
            }
            assert_eq!(segments(&rig, 1), kept, "after {harm}");
            let restore = format!("rm -r {data_dir}; cp -a {backup} {data_dir}");
            rig.cluster.shell(&restore).ok();
        }
    }
}

#[test]
fn a_lone_nodes_damaged_partition_spares_the_others_and_can_be_deleted() {
    let mut rig = Rig::start(1);
    rig.cluster.cli("topic create harmed --partitions 1").ok();
    rig.cluster.cli("topic create sound").ok();
    rig.cluster.cli("produce sound a").ok();
    fill(&rig, "harmed", 0..100);
    rig.cluster.node_mut(1).terminate();
    Damage::FlipBit.apply(&segments(&rig, 1)[0], &mut Rng::with_seed(1));
    rig.cluster.node_mut(1).start();

    rig.cluster
        .cli("consume harmed --until end")
        .fails("damaged");
    assert!(rig.cluster.cli("cluster status").ok().contains("harmed"));
    assert_eq!(rig.cluster.cli("consume sound --until end").ok(), "a\n");
    rig.cluster.cli("topic delete harmed --yes").ok();
    settle(&rig, &[1]);
}

#[test]
fn damage_is_never_served_and_is_repaired_from_a_peer() {
    let mut rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    fill(&rig, "t", 0..200);
    let mut rng = Rng::with_seed(1);
    for damage in [Damage::FlipBit, Damage::Truncate, Damage::Remove] {
        // The leader has no better copy to turn to than its followers'.
        settle(&rig, &[1, 2, 3]);
        let node = leader(&rig, "t", 0);
        rig.cluster.node_mut(node).terminate();
        damage.apply(&segments(&rig, node)[1], &mut rng);
        rig.cluster.node_mut(node).start();
        let read = rig.cluster.node(node).cli("consume t --until end").ok();
        assert!(read == lines(0..200), "records differ after {damage:?}");
        assert_eq!(replicated_records(&rig, &[1, 2, 3]), 200);
    }
}

#[test]
fn a_bit_that_flips_under_a_running_node_is_never_served() {
    let mut rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    fill(&rig, "t", 0..200);
    // After a restart it reads its files, not its memory.
    rig.cluster.node_mut(2).terminate();
    rig.cluster.node_mut(2).start();
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 200);
    Damage::FlipBit.apply(&segments(&rig, 2)[1], &mut Rng::with_seed(1));
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 200);
    assert!(rig.cluster.cli("consume t --until end").ok() == lines(0..200));
}

#[test]
fn a_reader_that_finds_the_leaders_copy_damaged_is_served_by_another() {
    let mut rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    fill(&rig, "t", 0..200);
    settle(&rig, &[1, 2, 3]);
    let node = leader(&rig, "t", 0);
    rig.cluster.node_mut(node).terminate();
    rig.cluster.node_mut(node).start();
    wait_until("its leadership", || leader(&rig, "t", 0) == node);
    Damage::FlipBit.apply(&segments(&rig, node)[1], &mut Rng::with_seed(1));
    let read = rig.cluster.node(node).cli("consume t --until end").ok();
    assert!(read == lines(0..200));
}

#[test]
fn a_damaged_leader_gives_way_to_a_draining_node_that_has_the_only_sound_copy() {
    let mut rig = Rig::start(4);
    rig.cluster.cli("topic create t --partitions 1").ok();
    fill(&rig, "t", 0..200);
    settle(&rig, &[1, 2, 3, 4]);
    let damaged = leader(&rig, "t", 0);
    let described = rig.cluster.cli("topic describe t").json();
    let replicas = described["partitions"][0]["replicas"].as_array().unwrap();
    let replicas = replicas.iter().map(|node| node.as_u64().unwrap() as u32);
    let others = Vec::from_iter(replicas.filter(|&node| node != damaged));
    let (absent, drained) = (others[0], others[1]);
    rig.cluster.node_mut(damaged).terminate();
    rig.cluster.node_mut(damaged).start();
    wait_until("its leadership", || leader(&rig, "t", 0) == damaged);
    rig.cluster.node_mut(absent).kill();

    // It finds the damage only when it fills the drained node's replacement.
    Damage::FlipBit.apply(&segments(&rig, damaged)[1], &mut Rng::with_seed(1));
    let drain = rig.cluster.cli(&format!("cluster drain {drained}")).spawn();
    wait_until("the replacement to lead", || {
        ![damaged, drained].contains(&leader(&rig, "t", 0))
    });
    rig.cluster.node_mut(absent).start();
    drain.wait().ok();
    assert_eq!(replicated_records(&rig, &[1, 2, 3, 4]), 200);
}

#[test]
fn a_node_with_a_damaged_journal_keeps_its_files_and_is_refilled() {
    let mut rig = Rig::start(3);
    let load = Load::start(&rig);
    rig.cluster.node_mut(2).kill();
    let data_dir = rig.cluster.node(2).data_dir.clone();
    for journal in ["store/journal-0", "store/journal-1"] {
        fs::write(data_dir.join(journal), "not a journal").unwrap();
    }
    rig.cluster.node_mut(2).start();
    let stored = load.finish(&rig);
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), stored);
    let is_kept = |file: &PathBuf| fs::read(file).is_ok_and(|bytes| bytes == b"not a journal");
    assert!(files_under(&data_dir).iter().any(is_kept));
}

/// Damage to the last write before a crash looks like a torn write, so the node cannot know of it.
#[test]
fn a_follower_that_has_lost_its_last_writes_gets_them_again() {
    let mut rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    settle(&rig, &[1, 2, 3]);
    let follower = leader(&rig, "t", 0) % 3 + 1;
    let data_dir = rig.cluster.node(follower).data_dir.display().to_string();
    rig.cluster.node_mut(follower).kill();
    rig.cluster
        .shell(&format!("cp -a {data_dir} {data_dir}.old"))
        .ok();
    rig.cluster.node_mut(follower).start();
    rig.cluster.cli("produce t a").ok();
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 1);

    rig.cluster.node_mut(follower).kill();
    rig.cluster
        .shell(&format!("rm -r {data_dir}; mv {data_dir}.old {data_dir}"))
        .ok();
    rig.cluster.node_mut(follower).start();
    rig.cluster.cli("produce t b").ok();
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 2);
}

#[test]
fn a_node_with_a_damaged_catalog_is_refilled() {
    let mut rig = Rig::start(3);
    let name = "t".repeat(200);
    // The catalog frees its frames from time to time, so it may take more than one stop to find some.
    let mut topics = 0..;
    let segment = eventually("a segment of the catalog", || {
        for number in topics.by_ref().take(20) {
            (rig.cluster
                .cli(&format!("topic create {name}{number} --partitions 1")))
            .ok();
        }
        rig.cluster.node_mut(2).terminate();
        let mut files = files_under(&rig.cluster.node(2).data_dir.join("store/logs"));
        files.retain(|file| file.extension().is_some_and(|kind| kind == "segment"));
        let has_name = |bytes: Vec<u8>| bytes.windows(200).any(|it| it == name.as_bytes());
        let found = files
            .into_iter()
            .find(|file| fs::read(file).is_ok_and(has_name));
        if found.is_none() {
            rig.cluster.node_mut(2).start();
        }
        found
    });
    rig.cluster.cli(&format!("produce {name}0 a")).ok();
    Damage::FlipBit.apply(&segment, &mut Rng::with_seed(1));
    rig.cluster.node_mut(2).start();
    assert!(rig.cluster.node(2).log().contains("refilled"));
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 1);
}

#[test]
fn readers_at_the_start_get_data_or_the_new_start_through_retention_and_kills() {
    let mut rig = Rig::start(1);
    let create = "topic create t --partitions 1 --retention 1s --max-bytes 64KiB";
    rig.cluster.cli(create).ok();
    let (mut rng, mut cursor, mut end) = (Rng::with_seed(1), 0, 0);
    let mut overtaken = 0;
    while overtaken < 3 || end < 1500 {
        fill(&rig, "t", end..end + 100);
        end += 100;
        std::thread::sleep(Duration::from_millis(rng.u64(..500)));
        let request = v1::FetchRequest {
            topic: "t".into(),
            cursors: vec![v1::Cursor {
                partition: 0,
                offset: cursor.into(),
            }],
            max_records: 10,
            ..Default::default()
        };
        let mut stub = RecordServiceClient::new(rig.channel(1));
        match rig.runtime().block_on(stub.fetch(request)) {
            Ok(reply) => {
                let batches = reply.into_inner().batches.into_iter();
                for batch in batches.map(|stored| Batch::from_reply(stored.batch)) {
                    for record in batch.records() {
                        assert_eq!(record.value(), lines(cursor..cursor + 1).trim().as_bytes());
                        cursor += 1;
                    }
                }
            }
            Err(status) => {
                let start = Error::from(status).nearest().expect("the new start").offset as u32;
                assert!(cursor < start && start <= end);
                (cursor, overtaken) = (start, overtaken + 1);
            }
        }
        if rng.u8(..3) == 0 {
            rig.cluster.node_mut(1).kill();
            rig.cluster.node_mut(1).start();
        }
    }
}

#[test]
fn a_deletion_that_is_killed_at_any_step_finishes_and_leaves_no_files() {
    let mut rig = Rig::start(1);
    // Slow syncs spread the steps out, so that the kills fall between them.
    let step = Duration::from_millis(40);
    for steps in 0..8 {
        rig.cluster.cli("topic create t --partitions 3").ok();
        fill(&rig, "t", 0..150);
        wait_until("segments", || !segments(&rig, 1).is_empty());
        rig.shim(1).delay_syncs(step);
        let client = rig.client();
        let deleting = (rig.runtime()).spawn(async move { client.delete_topic("t").await });
        std::thread::sleep(step * steps / 2 + step / 4);
        rig.cluster.node_mut(1).kill();
        rig.shim(1).heal();
        rig.cluster.node_mut(1).start();
        rig.runtime().block_on(deleting).unwrap().unwrap();
        rig.cluster.cli("topic describe t").fails("no topic");
        wait_until("the files to go", || segments(&rig, 1).is_empty());
    }
}

#[test]
fn records_that_no_follower_has_room_for_block_neither_refusals_nor_trims() {
    let Some(rig) = with_disks(3) else { return };
    rig.cluster.cli("topic create t --partitions 1").ok();
    settle(&rig, &[1, 2, 3]);
    fill(&rig, "t", 0..20);
    let first = leader(&rig, "t", 0);
    let followers = [first % 3 + 1, (first + 1) % 3 + 1];

    // The leader takes a record, and its followers' disks are full by the time it gets there.
    let mut stub = RecordServiceClient::new(rig.channel(first));
    for id in followers {
        rig.network.set_flow(first, id, Flow::Held);
    }
    let stranded = async move { stub.produce(request("t", &["stranded"])).await };
    let stranded = rig.runtime().spawn(stranded);
    // Asking would take longer than the leader lasts. A wait that is off only makes the case easier.
    std::thread::sleep(Duration::from_millis(200));
    followers.into_iter().for_each(|id| rig.fill_disk(id));
    std::thread::sleep(Duration::from_millis(200));
    rig.network.heal();

    rig.cluster.cli("topic trim t --before 10 --yes").ok();
    wait_until("both disks to be reported", || {
        let status = rig.cluster.node(first).cli("cluster status").ok();
        status.matches("is full").count() == 2
    });
    rig.cluster.cli("produce t refused").fails("is full");
    let is_acknowledged = rig.runtime().block_on(stranded).unwrap().is_ok();
    followers.into_iter().for_each(|id| rig.free_disk(id));
    let records = replicated_records(&rig, &[1, 2, 3]);
    assert!((10 + usize::from(is_acknowledged)..=11).contains(&records));
}

#[test]
fn a_full_disk_that_has_fallen_behind_frees_what_the_others_have_deleted() {
    let Some(rig) = with_disks(3) else { return };
    rig.cluster.cli("topic create t --partitions 1").ok();
    fill(&rig, "t", 0..100);
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 100);
    wait_until("segments", || !segments(&rig, 2).is_empty());
    rig.fill_disk(2);
    wait_until("the full disk to be reported", || {
        rig.cluster.cli("cluster status").ok().contains("is full")
    });
    fill(&rig, "t", 100..300);
    rig.cluster.cli("topic trim t --before 250 --yes").ok();
    wait_until("its segments to go", || segments(&rig, 2).is_empty());
    rig.free_disk(2);
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 50);
}

#[test]
fn a_leader_whose_disk_hangs_holds_producers_back_before_its_memory_fills() {
    let rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    settle(&rig, &[1, 2, 3]);
    let first = leader(&rig, "t", 0);
    rig.shim(first).delay_syncs(PATIENCE * 2);
    let large = request("t", &[&"x".repeat(3 << 20)]);
    let refusal = (0..100).find_map(|sequence| {
        let one_try = v1::ProduceRequest {
            partition: Some(0),
            producer_id: "p".into(),
            sequence,
            direct: Some(Default::default()),
            ..large.clone()
        };
        produce(&rig, first, one_try).err()
    });
    let refusal = refusal.expect("a refusal within 300 MiB");
    assert!(refusal.message().contains("too far behind"), "{refusal}");
    assert!(refusal.is_retry_safe() && !refusal.is_outcome_unknown());
}
