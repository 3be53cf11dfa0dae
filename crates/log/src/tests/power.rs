//! A disk that can lose power, fail a write or a sync, or be full.
//!
//! Changes reach the real files at once, as they reach the page cache. Beside them it keeps what a
//! sync has made durable. Of the rest, a power cut keeps any subset: each sector of each write, and
//! each change to a directory, on its own.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::disk::{Change, Disk, LOGS_DIR, Layer};
use crate::{Error, Options, Store};

const SECTOR: usize = 512;

pub struct Power {
    dir: PathBuf,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Nothing more reaches the disk.
    Dead,
    /// One write or sync fails.
    Once,
    /// So many changes that need space fail.
    Full(u64),
}

#[derive(Default)]
struct State {
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<Naming>,
    /// Strikes after so many more changes.
    fault: Option<(u64, Fault)>,
    written: u64,
    syncs: u64,
}

#[derive(Default)]
struct Inode {
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

/// One atomic change to a directory.
struct Naming {
    removed: Option<String>,
    added: Option<(String, usize)>,
}

impl Naming {
    fn in_logs_dir(&self) -> bool {
        let name = self
            .removed
            .as_ref()
            .or(self.added.as_ref().map(|(name, _)| name));
        name.unwrap().starts_with(LOGS_DIR)
    }

    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        self.removed.as_ref().map(|name| names.remove(name));
        names.extend(self.added.clone());
    }
}

fn put(file: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    if file.len() < at + bytes.len() {
        file.extend_from_slice(&vec![0; at + bytes.len() - file.len()]);
    }
    file[at..at + bytes.len()].copy_from_slice(bytes);
}

impl Power {
    pub fn new(dir: &Path) -> Arc<Power> {
        Arc::new(Power {
            dir: dir.into(),
            state: Mutex::default(),
        })
    }

    pub fn open(self: &Arc<Power>, options: Options) -> Result<Store, Error> {
        let mut disk = Disk::new(&self.dir);
        disk.layer = Some(self.clone());
        Store::open_disk(disk, options)
    }

    pub fn strike(&self, after_changes: u64, fault: Fault) {
        self.state.lock().fault = Some((after_changes, fault));
    }

    pub fn heal(&self) {
        self.state.lock().fault = None;
    }

    pub fn written(&self) -> u64 {
        self.state.lock().written
    }

    pub fn syncs(&self) -> u64 {
        self.state.lock().syncs
    }

    /// Stops the store as `kill -9` would.
    pub fn kill(&self, store: Store) {
        self.strike(0, Fault::Dead);
        store.close();
        self.heal();
    }

    /// Rewrites the files as a power cut may leave them. The store must be closed.
    pub fn cut(&self, rng: &mut Rng) {
        let state = &mut *self.state.lock();
        state
            .names
            .keys()
            .for_each(|name| std::fs::remove_file(self.dir.join(name)).unwrap());
        let chance = [0.0, 0.5, 0.9][rng.usize(..3)];
        for naming in state
            .unsynced_names
            .drain(..)
            .filter(|_| rng.f64() < chance)
        {
            naming.apply(&mut state.durable_names);
        }
        state.names = state.durable_names.clone();
        for (name, inode) in &state.names {
            let inode = &mut state.inodes[*inode];
            for (mut at, bytes) in inode.unsynced.drain(..) {
                let mut rest = &bytes[..];
                loop {
                    let sector = rest
                        .split_off(..rest.len().min(SECTOR - at % SECTOR))
                        .unwrap();
                    if rng.f64() < chance {
                        put(&mut inode.durable, at, sector);
                    }
                    at += sector.len();
                    if rest.is_empty() {
                        break;
                    }
                }
            }
            std::fs::write(self.dir.join(name), &inode.durable).unwrap();
        }
    }
}

impl State {
    fn failure(&mut self, change: Change) -> Option<io::Error> {
        let (after, fault) = self.fault.as_mut()?;
        if *after > 0 {
            *after -= 1;
            return None;
        }
        let takes_space = matches!(
            change,
            Change::Create(_) | Change::Write(..) | Change::Allocate(..)
        );
        match fault {
            Fault::Dead => Some(io::Error::other("the power is off")),
            Fault::Once
                if matches!(
                    change,
                    Change::Write(..) | Change::Sync(_) | Change::SyncDir(_)
                ) =>
            {
                self.fault = None;
                Some(io::Error::other("the disk has failed"))
            }
            Fault::Full(left @ 1..) if takes_space => {
                *left -= 1;
                Some(io::ErrorKind::StorageFull.into())
            }
            _ => None,
        }
    }

    fn rename(&mut self, removed: Option<&str>, added: Option<(&str, usize)>) {
        let naming = Naming {
            removed: removed.map(String::from),
            added: added.map(|(name, inode)| (name.into(), inode)),
        };
        naming.apply(&mut self.names);
        self.unsynced_names.push(naming);
    }

    /// `None` for a file that was removed while it was open.
    fn inode(&mut self, name: &str) -> Option<&mut Inode> {
        self.inodes.get_mut(*self.names.get(name)?)
    }
}

impl Layer for Power {
    fn change(&self, change: Change, apply: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        let state = &mut *self.state.lock();
        if let Some(error) = state.failure(change) {
            return Err(error);
        }
        match change {
            Change::Sync(_) | Change::SyncDir(_) => state.syncs += 1,
            _ => apply()?,
        }
        match change {
            Change::Create(name) => {
                state.inodes.push(Inode::default());
                state.rename(None, Some((name, state.inodes.len() - 1)));
            }
            Change::Rename(from, to) => state.rename(Some(from), Some((to, state.names[from]))),
            Change::Remove(name) => state.rename(Some(name), None),
            Change::Write(name, at, bytes) => {
                state.written += bytes.len() as u64;
                if let Some(inode) = state.inode(name) {
                    inode.unsynced.push((at as usize, bytes.to_vec()));
                }
            }
            Change::Allocate(name, len) => {
                if let Some(inode) = state.inode(name) {
                    inode.unsynced.push((len as usize, Vec::new()));
                }
            }
            Change::Sync(name) => {
                if let Some(Inode { durable, unsynced }) = state.inode(name) {
                    unsynced
                        .drain(..)
                        .for_each(|(at, bytes)| put(durable, at, &bytes));
                }
            }
            Change::SyncDir(dir) => {
                let inside = |naming: &mut Naming| match dir {
                    "" => !naming.in_logs_dir(),
                    dir => dir == LOGS_DIR && naming.in_logs_dir(),
                };
                for naming in state.unsynced_names.extract_if(.., inside) {
                    naming.apply(&mut state.durable_names);
                }
            }
        }
        Ok(())
    }
}
