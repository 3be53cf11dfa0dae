//! Retention and deletion, through kills.

use std::time::Duration;

use fastrand::Rng;
use stratalog_tests::wait_until;

use super::*;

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
