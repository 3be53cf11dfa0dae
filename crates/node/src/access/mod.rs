//! Who is calling, and what they may do.
//!
//! A front end reaches the broker's operations only through a [`Caller`], and a request becomes an
//! operation only through a row in `operations`, which must say what it needs. The node that takes a
//! call judges it, before anything is forwarded: calls between nodes are trusted.

mod groups;
mod operations;
mod secret;
mod streams;
mod tokens;
mod writes;

use std::future::Future;
use std::sync::Arc;
use std::time::Instant;

use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use stratalog_engine::access::Rights;
use stratalog_engine::catalog::Catalog;
use stratalog_engine::stored::Token;

pub(crate) use secret::unguessable;
pub use secret::{TokenHash, new_secret};
pub use streams::ProduceStream;

use crate::Node;

/// A request that a [`Caller`] can make, and that is answered once.
pub trait Operation: operations::Guarded {}

impl<O: operations::Guarded> Operation for O {}

/// Whoever presented a token, or none. Each call is judged anew, so holding one grants nothing.
#[derive(Clone)]
pub struct Caller {
    node: Node,
    token: Option<TokenHash>,
}

/// The rights that one call was admitted with.
pub struct Permit<'a> {
    node: &'a Node,
    rights: Rights,
}

impl Node {
    /// `secret` is the token that came with a call.
    pub fn caller(&self, secret: Option<&[u8]>) -> Caller {
        Caller {
            node: self.clone(),
            token: secret.map(TokenHash::of),
        }
    }
}

impl Caller {
    /// Runs an operation, if the caller may, and answers with what the caller may see of its result.
    pub async fn call<O: Operation>(&self, request: O) -> Result<O::Response, Error> {
        let began = Instant::now();
        let outcome = self.judge_and_run(request).await;
        self.count_call(O::NAME, began, outcome.as_ref().err());
        outcome
    }

    /// Counts in the metrics a call that has just ended. [`Caller::call`] counts its own.
    pub fn count_call(&self, method: &'static str, began: Instant, failure: Option<&Error>) {
        self.node.count_call(method, began, failure);
    }

    async fn judge_and_run<O: Operation>(&self, mut request: O) -> Result<O::Response, Error> {
        let permit = match O::NEEDS_MAJORITY {
            true => self.permit().await?,
            false => self.permit_in(&self.node.catalog())?,
        };
        if permit.rights.token().is_some() {
            // Boxed, so that it adds nothing to the size of a call where there are no tokens.
            Box::pin(request.authorize(&permit)).await?;
        }
        let outcome = match O::WAITS {
            true => self.until_revoked(request.run(&permit)).await,
            false => request.run(&permit).await,
        };
        let mut response = outcome.map_err(|error| permit.censor(error))?;
        if !permit.rights.is_operator() {
            O::censor(&mut response, &permit.rights);
        }
        Ok(response)
    }

    /// Refuses a caller without a valid token, so that a front end need not read its request.
    pub fn authenticate(&self) -> Result<(), Error> {
        self.rights().map(drop)
    }

    /// This node's metrics, in Prometheus's text format. They name every topic and group.
    pub async fn metrics(&self) -> Result<String, Error> {
        self.rights()?.require_operator()?;
        Ok(self.node.scrape().await)
    }

    /// Resolves, with the refusal, once the caller's token no longer counts.
    pub async fn revoked(&self) -> Error {
        let mut changes = self.node.catalog_changes();
        loop {
            if let Err(refusal) = self.authenticate() {
                return refusal;
            }
            let _ = changes.changed().await;
        }
    }

    /// What `wait` brings may be from after a revocation, so the token is looked at then too.
    async fn until_revoked<T>(
        &self,
        wait: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            outcome = wait => self.authenticate().map_err(Error::outcome_unknown).and(outcome),
            refusal = self.revoked() => Err(refusal.outcome_unknown()),
        }
    }

    async fn permit(&self) -> Result<Permit<'_>, Error> {
        // A node that has just started may have missed a revocation.
        if !self.node.is_ready() {
            Box::pin(self.node.fresh_catalog()).await?;
        }
        self.permit_in(&self.node.catalog())
    }

    fn permit_in(&self, catalog: &Catalog) -> Result<Permit<'_>, Error> {
        Ok(Permit {
            node: &self.node,
            rights: self.rights_in(catalog)?,
        })
    }

    fn rights(&self) -> Result<Rights, Error> {
        self.rights_in(&self.node.catalog())
    }

    fn rights_in(&self, catalog: &Catalog) -> Result<Rights, Error> {
        let configured = self.node.admin_token;
        if configured.is_none() && !catalog.has_tokens() {
            return Ok(Rights::UNCHECKED);
        }
        let refuse = |message| Err(Error::new(ErrorReason::Unauthenticated, message));
        let Some(hash) = self.token else {
            return refuse(
                "this cluster needs a token: pass --token-file, or send the metadata `authorization: Bearer SECRET`",
            );
        };
        match catalog.token_with_hash(hash.as_ref()) {
            Some(token) => Ok(Rights::of(token.clone())),
            // The catalog has yet to take it in.
            None if configured == Some(hash) && !catalog.was_revoked(hash.as_ref()) => {
                Ok(Rights::of(Arc::new(Token::configured(hash.as_ref(), 0))))
            }
            None if !self.node.is_ready() => {
                let message = format!(
                    "node {} is starting, and does not know this token so far",
                    self.node.id
                );
                Err(Error::new(ErrorReason::Unavailable, message))
            }
            None => refuse("the token was revoked, or is not one of this cluster's"),
        }
    }
}

impl Permit<'_> {
    fn censor(&self, error: Error) -> Error {
        censor(self.node, &self.rights, error)
    }
}

/// `error`, without the names that the caller may not know of.
fn censor(node: &Node, rights: &Rights, error: Error) -> Error {
    match rights.is_operator() {
        true => error,
        false => (node.catalog()).advise_within(error, &|name| rights.sees(name)),
    }
}
