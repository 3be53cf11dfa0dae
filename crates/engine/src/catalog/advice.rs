//! What a caller is told of a topic or an exchange that does not exist.

use stratalog_api::Error;
use stratalog_api::v1::{self, ErrorReason};

use super::Catalog;

/// Whether the caller may know of a name.
type Sees<'a> = &'a dyn Fn(&str) -> bool;

const NO_TOPIC: &str = "there is no topic ";
const NO_EXCHANGE: &str = "there is no exchange ";

impl Catalog {
    pub(super) fn no_topic(&self, name: &str, sees: Sees) -> Error {
        let advice = match nearest_name(name, self.names.keys(), sees) {
            _ if self.exchange(name).is_some() => {
                "there is an exchange of that name: publish to it".into()
            }
            Some(nearest) => format!("did you mean {nearest}?"),
            None => format!("create it with `stratalog topic create {name}`"),
        };
        let message = format!("{NO_TOPIC}{name}; {advice}");
        Error::new(ErrorReason::TopicNotFound, message)
    }

    pub(super) fn no_exchange(&self, name: &str, sees: Sees) -> Error {
        let advice = match nearest_name(name, self.exchanges.keys(), sees) {
            _ if self.topic(name).is_some() => {
                "there is a topic of that name: produce to it".into()
            }
            Some(nearest) => format!("did you mean {nearest}?"),
            None => format!("create it with `stratalog exchange create {name} --type TYPE`"),
        };
        let message = format!("{NO_EXCHANGE}{name}; {advice}");
        Error::new(ErrorReason::ExchangeNotFound, message)
    }

    /// `error`, which any node may have made, with the advice of a catalog that holds only what the
    /// caller sees. Merely dropping a suggestion would still tell that there was one.
    pub fn advise_within(&self, error: Error, sees: Sees) -> Error {
        let (lead, advise): (_, fn(&Catalog, &str, Sees) -> Error) = match error.reason() {
            ErrorReason::TopicNotFound => (NO_TOPIC, Catalog::no_topic),
            ErrorReason::ExchangeNotFound => (NO_EXCHANGE, Catalog::no_exchange),
            _ => return error,
        };
        let Some((context, rest)) = error.message().split_once(lead) else {
            return error;
        };
        let name = rest.split(';').next().unwrap_or_default();
        let message = format!("{context}{}", advise(self, name, sees));
        Error::from(v1::Error {
            message,
            ..error.into()
        })
    }
}

fn nearest_name<'a>(
    name: &str,
    known: impl Iterator<Item = &'a String>,
    sees: Sees,
) -> Option<&'a String> {
    let distance =
        |known: &&String| strsim::damerau_levenshtein(&name.to_lowercase(), &known.to_lowercase());
    let tolerance = (name.len() / 3).clamp(1, 4);
    let similar = |known: &&String| known.len().abs_diff(name.len()) <= tolerance && sees(known);
    let nearest = known.filter(similar).min_by_key(distance);
    nearest.filter(|nearest| distance(nearest) <= tolerance)
}
