//! Has warpsmith assemble the PTX that NVRTC, nvJitLink or the driver would.
//!
//! Each module is the job of a new process. So no crash, thread or memory of the assembler's is the
//! program's, and the mirror's settings and the count apply as they do to ptxas.

pub mod linking;
pub mod loading;
pub mod nvjitlink;
pub mod nvrtc;
pub mod options;

use std::{
    collections::BTreeMap,
    env,
    ffi::{CStr, OsString, c_char},
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Command,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
};

use crate::{
    driver::{Handle, SUCCESS, Status, check},
    job::{ASSEMBLER_VARIABLE, Answer, Caller, JOB_ARGUMENT, Job, Task},
    protocol::Message,
};

static ASSEMBLER: LazyLock<Option<OsString>> =
    LazyLock::new(|| env::var_os(ASSEMBLER_VARIABLE).filter(|it| !it.is_empty()));

fn is_serving() -> bool {
    ASSEMBLER.is_some()
}

/// What a caller wants of all its modules.
#[derive(Clone)]
struct Order {
    caller: Caller,
    release: [u32; 2],
    architectures: Vec<String>,
    options: Vec<String>,
}

impl Order {
    /// The same, with more options.
    fn with(&self, more: &[impl ToString]) -> Self {
        let mut order = self.clone();
        order.options.extend(more.iter().map(ToString::to_string));
        order
    }

    fn ask(&self, task: Task, input: &[u8]) -> Answer {
        let Some(assembler) = &*ASSEMBLER else { return Answer::Pass };
        let Self { caller, release, architectures, options } = self.clone();
        let job = Job { task, caller, release, architectures, options, input: input.into() };
        run(assembler, &job).unwrap_or_else(|error| Answer::Refused {
            log: format!("ptxas fatal   : {} gave no answer: {error}\n", assembler.display()),
        })
    }

    /// Tells the listener what a cubin was made from.
    fn report(&self, cubin: &[u8], inputs: &[Vec<u8>]) {
        let architectures = self.architectures.iter().map(|name| format!("-arch={name}"));
        let options = Vec::from_iter(architectures.chain(self.options.iter().cloned()));
        crate::assembler::report_cubin(cubin, &options, inputs);
    }
}

fn run(assembler: &OsString, job: &Job) -> io::Result<Answer> {
    // Unlike a pipe, a socket can be written without the risk of a SIGPIPE.
    let (mut socket, theirs) = UnixStream::pair()?;
    let theirs = OwnedFd::from(theirs);
    let mut process = Command::new(assembler)
        .arg(JOB_ARGUMENT)
        .env_remove("LD_PRELOAD")
        .stdin(theirs.try_clone()?)
        .stdout(theirs)
        .spawn()?;
    let reply = job.message().send(&mut socket).and_then(|()| Message::receive(&mut socket));
    drop(socket);
    // This fails in a program that reaps all its children.
    _ = process.wait();
    Answer::of(&reply?).ok_or(io::ErrorKind::InvalidData.into())
}

/// What is kept beside each of a library's objects.
struct Table<T>(Mutex<BTreeMap<Handle, Arc<Mutex<T>>>>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T> Table<T> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn insert(&self, handle: Handle, value: T) {
        lock(&self.0).insert(handle, Arc::new(value.into()));
    }

    fn remove(&self, handle: Handle) -> Option<Arc<Mutex<T>>> {
        lock(&self.0).remove(&handle)
    }

    /// Other handles can be used meanwhile.
    fn with<R>(&self, handle: Handle, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let entry = lock(&self.0).get(&handle).cloned()?;
        Some(work(&mut lock(&entry)))
    }
}

/// A list of options. A null among them is left for the library to complain of.
unsafe fn words<'a>(count: usize, start: *const *const c_char) -> Option<Vec<&'a CStr>> {
    let word = |index| unsafe {
        let word = (!start.is_null()).then(|| *start.add(index))?;
        (!word.is_null()).then(|| CStr::from_ptr(word))
    };
    (0..count).map(word).collect()
}

/// What a library gives through two functions: one for the size, and one for the bytes.
fn fetch(
    size_of: impl FnOnce(*mut usize) -> Status,
    copy: impl FnOnce(*mut u8) -> Status,
) -> Result<Vec<u8>, Status> {
    let mut size = 0;
    check(size_of(&raw mut size))?;
    // Some sizes leave out the closing NUL.
    let mut bytes = vec![0; size + 1];
    check(if size == 0 { SUCCESS } else { copy(bytes.as_mut_ptr()) })?;
    bytes.pop();
    Ok(bytes)
}

/// A log or PTX, without its closing NULs.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}

fn with_nul(text: &str) -> Vec<u8> {
    [text.as_bytes(), b"\0"].concat()
}

/// Answers a call for the size of some bytes, or else for the bytes.
#[derive(Clone, Copy)]
enum Output {
    Size(*mut usize),
    Bytes(*mut u8),
}

impl Output {
    fn pointer(self) -> *mut u8 {
        match self {
            Self::Size(size) => size.cast(),
            Self::Bytes(start) => start,
        }
    }

    /// With a null pointer it gives nothing, so that the library can complain.
    unsafe fn give(self, bytes: &[u8]) -> Option<Status> {
        match self {
            Self::Size(size) => *unsafe { size.as_mut() }? = bytes.len(),
            Self::Bytes(start) if start.is_null() => return None,
            Self::Bytes(start) => unsafe { start.copy_from(bytes.as_ptr(), bytes.len()) },
        }
        Some(SUCCESS)
    }
}
