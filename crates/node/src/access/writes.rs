//! Judging what writes records. A token writes only to topics that it may produce to, whatever way
//! the records take.

use stratalog_api::v1::{self, Right};
use stratalog_api::{Batch, Error, limits};

use super::Permit;
use super::secret::private_name;

impl Permit<'_> {
    pub(super) async fn produce(&self, request: &mut v1::ProduceRequest) -> Result<(), Error> {
        self.scope(&mut request.producer_id);
        self.write(&request.topic, &request.exchange, &request.batch)
            .await?;
        self.writes(&request.more_writes).await
    }

    pub(super) async fn writes(&self, writes: &[v1::Write]) -> Result<(), Error> {
        for write in writes {
            self.write(&write.topic, &write.exchange, &write.batch)
                .await?;
        }
        Ok(())
    }

    async fn write(
        &self,
        topic: &str,
        exchange: &str,
        batch: &[bytes::Bytes],
    ) -> Result<(), Error> {
        self.destination(topic, exchange)?;
        if exchange.is_empty() || self.rights.is_operator() {
            return Ok(());
        }
        let batch = Batch::check(batch.to_vec())?;
        let parcel = match Box::pin(self.node.route(exchange, batch, true)).await {
            Ok((parcel, _)) => parcel,
            Err(error) if error.is_retry_safe() => return Err(error),
            // The operation fails on that too, unless it is a retry of what is stored.
            Err(_) => return Ok(()),
        };
        let catalog = self.node.catalog();
        let mut topics = parcel.topic_ids().filter_map(|id| catalog.topic_by_id(id));
        match topics.all(|topic| self.rights.allows(Right::Produce, &topic.name)) {
            true => Ok(()),
            false => Err(self.rights.refusal(&format!(
                "produce on every topic that exchange {exchange} routes these records to"
            ))),
        }
    }

    /// For a call that names a topic or an exchange.
    pub(super) fn destination(&self, topic: &str, exchange: &str) -> Result<(), Error> {
        if !exchange.is_empty() {
            self.rights.require(Right::Produce, "exchange", exchange)?;
        }
        if !topic.is_empty() || exchange.is_empty() {
            self.rights.require(Right::Produce, "topic", topic)?;
        }
        Ok(())
    }

    /// Gives each token its own producer ids. With shared ones, a token could take the sequences of
    /// another, whose records would then be refused or dropped as duplicates, or get its replies.
    pub(super) fn scope(&self, producer_id: &mut String) {
        if let Some(token) = self.rights.token()
            && (1..=limits::PRODUCER_ID_BYTES).contains(&producer_id.len())
        {
            *producer_id = private_name(&token.hash, producer_id);
        }
    }

    /// A transaction's id is a name like any other, since it is all that a decision carries.
    pub(super) async fn prepare(&self, request: &v1::PrepareRequest) -> Result<(), Error> {
        let group = &request.producer_group;
        (self.rights).require(Right::Produce, "producer group", group)?;
        // One that the broker picks starts with the group's name.
        if !request.transaction_id.is_empty() {
            self.transaction(&request.transaction_id)?;
        }
        self.writes(&request.writes).await
    }

    pub(super) fn transaction(&self, id: &str) -> Result<(), Error> {
        self.rights.require(Right::Produce, "transaction id", id)
    }

    /// A binding writes to its topic.
    pub(super) fn bindings(&self, exchange: &str, bindings: &[v1::Binding]) -> Result<(), Error> {
        self.rights.require(Right::Admin, "exchange", exchange)?;
        let mut topics = bindings.iter().map(|binding| &binding.topic);
        topics.try_for_each(|topic| self.rights.require(Right::Produce, "topic", topic))
    }
}

/// The name in a message that has a topic or else an exchange.
pub(super) fn addressee<'a>(topic: &'a str, exchange: &'a str) -> &'a str {
    if topic.is_empty() { exchange } else { topic }
}
