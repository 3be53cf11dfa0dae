//! `stratalog log`: checks, shows and salvages the data directory of a stopped node.

mod dump;
mod salvage;
mod verify;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use stratalog_log::Error;
use stratalog_node::Stopped;

use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read everything and check it against its checksums. Exits with 1 if anything is damaged
    Verify(Directory),
    Dump(dump::Args),
    /// Give up what is damaged and has no copy on another node, so that the rest can be served
    ///
    /// It says what would be lost, and asks first. Other records keep their offsets. Each damaged
    /// partition is copied, so the disk needs room for it; the damaged files are kept.
    Salvage(Directory),
}

#[derive(clap::Args)]
pub struct Directory {
    /// The data directory of a node that is not running
    #[arg(long, value_name = "DIR", env = "STRATALOG_DATA_DIR", default_value = crate::context::DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
}

impl Directory {
    fn open(&self) -> Result<Stopped> {
        Stopped::open(&self.data_dir).map_err(|error| match error {
            Error::Locked(_) => anyhow!("{error}\nStop the node first."),
            Error::StoreDamaged(_) => anyhow!(
                "{error}\nIt cannot be salvaged. A node of a cluster is refilled by the others when it starts; a lone node needs its backup."
            ),
            _ => anyhow!("--data-dir: {error}"),
        })
    }
}

pub fn run(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::Verify(directory) => verify::run(&directory.open()?, context),
        Command::Dump(args) => dump::run(&args, context),
        Command::Salvage(directory) => salvage::run(directory.open()?, context),
    }
}
