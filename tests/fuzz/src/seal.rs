//! Gets a fuzzer past the checksums of frames. A frame that starts with [`MARK`], in place of its
//! header's checksum, is given the right ones. Any other keeps what it has.

use bytes::{Buf, Bytes};
use stratalog_log::Frame;

const MARK: &[u8] = b"SEAL";
const HEADER_LEN: usize = 54;

pub fn sealed(input: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    // From the back, since a frame's body may hold frames.
    for start in memchr::memmem::rfind_iter(input, MARK) {
        seal(&mut bytes[start..]);
    }
    bytes
}

fn seal(frame: &mut [u8]) -> Option<()> {
    let mut lengths = frame.get(4..HEADER_LEN)?;
    let body_start = HEADER_LEN + lengths.get_u32_le() as usize;
    let body = frame.get(body_start..body_start + lengths.get_u32_le() as usize)?;
    let checksum = crc32fast::hash(body);
    frame[12..16].copy_from_slice(&checksum.to_le_bytes());
    let checksum = crc32fast::hash(&frame[4..body_start]);
    frame[..4].copy_from_slice(&checksum.to_le_bytes());
    Some(())
}

/// Marks each frame in bytes that a store wrote.
pub fn marked(stored: &[u8]) -> Vec<u8> {
    let (mut bytes, stored) = (stored.to_vec(), Bytes::copy_from_slice(stored));
    for start in 0..stored.len() {
        if Frame::decode(&mut stored.slice(start..)).is_ok() {
            bytes[start..start + MARK.len()].copy_from_slice(MARK);
        }
    }
    bytes
}
