//! The broker's defaults that its clients also go by.

/// How old a record must be, as well as consumed, before a topic with no retention rule deletes it.
pub const RETENTION_MS: u64 = 7 * 24 * 3600 * 1000;

/// How long a topic recognises a record id.
pub const DEDUP_WINDOW_MS: u64 = 120_000;

/// What a consumer that names no prefetch is leased at first, and at least.
pub const PREFETCH: u64 = 100;
