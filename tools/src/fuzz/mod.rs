//! The fuzzer: random programs that know their own results. docs/internals/testing.md is its manual.

mod case;
mod families;
mod generator;
mod judge;
mod machine;
mod print;
mod program;
mod shrink;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    num::NonZero,
    panic,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use rayon::prelude::*;
use warpsmith::Architecture;
use warpsmith_runner::Gpu;

use self::{
    case::{Case, Settings},
    families::Family,
    generator::Recipe,
    judge::{Finding, GpuWorkers, Judge, Kind},
    program::Program,
};

const DEFAULT_STEPS: usize = 80;
/// How many seeds of a group of failures are printed.
const LISTED_SEEDS: usize = 20;

/// Checks the assembler on random programs, and shrinks those that it gets wrong
#[derive(clap::Args)]
pub struct Arguments {
    /// The seed of the first program; each later one takes the next number
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many programs to try
    #[arg(long, default_value_t = 1000)]
    count: u64,
    /// The most steps in a program, of a few instructions each
    #[arg(long, default_value_t = DEFAULT_STEPS)]
    steps: usize,
    /// Use only these families
    #[arg(long, value_delimiter = ',', value_name = "FAMILIES")]
    only: Vec<Family>,
    /// Use only the families that test convergence, those that they nest in, and any of `--only`
    #[arg(long)]
    convergence: bool,
    /// Leave out these families
    #[arg(long, value_delimiter = ',', value_name = "FAMILIES", hide_possible_values = true)]
    without: Vec<Family>,
    /// Leave out the steps that contain one of these, such as `.sat` or `redux`
    #[arg(long, value_delimiter = ',', value_name = "TEXTS")]
    avoid: Vec<String>,
    /// The architecture to assemble for
    #[arg(long, default_value = "sm_90")]
    arch: Architecture,
    /// Assemble at this level, and not at one that the seed picks
    #[arg(long, value_parser = clap::value_parser!(u8).range(..=3))]
    level: Option<u8>,
    /// Assemble with this register limit, and not with one that the seed picks
    #[arg(long)]
    max_registers: Option<u32>,
    /// Assemble with this program, which takes the options of ptxas
    #[arg(long, value_name = "PROGRAM")]
    assembler: Option<PathBuf>,
    /// Run on the GPU, and not on the emulator
    #[arg(long)]
    gpu: bool,
    /// How many processes share the GPU, so that a hang stops only one
    #[arg(long, default_value = "4", value_name = "COUNT", requires = "gpu")]
    gpu_workers: NonZero<usize>,
    /// Start no program and no attempt at shrinking after this long
    #[arg(long, value_name = "SECONDS")]
    time_limit: Option<u64>,
    /// Where to write the shrunk cases
    #[arg(long, value_name = "FOLDER", default_value = "target/fuzz")]
    failures: PathBuf,
    /// How many failures of each kind to shrink
    #[arg(long, default_value_t = 3)]
    shrink: usize,
    /// Write every program here as a case, and run nothing
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["gpu", "assembler"])]
    write: Option<PathBuf>,
    #[arg(long, hide = true)]
    gpu_worker: bool,
}

/// Which program each seed stands for, and how it is assembled.
struct Campaign {
    recipe: Recipe,
    level: Option<u8>,
    max_registers: Option<u32>,
    deadline: Option<Instant>,
}

impl Campaign {
    fn has_time(&self) -> bool {
        self.deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    fn program(&self, seed: u64) -> (Program, Settings) {
        let mut random = fastrand::Rng::with_seed(!seed);
        let level = [0, 1, 2, 3, 3, 3][random.usize(..6)];
        let max_registers = [None, None, Some(24), Some(32), Some(48)][random.usize(..5)];
        let settings = Settings {
            architecture: self.recipe.architecture,
            level: self.level.unwrap_or(level),
            max_registers: self.max_registers.or(max_registers),
            emulator_seed: seed,
        };
        (generator::generate(seed, &self.recipe), settings)
    }

    fn case(&self, seed: u64) -> Case {
        let (program, settings) = self.program(seed);
        Case::new(&program, settings)
            .unwrap_or_else(|_| panic!("program {seed} is not well defined"))
    }

    /// The smallest case that can be found to fail as `seed` did, and how it fails.
    fn shrink(&self, judge: &Judge, seed: u64, mut finding: Finding) -> (Case, Finding) {
        let (program, settings) = self.program(seed);
        let mut smallest = self.case(seed);
        shrink::shrink(program, |candidate| {
            let Some(Ok(case)) = self.has_time().then(|| Case::new(candidate, settings)) else {
                return false;
            };
            let alike = judge.check(&case).err().filter(|it| it.signature() == finding.signature());
            alike.map(|alike| (smallest, finding) = (case, alike)).is_some()
        });
        (smallest, finding)
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    if arguments.gpu_worker {
        return Ok(Gpu::serve()?);
    }
    let Arguments { only, without, steps, level, max_registers, .. } = &arguments;
    let group = if arguments.convergence { Family::CONVERGENCE } else { &[] };
    let chosen = [group, only].concat();
    let mut families = Family::value_variants().to_vec();
    families.retain(|it| (chosen.is_empty() || chosen.contains(it)) && !without.contains(it));
    let campaign = Campaign {
        recipe: Recipe {
            families,
            steps: *steps,
            avoided: arguments.avoid.clone(),
            architecture: arguments.arch,
        },
        level: *level,
        max_registers: *max_registers,
        deadline: arguments
            .time_limit
            .and_then(|it| Instant::now().checked_add(Duration::from_secs(it))),
    };
    // Threads take the seeds in order, so a run that is cut short has tried the first ones.
    let seeds = (0..arguments.count).map(|number| arguments.seed.wrapping_add(number));
    if let Some(folder) = &arguments.write {
        let write =
            |seed| campaign.case(seed).write(&case_folder(folder, seed), "A random program.");
        return Ok(seeds.par_bridge().try_for_each(write)?);
    }

    let workers = || GpuWorkers::new(arguments.gpu_workers.get(), &["fuzz", "--gpu-worker"]);
    let judge = Judge { assembler: arguments.assembler.clone(), gpu: arguments.gpu.then(workers) };
    // The judge reports panics as findings, and shrinking would repeat each a thousand times.
    panic::set_hook(Box::new(judge::note_panic));
    let (start, obstacle) = (Instant::now(), OnceLock::new());
    let seeds = seeds.take_while(|_| campaign.has_time() && obstacle.get().is_none());
    let outcomes = seeds.par_bridge().filter_map(|seed| match judge.check(&campaign.case(seed)) {
        Err(finding) if finding.kind == Kind::Unavailable => {
            obstacle.get_or_init(|| finding.message);
            None
        }
        outcome => Some(outcome.err().map(|finding| (seed, finding))),
    });
    let outcomes: Vec<_> = outcomes.collect();
    let tried = outcomes.len();
    let mut findings = Vec::from_iter(outcomes.into_iter().flatten());
    findings.sort_by_key(|&(seed, _)| seed);

    let (failed, rate) = (findings.len(), tried as f64 / start.elapsed().as_secs_f64());
    println!("{} programs agree and {failed} do not ({rate:.0} a second)", tried - failed);
    if (tried as u64) < arguments.count {
        println!("{} programs were not tried", arguments.count - tried as u64);
    }
    report(&campaign, &judge, findings, &arguments)?;
    if let Some(message) = obstacle.into_inner() {
        bail!(message);
    }
    ensure!(failed == 0, "{failed} programs failed");
    Ok(())
}

fn case_folder(parent: &Path, seed: u64) -> PathBuf {
    parent.join(format!("fuzz-{seed}"))
}

/// Lists the findings by their likely causes, and shrinks the first few of each.
fn report(
    campaign: &Campaign,
    judge: &Judge,
    findings: Vec<(u64, Finding)>,
    arguments: &Arguments,
) -> Result<()> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (seed, finding) in findings {
        groups.entry(finding.signature()).or_default().push((seed, finding));
    }
    for ((kind, _), group) in &groups {
        let (seed, example) = &group[0];
        let headline = example.message.lines().next().unwrap_or_default();
        println!("{kind:?}: {} programs, such as seed {seed}: {headline}", group.len());
        let seeds = group.iter().take(LISTED_SEEDS).map(|(seed, _)| seed.to_string());
        println!("    seeds: {}", Vec::from_iter(seeds).join(" "));
    }
    groups.retain(|(kind, _), _| *kind != Kind::Unmodelled);
    let chosen = groups.into_values().flat_map(|group| group.into_iter().take(arguments.shrink));
    Ok(chosen.par_bridge().try_for_each(|(seed, finding)| {
        let (case, Finding { kind, message }) = campaign.shrink(judge, seed, finding);
        let folder = case_folder(&arguments.failures, seed);
        println!("{}: {kind:?}, {} lines", folder.display(), case.source.lines().count());
        let origin = format!("Shrunk from a random program. The emulator's seed is {seed}.");
        case.write(&folder, &format!("{origin}\n{kind:?}: {message}"))
    })?)
}
