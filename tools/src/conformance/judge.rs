//! Runs probes from both assemblers, and looks for the reason of each difference.

use std::{
    cell::OnceCell,
    panic::{self, AssertUnwindSafe},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use warpsmith::{Architecture, OptimizationLevel, Options};
use warpsmith_analysis::hazard;
use warpsmith_cubin::Cubin;
use warpsmith_emulator::Emulator;
use warpsmith_runner::{Backend, Failure, Gpu};

use super::{
    batch::{Batch, OUTPUTS, element},
    emulation::Place,
    forms::target,
    manual,
    probe::{Probe, Source},
    ptxas,
    values::THREADS,
};

/// Copies take longer than these kernels, so a few processes share the GPU.
const GPU_WORKERS: usize = 2;
const GPU_TIME_LIMIT: Duration = Duration::from_secs(4);
const LEVELS: [OptimizationLevel; 2] = [OptimizationLevel::O3, OptimizationLevel::O0];

/// From the best to the worst. A probe gets the worst of any of its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Same,
    EmulatedNearly,
    OtherNan,
    WithinBounds,
    AsUnoptimized,
    AsManual,
    AsHopper,
    /// This and those after it fail: what cannot be judged does not pass.
    Unmodelled,
    ReferenceFailed,
    NotRun,
    Misemulated,
    Failed,
    Different,
}

impl Verdict {
    pub fn passes(self) -> bool {
        self < Self::Unmodelled
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Same => "give the same bits as ptxas",
            Self::EmulatedNearly => "do too, but the emulator gives another NaN or approximation",
            Self::OtherNan => "differ only in which NaN they give",
            Self::WithinBounds => "are approximate, and within the manual's bounds",
            Self::AsUnoptimized => "differ from ptxas, but not from ptxas -O0",
            Self::AsManual => "follow the manual where ptxas does not",
            Self::AsHopper => {
                "agree with ptxas's code for sm_90, as that for this target does not run"
            }
            Self::Unmodelled => "were not compared, since the emulator lacks something",
            Self::ReferenceFailed => "failed with ptxas",
            Self::NotRun => "were not run for lack of time",
            Self::Misemulated => "fail or give another result on the emulator",
            Self::Failed => "failed with warpsmith",
            Self::Different => "differ",
        }
    }
}

pub struct Finding<'p> {
    pub probe: &'p Probe,
    pub verdict: Verdict,
    pub detail: String,
}

/// One of the runs of our code.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Run {
    Level(OptimizationLevel),
    /// The optimized code, as a check of the emulator against the GPU.
    Emulator,
}

/// What a batch wrote, or why it could not be run.
type Outcome = Result<Vec<u8>, (Verdict, String)>;

pub struct Judge {
    /// None for the emulator.
    gpus: Vec<Mutex<Gpu>>,
    deadline: Option<Instant>,
}

impl Judge {
    pub fn new(uses_gpu: bool, deadline: Option<Instant>) -> Self {
        let gpu = |_| Mutex::new(Gpu::new(&["conformance", "--gpu-worker"], GPU_TIME_LIMIT));
        Self { gpus: (0..if uses_gpu { GPU_WORKERS } else { 0 }).map(gpu).collect(), deadline }
    }

    /// A batch that does not run is halved until the probes that are to blame stand alone.
    pub fn examine<'p>(&self, probes: &'p [Probe]) -> Result<Vec<Finding<'p>>> {
        let all = |verdict, detail: &str| {
            let detail = detail.lines().next().unwrap_or_default();
            probes.iter().map(|probe| Finding { probe, verdict, detail: detail.into() }).collect()
        };
        if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Ok(all(Verdict::NotRun, ""));
        }
        match self.compare(probes)? {
            Ok(findings) => Ok(findings),
            Err((verdict, detail)) if probes.len() == 1 => Ok(all(verdict, &detail)),
            Err(_) => {
                let (left, right) = probes.split_at(probes.len() / 2);
                let (left, right) = rayon::join(|| self.examine(left), || self.examine(right));
                Ok(left?.into_iter().chain(right?).collect())
            }
        }
    }

    fn compare<'p>(
        &self,
        probes: &'p [Probe],
    ) -> Result<Result<Vec<Finding<'p>>, (Verdict, String)>> {
        let (batch, mut ours) = (Batch::new(probes), Vec::new());
        for level in LEVELS {
            match self.run(&batch, assemble(&batch.source, level), Verdict::Failed)? {
                Ok(outputs) => ours.push((Run::Level(level), outputs)),
                Err((verdict, detail)) => {
                    return Ok(Err((verdict, format!("{level:?}: {detail}"))));
                }
            }
        }
        if !self.gpus.is_empty() {
            let cubin = assemble(&batch.source, LEVELS[0]);
            match execute(&mut Emulator::default(), &batch, cubin, Verdict::Misemulated)? {
                Ok(outputs) => ours.push((Run::Emulator, outputs)),
                Err(failure) => return Ok(Err(failure)),
            }
        }
        let reference = |architecture: Architecture, level| {
            let cubin = ptxas::assemble(&batch.source, &[&format!("-arch={architecture}"), level])?;
            self.run(&batch, cubin, Verdict::ReferenceFailed)
        };
        let (theirs, architecture, best) = match reference(target(), "-O3")? {
            Ok(outputs) => (outputs, target(), Verdict::Same),
            Err(failure) if probes.len() > 1 || !self.gpus.is_empty() => return Ok(Err(failure)),
            Err(failure) => match reference(Architecture::SM_90A, "-O3")? {
                Ok(outputs) => (outputs, Architecture::SM_90A, Verdict::AsHopper),
                Err(_) => return Ok(Err(failure)),
            },
        };
        let unoptimized = OnceCell::new();
        let unoptimized =
            || unoptimized.get_or_init(|| reference(architecture, "-O0").ok()?.ok()).as_deref();
        let mut findings = Vec::new();
        for (number, probe) in probes.iter().enumerate() {
            let mut worst = Finding { probe, verdict: best, detail: String::new() };
            for (index, &(register, ty)) in probe.outputs.iter().enumerate() {
                let part = |outputs| batch.output(outputs, (number, index), register);
                for (run, outputs) in &ours {
                    // The emulator answers for the hardware, whatever ptxas gives.
                    let right = if *run == Run::Emulator { &ours[0].1 } else { &theirs };
                    let threads = if part(outputs) == part(right) { 0 } else { THREADS };
                    for thread in 0..threads {
                        let value = |outputs| element(part(outputs), thread);
                        let (got, wanted) = (value(outputs), value(right));
                        if got == wanted {
                            continue;
                        }
                        let inputs = batch.inputs(probe, thread);
                        let verdict = if *run == Run::Emulator {
                            let inputs = &|thread| batch.inputs(probe, thread);
                            match (Place { probe, output: index, thread, inputs })
                                .is_near(got, wanted)
                            {
                                true => Verdict::EmulatedNearly,
                                false => Verdict::Misemulated,
                            }
                        } else {
                            let settles = || unoptimized().map(value) == Some(got);
                            manual::excuse(probe, (register, ty), &inputs, got, wanted)
                                .or_else(|| settles().then_some(Verdict::AsUnoptimized))
                                .unwrap_or(Verdict::Different)
                        };
                        if verdict > worst.verdict {
                            let inputs = describe(probe, &inputs);
                            let detail = format!(
                                "{inputs}gives {register}={got:x} at {run:?}, not {wanted:x}"
                            );
                            worst = Finding { probe, verdict, detail };
                        }
                    }
                }
            }
            findings.push(worst);
        }
        Ok(Ok(findings))
    }

    fn run(
        &self,
        batch: &Batch,
        cubin: Result<Vec<u8>, String>,
        blame: Verdict,
    ) -> Result<Outcome> {
        match self.gpus.get(rayon::current_thread_index().unwrap_or(0) % GPU_WORKERS) {
            Some(gpu) => execute(&mut *gpu.lock().expect("no launch panics"), batch, cubin, blame),
            None => execute(&mut Emulator::default(), batch, cubin, blame),
        }
    }
}

/// A failure counts as `blame`, unless it is the machine's.
fn execute(
    backend: &mut impl Backend,
    batch: &Batch,
    cubin: Result<Vec<u8>, String>,
    blame: Verdict,
) -> Result<Outcome> {
    let cubin = match cubin {
        Ok(cubin) => cubin,
        Err(message) => return Ok(Err((blame, message))),
    };
    Ok(match backend.execute(&batch.launch, &cubin) {
        Ok(mut execution) => Ok(execution.outputs.remove(OUTPUTS).unwrap_or_default().into_vec()),
        Err(Failure::Unavailable(reason)) => bail!(reason),
        Err(Failure::Unsupported(what)) => Err((Verdict::Unmodelled, what)),
        Err(failure) => Err((blame, failure.to_string())),
    })
}

/// warpsmith's cubin, verified and checked, or the first thing that is wrong with it.
pub fn assemble(source: &str, level: OptimizationLevel) -> Result<Vec<u8>, String> {
    let mut options = Options::new(target());
    (options.level, options.verify) = (level, true);
    let assembled = panic::catch_unwind(AssertUnwindSafe(|| warpsmith::assemble(source, &options)));
    let assembled = assembled.map_err(|_| "the assembler panicked")?;
    let cubin = assembled.map_err(|errors| errors.to_string())?.cubin;
    check_code(&cubin).map_err(|error| error.to_string())?;
    Ok(cubin)
}

/// Every word must decode, whether it runs or not, and the emulator does not see hazards.
pub fn check_code(cubin: &[u8]) -> Result<()> {
    for kernel in &Cubin::read(cubin)?.kernels {
        let code = hazard::instructions(kernel)?;
        if let Some(hazard) = hazard::check(kernel, &code).first() {
            bail!("{}", hazard.describe(&code));
        }
    }
    Ok(())
}

/// The inputs in hexadecimal, with `#` before an immediate and `$` before a parameter.
fn describe(probe: &Probe, values: &[u128]) -> String {
    let inputs = probe.inputs.iter().zip(values).take(8).map(|((register, source), value)| {
        let mark = match source {
            Source::Lane(_) => "",
            Source::Immediate(_) => "#",
            Source::Parameter(_) => "$",
        };
        format!("{register}={mark}{value:x} ")
    });
    inputs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probe(instruction: &str) -> Probe {
        let mut probe = Probe::of_special_registers().next().unwrap();
        probe.instruction = instruction.into();
        probe
    }

    #[test]
    fn code_that_the_emulator_cannot_run_does_not_pass() {
        let probes = [probe("pmevent 1;")];
        let findings = Judge::new(false, None).examine(&probes).unwrap();
        assert!(findings[0].verdict == Verdict::Unmodelled && !findings[0].verdict.passes());
    }

    #[test]
    fn a_word_that_cannot_be_decoded_does_not_pass() {
        let source = Batch::new(&[probe("mov.b32 %r0, 1;")]).source;
        let mut cubin = Cubin::read(&assemble(&source, LEVELS[0]).unwrap()).unwrap();
        cubin.kernels[0].code[0] = 0;
        assert!(check_code(&cubin.write()).is_err());
    }
}
