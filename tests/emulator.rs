//! The judges on ptxas's code: it has no hazard, and gives the results that hardware gave.

mod common;

use std::{
    error::Error,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

use warpsmith_emulator::Emulator;
use warpsmith_runner::{Buffer, ElementType, Launch};

fn assemble(
    ptxas: &Path,
    module: &Path,
    options: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<Vec<u8>, Box<dyn Error>> {
    let output = tempfile::NamedTempFile::new()?;
    let mut command = Command::new(ptxas);
    command.args(options).arg(module).arg("-o").arg(output.path());
    if !command.output()?.status.success() {
        return Err("ptxas refuses it".into());
    }
    Ok(std::fs::read(output)?)
}

/// Checks ptxas's code for hazards, and runs it.
fn check_launches(ptxas: &Path, folders: impl IntoIterator<Item = PathBuf>, level: &str) {
    common::assert_launches_pass(folders, |file| {
        let options = file.options.iter().map(String::as_str).chain([level]);
        let cubin = assemble(ptxas, &file.module, options)?;
        common::check_hazards(&cubin)?;
        Ok(file.launch.run(&mut Emulator::default(), &cubin).map(drop)?)
    });
}

fn check_corpus(groups: &[&str], level: &str) {
    let (Some(corpus), Some(ptxas)) = (common::corpus(), common::tool("ptxas")) else { return };
    check_launches(&ptxas, groups.iter().map(|group| corpus.join(group)), level);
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
        let cubin = assemble(&ptxas, &case.join("kernel.ptx"), ["-arch=sm_90a"]);
        let outcome = cubin.and_then(|cubin| common::check_hazards(&cubin));
        outcome.unwrap_or_else(|error| panic!("{}: {error}", case.display()));
    }
}

fn assemble_text(ptxas: &Path, text: &str, target: &str) -> Vec<u8> {
    let module = tempfile::NamedTempFile::with_suffix(".ptx").unwrap();
    std::fs::write(&module, text).unwrap();
    let cubin = assemble(ptxas, module.path(), [format!("-arch={target}")]);
    cubin.unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// The emulator knows the driver's functions by the names that warpsmith calls them by.
#[test]
fn ptxas_has_the_driver_copy_by_the_same_functions() {
    let Some(ptxas) = common::tool("ptxas") else { return };
    let case = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/blackwell/remote-copies");
    check_launches(&ptxas, [case], "-O3");
}

#[test]
fn ptxas_code_for_older_targets_has_no_hazard() {
    let Some(ptxas) = common::tool("ptxas") else { return };
    let cases =
        [("wmma-turing", "sm_75"), ("wmma-turing", "sm_86"), ("mbarrier-addresses", "sm_86")];
    for (case, target) in cases {
        let module = format!("{}/ptx-tests/{case}/kernel.ptx", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(module).unwrap().replace("sm_90", target);
        let outcome = common::check_hazards(&assemble_text(&ptxas, &text, target));
        outcome.unwrap_or_else(|error| panic!("{case} for {target}: {error}"));
    }
}

/// For each of these, ptxas has a form that Hopper lacks.
#[test]
fn ptxas_code_for_single_targets_runs() {
    let Some(ptxas) = common::tool("ptxas") else { return };
    let cases = [
        ("sm_103a", "ex2.approx.f16x2 %r, %r;", 0x3c00_4000_u32, 0x4000_4400_u32),
        ("sm_103a", "ex2.approx.ftz.bf16x2 %r, %r;", 0x3f80_4000, 0x4000_4080),
        (
            "sm_120a",
            "shr.s32 %r, %r, 1; cvt.sat.u8.s32 %r, %r;
            xor.b32 %r, %r, 1; shl.b32 %r, %r, 3; popc.b32 %r, %r;",
            600,
            7,
        ),
        ("sm_89", "cvta.param.u64 %a, word; isspacep.shared %p, %a; selp.b32 %r, 1, 2, %p;", 0, 2),
    ];
    for (target, body, word, result) in cases {
        let text = format!(
            ".version 8.8 .target {target} .address_size 64
            .entry k(.param .u64 out, .param .u32 word) {{
                .reg .b32 %r; .reg .b64 %a; .reg .pred %p;
                ld.param.u32 %r, [word];
                {body}
                ld.param.u64 %a, [out];
                st.global.u32 [%a], %r;
            }}"
        );
        let mut launch = Launch::new("k", [1; 3], [1; 3]);
        launch.pass_buffer(Buffer::output("out", ElementType::U32, result.to_le_bytes().into()));
        launch.pass_bytes(word.to_le_bytes());
        let outcome = launch.run(&mut Emulator::default(), &assemble_text(&ptxas, &text, target));
        assert_eq!(outcome.map(drop), Ok(()), "{body}");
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
