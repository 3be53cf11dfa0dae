//! The commands, one module each.

mod completions;

#[derive(clap::Subcommand)]
pub enum Command {
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Completions(args) => completions::run(args),
        }
    }
}
