//! Adding, revoking and finding tokens. The catalog holds a hash of each secret, and never the secret.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Error, check_name, limits};

use super::{Catalog, not_now};
use crate::access::check_grants;
use crate::stored::{CatalogChange, Token};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Tokens {
    by_name: BTreeMap<String, Arc<Token>>,
    by_hash: BTreeMap<Bytes, Arc<Token>>,
    /// The hashes of revoked tokens that came from a node's settings, which may still give them.
    revoked: BTreeSet<Bytes>,
}

impl Catalog {
    /// Once true it stays so, since the last operator's token cannot be revoked.
    pub fn has_tokens(&self) -> bool {
        !self.tokens.by_name.is_empty()
    }

    /// By name, from the first after `name`.
    pub fn tokens_after(&self, name: &str) -> impl Iterator<Item = &Arc<Token>> {
        let after = (Bound::Excluded(name), Bound::Unbounded);
        let tokens = self.tokens.by_name.range::<str, _>(after);
        tokens.map(|(_, token)| token)
    }

    pub fn token_with_hash(&self, hash: &[u8]) -> Option<&Arc<Token>> {
        self.tokens.by_hash.get(hash)
    }

    /// Whether the admin token of a node's settings was revoked.
    pub fn was_revoked(&self, hash: &[u8]) -> bool {
        self.tokens.revoked.contains(hash)
    }

    pub fn require_token(&self, name: &str) -> Result<&Arc<Token>, Error> {
        check_name("token", name)?;
        self.tokens.by_name.get(name).ok_or_else(|| {
            let message = format!("there is no token {name}; see `stratalog token list`");
            Error::new(ErrorReason::TokenNotFound, message)
        })
    }

    pub(super) fn add_token(&self, mut token: Token) -> Result<CatalogChange, Error> {
        check_name("token", &token.name)?;
        check_grants(&token.grants)?;
        if self.token_with_hash(&token.hash).is_some() || self.was_revoked(&token.hash) {
            return Ok(CatalogChange::default());
        }
        let is_taken = |name: &String| self.tokens.by_name.contains_key(name);
        if token.configured {
            // It is how an operator gets back in, so nothing stands in its way.
            let numbered = (2..).map(|number| format!("{}-{number}", token.name));
            let mut names = [token.name.clone()].into_iter().chain(numbered);
            token.name = names.find(|name| !is_taken(name)).unwrap_or_default();
        } else if !self.has_tokens() {
            return Err(not_now(
                "this cluster does not use tokens: run `stratalog security init`, and start its nodes as that says",
            ));
        } else if is_taken(&token.name) {
            let message = format!(
                "token {} already exists; revoke it, or take another name",
                token.name
            );
            return Err(Error::new(ErrorReason::TokenExists, message));
        } else if self.tokens.by_name.len() >= limits::TOKENS {
            let message = format!("a cluster has at most {} tokens", limits::TOKENS);
            return Err(Error::new(ErrorReason::LimitExceeded, message));
        }
        Ok(CatalogChange {
            tokens: vec![token],
            ..CatalogChange::default()
        })
    }

    pub(super) fn revoke_token(&self, hash: Bytes) -> Result<CatalogChange, Error> {
        let Some(token) = self.token_with_hash(&hash) else {
            return Ok(CatalogChange::default());
        };
        let mut others = self.tokens_after("").filter(|other| other.hash != hash);
        if !others.any(|other| other.is_operator()) {
            return Err(not_now(format!(
                "{} is the last token with admin on *; first create another, with \
                 `stratalog token create NAME --admin '*'`",
                token.name
            )));
        }
        Ok(CatalogChange {
            revoked_tokens: vec![hash],
            ..CatalogChange::default()
        })
    }

    pub(super) fn change_tokens(&mut self, added: Vec<Token>, revoked: Vec<Bytes>) {
        for mut token in added {
            let tokens = Arc::make_mut(&mut self.tokens);
            // A slice would keep the whole entry or snapshot in memory.
            token.hash = Bytes::copy_from_slice(&token.hash);
            let token = Arc::new(token);
            tokens.by_hash.insert(token.hash.clone(), token.clone());
            tokens.by_name.insert(token.name.clone(), token);
        }
        for hash in revoked {
            let tokens = Arc::make_mut(&mut self.tokens);
            let token = tokens.by_hash.remove(&hash);
            let token = token.and_then(|token| tokens.by_name.remove(&token.name));
            // A saved catalog has only the hash.
            if token.is_none_or(|token| token.configured) {
                tokens.revoked.insert(Bytes::copy_from_slice(&hash));
            }
        }
    }

    pub(super) fn saved_tokens(&self) -> (Vec<Token>, Vec<Bytes>) {
        let tokens = self.tokens_after("").map(|token| Token::clone(token));
        let revoked = self.tokens.revoked.iter().cloned();
        (tokens.collect(), revoked.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revoked_admin_token_stays_revoked_while_settings_give_it() {
        let mut catalog = Catalog::default();
        for hash in [b"old", b"new"] {
            catalog.apply(catalog.add_token(Token::configured(hash, 0)).unwrap());
        }
        catalog.apply(catalog.revoke_token("old".into()).unwrap());
        let restored = Catalog::restore(catalog.save()).unwrap();
        assert_eq!(restored, catalog);
        let again = restored.add_token(Token::configured(b"old", 0));
        assert!(again.unwrap().is_empty());
        let last = restored.revoke_token("new".into()).unwrap_err();
        assert!(last.message().starts_with("admin-2 is the last"), "{last}");
    }
}
