//! Every case of `ptx-tests/` and of the corpus, assembled by warpsmith, checked for hazards and
//! executed on the emulator.

mod common;
mod tensor_cores;

use std::path::Path;

use warpsmith::cli::parse_options;
use warpsmith::runner::{Emulator, LaunchFile};

/// The groups of the corpus that have launches for sm_90.
const GROUPS: [&str; 8] =
    ["basic", "pitfalls", "hpc", "language", "clang", "triton", "inductor", "xla"];

fn run_case(file: &LaunchFile, option: &str, seeds: u64) -> common::Outcome {
    let mut options =
        parse_options(file.options.iter().map(String::as_str).chain(option.split(' ')))?;
    options.verify = true;
    let assembled = warpsmith::assemble(&std::fs::read_to_string(&file.module)?, &options)?;
    common::check_hazards(&assembled.cubin)?;
    for seed in 0..seeds {
        file.launch.run(&mut Emulator { seed, ..Emulator::default() }, &assembled.cubin)?;
    }
    Ok(())
}

fn run_all(option: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("ptx-tests");
    common::assert_launches_pass([folder], |file| run_case(file, option, 2));
}

fn run_corpus(option: &str) {
    let Some(corpus) = common::corpus() else { return };
    let folders = GROUPS.map(|group| corpus.join(group));
    common::assert_launches_pass(folders, |file| run_case(file, option, 1));
}

#[test]
fn unoptimized() {
    run_all("-O0");
}

#[test]
fn optimized() {
    run_all("-O3");
}

#[test]
fn with_few_registers() {
    run_all("-maxrregcount=24");
}

#[test]
fn corpus_unoptimized() {
    run_corpus("-O0");
}

#[test]
fn corpus_optimized() {
    run_corpus("-O3");
}

#[test]
fn corpus_with_few_registers() {
    run_corpus("-maxrregcount=32 -override-directive-values");
}

#[test]
fn tensor_corpus() {
    let Some(corpus) = common::corpus() else { return };
    for option in ["-O0", "-O3"] {
        let folders = ["hopper", "triton-tensor"].map(|group| corpus.join(group));
        common::assert_launches_pass(folders, |file| run_case(file, option, 1));
    }
}

#[test]
fn with_every_call_a_real_one() {
    let cases = ["call-conventions", "call-shapes"];
    let folders =
        cases.map(|case| Path::new(env!("CARGO_MANIFEST_DIR")).join("ptx-tests").join(case));
    common::assert_launches_pass(folders, |file| {
        run_case(file, "--disable-pass=inline,devirtualize", 2)
    });
}
