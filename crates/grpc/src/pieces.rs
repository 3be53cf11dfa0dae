//! A streamed reply as the pieces that go on the wire. Large batches stay where they were read.

use std::mem;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use stratalog_api::v1::SubscribeResponse;
use stratalog_compress::framing::{Header, PLAIN};

/// A piece of its own costs a system call, and keeps all of its frame in memory.
const WORTH_SHARING: usize = 32 << 10;
const DELIVERIES_FIELD: u32 = 1;
const BATCH_FIELD: u32 = 5;

/// The header of a message of `length` bytes, with room for `copied` more.
fn header(length: usize, copied: usize) -> Vec<u8> {
    let flag = PLAIN;
    Header { flag, length }.buffer(copied)
}

fn append(message: &impl Message, bytes: &mut Vec<u8>) {
    message.encode(bytes).expect("a vector has room");
}

fn start_field(field: u32, length: usize, bytes: &mut Vec<u8>) {
    encode_key(field, WireType::LengthDelimited, bytes);
    encode_varint(length as u64, bytes);
}

pub fn of_message(reply: impl Message) -> Vec<Bytes> {
    let length = reply.encoded_len();
    let mut bytes = header(length, length);
    append(&reply, &mut bytes);
    vec![bytes.into()]
}

pub fn of_deliveries(mut reply: SubscribeResponse) -> Vec<Bytes> {
    let batches = reply.deliveries.iter().flat_map(|it| &it.batch);
    let large = batches.map(Bytes::len).filter(|&len| len >= WORTH_SHARING);
    let length = reply.encoded_len();
    let mut bytes = header(length, length - large.sum::<usize>());
    let mut shared = Vec::new();
    for mut delivery in mem::take(&mut reply.deliveries) {
        start_field(DELIVERIES_FIELD, delivery.encoded_len(), &mut bytes);
        let batches = mem::take(&mut delivery.batch);
        append(&delivery, &mut bytes);
        for batch in batches {
            start_field(BATCH_FIELD, batch.len(), &mut bytes);
            match batch.len() {
                ..WORTH_SHARING => bytes.extend_from_slice(&batch),
                _ => shared.push((bytes.len(), batch)),
            }
        }
    }
    append(&reply, &mut bytes);

    let bytes = Bytes::from(bytes);
    let (mut pieces, mut from) = (Vec::new(), 0);
    for (at, batch) in shared {
        pieces.extend([bytes.slice(from..at), batch]);
        from = at;
    }
    pieces.extend((from < bytes.len()).then(|| bytes.slice(from..)));
    pieces
}

#[cfg(test)]
mod tests {
    use stratalog_api::v1::{Delivery, Membership};
    use stratalog_compress::framing::HEADER_BYTES;

    use super::*;

    #[test]
    fn the_pieces_make_up_the_reply_and_large_batches_are_not_copied() {
        let delivery = |bytes: usize| Delivery {
            topic: "orders".into(),
            attempt: 2,
            batch: vec![vec![bytes as u8; bytes].into()],
            ..Delivery::default()
        };
        for membership in [None, Some(Membership::default())] {
            let deliveries = [9, WORTH_SHARING, 0, 7, WORTH_SHARING + 1].map(delivery);
            let reply = SubscribeResponse {
                deliveries: deliveries.to_vec(),
                membership,
            };
            let pieces = of_deliveries(reply.clone());
            assert_eq!(pieces[1].as_ptr(), deliveries[1].batch[0].as_ptr());
            let (wire, whole) = (pieces.concat(), of_message(reply.clone()).concat());
            assert_eq!(wire[..HEADER_BYTES], whole[..HEADER_BYTES]);
            assert_eq!(SubscribeResponse::decode(&wire[HEADER_BYTES..]), Ok(reply));
        }
    }
}
