//! Atomic produce, half messages, and answering the broker's checks of them.

use prost::Message;
use stratalog_api::transaction_id;
use stratalog_api::v1::transaction_service_client::TransactionServiceClient;
use stratalog_api::{Error, v1};
use stratalog_route::Backoff;
use tonic::Streaming;
use uuid::Uuid;

use crate::Client;
use crate::client::{stub_call, unique_id};
use crate::whole::check_size;

/// A membership of a producer group. It lasts until this is dropped.
#[derive(Debug)]
pub struct Checks {
    client: Client,
    request: v1::WatchChecksRequest,
    stream: Option<Streaming<v1::WatchChecksResponse>>,
}

impl Client {
    /// Produces to several topics or partitions: all of the records, once, or none.
    pub async fn produce_atomically(
        &self,
        writes: impl IntoIterator<Item = v1::Write>,
    ) -> Result<(), Error> {
        let mut writes = writes.into_iter();
        let Some(first) = writes.next() else {
            return Ok(());
        };
        let request = v1::ProduceRequest {
            atomic: true,
            more_writes: writes.collect(),
            ..first.into()
        };
        self.produce_whole(request).await.map(drop)
    }

    /// Stores records unseen, and returns the id of their transaction.
    ///
    /// ```no_run
    /// # use stratalog_client::{Client, Error, NewRecord, v1};
    /// # fn register_user(_: &str) -> bool { true }
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let request = v1::PrepareRequest {
    ///     producer_group: "signup".into(),
    ///     writes: vec![v1::Write::record("emails", NewRecord::new("welcome, Ada"))],
    ///     ..Default::default()
    /// };
    /// let id = client.prepare(request).await?;
    /// match register_user(&id) {
    ///     true => client.commit(&id).await,
    ///     false => client.rollback(&id).await.map(drop),
    /// }
    /// # }
    /// ```
    pub async fn prepare(&self, mut request: v1::PrepareRequest) -> Result<String, Error> {
        if request.transaction_id.is_empty() {
            request.transaction_id = match self.nodes.has_token() {
                true => transaction_id(&request.producer_group, Uuid::new_v4().as_u128()),
                false => unique_id(),
            };
        }
        check_size(request.encoded_len())?;
        let prepare = stub_call!(TransactionServiceClient, prepare, request);
        Ok(self.call(prepare).await?.transaction_id)
    }

    /// Publishes a transaction's records. It fails if the transaction was rolled back first.
    pub async fn commit(&self, transaction_id: &str) -> Result<(), Error> {
        let transaction_id = transaction_id.to_owned();
        let request = v1::CommitRequest { transaction_id };
        self.call(stub_call!(TransactionServiceClient, commit, request))
            .await
            .map(drop)
    }

    /// Discards a transaction's records. It fails if the transaction was committed first.
    /// It returns whether the transaction was open; an unknown id is remembered as rolled back.
    pub async fn rollback(&self, transaction_id: &str) -> Result<bool, Error> {
        let transaction_id = transaction_id.to_owned();
        let request = v1::RollbackRequest { transaction_id };
        let rollback = stub_call!(TransactionServiceClient, rollback, request);
        Ok(self.call(rollback).await?.was_open)
    }

    /// One page of the undecided transactions.
    pub async fn list_transactions(
        &self,
        request: v1::ListTransactionsRequest,
    ) -> Result<v1::ListTransactionsResponse, Error> {
        self.call(stub_call!(
            TransactionServiceClient,
            list_transactions,
            request
        ))
        .await
    }

    /// Joins a producer group, to be asked about its undecided transactions.
    pub async fn watch_checks(&self, producer_group: &str) -> Result<Checks, Error> {
        let producer_group = producer_group.to_owned();
        let mut checks = Checks {
            client: self.clone(),
            request: v1::WatchChecksRequest { producer_group },
            stream: None,
        };
        checks.stream().await?;
        Ok(checks)
    }
}

impl Checks {
    /// The next check. Answer it with [`Client::commit`] or [`Client::rollback`], or with nothing
    /// to be asked again. It rejoins by itself when its node fails, and can be called again after an error.
    pub async fn recv(&mut self) -> Result<v1::WatchChecksResponse, Error> {
        let mut backoff = Backoff::default();
        loop {
            let next = self.stream().await?.message().await.map_err(Error::from);
            if let Ok(Some(check)) = next {
                return Ok(check);
            }
            self.stream = None;
            match next {
                Err(error) if !error.is_retry_safe() => return Err(error),
                _ => tokio::time::sleep(backoff.next_pause()).await,
            }
        }
    }

    async fn stream(&mut self) -> Result<&mut Streaming<v1::WatchChecksResponse>, Error> {
        let watch = stub_call!(TransactionServiceClient, watch_checks, self.request);
        let stream = match self.stream.take() {
            Some(stream) => stream,
            None => self.client.call(watch).await?,
        };
        Ok(self.stream.insert(stream))
    }
}
