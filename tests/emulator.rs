//! The judges on ptxas's code: it has no hazard, and gives the results that hardware gave.

mod common;

use std::process::Command;

use warpsmith_emulator::Emulator;

/// Checks ptxas's code for hazards, and runs it.
fn check_corpus(groups: &[&str], level: &str) {
    let (Some(corpus), Some(ptxas)) = (common::corpus(), common::tool("ptxas")) else { return };
    common::assert_launches_pass(groups.iter().map(|group| corpus.join(group)), |file| {
        let output = tempfile::NamedTempFile::new()?;
        let mut command = Command::new(&ptxas);
        command.args(&file.options).arg(level).arg(&file.module).arg("-o").arg(output.path());
        if !command.output()?.status.success() {
            return Err("ptxas refuses it".into());
        }
        let cubin = std::fs::read(output)?;
        common::check_hazards(&cubin)?;
        Ok(file.launch.run(&mut Emulator::default(), &cubin).map(drop)?)
    });
}

/// The tests below decode and check the modules that have a launch.
#[test]
fn ptxas_code_without_a_launch_has_no_hazard() {
    let (Some(corpus), Some(ptxas)) = (common::corpus(), common::tool("ptxas")) else { return };
    let cases = GROUPS.iter().flat_map(|group| std::fs::read_dir(corpus.join(group)).unwrap());
    let mut cases = Vec::from_iter(cases.map(|entry| entry.unwrap().path()));
    cases.retain(|case| case.is_dir() && !case.join("check.toml").exists());
    assert!(!cases.is_empty());
    for case in cases {
        let output = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new(&ptxas);
        command.arg("-arch=sm_90a").arg(case.join("kernel.ptx")).arg("-o").arg(output.path());
        assert!(command.output().unwrap().status.success(), "ptxas refuses {}", case.display());
        let outcome = common::check_hazards(&std::fs::read(output).unwrap());
        outcome.unwrap_or_else(|error| panic!("{}: {error}", case.display()));
    }
}

const GROUPS: [&str; 7] = ["basic", "hpc", "language", "clang", "triton", "inductor", "xla"];

#[test]
fn optimized_ptxas_code_gives_the_recorded_results() {
    check_corpus(&[GROUPS.as_slice(), &["hopper", "triton-tensor", "ampere-ada"]].concat(), "-O3");
}

/// Optimized, ptxas gets some of the pitfalls wrong, on hardware as well.
#[test]
fn unoptimized_ptxas_code_gives_the_recorded_results() {
    check_corpus(&[GROUPS.as_slice(), &["pitfalls"]].concat(), "-O0");
}
