//! The pieces that every stored format is made of. Integers are little-endian.

use bytes::{Buf, BufMut};

use crate::{EntryId, LogId, LogIndex, Offset, Vote};

pub(crate) const VERSION: u32 = 1;

/// A value with a stored form. `take` gives `None` for bytes that are not one.
pub(crate) trait Codec: Sized {
    fn put(&self, out: &mut impl BufMut);
    fn take(from: &mut &[u8]) -> Option<Self>;
}

/// Stores a struct as the named fields in order; any others start at their defaults.
macro_rules! fields {
    ($name:ident { $($field:tt),* } $(..$rest:expr)?) => {
        impl $crate::codec::Codec for $name {
            fn put(&self, out: &mut impl bytes::BufMut) {
                $($crate::codec::Codec::put(&self.$field, out);)*
            }

            fn take(from: &mut &[u8]) -> Option<Self> {
                Some($name { $($field: $crate::codec::Codec::take(from)?,)* $(..$rest)? })
            }
        }
    };
}
pub(crate) use fields;

fields!(LogId { 0 });
fields!(LogIndex { 0 });
fields!(Offset { 0 });
fields!(EntryId { term, index });
fields!(Vote {
    term,
    node,
    committed
});

impl Codec for u64 {
    fn put(&self, out: &mut impl BufMut) {
        out.put_u64_le(*self);
    }

    fn take(from: &mut &[u8]) -> Option<u64> {
        from.try_get_u64_le().ok()
    }
}

impl Codec for u32 {
    fn put(&self, out: &mut impl BufMut) {
        out.put_u32_le(*self);
    }

    fn take(from: &mut &[u8]) -> Option<u32> {
        from.try_get_u32_le().ok()
    }
}

impl Codec for bool {
    fn put(&self, out: &mut impl BufMut) {
        out.put_u8(u8::from(*self));
    }

    fn take(from: &mut &[u8]) -> Option<bool> {
        let byte = from.try_get_u8().ok()?;
        (byte <= 1).then_some(byte == 1)
    }
}

impl<T: Codec> Codec for Option<T> {
    fn put(&self, out: &mut impl BufMut) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn take(from: &mut &[u8]) -> Option<Option<T>> {
        match bool::take(from)? {
            true => T::take(from).map(Some),
            false => Some(None),
        }
    }
}

impl<T: Codec> Codec for Vec<T> {
    fn put(&self, out: &mut impl BufMut) {
        (self.len() as u32).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(from: &mut &[u8]) -> Option<Vec<T>> {
        (0..u32::take(from)?).map(|_| T::take(from)).collect()
    }
}

/// What every file starts with: a magic, the version, two numbers that name it, and a checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileHeader {
    pub magic: [u8; 8],
    pub name: [u64; 2],
}

impl FileHeader {
    pub const LEN: usize = 32;

    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let mut out = &mut bytes[..];
        out.put_slice(&self.magic);
        out.put_u32_le(VERSION);
        out.put_u64_le(self.name[0]);
        out.put_u64_le(self.name[1]);
        let checksum = crc32fast::hash(&bytes[..28]);
        bytes[28..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// The header at the front of `bytes` and its version, if its checksum holds.
    pub fn decode(bytes: &[u8]) -> Option<(FileHeader, u32)> {
        let (magic, mut from) = bytes.get(..Self::LEN)?.split_first_chunk()?;
        let version = from.get_u32_le();
        let name = [from.get_u64_le(), from.get_u64_le()];
        let sound = from.get_u32_le() == crc32fast::hash(&bytes[..28]);
        let magic = *magic;
        sound.then_some((FileHeader { magic, name }, version))
    }
}
