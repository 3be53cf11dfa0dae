//! What a token's grants allow.
//!
//! A grant gives a right on every name with a prefix, whatever it names: a topic, a group, an
//! exchange, a producer group or a transaction. The broker's own topics hold everybody's records, so
//! no grant covers them but an operator's: admin on `*`.

use std::sync::Arc;

use stratalog_api::v1::{self, ErrorReason, Grant, Right};
use stratalog_api::{Error, check_name, limits};

use crate::stored::Token;

/// The prefix of every name.
pub const EVERYTHING: &str = "*";

/// What one caller may do.
#[derive(Clone)]
pub struct Rights(Option<Arc<Token>>);

impl Rights {
    /// Everybody's, on a cluster without tokens.
    pub const UNCHECKED: Rights = Rights(None);

    pub fn of(token: Arc<Token>) -> Rights {
        Rights(Some(token))
    }

    pub fn token(&self) -> Option<&Token> {
        self.0.as_deref()
    }

    /// Whether nothing is refused or hidden.
    pub fn is_operator(&self) -> bool {
        self.token().is_none_or(Token::is_operator)
    }

    pub fn allows(&self, right: Right, name: &str) -> bool {
        let gives = |grant: &Grant| {
            [right, Right::Admin].contains(&grant.right())
                && (grant.prefix == EVERYTHING || name.starts_with(&grant.prefix))
        };
        match self.token() {
            None => true,
            Some(token) if name.starts_with("__") => token.is_operator(),
            Some(token) => token.grants.iter().any(gives),
        }
    }

    /// Whether it has any right on `name`, and so may know of it.
    pub fn sees(&self, name: &str) -> bool {
        self.allows(Right::Produce, name) || self.allows(Right::Consume, name)
    }

    /// `what` is the kind of thing that `name` names. The refusal does not depend on whether it exists.
    pub fn require(&self, right: Right, what: &str, name: &str) -> Result<(), Error> {
        match self.allows(right, name) {
            true => Ok(()),
            false => Err(self.lacks(right.name(), what, name)),
        }
    }

    pub fn require_sight(&self, what: &str, name: &str) -> Result<(), Error> {
        match self.sees(name) {
            true => Ok(()),
            false => Err(self.lacks("any right", what, name)),
        }
    }

    pub fn require_operator(&self) -> Result<(), Error> {
        match self.is_operator() {
            true => Ok(()),
            false => Err(self.refusal("admin on *, which this call needs")),
        }
    }

    fn lacks(&self, right: &str, what: &str, name: &str) -> Error {
        let name = &name[..name.floor_char_boundary(limits::NAME_BYTES)];
        self.refusal(&format!("{right} on the {what} {name:?}"))
    }

    /// `lacking` completes "the token does not have".
    pub fn refusal(&self, lacking: &str) -> Error {
        let name = self.token().map_or("", |token| &token.name);
        let message = format!(
            "token {name} does not have {lacking}; `stratalog token show` lists its grants"
        );
        Error::new(ErrorReason::PermissionDenied, message)
    }
}

impl Token {
    /// The admin token whose hash a node's settings give.
    pub fn configured(hash: &[u8], created_ms: u64) -> Token {
        Token {
            name: "admin".into(),
            hash: hash.to_vec().into(),
            grants: vec![Grant {
                right: Right::Admin.into(),
                prefix: EVERYTHING.into(),
            }],
            created_ms,
            configured: true,
        }
    }

    pub fn is_operator(&self) -> bool {
        let mut grants = self.grants.iter();
        grants.any(|grant| grant.right() == Right::Admin && grant.prefix == EVERYTHING)
    }

    /// As users see it.
    pub fn describe(&self) -> v1::Token {
        v1::Token {
            name: self.name.clone(),
            grants: self.grants.clone(),
            create_time_ms: self.created_ms,
        }
    }
}

pub(crate) fn check_grants(grants: &[Grant]) -> Result<(), Error> {
    let invalid = |message: &str| Err(Error::new(ErrorReason::InvalidArgument, message));
    if grants.is_empty() {
        return invalid("a token needs at least one grant");
    }
    if grants.len() > limits::GRANTS {
        let message = format!("a token has at most {} grants", limits::GRANTS);
        return Err(Error::new(ErrorReason::LimitExceeded, message));
    }
    for grant in grants {
        match (grant.right(), grant.prefix.as_str()) {
            (Right::Unspecified, _) => {
                return invalid("a grant needs a right: produce, consume or admin");
            }
            (_, "") => return invalid("a grant needs a prefix; * stands for every name"),
            (_, EVERYTHING) => {}
            (_, prefix) => check_name("start of a", prefix)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rights(right: Right, prefix: &str) -> Rights {
        let (right, prefix) = (right.into(), prefix.into());
        Rights::of(Arc::new(Token {
            grants: vec![Grant { right, prefix }],
            ..Token::default()
        }))
    }

    #[test]
    fn a_grant_gives_one_right_on_one_prefix() {
        let producer = rights(Right::Produce, "shop.");
        assert!(producer.allows(Right::Produce, "shop.orders"));
        for outside in ["shop", "Shop.orders", "my.shop.orders", "", "*"] {
            assert!(!producer.sees(outside), "{outside}");
        }
        assert!(!producer.allows(Right::Consume, "shop.orders"));
        assert!(!producer.allows(Right::Admin, "shop.orders"));
        let admin = rights(Right::Admin, "shop.");
        assert!(admin.allows(Right::Consume, "shop.orders") && !admin.is_operator());
    }

    #[test]
    fn only_an_operator_reaches_the_brokers_own_topics() {
        assert!(!rights(Right::Admin, "_").sees("__undeliverable"));
        assert!(!rights(Right::Consume, "*").sees("__undeliverable"));
        assert!(rights(Right::Admin, "*").sees("__undeliverable"));
    }
}
