//! `stratalog request`: sends one record, and prints its reply.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context as _, Result, ensure};
use stratalog_api::limits::RECORD_BYTES;
use stratalog_api::{NewRecord, v1};

use crate::context::Context;
use crate::output::{self, Format};
use crate::{parse, record_json};

/// Send a record, and print the reply that a consumer gives
///
/// The request expires after --timeout, so that nobody works on it once its caller has gone.
#[derive(clap::Args)]
pub struct Args {
    /// The topic that the workers consume
    topic: String,

    /// The request's value. Without it, all of standard input is
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,

    /// The key
    #[arg(short, long)]
    key: Option<OsString>,

    /// A header; repeat the flag for more
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse::header)]
    headers: Vec<v1::Header>,

    /// An id to `find` it by
    #[arg(long, value_parser = parse::not_empty)]
    id: Option<String>,

    /// What group filters match against
    #[arg(short, long, value_name = "KEY")]
    routing_key: Option<String>,
}

fn standard_input() -> Result<Vec<u8>> {
    if io::stdin().is_terminal() {
        output::note("All that you type is the request. Ctrl-D ends.");
    }
    let mut value = Vec::new();
    let mut input = io::stdin().take(RECORD_BYTES as u64 + 1);
    input
        .read_to_end(&mut value)
        .context("cannot read standard input")?;
    ensure!(
        value.len() <= RECORD_BYTES,
        "the input is over {} MiB, the limit for a record",
        RECORD_BYTES >> 20
    );
    Ok(value)
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let value = match args.value {
        Some(value) => value.into_vec(),
        None => tokio::task::spawn_blocking(standard_input).await??,
    };
    let record = NewRecord {
        key: args.key.as_deref().map(OsStrExt::as_bytes),
        headers: &args.headers,
        id: args.id.as_deref().unwrap_or_default(),
        routing_key: args.routing_key.as_deref().unwrap_or_default(),
        ..NewRecord::new(&value)
    };
    let request = client.request(&args.topic, record, context.timeout());
    let v1::RequestResponse { value, headers } =
        output::waiting("waiting for the reply", request).await?;
    if context.output == Format::Json {
        let reply = v1::Record {
            value,
            headers,
            ..Default::default()
        };
        return output::json(&record_json::content(reply));
    }
    if io::stdout().is_terminal() {
        return output::text(String::from_utf8_lossy(&value));
    }
    output::write(&value)
}
