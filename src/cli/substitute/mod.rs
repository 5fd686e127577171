//! `warpsmith exec` and `warpsmith shim`: make other programs take warpsmith for ptxas.

mod build_report;
mod cache;
pub(super) mod environment;
pub(super) mod experiments;
pub(super) mod jit;
mod mirror;
mod replacement;
mod stand_in;
pub(super) mod tally;
pub(super) mod toolkit;

use std::{
    env,
    ffi::OsString,
    fs,
    hash::BuildHasher,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use warpsmith_cubin::CudaRelease;
use warpsmith_isa::{Architecture, Target};
use warpsmith_runner::driver_release;

use super::{Outcome, child, ptxas};
use mirror::Mirror;
pub(super) use stand_in::StandIn;
use stand_in::{STRICT_VARIABLE, Stamp};
use tally::Tally;
use toolkit::Toolkit;

/// Run a command with warpsmith as its ptxas, and say how many modules that assembled
///
/// It serves nvcc, CMake, clang, Triton, torch.compile and JAX, and through a preloaded library NVRTC,
/// nvJitLink and the driver's JIT, and so CuPy and Numba. The status is the command's.
#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    choices: Choices,
    /// Hand nothing to the toolkit's ptxas, and fail if no module was assembled or one was refused
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    experiments: experiments::Arguments,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Make a folder whose `activate` script sets a shell up as `exec` does a command
#[derive(clap::Args)]
pub struct Shim {
    #[command(flatten)]
    choices: Choices,
    /// Hand nothing to the toolkit's ptxas
    #[arg(long)]
    strict: bool,
    /// A new or empty folder, or an earlier shim to bring up to date
    folder: PathBuf,
}

#[derive(clap::Args)]
struct Choices {
    /// The CUDA toolkit that has everything else [default: that of the nvcc in use]
    #[arg(long, value_name = "FOLDER")]
    toolkit: Option<PathBuf>,
    /// Assemble only these architectures, and hand the others to the toolkit's ptxas
    #[arg(long, value_name = "sm_NN,...", value_delimiter = ',', value_parser = supported)]
    only: Vec<Architecture>,
    /// Write for this release of CUDA [default: the toolkit's, or a driver's that is too old for it]
    #[arg(long, value_name = "X.Y")]
    cuda_release: Option<CudaRelease>,
    /// Preload no library, and so leave NVRTC, nvJitLink and the driver their own assemblers
    #[arg(long)]
    no_preload: bool,
}

fn supported(name: &str) -> Result<Architecture, String> {
    let architecture = name.parse().ok().filter(|&it| Target::of(it).is_some());
    architecture.ok_or_else(|| format!("warpsmith generates code for {}", Architecture::SUPPORTED))
}

impl Choices {
    /// `nvcc` is the one that the command names, if it does.
    fn toolkit(&self, nvcc: Option<&Path>) -> Result<Option<Toolkit>, String> {
        let Some(root) = &self.toolkit else {
            return Ok(nvcc.and_then(Toolkit::of_nvcc).or_else(Toolkit::in_use));
        };
        let lack =
            || format!("{} is no CUDA toolkit: it lacks bin/nvcc and bin/ptxas", root.display());
        Toolkit::at(root).map(Some).ok_or_else(lack)
    }

    /// The settings, and text that says how they differ from the usual ones of the toolkit.
    fn stamp(&self, toolkit: Option<&Toolkit>) -> (Stamp, String) {
        let version = toolkit.and_then(Toolkit::version).unwrap_or_default();
        let usual = toolkit::release_in(&version).unwrap_or_default();
        // A driver takes the cubins of every release with its own major number.
        let older_driver = || driver_release().filter(|driver| driver.major < usual.major);
        let release =
            self.cuda_release.or_else(older_driver).map_or(usual, CudaRelease::nearest_known);
        let mut only = self.only.clone();
        only.sort_by_key(ToString::to_string);
        only.dedup();
        let mut variant = String::from_iter(only.iter().map(|it| format!("-{it}")));
        variant.extend((release != usual).then(|| format!("-{release}")));
        let toolkit = rustc_hash::FxBuildHasher.hash_one(version);
        let (preloads, build) = (!self.no_preload, ptxas::own_fingerprint());
        variant.extend(self.no_preload.then_some("-no-preload"));
        (Stamp { release, only, is_strict: false, preloads, build, toolkit }, variant)
    }
}

impl Exec {
    pub fn run(self, program: &str) -> Outcome {
        let named = Path::new(&self.command[0]);
        let nvcc = (named.ends_with("nvcc") && named != "nvcc").then_some(named);
        let toolkit = self.choices.toolkit(nvcc)?;
        let (stamp, variant) = self.choices.stamp(toolkit.as_ref());
        let mirror = Mirror::build(&lasting_folder(toolkit.as_ref(), &variant)?, toolkit, &stamp)?;
        let record = tempfile::NamedTempFile::new()?;
        let executable = nvcc.and_then(|_| mirror.nvcc()).unwrap_or(named.into());
        let mut command = Command::new(executable);
        command.args(&self.command[1..]).env(tally::VARIABLE, record.path());
        command.envs(self.strict.then_some((STRICT_VARIABLE, "1")));
        for setting in environment::settings(&mirror) {
            command.env(setting.name, setting.applied());
        }
        let experiments = self.experiments.begin(&mut command)?;
        let status = match child::run(&mut command, program) {
            Ok(status) => status,
            Err(status) => return Ok(status.into()),
        };
        let lines = fs::read(&record)?;
        tally::append(&lines);
        let tally = Tally::read(&String::from_utf8_lossy(&lines));
        _ = write!(io::stderr(), "{}", tally.summary(program));
        let is_whole = experiments.finish(&self.command, program)?;
        if status == 0 && (!is_whole || self.strict && !tally.is_clean()) {
            return Ok(ExitCode::FAILURE);
        }
        Ok(status.into())
    }
}

/// warpsmith's folder among the user's caches.
fn cache_home() -> io::Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.ok_or_else(|| io::Error::other("set HOME or XDG_CACHE_HOME"))?.join("warpsmith"))
}

/// CMake records where its compiler is, so the mirror of a toolkit must stay in one place.
fn lasting_folder(toolkit: Option<&Toolkit>, variant: &str) -> io::Result<PathBuf> {
    let key = rustc_hash::FxBuildHasher.hash_one((env::current_exe()?, toolkit));
    Ok(cache_home()?.join(format!("{key:016x}{variant}")))
}

impl Shim {
    pub fn run(self) -> Outcome {
        let toolkit = self.choices.toolkit(None)?;
        let stamp = Stamp { is_strict: self.strict, ..self.choices.stamp(toolkit.as_ref()).0 };
        let mirror = Mirror::build(&self.folder, toolkit, &stamp)?;
        let script = mirror.root.join("activate");
        super::files::replace(&script, &environment::script(&mirror))?;
        let mut out = io::stdout();
        match &mirror.toolkit {
            Some(toolkit) => writeln!(out, "Mirrored the toolkit in {}.", toolkit.root.display())?,
            None => {
                writeln!(out, "No CUDA toolkit was found, so there is no nvcc; see --toolkit.")?
            }
        }
        writeln!(out, "It stands in for the ptxas of CUDA {}.", stamp.release)?;
        let quoted = environment::quoted(script.as_os_str());
        writeln!(out, "To use it in a shell:\n  . {}", String::from_utf8_lossy(&quoted))?;
        Ok(ExitCode::SUCCESS)
    }
}
