//! A held shard against plain maps, through compaction and changes of leader.

use std::collections::HashMap;

use fastrand::Rng;

use super::*;
use crate::stored::{HeldTransaction, Parcel, Route, TimerName};

const MINUTE_MS: u64 = 60_000;
const WINDOW_MS: u64 = 15 * MINUTE_MS;

/// An index and its log. Offsets begin just short of where their low 32 bits wrap.
struct Shard {
    now_ms: u64,
    held: Held,
    log: HashMap<u64, (OutboxItem, u64)>,
    keep_from: u64,
    /// The `count` of each parcel that was released, which the tests use as its name.
    released: Vec<u32>,
}

impl Shard {
    fn new() -> Shard {
        let start = (1 << 32) - 100;
        Shard {
            now_ms: 1_800_000_000_000,
            held: Held::new(start),
            log: HashMap::new(),
            keep_from: start,
            released: Vec::new(),
        }
    }

    fn append(&mut self, item: Option<OutboxItem>) {
        let Some(item) = item else { return };
        for offset in item.releases() {
            self.released.push(self.log[offset].0.parcels[0].count);
        }
        self.log
            .insert(self.held.end(), (item.clone(), self.now_ms));
        self.held.fold(&item, self.now_ms);
    }

    fn hold(&mut self, role: Role, due_ms: u64, name: u32) {
        let parcel = Parcel {
            count: name,
            length: 100,
            ..Parcel::default()
        };
        self.append(Some(OutboxItem {
            due_ms,
            parcels: vec![parcel],
            role: Some(role),
        }));
    }

    fn prepare(&mut self, id: &str, name: u32) -> Result<(), ErrorReason> {
        let stored = HeldTransaction {
            id: id.to_owned(),
            producer_group: "shop".to_owned(),
            digest: name,
            check_interval_ms: 30_000,
            ..HeldTransaction::default()
        };
        if self
            .held
            .check_prepare(&stored)
            .map_err(|error| error.reason())?
        {
            self.hold(Role::Transaction(stored), self.now_ms + 6_000, name);
        }
        Ok(())
    }

    fn decide(&mut self, id: &str, commits: bool) -> Result<(), ErrorReason> {
        let item = match commits {
            true => self.held.commit(id),
            false => self.held.rollback(id, self.now_ms),
        };
        item.map(|item| self.append(item))
            .map_err(|error| error.reason())
    }

    fn fire(&mut self) {
        while let item @ Some(_) = self.held.fire(self.now_ms) {
            self.append(item);
        }
    }

    fn compact(&mut self) -> bool {
        let Some((offsets, start)) = self.held.compaction(self.held.end(), self.now_ms) else {
            return false;
        };
        for offset in offsets {
            self.append(self.held.carry(offset, self.log[&offset].0.clone()));
        }
        self.held.advance(start);
        true
    }

    fn free(&mut self) {
        self.keep_from = self.held.start();
        self.log.retain(|&offset, _| offset >= self.keep_from);
    }

    fn elect(&mut self) {
        let end = self.held.end();
        let mut index = Loading::new(self.keep_from, end);
        for (item, time) in (self.keep_from..end).map(|offset| &self.log[&offset]) {
            index.fold(item, *time);
        }
        self.held = index.finish();
    }
}

fn timer(id: u32) -> TimerName {
    TimerName {
        owner: u64::from(id % 2),
        id: (id / 2).to_string(),
        exchange: String::new(),
    }
}

#[derive(Clone, Copy, Debug)]
enum Known {
    Pending { name: u32, due_ms: u64 },
    Ended { outcome: HeldOutcome, at_ms: u64 },
}

fn step_timers(shard: &mut Shard, model: &mut HashMap<u32, Known>, rng: &mut Rng, name: u32) {
    let (id, at_ms) = (rng.u32(..30), shard.now_ms);
    let is_pending = matches!(model.get(&id), Some(Known::Pending { .. }));
    match rng.u8(..4) {
        0 | 1 => {
            assert_eq!(shard.held.check_timer(&timer(id)).is_err(), is_pending);
            if !is_pending {
                let due_ms = at_ms + rng.u64(..40) * MINUTE_MS;
                shard.hold(Role::Timer(timer(id)), due_ms, name);
                model.insert(id, Known::Pending { name, due_ms });
            }
        }
        2 => {
            let (answer, item) = shard.held.cancel(&timer(id));
            assert_eq!(item.is_some(), is_pending);
            shard.append(item);
            if is_pending {
                model.insert(
                    id,
                    Known::Ended {
                        outcome: HeldOutcome::Cancelled,
                        at_ms,
                    },
                );
            }
            match model.get(&id) {
                Some(&Known::Ended {
                    outcome,
                    at_ms: then,
                }) if at_ms <= then + WINDOW_MS => {
                    assert_eq!(answer, Some(outcome));
                }
                Some(_) => {}
                None => assert_eq!(answer, None),
            }
        }
        _ => {
            let listed = shard.held.timers_from(DueKey::default(), 100);
            let pending = model
                .values()
                .filter(|known| matches!(known, Known::Pending { .. }));
            assert!(listed.is_sorted() && listed.len() == pending.count());
            if let Some(from) = rng.choice(0..listed.len()) {
                assert!(
                    shard
                        .held
                        .timers_from(listed[from].0, 2)
                        .iter()
                        .eq(listed[from..].iter().take(2))
                );
            }
            shard.fire();
            let mut due = HashMap::new();
            for known in model.values_mut() {
                if let Known::Pending { name, due_ms } = *known
                    && due_ms <= at_ms
                {
                    due.insert(name, due_ms);
                    *known = Known::Ended {
                        outcome: HeldOutcome::Fired,
                        at_ms,
                    };
                }
            }
            assert!(
                shard
                    .released
                    .drain(..)
                    .map(|name| due.remove(&name).unwrap())
                    .is_sorted()
            );
            assert!(due.is_empty(), "a timer did not fire");
        }
    }
}

fn step_transactions(shard: &mut Shard, model: &mut HashMap<u32, Known>, rng: &mut Rng, name: u32) {
    use ErrorReason::*;
    let (number, at_ms) = (rng.u32(..30), shard.now_ms);
    let id = number.to_string();
    if let Some(&Known::Ended { at_ms: then, .. }) = model.get(&number)
        && at_ms > then + WINDOW_MS
    {
        // It may be forgotten or not.
        return;
    }
    let known = model.get(&number).copied();
    let refusal = |outcome| match outcome {
        HeldOutcome::Committed => Err(TransactionCommitted),
        _ => Err(TransactionRolledBack),
    };
    let decision = [
        None,
        None,
        Some(HeldOutcome::Committed),
        Some(HeldOutcome::RolledBack),
    ];
    let Some(outcome) = rng.choice(decision).unwrap() else {
        let answer = shard.prepare(&id, name);
        match known {
            None => assert!(
                answer.is_ok()
                    && model
                        .insert(number, Known::Pending { name, due_ms: 0 })
                        .is_none()
            ),
            Some(Known::Ended { outcome, .. }) => assert_eq!(answer, refusal(outcome)),
            Some(Known::Pending { name, .. }) => {
                assert_eq!(
                    (answer, shard.prepare(&id, name)),
                    (Err(TransactionExists), Ok(()))
                );
            }
        }
        return;
    };
    let commits = outcome == HeldOutcome::Committed;
    let answer = shard.decide(&id, commits);
    match known {
        None if commits => assert_eq!(answer, Err(TransactionNotFound)),
        Some(Known::Ended { outcome: first, .. }) if first != outcome => {
            assert_eq!(answer, refusal(first))
        }
        Some(Known::Ended { .. }) => assert_eq!(answer, Ok(())),
        _ => {
            assert_eq!(answer, Ok(()));
            model.insert(number, Known::Ended { outcome, at_ms });
        }
    }
    if let Some(Known::Pending { name, .. }) = known
        && commits
    {
        assert_eq!(shard.released.pop(), Some(name));
    }
    assert!(shard.released.is_empty());
}

#[test]
fn timers_and_transactions_follow_the_model() {
    for seed in 0..100 {
        println!("seed {seed}");
        let (mut rng, mut shard) = (Rng::with_seed(seed), Shard::new());
        let (mut timers, mut transactions) = (HashMap::new(), HashMap::new());
        for name in 0..1_000 {
            shard.now_ms += rng.u64(..10_000);
            match rng.u8(..40) {
                0 => shard.elect(),
                1..3 => shard.free(),
                3..14 => drop(shard.compact()),
                14..20 => step_transactions(&mut shard, &mut transactions, &mut rng, name),
                _ => step_timers(&mut shard, &mut timers, &mut rng, name),
            }
        }
        assert!(shard.held.start() > 1 << 32, "little was compacted");
    }
}

#[test]
fn a_far_timer_keeps_no_fired_ones_in_the_log() {
    let mut shard = Shard::new();
    let far_ms = shard.now_ms + 365 * 24 * 60 * MINUTE_MS;
    shard.hold(Role::Timer(timer(0)), far_ms, 0);
    for id in 1..500 {
        shard.hold(Role::Timer(timer(id)), shard.now_ms, id);
    }
    shard.fire();
    shard.now_ms += WINDOW_MS + MINUTE_MS;
    while shard.compact() {}
    shard.free();
    assert!(shard.log.len() < 10, "{} items are kept", shard.log.len());

    shard.elect();
    shard.released.clear();
    assert_eq!(shard.held.fire(far_ms - 1), None);
    shard.append(shard.held.fire(far_ms));
    assert_eq!(shard.released, [0]);
}

#[test]
fn only_checks_that_reached_a_producer_count() {
    let mut shard = Shard::new();
    shard.prepare("t", 1).unwrap();
    assert!(
        shard
            .held
            .take_check("shop", shard.now_ms + 5_999)
            .is_none()
    );
    for _ in 0..100 {
        shard.now_ms += 30_000;
        assert!(shard.held.take_check("others", shard.now_ms).is_none());
        assert_eq!(
            shard
                .held
                .take_check("shop", shard.now_ms)
                .unwrap()
                .1
                .stored
                .checks,
            0
        );
        assert!(shard.held.take_check("shop", shard.now_ms).is_none());
    }
    for check in 1..=15 {
        shard.now_ms += 30_000;
        assert!(
            !shard
                .held
                .take_check("shop", shard.now_ms)
                .unwrap()
                .1
                .is_stuck()
        );
        shard.append(shard.held.checked("t", check, shard.now_ms));
        assert_eq!(shard.held.checked("t", check, shard.now_ms), None);
        // Other traffic has it carried, and the next leader reads only the copy.
        for _ in 0..20 {
            shard.append(Some(OutboxItem::default()));
        }
        while shard.compact() {}
        shard.free();
        shard.elect();
        assert!(
            shard
                .held
                .take_check("shop", shard.now_ms + 29_999)
                .is_none()
        );
    }
    assert_eq!(shard.held.next_check_ms("shop"), None);
    assert!(shard.held.transactions_from(0).next().unwrap().1.is_stuck());
    assert_eq!((shard.decide("t", true), shard.released), (Ok(()), vec![1]));
}

#[test]
fn a_firing_counts_the_copies_that_an_exchange_makes() {
    for (topics, fired_together) in [(1, 4), (1_000, 1)] {
        let mut shard = Shard::new();
        let parcel = Parcel {
            length: 1_000,
            is_routed: true,
            routes: vec![Route::default(); topics],
            ..Parcel::default()
        };
        for id in 0..4 {
            shard.append(Some(OutboxItem {
                due_ms: shard.now_ms,
                parcels: vec![parcel.clone()],
                role: Some(Role::Timer(timer(id))),
            }));
        }
        let firing = shard.held.fire(shard.now_ms).unwrap();
        assert_eq!(firing.releases().len(), fired_together);
        shard.fire();
        assert_eq!(shard.released.len(), 4);
    }
}

#[test]
fn the_passes_of_a_listing_do_not_grow_with_its_pages() {
    let (mut rng, mut shard) = (Rng::with_seed(1), Shard::new());
    for id in 0..6_400 {
        shard.hold(Role::Timer(timer(id)), rng.u64(1..1_000), id);
    }
    let (mut listed, mut first) = (0, Some(DueKey::default()));
    while let Some(from) = first {
        let page = shard.held.timers_from(from, 3);
        listed += page.len().min(2);
        first = page.get(2).map(|&(key, _)| key);
    }
    assert_eq!(listed, 6_400);
    assert!(shard.held.due.passes <= 64, "{}", shard.held.due.passes);
}
