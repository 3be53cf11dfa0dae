//! Fuzz targets: each feeds bytes to one reader, and panics if that breaks a promise.
//! `docs/testing.md` says how to run them.

mod batch;
mod compressed;
mod frame;
mod journal;
#[path = "../../../crates/cli/src/parse.rs"]
pub mod parse;
mod pattern;
mod position;
mod sample;
mod seal;

pub struct Target {
    pub name: &'static str,
    /// Says whether the reader accepted the input.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that the reader accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($name:ident),*) => {
        &[$(Target { name: stringify!($name), run: $name::run, seeds: $name::seeds }),*]
    };
}

pub const TARGETS: &[Target] = targets![batch, compressed, frame, journal, pattern, position];
