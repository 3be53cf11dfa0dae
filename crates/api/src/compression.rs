//! The names that people use for a topic's compression.

use crate::Error;
use crate::v1::{Compression, ErrorReason};

impl Compression {
    /// `none`, `lz4` or `zstd`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified | Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// The reverse of [`Compression::name`], in either letter case.
    pub fn from_name(name: &str) -> Result<Self, Error> {
        let mut known = [Self::None, Self::Lz4, Self::Zstd].into_iter();
        let found = known.find(|known| known.name().eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| Error::new(ErrorReason::InvalidArgument, "expected none, lz4 or zstd"))
    }
}
