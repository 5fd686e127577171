//! The fuzzer: random programs that know their own results. docs/fuzzing.md is its manual.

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
    panic,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Instant,
};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use rayon::prelude::*;
use warpsmith::{Architecture, runner::Gpu};

use self::{
    case::{Case, Settings},
    families::Family,
    generator::Recipe,
    judge::{Finding, Judge, Kind, TIME_LIMIT},
    program::Program,
};

const DEFAULT_STEPS: usize = 80;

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
}

impl Campaign {
    fn program(&self, seed: u64) -> (Program, Settings) {
        let mut random = fastrand::Rng::with_seed(!seed);
        let level = [0, 1, 2, 3, 3, 3][random.usize(..6)];
        let max_registers = [None, None, Some(24), Some(32), Some(48)][random.usize(..5)];
        let settings = Settings {
            architecture: self.recipe.architecture,
            level: self.level.unwrap_or(level),
            max_registers: self.max_registers.or(max_registers),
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
            let Ok(case) = Case::new(candidate, settings) else { return false };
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
    let mut families = if only.is_empty() { Family::value_variants() } else { only }.to_vec();
    families.retain(|family| !without.contains(family));
    let campaign = Campaign {
        recipe: Recipe {
            families,
            steps: *steps,
            avoided: arguments.avoid.clone(),
            architecture: arguments.arch,
        },
        level: *level,
        max_registers: *max_registers,
    };
    let seeds =
        (0..arguments.count).into_par_iter().map(|number| arguments.seed.wrapping_add(number));
    if let Some(folder) = &arguments.write {
        let write =
            |seed| campaign.case(seed).write(&case_folder(folder, seed), "A random program.");
        return Ok(seeds.try_for_each(write)?);
    }

    let gpu = arguments.gpu.then(|| Mutex::new(Gpu::new(&["fuzz", "--gpu-worker"], TIME_LIMIT)));
    let judge = Judge { assembler: arguments.assembler.clone(), gpu };
    // The judge reports panics as findings, and shrinking would repeat each a thousand times.
    panic::set_hook(Box::new(judge::note_panic));
    let start = Instant::now();
    let outcomes = seeds.filter_map(|seed| match judge.check(&campaign.case(seed)) {
        Err(finding) if finding.kind == Kind::Unavailable => Some(Err(finding.message)),
        outcome => outcome.err().map(|finding| Ok((seed, finding))),
    });
    let findings: Vec<_> = outcomes.collect::<Result<_, _>>().or_else(|message| bail!(message))?;
    let (failed, rate) = (findings.len(), arguments.count as f64 / start.elapsed().as_secs_f64());
    println!(
        "{} programs agree and {failed} do not ({rate:.0} a second)",
        arguments.count - failed as u64
    );
    report(&campaign, &judge, findings, &arguments)?;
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
    for ((kind, _), group) in groups {
        let (seed, example) = &group[0];
        let headline = example.message.lines().next().unwrap_or_default();
        println!("{kind:?}: {} programs, such as seed {seed}: {headline}", group.len());
        let count = if kind == Kind::Unmodelled { 0 } else { arguments.shrink };
        group.into_par_iter().take(count).try_for_each(|(seed, finding)| {
            let (case, finding) = campaign.shrink(judge, seed, finding);
            let folder = case_folder(&arguments.failures, seed);
            println!("    {}: {} lines", folder.display(), case.source.lines().count());
            case.write(
                &folder,
                &format!("Shrunk from a random program. {kind:?}: {}", finding.message),
            )
        })?;
    }
    Ok(())
}
