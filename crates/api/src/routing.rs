//! What the broker and its clients share about filters and replies.

use crate::RecordView;
use crate::v1::Filter;

/// The header of a request that says where its reply goes.
pub const REPLY_TO: &str = "stratalog-reply-to";

/// The length of that header's value.
pub const REPLY_TO_BYTES: usize = 32;

impl<'a> RecordView<'a> {
    /// Where its reply goes, if it is a request.
    pub fn reply_to(&self) -> Option<&'a [u8]> {
        self.header(REPLY_TO)
            .filter(|to| to.len() == REPLY_TO_BYTES)
    }
}

impl Filter {
    /// Whether nothing is set.
    pub fn selects_all(&self) -> bool {
        self.routing_keys.is_empty() && self.headers.is_empty()
    }
}
