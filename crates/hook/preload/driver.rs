//! Calls into the real driver.

use std::{
    collections::BTreeSet,
    ffi::{CStr, c_int, c_uint, c_void},
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

use crate::libraries::{RTLD_NOW, dlopen};

/// A handle, or an address on the device.
pub type Handle = usize;
/// The driver's `CUresult`.
pub type Status = u32;

pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const INVALID_PTX: Status = 218;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;

const COMPUTE_CAPABILITY: [c_uint; 2] = [75, 76];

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
        $crate::driver::call!($crate::driver::find(concat!(stringify!($name), "\0"), &FUNCTION), $($argument),*)
    }};
}
pub(crate) use real;

/// Calls the function at an address, unless that is null.
macro_rules! call {
    (@any $argument:expr) => { _ };
    ($address:expr, $($argument:expr),*) => {
        match $address {
            function if function.is_null() => $crate::driver::NOT_FOUND,
            #[allow(clippy::missing_transmute_annotations, unused_unsafe)]
            function => unsafe {
                let function: unsafe extern "C" fn($($crate::driver::call!(@any $argument)),*) -> $crate::driver::Status =
                    std::mem::transmute(function);
                function($($argument),*)
            },
        }
    };
}
pub(crate) use call;

pub fn check(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

/// Its release of CUDA, major and minor.
pub fn release() -> [u32; 2] {
    let mut number: c_uint = 0;
    real!(cuDriverGetVersion(&raw mut number));
    [number / 1000, number % 1000 / 10]
}

/// That of the GPU of this thread's context, as in 90.
pub fn current_architecture() -> Option<u32> {
    let mut device: c_int = 0;
    check(real!(cuCtxGetDevice(&raw mut device))).ok()?;
    architecture(device)
}

/// Those of all GPUs, each once.
pub fn all_architectures() -> Vec<u32> {
    let mut count: c_int = 0;
    real!(cuDeviceGetCount(&raw mut count));
    let of_gpu = |ordinal: c_int| {
        let mut device: c_int = 0;
        check(real!(cuDeviceGet(&raw mut device, ordinal))).ok()?;
        architecture(device)
    };
    Vec::from_iter(BTreeSet::from_iter((0..count).filter_map(of_gpu)))
}

fn architecture(device: c_int) -> Option<u32> {
    let [major, minor] = COMPUTE_CAPABILITY.map(|attribute| {
        let mut value: c_uint = 0;
        check(real!(cuDeviceGetAttribute(&raw mut value, attribute, device))).ok().map(|()| value)
    });
    Some(10 * major? + minor?)
}
