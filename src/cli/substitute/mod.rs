//! `warpsmith exec` and `warpsmith shim`: make other programs take warpsmith for ptxas.

mod environment;
mod mirror;
pub(super) mod tally;

use std::ffi::OsString;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Outcome;
use mirror::{Mirror, Toolkit};
use tally::Tally;

/// The statuses of a shell for a command that cannot be started, and what it adds to a signal.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: i32 = 128;

/// Run a command with warpsmith as its ptxas, and say how many modules that assembled
///
/// It serves nvcc, CMake, clang, Triton, torch.compile and JAX. The status is the command's.
#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    toolkit: ToolkitChoice,
    /// Fail if the command succeeds although no module was assembled, or one was refused
    #[arg(long)]
    strict: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Make a folder whose `activate` script sets a shell up as `exec` does a command
#[derive(clap::Args)]
pub struct Shim {
    #[command(flatten)]
    toolkit: ToolkitChoice,
    /// A new or empty folder, or an earlier shim to bring up to date
    folder: PathBuf,
}

#[derive(clap::Args)]
struct ToolkitChoice {
    /// The CUDA toolkit that has everything but ptxas [default: that of the nvcc in use]
    #[arg(long, value_name = "FOLDER")]
    toolkit: Option<PathBuf>,
}

impl ToolkitChoice {
    /// `nvcc` is the one that the command names, if it does.
    fn find(&self, nvcc: Option<&Path>) -> Result<Option<Toolkit>, String> {
        match &self.toolkit {
            Some(root) => Toolkit::at(root).map(Some),
            None => Ok(nvcc.and_then(Toolkit::of_nvcc).or_else(Toolkit::in_use)),
        }
    }
}

impl Exec {
    pub fn run(self, program: &str) -> Outcome {
        let named = Path::new(&self.command[0]);
        let nvcc = (named.ends_with("nvcc") && named != "nvcc").then_some(named);
        let toolkit = self.toolkit.find(nvcc)?;
        let mirror = Mirror::build(&lasting_folder(toolkit.as_ref())?, toolkit)?;
        let record = tempfile::NamedTempFile::new()?;
        let executable = nvcc.and_then(|_| mirror.nvcc()).unwrap_or(named.into());
        let mut command = Command::new(executable);
        command.args(&self.command[1..]).env(tally::VARIABLE, record.path());
        for setting in environment::settings(&mirror) {
            command.env(setting.name, setting.applied());
        }
        let status = match run_to_end(&mut command) {
            Ok(status) => status,
            Err(error) => {
                writeln!(io::stderr(), "{program}: cannot run {}: {error}", named.display())?;
                let is_missing = error.kind() == io::ErrorKind::NotFound;
                return Ok(if is_missing { NOT_FOUND } else { NOT_EXECUTABLE }.into());
            }
        };
        let tally = Tally::read(&String::from_utf8_lossy(&fs::read(&record)?));
        _ = write!(io::stderr(), "{}", tally.summary(program));
        if self.strict && status.success() && !tally.is_clean() {
            return Ok(ExitCode::FAILURE);
        }
        let code = status.code().unwrap_or_else(|| SIGNALLED + status.signal().unwrap_or(0));
        Ok(ExitCode::from(code as u8))
    }
}

/// The command decides what a signal means. Those of the terminal reach it anyway, and a request
/// to end is passed on.
fn run_to_end(command: &mut Command) -> io::Result<ExitStatus> {
    let mut signals = Signals::new([SIGINT, SIGQUIT, SIGTERM, SIGCHLD])?;
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for _ in signals.wait().filter(|&signal| signal == SIGTERM) {
            kill_process(Pid::from_child(&child), Signal::TERM)?;
        }
    }
}

/// CMake records where its compiler is, so the mirror of a toolkit must stay in one place.
fn lasting_folder(toolkit: Option<&Toolkit>) -> io::Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.ok_or_else(|| io::Error::other("set HOME or XDG_CACHE_HOME"))?;
    let key = rustc_hash::FxBuildHasher.hash_one((env::current_exe()?, toolkit));
    Ok(cache.join(format!("warpsmith/{key:016x}")))
}

impl Shim {
    pub fn run(self) -> Outcome {
        let mirror = Mirror::build(&self.folder, self.toolkit.find(None)?)?;
        let script = mirror.root.join("activate");
        super::files::replace(&script, &environment::script(&mirror))?;
        let mut out = io::stdout();
        match &mirror.toolkit {
            Some(toolkit) => writeln!(out, "Mirrored the toolkit in {}.", toolkit.root.display())?,
            None => {
                writeln!(out, "No CUDA toolkit was found, so there is no nvcc; see --toolkit.")?
            }
        }
        let quoted = environment::quoted(script.as_os_str());
        writeln!(out, "To use it in a shell:\n  . {}", String::from_utf8_lossy(&quoted))?;
        Ok(ExitCode::SUCCESS)
    }
}
