//! The bytes of a connection between nodes.
//!
//! ```text
//! 0  u32  payload length; all ones cancels the request with this id
//! 4  u64  id, which the answer repeats
//! 12      payload
//! ```
//!
//! Integers are big-endian. A `Hello` and a `Welcome` come first.

use std::io;

use bytes::{BufMut, Bytes};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;

const CANCEL: u32 = u32::MAX;
/// How TLS answers bytes that are not TLS.
const TLS_ALERT_START: [u8; 4] = [21, 3, 3, 0];
pub(super) const BUFFER_BYTES: usize = 32 << 10;
/// Large enough for a saved state.
pub(super) const PAYLOAD_BYTES: u32 = 1 << 30;
/// The limit before the other side is known to be a node of this cluster.
pub(super) const HELLO_BYTES: u32 = 64 << 10;

pub(super) struct Packet {
    pub id: u64,
    /// `None` cancels.
    pub parts: Option<Vec<Bytes>>,
}

/// The next id, and its payload unless it is cancelled.
pub(super) async fn read(
    from: &mut (impl AsyncRead + Unpin),
    limit: u32,
) -> io::Result<(u64, Option<Bytes>)> {
    let length = from.read_u32().await?;
    if length > limit && length != CANCEL {
        return Err(io::Error::other(match length.to_be_bytes() {
            TLS_ALERT_START => "it uses TLS, and this node does not",
            _ => "it does not speak Stratalog's peer protocol",
        }));
    }
    let id = from.read_u64().await?;
    if length == CANCEL {
        return Ok((id, None));
    }
    // An allocation of its own, so that a frame which is kept pins nothing else.
    let mut payload = Vec::with_capacity(length as usize).limit(length as usize);
    while payload.has_remaining_mut() {
        if from.read_buf(&mut payload).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok((id, Some(payload.into_inner().into())))
}

async fn write(to: &mut (impl AsyncWrite + Unpin), packet: Packet) -> io::Result<()> {
    let length = |parts: &Vec<Bytes>| parts.iter().map(Bytes::len).sum::<usize>() as u32;
    to.write_u32(packet.parts.as_ref().map_or(CANCEL, length))
        .await?;
    to.write_u64(packet.id).await?;
    for part in packet.parts.unwrap_or_default() {
        to.write_all(&part).await?;
    }
    Ok(())
}

/// Writes packets until their senders are gone. What waits together leaves in one system call.
pub(super) async fn write_all(
    to: impl AsyncWrite + Unpin,
    mut packets: mpsc::UnboundedReceiver<Packet>,
) -> io::Result<()> {
    let mut to = BufWriter::with_capacity(BUFFER_BYTES, to);
    while let Some(packet) = packets.recv().await {
        write(&mut to, packet).await?;
        // Lets the other logs that are ready to run add their packets.
        tokio::task::yield_now().await;
        while let Ok(packet) = packets.try_recv() {
            write(&mut to, packet).await?;
        }
        to.flush().await?;
    }
    Ok(())
}

pub(super) async fn send(
    to: &mut (impl AsyncWrite + Unpin),
    message: &impl Message,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    let parts = Some(vec![message.encode_to_vec().into()]);
    write(&mut bytes, Packet { id: 0, parts }).await?;
    to.write_all(&bytes).await?;
    to.flush().await
}

pub(super) async fn receive<M: Message + Default>(
    from: &mut (impl AsyncRead + Unpin),
    limit: u32,
) -> io::Result<M> {
    let (_, payload) = read(from, limit).await?;
    Ok(M::decode(payload.unwrap_or_default())?)
}
