//! Calls about exchanges. [`Client::publisher`] sends records to one.

use stratalog_api::Error;
use stratalog_api::v1::exchange_service_client::ExchangeServiceClient;
use stratalog_api::v1::{self, ErrorReason};

use crate::Client;
use crate::admin::deleted;
use crate::client::{fill_id, stub_call};

impl Client {
    /// Creates an exchange.
    ///
    /// ```no_run
    /// # use stratalog_client::{Client, Error, NewRecord, v1};
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let request = v1::CreateExchangeRequest {
    ///     name: "events".into(),
    ///     r#type: v1::ExchangeType::Topic.into(),
    ///     ..Default::default()
    /// };
    /// client.create_exchange(request).await?;
    /// let binding = v1::Binding {
    ///     topic: "billing".into(),
    ///     routing_key: Some("order.*.paid".into()),
    ///     ..Default::default()
    /// };
    /// client.bind("events", [binding]).await?;
    ///
    /// let publisher = client.publisher("events").await?;
    /// publisher.send(NewRecord::new("17").routing_key("order.eu.paid")).await?.await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn create_exchange(
        &self,
        mut request: v1::CreateExchangeRequest,
    ) -> Result<v1::Exchange, Error> {
        fill_id(&mut request.request_id);
        let create = stub_call!(ExchangeServiceClient, create_exchange, request);
        Ok(self.call(create).await?.exchange.unwrap_or_default())
    }

    /// Every exchange, by name.
    pub async fn list_exchanges(&self) -> Result<Vec<v1::Exchange>, Error> {
        let request = v1::ListExchangesRequest {};
        let list = stub_call!(ExchangeServiceClient, list_exchanges, request);
        Ok(self.call(list).await?.exchanges)
    }

    /// An exchange and all its bindings.
    pub async fn describe_exchange(
        &self,
        name: &str,
    ) -> Result<(v1::Exchange, Vec<v1::Binding>), Error> {
        let (mut bindings, mut page_token) = (Vec::new(), String::new());
        loop {
            let mut page = self.exchange_page(name, page_token).await?;
            bindings.append(&mut page.bindings);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return Ok((page.exchange.unwrap_or_default(), bindings));
            }
        }
    }

    pub(crate) async fn exchange_page(
        &self,
        name: &str,
        page_token: String,
    ) -> Result<v1::DescribeExchangeResponse, Error> {
        let name = name.to_owned();
        let request = v1::DescribeExchangeRequest { name, page_token };
        let describe = stub_call!(ExchangeServiceClient, describe_exchange, request);
        self.call(describe).await
    }

    /// Adds all of the bindings or none. One that exists changes nothing.
    pub async fn bind(
        &self,
        exchange: &str,
        bindings: impl IntoIterator<Item = v1::Binding>,
    ) -> Result<v1::Exchange, Error> {
        let request = v1::BindRequest {
            exchange: exchange.into(),
            bindings: bindings.into_iter().collect(),
        };
        let bind = stub_call!(ExchangeServiceClient, bind, request);
        Ok(self.call(bind).await?.exchange.unwrap_or_default())
    }

    /// Removes bindings, and returns how many of them the exchange had.
    pub async fn unbind(
        &self,
        exchange: &str,
        bindings: impl IntoIterator<Item = v1::Binding>,
    ) -> Result<u32, Error> {
        let request = v1::UnbindRequest {
            exchange: exchange.into(),
            bindings: bindings.into_iter().collect(),
        };
        let unbind = stub_call!(ExchangeServiceClient, unbind, request);
        Ok(self.call(unbind).await?.removed)
    }

    /// Deletes an exchange and its bindings.
    pub async fn delete_exchange(&self, name: &str) -> Result<(), Error> {
        let request = v1::DeleteExchangeRequest { name: name.into() };
        let delete = stub_call!(ExchangeServiceClient, delete_exchange, request);
        deleted(self.call(delete).await, ErrorReason::ExchangeNotFound)
    }
}
