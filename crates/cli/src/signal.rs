//! Ctrl-C and SIGTERM: the first asks the command to finish cleanly, and a later one ends it at once.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The exit code that shells give a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;
/// Signals this close together are one: `timeout` sends its to the process, and again to the group.
const ECHO: Duration = Duration::from_secs(1);

/// Takes over both signals, and returns a token that the first of them cancels.
pub fn interrupted() -> Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let token = CancellationToken::new();
    let requested = token.clone();
    tokio::spawn(async move {
        let mut first = None;
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if first.get_or_insert_with(Instant::now).elapsed() > ECHO {
                std::process::exit(INTERRUPTED);
            }
            requested.cancel();
        }
    });
    Ok(token)
}
