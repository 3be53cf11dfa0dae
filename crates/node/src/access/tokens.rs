//! Creating, listing and revoking tokens. A secret never leaves the node that makes it, but for its reply.

use prost::Message;
use stratalog_api::{Error, limits, v1};
use stratalog_engine::stored::Token;
use stratalog_engine::stored::catalog_request::Kind;

use super::{TokenHash, new_secret};
use crate::{Node, deadline};

impl Node {
    pub(super) async fn create_token(
        &self,
        request: v1::CreateTokenRequest,
    ) -> Result<v1::CreateTokenResponse, Error> {
        let secret = new_secret();
        let token = Token {
            name: request.name,
            hash: TokenHash::of(secret.as_bytes()).as_ref().to_vec().into(),
            grants: request.grants,
            created_ms: self.now_ms(),
            configured: false,
        };
        let described = token.describe();
        let added = self.change_catalog(Kind::AddToken(token)).await;
        // Another try would make another secret, and find this token in the way.
        added.map_err(Error::not_retry_safe_if_applied)?;
        tracing::info!("token {} is created", described.name);
        let token = Some(described);
        Ok(v1::CreateTokenResponse { token, secret })
    }

    pub(super) async fn list_tokens(
        &self,
        request: v1::ListTokensRequest,
    ) -> Result<v1::ListTokensResponse, Error> {
        let catalog = self.listed_catalog().await?;
        let (mut page, mut bytes) = (v1::ListTokensResponse::default(), 0);
        for token in catalog.tokens_after(&request.page_token) {
            bytes += token.encoded_len();
            page.tokens.push(token.describe());
            if bytes > limits::REPLY_BYTES {
                page.next_page_token.clone_from(&token.name);
                break;
            }
        }
        Ok(page)
    }

    pub(super) async fn revoke_token(
        &self,
        request: v1::RevokeTokenRequest,
    ) -> Result<v1::RevokeTokenResponse, Error> {
        let before = self.fresh_catalog().await?;
        let revoke = Kind::RevokeToken(before.require_token(&request.name)?.hash.clone());
        let catalog = self.ask_catalog(Some(revoke), deadline()).await?;
        tracing::info!("token {} is revoked", request.name);
        let unconfirmed_nodes = self.spread(&catalog).await;
        Ok(v1::RevokeTokenResponse { unconfirmed_nodes })
    }
}
