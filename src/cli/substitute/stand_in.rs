//! The `ptxas` and the `nvcc` of a mirror: copies of this executable, with a [`Stamp`] at the end.
//!
//! Compiler caches tell programs apart by their contents, their time or their `--version`, and
//! CMake runs them long after `exec` has ended. So what decides their output is in the files
//! themselves, and not in the environment or beside them.

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::{fs::FileExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use serde::{Deserialize, Serialize};
use warpsmith_cubin::CudaRelease;
use warpsmith_isa::{Architecture, Suffix, Target};

use super::{
    mirror::{NVCC_LINK, TOOLKIT_LINK},
    tally::Run,
};
use crate::cli::ptxas::{self, Foreign, Gpu, PTXAS};

/// Set under `exec --strict`. It changes no output, but only whether there is any.
pub const STRICT_VARIABLE: &str = "WARPSMITH_STRICT";
/// Starts the last line of a stamped executable.
const STAMP_START: &str = "\nwarpsmith stamp ";
const MAX_STAMP_BYTES: u64 = 4096;

/// The settings of a mirror.
#[derive(Serialize, Deserialize)]
pub struct Stamp {
    pub release: CudaRelease,
    /// The architectures to assemble. With none, all that are supported.
    pub only: Vec<Architecture>,
    pub is_strict: bool,
    /// Whether it also serves NVRTC, nvJitLink and the driver.
    #[serde(default)]
    pub preloads: bool,
    /// The fingerprint of warpsmith without the stamp.
    #[serde(default)]
    pub build: u64,
    /// A hash of the toolkit's version, so that caches notice another toolkit too.
    pub toolkit: u64,
}

impl Stamp {
    /// This executable, with the stamp at its end.
    pub fn executable(&self) -> io::Result<Vec<u8>> {
        let mut bytes = fs::read(env::current_exe()?)?;
        bytes.extend(STAMP_START.bytes());
        serde_json::to_writer(&mut bytes, self)?;
        Ok(bytes)
    }

    pub fn of(executable: &Path) -> Option<Self> {
        let file = fs::File::open(executable).ok()?;
        let size = file.metadata().ok()?.len();
        let mut end = vec![0; size.min(MAX_STAMP_BYTES) as usize];
        file.read_exact_at(&mut end, size.saturating_sub(MAX_STAMP_BYTES)).ok()?;
        let last_line = &end[end.iter().rposition(|&byte| byte == b'\n')?..];
        serde_json::from_slice(last_line.strip_prefix(STAMP_START.as_bytes())?).ok()
    }

    /// `--only sm_90` covers `sm_90a` too.
    pub fn takes(&self, architecture: Architecture) -> bool {
        let plain = Architecture { suffix: Suffix::Portable, ..architecture };
        let is_chosen = self.only.contains(&architecture) || self.only.contains(&plain);
        Target::of(architecture).is_some() && (self.only.is_empty() || is_chosen)
    }

    pub fn forbids_handing_over(&self) -> bool {
        self.is_strict || env::var_os(STRICT_VARIABLE).is_some()
    }
}

/// This process, running as a program of a mirror.
pub struct StandIn {
    path: PathBuf,
    stamp: Stamp,
}

impl StandIn {
    pub fn this_program() -> Option<Self> {
        let path = env::current_exe().ok()?;
        Some(Self { stamp: Stamp::of(&path)?, path })
    }

    pub fn is_at(path: &Path) -> bool {
        Stamp::of(path).is_some()
    }

    pub fn run(self, program: &str, words: Vec<OsString>) -> ExitCode {
        if words == [warpsmith_hook::JOB_ARGUMENT] {
            return super::jit::serve(&self.stamp)
                .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        } else if !self.path.ends_with("nvcc") {
            return self.run_ptxas(program, words);
        }
        self.run_nvcc(&words).unwrap_or_else(|error| {
            _ = writeln!(io::stderr(), "{program}: cannot run the toolkit's nvcc: {error}");
            ExitCode::FAILURE
        })
    }

    fn run_nvcc(&self, words: &[OsString]) -> io::Result<ExitCode> {
        let mut nvcc = Command::new(self.path.with_file_name(NVCC_LINK));
        // nvcc takes the folder of its first argument for its own, and runs the ptxas there.
        nvcc.arg0(&self.path).args(words);
        if !words.iter().any(|word| word == "--version" || word == "-V") {
            return Err(nvcc.exec());
        }
        let output = nvcc.stderr(Stdio::inherit()).output()?;
        // Within the last word, so that callers that count lines or words still find theirs.
        let version = String::from_utf8_lossy(output.stdout.trim_ascii_end());
        writeln!(io::stdout(), "{version}+warpsmith.{}", ptxas::build_name())?;
        Ok(if output.status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Only the architecture decides who assembles a module, never what is in it.
    fn run_ptxas(&self, program: &str, words: Vec<OsString>) -> ExitCode {
        let Foreign { gpu_name, words: foreign } = Foreign::read(&words).unwrap_or_default();
        let assemble = || ptxas::main(program, words, Some(self.stamp.release));
        let Some((name, gpu)) = gpu_name.and_then(|name| Some((name.clone(), Gpu::named(&name)?)))
        else {
            return assemble();
        };
        if self.stamp.takes(gpu.architecture) {
            return assemble();
        }
        let original = self.path.with_file_name("..").join(TOOLKIT_LINK).join("bin/ptxas");
        let obstacle = if self.stamp.forbids_handing_over() {
            "--strict forbids handing it to the ptxas of the toolkit".into()
        } else if !original.exists() {
            "there is no toolkit to hand it to; see --toolkit".into()
        } else {
            Run::HandedOver { architecture: name.clone() }.record();
            let error = Command::new(&original).arg0(PTXAS).args(foreign).exec();
            format!("{} cannot be run: {error}", original.display())
        };
        if gpu.is_virtual && gpu.architecture.exists() {
            return assemble();
        }
        let undefined = ptxas::undefined_gpu(&name);
        ptxas::refuse(
            program,
            format_args!("{undefined}: warpsmith does not take it, and {obstacle}"),
        )
    }
}
