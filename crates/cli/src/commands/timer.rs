//! `stratalog timer`: lists and cancels what `produce --delay` and `produce --at` stored.

use anyhow::{Result, bail};
use serde_json::json;
use stratalog_api::v1::{self, CancelOutcome};

use crate::context::Context;
use crate::output::{self, Format, Table};
use crate::parse;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(alias = "ls")]
    List(List),
    /// Cancel a pending timer. It exits with 0 only if the records will never enter the topic
    Cancel {
        /// The timer's topic
        topic: String,
        /// The timer's id, as `timer list` shows it
        id: String,
        /// The name is that of an exchange
        #[arg(short, long)]
        exchange: bool,
    },
}

/// List pending timers, the first to fall due first
#[derive(clap::Args)]
pub struct List {
    /// Only those of this topic
    #[arg(value_parser = parse::not_empty)]
    topic: Option<String>,

    /// The name is that of an exchange
    #[arg(short, long, requires = "topic")]
    exchange: bool,

    /// Only the one with this id
    #[arg(long, requires = "topic", value_parser = parse::not_empty)]
    id: Option<String>,

    /// Stop after this many
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1000, value_parser = parse::positive::<u32>)]
    limit: u32,
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::List(args) => list(args, context).await,
        Command::Cancel {
            topic,
            id,
            exchange,
        } => cancel(&topic, &id, exchange, context).await,
    }
}

async fn list(args: List, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let mut request = v1::ListTimersRequest {
        topic: (args.topic.clone())
            .filter(|_| !args.exchange)
            .unwrap_or_default(),
        exchange: args.topic.filter(|_| args.exchange).unwrap_or_default(),
        timer_id: args.id.unwrap_or_default(),
        page_size: args.limit,
        page_token: String::new(),
    };
    let mut table = Table::new(["TOPIC", "ID", "DUE", "RECORDS", "SIZE"]);
    let mut timers = Vec::new();
    loop {
        let page = output::waiting("listing timers", client.list_timers(request.clone())).await?;
        request.page_size -= page.timers.len() as u32;
        request.page_token = page.next_page_token;
        for timer in page.timers {
            let (due, size) = (
                output::time(timer.due_time_ms),
                output::size(timer.size_bytes),
            );
            let owner = match timer.exchange.as_str() {
                "" => timer.topic.clone(),
                exchange => format!("exchange:{exchange}"),
            };
            table.row([&owner, &timer.timer_id, &due, &timer.record_count, &size]);
            timers.push(json!({
                "topic": output::if_set(&timer.topic),
                "exchange": output::if_set(&timer.exchange),
                "timer_id": timer.timer_id,
                "due_time_ms": timer.due_time_ms,
                "records": timer.record_count,
                "size_bytes": timer.size_bytes,
            }));
        }
        if request.page_size == 0 || request.page_token.is_empty() {
            break;
        }
    }
    if timers.is_empty() {
        return context.report(json!([]), "no timers are pending");
    }
    context.print(timers.into(), table)?;
    if !request.page_token.is_empty() {
        output::note(format!("stopped after {}; -n shows more", args.limit));
    }
    Ok(())
}

async fn cancel(name: &str, id: &str, is_exchange: bool, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let (kind, outcome) = match is_exchange {
        true => ("exchange", client.cancel_exchange_timer(name, id).await?),
        false => ("topic", client.cancel_timer(name, id).await?),
    };
    let (outcome, failure) = match outcome {
        CancelOutcome::Cancelled => {
            return context.report(
                json!({ "outcome": "cancelled" }),
                format!("cancelled timer {id}"),
            );
        }
        CancelOutcome::AlreadyFired => (
            "already_fired",
            "has already fired: its records are in the topic",
        ),
        _ => (
            "not_found",
            "was not found: it was never set, or it ended over 15 minutes ago",
        ),
    };
    if context.output == Format::Json {
        output::json(&json!({ "outcome": outcome }))?;
    }
    bail!("timer {id:?} of {kind} {name} {failure}")
}
