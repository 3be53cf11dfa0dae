//! Administering exchanges, and routing records through them.
//!
//! Records are routed once, when they are accepted, and then go through an outbox as one parcel. So
//! all their topics get them or none does, and one log recognises a request that is sent again.

use std::sync::Arc;

use prost::Message;
use stratalog_api::v1;
use stratalog_api::{Batch, Error, check_name, limits};
use stratalog_engine::catalog::Catalog;
use stratalog_engine::outbox::Parcel;
use stratalog_engine::stored::TimerName;
use stratalog_engine::stored::catalog_request::Kind;

use crate::holding::parse_page_token;
use crate::{Node, invalid, random_id};

impl Node {
    pub(crate) async fn create_exchange(
        &self,
        mut request: v1::CreateExchangeRequest,
    ) -> Result<v1::CreateExchangeResponse, Error> {
        let name = request.name.clone();
        if request.request_id.is_empty() {
            request.request_id = random_id();
        }
        let catalog = self.change_catalog(Kind::CreateExchange(request)).await?;
        let exchange = Some(catalog.require_exchange(&name)?.describe());
        Ok(v1::CreateExchangeResponse { exchange })
    }

    pub(crate) async fn list_exchanges(&self) -> Result<v1::ListExchangesResponse, Error> {
        let catalog = self.listed_catalog().await?;
        let exchanges = catalog.exchanges().map(|known| known.describe()).collect();
        Ok(v1::ListExchangesResponse { exchanges })
    }

    pub(crate) async fn describe_exchange(
        &self,
        request: v1::DescribeExchangeRequest,
    ) -> Result<v1::DescribeExchangeResponse, Error> {
        let [skip] = parse_page_token(&request.page_token)?;
        let catalog = self.listed_catalog().await?;
        let exchange = catalog.require_exchange(&request.name)?;
        let mut page = v1::DescribeExchangeResponse {
            exchange: Some(exchange.describe()),
            ..Default::default()
        };
        let mut bytes = 0;
        for (binding, place) in exchange.bindings(skip as usize).zip(0..) {
            if bytes > limits::REPLY_BYTES {
                page.next_page_token = (skip + place).to_string();
                break;
            }
            let topic = catalog.topic_by_id(binding.topic);
            let binding = v1::Binding {
                topic: topic.map(|topic| topic.name.clone()).unwrap_or_default(),
                routing_key: binding.routing_key,
                headers: binding.headers,
                header_match: binding.header_match,
            };
            bytes += binding.encoded_len();
            page.bindings.push(binding);
        }
        Ok(page)
    }

    pub(crate) async fn bind(&self, request: v1::BindRequest) -> Result<v1::BindResponse, Error> {
        let name = request.exchange.clone();
        let catalog = self.change_catalog(Kind::Bind(request)).await?;
        let exchange = Some(catalog.require_exchange(&name)?.describe());
        Ok(v1::BindResponse { exchange })
    }

    pub(crate) async fn unbind(
        &self,
        request: v1::UnbindRequest,
    ) -> Result<v1::UnbindResponse, Error> {
        let (name, before) = (request.exchange.clone(), self.fresh_catalog().await?);
        let (_, bound) = before.bindings_among(&name, &request.bindings, true)?;
        let catalog = self.change_catalog(Kind::Unbind(request)).await?;
        Ok(v1::UnbindResponse {
            exchange: Some(catalog.require_exchange(&name)?.describe()),
            removed: bound.len() as u32,
        })
    }

    pub(crate) async fn delete_exchange(
        &self,
        request: v1::DeleteExchangeRequest,
    ) -> Result<v1::DeleteExchangeResponse, Error> {
        let catalog = self.fresh_catalog().await?;
        let id = catalog.require_exchange(&request.name)?.definition.id;
        self.change_catalog(Kind::DeleteExchange(id)).await?;
        Ok(v1::DeleteExchangeResponse {})
    }

    /// The timer that a call names. Its exchange need not exist any more.
    pub(crate) async fn timer_name(
        &self,
        topic: &str,
        exchange: &str,
        id: String,
    ) -> Result<TimerName, Error> {
        let owner = match names_exchange(topic, exchange)? {
            true => check_name("exchange", exchange).map(|()| 0)?,
            false => self.topic(topic).await?.id,
        };
        let exchange = exchange.to_owned();
        Ok(TimerName {
            owner,
            id,
            exchange,
        })
    }

    /// Fails if a call names an exchange that does not exist.
    pub(crate) async fn check_exchange(&self, name: &str) -> Result<(), Error> {
        if !name.is_empty() {
            self.catalog_with(name).await?.require_exchange(name)?;
        }
        Ok(())
    }

    async fn catalog_with(&self, exchange: &str) -> Result<Arc<Catalog>, Error> {
        match self.catalog() {
            catalog if catalog.exchange(exchange).is_some() => Ok(catalog),
            _ => Box::pin(self.fresh_catalog()).await,
        }
    }

    /// Routes `batch`, and returns with it the indexes of the records that go nowhere, if it may have any.
    /// It asks the catalog's leader before it says so of a record.
    pub(crate) async fn route(
        &self,
        name: &str,
        batch: Batch,
        skips_unroutable: bool,
    ) -> Result<(Parcel, Vec<u32>), Error> {
        let mut catalog = self.catalog_with(name).await?;
        let mut routed = catalog.require_exchange(name)?.route(&batch)?;
        if !routed.unroutable.is_empty() {
            let fresh = Box::pin(self.fresh_catalog()).await?;
            if fresh.revision() != catalog.revision() {
                routed = fresh.require_exchange(name)?.route(&batch)?;
                catalog = fresh;
            }
        }
        let exchange = catalog.require_exchange(name)?;
        if let Some(&index) = routed.unroutable.first()
            && (routed.topics.is_empty() || !skips_unroutable)
        {
            let refusal =
                exchange.unroutable(batch.records().nth(index as usize).unwrap_or_default());
            return Err(match batch.count() {
                1 => refusal,
                _ => refusal.with_context(format!("record {index} of the batch")),
            });
        }
        let targets = routed.topics.into_iter().map(|(id, indexes)| {
            let topic = catalog.topic_by_id(id);
            (&**topic.expect("a topic's bindings go with it"), indexes)
        });
        Ok((
            Parcel::routed(&exchange.definition, batch, targets),
            routed.unroutable,
        ))
    }
}

/// Whether a call that has both fields means the exchange.
pub(crate) fn names_exchange(topic: &str, exchange: &str) -> Result<bool, Error> {
    match (topic, exchange) {
        (_, "") => Ok(false),
        ("", _) => Ok(true),
        _ => Err(invalid("give a topic or an exchange, not both")),
    }
}
