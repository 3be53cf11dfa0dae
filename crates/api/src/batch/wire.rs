//! The little of protobuf's wire format that batches need. Where decoders disagree (padded tags
//! and lengths, groups), it takes the strictest side.

/// A tag is a field's number, then three bits of wire type.
pub const fn tag(number: u32, wire_type: u32) -> u32 {
    number << 3 | wire_type
}

const VARINT: u32 = 0;
const FIXED_64: u32 = 1;
const LENGTH_DELIMITED: u32 = 2;
const FIXED_32: u32 = 5;

// Of `Batch`.
pub const RECORD: u32 = tag(1, LENGTH_DELIMITED);
// Of `Record`.
pub const KEY: u32 = tag(1, LENGTH_DELIMITED);
pub const VALUE: u32 = tag(2, LENGTH_DELIMITED);
pub const HEADER: u32 = tag(3, LENGTH_DELIMITED);
pub const TIMESTAMP: u32 = tag(4, VARINT);
pub const ID: u32 = tag(5, LENGTH_DELIMITED);
pub const ROUTING_KEY: u32 = tag(6, LENGTH_DELIMITED);
pub const TTL: u32 = tag(7, VARINT);
// Of `Header`.
pub const HEADER_NAME: u32 = tag(1, LENGTH_DELIMITED);
pub const HEADER_VALUE: u32 = tag(2, LENGTH_DELIMITED);

/// One field of a message. Its wire type says which of `number` and `bytes` holds its value.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub tag: u32,
    pub number: u64,
    pub bytes: &'a [u8],
}

/// Takes one field off the front of `input`, unless it is cut short or malformed.
#[inline(always)]
pub fn take_field<'a>(input: &mut &'a [u8]) -> Option<Field<'a>> {
    let tag = take_varint32(input)?;
    if tag & 7 != LENGTH_DELIMITED {
        // Keys, values and headers are spared a jump table.
        std::hint::cold_path();
    }
    let (number, bytes) = match tag & 7 {
        LENGTH_DELIMITED => (0, take_delimited(input)?),
        VARINT => (take_varint(input, 10)?, &[][..]),
        FIXED_64 => (0, take_bytes(input, 8)?),
        FIXED_32 => (0, take_bytes(input, 4)?),
        _ => return None,
    };
    Some(Field { tag, number, bytes })
}

/// Takes one record off the front of a batch, and returns its fields.
#[inline(always)]
pub fn take_record<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    if u32::from(take_byte(input)?) != RECORD {
        return None;
    }
    take_delimited(input)
}

/// The key of a record that is a short key and then a value, as most are, with no loop over fields.
#[inline(always)]
pub fn usual_key(mut fields: &[u8]) -> Option<&[u8]> {
    let &[tag, length] = take_bytes(&mut fields, 2)? else {
        return None;
    };
    if u32::from(tag) != KEY || length >= 0x80 {
        return None;
    }
    let key = take_bytes(&mut fields, length.into())?;
    let is_value = u32::from(take_byte(&mut fields)?) == VALUE;
    (is_value && take_varint32(&mut fields)? as usize == fields.len()).then_some(key)
}

#[inline(always)]
fn take_delimited<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_varint32(input)?;
    take_bytes(input, length as usize)
}

#[inline(always)]
fn take_bytes<'a>(input: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    let (taken, rest) = input.split_at_checked(count)?;
    *input = rest;
    Some(taken)
}

#[inline(always)]
fn take_byte(input: &mut &[u8]) -> Option<u8> {
    take_bytes(input, 1).map(|taken| taken[0])
}

#[inline(always)]
fn take_varint32(input: &mut &[u8]) -> Option<u32> {
    match **input {
        [low @ ..0x80, ref rest @ ..] => {
            *input = rest;
            Some(low.into())
        }
        [low, high @ ..0x80, ref rest @ ..] => {
            *input = rest;
            Some(u32::from(low & 0x7f) | u32::from(high) << 7)
        }
        _ => take_varint(input, 5)?.try_into().ok(),
    }
}

#[inline(always)]
fn take_varint(input: &mut &[u8], most_bytes: u32) -> Option<u64> {
    let mut value = 0;
    for place in 0..most_bytes {
        let byte = take_byte(input)?;
        value |= u64::from(byte & 0x7f) << (7 * place);
        if byte < 0x80 {
            // The tenth byte has room for one bit.
            return (place < 9 || byte < 2).then_some(value);
        }
    }
    None
}

#[inline(always)]
pub fn put_number(output: &mut Vec<u8>, tag: u32, mut number: u64) {
    if number < 0x80 {
        return output.extend_from_slice(&[tag as u8, number as u8]);
    }
    output.push(tag as u8);
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
}

#[inline(always)]
pub fn put_bytes(output: &mut Vec<u8>, tag: u32, bytes: &[u8]) {
    put_number(output, tag, bytes.len() as u64);
    output.extend_from_slice(bytes);
}

/// The size of what [`put_number`] writes.
#[inline(always)]
pub fn number_size(number: u64) -> usize {
    1 + prost::encoding::encoded_len_varint(number)
}

/// The size of what [`put_bytes`] writes for `length` bytes.
#[inline(always)]
pub fn bytes_size(length: usize) -> usize {
    number_size(length as u64) + length
}
