//! The body of a frame of records: the batch itself, or the batch in compressed blocks.
//!
//! Each block holds whole records and decodes alone, so a reader pays for what it wants and not for
//! the size of the producer's batch. The frame's encoding byte is 0 for a plain batch, and 1 or 2
//! for blocks, end to end:
//!
//! ```text
//!  0  u32  record count
//!  4  u32  length of the records
//!  8  u32  length of the data
//! 12       the data: an LZ4 block (encoding 1) or a zstd frame (encoding 2)
//! ```
//!
//! Integers are little-endian.

use bytes::{Buf, BufMut, Bytes};
use stratalog_api::v1::Compression;
use stratalog_api::{Batch, limits};

use crate::decoded::counted;
use crate::{WORTH_COMPRESSING_BYTES, zstandard};

pub const PLAIN: u8 = 0;
const LZ4: u8 = 1;
const ZSTD: u8 = 2;

const HEADER_BYTES: usize = 12;
/// A block holds this much at most, unless it is one record.
pub(crate) const BLOCK_BYTES: usize = 256 << 10;
/// No block is written or decoded that is larger.
const LARGEST_BLOCK_BYTES: usize = limits::REQUEST_BYTES;

/// Appends the compressed form of its first argument to its second.
type Compress = fn(&[u8], &mut Vec<u8>);

/// Why a body cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("its encoding, {0}, is not one that this release knows")]
    Encoding(u8),
    #[error("its compressed blocks do not add up")]
    Layout,
    #[error("it does not decompress: {0}")]
    Data(String),
}

/// The compression that an encoding byte stands for.
pub fn compression_of(encoding: u8) -> Result<Compression, Flaw> {
    match encoding {
        PLAIN => Ok(Compression::None),
        LZ4 => Ok(Compression::Lz4),
        ZSTD => Ok(Compression::Zstd),
        unknown => Err(Flaw::Encoding(unknown)),
    }
}

/// The encoding byte and the body for `batch`, or `None` if it is best stored plain.
pub fn pack(compression: Compression, batch: &Batch) -> Option<(u8, Bytes)> {
    let (encoding, compress): (u8, Compress) = match compression {
        _ if batch.bytes().len() < WORTH_COMPRESSING_BYTES => return None,
        Compression::Unspecified | Compression::None => return None,
        Compression::Lz4 => (LZ4, compress_lz4),
        Compression::Zstd => (ZSTD, zstandard::compress),
    };
    let (mut rest, mut body) = (batch.clone(), Vec::new());
    while !rest.is_empty() {
        let block = rest.slice(0, u32::MAX, BLOCK_BYTES);
        let (records, start) = (block.bytes(), body.len());
        if records.is_empty() || records.len() > LARGEST_BLOCK_BYTES {
            return None;
        }
        body.put_bytes(0, HEADER_BYTES);
        compress(records, &mut body);
        let (mut header, data) = body[start..].split_at_mut(HEADER_BYTES);
        header.put_u32_le(block.count());
        header.put_u32_le(records.len() as u32);
        header.put_u32_le(data.len() as u32);
        let count = rest.count() - block.count();
        rest = Batch::trusted(rest.bytes().slice(records.len()..), count);
    }
    // A copy, since the log counts what it keeps in memory by length.
    (body.len() < batch.bytes().len()).then(|| (encoding, Bytes::copy_from_slice(&body)))
}

fn compress_lz4(plain: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.put_bytes(0, lz4_flex::block::get_maximum_output_size(plain.len()));
    let written = lz4_flex::block::compress_into(plain, &mut out[start..]);
    out.truncate(start + written.expect("there is room for the worst case"));
}

/// Consecutive records of a body. A plain body is one block.
#[derive(Clone, Debug)]
pub struct Block {
    /// How many of the body's records come before it.
    pub first: u32,
    pub count: u32,
    /// The size of its records.
    pub plain_bytes: usize,
    compression: Compression,
    data: Bytes,
}

/// The blocks of a body with `count` records. None is decoded yet.
pub fn blocks(encoding: u8, mut body: Bytes, count: u32) -> Result<Vec<Block>, Flaw> {
    let compression = compression_of(encoding)?;
    if encoding == PLAIN {
        return Ok(vec![Block {
            first: 0,
            count,
            plain_bytes: body.len(),
            compression,
            data: body,
        }]);
    }
    let (mut blocks, mut first) = (Vec::new(), 0);
    while body.len() >= HEADER_BYTES {
        let records = body.get_u32_le();
        let [plain_bytes, data_bytes] = [(); 2].map(|()| body.get_u32_le() as usize);
        if !(1..=count - first).contains(&records)
            || plain_bytes > LARGEST_BLOCK_BYTES
            || data_bytes > body.len()
        {
            return Err(Flaw::Layout);
        }
        blocks.push(Block {
            first,
            count: records,
            plain_bytes,
            compression,
            data: body.split_to(data_bytes),
        });
        first += records;
    }
    match body.is_empty() && first == count {
        true => Ok(blocks),
        false => Err(Flaw::Layout),
    }
}

impl Block {
    /// What it takes in its body.
    pub fn stored_bytes(&self) -> usize {
        self.data.len()
    }

    /// Its records. Every reader of a topic's frames gets them here.
    pub fn decode(self) -> Result<Batch, Flaw> {
        let plain = match self.compression {
            Compression::Unspecified | Compression::None => Ok(self.data),
            Compression::Lz4 => lz4_flex::block::decompress(&self.data, self.plain_bytes)
                .map(counted)
                .map_err(|cause| Flaw::Data(cause.to_string())),
            Compression::Zstd => zstandard::decompress(&self.data, self.plain_bytes)
                .map(counted)
                .map_err(|cause| Flaw::Data(cause.into())),
        }?;
        match plain.len() == self.plain_bytes {
            true => Ok(Batch::trusted(plain, self.count)),
            false => Err(Flaw::Layout),
        }
    }
}
