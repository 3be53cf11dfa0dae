//! `stratalog token`: creates, lists and revokes tokens.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use stratalog_api::v1::{self, Right};

use crate::context::Context;
use crate::output::{self, Table};

#[derive(clap::Subcommand)]
pub enum Command {
    Create(Create),
    /// List the tokens and their grants
    #[command(alias = "ls")]
    List,
    /// Show the grants of the token that this command uses
    Show,
    /// Refuse a token from now on, and end its streams
    Revoke {
        /// The token's name
        name: String,
    },
}

/// Create a token, and print its secret, which nothing can show again
///
/// Each flag grants a right on every topic, group and exchange whose name starts with PREFIX, and can
/// be repeated. '*' stands for every name.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("grants").required(true).multiple(true))]
pub struct Create {
    /// The token's name
    name: String,

    /// Write to topics and exchanges, with any delay and in transactions
    #[arg(long, value_name = "PREFIX", group = "grants", value_delimiter = ',', value_parser = prefix)]
    produce: Vec<String>,

    /// Read topics, and create and join groups
    #[arg(long, value_name = "PREFIX", group = "grants", value_delimiter = ',', value_parser = prefix)]
    consume: Vec<String>,

    /// Both of those, and create, change and delete. On '*', also manage nodes and tokens
    #[arg(long, value_name = "PREFIX", group = "grants", value_delimiter = ',', value_parser = prefix)]
    admin: Vec<String>,
}

/// `shop.*` means `shop.`. An empty one, as from a variable that is not set, must not mean everything.
fn prefix(text: &str) -> Result<String> {
    let text = text.trim();
    ensure!(
        !text.is_empty(),
        "expected the start of names, or '*' for all"
    );
    let start = text.strip_suffix('*').filter(|start| !start.is_empty());
    Ok(start.unwrap_or(text).to_owned())
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    match command {
        Command::Create(create) => {
            let created = client.create_token(create.into()).await?;
            let token = created.token.unwrap_or_default();
            let mut json = to_json(&token);
            json["secret"] = created.secret.as_str().into();
            context.print(json, created.secret)?;
            let (name, grants) = (&token.name, grants(&token));
            output::note(format!(
                "token {name} has {grants}; keep its secret, which is not shown again"
            ));
            Ok(())
        }
        Command::List => {
            let tokens = client.list_tokens().await?;
            if tokens.is_empty() {
                return context.report(json!([]), NO_TOKENS);
            }
            context.print(tokens.iter().map(to_json).collect(), table(&tokens))
        }
        Command::Show => match client.describe_caller().await? {
            Some(token) => context.print(to_json(&token), table(&[token])),
            None => context.report(Value::Null, NO_TOKENS),
        },
        Command::Revoke { name } => {
            context.confirm(format!("revoke token {name} for good"))?;
            let unconfirmed = client.revoke_token(&name).await?;
            let mut message = format!("token {name} is revoked");
            for node in &unconfirmed {
                message += &format!(
                    "\nnode {node} did not confirm it, and refuses the token once it has caught up"
                );
            }
            context.report(
                json!({"name": name, "unconfirmed_nodes": unconfirmed}),
                message,
            )
        }
    }
}

const NO_TOKENS: &str = "this cluster does not use tokens, so every caller may do everything";

impl From<Create> for v1::CreateTokenRequest {
    fn from(create: Create) -> Self {
        let asked = [
            (Right::Produce, create.produce),
            (Right::Consume, create.consume),
            (Right::Admin, create.admin),
        ];
        let grants = asked.into_iter().flat_map(|(right, prefixes)| {
            let right = right.into();
            (prefixes.into_iter()).map(move |prefix| v1::Grant { right, prefix })
        });
        Self {
            name: create.name,
            grants: grants.collect(),
        }
    }
}

fn grants(token: &v1::Token) -> String {
    let shown = |grant: &v1::Grant| {
        let start = grant.prefix.trim_end_matches('*');
        format!("{} on {start}*", grant.right().name())
    };
    Vec::from_iter(token.grants.iter().map(shown)).join(", ")
}

fn table(tokens: &[v1::Token]) -> Table {
    let mut table = Table::new(["NAME", "CREATED", "GRANTS"]);
    for token in tokens {
        let created = output::time(token.create_time_ms);
        table.row([&token.name, &created, &grants(token)]);
    }
    table
}

fn to_json(token: &v1::Token) -> Value {
    let grant = |grant: &v1::Grant| json!({"right": grant.right().name(), "prefix": grant.prefix});
    json!({
        "name": token.name,
        "create_time_ms": token.create_time_ms,
        "grants": Vec::from_iter(token.grants.iter().map(grant)),
    })
}
