//! Assembles a case, runs it, and says what went wrong.

use std::{
    cell::RefCell,
    fs,
    panic::{self, AssertUnwindSafe, PanicHookInfo},
    path::{Path, PathBuf},
    process::Command,
    sync::{Condvar, Mutex},
    time::Duration,
};

use warpsmith::Assembled;
use warpsmith_analysis::hazard;
use warpsmith_cubin::Cubin;
use warpsmith_emulator::Emulator;
use warpsmith_runner::{Execution, Failure, Gpu, Launch};

use super::case::Case;

/// Programs take milliseconds on a GPU, so one that takes this long hangs.
const GPU_TIME_LIMIT: Duration = Duration::from_secs(2);
/// The same on the emulator, where contended locks are slow.
const EMULATOR_TIME_LIMIT: Duration = Duration::from_secs(5);

/// How the runner's messages start for a kernel that runs out of time, and for one that is stuck.
const HANG: &str = "no result";
const DEADLOCK: &str = "deadlock";

/// The ways in which a case can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Wrong,
    Fault,
    /// The code may give the right results and still lack a stall or a wait.
    Hazard,
    Panic,
    /// The assembler reported an error.
    Refused,
    /// The emulator lacks an instruction, so the case proves nothing.
    Unmodelled,
    /// No case can run: there is no GPU, or no such assembler.
    Unavailable,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    pub message: String,
}

impl Finding {
    fn new(kind: Kind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string().trim().into() }
    }

    /// What findings with one cause are likely to have in common.
    pub fn signature(&self) -> (Kind, String) {
        let line = self.message.lines().next().unwrap_or_default();
        let is_stable =
            |word: &&str| !word.contains(|letter: char| letter.is_ascii_digit() || letter == '/');
        let words: Vec<_> = line.split_whitespace().filter(is_stable).take(12).collect();
        let cause = match self.kind {
            Kind::Fault if line.starts_with(HANG) => HANG.into(),
            Kind::Fault if line.starts_with(DEADLOCK) => DEADLOCK.into(),
            Kind::Wrong | Kind::Fault | Kind::Hazard => String::new(),
            _ => words.join(" "),
        };
        (self.kind, cause)
    }
}

thread_local! {
    /// What the latest panic said, while this thread is checking a case.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// A panic hook that prints only the panics that [`Judge::check`] will not report.
pub fn note_panic(panic: &PanicHookInfo) {
    let message = panic.to_string().replacen('\n', " ", 1);
    PANIC.with_borrow_mut(|noted| match noted {
        Some(noted) => *noted = message,
        None => eprintln!("{message}"),
    });
}

/// An assembler and a machine.
#[derive(Default)]
pub struct Judge {
    /// A program with the command line of ptxas, in place of the library.
    pub assembler: Option<PathBuf>,
    /// In place of the emulator.
    pub gpu: Option<GpuWorkers>,
}

/// Processes that share the GPU. One whose kernel hangs or faults takes seconds to replace, and the
/// others go on meanwhile.
pub struct GpuWorkers {
    idle: Mutex<Vec<Gpu>>,
    has_idle: Condvar,
}

impl GpuWorkers {
    /// `arguments` make this program serve as a worker.
    pub fn new(count: usize, arguments: &[&str]) -> Self {
        let idle = (0..count).map(|_| Gpu::new(arguments, GPU_TIME_LIMIT)).collect();
        Self { idle: Mutex::new(idle), has_idle: Condvar::new() }
    }

    fn run(&self, launch: &Launch, cubin: &[u8]) -> Result<Execution, Failure> {
        const HEALTHY: &str = "nothing panics while it holds the list of workers";
        let idle = self.idle.lock().expect(HEALTHY);
        let idle = self.has_idle.wait_while(idle, |idle| idle.is_empty());
        let mut gpu = idle.expect(HEALTHY).pop().expect("a worker is idle");
        let outcome = launch.run(&mut gpu, cubin);
        self.idle.lock().expect(HEALTHY).push(gpu);
        self.has_idle.notify_one();
        outcome
    }
}

impl Judge {
    pub fn check(&self, case: &Case) -> Result<(), Finding> {
        PANIC.set(Some(String::new()));
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.assemble_and_run(case)));
        let message = PANIC.take().unwrap_or_default();
        outcome.unwrap_or_else(|_| Err(Finding::new(Kind::Panic, message)))
    }

    fn assemble_and_run(&self, case: &Case) -> Result<(), Finding> {
        let mut launch = case.launch();
        let cubin = match &self.assembler {
            Some(program) => assemble_with(program, case).map_err(|error| {
                Finding::new(Kind::Unavailable, format!("{}: {error}", program.display()))
            })??,
            None => {
                let assembled = warpsmith::assemble(&case.source, &case.settings.options());
                let Assembled { cubin, report, .. } =
                    assembled.map_err(|errors| Finding::new(Kind::Refused, errors))?;
                launch.adopt_claims(report.claims());
                check_hazards(&cubin).map_err(|hazard| Finding::new(Kind::Hazard, hazard))?;
                cubin
            }
        };
        let outcome = match &self.gpu {
            Some(workers) => workers.run(&launch, &cubin),
            None => {
                let (time_limit, seed) = (EMULATOR_TIME_LIMIT, case.settings.emulator_seed);
                launch.run(&mut Emulator { time_limit, seed, ..Emulator::default() }, &cubin)
            }
        };
        outcome.map(drop).map_err(|failure| {
            let kind = match failure {
                Failure::Wrong { .. } => Kind::Wrong,
                Failure::Fault(_) | Failure::Invalid(_) => Kind::Fault,
                Failure::Unsupported(_) => Kind::Unmodelled,
                Failure::Unavailable(_) => Kind::Unavailable,
            };
            Finding::new(kind, failure)
        })
    }
}

fn check_hazards(cubin: &[u8]) -> anyhow::Result<()> {
    for kernel in &Cubin::read(cubin)?.kernels {
        let code = hazard::instructions(kernel)?;
        if let Some(hazard) = hazard::check(kernel, &code).first() {
            anyhow::bail!(hazard.describe(&code).to_string());
        }
    }
    Ok(())
}

fn assemble_with(program: &Path, case: &Case) -> std::io::Result<Result<Vec<u8>, Finding>> {
    let folder = tempfile::tempdir()?;
    let (source, cubin) = (folder.path().join("kernel.ptx"), folder.path().join("kernel.cubin"));
    fs::write(&source, &case.source)?;
    let output = Command::new(program)
        .args(case.settings.arguments())
        .arg(source)
        .arg("-o")
        .arg(&cubin)
        .output()?;
    if !output.status.success() {
        let message = format!("{}{}", String::from_utf8_lossy(&output.stderr), output.status);
        return Ok(Err(Finding::new(Kind::Refused, message)));
    }
    fs::read(cubin).map(Ok)
}
