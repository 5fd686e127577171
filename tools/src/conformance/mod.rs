//! Compares warpsmith with ptxas on every form of the signature table.
//!
//! [`forms`] lists them. For those that can run on their own, [`probe`] and [`scenes`] write a few statements,
//! [`batch`] puts many of these in one kernel, and [`judge`] runs it from both assemblers.
//! [`support`] compares which forms the two accept.

mod batch;
mod emulation;
mod forms;
mod judge;
mod manual;
pub mod matrices;
mod probe;
mod ptxas;
mod scenes;
mod support;
mod values;

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rayon::prelude::*;
use warpsmith::{
    Architecture,
    ptx::{Opcode, Version},
};
use warpsmith_runner::Gpu;

use judge::{Finding, Judge, Verdict};
use probe::Probe;

/// The most probes in one kernel.
const BATCH_SIZE: usize = 96;

/// Compare warpsmith with ptxas, which must be on PATH, on every form of every instruction
#[derive(clap::Args)]
pub struct Arguments {
    /// Only these opcodes, such as div
    opcodes: Vec<String>,
    /// Only the mnemonics that contain this text
    #[arg(long, default_value = "")]
    matching: String,
    /// The architecture to assemble for
    #[arg(long, default_value = "sm_90a")]
    arch: Architecture,
    /// Run on the GPU in place of the emulator
    #[arg(long)]
    gpu: bool,
    /// Picks the operands, and the sample of each large family
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The most mnemonics to take from one line of the table
    #[arg(long, default_value_t = 1200)]
    sample: usize,
    /// Start no more kernels after this long
    #[arg(long)]
    seconds: Option<u64>,
    /// How many findings of each kind to print for each opcode
    #[arg(long, default_value_t = 3)]
    show: usize,
    /// Run nothing: compare which forms are accepted, and write the result to this page
    #[arg(long, value_name = "PAGE", conflicts_with_all = ["gpu", "matching", "seed", "seconds"])]
    support: Option<PathBuf>,
    #[arg(long, hide = true)]
    gpu_worker: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    if arguments.gpu_worker {
        return Ok(Gpu::serve()?);
    }
    forms::CHOSEN_TARGET.get_or_init(|| arguments.arch);
    let parse = |name: &String| name.parse().ok().with_context(|| format!("no opcode {name}"));
    let mut opcodes: Vec<Opcode> = arguments.opcodes.iter().map(parse).collect::<Result<_>>()?;
    if opcodes.is_empty() {
        opcodes = Opcode::ALL.to_vec();
    }
    let version = ptxas::version()?;
    // CUDA 13.N came with PTX 9.N.
    if let Some(minor) = version.strip_prefix("13.").and_then(|minor| minor.parse().ok()) {
        forms::CHOSEN_VERSION.get_or_init(|| Version { major: 9, minor });
    }
    if let Some(page) = &arguments.support {
        let text = support::page(&opcodes, arguments.sample, &version)?;
        return fs::write(page, text).with_context(|| format!("cannot write {}", page.display()));
    }

    let start = Instant::now();
    let deadline = arguments.seconds.map(|seconds| start + Duration::from_secs(seconds));
    let judge = Judge::new(arguments.gpu, deadline);
    let families: Vec<_> = opcodes.par_iter().map(|&opcode| probes(opcode, &arguments)).collect();
    let mut batches: Vec<_> =
        families.iter().flat_map(|family| family.probes.chunks(BATCH_SIZE)).collect();
    // A run that is cut short has then sampled every family.
    Rng::with_seed(arguments.seed).shuffle(&mut batches);
    let findings: Vec<_> = batches
        .into_iter()
        .par_bridge()
        .map(|probes| judge.examine(probes))
        .collect::<Result<_>>()?;
    let findings: Vec<_> = findings.into_iter().flatten().collect();
    let form_count: usize = families.iter().map(|family| family.form_count).sum();
    print_findings(&findings, arguments.show);
    let seconds = start.elapsed().as_secs_f64();
    println!("{} probes of {form_count} forms in {seconds:.1} s", findings.len());
    let unexplained = findings.iter().filter(|finding| !finding.verdict.passes()).count();
    ensure!(unexplained == 0, "{unexplained} probes did not pass");
    Ok(())
}

/// The probes of one opcode.
struct Family {
    form_count: usize,
    probes: Vec<Probe>,
}

fn probes(opcode: Opcode, arguments: &Arguments) -> Family {
    let mut random = Rng::with_seed(arguments.seed << 8 | opcode as u64);
    let mut family = Family { form_count: 0, probes: Vec::new() };
    if !probe::is_runnable_opcode(opcode) && !scenes::has_scene(opcode) {
        return family;
    }
    let entries = forms::entries(opcode, arguments.sample, &mut random, |entry| {
        entry.is_on_target()
            && probe::is_runnable(entry)
            && entry.mnemonic.to_string().contains(&arguments.matching)
    })
    .sample;
    // An opcode with few forms gets more probes of each, and so meets more constants.
    let rounds = (arguments.sample / entries.len().max(1)).clamp(4, 40);
    for entry in &entries {
        let count = family.probes.len();
        family.probes.extend((0..rounds).filter_map(|round| match scenes::has_scene(opcode) {
            true => scenes::probe(entry, &mut random),
            false => Some(Probe::new(entry, round, &mut random)),
        }));
        family.form_count += usize::from(family.probes.len() > count);
    }
    if opcode == Opcode::Mov {
        family.probes.extend(Probe::of_special_registers());
    }
    family
}

fn print_findings(findings: &[Finding], limit: usize) {
    let mut groups = BTreeMap::<Verdict, BTreeMap<Opcode, Vec<&Finding>>>::new();
    for finding in findings {
        let opcode = finding.probe.mnemonic.opcode;
        groups.entry(finding.verdict).or_default().entry(opcode).or_default().push(finding);
    }
    for (verdict, opcodes) in &mut groups {
        let count: usize = opcodes.values().map(Vec::len).sum();
        println!("{count} {}", verdict.meaning());
        if *verdict == Verdict::Same {
            continue;
        }
        let counts: Vec<_> =
            opcodes.iter().map(|(opcode, all)| format!("{opcode} {}", all.len())).collect();
        println!("  {}", counts.join(", "));
        for all in opcodes.values_mut() {
            all.sort_by_key(|finding| &finding.probe.instruction);
            let shown = if verdict.passes() { limit.div_ceil(6) } else { limit };
            let spread = all.iter().step_by(all.len().div_ceil(shown.max(1))).take(shown);
            for Finding { probe, detail, .. } in spread.filter(|one| !one.detail.is_empty()) {
                println!("    {} {detail}", probe.instruction);
            }
        }
    }
}
