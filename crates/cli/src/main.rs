//! The `stratalog` binary: the broker (`serve`) and the commands that talk to it.
//!
//! Data goes to standard output and messages to standard error. The exit code is 0 for success,
//! 1 for a failure and 2 for a wrong command line.

mod commands;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A durable, replicated commit-log broker.
#[derive(Parser)]
#[command(name = "stratalog", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

#[tokio::main]
async fn main() -> ExitCode {
    match Cli::parse().command.run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
