//! Calls into the real driver.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

/// A handle, or an address on the device.
pub type Handle = usize;
/// The driver's `CUresult`.
pub type Status = u32;

pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;

const RTLD_NOW: c_int = 2;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
}

/// The driver's own function of that name, or null. It is looked up once for each `cache`.
pub fn find(name: &str, cache: &AtomicPtr<c_void>) -> *mut c_void {
    if cache.load(Relaxed).is_null() {
        let name = CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default();
        // SAFETY: both names end in a NUL, and the program has asked for this library itself.
        unsafe {
            let library = dlopen(c"libcuda.so.1".as_ptr(), RTLD_NOW);
            if !library.is_null() {
                cache.store(crate::lookup::real_dlsym()(library, name.as_ptr()), Relaxed);
            }
        }
    }
    cache.load(Relaxed)
}

/// Calls the driver's function of that name, whose parameters have the types of these arguments.
macro_rules! real {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        static FUNCTION: std::sync::atomic::AtomicPtr<std::ffi::c_void> =
            std::sync::atomic::AtomicPtr::new(std::ptr::null_mut());
        match $crate::driver::find(concat!(stringify!($name), "\0"), &FUNCTION) {
            function if function.is_null() => $crate::driver::NOT_FOUND,
            #[allow(clippy::missing_transmute_annotations)]
            function => unsafe {
                let function: unsafe extern "C" fn($(real!(@any $argument)),*) -> $crate::driver::Status =
                    std::mem::transmute(function);
                function($($argument),*)
            },
        }
    }};
    (@any $argument:expr) => { _ };
}
pub(crate) use real;

pub fn check(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}
