//! Turning grants into deliveries, on the node that a consumer talks to.

use std::collections::VecDeque;
use std::time::Duration;

use stratalog_api::v1::{self, Delivery, ErrorReason, Receipt};
use stratalog_api::{BatchBuilder, Error, Records, limits};
use stratalog_engine::catalog::Catalog;
use stratalog_engine::group::{Origin, Source, Span, is_positional, unpack, unpack_spans};
use stratalog_engine::stored::Grant;
use stratalog_route::retry;
use tokio::time::Instant;

use super::frames::{Found, Frame, Purpose, READ_BYTES, Reader, Sizes};
use super::log_of;
use crate::outbox::write_bytes;
use crate::partition::Budget;
use crate::wire::WriteOff;
use crate::{Node, PATIENCE, deadline, invalid};

const DEFAULT_RECORDS: u32 = 100;
/// At most what surrounds a delivery's records in a reply, beside its topic, and what each offset takes.
const DELIVERY_OVERHEAD: usize = 64;
const OFFSET_BYTES: usize = 7;
const GRANTS_READ_AHEAD: usize = 16;

/// Grants that have yet to be sent.
pub(super) struct Unsent {
    node: Node,
    group: String,
    grants: VecDeque<Grant>,
    /// For the first of `grants`, which are being read already.
    readers: VecDeque<Reader>,
    sizes: Sizes,
    current: Option<Reading>,
    pub has_short_offsets: bool,
}

/// What is left of one grant.
struct Reading {
    /// All that its deliveries have in common. Its receipt has the next tag.
    blank: Delivery,
    tag: u64,
    spans: VecDeque<Span>,
    reader: Reader,
}

/// A reply that is being filled.
struct Filling {
    deliveries: Vec<Delivery>,
    room: usize,
    missing: Vec<Receipt>,
    has_short_offsets: bool,
}

impl Unsent {
    pub fn new(node: &Node, group: &str) -> Self {
        Self {
            node: node.clone(),
            group: group.to_owned(),
            grants: VecDeque::new(),
            readers: VecDeque::new(),
            sizes: Sizes::default(),
            current: None,
            has_short_offsets: false,
        }
    }

    pub fn extend(&mut self, grants: Vec<Grant>) {
        self.grants.extend(grants);
    }

    pub fn is_empty(&self) -> bool {
        self.grants.is_empty() && self.current.is_none()
    }

    fn receipts(&self) -> Vec<Receipt> {
        let current = self
            .current
            .iter()
            .map(|reading| receipt(reading.tag, reading.spans.iter().copied()));
        let later = self
            .grants
            .iter()
            .map(|grant| receipt(grant.tag, unpack_spans(&grant.offsets)));
        current.chain(later).collect()
    }

    /// The next deliveries, of about `max_bytes`. It fails only if it has none, and can be tried again.
    pub async fn load(&mut self, max_bytes: usize) -> Result<Vec<Delivery>, Error> {
        let mut reply = Filling {
            deliveries: Vec::new(),
            room: max_bytes,
            missing: Vec::new(),
            has_short_offsets: self.has_short_offsets,
        };
        let outcome = self.fill(&mut reply).await;
        if !reply.missing.is_empty() {
            let call = WriteOff {
                group: self.group.clone(),
                receipts: reply.missing,
            };
            // If this fails, the leader finds out from the partition's start.
            let _ = self.node.ask_group(&self.group, call).await;
        }
        match outcome {
            Err(error) if reply.deliveries.is_empty() => Err(error),
            _ => Ok(reply.deliveries),
        }
    }

    async fn fill(&mut self, reply: &mut Filling) -> Result<(), Error> {
        let catalog = self.node.catalog();
        while reply.room > 0 {
            if self.current.is_none() {
                let Some(grant) = self.grants.front() else {
                    break;
                };
                let early = self.readers.pop_front();
                if !catalog.is_deleted(grant.topic) {
                    let reader = early.map_or_else(|| self.reader_for(&catalog, grant), Ok)?;
                    let topic = catalog
                        .topic_by_id(grant.topic)
                        .map(|topic| topic.name.clone());
                    let blank = Delivery {
                        topic: topic.unwrap_or_default(),
                        partition: grant.partition,
                        attempt: grant.attempt,
                        mode: grant.mode,
                        redriven: grant.redriven,
                        redrive_sequence: if grant.redriven { grant.lane } else { 0 },
                        ..Delivery::default()
                    };
                    let spans = unpack_spans(&grant.offsets).collect();
                    self.current = Some(Reading {
                        blank,
                        tag: grant.tag,
                        spans,
                        reader,
                    });
                }
                self.grants.pop_front();
                self.read_ahead(&catalog);
            }
            if let Some(reading) = &mut self.current {
                match reading.fill(reply).await {
                    Err(error) if error.reason() == ErrorReason::TopicNotFound => {
                        reading.spans.clear()
                    }
                    outcome => outcome?,
                }
                self.sizes = reading.reader.sizes;
                self.current.take_if(|reading| reading.spans.is_empty());
            }
        }
        Ok(())
    }

    fn reader_for(&self, catalog: &Catalog, grant: &Grant) -> Result<Reader, Error> {
        let source = Source {
            topic: grant.topic,
            partition: grant.partition,
        };
        let purpose = match is_positional(grant.mode()) {
            true => Purpose::Follow,
            false => Purpose::Pick,
        };
        let mut reader = Reader::new(&self.node, log_of(catalog, source)?, purpose);
        reader.sizes = self.sizes;
        if !grant.redriven {
            reader.allow_thinned(&[]);
        }
        Ok(reader)
    }

    /// A read of a segment waits for another thread, which adds up over many small grants.
    fn read_ahead(&mut self, catalog: &Catalog) {
        while self.readers.len() < GRANTS_READ_AHEAD
            && self.readers.iter().map(Reader::early_bytes).sum::<usize>() < READ_BYTES
            && let Some(grant) = self.grants.get(self.readers.len())
            && let Some(first) = unpack(&grant.offsets).next()
            && let Ok(mut reader) = self.reader_for(catalog, grant)
        {
            reader.start_early(first);
            self.readers.push_back(reader);
        }
    }
}

fn receipt(tag: u64, spans: impl Iterator<Item = Span>) -> Receipt {
    Receipt {
        tag,
        count: spans.map(|span| span.len() as u32).sum(),
    }
}

impl Reading {
    async fn fill(&mut self, reply: &mut Filling) -> Result<(), Error> {
        while reply.room > 0
            && let Some(&span) = self.spans.front()
        {
            match self.reader.find(&span.hull()).await? {
                Found::Frame(frame) if self.blank.redriven => {
                    self.revive(&frame, span.start, reply)
                }
                Found::Frame(frame) if !frame.has(span.split(frame.offsets.end).0) => {
                    self.reader.insist_on_whole()
                }
                Found::Frame(frame) => self.take(&frame, reply),
                Found::Gap(end) | Found::Deleted(end) => reply.missing.push(self.pass(end)),
            }
            if !reply.deliveries.is_empty() && self.reader.is_crowded() {
                reply.room = 0;
            }
        }
        Ok(())
    }

    /// Moves past the offsets before `end`, and returns their receipt.
    fn pass(&mut self, end: u64) -> Receipt {
        let (tag, mut count) = (self.tag, 0);
        while let Some(span) = self.spans.front_mut().filter(|span| span.start < end) {
            let passed;
            (passed, *span) = span.split(end);
            count += passed.len() as u32;
            self.spans.pop_front_if(|span| span.is_empty());
        }
        self.tag += u64::from(count);
        Receipt { tag, count }
    }

    /// Delivers the granted records of one frame, as far as they fit.
    fn take(&mut self, frame: &Frame, reply: &mut Filling) {
        let room = (reply.room).saturating_sub(DELIVERY_OVERHEAD + self.blank.topic.len());
        let (mut parts, mut count) = (Vec::new(), 0);
        for span in &self.spans {
            let part = span.split(frame.offsets.end).0;
            if part.is_empty() || !frame.has(part) || OFFSET_BYTES * count as usize > room {
                break;
            }
            count += part.len();
            parts.push(part);
        }
        let mut bytes = frame.size(&parts, count);
        reply.room = room.saturating_sub(bytes + OFFSET_BYTES * count as usize);
        if bytes + OFFSET_BYTES * count as usize > room {
            // Cutting a frame costs a walk over it, so it is left whole for the next reply.
            if !reply.deliveries.is_empty() {
                return;
            }
            parts = frame.fitting(parts, room, OFFSET_BYTES);
            count = parts.iter().map(|part| part.len()).sum();
            bytes = frame.size(&parts, count);
        }
        let receipt = self.pass(parts[parts.len() - 1].end);
        let batch = self.reader.take(frame, &parts, count, bytes);
        let (offsets, offset_bits) = offsets_of(&parts, count, reply.has_short_offsets);
        reply.deliveries.push(Delivery {
            receipt: Some(receipt),
            offsets,
            offset_bits,
            batch: vec![batch],
            append_time_ms: frame.append_time_ms,
            ..self.blank.clone()
        });
    }

    /// Delivers one dead letter as the record that it was.
    fn revive(&mut self, frame: &Frame, offset: u64, reply: &mut Filling) {
        let part = offset..offset + 1;
        let letter = Records::new(frame.get(&part)).next().unwrap_or_default();
        let size = letter.raw().len() + DELIVERY_OVERHEAD;
        if size > reply.room && !reply.deliveries.is_empty() {
            reply.room = 0;
            return;
        }
        reply.room = reply.room.saturating_sub(size);
        let receipt = self.pass(part.end);
        let here = Origin {
            topic: &self.blank.topic,
            partition: self.blank.partition,
            offset,
        };
        let origin = Origin::of(letter).unwrap_or(here);
        let mut batch = BatchBuilder::new();
        Origin::revive(letter, &mut batch);
        reply.deliveries.push(Delivery {
            receipt: Some(receipt),
            topic: origin.topic.to_owned(),
            partition: origin.partition,
            offsets: vec![origin.offset],
            dead_letter_offset: offset,
            batch: batch.finish().into_field(),
            append_time_ms: frame.append_time_ms,
            ..self.blank.clone()
        });
    }
}

/// A delivery's `offsets` and `offset_bits`, for `count` records.
fn offsets_of(parts: &[Span], count: u64, may_be_short: bool) -> (Vec<u64>, Vec<u64>) {
    let (first, end) = (parts[0].start, parts[parts.len() - 1].end);
    let words = end.div_ceil(64) - first / 64;
    if may_be_short && end - first == count {
        return (vec![first], Vec::new());
    }
    if may_be_short && 4 * words <= count {
        let mut bitmap = vec![0; words as usize];
        for (index, bits) in parts.iter().flat_map(|part| part.words()) {
            bitmap[(index - first / 64) as usize] |= bits;
        }
        return (vec![first], bitmap);
    }
    let runs = parts.iter().flat_map(|part| part.runs());
    (runs.flatten().collect(), Vec::new())
}

pub(super) fn check_consumer(name: &str, records: u32) -> Result<(), Error> {
    let beyond = |message: String| Err(Error::new(ErrorReason::LimitExceeded, message));
    if name.len() > limits::NAME_BYTES {
        return beyond(format!(
            "the consumer name is {} bytes long; the limit is {}",
            name.len(),
            limits::NAME_BYTES
        ));
    }
    if records > limits::PREFETCH {
        return beyond(format!(
            "a consumer cannot ask for {records} records at once; the limit is {}",
            limits::PREFETCH
        ));
    }
    Ok(())
}

impl Node {
    pub(crate) async fn receive(
        &self,
        mut request: v1::ReceiveRequest,
    ) -> Result<v1::ReceiveResponse, Error> {
        check_consumer(&request.consumer, request.max_records)?;
        if request.consumer.is_empty() {
            return Err(invalid(
                "Receive needs a consumer name, which is its membership of the group",
            ));
        }
        let wait = Duration::from_millis(request.wait_ms.into());
        if wait > limits::LONGEST_WAIT {
            let message = format!(
                "a receive waits at most {} s",
                limits::LONGEST_WAIT.as_secs()
            );
            return Err(Error::new(ErrorReason::LimitExceeded, message));
        }
        if request.max_records == 0 {
            request.max_records = DEFAULT_RECORDS;
        }
        let (until, shard) = (Instant::now() + wait, self.shard_of(&request.group).await?);
        let granted = retry(until + PATIENCE, || {
            let wait_ms = until.saturating_duration_since(Instant::now()).as_millis() as u32;
            self.call_leader(
                shard,
                v1::ReceiveRequest {
                    wait_ms,
                    ..request.clone()
                },
            )
        });
        let mut unsent = Unsent::new(self, &request.group);
        unsent.extend(granted.await?.grants);

        let (max_bytes, give_up) = (Budget::new(0, request.max_bytes).bytes, deadline());
        let mut backoff = stratalog_route::Backoff::default();
        let deliveries = loop {
            match unsent.load(max_bytes).await {
                Err(error) if error.is_retry_safe() && Instant::now() < give_up => {
                    tokio::time::sleep(backoff.next_pause()).await;
                }
                outcome => break outcome,
            }
        };
        if !unsent.is_empty() {
            let release = v1::AckRequest {
                group: request.group,
                release: unsent.receipts(),
                ..Default::default()
            };
            // If this fails, their leases run out.
            let _ = self.ack(release).await;
        }
        Ok(v1::ReceiveResponse {
            deliveries: deliveries?,
        })
    }

    pub(crate) async fn ack(&self, request: v1::AckRequest) -> Result<v1::AckResponse, Error> {
        let replies = request.replies.iter().map(|reply| reply.value.len());
        let _room = match write_bytes(&request.produce) + replies.sum::<usize>() {
            0 => None,
            bytes => Some(self.room_for(bytes).await),
        };
        self.ask_group(&request.group.clone(), request).await
    }
}
