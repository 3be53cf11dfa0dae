//! A group's settings: their limits, their defaults, and how a change merges into them.

use stratalog_api::v1::{ErrorReason, Filter, GroupMode, GroupSettings, Overflow};
use stratalog_api::{DELAY_LEVELS, Error, check_name, limits};

use crate::routing::check_filter;

const LEASE_MS: u64 = 30_000;
const SHARED_ATTEMPTS: u32 = 17;
const FIRST_BACKOFF_LEVEL: usize = 3;

/// Checks the name of a group.
pub fn check_group_name(name: &str) -> Result<(), Error> {
    let (length, limit) = (name.len(), limits::GROUP_NAME_BYTES);
    if length > limit {
        let message = format!("the group name is {length} bytes long; the limit is {limit}");
        return Err(Error::new(ErrorReason::InvalidName, message));
    }
    check_name("group", name)
}

/// Checks the fields that are set.
pub fn check_settings(settings: &GroupSettings) -> Result<(), Error> {
    let invalid = |message: String| Err(Error::new(ErrorReason::InvalidArgument, message));
    let beyond = |message: String| Err(Error::new(ErrorReason::LimitExceeded, message));
    if GroupMode::try_from(settings.mode).is_err() {
        return invalid(format!("there is no group mode {}", settings.mode));
    }
    if Overflow::try_from(settings.overflow).is_err() {
        return invalid(format!("there is no overflow rule {}", settings.overflow));
    }
    let leases = limits::SHORTEST_LEASE.as_millis()..=limits::LONGEST_LEASE.as_millis();
    if let Some(lease) = settings.lease_ms.filter(|&ms| !leases.contains(&ms.into())) {
        return beyond(format!("a lease lasts from 100 ms to 12 h, not {lease} ms"));
    }
    let (steps, limit) = (settings.backoff_ms.len(), limits::BACKOFF_STEPS);
    if steps > limit {
        return beyond(format!(
            "the back-off has {steps} steps; the limit is {limit}"
        ));
    }
    settings
        .backoff_ms
        .iter()
        .copied()
        .try_for_each(check_delay)?;
    settings.filter.iter().try_for_each(check_filter)?;
    match settings.dead_letter_topic.as_deref() {
        None | Some("") => Ok(()),
        Some(topic) => check_name("dead-letter topic", topic),
    }
}

pub(super) fn check_delay(delay_ms: u64) -> Result<(), Error> {
    if u128::from(delay_ms) <= limits::LONGEST_BACKOFF.as_millis() {
        return Ok(());
    }
    let message = format!("a retry cannot wait {delay_ms} ms; the limit is 366 days");
    Err(Error::new(ErrorReason::LimitExceeded, message))
}

/// `old`, with the fields that `change` sets.
pub(super) fn merge(old: GroupSettings, change: GroupSettings) -> GroupSettings {
    let number = |new: i32, old: i32| if new == 0 { old } else { new };
    let backoff_ms = Some(change.backoff_ms).filter(|steps| !steps.is_empty());
    GroupSettings {
        mode: number(change.mode, old.mode),
        lease_ms: change.lease_ms.or(old.lease_ms),
        backoff_ms: backoff_ms.unwrap_or(old.backoff_ms),
        max_attempts: change.max_attempts.or(old.max_attempts),
        dead_letter_topic: change.dead_letter_topic.or(old.dead_letter_topic),
        ttl_ms: change.ttl_ms.or(old.ttl_ms),
        max_backlog: change.max_backlog.or(old.max_backlog),
        overflow: number(change.overflow, old.overflow),
        paused: change.paused.or(old.paused),
        filter: change.filter.or(old.filter),
    }
}

/// The settings of group `name`, with a default in each field that is not set.
pub fn in_force(name: &str, set: &GroupSettings) -> GroupSettings {
    let levels = DELAY_LEVELS[FIRST_BACKOFF_LEVEL - 1..].iter();
    let is_shared = set.mode() == GroupMode::Shared;
    let defaults = GroupSettings {
        mode: GroupMode::Ordered.into(),
        lease_ms: Some(LEASE_MS),
        backoff_ms: levels.map(|delay| delay.as_millis() as u64).collect(),
        max_attempts: Some(if is_shared { SHARED_ATTEMPTS } else { 0 }),
        dead_letter_topic: Some(format!("{name}.dlq")),
        ttl_ms: Some(0),
        max_backlog: Some(0),
        overflow: Overflow::Refuse.into(),
        paused: Some(false),
        filter: Some(Filter::default()),
    };
    let mut set = set.clone();
    set.dead_letter_topic.take_if(|topic| topic.is_empty());
    merge(defaults, set)
}

/// Whether a consumer holds whole partitions in this mode.
pub fn is_positional(mode: GroupMode) -> bool {
    matches!(mode, GroupMode::Ordered | GroupMode::Broadcast)
}
