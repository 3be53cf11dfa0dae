//! `stratalog completions`: a completion script for a shell.

use clap::CommandFactory;

/// Print a completion script for a shell
#[derive(clap::Args)]
pub struct Args {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    // The generator panics when a write fails, so it gets a buffer and not the pipe.
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut crate::Cli::command(),
        "stratalog",
        &mut script,
    );
    crate::output::write(&script)
}
