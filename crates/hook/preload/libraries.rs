//! Finds the real NVRTC or nvJitLink behind a call.
//!
//! A process may hold several releases of each, and a handle that one has made must not reach
//! another. So a program that looks a function up gets a copy that is bound to the library it asked,
//! and a program that is linked with one is told by its return address.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    hint::black_box,
    ptr::{NonNull, null_mut},
    sync::atomic::{AtomicPtr, Ordering::SeqCst},
};

use crate::lookup::{RTLD_NEXT, real_dlsym};

pub const RTLD_NOW: c_int = 2;
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;
/// More frames than this library ever has on the stack.
const MAX_FRAMES: usize = 16;

unsafe extern "C" {
    pub fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlclose(library: *mut c_void) -> c_int;
    fn dladdr(address: *const c_void, information: *mut [*const c_char; 4]) -> c_int;
    fn backtrace(frames: *mut *const c_void, count: c_int) -> c_int;
}

/// The path of the loaded file that has this address.
pub fn file_of(address: *const c_void) -> Option<*const c_char> {
    let mut information = [std::ptr::null(); 4];
    // SAFETY: it only compares the address, and fills in four pointers.
    (unsafe { dladdr(address, &mut information) } != 0).then_some(information[0])
}

pub fn is_ours(address: *const c_void) -> bool {
    file_of(address) == file_of(is_ours as _)
}

/// What the code that has called this library would find by that name, if we were not there.
pub fn behind_us(name: &CStr) -> *mut c_void {
    let mut frames = [std::ptr::null(); MAX_FRAMES];
    // SAFETY: there is room for the frames, and the name ends in a NUL.
    unsafe {
        // Its own dependencies come first: they have the release that it was linked with.
        backtrace(frames.as_mut_ptr(), MAX_FRAMES as c_int);
        let caller = frames.into_iter().find(|&frame| !is_ours(frame)).and_then(Library::holding);
        let found = caller.map(|caller| {
            let found = caller.find(name);
            dlclose(caller.0.as_ptr());
            found
        });
        let found = found.filter(|&it| !it.is_null() && !is_ours(it));
        // `RTLD_NEXT` goes by the return address, which a jump in place of this call would lose.
        found.unwrap_or_else(|| black_box(real_dlsym()(RTLD_NEXT, name.as_ptr())))
    }
}

/// A handle from `dlopen`. It is never closed.
#[derive(Clone, Copy)]
pub struct Library(NonNull<c_void>);

/// The libraries that functions have been bound to.
static SLOTS: [AtomicPtr<c_void>; SLOT_COUNT] = [const { AtomicPtr::new(null_mut()) }; _];
pub const SLOT_COUNT: usize = 8;

impl Library {
    pub fn holding(address: *const c_void) -> Option<Self> {
        // SAFETY: the path is the loader's own, and nothing is loaded.
        NonNull::new(unsafe { dlopen(file_of(address)?, RTLD_LAZY | RTLD_NOLOAD) }).map(Self)
    }

    pub fn find(self, name: &CStr) -> *mut c_void {
        // SAFETY: the handle is open.
        unsafe { real_dlsym()(self.0.as_ptr(), name.as_ptr()) }
    }

    /// Takes a free slot if it has none yet.
    pub fn slot(self) -> Option<usize> {
        let handle = self.0.as_ptr();
        SLOTS.iter().position(|slot| {
            slot.compare_exchange(null_mut(), handle, SeqCst, SeqCst)
                .err()
                .is_none_or(|it| it == handle)
        })
    }

    pub fn in_slot(slot: usize) -> Option<Self> {
        NonNull::new(SLOTS[slot].load(SeqCst)).map(Self)
    }
}

/// Makes methods of `$api`, which is built from a [`Library`], stand for that library's functions.
/// Each is exported under every one of the `$spellings`, which are a prefix and a suffix. This also
/// defines `replacement`, which gives the copy of a function that is bound to a slot.
macro_rules! interpose {
    ($api:ident, $spellings:tt; $($name:ident => $method:ident $parameters:tt;)*) => {
        $(interpose!(@export $api, $name, $method, $parameters, $spellings);)*

        pub fn replacement(name: &[u8]) -> Option<[*mut std::ffi::c_void; $crate::libraries::SLOT_COUNT]> {
            $(if name == stringify!($name).as_bytes() {
                return Some(interpose!(@bound $api, $method, $parameters));
            })*
            None
        }
    };
    (@export $api:ident, $name:ident, $method:ident, $parameters:tt, [$(($prefix:literal, $suffix:literal)),*]) => {
        $(interpose!(@linked $api, concat!($prefix, stringify!($name), $suffix), $method, $parameters);)*
    };
    (@linked $api:ident, $symbol:expr, $method:ident, ($($parameter:ident: $type:ty),*)) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn linked($($parameter: $type),*) -> Status {
                let symbol = unsafe { std::ffi::CStr::from_ptr(concat!($symbol, "\0").as_ptr().cast()) };
                let library = Library::holding($crate::libraries::behind_us(symbol));
                library.map_or($api::INTERNAL_ERROR, |it| unsafe { $api(it).$method($($parameter),*) })
            }
        };
    };
    (@bound $api:ident, $method:ident, ($($parameter:ident: $type:ty),*)) => {{
        unsafe extern "C" fn bound<const SLOT: usize>($($parameter: $type),*) -> Status {
            let library = Library::in_slot(SLOT);
            library.map_or($api::INTERNAL_ERROR, |it| unsafe { $api(it).$method($($parameter),*) })
        }
        [bound::<0>, bound::<1>, bound::<2>, bound::<3>, bound::<4>, bound::<5>, bound::<6>, bound::<7>]
            .map(|function| function as _)
    }};
}
pub(crate) use interpose;
