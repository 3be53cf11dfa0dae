//! A group's settings: as flags, as words and as JSON.

use clap::ValueEnum;
use serde_json::{Value, json};
use stratalog_api::v1;

use super::filter::{self, filter_text};
use crate::output::{self, Table};
use crate::parse;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// Each partition goes to one consumer, in order
    Ordered,
    /// Each record goes to whichever consumer is free
    Shared,
    /// Like shared, but the records of one key go one at a time, in order
    Keyed,
    /// Every consumer gets everything, and has its own position under its name
    Broadcast,
}

impl From<Mode> for v1::GroupMode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Ordered => Self::Ordered,
            Mode::Shared => Self::Shared,
            Mode::Keyed => Self::Keyed,
            Mode::Broadcast => Self::Broadcast,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Overflow {
    /// Refuse producers
    Refuse,
    /// Dead-letter the oldest records
    DeadLetter,
}

#[derive(clap::Args)]
pub struct Settings {
    /// How consumers share the records [default: ordered]
    #[arg(long, ignore_case = true)]
    mode: Option<Mode>,

    /// How long a silent consumer keeps its records [default: 30s]
    #[arg(long, value_name = "D", value_parser = parse::duration_ms)]
    lease: Option<u64>,

    /// The wait after each failed attempt; the last repeats [default: 10s,30s,1m and so on to 2h]
    #[arg(long, value_name = "D,D,..", value_delimiter = ',', value_parser = parse::duration_ms)]
    backoff: Vec<u64>,

    /// Dead-letter a record after this many failed attempts; 0 means never [default: 17 if shared, else 0]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,

    /// Where dead letters go [default: GROUP.dlq]
    #[arg(long, value_name = "TOPIC")]
    dead_letter_topic: Option<String>,

    /// Dead-letter records that are unfinished this long after they entered their topic; 0 means never
    #[arg(long, value_name = "D", value_parser = parse::duration_ms)]
    ttl: Option<u64>,

    /// The most unfinished records; 0 means no limit
    #[arg(long, value_name = "N")]
    max_backlog: Option<u64>,

    /// What happens at --max-backlog [default: refuse]
    #[arg(long, value_name = "RULE", ignore_case = true)]
    overflow: Option<Overflow>,
}

impl From<Settings> for v1::GroupSettings {
    fn from(flags: Settings) -> Self {
        let overflow = match flags.overflow {
            None => v1::Overflow::Unspecified,
            Some(Overflow::Refuse) => v1::Overflow::Refuse,
            Some(Overflow::DeadLetter) => v1::Overflow::DeadLetter,
        };
        Self {
            mode: flags
                .mode
                .map(v1::GroupMode::from)
                .unwrap_or_default()
                .into(),
            lease_ms: flags.lease,
            backoff_ms: flags.backoff,
            max_attempts: flags.max_attempts,
            dead_letter_topic: flags.dead_letter_topic,
            ttl_ms: flags.ttl,
            max_backlog: flags.max_backlog,
            overflow: overflow.into(),
            paused: None,
            filter: None,
        }
    }
}

/// The mode as `--mode` takes it.
pub fn mode_name(mode: v1::GroupMode) -> &'static str {
    match mode {
        v1::GroupMode::Unspecified | v1::GroupMode::Ordered => "ordered",
        v1::GroupMode::Shared => "shared",
        v1::GroupMode::Keyed => "keyed",
        v1::GroupMode::Broadcast => "broadcast",
    }
}

fn overflow_name(overflow: v1::Overflow) -> &'static str {
    match overflow {
        v1::Overflow::Unspecified | v1::Overflow::Refuse => "refuse",
        v1::Overflow::DeadLetter => "dead-letter",
    }
}

/// A limit, which the API gives as 0 when there is none.
fn limit(value: impl Into<u64>) -> Option<u64> {
    Some(value.into()).filter(|&value| value > 0)
}

pub fn to_json(group: &v1::Group) -> Value {
    let settings = group.settings.clone().unwrap_or_default();
    json!({
        "name": group.name,
        "id": group.id,
        "topics": group.topics,
        "mode": mode_name(settings.mode()),
        "ephemeral": group.ephemeral,
        "paused": settings.paused(),
        "lease_ms": settings.lease_ms,
        "backoff_ms": settings.backoff_ms,
        "max_attempts": limit(settings.max_attempts()),
        "dead_letter_topic": settings.dead_letter_topic,
        "ttl_ms": limit(settings.ttl_ms()),
        "max_backlog": limit(settings.max_backlog()),
        "overflow": overflow_name(settings.overflow()),
        "filter": filter::to_json(settings.filter.as_ref()),
    })
}

/// `ordered`, or `shared,ephemeral,paused`.
pub fn kind(group: &v1::Group) -> String {
    let settings = group.settings.clone().unwrap_or_default();
    let words = [
        Some(mode_name(settings.mode())),
        group.ephemeral.then_some("ephemeral"),
        settings.paused().then_some("paused"),
    ];
    output::list(words.into_iter().flatten())
}

pub fn summary(group: &v1::Group) -> String {
    let topics = output::list(&group.topics);
    format!("group {}: {}, on {topics}", group.name, kind(group))
}

/// A row for each flag.
pub fn to_table(group: &v1::Group) -> Table {
    let settings = group.settings.clone().unwrap_or_default();
    let overflow = overflow_name(settings.overflow());
    let backlog = limit(settings.max_backlog()).map(|most| format!("{most}, then {overflow}"));
    let backoff = settings.backoff_ms.iter().copied().map(output::duration);
    let mut table = Table::without_headings();
    table
        .row([&"lease", &output::duration(settings.lease_ms())])
        .row([&"backoff", &output::list(backoff)])
        .row([
            &"max-attempts",
            &output::list(limit(settings.max_attempts())),
        ])
        .row([&"dead-letter-topic", &settings.dead_letter_topic()])
        .row([
            &"ttl",
            &output::list(limit(settings.ttl_ms()).map(output::duration)),
        ])
        .row([&"max-backlog", &output::list(backlog)])
        .row([&"filter", &filter_text(settings.filter.as_ref())]);
    table
}
