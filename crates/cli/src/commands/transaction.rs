//! `stratalog transaction`: shows undecided transactions, and decides them.

use anyhow::Result;
use serde_json::json;
use stratalog_api::v1;

use crate::context::Context;
use crate::output::{self, Table};
use crate::parse;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(alias = "ls")]
    List(List),
    /// Publish a transaction's records
    Commit {
        /// The transaction's id, as `transaction list` shows it
        id: String,
    },
    /// Discard a transaction's records
    Rollback {
        /// The transaction's id, as `transaction list` shows it
        id: String,
    },
}

/// List the undecided transactions, the oldest first
#[derive(clap::Args)]
pub struct List {
    /// Only those of this producer group
    #[arg(short, long, value_parser = parse::not_empty)]
    group: Option<String>,

    /// Only those that the broker has stopped asking about
    #[arg(long)]
    stuck: bool,
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let (id, outcome, message) = match command {
        Command::List(args) => return list(args, &client, context).await,
        Command::Commit { id } => {
            client.commit(&id).await?;
            (id, "committed", "is committed")
        }
        Command::Rollback { id } if client.rollback(&id).await? => {
            (id, "rolled_back", "is rolled back")
        }
        Command::Rollback { id } => (id, "not_open", "was not open; it counts as rolled back"),
    };
    context.report(
        json!({ "transaction_id": id, "outcome": outcome }),
        format!("transaction {id} {message}"),
    )
}

async fn list(args: List, client: &stratalog_client::Client, context: &Context) -> Result<()> {
    let mut request = v1::ListTransactionsRequest {
        producer_group: args.group.unwrap_or_default(),
        stuck_only: args.stuck,
        ..Default::default()
    };
    let mut open = Vec::new();
    loop {
        let page = client.list_transactions(request.clone()).await?;
        open.extend(page.transactions);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    if open.is_empty() {
        let state = if args.stuck { "stuck" } else { "open" };
        return context.report(json!([]), format!("no transactions are {state}"));
    }
    open.sort_by_key(|open| open.prepare_time_ms);
    let mut table = Table::new(["ID", "GROUP", "PREPARED", "RECORDS", "CHECKS", "STATE"]);
    let mut transactions = Vec::new();
    for open in open {
        let (prepared, state) = (
            output::time(open.prepare_time_ms),
            if open.stuck { "stuck" } else { "open" },
        );
        table.row([
            &open.transaction_id,
            &open.producer_group,
            &prepared,
            &open.record_count,
            &open.checks,
            &state,
        ]);
        transactions.push(json!({
            "transaction_id": open.transaction_id,
            "producer_group": open.producer_group,
            "prepare_time_ms": open.prepare_time_ms,
            "records": open.record_count,
            "checks": open.checks,
            "stuck": open.stuck,
        }));
    }
    context.print(transactions.into(), table)
}
