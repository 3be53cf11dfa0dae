//! Recovery from a journal whose checksums hold, whatever its writes say.
//!
//! The input is writes with [`SEPARATOR`] between them. Each is a byte of flags, then its payload.

use bytes::{Buf, BufMut};

use crate::sample::{self, FILES};
use crate::seal;

const SEPARATOR: &[u8] = b"NEXT";
const BLOCK: usize = 4096;
const WRITE_HEADER_LEN: usize = 24;
const NAMES: [&str; 2] = ["journal-0", "journal-1"];

const SECOND_FILE: u8 = 1;
const SKIPS_A_SERIAL: u8 = 2;
const BAD_PAYLOAD: u8 = 4;
const BAD_HEADER: u8 = 8;
/// The payload's first eight bytes are the length that the header claims.
const FALSE_LENGTH: u8 = 16;

pub fn run(input: &[u8]) -> bool {
    let mut files = NAMES.map(|name| FILES[name][..BLOCK].to_vec());
    let (mut serial, mut start) = (0, 0);
    for end in memchr::memmem::find_iter(input, SEPARATOR).chain([input.len()]) {
        if let Some((&flags, payload)) = input[start..end].split_first() {
            serial += u64::from(flags & SKIPS_A_SERIAL != 0);
            let file = &mut files[usize::from(flags & SECOND_FILE)];
            write(file, flags, serial, &seal::sealed(payload));
            serial += 1;
        }
        start = end + SEPARATOR.len();
    }
    for file in &mut files {
        file.put_bytes(0, BLOCK);
    }
    sample::is_sound(sample::with(&[(NAMES[0], &files[0]), (NAMES[1], &files[1])]).path())
}

fn write(file: &mut Vec<u8>, flags: u8, serial: u64, payload: &[u8]) {
    let claimed = payload.first_chunk().filter(|_| flags & FALSE_LENGTH != 0);
    let mut header = Vec::new();
    header.put_u32_le(crc32fast::hash(payload) ^ u32::from(flags & BAD_PAYLOAD));
    header.put_u64_le(serial);
    header.put_u64_le(claimed.map_or(payload.len() as u64, |it| u64::from_le_bytes(*it)));
    let store_id = &file[12..20];
    let checksum = crc32fast::hash(&[store_id, &header].concat());
    file.put_u32_le(checksum ^ u32::from(flags & BAD_HEADER));
    file.extend([&header, payload].concat());
    file.resize(file.len().next_multiple_of(BLOCK), 0);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let writes = FILES[NAMES[0]].chunks(BLOCK).skip(1).filter_map(|block| {
        let length = (&block[16..]).get_u64_le() as usize;
        let payload = seal::marked(&block[WRITE_HEADER_LEN..][..length]);
        (length > 0).then(|| [&[0], &payload[..]].concat())
    });
    vec![writes.collect::<Vec<_>>().join(SEPARATOR)]
}
