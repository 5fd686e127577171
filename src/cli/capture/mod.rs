//! `warpsmith capture`: runs a CUDA program, and writes its launches as cases.

mod recorder;
mod sources;

use std::{
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::{
        fs::PermissionsExt,
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use warpsmith_runner::{
    Store,
    capture::{Event, LIBRARY, SOCKET_VARIABLE},
    driver_release,
};

use super::{Outcome, child, substitute::environment};
use recorder::Recorder;
pub use recorder::Summary;

/// Run a CUDA program, and write its launches as cases for compare, run and tune
///
/// It serves the runtime and the driver API, PyTorch, Triton and JAX. The status is the program's.
#[derive(clap::Args)]
pub struct Arguments {
    /// A new or empty folder
    folder: PathBuf,
    #[command(flatten)]
    choices: Choices,
    /// The program and its arguments
    #[arg(required = true, last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[group(id = "capture")]
pub struct Choices {
    /// Only the kernels whose names contain this; may be repeated
    #[arg(long = "kernel", value_name = "TEXT")]
    kernels: Vec<String>,
    /// How many launches of each kernel to capture
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    launches: u32,
    /// How many launches of each kernel to pass over first
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    skip: u32,
    /// The most memory that one launch may reach
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    max_launch_size: u32,
    /// Capture no more once the cases take this much
    #[arg(long, value_name = "MIB", default_value_t = 8192)]
    max_size: u32,
}

impl Choices {
    /// Whether a kernel is among those that were named.
    pub fn wants(&self, kernel: &str) -> bool {
        self.kernels.is_empty()
            || self.kernels.iter().any(|part| warpsmith_hints::has_part(kernel, part))
    }
}

impl Arguments {
    pub fn run(self, program: &str) -> Outcome {
        let (status, summary) = capture(&self.folder, &self.choices, &self.command, program)?;
        _ = write!(io::stderr(), "{program}: {summary}");
        Ok(status.into())
    }
}

/// Gives the command's status, and what was captured.
pub fn capture(
    folder: &Path,
    choices: &Choices,
    words: &[OsString],
    program: &str,
) -> Result<(u8, Summary), Box<dyn std::error::Error>> {
    if driver_release().is_none() {
        return Err("the CUDA driver (libcuda.so.1) is not installed, so no program can launch a kernel here".into());
    }
    let store = Store::create(folder)
        .map_err(|error| format!("cannot capture into {}: {error}", folder.display()))?;
    let private = tempfile::Builder::new()
        .prefix("warpsmith-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir()?;
    let (library, socket) = (private.path().join("preload.so"), private.path().join("socket"));
    fs::write(&library, LIBRARY)?;
    let listener = UnixListener::bind(&socket).map_err(|error| {
        format!("cannot listen at {}: {error}; set TMPDIR to a shorter path", socket.display())
    })?;

    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env(SOCKET_VARIABLE, &socket);
    for setting in environment::watching(private.path(), &library) {
        command.env(setting.name, setting.applied());
    }
    let (recorder, has_ended) = (Mutex::new(Recorder::new(store, choices)), AtomicBool::new(false));
    let status = thread::scope(|scope| {
        scope.spawn(|| {
            // Each launch has a thread, since one may have to wait for another to be made.
            for socket in
                listener.incoming().flatten().take_while(|_| !has_ended.load(Ordering::Relaxed))
            {
                scope.spawn(|| {
                    Event::receive(socket).map(|event| recorder::handle(&recorder, event))
                });
            }
        });
        let status = child::run(&mut command, program);
        has_ended.store(true, Ordering::Relaxed);
        UnixStream::connect(&socket).map(|_| status.unwrap_or_else(|status| status))
    })?;
    Ok((status, recorder.into_inner().unwrap_or_else(PoisonError::into_inner).finish()))
}
