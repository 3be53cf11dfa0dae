//! Tokens' secrets, and their hashes.
//!
//! A secret is 256 random bits, so one SHA-256 protects it as well as any slow hash would, and the
//! time that looking a hash up takes tells nothing of use.

use std::fmt;
use std::str::FromStr;

use ring::digest::{Context, SHA256};
use ring::rand::{SystemRandom, generate};

/// Lets people and scanners recognise a secret.
const SECRET_PREFIX: &str = "slt_";
const HASH_PREFIX: &str = "sha256:";

/// A number that earlier ones tell nothing of.
pub fn unguessable() -> u128 {
    let bytes = generate(&SystemRandom::new()).expect("the system has random numbers");
    u128::from_le_bytes(bytes.expose())
}

/// The secret of a new token.
pub fn new_secret() -> String {
    let (high, low) = (unguessable(), unguessable());
    format!("{SECRET_PREFIX}{high:032x}{low:032x}")
}

/// What is kept of a secret. As text, it is `sha256:` and 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TokenHash([u8; 32]);

impl TokenHash {
    pub fn of(secret: &[u8]) -> TokenHash {
        TokenHash(sha256(&[secret]))
    }
}

/// A name for `id` that only the token with this hash gets, and that no other can work out.
pub(super) fn private_name(token_hash: &[u8], id: &str) -> String {
    let digest = sha256(&[token_hash, id.as_bytes()]);
    format!("{:032x}", u128::from_be_bytes(digest.as_chunks().0[0]))
}

fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    let mut context = Context::new(&SHA256);
    parts.iter().for_each(|part| context.update(part));
    context.finish().as_ref().as_chunks().0[0]
}

impl AsRef<[u8]> for TokenHash {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for TokenHash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(HASH_PREFIX)?;
        (self.0.iter()).try_for_each(|byte| write!(formatter, "{byte:02x}"))
    }
}

/// The error does not quote the text, which may be a secret that was given by mistake.
impl FromStr for TokenHash {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<TokenHash, Self::Err> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.starts_with(SECRET_PREFIX) {
            return Err("it holds a token's secret, and a node takes only the hash of one");
        }
        let digits = text.strip_prefix(HASH_PREFIX).filter(|digits| {
            digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
        });
        let digits = digits.ok_or("expected sha256: and 64 hexadecimal digits")?;
        let byte = |at: usize| u8::from_str_radix(&digits[2 * at..][..2], 16).unwrap_or_default();
        Ok(TokenHash(std::array::from_fn(byte)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_is_the_sha256_of_the_secret() {
        let text = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(TokenHash::of(b"abc").to_string(), text);
        assert_eq!(format!("{text}\r\n").parse(), Ok(TokenHash::of(b"abc")));
        assert!(text[..70].parse::<TokenHash>().is_err());
    }
}
