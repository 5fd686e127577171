//! Hands out this library's functions to programs that look NVIDIA's up by name.
//!
//! Preloading alone reaches only programs that are linked with the driver. The CUDA runtime, and most
//! frameworks, go through `dlsym` and then `cuGetProcAddress`.

use std::{
    arch::naked_asm,
    ffi::{CStr, c_char, c_int, c_void},
    sync::OnceLock,
};

use crate::{
    driver::{SUCCESS, Status, real},
    jit::{self, linking::*},
    launches::*,
    libraries::{self, Library, SLOT_COUNT},
    modules::*,
};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

pub const RTLD_NEXT: *mut c_void = usize::MAX as _;
/// The flag of `cuGetProcAddress` that asks for the variants with a default stream for each thread.
const PER_THREAD_STREAM: u64 = 2;
/// From this version of CUDA on, the names without a suffix mean the functions with `_v2`.
const SECOND_VERSIONS: c_int = 12000;
/// The same for the linker's functions.
const SECOND_LINKER: c_int = 6050;

unsafe extern "C" {
    fn dlvsym(library: *mut c_void, name: *const c_char, version: *const c_char) -> Option<Dlsym>;
}

/// This library's function in place of the driver's of that name.
fn replacement(name: &[u8]) -> Option<*mut c_void> {
    macro_rules! among {
        ($($function:ident),*) => {
            [$((stringify!($function), $function as *mut c_void)),*]
        };
    }
    let loading = among!(
        cuModuleLoad,
        cuModuleLoadData,
        cuModuleLoadDataEx,
        cuModuleLoadFatBinary,
        cuLibraryLoadData,
        cuLibraryLoadFromFile,
        cuLibraryUnload,
        cuLinkCreate_v2,
        cuLinkAddData_v2,
        cuLinkAddFile_v2,
        cuLinkComplete,
        cuLinkDestroy,
        cuGetProcAddress,
        cuGetProcAddress_v2
    );
    let watching = among!(
        cuModuleUnload,
        cuLibraryGetKernel,
        cuLibraryEnumerateKernels,
        cuLibraryGetModule,
        cuKernelGetFunction,
        cuLaunchKernel,
        cuLaunchKernel_ptsz,
        cuLaunchKernelEx,
        cuLaunchKernelEx_ptsz,
        cuLaunchCooperativeKernel,
        cuLaunchCooperativeKernel_ptsz,
        cuGraphAddKernelNode_v2
    );
    let mut all = loading.into_iter().chain(watching.into_iter().filter(|_| crate::is_watched()));
    all.find(|it| it.0.as_bytes() == name).map(|it| it.1)
}

/// This library's functions in place of NVRTC's or nvJitLink's of that name, one for each slot.
fn bound_replacements(name: &[u8]) -> Option<[*mut c_void; SLOT_COUNT]> {
    jit::nvrtc::replacement(name)
        .or_else(|| jit::nvjitlink::replacement(jit::nvjitlink::plain_name(name)))
}

pub fn real_dlsym() -> Dlsym {
    static REAL: OnceLock<Dlsym> = OnceLock::new();
    *REAL.get_or_init(|| {
        // The first versions of glibc on x86-64 and on AArch64 are still there in every later one.
        let mut versions = [c"GLIBC_2.34", c"GLIBC_2.2.5", c"GLIBC_2.17"].into_iter();
        // SAFETY: the names end in NULs.
        let find =
            |version: &CStr| unsafe { dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), version.as_ptr()) };
        versions.find_map(find).expect("glibc has dlsym")
    })
}

/// The real `dlsym` finds its caller by the return address, which `RTLD_NEXT` depends on. So this
/// jumps to the function that [`choose`] picks, and leaves no frame of its own.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rdi", "push rsi", "push rax", "call {}", "pop rsi", "pop rsi", "pop rdi", "jmp rax", sym choose);
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]", "bl {}", "mov x16, x0",
        "ldr x30, [sp, #16]", "ldp x0, x1, [sp], #32", "br x16", sym choose
    );
}

unsafe extern "C" fn choose(library: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: a name ends in a NUL.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    // Another library that stands before the driver asks for the next one, and must not get this.
    match name {
        _ if library == RTLD_NEXT => real_dlsym(),
        [b'c', b'u', ..] if replacement(name).is_some() => replacing_dlsym,
        _ if bound_replacements(name).is_some() => binding_dlsym,
        _ => real_dlsym(),
    }
}

unsafe extern "C" fn binding_dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: these are the arguments of a call to `dlsym`.
    let (found, name) = unsafe { (real_dlsym()(library, name), CStr::from_ptr(name)) };
    // A program that asks whether NVRTC is loaded yet must not take this library for it.
    let found = if libraries::is_ours(found) { libraries::behind_us(name) } else { found };
    let slot = Library::holding(found).and_then(Library::slot);
    slot.zip(bound_replacements(name.to_bytes())).map_or(found, |(slot, functions)| functions[slot])
}

unsafe extern "C" fn replacing_dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: these are the arguments of a call to `dlsym`.
    let (found, name) = unsafe { (real_dlsym()(library, name), CStr::from_ptr(name)) };
    replacement(name.to_bytes()).filter(|_| !found.is_null()).unwrap_or(found)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetProcAddress(
    name: *const c_char,
    function: *mut *mut c_void,
    version: c_int,
    flags: u64,
) -> Status {
    let status = real!(cuGetProcAddress(name, function, version, flags));
    unsafe { replace(status, name, function, version, flags) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetProcAddress_v2(
    name: *const c_char,
    function: *mut *mut c_void,
    version: c_int,
    flags: u64,
    outcome: *mut c_int,
) -> Status {
    let status = real!(cuGetProcAddress_v2(name, function, version, flags, outcome));
    unsafe { replace(status, name, function, version, flags) }
}

unsafe fn replace(
    status: Status,
    name: *const c_char,
    function: *mut *mut c_void,
    version: c_int,
    flags: u64,
) -> Status {
    // SAFETY: the driver has read the name and written the function.
    unsafe {
        if status == SUCCESS && !(*function).is_null() {
            let name = CStr::from_ptr(name).to_bytes();
            let with = |suffix: &[u8]| replacement(&[name, suffix].concat());
            let since = if name.starts_with(b"cuLink") { SECOND_LINKER } else { SECOND_VERSIONS };
            let per_thread = with(b"_ptsz").filter(|_| flags & PER_THREAD_STREAM != 0);
            let second = with(b"_v2").filter(|_| version >= since);
            *function = per_thread.or(second).or(with(b"")).unwrap_or(*function);
        }
    }
    status
}
