//! Ctrl-C and SIGTERM: the first asks the command to finish cleanly, and a second ends it at once.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The exit code that shells give a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

/// Takes over both signals, and returns a token that the first of them cancels.
pub fn interrupted() -> Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let token = CancellationToken::new();
    let requested = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if requested.is_cancelled() {
                std::process::exit(INTERRUPTED);
            }
            requested.cancel();
        }
    });
    Ok(token)
}
