//! The one rule for the names that users choose.

use crate::Error;
use crate::limits::{HELD_ID_BYTES, NAME_BYTES};
use crate::v1::ErrorReason;

/// Checks a name that a user chose. `what` is the kind of thing it names, such as `"topic"`.
pub fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let fault = if name.is_empty() {
        "is empty".to_owned()
    } else if name.len() > NAME_BYTES {
        format!("is {} bytes long; the limit is {NAME_BYTES}", name.len())
    } else if let Some(c) = name.chars().find(|&c| !is_allowed(c)) {
        format!("{name:?} contains {c:?}; use only a-z A-Z 0-9 . _ -")
    } else if name.starts_with("__") {
        format!("{name:?} starts with \"__\", which is kept for the broker's own names")
    } else {
        return Ok(());
    };
    let message = format!("the {what} name {fault}");
    Err(Error::new(ErrorReason::InvalidName, message))
}

/// An id for a transaction that the grants on its producer group cover too.
pub fn transaction_id(producer_group: &str, random: u128) -> String {
    let ending = format!(".{random:032x}");
    let kept = producer_group.floor_char_boundary(HELD_ID_BYTES - ending.len());
    [&producer_group[..kept], &ending].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_the_fault() {
        let refusal = |name: &str| check_name("topic", name).unwrap_err().to_string();
        assert!(refusal("").contains("is empty"));
        assert!(refusal(&"a".repeat(250)).contains("249"));
        assert!(refusal("a\x1b[0m").contains("contains '\\u{1b}'"));
        assert!(refusal("__delay").contains("\"__\""));
        assert_eq!(check_name("topic", "_Orders.v1-2"), Ok(()));
        assert_eq!(check_name("topic", &"a".repeat(249)), Ok(()));
    }
}
