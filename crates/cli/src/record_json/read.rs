//! Reads a record from a line of JSON, borrowing from the line whatever has no escapes.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny};
use serde_json::value::RawValue;
use stratalog_api::NewRecord;
use stratalog_api::v1::Header;

use crate::parse;

/// The record on one line.
pub struct Line<'a> {
    key: Option<Cow<'a, [u8]>>,
    value: Cow<'a, [u8]>,
    headers: Vec<Header>,
    timestamp_ms: Option<i64>,
    id: Option<Text<'a>>,
    routing_key: Option<Text<'a>>,
    ttl_ms: Option<u64>,
    /// The partition that the line names.
    pub partition: Option<u32>,
    /// The line has an offset, so its partition says where it was read rather than where it must go.
    pub is_copy: bool,
}

impl<'a> Line<'a> {
    /// Reads a line whose record also gets the `shared` headers, before its own.
    pub fn parse(line: &'a [u8], shared: &[Header]) -> Result<Self> {
        let line = str::from_utf8(line).context("JSON must be UTF-8")?;
        ensure!(
            line.trim_start().starts_with('{'),
            r#"expected one object on each line, such as {{"key": "k", "value": "v"}}"#
        );
        let fields: Fields = serde_json::from_str(line).map_err(|error| {
            // Its own position would call every line the first.
            let message = error.to_string();
            let cause = message
                .rsplit_once(" at line ")
                .map_or(&*message, |split| split.0);
            anyhow!("column {}: {cause}", error.column())
        })?;
        let mut headers = fields.headers.unwrap_or_default().0;
        headers.splice(..0, shared.iter().cloned());
        Ok(Self {
            key: bytes("key", fields.key, fields.key_base64)?,
            value: bytes("value", fields.value, fields.value_base64)?
                .context(r#"there is no "value" (an empty one is "")"#)?,
            headers,
            timestamp_ms: fields.timestamp.map(timestamp_ms).transpose()?,
            id: fields.id,
            routing_key: fields.routing_key,
            ttl_ms: fields.ttl_ms,
            partition: fields.partition,
            is_copy: fields.offset.is_some(),
        })
    }

    /// The record, with `defaults` for the fields that the line leaves out.
    pub fn record<'b>(&'b self, defaults: &NewRecord<'b>) -> NewRecord<'b> {
        let text = |text: &'b Option<Text<'a>>| text.as_ref().map(|text| &*text.0);
        NewRecord {
            key: self.key.as_deref().or(defaults.key),
            value: &self.value,
            headers: &self.headers,
            timestamp_ms: self.timestamp_ms.or(defaults.timestamp_ms),
            id: text(&self.id).unwrap_or(defaults.id),
            routing_key: text(&self.routing_key).unwrap_or(defaults.routing_key),
            ttl_ms: self.ttl_ms.or(defaults.ttl_ms),
        }
    }
}

// A field that is not known is more likely a misspelt one, or data outside "value", than noise.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
struct Fields<'a> {
    value: Option<Text<'a>>,
    value_base64: Option<Text<'a>>,
    key: Option<Text<'a>>,
    key_base64: Option<Text<'a>>,
    headers: Option<Headers>,
    #[serde(alias = "timestamp_ms")]
    timestamp: Option<Text<'a>>,
    id: Option<Text<'a>>,
    routing_key: Option<Text<'a>>,
    ttl_ms: Option<u64>,
    partition: Option<u32>,
    offset: Option<IgnoredAny>,
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    #[serde(default, rename = "append_time")]
    _append_time: IgnoredAny,
    #[serde(default, rename = "attempt")]
    _attempt: IgnoredAny,
}

/// The content of a string, or any other JSON value as it was written.
struct Text<'a>(Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(deserializer)?.get();
        let quoted = raw
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        Ok(Self(match quoted {
            None => raw.into(),
            Some(plain) if !plain.contains('\\') => plain.into(),
            Some(_) => Cow::Owned(serde_json::from_str(raw).map_err(de::Error::custom)?),
        }))
    }
}

fn bytes<'a>(
    name: &str,
    text: Option<Text<'a>>,
    base64: Option<Text<'_>>,
) -> Result<Option<Cow<'a, [u8]>>> {
    Ok(match (text, base64) {
        (Some(_), Some(_)) => bail!("give {name} or {name}_base64, not both"),
        (Some(Text(Cow::Borrowed(text))), None) => Some(text.as_bytes().into()),
        (Some(Text(Cow::Owned(text))), None) => Some(text.into_bytes().into()),
        (None, Some(Text(encoded))) => {
            let decoded = BASE64_STANDARD.decode(&*encoded);
            Some(
                decoded
                    .with_context(|| format!("{name}_base64 is not base64"))?
                    .into(),
            )
        }
        (None, None) => None,
    })
}

fn timestamp_ms(Text(text): Text<'_>) -> Result<i64> {
    text.parse().or_else(|_| {
        let time =
            parse::time_ms(&text).context("timestamp is neither Unix milliseconds nor a time");
        Ok(time?.try_into()?)
    })
}

/// An object of names and values, or a list of [`ListedHeader`]. Either keeps order and repeats.
#[derive(Default)]
struct Headers(Vec<Header>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
struct ListedHeader<'a> {
    name: String,
    value: Option<Text<'a>>,
    value_base64: Option<Text<'a>>,
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Headers {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(r#"headers such as {"name": "value"}"#)
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, Text(value))) = map.next_entry()? {
            let value = value.into_owned().into();
            self.0.push(Header { name, value });
        }
        Ok(self)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(header) = list.next_element::<ListedHeader>()? {
            let value = bytes("value", header.value, header.value_base64);
            self.0.push(Header {
                name: header.name,
                value: value
                    .map_err(de::Error::custom)?
                    .unwrap_or_default()
                    .into_owned()
                    .into(),
            });
        }
        Ok(self)
    }
}
