//! Deciding where a record goes by its routing key and headers.
//!
//! Exchanges and group filters use the same two matchers. Each holds all its rules in one tree, so a
//! record pays for the rules that it could match, and not for how many there are.

mod exchange;
mod filter;
mod headers;
mod patterns;
mod router;
#[cfg(test)]
mod tests;

pub use exchange::Exchange;
pub use filter::{Filter, check_filter};
pub use patterns::{Patterns, Walk, check_pattern};
pub use router::{Routed, check_copies};
