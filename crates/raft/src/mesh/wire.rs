//! The bytes of a connection between nodes.
//!
//! ```text
//! 0  u32  payload length; all ones cancels the request with this id
//! 4  u64  id, which the answer repeats
//! 12      payload
//! ```
//!
//! Integers are big-endian. A `Hello` and a `Welcome` come first.

use std::io::{self, IoSlice};
use std::iter::from_fn;

use bytes::{BufMut, Bytes};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

const HEADER_BYTES: usize = 12;
const CANCEL: u32 = u32::MAX;
/// Linux takes 1,024 buffers in a call, and a packet has two or more.
const PACKETS_AT_ONCE: usize = 512;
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

impl Packet {
    fn header(&self) -> [u8; HEADER_BYTES] {
        let length = |parts: &Vec<Bytes>| parts.iter().map(Bytes::len).sum::<usize>() as u32;
        let mut header = [0; HEADER_BYTES];
        let mut out = &mut header[..];
        out.put_u32(self.parts.as_ref().map_or(CANCEL, length));
        out.put_u64(self.id);
        header
    }
}

/// Writes the packets from the buffers that they are in.
async fn write(to: &mut (impl AsyncWrite + Unpin), packets: &[Packet]) -> io::Result<()> {
    let headers: Vec<_> = packets.iter().map(Packet::header).collect();
    let mut slices = Vec::new();
    for (header, packet) in headers.iter().zip(packets) {
        slices.push(IoSlice::new(header));
        slices.extend(packet.parts.iter().flatten().map(|part| IoSlice::new(part)));
    }
    let mut unwritten = &mut slices[..];
    while !unwritten.is_empty() {
        match to.write_vectored(unwritten).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut unwritten, written),
        }
    }
    to.flush().await
}

/// Writes packets until their senders are gone. What waits together leaves in one system call.
pub(super) async fn write_all(
    mut to: impl AsyncWrite + Unpin,
    mut packets: mpsc::UnboundedReceiver<Packet>,
) -> io::Result<()> {
    let mut together = Vec::new();
    while let Some(first) = packets.recv().await {
        together.push(first);
        // Lets the other logs that are ready to run add their packets.
        tokio::task::yield_now().await;
        together.extend(from_fn(|| packets.try_recv().ok()).take(PACKETS_AT_ONCE));
        write(&mut to, &together).await?;
        together.clear();
    }
    Ok(())
}

pub(super) async fn send(
    to: &mut (impl AsyncWrite + Unpin),
    message: &impl Message,
) -> io::Result<()> {
    let parts = Some(vec![message.encode_to_vec().into()]);
    write(to, &[Packet { id: 0, parts }]).await
}

pub(super) async fn receive<M: Message + Default>(
    from: &mut (impl AsyncRead + Unpin),
    limit: u32,
) -> io::Result<M> {
    let (_, payload) = read(from, limit).await?;
    Ok(M::decode(payload.unwrap_or_default())?)
}
