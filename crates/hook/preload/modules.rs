//! Remembers which image each module and library was loaded from, and which has each kernel.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void},
    fs,
    os::unix::ffi::OsStrExt,
    slice,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::driver::{Handle, SUCCESS, Status, check, real};

/// The first words of a fatbin, and of the runtime's record that points at one.
const FATBIN_MAGIC: u32 = 0xba55_ed50;
const WRAPPER_MAGIC: u32 = 0x4662_43b1;
const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");

pub struct Image {
    /// From 1, in the order of loading.
    pub number: u32,
    pub bytes: Cow<'static, [u8]>,
}

/// Where a kernel comes from.
#[derive(Clone)]
pub struct Origin {
    pub name: Vec<u8>,
    pub image: Option<Arc<Image>>,
    pub owner: Owner,
}

#[derive(Clone, Copy)]
pub enum Owner {
    Module(Handle),
    Library(Handle),
}

pub struct Registry {
    count: u32,
    /// By module or library.
    images: BTreeMap<Handle, Arc<Image>>,
    /// The library of each `CUkernel`.
    libraries: BTreeMap<Handle, Handle>,
    /// The `CUkernel` of each function that was made from one.
    kernels: BTreeMap<Handle, Handle>,
    /// The functions and kernels that the listener has lost interest in. The driver gives handles
    /// out again, so this is forgotten whenever anything is loaded.
    pub ignored: BTreeSet<Handle>,
}

pub fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
        count: 0,
        images: BTreeMap::new(),
        libraries: BTreeMap::new(),
        kernels: BTreeMap::new(),
        ignored: BTreeSet::new(),
    });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// That of a function, or of a `CUkernel` in its place.
pub fn origin(function: Handle) -> Option<Origin> {
    let registry = registry();
    let kernel = registry.kernels.get(&function).copied().unwrap_or(function);
    let (mut name, mut module) = (std::ptr::null::<c_char>(), 0);
    let owner = if let Some(&library) = registry.libraries.get(&kernel) {
        check(real!(cuKernelGetName(&raw mut name, kernel))).ok()?;
        Owner::Library(library)
    } else {
        check(real!(cuFuncGetName(&raw mut name, function))).ok()?;
        check(real!(cuFuncGetModule(&raw mut module, function))).ok()?;
        Owner::Module(module)
    };
    let (Owner::Module(handle) | Owner::Library(handle)) = owner;
    // SAFETY: the driver has given a name.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes().into();
    Some(Origin { name, image: registry.images.get(&handle).cloned(), owner })
}

unsafe extern "C" {
    fn dladdr(address: *const c_void, information: *mut [usize; 4]) -> c_int;
}

/// The bytes of an image that the driver has accepted, and whose headers are therefore sound.
unsafe fn image_at(start: *const u8) -> Cow<'static, [u8]> {
    unsafe {
        let wide = |at: usize| start.add(at).cast::<u64>().read_unaligned() as usize;
        let half = |at: usize| usize::from(start.add(at).cast::<u16>().read_unaligned());
        let size = match start.cast::<u32>().read_unaligned() {
            WRAPPER_MAGIC => return image_at(wide(8) as *const u8),
            // The sizes of the header and of the rest.
            FATBIN_MAGIC => half(6) + wide(8),
            // The ends of the tables of segments and of sections, one of which comes last.
            ELF_MAGIC => (wide(32) + half(54) * half(56)).max(wide(40) + half(58) * half(60)),
            _ => CStr::from_ptr(start.cast()).count_bytes(),
        };
        let bytes = slice::from_raw_parts(start, size);
        // A framework has gigabytes of images in its own files, where they stay.
        let is_in_file = start.cast::<u32>().read_unaligned() == FATBIN_MAGIC
            && dladdr(start.cast(), &mut [0; 4]) != 0;
        if is_in_file { Cow::Borrowed(bytes) } else { Cow::Owned(bytes.into()) }
    }
}

unsafe fn file_at(path: *const c_char) -> Cow<'static, [u8]> {
    fs::read(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()))
        .unwrap_or_default()
        .into()
}

/// If the driver has loaded it, notes what `owner` was loaded from.
unsafe fn loaded(
    status: Status,
    owner: *mut Handle,
    bytes: impl FnOnce() -> Cow<'static, [u8]>,
) -> Status {
    if status == SUCCESS {
        // `dladdr` takes the loader's lock, which a thread that waits for ours may hold.
        let bytes = bytes();
        let mut registry = registry();
        registry.count += 1;
        registry.ignored.clear();
        let image = Arc::new(Image { number: registry.count, bytes });
        registry.images.insert(unsafe { *owner }, image);
    }
    status
}

/// Forgets all that came of `owner`, since the driver gives its handles out again.
fn unload(owner: Handle) {
    let Registry { images, libraries, kernels, .. } = &mut *registry();
    let Some(image) = images.remove(&owner) else { return };
    images.retain(|_, other| other.number != image.number);
    libraries.retain(|_, library| *library != owner);
    kernels.retain(|_, kernel| libraries.contains_key(kernel));
}

/// Defines functions that call the driver's, and then note what it did.
macro_rules! after_the_driver {
    ($($name:ident($($parameter:ident: $type:ty),*) |$status:ident| $note:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> Status {
            let $status = real!($name($($parameter),*));
            unsafe { $note }
        }
    )*};
}

after_the_driver! {
    cuModuleLoad(module: *mut Handle, path: *const c_char)
        |status| loaded(status, module, || file_at(path));
    cuModuleLoadData(module: *mut Handle, image: *const u8)
        |status| loaded(status, module, || image_at(image));
    cuModuleLoadFatBinary(module: *mut Handle, image: *const u8)
        |status| loaded(status, module, || image_at(image));
    cuModuleLoadDataEx(module: *mut Handle, image: *const u8, count: c_uint, keys: usize, values: usize)
        |status| loaded(status, module, || image_at(image));
    cuLibraryLoadData(library: *mut Handle, image: *const u8, jit_keys: usize, jit_values: usize,
                      jit_count: c_uint, keys: usize, values: usize, count: c_uint)
        |status| loaded(status, library, || image_at(image));
    cuLibraryLoadFromFile(library: *mut Handle, path: *const c_char, jit_keys: usize, jit_values: usize,
                          jit_count: c_uint, keys: usize, values: usize, count: c_uint)
        |status| loaded(status, library, || file_at(path));
    cuLibraryGetKernel(kernel: *mut Handle, library: Handle, name: *const c_char)
        |status| note(status, |all| _ = all.libraries.insert(*kernel, library));
    cuLibraryEnumerateKernels(kernels: *mut Handle, count: c_uint, library: Handle)
        |status| note(status, |all| all.libraries.extend((0..count as usize).map(|it| (*kernels.add(it), library))));
    cuKernelGetFunction(function: *mut Handle, kernel: Handle)
        |status| note(status, |all| _ = all.kernels.insert(*function, kernel));
    cuLibraryGetModule(module: *mut Handle, library: Handle)
        |status| note(status, |all| all.images.extend(all.images.get(&library).map(|it| (*module, it.clone()))));
}

fn note(status: Status, change: impl FnOnce(&mut Registry)) -> Status {
    if status == SUCCESS {
        change(&mut registry());
    }
    status
}

#[unsafe(no_mangle)]
pub extern "C" fn cuModuleUnload(module: Handle) -> Status {
    unload(module);
    real!(cuModuleUnload(module))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuLibraryUnload(library: Handle) -> Status {
    unload(library);
    real!(cuLibraryUnload(library))
}
