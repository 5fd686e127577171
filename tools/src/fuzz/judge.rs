//! Assembles a case, runs it, and says what went wrong.

use std::{
    cell::RefCell,
    fs,
    panic::{self, AssertUnwindSafe, PanicHookInfo},
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
    time::Duration,
};

use warpsmith::{
    container::Cubin,
    runner::{Emulator, Failure, Gpu},
    sass::hazard,
};

use super::case::Case;

/// Programs take milliseconds, so one that takes this long hangs.
pub const TIME_LIMIT: Duration = Duration::from_secs(2);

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
        let is_stable = |word: &&str| !word.contains(|letter: char| letter.is_ascii_digit());
        let words: Vec<_> = line.split_whitespace().filter(is_stable).take(12).collect();
        (
            self.kind,
            if matches!(self.kind, Kind::Wrong | Kind::Fault | Kind::Hazard) {
                String::new()
            } else {
                words.join(" ")
            },
        )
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
    pub gpu: Option<Mutex<Gpu>>,
}

impl Judge {
    pub fn check(&self, case: &Case) -> Result<(), Finding> {
        PANIC.set(Some(String::new()));
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.assemble_and_run(case)));
        let message = PANIC.take().unwrap_or_default();
        outcome.unwrap_or_else(|_| Err(Finding::new(Kind::Panic, message)))
    }

    fn assemble_and_run(&self, case: &Case) -> Result<(), Finding> {
        let cubin = match &self.assembler {
            Some(program) => assemble_with(program, case).map_err(|error| {
                Finding::new(Kind::Unavailable, format!("{}: {error}", program.display()))
            })??,
            None => {
                let assembled = warpsmith::assemble(&case.source, &case.settings.options());
                let cubin = assembled.map_err(|errors| Finding::new(Kind::Refused, errors))?.cubin;
                check_hazards(&cubin).map_err(|hazard| Finding::new(Kind::Hazard, hazard))?;
                cubin
            }
        };
        let outcome = match &self.gpu {
            Some(gpu) => {
                case.launch().run(&mut *gpu.lock().unwrap_or_else(|it| it.into_inner()), &cubin)
            }
            None => case
                .launch()
                .run(&mut Emulator { time_limit: TIME_LIMIT, ..Emulator::default() }, &cubin),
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
        return Ok(Err(Finding::new(Kind::Refused, String::from_utf8_lossy(&output.stderr))));
    }
    fs::read(cubin).map(Ok)
}
