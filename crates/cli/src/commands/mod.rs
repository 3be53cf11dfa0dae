//! The commands, one module each.

mod bench;
mod cluster;
mod completions;
mod consume;
mod exchange;
mod find;
mod group;
mod log;
mod produce;
mod request;
mod security;
mod serve;
mod timer;
mod token;
mod topic;
mod transaction;

use crate::context::Context;
pub use serve::flags_from_file;

#[derive(clap::Subcommand)]
pub enum Command {
    Serve(Box<serve::Settings>),
    /// Create, show, change and delete topics
    #[command(subcommand)]
    Topic(topic::Command),
    Produce(produce::Args),
    Publish(produce::Publish),
    Consume(consume::Args),
    Request(request::Args),
    Find(find::Args),
    /// Create, show, move and delete groups of consumers
    #[command(subcommand)]
    Group(group::Command),
    /// Create exchanges, which route records to topics, and bind topics to them
    #[command(subcommand)]
    Exchange(exchange::Command),
    /// List and cancel timers
    #[command(subcommand)]
    Timer(timer::Command),
    /// List undecided transactions, and decide them
    #[command(subcommand)]
    Transaction(transaction::Command),
    /// Show the cluster's nodes, and take them out of it
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Create, list and revoke the tokens that clients show
    #[command(subcommand)]
    Token(token::Command),
    /// Set up TLS and tokens
    #[command(subcommand)]
    Security(security::Command),
    Bench(bench::Args),
    /// Check, show and salvage a stopped node's data
    #[command(subcommand)]
    Log(log::Command),
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Serve(settings) => serve::run(*settings, context).await,
            Self::Topic(command) => topic::run(command, context).await,
            Self::Produce(args) => produce::run(args, context).await,
            Self::Publish(args) => produce::publish(args, context).await,
            Self::Consume(args) => consume::run(args, context).await,
            Self::Request(args) => request::run(args, context).await,
            Self::Find(args) => find::run(args, context).await,
            Self::Group(command) => group::run(command, context).await,
            Self::Exchange(command) => exchange::run(command, context).await,
            Self::Timer(command) => timer::run(command, context).await,
            Self::Transaction(command) => transaction::run(command, context).await,
            Self::Cluster(command) => cluster::run(command, context).await,
            Self::Token(command) => token::run(command, context).await,
            Self::Security(command) => security::run(command, context),
            Self::Bench(args) => bench::run(args, context).await,
            Self::Log(command) => log::run(command, context),
            Self::Completions(args) => completions::run(args),
        }
    }
}
