//! The store's files. Every change to the disk goes through here.
//!
//! An error says what may be done next: [`Error::Full`] and [`Error::Io`] harmed nothing, while
//! [`Error::Failed`] is a failed write or sync, after which the kernel's view cannot be trusted.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;

use crate::{Error, LogId};

/// What direct I/O is aligned to, in memory and in the file.
pub(crate) const BLOCK: usize = 4096;
pub(crate) const LOGS_DIR: &str = "logs";

/// A file that belongs to one log. Its number is never used again while the file may be named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum LogFile {
    Segment(LogId, u64),
    State(LogId, u64),
}

impl LogFile {
    pub fn name(self) -> String {
        match self {
            LogFile::Segment(log, number) => format!("{LOGS_DIR}/{log}-{number}.segment"),
            LogFile::State(log, number) => format!("{LOGS_DIR}/{log}-{number}.state"),
        }
    }

    pub fn parse(name: &str) -> Option<LogFile> {
        let (log, rest) = name.split_once('-')?;
        let (number, kind) = rest.split_once('.')?;
        let (log, number) = (LogId(log.parse().ok()?), number.parse().ok()?);
        match kind {
            "segment" => Some(LogFile::Segment(log, number)),
            "state" => Some(LogFile::State(log, number)),
            _ => None,
        }
    }

    pub fn number(self) -> u64 {
        let (LogFile::Segment(_, number) | LogFile::State(_, number)) = self;
        number
    }
}

/// One change to the disk.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change<'a> {
    Create(&'a str),
    Write(&'a str, u64, &'a [u8]),
    Allocate(&'a str, u64),
    Sync(&'a str),
    SyncDir(&'a str),
    Rename(&'a str, &'a str),
    Remove(&'a str),
}

/// Stands between the store and the disk, to fail or forget changes.
pub(crate) trait Layer: Send + Sync {
    fn change(&self, change: Change, apply: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()>;
}

#[derive(Clone)]
pub(crate) struct Disk {
    root: std::sync::Arc<Path>,
    pub layer: Option<std::sync::Arc<dyn Layer>>,
}

/// Keeps other processes out of the directory.
pub(crate) struct Lock(fs::File);

impl Drop for Lock {
    /// Closing is not enough: a child process that is being started has a copy of the descriptor.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

pub(crate) struct File {
    disk: Disk,
    name: String,
    file: fs::File,
}

impl Disk {
    pub fn new(root: &Path) -> Disk {
        let root = root.into();
        Disk { root, layer: None }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn error(&self, action: &str, name: &str, cause: &io::Error) -> Error {
        let text = format!("cannot {action} {}: {cause}", self.path(name).display());
        match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Error::Full(text),
            _ => Error::Io(text),
        }
    }

    fn change(
        &self,
        change: Change,
        mut apply: impl FnMut() -> io::Result<()>,
    ) -> Result<(), Error> {
        let result = match &self.layer {
            Some(layer) => layer.change(change, &mut apply),
            None => apply(),
        };
        result.map_err(|cause| match change {
            Change::Create(name) => self.error("create", name, &cause),
            Change::Allocate(name, len) => {
                self.error(&format!("take {len} bytes for"), name, &cause)
            }
            Change::Remove(name) => self.error("remove", name, &cause),
            Change::Rename(from, to) => self.error(&format!("rename {from} to"), to, &cause),
            Change::Write(name, at, bytes) => {
                let action = format!("write {} bytes at {at} of", bytes.len());
                match self.error(&action, name, &cause) {
                    Error::Io(text) => Error::Failed(text),
                    full => full,
                }
            }
            Change::Sync(name) | Change::SyncDir(name) => Error::Failed(format!(
                "cannot sync {}: {cause}",
                self.path(name).display()
            )),
        })
    }

    /// Creates the directories, durably.
    pub fn create_dirs(&self) -> Result<(), Error> {
        let logs = self.path(LOGS_DIR);
        let missing = logs.ancestors().take_while(|dir| !dir.exists()).count();
        fs::create_dir_all(&logs).map_err(|cause| self.error("create", LOGS_DIR, &cause))?;
        (0..missing).try_for_each(|up| self.sync_dir(&"../".repeat(up)))
    }

    pub fn lock(&self) -> Result<Lock, Error> {
        let dir = fs::File::open(&self.root).map_err(|cause| self.error("open", "", &cause))?;
        match dir.try_lock() {
            Ok(()) => Ok(Lock(dir)),
            Err(fs::TryLockError::WouldBlock) => Err(Error::Locked(self.root.to_path_buf())),
            Err(fs::TryLockError::Error(cause)) => Err(self.error("lock", "", &cause)),
        }
    }

    /// Creates an empty file, in place of any that is there.
    pub fn create(&self, name: &str) -> Result<(), Error> {
        self.change(Change::Create(name), || {
            fs::File::create(self.path(name)).map(drop)
        })
    }

    /// `None` if there is no such file. `direct` bypasses the page cache where the file system
    /// can, and all I/O must then be aligned to [`BLOCK`].
    pub fn open(&self, name: &str, access: Access) -> Result<Option<File>, Error> {
        let open = |flags: OFlags| {
            OpenOptions::new()
                .read(true)
                .write(access.write)
                .custom_flags(flags.bits() as i32)
                .open(self.path(name))
        };
        let mut opened = open(if access.direct {
            OFlags::DIRECT
        } else {
            OFlags::empty()
        });
        if opened
            .as_ref()
            .is_err_and(|cause| cause.kind() == ErrorKind::InvalidInput)
        {
            opened = open(OFlags::empty());
        }
        match opened {
            Ok(file) => Ok(Some(File {
                disk: self.clone(),
                name: name.to_owned(),
                file,
            })),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(self.error("open", name, &cause)),
        }
    }

    pub fn create_and_open(&self, name: &str, access: Access) -> Result<File, Error> {
        self.create(name)?;
        let gone = || self.error("open", name, &ErrorKind::NotFound.into());
        self.open(name, access)?.ok_or_else(gone)
    }

    /// Writes and syncs a whole new file, but not its directory. A failure leaves no file.
    pub fn write_file(&self, name: &str, parts: &[&[u8]]) -> Result<(), Error> {
        let file = self.create_and_open(name, Access::WRITE)?;
        let mut at = 0;
        let written = parts.iter().try_for_each(|part| {
            file.write(at, part)?;
            at += part.len() as u64;
            Ok(())
        });
        written
            .and_then(|()| file.sync())
            .inspect_err(|_| _ = self.remove(name))
    }

    pub fn read_file(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        match fs::read(self.path(name)) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(self.error("read", name, &cause)),
        }
    }

    /// Succeeds if the file is gone already.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.change(Change::Remove(name), || {
            match fs::remove_file(self.path(name)) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
                result => result,
            }
        })
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        self.change(Change::Rename(from, to), || {
            fs::rename(self.path(from), self.path(to))
        })
    }

    pub fn sync_dir(&self, name: &str) -> Result<(), Error> {
        let dir =
            fs::File::open(self.path(name)).map_err(|cause| self.error("open", name, &cause))?;
        self.change(Change::SyncDir(name), || dir.sync_all())
    }

    pub fn log_files(&self) -> Result<Vec<LogFile>, Error> {
        let list = || -> io::Result<Vec<LogFile>> {
            let mut files = Vec::new();
            for entry in fs::read_dir(self.path(LOGS_DIR))? {
                files.extend(entry?.file_name().to_str().and_then(LogFile::parse));
            }
            Ok(files)
        };
        match list() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            result => result.map_err(|cause| self.error("list", LOGS_DIR, &cause)),
        }
    }

    /// The file system's free and total bytes.
    pub fn capacity(&self) -> Result<(u64, u64), Error> {
        let stat = rustix::fs::statvfs(&*self.root)
            .map_err(|cause| self.error("measure", "", &cause.into()))?;
        Ok((stat.f_bavail * stat.f_frsize, stat.f_blocks * stat.f_frsize))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub write: bool,
    pub direct: bool,
}

impl Access {
    pub const READ: Access = Access {
        write: false,
        direct: false,
    };
    pub const READ_DIRECT: Access = Access {
        write: false,
        direct: true,
    };
    pub const WRITE: Access = Access {
        write: true,
        direct: false,
    };
    pub const WRITE_DIRECT: Access = Access {
        write: true,
        direct: true,
    };
}

impl File {
    pub fn as_std(&self) -> &fs::File {
        &self.file
    }

    pub fn len(&self) -> Result<u64, Error> {
        let metadata = self.file.metadata();
        Ok(metadata
            .map_err(|cause| self.disk.error("measure", &self.name, &cause))?
            .len())
    }

    /// Reads until `into` is full or the file ends.
    pub fn read(&self, at: u64, into: &mut [u8]) -> Result<usize, Error> {
        let wanted = self.len()?.saturating_sub(at).min(into.len() as u64) as usize;
        let mut done = 0;
        while done < wanted {
            match self.file.read_at(&mut into[done..], at + done as u64) {
                Ok(0) => break,
                Ok(read) => done += read,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(self.disk.error("read", &self.name, &cause)),
            }
        }
        Ok(done)
    }

    pub fn write(&self, at: u64, bytes: &[u8]) -> Result<(), Error> {
        let change = Change::Write(&self.name, at, bytes);
        self.disk
            .change(change, || self.file.write_all_at(bytes, at))
    }

    /// Grows the file to `len`, and takes the space now where the file system can.
    pub fn allocate(&self, len: u64) -> Result<(), Error> {
        self.disk.change(
            Change::Allocate(&self.name, len),
            || match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, len) {
                Err(Errno::OPNOTSUPP) => self.file.set_len(len.max(self.file.metadata()?.len())),
                result => Ok(result?),
            },
        )
    }

    /// Sends the written pages to the device without waiting. It promises nothing, and the next
    /// sync reports any failure.
    pub fn start_writeback(&self) {
        #[allow(unsafe_code)]
        // SAFETY: the call takes only numbers, and the descriptor is open.
        unsafe {
            libc::sync_file_range(self.file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE)
        };
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.disk
            .change(Change::Sync(&self.name), || self.file.sync_data())
    }
}
