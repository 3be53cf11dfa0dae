//! What a dead letter looks like, and which ones a redrive takes.
//!
//! A dead letter is the record without its time to live, followed by headers that say where it was
//! and why it died. Those are always the last, so a redrive can take them off again.

use bytes::Bytes;
use stratalog_api::v1::{DeadReason, Header};
use stratalog_api::{BatchBuilder, NewRecord, RecordView};

use crate::stored::{DeadLetterSelector, RedrivePass};

const REASON: &str = "stratalog-dead-reason";
const GROUP: &str = "stratalog-dead-group";
const TOPIC: &str = "stratalog-dead-topic";
const PARTITION: &str = "stratalog-dead-partition";
const OFFSET: &str = "stratalog-dead-offset";
const ATTEMPTS: &str = "stratalog-dead-attempts";
const ERROR: &str = "stratalog-dead-error";
const CONSUMER: &str = "stratalog-dead-consumer";

/// Why a group gave a record up.
#[derive(Clone, Debug, PartialEq)]
pub struct Death {
    pub group: String,
    /// The consumer name, in a broadcast group.
    pub reader: String,
    pub reason: DeadReason,
    pub attempts: u32,
    pub error: Bytes,
}

/// A record's identity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin<'a> {
    pub topic: &'a str,
    pub partition: u32,
    pub offset: u64,
}

pub fn is_dead_letter(record: RecordView<'_>) -> bool {
    record.header(REASON).is_some()
}

fn name_of(reason: DeadReason) -> &'static str {
    match reason {
        DeadReason::Rejected | DeadReason::Unspecified => "rejected",
        DeadReason::Expired => "expired",
        DeadReason::Overflow => "overflow",
        DeadReason::Attempts => "attempts",
    }
}

impl Death {
    /// What a dead letter says of its latest death.
    pub fn of(letter: RecordView<'_>) -> Option<Death> {
        use DeadReason::{Attempts, Expired, Overflow, Rejected};
        let (reasons, named) = (
            [Rejected, Expired, Overflow, Attempts],
            text(letter, REASON)?,
        );
        Some(Death {
            group: text(letter, GROUP)?.to_owned(),
            reader: reader_of(letter)?.to_owned(),
            reason: reasons
                .into_iter()
                .find(|&reason| name_of(reason) == named)?,
            attempts: text(letter, ATTEMPTS)?.parse().ok()?,
            error: Bytes::copy_from_slice(letter.header(ERROR)?),
        })
    }

    /// Adds the dead letter of `record` to a batch. If `is_redriven`, it is one already, and keeps
    /// the origin that it has.
    pub fn write(
        &self,
        record: RecordView<'_>,
        at: Origin<'_>,
        is_redriven: bool,
        batch: &mut BatchBuilder,
    ) {
        let earlier = Origin::of(record).filter(|_| is_redriven);
        let origin = earlier.unwrap_or(at);
        let mut headers = headers_of(record, earlier.is_some());
        let mut add = |name: &str, value: Bytes| {
            headers.push(Header {
                name: name.to_owned(),
                value,
            })
        };
        add(REASON, name_of(self.reason).into());
        add(GROUP, self.group.clone().into());
        add(TOPIC, origin.topic.to_owned().into());
        add(PARTITION, origin.partition.to_string().into());
        add(OFFSET, origin.offset.to_string().into());
        add(ATTEMPTS, self.attempts.to_string().into());
        add(ERROR, self.error.clone());
        if !self.reader.is_empty() {
            add(CONSUMER, self.reader.clone().into());
        }
        batch.push(&copy_of(record, &headers));
    }
}

impl<'a> Origin<'a> {
    /// Where a dead letter's record was.
    pub fn of(letter: RecordView<'a>) -> Option<Self> {
        Some(Self {
            topic: text(letter, TOPIC)?,
            partition: text(letter, PARTITION)?.parse().ok()?,
            offset: text(letter, OFFSET)?.parse().ok()?,
        })
    }

    /// Adds a dead letter's record to a batch, with the headers that it had.
    pub fn revive(letter: RecordView<'_>, batch: &mut BatchBuilder) {
        batch.push(&copy_of(letter, &headers_of(letter, true)));
    }
}

impl DeadLetterSelector {
    /// Whose dead letter this is, as topic and reader, if the last redrive takes it and no earlier one
    /// did. It does not look at `topic` and `reader`.
    pub fn owner<'a>(
        &self,
        letter: RecordView<'a>,
        partition: u32,
        offset: u64,
        append_time_ms: u64,
    ) -> Option<(&'a str, &'a str)> {
        let (last, earlier) = self.redrives.split_last()?;
        let reason = text(letter, REASON)?;
        let takes = |pass: &RedrivePass| {
            pass.topic == last.topic
                && pass
                    .ends
                    .get(partition as usize)
                    .is_some_and(|&end| offset < end)
                && (pass.since_ms()..pass.until_ms.unwrap_or(u64::MAX)).contains(&append_time_ms)
                && (pass.reasons.is_empty() || pass.reasons().any(|any| name_of(any) == reason))
        };
        if text(letter, GROUP)? != self.group || !takes(last) || earlier.iter().any(takes) {
            return None;
        }
        Some((Origin::of(letter)?.topic, reader_of(letter)?))
    }
}

fn reader_of(letter: RecordView<'_>) -> Option<&str> {
    // An earlier death's consumer, from another group, comes before this one's reason.
    let own = letter
        .headers()
        .filter(|&(name, _)| name == REASON || name == CONSUMER);
    let reader = own.last().filter(|&(name, _)| name == CONSUMER);
    str::from_utf8(reader.map_or(&[], |(_, value)| value)).ok()
}

fn text<'a>(record: RecordView<'a>, name: &str) -> Option<&'a str> {
    str::from_utf8(record.header(name)?).ok()
}

fn headers_of(record: RecordView<'_>, without_last_death: bool) -> Vec<Header> {
    let mut headers = Vec::new();
    for (name, value) in record.headers() {
        headers.push(Header {
            name: name.to_owned(),
            value: Bytes::copy_from_slice(value),
        });
    }
    let death = headers.iter().rposition(|header| header.name == REASON);
    headers.truncate(death.filter(|_| without_last_death).unwrap_or(usize::MAX));
    headers
}

fn copy_of<'a>(record: RecordView<'a>, headers: &'a [Header]) -> NewRecord<'a> {
    NewRecord {
        key: record.key(),
        value: record.value(),
        headers,
        timestamp_ms: record.timestamp_ms(),
        id: record.id(),
        routing_key: record.routing_key(),
        ttl_ms: None,
    }
}
