//! The commands, one module each.

mod cluster;
mod completions;
mod consume;
mod group;
mod produce;
mod topic;

use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create, show, change and delete topics
    #[command(subcommand)]
    Topic(topic::Command),
    Produce(produce::Args),
    Consume(consume::Args),
    /// Create, show, move and delete groups of consumers
    #[command(subcommand)]
    Group(group::Command),
    /// Show the cluster's nodes
    #[command(subcommand)]
    Cluster(cluster::Command),
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Topic(command) => topic::run(command, context).await,
            Self::Produce(args) => produce::run(args, context).await,
            Self::Consume(args) => consume::run(args, context).await,
            Self::Group(command) => group::run(command, context).await,
            Self::Cluster(command) => cluster::run(command, context).await,
            Self::Completions(args) => completions::run(args),
        }
    }
}
