//! Read-only maps of segments: a bounded cache, which holds no file descriptors.

use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use lru::LruCache;
use memmap2::{Advice, Mmap, MmapOptions};
use parking_lot::Mutex;

use crate::codec::FileHeader;
use crate::disk::{Access, Disk, LogFile};
use crate::{Error, LogId, segment};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(2048).unwrap();

pub(crate) struct Maps(Mutex<LruCache<u64, Map>>);

#[derive(Clone)]
pub(crate) struct Map {
    map: Arc<Mmap>,
    /// All of the map, which may reach past the end of the file. Call `load` before touching it.
    pub bytes: Bytes,
}

struct Owner(Arc<Mmap>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Default for Maps {
    fn default() -> Maps {
        Maps(Mutex::new(LruCache::sparse(CAPACITY)))
    }
}

impl Maps {
    /// A map of at least the first `len` bytes of a segment.
    pub fn get(&self, disk: &Disk, log: LogId, number: u64, len: u64) -> Result<Map, Error> {
        if let Some(map) = self
            .0
            .lock()
            .get(&number)
            .filter(|map| map.bytes.len() as u64 >= len)
        {
            return Ok(map.clone());
        }
        let map = Map::open(disk, log, number, len)?;
        let evicted = self.0.lock().push(number, map.clone());
        drop(evicted);
        // A map keeps a removed file's space, and the remover may have just missed this one.
        if !disk.path(&LogFile::Segment(log, number).name()).exists() {
            self.forget(number);
        }
        Ok(map)
    }

    pub fn forget(&self, number: u64) {
        let evicted = self.0.lock().pop(&number);
        drop(evicted);
    }

    pub fn clear(&self) {
        let evicted = std::mem::replace(&mut *self.0.lock(), LruCache::sparse(CAPACITY));
        drop(evicted);
    }
}

impl Map {
    fn open(disk: &Disk, log: LogId, number: u64, len: u64) -> Result<Map, Error> {
        let name = LogFile::Segment(log, number).name();
        let damaged = |what: &str| Error::Damaged {
            log,
            detail: format!("{name} {what}"),
        };
        let file = disk
            .open(&name, Access::READ)?
            .ok_or_else(|| damaged("is missing"))?;
        let mut header = [0; FileHeader::LEN];
        file.read(0, &mut header)?;
        if header != segment::file_header(log, number) {
            return Err(damaged("does not start with its header"));
        }
        // Room to grow, so that an active segment is not mapped again for each read.
        let room = (len as usize).next_power_of_two().max(1 << 20);
        #[allow(unsafe_code)]
        // SAFETY: the store holds the directory's lock, never shrinks a segment, and never changes
        // the bytes of a frame that a reader can find. Only those bytes are read.
        let map = unsafe { MmapOptions::new().len(room).map(file.as_std()) };
        let map = Arc::new(map.map_err(|cause| disk.error("map", &name, &cause))?);
        // Cold bytes then come in large pieces, at a fraction of the CPU.
        _ = map.advise(Advice::HugePage);
        let bytes = Bytes::from_owner(Owner(map.clone()));
        Ok(Map { map, bytes })
    }

    /// Brings `range` into memory, or fails where touching it would raise SIGBUS.
    pub fn load(&self, range: Range<usize>) -> io::Result<()> {
        match self
            .map
            .advise_range(Advice::PopulateRead, range.start, range.len())
        {
            // Before Linux 5.14, pages come in as they are touched.
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => Ok(()),
            result => result,
        }
    }
}
