//! zstd with a context for each thread, since making one costs more than a small batch does.

use std::cell::RefCell;
use std::io::Cursor;

use zstd::zstd_safe::{CCtx, DCtx, compress_bound, get_error_name};

const LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Appends one zstd frame to `out`.
pub fn compress(plain: &[u8], out: &mut Vec<u8>) {
    out.reserve(compress_bound(plain.len()));
    let end = out.len() as u64;
    let mut out = Cursor::new(out);
    out.set_position(end);
    let written = COMPRESSOR.with_borrow_mut(|context| context.compress(&mut out, plain, LEVEL));
    written.expect("there is room for the worst case");
}

/// Fails if there is more than `length`. It takes no other memory, whatever window the data names.
pub fn decompress(packed: &[u8], length: usize) -> Result<Vec<u8>, &'static str> {
    let mut plain = Vec::with_capacity(length);
    let written = DECOMPRESSOR.with_borrow_mut(|context| context.decompress(&mut plain, packed));
    written.map(|_| plain).map_err(get_error_name)
}
