//! Admitting, cancelling and listing timers.

use std::collections::BTreeMap;

use foldhash::HashSet;
use futures_util::future::try_join_all;
use stratalog_api::Error;
use stratalog_api::v1::{self, CancelOutcome, ErrorReason};
use stratalog_engine::outbox::{DueKey, Parcel};
use stratalog_engine::stored::outbox_item::Role;
use stratalog_engine::stored::{Delayed, HeldOutcome, TimerName};

use super::{Holding, Lead, page_size, parse_page_token};
use crate::calls::Call;
use crate::outbox::{HELD, check_id, items_at};
use crate::wire::{
    AdmitHeldTimers, CancelHeldTimer, HeldTimer, HeldTimers, ListHeldTimers, TimerPlace,
    TimersAdmitted,
};
use crate::{Node, deadline, invalid};

/// Orders the timers of all shards: a due time, a shard, and a tie within it.
type Place = (u64, u64, u64);

impl Node {
    /// Why the timers that are wrapped in `parcels` could not be set now. An earlier try of the
    /// same request may have set them, so the refusal stands only if none was stored.
    pub(crate) async fn refusal_of_timers(
        &self,
        parcels: &[Parcel],
    ) -> Result<Option<v1::Error>, Error> {
        let wrapped = parcels.iter().filter(|parcel| parcel.wrapped);
        let delayed =
            wrapped.flat_map(|parcel| Delayed::unwrap_all(&parcel.batch).unwrap_or_default());
        let timers: Vec<TimerName> = delayed.filter_map(|delayed| delayed.timer).collect();
        if timers.is_empty() {
            return Ok(None);
        }
        let mut seen = HashSet::default();
        if let Some(twice) = timers.iter().find(|&timer| !seen.insert(timer)) {
            let message = format!(
                "two writes set the timer {:?}; give each its own id",
                twice.id
            );
            return Ok(Some(Error::new(ErrorReason::TimerExists, message).into()));
        }
        let mut shards: BTreeMap<u32, Vec<TimerName>> = BTreeMap::new();
        for timer in timers {
            let log = self.held_log(&timer.id).await?;
            shards.entry(log).or_default().push(timer);
        }
        let ask = |(log, timers)| self.ask_leader(log, deadline(), AdmitHeldTimers { log, timers });
        let answers = try_join_all(shards.into_iter().map(ask)).await?;
        Ok(answers.into_iter().find_map(|answer| answer.refusal))
    }

    pub(crate) async fn cancel_timer(
        &self,
        request: v1::CancelTimerRequest,
    ) -> Result<v1::CancelTimerResponse, Error> {
        check_id("timer", &request.timer_id)?;
        let log = self.held_log(&request.timer_id).await?;
        let timer = self.timer_name(&request.topic, &request.exchange, request.timer_id);
        let timer = Some(timer.await?);
        let answer = self
            .ask_leader(log, deadline(), CancelHeldTimer { log, timer })
            .await?;
        if answer.outcome() == CancelOutcome::NotFound {
            self.check_exchange(&request.exchange).await?;
        }
        Ok(answer)
    }

    pub(crate) async fn list_timers(
        &self,
        request: v1::ListTimersRequest,
    ) -> Result<v1::ListTimersResponse, Error> {
        let [due_ms, first_shard, tie] = parse_page_token(&request.page_token)?;
        let only = match [&request.topic, &request.exchange, &request.timer_id].map(String::as_str)
        {
            ["", "", ""] => None,
            ["", "", _] => {
                return Err(invalid(
                    "a timer id belongs to a topic or an exchange, so it needs one",
                ));
            }
            [topic, exchange, id] => Some(self.timer_name(topic, exchange, id.to_owned()).await?),
        };
        let only_log = match request.timer_id.as_str() {
            "" => None,
            id => Some(self.held_log(id).await?),
        };
        let (held, limit) = (self.topic(HELD).await?, page_size(request.page_size));
        let shards = (0..)
            .zip(held.logs())
            .filter(|&(_, log)| only_log.is_none_or(|only| only == log));
        let ask = |(shard, log): (u64, u32)| {
            let from = Some(TimerPlace {
                due_ms: due_ms.saturating_add((shard < first_shard).into()),
                tie: if shard == first_shard { tie as u32 } else { 0 },
            });
            // A filter may match few, and each page costs a round trip.
            let limit = if only.is_some() {
                limit.max(page_size(0))
            } else {
                limit
            };
            let call = ListHeldTimers {
                log,
                only: only.clone(),
                from,
                limit,
            };
            async move { Ok::<_, Error>((shard, self.ask_leader(log, deadline(), call).await?)) }
        };

        let (mut found, mut unread) = (Vec::new(), Vec::new());
        for (shard, reply) in try_join_all(shards.map(ask)).await? {
            let place = |place: TimerPlace| -> Place { (place.due_ms, shard, place.tie.into()) };
            unread.extend(reply.next.map(place));
            found.extend(
                reply
                    .timers
                    .into_iter()
                    .filter_map(|held| Some((place(held.place?), held.timer?))),
            );
        }
        found.sort_unstable_by_key(|(place, _)| *place);
        let next = unread
            .into_iter()
            .chain(found.get(limit as usize).map(|first| first.0))
            .min();
        found.retain(|(place, _)| next.is_none_or(|next| *place < next));
        if found.is_empty() && next.is_none() && request.page_token.is_empty() {
            self.check_exchange(&request.exchange).await?;
        }
        Ok(v1::ListTimersResponse {
            timers: found.into_iter().map(|(_, timer)| timer).collect(),
            next_page_token: next.map_or_else(String::new, |(due, shard, tie)| {
                format!("{due}.{shard}.{tie}")
            }),
        })
    }

    /// The held shard that keeps the timer or transaction with this id.
    pub(super) async fn held_log(&self, id: &str) -> Result<u32, Error> {
        let (topic, shard) = self.held_shard(id.as_bytes()).await?;
        topic.log(shard)
    }
}

impl Call for AdmitHeldTimers {
    type Reply = TimersAdmitted;

    async fn serve(self, node: Node) -> Result<TimersAdmitted, Error> {
        let holding = node.machine::<Holding>(self.log)?;
        let judge = |lead: &mut Lead| {
            let mut timers = self.timers.iter();
            let checked = timers.try_for_each(|timer| lead.index.check_timer(timer));
            checked.and_then(|()| lead.index.check_room()).err()
        };
        // The timers are checked again when they arrive, so only a refusal has to be confirmed.
        let refusal = match holding.with_lead(judge)? {
            Some(_) => holding.decide(|lead| Ok(judge(lead))).await?,
            None => None,
        };
        let refusal = refusal.map(Into::into);
        Ok(TimersAdmitted { refusal })
    }
}

impl Call for CancelHeldTimer {
    type Reply = v1::CancelTimerResponse;

    async fn serve(self, node: Node) -> Result<v1::CancelTimerResponse, Error> {
        let holding = node.machine::<Holding>(self.log)?;
        let outcome = holding.decide(|lead| {
            let (outcome, item) = lead.index.cancel(&self.timer.unwrap_or_default());
            if let Some(item) = item {
                lead.propose(vec![item]);
            }
            Ok(outcome)
        });
        let outcome = match outcome.await? {
            Some(HeldOutcome::Cancelled) => CancelOutcome::Cancelled,
            Some(_) => CancelOutcome::AlreadyFired,
            None => CancelOutcome::NotFound,
        };
        Ok(v1::CancelTimerResponse {
            outcome: outcome.into(),
        })
    }
}

impl Call for ListHeldTimers {
    type Reply = HeldTimers;

    async fn serve(self, node: Node) -> Result<HeldTimers, Error> {
        let holding = node.machine::<Holding>(self.log)?;
        let TimerPlace { due_ms, tie } = self.from.unwrap_or_default();
        let listed = holding.decide(|lead| {
            let pending: Vec<(DueKey, u64)> = match &self.only {
                Some(only) if !only.id.is_empty() => {
                    lead.index.pending_timer(only).into_iter().collect()
                }
                _ => lead
                    .index
                    .timers_from(DueKey { due_ms, tie }, self.limit as usize + 1),
            };
            Ok((pending, lead.outbox.leadership().records().clone()))
        });
        let (mut pending, records) = listed.await?;
        let place = |DueKey { due_ms, tie }| TimerPlace { due_ms, tie };
        let next = pending.get(self.limit as usize).map(|&(key, _)| place(key));
        pending.truncate(self.limit as usize);

        let offsets: Vec<u64> = pending.iter().map(|&(_, offset)| offset).collect();
        let mut timers = Vec::new();
        for (item, (key, _)) in items_at(&records, &offsets, false)
            .await?
            .into_iter()
            .zip(pending)
        {
            let size_bytes = item.record_bytes() as u64;
            if let Some(Role::Timer(name)) = item.role
                && self
                    .only
                    .as_ref()
                    .is_none_or(|only| only.owner == name.owner && only.exchange == name.exchange)
            {
                let (topic, exchange) = item.parcels[0].addressee();
                let timer = v1::Timer {
                    topic,
                    exchange,
                    timer_id: name.id,
                    due_time_ms: key.due_ms,
                    record_count: item.parcels.iter().map(|parcel| parcel.count).sum(),
                    size_bytes,
                };
                timers.push(HeldTimer {
                    place: Some(place(key)),
                    timer: Some(timer),
                });
            }
        }
        Ok(HeldTimers { timers, next })
    }
}
