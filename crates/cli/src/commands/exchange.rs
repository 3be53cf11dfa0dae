//! `stratalog exchange`: creates, binds, shows and deletes exchanges.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use stratalog_api::v1;

use crate::context::Context;
use crate::output::{self, Table};
use crate::{escape, parse};

#[derive(clap::Subcommand)]
pub enum Command {
    Create(Create),
    /// Send some of an exchange's records to a topic
    Bind(Binding),
    /// Remove a binding, named as it was bound
    Unbind(Binding),
    /// List the exchanges
    #[command(alias = "ls")]
    List,
    /// Show an exchange's bindings
    Describe {
        /// The exchange
        name: String,
    },
    /// Delete an exchange and its bindings. Its topics stay
    Delete {
        /// The exchange
        name: String,
    },
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::Create(args) => create(args, context).await,
        Command::Bind(args) => bind(args, context).await,
        Command::Unbind(args) => unbind(args, context).await,
        Command::List => list(context).await,
        Command::Describe { name } => describe(&name, context).await,
        Command::Delete { name } => delete(&name, context).await,
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Type {
    /// By equal routing key
    Direct,
    /// Every record to every bound topic
    Fanout,
    /// By pattern: words between dots, where * is one word and # is zero or more
    Topic,
    /// By all or any of some headers
    Headers,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Match {
    All,
    Any,
}

impl Match {
    /// The API's number for `flag`.
    pub fn number(flag: Option<Self>) -> i32 {
        match flag {
            None => v1::HeaderMatch::Unspecified.into(),
            Some(Self::All) => v1::HeaderMatch::All.into(),
            Some(Self::Any) => v1::HeaderMatch::Any.into(),
        }
    }
}

/// Create an exchange
#[derive(clap::Args)]
pub struct Create {
    /// 1 to 249 of a-z A-Z 0-9 . _ -
    name: String,

    /// What it routes by
    #[arg(long = "type", short = 't', value_name = "TYPE", ignore_case = true)]
    kind: Type,

    /// Succeed, and change nothing, if the exchange exists and has this type
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
pub struct Binding {
    /// The exchange
    name: String,

    /// The topic that gets the records
    topic: String,

    /// For a direct exchange the routing key, and for a topic exchange the pattern
    #[arg(short, long, value_name = "PATTERN")]
    key: Option<String>,

    /// For a headers exchange: a header to match; repeat the flag for more
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse::header)]
    headers: Vec<v1::Header>,

    /// How many of the headers a record must have [default: all]
    #[arg(
        long = "match",
        value_name = "RULE",
        requires = "headers",
        ignore_case = true
    )]
    rule: Option<Match>,
}

impl Binding {
    fn into_parts(self) -> (String, v1::Binding) {
        let binding = v1::Binding {
            topic: self.topic,
            routing_key: self.key,
            headers: self.headers,
            header_match: Match::number(self.rule),
        };
        (self.name, binding)
    }
}

fn to_json(exchange: &v1::Exchange) -> Value {
    json!({
        "name": exchange.name,
        "id": exchange.id,
        "type": exchange.r#type().name(),
        "bindings": exchange.bindings,
    })
}

fn summary(exchange: &v1::Exchange) -> String {
    let bindings = output::count(exchange.bindings, "binding");
    format!(
        "exchange {}: {}, {bindings}",
        exchange.name,
        exchange.r#type().name()
    )
}

/// Headers to match and their rule, as `-H` and `--match` take them.
pub fn header_rule(
    headers: &[v1::Header],
    rule: v1::HeaderMatch,
) -> (Vec<String>, Option<&'static str>) {
    let pair = |header: &v1::Header| format!("{}={}", header.name, escape::text(&header.value));
    let rule = match rule {
        _ if headers.is_empty() => None,
        v1::HeaderMatch::Any => Some("any"),
        v1::HeaderMatch::All | v1::HeaderMatch::Unspecified => Some("all"),
    };
    (headers.iter().map(pair).collect(), rule)
}

async fn create(args: Create, context: &Context) -> Result<()> {
    let kind = match args.kind {
        Type::Direct => v1::ExchangeType::Direct,
        Type::Fanout => v1::ExchangeType::Fanout,
        Type::Topic => v1::ExchangeType::Topic,
        Type::Headers => v1::ExchangeType::Headers,
    };
    let request = v1::CreateExchangeRequest {
        name: args.name,
        r#type: kind.into(),
        if_not_exists: args.if_not_exists,
        ..Default::default()
    };
    let exchange = context.connect().await?.create_exchange(request).await?;
    let verb = output::created(args.if_not_exists);
    context.report(to_json(&exchange), format!("{verb} {}", summary(&exchange)))
}

async fn bind(args: Binding, context: &Context) -> Result<()> {
    let (name, binding) = args.into_parts();
    let topic = binding.topic.clone();
    let exchange = context.connect().await?.bind(&name, [binding]).await?;
    let message = format!("bound topic {topic} to {}", summary(&exchange));
    context.report(to_json(&exchange), message)
}

async fn unbind(args: Binding, context: &Context) -> Result<()> {
    let (name, binding) = args.into_parts();
    let topic = binding.topic.clone();
    if context.connect().await?.unbind(&name, [binding]).await? == 0 {
        bail!(
            "exchange {name} has no such binding; `stratalog exchange describe {name}` shows those it has"
        );
    }
    let message = format!("removed a binding of topic {topic} from exchange {name}");
    context.report(json!({ "removed": 1 }), message)
}

async fn list(context: &Context) -> Result<()> {
    let exchanges = context.connect().await?.list_exchanges().await?;
    let mut table = Table::new(["EXCHANGE", "TYPE", "BINDINGS"]);
    for exchange in &exchanges {
        table.row([
            &exchange.name,
            &exchange.r#type().name(),
            &exchange.bindings,
        ]);
    }
    context.print(exchanges.iter().map(to_json).collect(), table)
}

async fn describe(name: &str, context: &Context) -> Result<()> {
    let (exchange, mut bindings) = context.connect().await?.describe_exchange(name).await?;
    bindings.sort_by(|a, b| (&a.topic, &a.routing_key).cmp(&(&b.topic, &b.routing_key)));
    let (mut table, mut entries) = (Table::new(["TOPIC", "TAKES"]), Vec::new());
    for binding in bindings {
        let (headers, rule) = header_rule(&binding.headers, binding.header_match());
        let takes = match (binding.routing_key.as_deref(), rule) {
            (Some(""), _) => "the empty key".to_owned(),
            (Some(key), _) => key.to_owned(),
            (None, Some(rule)) => format!("{rule} of {}", headers.join(", ")),
            (None, None) => "everything".to_owned(),
        };
        table.row([&binding.topic, &takes]);
        let (topic, key) = (binding.topic, binding.routing_key);
        entries.push(json!({ "topic": topic, "key": key, "headers": headers, "match": rule }));
    }
    let json = json!({ "exchange": to_json(&exchange), "bindings": entries });
    context.print(json, format!("{}\n\n{table}", summary(&exchange)))
}

async fn delete(name: &str, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let (exchange, _) = client.describe_exchange(name).await?;
    let bindings = output::count(exchange.bindings, "binding");
    context.confirm(format!("delete exchange {name} and its {bindings}"))?;
    client.delete_exchange(name).await?;
    context.report(
        json!({ "deleted": name }),
        format!("deleted exchange {name}"),
    )
}
