//! Preparing, deciding and listing transactions.

use stratalog_api::v1::{self, ErrorReason};
use stratalog_api::{Error, check_name, limits};
use stratalog_engine::outbox::{OpenTransaction, pack};
use stratalog_engine::stored::outbox_item::Role;
use stratalog_engine::stored::{HeldTransaction, OutboxEntry, OutboxItem};
use stratalog_raft::Body;

use super::hold::topics_of;
use super::{Holding, page_size, parse_page_token};
use crate::calls::Call;
use crate::outbox::{HELD, check_id, defer, digest_of, write_bytes, writes_of};
use crate::wire::{
    DecideHeld, Decided, HeldTransactions, HoldingCommand, ListHeldTransactions, Nothing,
    PrepareHeld,
};
use crate::{Node, deadline, invalid, random_id};

const FIRST_CHECK_MS: u64 = 6_000;
const CHECK_INTERVAL_MS: u64 = 30_000;

impl Node {
    pub(crate) async fn prepare(
        &self,
        mut request: v1::PrepareRequest,
    ) -> Result<v1::PrepareResponse, Error> {
        let is_named = !request.transaction_id.is_empty();
        let id = match is_named {
            true => request.transaction_id,
            false if self.catalog().has_tokens() => {
                stratalog_api::transaction_id(&request.producer_group, fastrand::u128(..))
            }
            false => random_id(),
        };
        check_id("transaction", &id)?;
        check_name("producer group", &request.producer_group)?;
        if request.writes.is_empty() {
            return Err(invalid("the transaction has no writes"));
        }
        if u128::from(request.check_after_ms.max(request.check_interval_ms))
            > limits::LONGEST_DELAY.as_millis()
        {
            return Err(Error::new(
                ErrorReason::LimitExceeded,
                "a check can be at most 366 days away",
            ));
        }
        let or = |asked: u64, default: u64| if asked == 0 { default } else { asked };
        let _room = self.room_for(write_bytes(&request.writes)).await;
        let digest = digest_of(&request.producer_group, &mut request.writes);
        let mut refusal = None;
        let parcels = defer(self.parcels_for(request.writes).await, &mut refusal)?;
        defer(self.check_backlogs(&parcels).await, &mut refusal)?;
        let refusal = refusal.or(self.refusal_of_timers(&parcels).await?);
        let transaction = HeldTransaction {
            id: id.clone(),
            producer_group: request.producer_group,
            digest,
            check_interval_ms: or(request.check_interval_ms, CHECK_INTERVAL_MS),
            record_count: parcels
                .iter()
                .flat_map(writes_of)
                .map(|(_, count)| count)
                .sum(),
            topic_ids: topics_of(&parcels),
            ..HeldTransaction::default()
        };
        let log = self.held_log(&id).await?;
        let call = PrepareHeld {
            log,
            transaction: Some(transaction),
            parcels,
            check_after_ms: or(request.check_after_ms, FIRST_CHECK_MS),
            refusal,
        };
        match self.ask_leader(log, deadline(), call).await {
            Ok(Nothing {}) => Ok(v1::PrepareResponse { transaction_id: id }),
            Err(error) if !is_named => Err(error.not_retry_safe_if_applied()),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn commit(
        &self,
        request: v1::CommitRequest,
    ) -> Result<v1::CommitResponse, Error> {
        self.decide_transaction(request.transaction_id, true)
            .await?;
        Ok(v1::CommitResponse {})
    }

    pub(crate) async fn rollback(
        &self,
        request: v1::RollbackRequest,
    ) -> Result<v1::RollbackResponse, Error> {
        let Decided { was_open } = self
            .decide_transaction(request.transaction_id, false)
            .await?;
        Ok(v1::RollbackResponse { was_open })
    }

    async fn decide_transaction(&self, id: String, commit: bool) -> Result<Decided, Error> {
        check_id("transaction", &id)?;
        let log = self.held_log(&id).await?;
        self.ask_leader(log, deadline(), DecideHeld { log, id, commit })
            .await
    }

    pub(crate) async fn list_transactions(
        &self,
        mut request: v1::ListTransactionsRequest,
    ) -> Result<v1::ListTransactionsResponse, Error> {
        let [first_shard, mut from] = parse_page_token(&request.page_token)?;
        request.page_size = page_size(request.page_size);
        let held = self.topic(HELD).await?;
        let mut page = v1::ListTransactionsResponse::default();
        for (shard, log) in held.logs().enumerate().skip(first_shard as usize) {
            let call = ListHeldTransactions {
                log,
                request: Some(request.clone()),
                from,
            };
            let listed = self.ask_leader(log, deadline(), call).await?;
            request.page_size -= listed.transactions.len() as u32;
            page.transactions.extend(listed.transactions);
            if let Some(next) = listed.next {
                page.next_page_token = format!("{shard}.{next}");
                break;
            }
            from = 0;
        }
        Ok(page)
    }
}

pub(super) fn describe(open: &OpenTransaction) -> v1::Transaction {
    v1::Transaction {
        transaction_id: open.stored.id.clone(),
        producer_group: open.stored.producer_group.clone(),
        prepare_time_ms: open.stored.prepared_ms,
        record_count: open.stored.record_count,
        checks: open.stored.checks,
        stuck: open.is_stuck(),
    }
}

impl Call for PrepareHeld {
    type Reply = Nothing;

    async fn serve(self, node: Node) -> Result<Nothing, Error> {
        let holding = node.machine::<Holding>(self.log)?;
        let mut transaction = self.transaction.unwrap_or_default();
        transaction.prepared_ms = node.now_ms();
        let first_check_ms = transaction.prepared_ms + self.check_after_ms;
        let mut items = vec![OutboxItem::released(first_check_ms, self.parcels)];
        let body = Body::new(pack(&mut items));
        holding
            .decide(|lead| {
                if lead.index.check_prepare(&transaction)? {
                    if let Some(refusal) = self.refusal {
                        return Err(refusal.into());
                    }
                    node.check_room(self.log, body.bytes().len())?;
                    items[0].role = Some(Role::Transaction(transaction));
                    let entry = OutboxEntry {
                        items,
                        ..OutboxEntry::default()
                    };
                    lead.propose_packed(HoldingCommand::default(), entry, body);
                }
                Ok(Nothing {})
            })
            .await
    }
}

impl Call for DecideHeld {
    type Reply = Decided;

    async fn serve(self, node: Node) -> Result<Decided, Error> {
        let holding = node.machine::<Holding>(self.log)?;
        let decided = holding.decide(|lead| {
            let open = lead.index.open_transaction(&self.id);
            let was_open = open.is_some();
            let topics = open
                .map(|open| open.stored.topic_ids.clone())
                .unwrap_or_default();
            let decision = match self.commit {
                true => lead.index.commit(&self.id)?,
                false => lead.index.rollback(&self.id, node.now_ms())?,
            };
            if let Some(decision) = decision {
                lead.propose(vec![decision]);
            }
            Ok((was_open, self.commit.then(|| lead.outbox.relayed(&topics))))
        });
        let (was_open, relayed) = decided.await?;
        if let Some(relayed) = relayed {
            relayed.await;
        }
        Ok(Decided { was_open })
    }
}

impl Call for ListHeldTransactions {
    type Reply = HeldTransactions;

    async fn serve(self, node: Node) -> Result<HeldTransactions, Error> {
        let holding = node.machine::<Holding>(self.log)?;
        let request = self.request.unwrap_or_default();
        let is_wanted = |(_, open): &(u64, &OpenTransaction)| {
            ["", &open.stored.producer_group].contains(&request.producer_group.as_str())
                && (open.is_stuck() || !request.stuck_only)
        };
        holding
            .decide(|lead| {
                let mut wanted = lead.index.transactions_from(self.from).filter(is_wanted);
                let page = wanted.by_ref().take(request.page_size as usize);
                Ok(HeldTransactions {
                    transactions: page.map(|(_, open)| describe(open)).collect(),
                    next: wanted.next().map(|(offset, _)| offset),
                })
            })
            .await
    }
}
