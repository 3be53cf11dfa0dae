//! The Rust client for Stratalog.
