//! One entry of a log, and its bytes: the same in a segment, in the journal and between nodes.
//!
//! ```text
//!  0  u32  header checksum: of bytes 4..54 and the meta
//!  4  u32  meta length
//!  8  u32  body length
//! 12  u32  body checksum
//! 16  u64  term
//! 24  u64  index
//! 32  u64  base offset
//! 40  u64  append time
//! 48  u32  record count
//! 52  u8   kind
//! 53  u8   encoding
//! 54       meta, then body
//! ```
//!
//! Integers are little-endian. The bytes are a pure function of the frame.

use bytes::{Buf, BufMut, Bytes};

use crate::{EntryId, Error, LogIndex, Offset};

pub(crate) const HEADER_LEN: usize = 54;
/// Where the header goes on after its own checksum.
pub(crate) const CHECKED_FROM: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Blank = 1,
    Membership = 2,
    Command = 3,
}

/// A batch and its checksum, which is computed once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Body {
    bytes: Bytes,
    checksum: u32,
}

impl Body {
    pub fn new(bytes: Bytes) -> Body {
        let checksum = crc32fast::hash(&bytes);
        Body { bytes, checksum }
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    pub fn checksum(&self) -> u32 {
        self.checksum
    }
}

/// Among the frames that hold records, offsets rise and append times never fall.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub id: EntryId,
    pub kind: FrameKind,
    /// How the body is encoded; the log does not look at it.
    pub encoding: u8,
    pub base_offset: Offset,
    /// How many records the body holds. At 0, lookups ignore `base_offset` and `append_time`.
    pub count: u32,
    /// Unix time in milliseconds.
    pub append_time: u64,
    /// A producer's identity or a command; the log does not look at it.
    pub meta: Bytes,
    pub body: Body,
}

impl Frame {
    pub fn encoded_len(&self) -> usize {
        HEADER_LEN + self.meta.len() + self.body.bytes.len()
    }

    /// The offset after its last record.
    pub fn end_offset(&self) -> Offset {
        Offset(self.base_offset.0.saturating_add(self.count.into()))
    }

    pub fn encode(&self, out: &mut impl BufMut) {
        out.put_slice(&self.encode_header());
        out.put_slice(&self.meta);
        out.put_slice(&self.body.bytes);
    }

    /// The bytes that precede `meta` and the body, for a writer that sends those without a copy.
    pub fn encode_header(&self) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        let mut out = &mut header[CHECKED_FROM..];
        out.put_u32_le(self.meta.len() as u32);
        out.put_u32_le(self.body.bytes.len() as u32);
        out.put_u32_le(self.body.checksum);
        out.put_u64_le(self.id.term);
        out.put_u64_le(self.id.index.0);
        out.put_u64_le(self.base_offset.0);
        out.put_u64_le(self.append_time);
        out.put_u32_le(self.count);
        out.put_u8(self.kind as u8);
        out.put_u8(self.encoding);
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&header[CHECKED_FROM..]);
        hasher.update(&self.meta);
        header[..CHECKED_FROM].copy_from_slice(&hasher.finalize().to_le_bytes());
        header
    }

    /// Takes one frame off the front without copying, and verifies both checksums.
    /// After an error `from` is unchanged.
    pub fn decode(from: &mut Bytes) -> Result<Frame, Error> {
        let frame = Header::read(from)
            .and_then(|header| header.frame(from, 0))
            .map_err(|flaw| Error::Invalid(format!("malformed frame: {flaw}")))?;
        from.advance(frame.encoded_len());
        Ok(frame)
    }

    /// This frame with no body bytes, but still with their checksum.
    pub fn without_body(&self) -> Frame {
        let body = Body {
            bytes: Bytes::new(),
            checksum: self.body.checksum,
        };
        let meta = self.meta.clone();
        Frame {
            meta,
            body,
            ..*self
        }
    }
}

/// Copies the small parts of `frames` into one allocation, because a small slice that stays in
/// memory would pin the whole network buffer that it came in.
pub(crate) fn detached(mut frames: Vec<Frame>) -> Vec<Frame> {
    const SMALL: usize = 16 << 10;
    fn small_parts(frames: &mut [Frame]) -> impl Iterator<Item = &mut Bytes> {
        let parts = frames
            .iter_mut()
            .flat_map(|frame| [&mut frame.meta, &mut frame.body.bytes]);
        parts.filter(|part| part.len() < SMALL)
    }
    let mut copy = Vec::with_capacity(small_parts(&mut frames).map(|part| part.len()).sum());
    small_parts(&mut frames).for_each(|part| copy.extend_from_slice(part));
    let mut copy = Bytes::from(copy);
    small_parts(&mut frames).for_each(|part| *part = copy.split_to(part.len()));
    frames
}

/// Why some bytes are not a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("it is cut short")]
    Short,
    #[error("its header is not valid")]
    Header,
    #[error("its body does not match its checksum")]
    Body,
}

/// The fixed part of a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub id: EntryId,
    pub kind: FrameKind,
    pub encoding: u8,
    pub base_offset: Offset,
    pub count: u32,
    pub append_time: u64,
    pub meta_len: usize,
    pub body_len: usize,
    pub body_checksum: u32,
}

impl Header {
    pub fn of(frame: &Frame) -> Header {
        Header {
            id: frame.id,
            kind: frame.kind,
            encoding: frame.encoding,
            base_offset: frame.base_offset,
            count: frame.count,
            append_time: frame.append_time,
            meta_len: frame.meta.len(),
            body_len: frame.body.bytes.len(),
            body_checksum: frame.body.checksum,
        }
    }

    /// How many of `bytes` [`Header::read`] may look at.
    pub fn checked_len(bytes: &[u8]) -> usize {
        HEADER_LEN
            + bytes
                .get(4..8)
                .map_or(0, |mut len| len.get_u32_le() as usize)
    }

    /// The length and the name that the header at the front of `bytes` claims, unverified.
    pub fn claims(bytes: &[u8]) -> (usize, EntryId) {
        let mut from = &bytes[CHECKED_FROM..];
        let len = HEADER_LEN + from.get_u32_le() as usize + from.get_u32_le() as usize;
        let (_body_checksum, term, index) = (
            from.get_u32_le(),
            from.get_u64_le(),
            LogIndex(from.get_u64_le()),
        );
        (len, EntryId { term, index })
    }

    /// Verifies the header at the front of `bytes`, and that the whole frame is there.
    pub fn read(bytes: &[u8]) -> Result<Header, Flaw> {
        Header::read_front(bytes, bytes.len())
    }

    /// The same for a frame that has `room`, of which `bytes` is only the front.
    pub fn read_front(bytes: &[u8], room: usize) -> Result<Header, Flaw> {
        let mut from = bytes.get(..HEADER_LEN).ok_or(Flaw::Short)?;
        let checksum = from.get_u32_le();
        let header = Header {
            meta_len: from.get_u32_le() as usize,
            body_len: from.get_u32_le() as usize,
            body_checksum: from.get_u32_le(),
            id: EntryId {
                term: from.get_u64_le(),
                index: LogIndex(from.get_u64_le()),
            },
            base_offset: Offset(from.get_u64_le()),
            append_time: from.get_u64_le(),
            count: from.get_u32_le(),
            kind: match from.get_u8() {
                1 => FrameKind::Blank,
                2 => FrameKind::Membership,
                3 => FrameKind::Command,
                _ => return Err(Flaw::Header),
            },
            encoding: from.get_u8(),
        };
        let covered = bytes.get(CHECKED_FROM..HEADER_LEN + header.meta_len);
        let covered = covered.filter(|_| header.frame_len() <= room);
        if crc32fast::hash(covered.ok_or(Flaw::Short)?) != checksum {
            return Err(Flaw::Header);
        }
        Ok(header)
    }

    pub fn frame_len(&self) -> usize {
        HEADER_LEN + self.meta_len + self.body_len
    }

    /// The frame that starts at `bytes[at]`, with its body verified.
    pub fn frame(&self, bytes: &Bytes, at: usize) -> Result<Frame, Flaw> {
        let body = Body::new(bytes.slice(at + HEADER_LEN + self.meta_len..at + self.frame_len()));
        if body.checksum != self.body_checksum {
            return Err(Flaw::Body);
        }
        Ok(Frame {
            body,
            ..self.frame_without_body(bytes, at)
        })
    }

    /// The frame that starts at `bytes[at]`, without touching its body.
    pub fn frame_without_body(&self, bytes: &Bytes, at: usize) -> Frame {
        Frame {
            id: self.id,
            kind: self.kind,
            encoding: self.encoding,
            base_offset: self.base_offset,
            count: self.count,
            append_time: self.append_time,
            meta: bytes.slice(at + HEADER_LEN..at + HEADER_LEN + self.meta_len),
            body: Body {
                bytes: Bytes::new(),
                checksum: self.body_checksum,
            },
        }
    }
}
