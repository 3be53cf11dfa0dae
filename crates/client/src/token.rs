//! A token's secret, and the calls about tokens.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use stratalog_api::Error;
use stratalog_api::v1::token_service_client::TokenServiceClient;
use stratalog_api::v1::{self, ErrorReason};
use tonic::codegen::http::HeaderValue;

use crate::Client;
use crate::client::stub_call;

/// The secret that a client shows with each call. It never prints, and no error quotes it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Token(HeaderValue);

impl Token {
    /// Reads a file that holds a secret and nothing else.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Token, Error> {
        let path = path.as_ref();
        let text = std::fs::read(path).map_err(|cause| {
            // A secret that was given for the file's name must not be printed as one.
            let name = match path.to_string_lossy() {
                name if name.starts_with("slt_") => "the token's file".into(),
                name => name,
            };
            Error::new(
                ErrorReason::InvalidArgument,
                format!("cannot read {name}: {cause}"),
            )
        })?;
        let token = String::from_utf8_lossy(&text).parse();
        token.map_err(|error: Error| error.with_context(path.display()))
    }

    pub(crate) fn authorization(&self) -> HeaderValue {
        self.0.clone()
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Token, Error> {
        let secret = text.trim_start_matches('\u{feff}').trim();
        let is_word = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
        let header = HeaderValue::try_from(format!("Bearer {secret}")).ok();
        let Some(mut header) = header.filter(|_| is_word) else {
            let message = "expected a token's secret: one word of ASCII, which starts with slt_";
            return Err(Error::new(ErrorReason::InvalidArgument, message));
        };
        header.set_sensitive(true);
        Ok(Token(header))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Token(..)")
    }
}

impl Client {
    /// Creates a token. The reply has its secret, which nothing can show again.
    pub async fn create_token(
        &self,
        request: v1::CreateTokenRequest,
    ) -> Result<v1::CreateTokenResponse, Error> {
        self.call_at_most_once(stub_call!(TokenServiceClient, create_token, request))
            .await
    }

    /// Every token, by name.
    pub async fn list_tokens(&self) -> Result<Vec<v1::Token>, Error> {
        let (mut request, mut tokens) = (v1::ListTokensRequest::default(), Vec::new());
        loop {
            let list = stub_call!(TokenServiceClient, list_tokens, request);
            let page = self.call(list).await?;
            tokens.extend(page.tokens);
            if page.next_page_token.is_empty() {
                return Ok(tokens);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Revokes a token, and returns the nodes that have yet to confirm it.
    pub async fn revoke_token(&self, name: &str) -> Result<Vec<u32>, Error> {
        let request = v1::RevokeTokenRequest { name: name.into() };
        let revoke = stub_call!(TokenServiceClient, revoke_token, request);
        Ok(self.call_at_most_once(revoke).await?.unconfirmed_nodes)
    }

    /// This client's own token; none on a cluster without tokens.
    pub async fn describe_caller(&self) -> Result<Option<v1::Token>, Error> {
        let request = v1::DescribeCallerRequest {};
        let describe = stub_call!(TokenServiceClient, describe_caller, request);
        Ok(self.call(describe).await?.token)
    }
}
