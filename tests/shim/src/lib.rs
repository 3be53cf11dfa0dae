//! Stands between a node under test and the C library of 64-bit Linux, by `LD_PRELOAD`.
//!
//! `SHIM_CONTROLS` names a file of native `i64`s, one for each `Control`, which the test changes
//! while the node runs.

// Standing in for system calls cannot be done without it.
#![allow(unsafe_code)]

mod control;

use std::ffi::{c_char, c_int, c_void};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::Duration;

use control::Control;

impl Control {
    fn get(self) -> i64 {
        static FILE: LazyLock<File> = LazyLock::new(|| {
            let path = std::env::var_os("SHIM_CONTROLS").expect("SHIM_CONTROLS is set");
            File::open(path).expect("the controls exist")
        });
        let mut bytes = [0; 8];
        let read = FILE.read_exact_at(&mut bytes, self as u64 * 8);
        read.expect("the controls are whole");
        i64::from_ne_bytes(bytes)
    }
}

const RTLD_NEXT: *mut c_void = -1_isize as *mut c_void;
const CLOCK_REALTIME: c_int = 0;
const AF_INET: u16 = 2;
const EIO: c_int = 5;

/// `struct sockaddr_in`.
#[repr(C)]
struct Address {
    family: u16,
    port: u16,
    host: [u8; 4],
    padding: [u8; 8],
}

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn bind(socket: c_int, address: *const Address, length: u32) -> c_int;
    fn __errno_location() -> *mut c_int;
}

/// Replaces C functions. In each body, `$real` is the function that it replaces.
macro_rules! replace {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty = |$real:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            type Real = unsafe extern "C" fn($($kind),*) -> $result;
            static REAL: LazyLock<Real> = LazyLock::new(|| {
                let name = concat!(stringify!($name), "\0").as_ptr().cast();
                // SAFETY: the C library has a function of this name and signature.
                unsafe { std::mem::transmute::<*mut c_void, Real>(dlsym(RTLD_NEXT, name)) }
            });
            let $real = *REAL;
            // SAFETY: the caller keeps the contract of the real function, and the body needs no more.
            unsafe { $body }
        }
    )*};
}

replace! {
    connect(socket: c_int, address: *const Address, length: u32) -> c_int = |real| {
        if (*address).family == AF_INET {
            let host = (Control::Source.get() as u32).to_be_bytes();
            let source = Address { family: AF_INET, port: 0, host, padding: [0; 8] };
            if bind(socket, &source, size_of::<Address>() as u32) != 0 {
                return -1;
            }
        }
        real(socket, address, length)
    };

    clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int = |real| {
        let result = real(clock, time);
        if result == 0 && clock == CLOCK_REALTIME {
            (*time)[0] += Control::ClockStepSeconds.get();
        }
        result
    };

    pwrite64(file: c_int, bytes: *const c_void, length: usize, at: i64) -> isize = |real| {
        if Control::WritesFail.get() != 0 {
            // A write that fails may have changed a part of its range.
            real(file, bytes, length / 2, at);
            return fail() as isize;
        }
        real(file, bytes, length, at)
    };

    fsync(file: c_int) -> c_int = |real| sync(|| real(file));
    fdatasync(file: c_int) -> c_int = |real| sync(|| real(file));
}

fn sync(real: impl FnOnce() -> c_int) -> c_int {
    std::thread::sleep(Duration::from_millis(Control::SyncDelayMs.get() as u64));
    match Control::SyncsFail.get() {
        0 => real(),
        _ => fail(),
    }
}

fn fail() -> c_int {
    // SAFETY: it points to this thread's `errno`.
    unsafe { *__errno_location() = EIO };
    -1
}
