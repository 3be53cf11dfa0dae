//! `consume --exec`: a shell command decides each record's fate.
//!
//! A record reaches the command only as standard input and as variables, so it is never shell code.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use stratalog_api::limits::RECORD_BYTES;
use stratalog_client::{Message, Verdict, v1};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdout, Command};
use tokio_util::sync::CancellationToken;

use super::member::Member;
use crate::output;

/// The exit code that dead-letters a record at once.
const REJECT: i32 = 100;
/// How much of the end of the command's standard error is searched for its last line.
const TAIL_BYTES: usize = 900;
/// A process that the command left behind can keep its pipes open for ever.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub async fn run(script: &str, member: &Member<'_>, server: &str) -> Result<()> {
    let concurrency = member.args.concurrency;
    let request = v1::SubscribeRequest {
        prefetch: concurrency.get().into(),
        ..member.request.clone()
    };
    let left = Cell::new(member.args.count.unwrap_or(u64::MAX));
    let counted = CancellationToken::new();
    if left.get() == 0 {
        counted.cancel();
    }
    let handler = |message: Message| {
        let wanted = left.replace(left.get().saturating_sub(1)) > 0;
        if left.get() == 0 {
            counted.cancel();
        }
        async move {
            if !wanted {
                return Verdict::Release;
            }
            member.at_work.send_modify(|records| *records += 1);
            let mut command = command(script, &message);
            command
                .env("STRATALOG_GROUP", &member.request.group)
                .env("STRATALOG_SERVER", server);
            if member.args.reply && message.record().reply_to().is_some() {
                command.stdout(Stdio::piped());
            }
            let verdict = judge(command, &message).await;
            member.at_work.send_modify(|records| *records -= 1);
            verdict
        }
    };
    let mut over = None;
    let stop = async { over = counted.run_until_cancelled(member.over()).await };
    (member.client)
        .handle(request, concurrency.into(), stop, handler)
        .await?;
    over.unwrap_or(Ok(()))
}

fn command(script: &str, message: &Message) -> Command {
    let (delivery, record) = (message.delivery(), message.record());
    let timestamp = record
        .timestamp_ms()
        .unwrap_or(delivery.append_time_ms as i64);
    let mut command = Command::new("sh");
    command
        .args(["-c", script])
        // Ctrl-C is for this process, which lets the commands that have begun finish.
        .process_group(0)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .env("STRATALOG_TOPIC", &delivery.topic)
        .env("STRATALOG_PARTITION", delivery.partition.to_string())
        .env("STRATALOG_OFFSET", message.offset().to_string())
        .env("STRATALOG_ATTEMPT", delivery.attempt.to_string())
        .env("STRATALOG_TIMESTAMP", timestamp.to_string());
    let text = |text| output::if_set(text).map(str::as_bytes);
    set(&mut command, "KEY", record.key());
    set(&mut command, "ID", text(record.id()));
    set(&mut command, "ROUTING_KEY", text(record.routing_key()));
    for (name, value) in record.headers() {
        let name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        set(
            &mut command,
            &format!("HEADER_{}", name.to_ascii_uppercase()),
            Some(value),
        );
    }
    command
}

/// Sets `STRATALOG_NAME`, or `STRATALOG_NAME_BASE64` for a value with a zero byte, which no variable can hold.
fn set(command: &mut Command, name: &str, value: Option<&[u8]>) {
    let (plain, encoded) = (
        format!("STRATALOG_{name}"),
        format!("STRATALOG_{name}_BASE64"),
    );
    command.env_remove(&plain).env_remove(&encoded);
    match value {
        Some(value) if value.contains(&0) => command.env(encoded, BASE64_STANDARD.encode(value)),
        Some(value) => command.env(plain, OsStr::from_bytes(value)),
        None => command,
    };
}

async fn judge(command: Command, message: &Message) -> Verdict {
    let (code, error) = match finish(command, message.record().value()).await {
        Ok(Ended::Well(None)) => return Verdict::Done,
        Ok(Ended::Well(Some(reply))) if reply.len() <= RECORD_BYTES => {
            return Verdict::Reply(reply.into());
        }
        Ok(Ended::Well(_)) => {
            let limit = RECORD_BYTES >> 20;
            let error = format!("the reply is over {limit} MiB, the limit for a record");
            (Some(REJECT), error)
        }
        Ok(Ended::Badly(status, last_line)) => match last_line.is_empty() {
            true => (status.code(), status.to_string()),
            false => (status.code(), format!("{last_line} ({status})")),
        },
        Err(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => {
            let error = "the record's key, id or headers are too large for the command's variables";
            (None, error.to_owned())
        }
        Err(error) => (None, format!("cannot run the command: {error}")),
    };
    let rejected = code == Some(REJECT);
    let delivery = message.delivery();
    output::note(format!(
        "partition {} offset {}: attempt {} {}: {error}",
        delivery.partition,
        message.offset(),
        delivery.attempt,
        if rejected { "rejected it" } else { "failed" },
    ));
    if rejected {
        Verdict::Reject(error)
    } else {
        Verdict::Retry(error)
    }
}

enum Ended {
    /// With its standard output, if that is piped.
    Well(Option<Vec<u8>>),
    /// With the last line of its standard error.
    Badly(ExitStatus, String),
}

async fn finish(mut command: Command, input: &[u8]) -> io::Result<Ended> {
    let mut child = command.spawn()?;
    let mut stdin = child.stdin.take().expect("standard input is piped");
    let stderr = child.stderr.take().expect("standard error is piped");
    let tail = tokio::spawn(pass_through(stderr));
    let reply = child
        .stdout
        .take()
        .map(|stdout| tokio::spawn(read_reply(stdout)));
    let feed = async move {
        // A command need not read its input.
        let _ = stdin.write_all(input).await;
        drop(stdin);
        std::future::pending().await
    };
    let status = tokio::select! {
        status = child.wait() => status?,
        never = feed => never,
    };
    if status.success() {
        let reply = match reply {
            Some(reply) => Some(reply.await??),
            None => None,
        };
        return Ok(Ended::Well(reply));
    }
    let tail = tokio::time::timeout(LAST_WORDS, tail).await;
    let tail = tail.ok().and_then(Result::ok).unwrap_or_default();
    let tail = String::from_utf8_lossy(&tail);
    let last_line = tail.trim().lines().last().unwrap_or_default();
    Ok(Ended::Badly(status, last_line.to_owned()))
}

/// Keeps one byte more than a reply can have, and lets the command print the rest.
async fn read_reply(mut stdout: ChildStdout) -> io::Result<Vec<u8>> {
    let mut reply = Vec::new();
    (&mut stdout)
        .take(RECORD_BYTES as u64 + 1)
        .read_to_end(&mut reply)
        .await?;
    tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await?;
    Ok(reply)
}

/// Copies the command's standard error to this process's, and returns its end.
async fn pass_through(mut stderr: ChildStderr) -> Vec<u8> {
    let (mut tail, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        let _ = io::stderr().write_all(&buffer[..length]);
        tail.extend_from_slice(&buffer[..length]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
    tail
}
