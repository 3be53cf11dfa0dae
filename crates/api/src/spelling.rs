//! The API's enums as people write them.

use crate::Error;
use crate::v1::{Compression, ErrorReason, ExchangeType, Right};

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

impl ExchangeType {
    /// The type as people write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
        }
    }
}

impl Right {
    /// The right as people write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Produce => "produce",
            Self::Consume => "consume",
            Self::Admin => "admin",
        }
    }
}
