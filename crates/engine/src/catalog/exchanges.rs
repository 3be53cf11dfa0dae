//! Creating, binding and finding exchanges.

use std::sync::Arc;

use foldhash::HashSet;
use prost::Message;
use stratalog_api::v1::{self, ErrorReason, ExchangeType};
use stratalog_api::{Error, check_name, limits};

use super::topics::check_request_id;
use super::{Catalog, invalid};
use crate::routing::Exchange;
use crate::stored::{Binding, CatalogChange, ExchangeChange, ExchangeDefinition};

/// Topics and exchanges both own timers, so an exchange's id lies above every topic's.
const FIRST_ID: u64 = 1 << 32;

impl Catalog {
    /// By name.
    pub fn exchanges(&self) -> impl Iterator<Item = &Arc<Exchange>> {
        self.exchanges.values()
    }

    pub fn exchange(&self, name: &str) -> Option<&Arc<Exchange>> {
        self.exchanges.get(name)
    }

    /// The exchange, or an error that suggests the nearest name.
    pub fn require_exchange(&self, name: &str) -> Result<&Arc<Exchange>, Error> {
        if let Some(exchange) = self.exchange(name) {
            return Ok(exchange);
        }
        check_name("exchange", name)?;
        Err(self.no_exchange(name, &|_| true))
    }

    pub(super) fn create_exchange(
        &self,
        request: v1::CreateExchangeRequest,
    ) -> Result<CatalogChange, Error> {
        check_name("exchange", &request.name)?;
        check_request_id(&request.request_id)?;
        if request.r#type() == ExchangeType::Unspecified {
            return Err(invalid(
                "an exchange needs a type: direct, fanout, topic or headers",
            ));
        }
        if let Some(known) = self.exchange(&request.name).map(|known| &known.definition) {
            let is_retry = !request.request_id.is_empty() && known.request_id == request.request_id;
            if (request.if_not_exists || is_retry) && known.r#type == request.r#type {
                return Ok(CatalogChange::default());
            }
            let (name, kind) = (&known.name, known.r#type().name());
            let message = format!("exchange {name} already exists, with the type {kind}");
            return Err(Error::new(ErrorReason::ExchangeExists, message));
        }
        Ok(change_of(ExchangeChange {
            name: request.name.clone(),
            created: Some(ExchangeDefinition {
                id: FIRST_ID + self.revision,
                name: request.name,
                r#type: request.r#type,
                request_id: request.request_id,
            }),
            ..ExchangeChange::default()
        }))
    }

    pub(super) fn delete_exchange(&self, id: u64) -> CatalogChange {
        let found = self.exchanges().find(|known| known.definition.id == id);
        found.map_or_else(CatalogChange::default, |exchange| {
            change_of(ExchangeChange {
                name: exchange.name().to_owned(),
                deleted: true,
                ..ExchangeChange::default()
            })
        })
    }

    /// The exchange, and those of `asked` that it has, or those that it lacks.
    pub fn bindings_among(
        &self,
        exchange: &str,
        asked: &[v1::Binding],
        is_bound: bool,
    ) -> Result<(&Exchange, Vec<Binding>), Error> {
        let exchange = self.require_exchange(exchange)?;
        if asked.is_empty() {
            return Err(invalid("the call names no binding"));
        }
        let (mut bindings, mut seen) = (Vec::new(), HashSet::default());
        for asked in asked {
            let topic = self.require_topic(&asked.topic)?;
            if topic.is_internal() {
                return Err(invalid(format!("only the broker writes to {}", topic.name)));
            }
            let binding = exchange.binding_to(topic.id, asked)?;
            if exchange.has(&binding) == is_bound && seen.insert(binding.encode_to_vec()) {
                bindings.push(binding);
            }
        }
        Ok((exchange, bindings))
    }

    pub(super) fn bind(&self, request: v1::BindRequest) -> Result<CatalogChange, Error> {
        let (exchange, added) = self.bindings_among(&request.exchange, &request.bindings, false)?;
        if exchange.binding_count() + added.len() > limits::BINDINGS {
            let message = format!("an exchange has at most {} bindings", limits::BINDINGS);
            return Err(Error::new(ErrorReason::LimitExceeded, message));
        }
        Ok(rebinding(request.exchange, added, Vec::new()))
    }

    pub(super) fn unbind(&self, request: v1::UnbindRequest) -> Result<CatalogChange, Error> {
        let (_, removed) = self.bindings_among(&request.exchange, &request.bindings, true)?;
        Ok(rebinding(request.exchange, Vec::new(), removed))
    }

    pub(super) fn change_exchange(&mut self, change: ExchangeChange) {
        let exchanges = Arc::make_mut(&mut self.exchanges);
        if let Some(definition) = change.created {
            exchanges.insert(change.name.clone(), Arc::new(Exchange::new(definition)));
        }
        if change.deleted {
            exchanges.remove(&change.name);
        } else if let Some(exchange) = exchanges.get_mut(&change.name) {
            Arc::make_mut(exchange).change(&change.added, &change.removed);
        }
    }

    /// A topic's bindings go with it.
    pub(super) fn unbind_topic(&mut self, topic: u64) {
        for exchange in Arc::make_mut(&mut self.exchanges).values_mut() {
            if exchange.binds(topic) {
                Arc::make_mut(exchange).drop_topic(topic);
            }
        }
    }

    /// What makes the exchanges out of none.
    pub(super) fn saved_exchanges(&self) -> Vec<ExchangeChange> {
        let saved = self.exchanges().map(|exchange| ExchangeChange {
            name: exchange.name().to_owned(),
            created: Some(exchange.definition.clone()),
            added: exchange.bindings(0).collect(),
            ..ExchangeChange::default()
        });
        saved.collect()
    }
}

fn rebinding(name: String, added: Vec<Binding>, removed: Vec<Binding>) -> CatalogChange {
    if added.is_empty() && removed.is_empty() {
        return CatalogChange::default();
    }
    change_of(ExchangeChange {
        name,
        added,
        removed,
        ..ExchangeChange::default()
    })
}

fn change_of(change: ExchangeChange) -> CatalogChange {
    CatalogChange {
        exchanges: vec![change],
        ..CatalogChange::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stored::Topic;

    #[test]
    fn a_saved_catalog_keeps_its_bindings_and_reuses_no_id() {
        let mut catalog = Catalog::default();
        catalog.apply(CatalogChange::of_topic(Topic {
            id: 1,
            name: "t".into(),
            ..Topic::default()
        }));
        let create = v1::CreateExchangeRequest {
            name: "x".into(),
            r#type: ExchangeType::Direct.into(),
            ..Default::default()
        };
        catalog.apply(catalog.create_exchange(create.clone()).unwrap());
        let binding = |key: &str| v1::Binding {
            topic: "t".into(),
            routing_key: Some(key.into()),
            ..Default::default()
        };
        let bind = v1::BindRequest {
            exchange: "x".into(),
            bindings: ["a", "", "a"].map(binding).to_vec(),
        };
        catalog.apply(catalog.bind(bind.clone()).unwrap());

        let mut restored = Catalog::restore(catalog.save()).unwrap();
        assert_eq!(restored.exchanges, catalog.exchanges);
        assert!(restored.bind(bind).unwrap().is_empty());
        let first = restored.exchanges["x"].describe();
        assert_eq!(first.bindings, 2);
        restored.apply(restored.delete_exchange(first.id));
        restored.apply(restored.create_exchange(create).unwrap());
        assert!(restored.exchanges["x"].definition.id > first.id);
    }
}
