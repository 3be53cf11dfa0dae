//! Taking records in: a produce that is delayed, atomic or published, and what other outboxes relay here.

use std::mem;

use foldhash::HashSet;
use stratalog_api::v1::{self, ErrorReason};
use stratalog_api::{Error, murmur2};
use stratalog_engine::outbox::{Parcel, into_frames, pack};
use stratalog_engine::stored::outbox_item::Role;
use stratalog_engine::stored::{Delayed, OutboxEntry, OutboxItem, Remark, Sender};
use stratalog_raft::Body;

use super::Holding;
use crate::calls::Call;
use crate::outbox::{UNDELIVERABLE, Wait, defer, digest_of, write_bytes};
use crate::wire::{Hold, HoldReply, HoldingCommand, RelayAppended, RelayHold};
use crate::{Node, invalid};

/// The records of a produce request that do not go straight to their partitions.
pub(crate) struct Holdback {
    writes: Vec<v1::Write>,
    skips_unroutable: bool,
}

impl Holdback {
    /// Takes the records out of `request` if it is delayed, atomic or for an exchange.
    pub fn take_from(request: &mut v1::ProduceRequest) -> Result<Option<Holdback>, Error> {
        if !request.atomic && !request.more_writes.is_empty() {
            return Err(invalid("`more_writes` needs `atomic`"));
        }
        if request.skip_unroutable && (request.exchange.is_empty() || request.atomic) {
            return Err(invalid(
                "`skip_unroutable` needs `exchange`, and excludes `atomic`",
            ));
        }
        let has_timer =
            request.delay_ms.or(request.due_time_ms).is_some() || !request.timer_id.is_empty();
        if !request.atomic && !has_timer && request.delay_level == 0 && request.exchange.is_empty()
        {
            return Ok(None);
        }
        if request.direct.is_some() && (request.atomic || has_timer) {
            return Err(invalid(
                "`direct` is for a partition or a delay level, not for a timer or `atomic`",
            ));
        }
        let mut writes = vec![v1::Write {
            topic: mem::take(&mut request.topic),
            exchange: mem::take(&mut request.exchange),
            batch: mem::take(&mut request.batch),
            partition: request.partition,
            delay_level: request.delay_level,
            delay_ms: request.delay_ms,
            due_time_ms: request.due_time_ms,
            timer_id: mem::take(&mut request.timer_id),
        }];
        writes.append(&mut request.more_writes);
        Ok(Some(Holdback {
            writes,
            skips_unroutable: request.skip_unroutable,
        }))
    }

    pub fn bytes(&self) -> usize {
        write_bytes(&self.writes)
    }

    /// Checks the records, and makes the call that stores them. Whichever node gets the request
    /// again makes the same one.
    pub async fn into_call(self, node: &Node, mut sender: Sender) -> Result<Hold, Error> {
        let mut writes = self.writes;
        let digest = digest_of("", &mut writes);
        let mut producer = mem::take(&mut sender.producer).to_vec();
        let (mut refusal, mut remark, mut wait) = (None, None, None);
        let mut parcels = if writes.len() == 1 {
            let write = writes.remove(0);
            wait = Wait::of(&write, node.now_ms())?;
            let exchange = write.exchange.clone();
            let checked = node.checked_parcel(write, self.skips_unroutable).await;
            let (parcel, unroutable) = defer(checked, &mut refusal)?;
            if !unroutable.is_empty() {
                remark = Some(Remark {
                    unroutable,
                    ..Remark::default()
                });
            }
            // Topics and exchanges share these logs, and must not share their producers' sequences.
            if !exchange.is_empty() {
                producer.extend([&[0xff], exchange.as_bytes()].concat());
            } else if wait.is_some() {
                producer.extend(parcel.topic_id.to_le_bytes());
            }
            vec![parcel]
        } else {
            let name = name_of_request(&producer, sender.sequence);
            for (index, write) in writes.iter_mut().enumerate() {
                if write.timer_id.is_empty() && write.delay_ms.or(write.due_time_ms).is_some() {
                    write.timer_id = format!("{name}-{index}");
                }
            }
            let parcels = defer(node.parcels_for(writes).await, &mut refusal)?;
            refusal = refusal.or(node.refusal_of_timers(&parcels).await?);
            parcels
        };
        let (delayed, topic, partition) = match wait {
            Some(wait) => {
                let new_id = || name_of_request(&producer, sender.sequence);
                node.delay(parcels.remove(0), wait, new_id).await?
            }
            None => {
                defer(node.check_backlogs(&parcels).await, &mut refusal)?;
                let (topic, shard) = node.held_shard(&producer).await?;
                let delayed = Delayed {
                    parcels,
                    ..Delayed::default()
                };
                (delayed, topic, shard)
            }
        };
        sender.producer = producer.into();
        Ok(Hold {
            log: topic.log(partition)?,
            sender: Some(sender),
            previous_sequence: None,
            delayed: Some(delayed),
            digest,
            refusal,
            remark,
        })
    }
}

fn name_of_request(producer: &[u8], sequence: u64) -> String {
    format!(
        "{:08x}{:08x}-{sequence}",
        murmur2(producer),
        crc32fast::hash(producer)
    )
}

impl Hold {
    pub(crate) fn timer_id(&self) -> Option<&str> {
        Some(&self.delayed.as_ref()?.timer.as_ref()?.id)
    }
}

fn item_of(delayed: Delayed, now_ms: u64) -> OutboxItem {
    let due_ms = delayed.due_from(now_ms);
    OutboxItem {
        due_ms: if delayed.timer.is_some() {
            due_ms.max(now_ms)
        } else {
            due_ms
        },
        parcels: delayed.parcels,
        role: delayed.timer.map(Role::Timer),
    }
}

/// The topics that `parcels` go to, each once.
pub(super) fn topics_of(parcels: &[Parcel]) -> Vec<u64> {
    let mut topics: Vec<u64> = parcels.iter().flat_map(Parcel::topic_ids).collect();
    topics.sort_unstable();
    topics.dedup();
    topics
}

impl Call for Hold {
    type Reply = HoldReply;

    async fn serve(self, node: Node) -> Result<HoldReply, Error> {
        let holding = node.machine::<Holding>(self.log)?;
        let (sender, digest) = (self.sender.unwrap_or_default(), self.digest);
        let mut items = vec![item_of(self.delayed.unwrap_or_default(), node.now_ms())];
        let body = Body::new(pack(&mut items));
        let (reply, relayed) = holding
            .decide(|lead| {
                let is_atomic = items[0].due_ms == 0;
                let topics = is_atomic.then(|| topics_of(&items[0].parcels));
                let (mut due_ms, mut remark) = (items[0].due_ms, self.remark);
                if let Some(first_try) = lead.sequences.find(&sender, digest)? {
                    (due_ms, remark) = (first_try.base_offset, first_try.remark);
                } else {
                    lead.sequences
                        .check_order(&sender, self.previous_sequence)?;
                    lead.sequences.check_room(&sender, node.now_ms())?;
                    if let Some(refusal) = self.refusal {
                        return Err(refusal.into());
                    }
                    if let Some(Role::Timer(timer)) = &items[0].role {
                        lead.index.check_timer(timer)?;
                        lead.index.check_room()?;
                    }
                    node.check_room(self.log, body.bytes().len())?;
                    let command = HoldingCommand {
                        sender: Some(sender),
                        digest,
                        outbox: None,
                        remark: remark.clone(),
                    };
                    lead.propose_packed(
                        command,
                        OutboxEntry {
                            items,
                            ..OutboxEntry::default()
                        },
                        body,
                    );
                }
                let relayed = topics.map(|topics| lead.outbox.relayed(&topics));
                Ok((HoldReply { due_ms, remark }, relayed))
            })
            .await?;
        if let Some(relayed) = relayed {
            Box::pin(relayed).await;
        }
        Ok(reply)
    }
}

impl Call for RelayHold {
    type Reply = RelayAppended;

    async fn serve(self, node: Node) -> Result<RelayAppended, Error> {
        let holding = node.machine::<Holding>(self.log)?;
        let undeliverable = node.topic(UNDELIVERABLE).await?;
        let mark = self.mark.unwrap_or_default();
        let delayed = Delayed::unwrap_all(&self.batch);
        let delayed =
            delayed.map_err(|error| Error::new(ErrorReason::Internal, error.to_string()))?;
        let divert = |parcel: Parcel| {
            let batch = parcel.undeliverable("timer-id-taken");
            Parcel::new(undeliverable.id, UNDELIVERABLE, undeliverable.layout, batch)
        };
        let mark = holding
            .decide(|lead| {
                let held = lead.outbox.mark(mark.source);
                if delayed.is_empty() || held.mark != self.expected {
                    return Ok(held.mark);
                }
                node.check_room(self.log, self.batch.len())?;
                let (now_ms, mut taken) = (node.now_ms(), HashSet::default());
                // These were admitted, so none is refused, but an id may have been taken since.
                let item = |delayed: Delayed| match &delayed.timer {
                    Some(timer)
                        if lead.index.check_timer(timer).is_err()
                            || !taken.insert(timer.clone()) =>
                    {
                        OutboxItem::released(0, delayed.parcels.into_iter().map(divert).collect())
                    }
                    _ => item_of(delayed, now_ms),
                };
                let count = delayed.len() as u64;
                let mut stored = held.beyond.min(count);
                for mut items in into_frames(delayed.into_iter().skip(stored as usize).map(item)) {
                    stored += items.len() as u64;
                    let body = Body::new(pack(&mut items));
                    let mark = Some(held.after(stored, count, mark.mark));
                    let entry = OutboxEntry {
                        items,
                        mark,
                        progress: None,
                    };
                    lead.propose_packed(HoldingCommand::default(), entry, body);
                }
                Ok(mark.mark)
            })
            .await?;
        Ok(RelayAppended {
            mark,
            ..RelayAppended::default()
        })
    }
}
