//! The hottest loops of real launches, with their cycles and trips as Nsight Compute counts them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use warpsmith_analysis::{
    cycles::{Conditions, Estimate, block_needs, estimate},
    hazard,
};
use warpsmith_cubin::Cubin;
use warpsmith_isa::{INSTRUCTION_SIZE, Target};
use warpsmith_runner::LaunchFile;

use super::Sample;

/// A kernel counts only if this share of its instructions are those of one loop.
const LEAST_SHARE: f64 = 0.8;
const CYCLES: &str = "smsp__cycles_active.sum";
const WARP_CYCLES: &str = "smsp__warps_active.sum";

/// What the profiler says about one launch.
struct Profile {
    /// Summed over the schedulers.
    cycles: f64,
    /// How many warps a scheduler had, on average.
    warps: f64,
    /// How many warps executed each instruction.
    counts: Vec<f64>,
}

pub fn measure(launches: &[PathBuf]) -> Result<Vec<Sample>> {
    let profiles = profile(launches)?;
    ensure!(profiles.len() == launches.len(), "{} of the launches were profiled", profiles.len());
    let samples = launches.par_iter().zip(&profiles).map(|(path, profile)| sample(path, profile));
    samples.filter_map(Result::transpose).collect()
}

fn profile(launches: &[PathBuf]) -> Result<Vec<Profile>> {
    let folder = tempfile::tempdir()?;
    let report = folder.path().join("loops.ncu-rep");
    let printed = |command: &mut Command| {
        let output = command.output().context("cannot run ncu")?;
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        ensure!(output.status.success(), "ncu failed: {text}");
        Ok(text)
    };
    let mut command = Command::new("ncu");
    command.args([
        "--clock-control",
        "none",
        "--cache-control",
        "none",
        "--target-processes",
        "all",
    ]);
    command
        .args(["--metrics", &format!("{CYCLES},{WARP_CYCLES},inst_executed"), "-o"])
        .arg(&report);
    printed(
        command.arg(std::env::current_exe()?.with_file_name("warpsmith")).arg("run").args(launches),
    )?;
    let page = |words: &[&str]| {
        printed(Command::new("ncu").arg("-i").arg(&report).arg("--csv").args(words))
    };
    parse(&page(&["--page", "raw"])?, &page(&["--page", "source", "--print-source", "sass"])?)
}

/// Every field is in quotes. `raw` has a row of names, one of units, and one for each launch.
fn parse(raw: &str, source: &str) -> Result<Vec<Profile>> {
    fn fields(line: &str) -> Vec<&str> {
        line.split("\",\"").map(|field| field.trim_matches(['"', ','])).collect()
    }
    let number = |field: Option<&&str>| -> Result<f64> {
        Ok(field.context("a field is missing")?.replace(',', "").parse()?)
    };
    let names = fields(raw.lines().next().unwrap_or_default());
    let one = |(row, listing): (&str, &str)| {
        let metric =
            |name| number(names.iter().zip(&fields(row)).find(|it| *it.0 == name).map(|it| it.1));
        let instructions = listing.lines().filter(|line| line.starts_with("\"0x"));
        let counts = instructions.map(|line| number(fields(line).last())).collect::<Result<_>>()?;
        Ok(Profile {
            cycles: metric(CYCLES)?,
            warps: metric(WARP_CYCLES)? / metric(CYCLES)?,
            counts,
        })
    };
    raw.lines().skip(2).zip(source.split("\"Kernel Name\"").skip(1)).map(one).collect()
}

fn sample(path: &Path, profile: &Profile) -> Result<Option<Sample>> {
    let LaunchFile { module, options, launch, .. } = LaunchFile::load(path)?;
    let options = warpsmith::cli::parse_options(options)?;
    let cubin = Cubin::read(&warpsmith::assemble(&fs::read_to_string(module)?, &options)?.cubin)?;
    let (kernel, target) =
        (launch.kernel_in(&cubin)?, Target::of(cubin.architecture).context("no target")?);
    let block =
        block_needs(kernel, Some(launch.first().block.iter().product()), launch.first().shared);
    let warps = (profile.warps.round() as u32).max(1);
    let conditions = Conditions { warps, ..Conditions::of_full_launch(target, block) };
    let count = |index: usize| profile.counts.get(index).copied().unwrap_or(0.0);
    let trips = |it: &Estimate| count((it.start / INSTRUCTION_SIZE) as usize);
    let total: f64 = profile.counts.iter().sum();
    // Of an instruction in an inner loop, one execution a trip belongs to the estimate.
    let share = |it: &Estimate| {
        it.steps.iter().map(|step| count(step.index).min(trips(it))).sum::<f64>() / total
    };
    let estimates = estimate(kernel, &hazard::instructions(kernel)?, conditions);
    let hottest = estimates.iter().skip(1).max_by(|one, other| share(one).total_cmp(&share(other)));
    Ok(hottest.filter(|it| share(it) >= LEAST_SHARE).map(|it| Sample {
        name: format!("{}, {warps} warps, limited by {}", path.display(), it.limiter_name()),
        estimated: it.cycles,
        measured: profile.cycles * share(it) / trips(it),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_pages_of_the_profiler_are_read() {
        let raw = format!(
            "\"ID\",\"{CYCLES}\",\"{WARP_CYCLES}\"\n\"\",\"cycle\",\"warp\"\n\"0\",\"2,000\",\"7,000\"\n"
        );
        let source = "\"Kernel Name\",\"k\",\n\"Address\",\"Source\",\"inst_executed\"\n\
                      \"0x10\",\"MOV R1, R2\",\"4224\"\n\"0x20\",\"EXIT\",\"7\"\n";
        let [Profile { cycles, warps, counts }] = &parse(&raw, source).unwrap()[..] else {
            panic!()
        };
        assert_eq!((*cycles, *warps, &counts[..]), (2000.0, 3.5, &[4224.0, 7.0][..]));
    }
}
