//! Harms a node's files.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    FlipBit,
    Truncate,
    Remove,
}

impl Damage {
    /// Harms the part of `path` that is in use, and says how.
    pub fn apply(self, path: &Path, rng: &mut Rng) -> String {
        let bytes = fs::read(path).expect("the file is readable");
        // Files are allocated ahead, and harm to their padding would test nothing.
        let used = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0);
        let at = rng.usize(..=used);
        let file = File::options().write(true).open(path);
        let file = file.expect("the file is writable");
        let harmed = match self {
            Damage::FlipBit => file.write_all_at(&[bytes[at] ^ (1 << rng.u8(..8))], at as u64),
            Damage::Truncate => file.set_len(at as u64),
            Damage::Remove => fs::remove_file(path),
        };
        harmed.and(file.sync_all()).expect("the file is writable");
        format!("{self:?} at {at} of {used} in {}", path.display())
    }
}

/// Flips a bit in the first `word` of each file in `directory` itself that has one.
#[track_caller]
pub fn flip_bit_in(directory: &Path, word: &str) {
    let mut files = files_under(directory);
    files.retain(|file| file.parent() == Some(directory) && !file.ends_with("reserve"));
    let mut is_harmed = false;
    for file in files {
        let mut bytes = fs::read(&file).expect("the file is readable");
        if let Some(at) = memchr::memmem::find(&bytes, word.as_bytes()) {
            bytes[at] ^= 1;
            fs::write(file, bytes).expect("the file is writable");
            is_harmed = true;
        }
    }
    assert!(is_harmed, "no file holds {word}");
}

/// The files under `directory` that are not empty, in order.
pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(found) if found.is_dir() => files.extend(files_under(&entry.path())),
            Ok(found) if found.len() > 0 => files.push(entry.path()),
            _ => {}
        }
    }
    files.sort();
    files
}
