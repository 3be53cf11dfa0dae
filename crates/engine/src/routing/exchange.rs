//! An exchange as the catalog holds it: its settings, its bindings, and which bindings it takes.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use bytes::Bytes;
use prost::Message;
use stratalog_api::v1::{self, ErrorReason, ExchangeType, HeaderMatch};
use stratalog_api::{Batch, Error, RecordView, limits};

use super::headers::check_headers;
use super::patterns::{check_length, check_pattern};
use super::router::{Routed, Router};
use crate::stored::{Binding, ExchangeDefinition};

#[derive(Debug)]
pub struct Exchange {
    pub definition: ExchangeDefinition,
    /// Each by its topic and its encoding, which is the same for bindings that mean the same.
    bindings: BTreeSet<(u64, Bytes)>,
    /// Built by the first record that needs it, so a run of changes costs one build.
    router: OnceLock<Router>,
}

impl Clone for Exchange {
    fn clone(&self) -> Self {
        Exchange {
            bindings: self.bindings.clone(),
            ..Exchange::new(self.definition.clone())
        }
    }
}

impl PartialEq for Exchange {
    fn eq(&self, other: &Self) -> bool {
        (&self.definition, &self.bindings) == (&other.definition, &other.bindings)
    }
}

fn entry_of(binding: &Binding) -> (u64, Bytes) {
    (binding.topic, binding.encode_to_vec().into())
}

impl Exchange {
    pub fn new(definition: ExchangeDefinition) -> Exchange {
        Exchange {
            definition,
            bindings: BTreeSet::new(),
            router: OnceLock::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub fn binding_count(&self) -> usize {
        self.bindings.len()
    }

    /// By topic, after the first `skip`.
    pub fn bindings(&self, skip: usize) -> impl Iterator<Item = Binding> {
        let decode = |(_, encoded): &(u64, Bytes)| Binding::decode(encoded.clone());
        let bindings = self.bindings.iter().skip(skip).map(decode);
        bindings.map(|binding| binding.expect("it was encoded here"))
    }

    pub fn has(&self, binding: &Binding) -> bool {
        self.bindings.contains(&entry_of(binding))
    }

    pub fn binds(&self, topic: u64) -> bool {
        let first = self.bindings.range((topic, Bytes::new())..).next();
        first.is_some_and(|(bound, _)| *bound == topic)
    }

    pub fn change(&mut self, added: &[Binding], removed: &[Binding]) {
        self.bindings.extend(added.iter().map(entry_of));
        for binding in removed {
            self.bindings.remove(&entry_of(binding));
        }
        self.router = OnceLock::new();
    }

    pub fn drop_topic(&mut self, topic: u64) {
        self.bindings.retain(|(bound, _)| *bound != topic);
        self.router = OnceLock::new();
    }

    /// The exchange as users see it.
    pub fn describe(&self) -> v1::Exchange {
        v1::Exchange {
            name: self.definition.name.clone(),
            id: self.definition.id,
            r#type: self.definition.r#type,
            bindings: self.bindings.len() as u32,
        }
    }

    /// Checks that a binding suits this exchange, and gives it the one form that its meaning has.
    pub fn binding_to(&self, topic: u64, asked: &v1::Binding) -> Result<Binding, Error> {
        use ExchangeType::{Direct, Fanout, Headers, Topic};
        check_headers(&asked.headers, asked.header_match)?;
        let (kind, key) = (self.definition.r#type(), asked.routing_key.as_deref());
        let has_headers = !asked.headers.is_empty();
        let fault = match (kind, key) {
            (Headers, _) if !has_headers => Some("needs at least one header"),
            (Fanout | Headers, Some(key)) if !key.is_empty() => Some("takes no routing key"),
            (Direct | Topic | Fanout, _) if has_headers || asked.header_match != 0 => {
                Some("takes no headers to match")
            }
            (Direct, None) => Some("needs a routing key"),
            (Topic, None) => Some("needs a pattern as its routing key, such as orders.* or #"),
            (Topic, Some(pattern)) => check_pattern(pattern).map(|()| None)?,
            (Direct, Some(key)) => check_length("the routing key", key).map(|()| None)?,
            _ => None,
        };
        if let Some(fault) = fault {
            let (name, kind) = (self.name(), kind.name());
            let message = format!("{name} is a {kind} exchange, so a binding {fault}");
            return Err(Error::new(ErrorReason::InvalidArgument, message));
        }
        let mut headers = asked.headers.clone();
        headers.sort_unstable_by(|a, b| (&a.name, &a.value).cmp(&(&b.name, &b.value)));
        headers.dedup();
        let header_match = match asked.header_match() {
            HeaderMatch::Any if headers.len() > 1 => HeaderMatch::Any,
            _ if has_headers => HeaderMatch::All,
            _ => HeaderMatch::Unspecified,
        };
        Ok(Binding {
            topic,
            routing_key: (asked.routing_key.clone()).filter(|_| matches!(kind, Direct | Topic)),
            headers,
            header_match: header_match.into(),
        })
    }

    /// Where each record of `batch` goes: to a topic once, however many of its bindings match.
    pub fn route(&self, batch: &Batch) -> Result<Routed, Error> {
        let router = self
            .router
            .get_or_init(|| Router::new(self.definition.r#type(), self.bindings(0)));
        router.route(batch)
    }

    /// Says why `record` goes nowhere.
    pub fn unroutable(&self, record: RecordView<'_>) -> Error {
        let name = self.name();
        let message = match self.definition.r#type() {
            _ if self.bindings.is_empty() => format!(
                "exchange {name} has no bindings; add one with `stratalog exchange bind {name} TOPIC`"
            ),
            ExchangeType::Headers => {
                format!("no binding of exchange {name} matches the record's headers")
            }
            _ => {
                let key = record.routing_key();
                let key = &key[..key.floor_char_boundary(limits::ROUTING_KEY_BYTES)];
                format!("no binding of exchange {name} matches the routing key {key:?}")
            }
        };
        Error::new(ErrorReason::Unroutable, message)
    }
}
