//! One scrape: every metric's name, meaning and source.

use std::sync::atomic::Ordering;

use futures_util::future::BoxFuture;
use stratalog_engine::stored::{Topic, TopicKind};

use super::page::Page;
use crate::Node;
use crate::group::GroupReading;
use crate::holding::Holding;
use crate::outbox::HELD;

/// So many topics, and so many groups, have series of their own on a node. The oldest go first.
const NAMED: usize = 1000;
/// The label of the others together. It has only the gauges, since a sum of counters falls when one goes.
const OTHERS: &str = "__others";

#[derive(Default)]
struct TopicReading<'a> {
    name: &'a str,
    records: u64,
    size_bytes: u64,
    /// Records and bytes.
    appended: Option<(u64, u64)>,
}

impl Node {
    /// Boxed, or it would be compiled again in the crate that polls it.
    pub(crate) fn scrape(&self) -> BoxFuture<'_, String> {
        Box::pin(async {
            let mut heads = self.metrics.heads.lock().await;
            let mut page = Page::default();
            write_groups(&mut page, self.read_groups(&mut heads).await);
            self.write_cluster(&mut page);
            self.write_disk(&mut page);
            self.write_calls(&mut page);
            self.write_topics(&mut page);
            self.write_held(&mut page);
            page.0
        })
    }

    fn write_cluster(&self, page: &mut Page) {
        let (catalog, mesh, load) = (self.catalog(), self.mesh(), self.load());
        let node = self.id.to_string();
        let labels = [
            ("node", node.as_str()),
            ("version", env!("CARGO_PKG_VERSION")),
        ];
        page.metric("node_info", "Always 1.").series(&labels, 1);
        page.metric("ready", "1 if /ready answers 200.")
            .value(u8::from(self.readiness().is_ok()));
        let mut up = page.metric("peer_up", "1 if this node hears from that one.");
        for &peer in catalog.nodes().keys() {
            up.series(&[("peer", &peer.to_string())], u8::from(mesh.is_up(peer)));
        }
        let logs = catalog.placements().map(|placement| placement.log);
        let logs = logs.chain([crate::catalog::LOG]);
        page.metric(
            "leaderless_logs",
            "Logs of the whole cluster that this node knows no leader of.",
        )
        .value(logs.filter(|&log| mesh.leader(log).is_none()).count());
        page.metric("replicas", "Logs that this node holds.")
            .value(load.replicas);
        page.metric("leaders", "Logs that this node leads.")
            .value(load.leaders);
        page.metric(
            "under_replicated_logs",
            "Logs that this node leads, with a replica down or behind.",
        )
        .value(load.under_replicated);
        page.metric(
            "faulty_replicas",
            "Replicas of this node that are damaged or have stopped.",
        )
        .value(self.faults().len());
        page.metric("log_size_bytes", "Bytes in this node's replicas.")
            .value(load.size_bytes);
    }

    fn write_disk(&self, page: &mut Page) {
        page.metric(
            "disk_full",
            "1 while this node refuses records for lack of space.",
        )
        .value(u8::from(self.mesh().is_full()));
        if let Ok(disk) = rustix::fs::statvfs(&self.metrics.data_dir) {
            page.metric(
                "disk_free_bytes",
                "Free space in the data directory's file system.",
            )
            .value(disk.f_bavail * disk.f_frsize);
            page.metric(
                "disk_size_bytes",
                "The size of the data directory's file system.",
            )
            .value(disk.f_blocks * disk.f_frsize);
        }
    }

    fn write_calls(&self, page: &mut Page) {
        let calls = self.metrics.calls.lock().clone();
        let label =
            |method: &'static str| ("method", method.strip_suffix("Request").unwrap_or(method));
        let help = "From a client's request to its answer, a long poll's wait included.";
        let mut durations = page.histogram("call_duration_seconds", help);
        for (method, calls) in &calls {
            durations.buckets(label(method), &calls.durations);
        }
        let mut failures = page.metric(
            "call_failures_total",
            "Calls that were answered with an error.",
        );
        for (method, calls) in &calls {
            for (reason, count) in &calls.failures {
                let reason = reason.as_str_name().trim_start_matches("ERROR_REASON_");
                failures.series(&[label(method), ("reason", reason)], count);
            }
        }
    }

    fn write_topics(&self, page: &mut Page) {
        let catalog = self.catalog();
        (self.metrics.appended.lock()).retain(|&topic, _| !catalog.is_deleted(topic));
        let mut topics: Vec<&Topic> = catalog.topics().map(|topic| &**topic).collect();
        topics.retain(|topic| topic.kind() == TopicKind::Records);
        topics.sort_unstable_by_key(|topic| topic.id);
        let mut readings: Vec<_> = topics.iter().map(|topic| self.read_topic(topic)).collect();
        if readings.len() > NAMED {
            let others = readings.split_off(NAMED);
            readings.push(TopicReading {
                name: OTHERS,
                records: others.iter().map(|topic| topic.records).sum(),
                size_bytes: others.iter().map(|topic| topic.size_bytes).sum(),
                appended: None,
            });
        }
        let mut write = |name, help, value: fn(&TopicReading) -> Option<u64>| {
            let mut family = page.metric(name, help);
            for topic in &readings {
                value(topic).inspect(|value| family.series(&[("topic", topic.name)], value));
            }
        };
        write(
            "topic_appended_records_total",
            "Records that this node appended as a leader.",
            |topic| Some(topic.appended?.0),
        );
        write(
            "topic_appended_bytes_total",
            "Bytes of those records.",
            |topic| Some(topic.appended?.1),
        );
        write(
            "topic_records",
            "Records in the partitions that this node leads.",
            |topic| Some(topic.records),
        );
        write(
            "topic_size_bytes",
            "Bytes on disk of the partitions that this node leads.",
            |topic| Some(topic.size_bytes),
        );
    }

    fn read_topic<'a>(&self, topic: &'a Topic) -> TopicReading<'a> {
        let appended = self.metrics.appended(topic.id);
        let records = appended.records.load(Ordering::Relaxed);
        let mut reading = TopicReading {
            name: &topic.name,
            appended: Some((records, appended.bytes.load(Ordering::Relaxed))),
            ..TopicReading::default()
        };
        for log in topic.logs() {
            let replica = self.host.replica(log).filter(|replica| replica.leads());
            if let Some((replica, machine)) = replica.zip(self.machines.get(log)) {
                let bounds = machine.bounds();
                reading.records += bounds.end.saturating_sub(bounds.start);
                reading.size_bytes += replica.records().size();
            }
        }
        reading
    }

    fn write_held(&self, page: &mut Page) {
        let (catalog, now_ms) = (self.catalog(), self.now_ms());
        let shards = catalog
            .topic(HELD)
            .into_iter()
            .flat_map(|topic| topic.logs());
        let shards = shards.filter_map(|log| self.machines.get_as::<Holding>(log)?.census());
        let shards: Vec<_> = shards.collect();
        let since =
            |time_ms: Option<u64>| seconds(now_ms.saturating_sub(time_ms.unwrap_or(now_ms)));
        page.metric("pending_timers", "Timers that have yet to fire.")
            .value(shards.iter().map(|shard| shard.timers).sum::<usize>());
        page.metric(
            "timer_overdue_seconds",
            "How long the earliest pending timer has been due.",
        )
        .value(since(
            shards.iter().filter_map(|shard| shard.next_due_ms).min(),
        ));
        page.metric(
            "undecided_transactions",
            "Transactions that are neither committed nor rolled back.",
        )
        .value(shards.iter().map(|shard| shard.undecided).sum::<usize>());
        page.metric(
            "stuck_transactions",
            "Those of them that are left to an operator.",
        )
        .value(shards.iter().map(|shard| shard.stuck).sum::<usize>());
        page.metric(
            "oldest_undecided_transaction_seconds",
            "The age of the oldest of them.",
        )
        .value(since(
            shards
                .iter()
                .filter_map(|shard| shard.oldest_prepared_ms)
                .min(),
        ));
        let help = "For each release of timers or of a delay level, how long its earliest record had been due.";
        let mut lateness = page.histogram("delay_lateness_seconds", help);
        lateness.buckets(("kind", "timer"), &self.metrics.timer_lateness.lock());
        lateness.buckets(("kind", "level"), &self.metrics.level_lateness.lock());
    }
}

fn write_groups(page: &mut Page, mut groups: Vec<GroupReading>) {
    // An ephemeral group has a new name each time.
    groups.sort_unstable_by_key(|group| (group.vitals.is_ephemeral, group.id));
    let lasting = groups.partition_point(|group| !group.vitals.is_ephemeral);
    let (named, others) = groups.split_at(lasting.min(NAMED));
    type Value = fn(&GroupReading) -> f64;
    let mut write = |name, help, value: Value, merge: Option<fn(f64, f64) -> f64>| {
        let mut family = page.metric(name, help);
        for group in named {
            family.series(&[("group", &group.name)], value(group));
        }
        if let Some(merged) = merge.and_then(|merge| others.iter().map(value).reduce(merge)) {
            family.series(&[("group", OTHERS)], merged);
        }
    };
    let sum: Option<fn(f64, f64) -> f64> = Some(|one, other| one + other);
    write(
        "group_lag_records",
        "Unfinished records, leased ones included.",
        |group| group.vitals.lag as f64,
        sum,
    );
    write(
        "group_leased_records",
        "Records that consumers hold.",
        |group| group.vitals.leased as f64,
        sum,
    );
    write(
        "group_retrying_records",
        "Records that wait for a retry.",
        |group| group.vitals.retrying as f64,
        sum,
    );
    write(
        "group_oldest_waiting_seconds",
        "How long ago the oldest unfinished record was stored.",
        |group| seconds(group.oldest_age_ms),
        Some(f64::max),
    );
    write(
        "group_consumers",
        "Members of the group.",
        |group| group.vitals.consumers as f64,
        sum,
    );
    write(
        "group_paused",
        "1 while the group is paused.",
        |group| f64::from(group.vitals.is_paused),
        None,
    );
    write(
        "group_settled_records_total",
        "Records that consumers settled or extended, since this node leads the group.",
        |group| group.settled as f64,
        None,
    );
    write(
        "group_dead_letters_total",
        "Records that were dead-lettered.",
        |group| group.vitals.dead_lettered as f64,
        None,
    );
    write(
        "group_lost_records_total",
        "Records that were deleted before the group had finished with them.",
        |group| group.vitals.lost as f64,
        None,
    );
}

fn seconds(ms: u64) -> f64 {
    ms as f64 / 1e3
}
