//! Sending one record, to a topic or an exchange.

use serde::Deserialize;
use serde_json::json;
use stratalog_client::v1::record_service_client::RecordServiceClient;
use stratalog_client::{Batch, v1};

use super::{Answer, Call, invalid};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Outgoing {
    topic: String,
    exchange: String,
    key: Option<String>,
    value: String,
    headers: Vec<(String, String)>,
    id: String,
    routing_key: String,
    partition: Option<u32>,
    delay: Option<u64>,
}

pub(super) async fn send(call: Call, ask: Outgoing) -> Answer {
    if ask.headers.iter().any(|(name, _)| name.is_empty()) {
        return Err(invalid("a header needs a name"));
    }
    let header = |(name, value): (String, String)| v1::Header {
        name,
        value: value.into(),
    };
    let record = v1::Record {
        key: ask.key.map(Into::into),
        value: ask.value.into(),
        headers: ask.headers.into_iter().map(header).collect(),
        id: ask.id,
        routing_key: ask.routing_key,
        ..Default::default()
    };
    let request = v1::ProduceRequest {
        topic: ask.topic,
        exchange: ask.exchange,
        batch: Batch::from_records(&[record]).into_field(),
        partition: ask.partition,
        delay_ms: ask.delay,
        // So that trying again through a failover stores it once.
        producer_id: uuid::Uuid::new_v4().simple().to_string(),
        ..Default::default()
    };
    let produce = |channel| {
        let request = request.clone();
        async move { RecordServiceClient::new(channel).produce(request).await }
    };
    let produced = call.client.call(produce).await?;
    let stored = produced.placements.first().map(|placed| {
        json!({"partition": placed.partition, "offset": placed.base_offset, "same_id": placed.same_id})
    });
    Ok(json!({"stored": stored, "due": produced.due_time_ms}))
}
