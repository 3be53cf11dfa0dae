//! Memory for direct I/O, and reading a file through it.

use std::ops::Range;

use memmap2::{Advice, MmapMut};

use crate::Error;
use crate::disk::{BLOCK, File};

const SMALL: usize = 128 << 10;
pub(crate) const HUGE_PAGE: usize = 2 << 20;
const READ_AHEAD: u64 = 2 << 20;

/// A mapping of its own, so it is aligned, and dropping it gives the memory back.
#[derive(Default)]
pub(crate) struct Aligned(Option<MmapMut>);

impl Aligned {
    /// `len` bytes, which keep their content unless `len` has grown.
    pub fn get(&mut self, len: usize) -> Result<&mut [u8], Error> {
        let memory = match self.0.take() {
            Some(memory) if memory.len() >= len => memory,
            _ => allocate(len)
                .map_err(|cause| Error::Io(format!("cannot allocate {len} bytes: {cause}")))?,
        };
        Ok(&mut self.0.insert(memory)[..len])
    }

    pub fn all(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn all_mut(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().unwrap_or_default()
    }

    pub fn is_held(&self) -> bool {
        self.0.is_some()
    }
}

fn allocate(len: usize) -> std::io::Result<MmapMut> {
    if len <= SMALL {
        return MmapMut::map_anon(SMALL);
    }
    let memory = MmapMut::map_anon(len.next_power_of_two().max(HUGE_PAGE))?;
    // A device gets one piece for each run of adjacent pages. On a virtual disk, huge pages
    // measured five times the write rate.
    _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

/// Reads a file from front to back in large pieces.
pub(crate) struct Window {
    file: File,
    pub file_len: u64,
    buffer: Aligned,
    held: Range<u64>,
}

impl Window {
    pub fn new(file: File) -> Result<Window, Error> {
        let (file_len, buffer) = (file.len()?, Aligned::default());
        Ok(Window {
            file,
            file_len,
            buffer,
            held: 0..0,
        })
    }

    /// `None` if the file ends first.
    pub fn bytes(&mut self, at: u64, len: u64) -> Result<Option<&[u8]>, Error> {
        let Some(end) = at.checked_add(len).filter(|end| *end <= self.file_len) else {
            return Ok(None);
        };
        if at < self.held.start || end > self.held.end {
            let start = at - at % BLOCK as u64;
            let wanted = (end - start).max(READ_AHEAD).min(self.file_len - start) as usize;
            self.held = 0..0;
            let into = self.buffer.get(wanted.next_multiple_of(BLOCK))?;
            self.held = start..start + self.file.read(start, into)? as u64;
        }
        let held = self
            .buffer
            .get((self.held.end - self.held.start) as usize)?;
        Ok(held.get((at - self.held.start) as usize..(end - self.held.start) as usize))
    }
}
