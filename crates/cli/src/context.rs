//! The flags that every command takes, and what they decide: where to connect, how to print, and
//! whether to ask first.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;
use stratalog_api::v1::ErrorReason;
use stratalog_client::{Client, ClientOptions, Token, Trust, WireCompression};
use tokio::time::{Instant, sleep};

use crate::output::{self, Format};
use crate::{escape, parse};

pub const DEFAULT_DATA_DIR: &str = "stratalog-data";
pub const DEFAULT_SERVER: &str = "127.0.0.1:7420";

const TOKEN_VARIABLE: &str = "STRATALOG_TOKEN";
const TOKEN_FILE_VARIABLE: &str = "STRATALOG_TOKEN_FILE";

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

    /// Connect with TLS, to nodes whose certificates are from a CA in this PEM file
    #[arg(long, global = true, env = "STRATALOG_CA", value_name = "FILE")]
    ca: Option<PathBuf>,

    /// A file with the secret of the token to use
    #[arg(long, global = true, env = TOKEN_FILE_VARIABLE, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// The secret of the token to use. Other users of this host can see a flag, but not the variable
    #[arg(long, global = true, env = TOKEN_VARIABLE, hide_env_values = true, value_name = "SECRET")]
    token: Option<String>,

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

    /// Compress what is sent and received, for a slow or metered network: zstd or gzip
    #[arg(
        long,
        global = true,
        env = "STRATALOG_WIRE_COMPRESSION",
        value_name = "CODEC"
    )]
    wire_compression: Option<WireCompression>,

    /// Do not ask before deleting something
    #[arg(short, long, global = true)]
    yes: bool,
}

impl Context {
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout)
    }

    pub async fn connect(&self) -> Result<Client> {
        let options = self.client_options()?;
        let give_up = Instant::now() + STARTUP_GRACE.min(options.timeout);
        loop {
            match Client::connect_with([&self.server], options.clone()).await {
                Ok(client) => return Ok(client),
                Err(error) if error.reason() == ErrorReason::Unauthenticated => bail!(error),
                Err(error) if !error.is_retry_safe() => bail!("--server: {error}"),
                Err(_) if Instant::now() < give_up => sleep(Duration::from_millis(50)).await,
                Err(error) => bail!("{error}\n{}", self.next_step(error.message())),
            }
        }
    }

    fn next_step(&self, failure: &str) -> &'static str {
        match self.ca {
            Some(_) if failure.contains("TLS") => "Check --ca, and the host in --server.",
            None if failure.contains("the connection failed") => {
                "If the broker uses TLS, name its CA with --ca."
            }
            _ => "Start one with `stratalog serve`, or name one with --server.",
        }
    }

    pub fn client_options(&self) -> Result<ClientOptions> {
        Ok(ClientOptions {
            timeout: self.timeout(),
            trust: (self.ca.as_ref().map(Trust::from_file).transpose()).context("--ca")?,
            token: self.token()?,
            compression: self.wire_compression,
        })
    }

    /// A flag wins over the other one's variable.
    fn token(&self) -> Result<Option<Token>> {
        let is_flag =
            |variable, value: &OsStr| std::env::var_os(variable).as_deref() != Some(value);
        let (secret, file) = match (&self.token, &self.token_file) {
            (Some(secret), Some(file)) => match (
                is_flag(TOKEN_VARIABLE, secret.as_ref()),
                is_flag(TOKEN_FILE_VARIABLE, file.as_ref()),
            ) {
                (true, false) => (Some(secret), None),
                (false, true) => (None, Some(file)),
                _ => bail!(
                    "two tokens are given: keep one of --token ({TOKEN_VARIABLE}) and --token-file ({TOKEN_FILE_VARIABLE})"
                ),
            },
            (secret, file) => (secret.as_ref(), file.as_ref()),
        };
        match secret {
            Some(secret) => secret.parse().map(Some).context("--token"),
            None => file
                .map(Token::from_file)
                .transpose()
                .context("--token-file"),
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
