//! Runs one launch from both assemblers' cubins, and says how the results differ.

use std::{path::PathBuf, time::Duration};

use serde::Serialize;
use warpsmith_emulator::Emulator;
use warpsmith_runner::{
    Backend, Difference, ElementType, Execution, Failure, Gpu, Launch, LaunchFile, Role,
};

use super::assemblers::find_ptxas;
use crate::{Architecture, cli::run::WORKER_ARGUMENTS, ptx};

/// How often ptxas's code runs again before a difference is put down to the other.
const REPEATS: usize = 6;

/// How both `compare` and `reduce` run a case.
#[derive(clap::Args)]
pub struct Setup {
    /// The reference [default: the one that the program runs, or else the toolkit's]
    #[arg(long, value_name = "PROGRAM")]
    pub ptxas: Option<PathBuf>,
    /// What is compared with it, such as another version of warpsmith [default: this program]
    #[arg(long, value_name = "PROGRAM")]
    assembler: Option<PathBuf>,
    /// One more option for that assembler alone, as in --option=-O1
    #[arg(long = "option", value_name = "OPTION", allow_hyphen_values = true)]
    pub options: Vec<String>,
    /// Accept floats that differ by no more than this part of the largest among them
    #[arg(long, value_name = "FRACTION", default_value_t = 0.0, value_parser = fraction)]
    tolerance: f64,
    /// Run on the emulator, which needs no GPU
    #[arg(long)]
    emulate: bool,
    /// Emulate only these blocks of each grid; -1 is the last
    #[arg(
        long,
        requires = "emulate",
        value_name = "N,...",
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    blocks: Option<Vec<i64>>,
    /// Retarget each module to this architecture, and skip those that need a later one
    #[arg(long)]
    arch: Option<Architecture>,
    /// The time after which a launch counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it| (0.0..1.0).contains(it)).ok_or("it must be from 0 to below 1")
}

#[derive(Clone, Serialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Verdict {
    Same,
    WithinTolerance {
        difference: Difference,
    },
    /// ptxas's own runs differ by `spread`.
    NotDeterministic {
        spread: Difference,
        difference: Difference,
    },
    Differs {
        difference: Difference,
    },
    /// The assembler refuses the module, or its code faults or hangs.
    Fails {
        reason: String,
    },
    /// The same is true of ptxas, or the case cannot be run here.
    NotCompared {
        reason: String,
    },
}

impl Verdict {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Differs { .. } | Self::Fails { .. })
    }
}

pub enum Machine {
    Gpu(Gpu),
    Emulator(Emulator),
}

pub struct Judge {
    pub machine: Machine,
    tolerance: f64,
}

impl Setup {
    /// The paths of ptxas and of the other assembler.
    pub fn programs(&self) -> Result<[PathBuf; 2], String> {
        let ptxas = self.ptxas.clone().or_else(find_ptxas);
        let ptxas = ptxas.ok_or("no ptxas was found to compare with: put a CUDA toolkit on PATH, or name one with --ptxas")?;
        let other = self.assembler.clone().map_or_else(std::env::current_exe, Ok);
        let programs = [ptxas, other.map_err(|error| error.to_string())?];
        for program in &programs {
            let answer = std::process::Command::new(program).arg("--version").output();
            answer.map_err(|error| format!("cannot run {}: {error}", program.display()))?;
        }
        Ok(programs)
    }

    pub fn judge(&self) -> Judge {
        let time_limit = Duration::from_secs(self.timeout.into());
        let machine = if self.emulate {
            Machine::Emulator(Emulator {
                time_limit,
                blocks: self.blocks.clone(),
                ..Emulator::default()
            })
        } else {
            let mut gpu = Gpu::new(&WORKER_ARGUMENTS, time_limit);
            gpu.is_silent = true;
            Machine::Gpu(gpu)
        };
        Judge { machine, tolerance: self.tolerance }
    }

    /// A case's PTX and options, for the architecture that was asked for.
    pub fn module_of(&self, file: &LaunchFile) -> Result<(String, Vec<String>), String> {
        let source = file.read_module().map_err(|error| error.to_string())?;
        let Some(architecture) = self.arch else { return Ok((source, file.options.clone())) };
        let source = ptx::retarget(&source, architecture).ok_or("it needs a later architecture")?;
        Ok((source, [&file.options[..], &[format!("-arch={architecture}")]].concat()))
    }
}

impl Judge {
    /// Fails only if nothing can be run here.
    pub fn execute(
        &mut self,
        launch: &Launch,
        cubin: &[u8],
    ) -> Result<Result<Execution, Failure>, Failure> {
        let outcome = match &mut self.machine {
            Machine::Gpu(gpu) => gpu.execute(launch, cubin),
            Machine::Emulator(emulator) => emulator.execute(launch, cubin),
        };
        match outcome {
            Err(failure @ Failure::Unavailable(_)) => Err(failure),
            outcome => Ok(outcome),
        }
    }

    /// Also gives what ptxas's code leaves. `floats` are the types that the kernel works with.
    pub fn compare(
        &mut self,
        launch: &Launch,
        [theirs, ours]: [&[u8]; 2],
        floats: &[ElementType],
    ) -> Result<(Verdict, Option<Execution>), Failure> {
        let not_compared =
            |failure| Verdict::NotCompared { reason: format!("with ptxas: {failure}") };
        let reference = match self.execute(launch, theirs)? {
            Ok(reference) => reference,
            Err(failure) => return Ok((not_compared(failure), None)),
        };
        let between = |other: &Execution| Difference::between(launch, &reference, other, floats);
        let verdict = match self.execute(launch, ours)?.map(|own| between(&own)) {
            Err(Failure::Unsupported(reason)) => Verdict::NotCompared { reason },
            Err(failure) => Verdict::Fails { reason: failure.to_string() },
            Ok(None) => Verdict::Same,
            Ok(Some(difference)) if self.tolerates(&difference) => {
                Verdict::WithinTolerance { difference }
            }
            Ok(Some(difference)) => match self.spread(launch, theirs, between)? {
                Ok(Some(spread)) => Verdict::NotDeterministic { spread, difference },
                Ok(None) => Verdict::Differs { difference },
                Err(failure) => not_compared(failure),
            },
        };
        Ok((verdict, Some(reference)))
    }

    fn tolerates(&self, difference: &Difference) -> bool {
        self.tolerance > 0.0
            && difference.element.is_float()
            && difference.relative <= self.tolerance
    }

    /// How the first of several more runs of a cubin differs, if any does.
    fn spread(
        &mut self,
        launch: &Launch,
        cubin: &[u8],
        between: impl Fn(&Execution) -> Option<Difference>,
    ) -> Result<Result<Option<Difference>, Failure>, Failure> {
        for repeat in 1..=REPEATS {
            self.reseed(repeat as u64);
            let outcome = self.execute(launch, cubin)?.map(|again| between(&again));
            self.reseed(0);
            if outcome != Ok(None) {
                return Ok(outcome);
            }
        }
        Ok(Ok(None))
    }

    /// The emulator's warps run in another order, on other garbage.
    fn reseed(&mut self, seed: u64) {
        if let Machine::Emulator(emulator) = &mut self.machine {
            emulator.seed = seed;
        }
    }

    /// The microseconds of both cubins, on a GPU.
    pub fn time(&mut self, mut launch: Launch, cubins: [&[u8]; 2]) -> Option<[f64; 2]> {
        let Machine::Gpu(gpu) = &mut self.machine else { return None };
        for buffer in launch.buffers.iter_mut().filter(|buffer| buffer.role != Role::Input) {
            buffer.role = Role::Scratch;
        }
        match gpu.race(&launch, &cubins).ok()?.times[..] {
            [Ok(theirs), Ok(ours)] => Some([theirs, ours]),
            _ => None,
        }
    }
}
