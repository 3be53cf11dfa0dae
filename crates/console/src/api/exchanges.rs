//! Exchanges and their bindings.

use serde_json::{Value, json};
use stratalog_client::v1::{self, HeaderMatch};

use super::content::{self, PREVIEW_BYTES};
use super::{Answer, Call, Named, Nothing};

pub(super) async fn list(call: Call, _: Nothing) -> Answer {
    let exchanges = call.client.list_exchanges().await?;
    Ok(json!({"exchanges": exchanges.iter().map(settings).collect::<Value>()}))
}

pub(super) async fn describe(call: Call, ask: Named) -> Answer {
    let (exchange, bindings) = call.client.describe_exchange(&ask.name).await?;
    let row = |binding: &v1::Binding| {
        json!({
            "topic": binding.topic,
            "routing_key": binding.routing_key,
            "headers": content::headers(&binding.headers, PREVIEW_BYTES),
            "any": binding.header_match() == HeaderMatch::Any,
        })
    };
    let mut answer = settings(&exchange);
    answer["binding_rows"] = bindings.iter().map(row).collect();
    Ok(answer)
}

fn settings(exchange: &v1::Exchange) -> Value {
    json!({
        "name": exchange.name,
        "type": exchange.r#type().name(),
        "bindings": exchange.bindings,
    })
}
