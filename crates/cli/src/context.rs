//! The flags that every command takes, and what they decide: where to connect, how to print, and
//! whether to ask first.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use stratalog_client::{Client, ClientOptions};
use tokio::time::{Instant, sleep};

use crate::output::{self, Format};
use crate::{escape, parse};

pub const DEFAULT_DATA_DIR: &str = "stratalog-data";
pub const DEFAULT_SERVER: &str = "127.0.0.1:7420";

/// How long connecting is tried again, for a broker that was started just before the command.
const STARTUP_GRACE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Context {
    /// Any nodes of the cluster
    #[arg(
        short,
        long,
        global = true,
        env = "STRATALOG_SERVER",
        value_name = "ADDR[,ADDR..]"
    )]
    #[arg(default_value = DEFAULT_SERVER)]
    pub server: String,

    /// How to print: for people, or a JSON value a line
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "table",
        ignore_case = true
    )]
    pub output: Format,

    /// How long a call goes on trying, for example through a failover
    #[arg(
        long,
        global = true,
        env = "STRATALOG_TIMEOUT",
        value_name = "D",
        default_value = "30s"
    )]
    #[arg(value_parser = parse::positive_duration_ms)]
    timeout: u64,

    /// Do not ask before deleting something
    #[arg(short, long, global = true)]
    yes: bool,
}

impl Context {
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout)
    }

    pub async fn connect(&self) -> Result<Client> {
        let timeout = self.timeout();
        let give_up = Instant::now() + STARTUP_GRACE.min(timeout);
        loop {
            match Client::connect_with([&self.server], ClientOptions { timeout }).await {
                Ok(client) => return Ok(client),
                Err(error) if !error.is_retry_safe() => return Err(anyhow!("--server: {error}")),
                Err(_) if Instant::now() < give_up => sleep(Duration::from_millis(50)).await,
                Err(error) => {
                    let next_step = "Start one with `stratalog serve`, or name one with --server.";
                    return Err(anyhow!("{error}\n{next_step}"));
                }
            }
        }
    }

    /// Prints data on standard output, in the chosen format.
    pub fn print(&self, json: Value, text: impl Display) -> Result<()> {
        match self.output {
            Format::Json => output::json(&json),
            Format::Table => output::text(text),
        }
    }

    /// Says what a command did: as a message for people, or as data if JSON was chosen.
    pub fn report(&self, json: Value, message: impl Display) -> Result<()> {
        match self.output {
            Format::Json => return output::json(&json),
            Format::Table => output::note(message),
        }
        Ok(())
    }

    /// Fails unless the user agrees to `action`, which completes "this would".
    pub fn confirm(&self, action: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(
            io::stdin().is_terminal() && io::stderr().is_terminal(),
            "this would {action}: pass --yes to go ahead"
        );
        let action = escape::text(action.to_string().as_bytes());
        write!(io::stderr(), "This will {action}. Go ahead? [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let agreed = matches!(&*answer.trim().to_lowercase(), "y" | "yes");
        ensure!(agreed, "not confirmed, so nothing has changed");
        Ok(())
    }
}
