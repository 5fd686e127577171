//! warpsmith as a C library, with the names and the error codes of nvPTXCompiler.
//!
//! `include/warpsmith.h` has each function's contract, on which the `unsafe` here relies.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

use std::{
    ffi::{CStr, OsStr, OsString, c_char, c_int, c_uint, c_void},
    os::unix::ffi::OsStrExt,
    panic::{self, AssertUnwindSafe},
    ptr::{self, null_mut},
    slice,
    sync::{Mutex, PoisonError},
};

use warpsmith::{
    CudaRelease,
    cli::embedded::{self, Refusal, Source, UNNAMED},
    ptx::Version,
};

/// `nvPTXCompileResult`, without the codes that this library never gives.
#[repr(C)]
pub enum Status {
    Success = 0,
    InvalidHandle = 1,
    InvalidInput = 2,
    CompilationFailure = 3,
    Internal = 4,
    NotCompiled = 6,
    UnsupportedVersion = 7,
    Cancelled = 9,
}

type Callback = unsafe extern "C" fn(payload: *mut c_void, reserved: *mut c_void) -> c_int;

/// What a handle points to. Threads that share one take turns.
pub struct Handle(Mutex<Compiler>);

#[derive(Default)]
struct Compiler {
    ptx: Vec<u8>,
    callback: Option<(Callback, *mut c_void)>,
    /// That of the latest compilation, as the logs are.
    cubin: Option<Vec<u8>>,
    error_log: String,
    info_log: String,
}

impl Compiler {
    fn compile(&mut self, options: Vec<OsString>) -> Result<(), Status> {
        (self.cubin, self.error_log, self.info_log) = Default::default();
        self.ask_to_go_on()?;
        let outcome = embedded::assemble(Source::in_memory(UNNAMED, &self.ptx), options);
        (self.error_log, self.info_log) = (outcome.error_log, outcome.info_log);
        let assembly = outcome.assembly.map_err(|refusal| match refusal {
            Refusal::Rejected => Status::CompilationFailure,
            Refusal::UnknownVersion => Status::UnsupportedVersion,
            Refusal::Internal => Status::Internal,
        })?;
        self.ask_to_go_on()?;
        self.cubin = Some(assembly.assembled.cubin);
        Ok(())
    }

    fn ask_to_go_on(&self) -> Result<(), Status> {
        match self.callback.map(|(callback, payload)| unsafe { callback(payload, null_mut()) }) {
            Some(1) => Err(Status::Cancelled),
            _ => Ok(()),
        }
    }

    fn cubin(&self) -> Result<&[u8], Status> {
        self.cubin.as_deref().ok_or(Status::NotCompiled)
    }
}

/// Keeps a panic from unwinding into C.
fn guarded(body: impl FnOnce() -> Result<(), Status>) -> Status {
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    outcome.unwrap_or(Err(Status::Internal)).err().unwrap_or(Status::Success)
}

unsafe fn with(
    handle: *const Handle,
    body: impl FnOnce(&mut Compiler) -> Result<(), Status>,
) -> Status {
    guarded(|| {
        let Handle(compiler) = unsafe { handle.as_ref() }.ok_or(Status::InvalidHandle)?;
        body(&mut compiler.lock().unwrap_or_else(PoisonError::into_inner))
    })
}

unsafe fn put<T: Copy>(to: *mut T, values: &[T]) -> Result<(), Status> {
    if to.is_null() {
        return Err(Status::InvalidInput);
    }
    unsafe { ptr::copy_nonoverlapping(values.as_ptr(), to, values.len()) };
    Ok(())
}

/// An empty log has a size of zero, and not even a NUL.
fn log_size(log: &str) -> usize {
    log.len() + usize::from(!log.is_empty())
}

unsafe fn put_log(to: *mut c_char, log: &str) -> Result<(), Status> {
    if log.is_empty() {
        Ok(())
    } else {
        unsafe { put(to.cast(), &[log.as_bytes(), b"\0"].concat()) }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn warpsmithGetVersion() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerGetVersion(major: *mut c_uint, minor: *mut c_uint) -> Status {
    let release = CudaRelease::default();
    guarded(|| unsafe {
        put(major, &[release.major.into()]).and(put(minor, &[release.minor.into()]))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerGetNumSupportedVersions(count: *mut c_int) -> Status {
    guarded(|| unsafe { put(count, &[Version::all().count() as c_int]) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerGetSupportedVersions(versions: *mut [c_int; 2]) -> Status {
    let all = Version::all().map(|version| [version.major.into(), version.minor.into()]);
    guarded(|| unsafe { put(versions, &Vec::from_iter(all)) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerCreate(
    handle: *mut *mut Handle,
    size: usize,
    ptx: *const c_char,
) -> Status {
    guarded(|| unsafe {
        put(handle, &[null_mut()])?;
        if ptx.is_null() || size == 0 {
            return Err(Status::InvalidInput);
        }
        // Nothing past the NUL is touched, since callers give sizes that are too large.
        let size = (0..size).take_while(|&at| *ptx.add(at) != 0).count();
        let ptx = slice::from_raw_parts(ptx.cast::<u8>(), size).into();
        let compiler = Compiler { ptx, ..Compiler::default() };
        put(handle, &[Box::into_raw(Box::new(Handle(compiler.into())))])
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerDestroy(handle: *mut *mut Handle) -> Status {
    guarded(|| unsafe {
        let handle = handle.as_mut().filter(|it| !it.is_null()).ok_or(Status::InvalidHandle)?;
        drop(Box::from_raw(std::mem::take(handle)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerCompile(
    handle: *const Handle,
    count: c_int,
    options: *const *const c_char,
) -> Status {
    let option = |index| unsafe {
        let start = (!options.is_null()).then(|| *options.add(index)).filter(|it| !it.is_null())?;
        Some(OsStr::from_bytes(CStr::from_ptr(start).to_bytes()).into())
    };
    let options = usize::try_from(count).ok().and_then(|count| (0..count).map(option).collect());
    unsafe { with(handle, |compiler| compiler.compile(options.ok_or(Status::InvalidInput)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerSetFlowCallback(
    handle: *const Handle,
    callback: Option<Callback>,
    payload: *mut c_void,
) -> Status {
    let set = |compiler: &mut Compiler| {
        compiler.callback = Some((callback.ok_or(Status::InvalidInput)?, payload));
        Ok(())
    };
    unsafe { with(handle, set) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerGetCompiledProgramSize(
    handle: *const Handle,
    size: *mut usize,
) -> Status {
    unsafe { with(handle, |compiler| put(size, &[compiler.cubin()?.len()])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerGetCompiledProgram(
    handle: *const Handle,
    image: *mut c_void,
) -> Status {
    unsafe { with(handle, |compiler| put(image.cast(), compiler.cubin()?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerGetErrorLogSize(
    handle: *const Handle,
    size: *mut usize,
) -> Status {
    unsafe { with(handle, |compiler| put(size, &[log_size(&compiler.error_log)])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerGetErrorLog(
    handle: *const Handle,
    log: *mut c_char,
) -> Status {
    unsafe { with(handle, |compiler| put_log(log, &compiler.error_log)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerGetInfoLogSize(
    handle: *const Handle,
    size: *mut usize,
) -> Status {
    unsafe { with(handle, |compiler| put(size, &[log_size(&compiler.info_log)])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvPTXCompilerGetInfoLog(
    handle: *const Handle,
    log: *mut c_char,
) -> Status {
    unsafe { with(handle, |compiler| put_log(log, &compiler.info_log)) }
}
