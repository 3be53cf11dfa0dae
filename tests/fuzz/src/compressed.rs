//! The decoder of a compressed frame's body. The input is its encoding, its record count, and the body.

use bytes::Bytes;
use stratalog_api::Batch;
use stratalog_api::v1::{Compression, Record};
use stratalog_compress::stored::{blocks, pack};

const COMPRESSIONS: [Compression; 2] = [Compression::Lz4, Compression::Zstd];

pub fn run(input: &[u8]) -> bool {
    let [encoding, count, body @ ..] = input else {
        return false;
    };
    let Some(plain) = unpack(*encoding, Bytes::copy_from_slice(body), (*count).into()) else {
        return false;
    };
    if let Ok(batch) = Batch::check(plain) {
        for (encoding, body) in COMPRESSIONS.iter().filter_map(|&it| pack(it, &batch)) {
            let unpacked = unpack(encoding, body, batch.count()).expect("what is packed unpacks");
            assert_eq!(unpacked.concat(), batch.bytes()[..]);
        }
    }
    true
}

fn unpack(encoding: u8, body: Bytes, count: u32) -> Option<Vec<Bytes>> {
    let (mut parts, mut records) = (Vec::new(), 0);
    for block in blocks(encoding, body, count).ok()? {
        assert_eq!(block.first, records);
        records += block.count;
        let claimed = block.plain_bytes;
        let batch = block.decode().ok()?;
        assert_eq!(batch.bytes().len(), claimed);
        // Readers slice a block by its count, which may be false.
        batch.slice(batch.count() / 2, 1, usize::MAX);
        parts.push(batch.into_bytes());
    }
    assert_eq!(records, count);
    Some(parts)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let record = |number| Record {
        value: format!("order {number}: two pizzas and a salad").into(),
        ..Default::default()
    };
    let batch = Batch::from_records(&Vec::from_iter((0..10).map(record)));
    let two_blocks = |compression| {
        let (encoding, block) = pack(compression, &batch).expect("it shrinks");
        [&[encoding, 20][..], &block, &block].concat()
    };
    COMPRESSIONS.map(two_blocks).into()
}
