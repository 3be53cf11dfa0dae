//! The `stratalog` binary: the broker (`serve`) and the commands that talk to it.
//!
//! Data goes to standard output and messages to standard error. The exit code is 0 for success,
//! 1 for a failure and 2 for a wrong command line.

mod commands;
mod context;
mod escape;
mod examples;
mod output;
mod parse;
mod record_json;
mod signal;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser};

/// The allocator keeps pages for each thread until it ends. Threads for blocking work take turns,
/// so with tokio's 10 s a trickle of reads keeps all that a burst has started.
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(250);

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A durable, replicated commit-log broker
#[derive(Parser)]
#[command(name = "stratalog", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,

    #[command(flatten)]
    context: context::Context,
}

fn main() -> ExitCode {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.enable_all().thread_keep_alive(IDLE_THREAD_LIFE);
    let runtime = runtime.build().expect("the runtime starts");
    match runtime.block_on(run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn command() -> clap::Command {
    examples::add_to(Cli::command())
}

async fn run() -> Result<()> {
    let from_file = match command().get_matches().subcommand() {
        Some(("serve", given)) => commands::flags_from_file(given)?,
        _ => Vec::new(),
    };
    let cli = Cli::parse_from(std::env::args_os().chain(from_file));
    cli.command.run(&cli.context).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }
}
