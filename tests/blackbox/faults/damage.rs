//! Files that are damaged or missing.

use std::fs;

use fastrand::Rng;
use futures_util::future::try_join_all;
use stratalog_tests::{Damage, wait_until};

use super::load::Load;
use super::*;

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
    rig.cluster.cli("topic create t --partitions 1").ok();
    // The catalog frees its frames every few seconds, and keeps few in no segment. So they are
    // written in a burst, and it may take more than one stop to find some.
    let (client, mut numbers) = (rig.client(), 0..);
    let segment = eventually("a segment of the catalog", || {
        let burst = numbers.by_ref().take(60).map(|number| {
            client.create_exchange(v1::CreateExchangeRequest {
                name: format!("{name}{number}"),
                r#type: v1::ExchangeType::Fanout.into(),
                ..Default::default()
            })
        });
        rig.runtime().block_on(try_join_all(burst)).unwrap();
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
    rig.cluster.cli("produce t a").ok();
    Damage::FlipBit.apply(&segment, &mut Rng::with_seed(1));
    rig.cluster.node_mut(2).start();
    assert!(rig.cluster.node(2).log().contains("refilled"));
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 1);
}
