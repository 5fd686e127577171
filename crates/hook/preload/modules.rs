//! Remembers which image each module and library was loaded from, and which has each kernel.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    ffi::{CStr, c_char, c_uint, c_void},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{
    driver::{Handle, SUCCESS, Status, check, real},
    images,
    jit::{
        loading::{self, Load},
        options::{Keys, Options, Values},
    },
    libraries,
};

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

/// What is kept of an image that the driver has accepted.
unsafe fn image_at(start: *const u8) -> Cow<'static, [u8]> {
    let bytes = unsafe { images::at(start) };
    // A framework has gigabytes of images in its own files, where they stay.
    let stays = images::is_fatbin(bytes) && libraries::file_of(bytes.as_ptr().cast()).is_some();
    if stays { Cow::Borrowed(bytes) } else { Cow::Owned(bytes.into()) }
}

/// If the driver has loaded it, notes what `owner` was loaded from.
unsafe fn loaded(
    status: Status,
    owner: *mut Handle,
    bytes: impl FnOnce() -> Cow<'static, [u8]>,
) -> Status {
    if status == SUCCESS && crate::is_watched() {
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

/// Defines the functions that load an image. The driver's own is called, unless the image's PTX is
/// assembled for it.
macro_rules! loaders {
    ($($name:ident($owner:ident, $source:ident: $source_type:ty $(, $parameter:ident: $type:ty)*)
        as $load:expr, $keep:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($owner: *mut Handle, $source: $source_type $(, $parameter: $type)*) -> Status {
            unsafe {
                let status = $load.serve($source.into(), $owner);
                let status = status.unwrap_or_else(|| real!($name($owner, $source $(, $parameter)*)));
                loaded(status, $owner, || $keep.into())
            }
        }
    )*};
}

loaders! {
    cuModuleLoad(module, path: *const c_char)
        as Load::Module(Options::NONE), images::in_file(path);
    cuModuleLoadData(module, image: *const c_void)
        as Load::Module(Options::NONE), image_at(image.cast());
    cuModuleLoadFatBinary(module, image: *const c_void)
        as Load::Module(Options::NONE), image_at(image.cast());
    cuModuleLoadDataEx(module, image: *const c_void, count: c_uint, keys: Keys, values: Values)
        as Load::Module(Options { count, keys, values }), image_at(image.cast());
    cuLibraryLoadData(library, image: *const c_void, keys: Keys, values: Values, count: c_uint,
                      own_keys: Keys, own_values: Values, own_count: c_uint)
        as Load::Library(Options { count, keys, values }, (own_keys, own_values, own_count)),
        image_at(image.cast());
    cuLibraryLoadFromFile(library, path: *const c_char, keys: Keys, values: Values, count: c_uint,
                          own_keys: Keys, own_values: Values, own_count: c_uint)
        as Load::Library(Options { count, keys, values }, (own_keys, own_values, own_count)),
        images::in_file(path);
}

after_the_driver! {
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
    if status == SUCCESS && crate::is_watched() {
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
    let _in_use = loading::take_substitute(library);
    real!(cuLibraryUnload(library))
}
