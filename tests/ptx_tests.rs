//! Every case of `ptx-tests/` and of the corpus, assembled by warpsmith, checked for hazards and
//! executed on the emulator.

mod common;
mod far_spills;
mod miscompiled;
mod tensor_cores;

use std::{collections::BTreeSet, fs, path::Path};

use warpsmith::{Architecture, Options, cli::parse_options, ptx};
use warpsmith_analysis::hazard;
use warpsmith_cubin::Cubin;
use warpsmith_emulator::Emulator;
use warpsmith_isa::Opcode;
use warpsmith_runner::LaunchFile;

/// The groups of the corpus that have launches for sm_90.
const GROUPS: [&str; 8] =
    ["basic", "pitfalls", "hpc", "language", "clang", "triton", "inductor", "xla"];

fn run_case(file: &LaunchFile, option: &str, seeds: u64) -> common::Outcome {
    run_source(file, &fs::read_to_string(&file.module)?, option, seeds)
}

fn run_source(file: &LaunchFile, source: &str, option: &str, seeds: u64) -> common::Outcome {
    let mut options =
        parse_options(file.options.iter().map(String::as_str).chain(option.split(' ')))?;
    options.verify = true;
    let assembled = warpsmith::assemble(source, &options)?;
    common::check_hazards(&assembled.cubin)?;
    let mut launch = file.launch.clone();
    launch.adopt_claims(assembled.report.claims());
    for seed in 0..seeds {
        launch.run(&mut Emulator { seed, ..Emulator::default() }, &assembled.cubin)?;
    }
    Ok(())
}

fn run_retargeted(file: &LaunchFile, architecture: &str) -> common::Outcome {
    let mut file = file.clone();
    let Some(source) = ptx::retarget(&file.read_module()?, architecture.parse()?) else {
        return Ok(());
    };
    file.options.push(format!("-arch={architecture}"));
    run_source(&file, &source, "-O3", 1)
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
fn before_hopper() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("ptx-tests");
    for architecture in ["sm_75", "sm_80", "sm_87", "sm_89"] {
        common::assert_launches_pass([folder.clone()], |file| run_retargeted(file, architecture));
    }
}

#[test]
fn blackwell() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    common::assert_launches_pass([root.join("ptx-tests")], |file| {
        ["sm_100a", "sm_120a"].iter().try_for_each(|it| run_retargeted(file, it))
    });
    common::assert_launches_pass([root.join("tests/blackwell")], |file| {
        ["-O0", "-O3", "--cuda-release=12.9"].iter().try_for_each(|it| run_case(file, it, 2))?;
        ["sm_103a", "sm_121a"].iter().try_for_each(|it| run_retargeted(file, it))
    });
}

#[test]
fn each_block_has_memory_of_its_own() {
    let case = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/newer-driver/block-memory");
    common::assert_launches_pass([case], |file| {
        run_case(file, "-O0", 1)?;
        let targets = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"];
        targets.iter().try_for_each(|it| run_retargeted(file, it))
    });
}

#[test]
fn the_fabric_copies_only_in_the_datacenter() {
    let case = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/newer-driver/fabric");
    common::assert_launches_pass([case], |file| {
        let failure = run_retargeted(file, "sm_120a").unwrap_err().to_string();
        assert!(failure.contains("trap"), "{failure}");
        ["-O0", "-O3"].iter().try_for_each(|it| run_case(file, it, 4))?;
        run_retargeted(file, "sm_103a")
    });
}

#[test]
fn corpus_of_blackwell() {
    let Some(corpus) = common::corpus() else { return };
    common::assert_launches_pass([corpus.join("blackwell")], |file| run_case(file, "-O3", 1));
}

/// Each case for its own architecture, and what else of the corpus the oldest can run.
#[test]
fn corpus_before_hopper() {
    let Some(corpus) = common::corpus() else { return };
    common::assert_launches_pass([corpus.join("ampere-ada")], |file| run_case(file, "-O3", 1));
    common::assert_launches_pass(["language", "pitfalls"].map(|it| corpus.join(it)), |file| {
        run_retargeted(file, "sm_75")
    });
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

/// Fusing changes a result's last bits, so it must happen exactly where it does with ptxas.
#[test]
fn products_are_fused_as_by_ptxas() {
    let cases = [
        ("mul.f32 t, a, b; add.f32 r, t, c;", 1),
        ("mul.f32 t, a, b; add.rn.f32 r, t, c;", 0),
        ("mul.f32 t, a, b; add.f32 r, t, c; add.f32 r, r, t;", 2),
        ("mul.f32 t, a, b; add.f32 r, t, c; mul.f32 r, r, t;", 0),
        ("mul.f32 t, a, b; mul.f32 u, a, b; add.f32 r, t, c; mul.f32 r, r, u;", 1),
        ("mul.f32 t, a, b; mul.f32 u, b, c; add.f32 r, t, u; add.f32 r, r, t;", 1),
        ("mul.f32 t, a, b; setp.lt.f32 p, a, c; @p ret; add.f32 r, t, c;", 0),
    ];
    for (body, expected) in cases {
        let source = format!(
            ".version 8.0\n.target sm_90\n.address_size 64\n.entry k(.param .u64 data) {{
            .reg .f32 a, b, c, t, u, r; .reg .pred p; .reg .u64 at; ld.param.u64 at, [data];
            ld.global.v4.f32 {{a, b, c, _}}, [at]; {body} st.global.f32 [at], r; }}"
        );
        let options = parse_options(["-arch=sm_90"]).unwrap();
        let cubin = Cubin::read(&warpsmith::assemble(&source, &options).unwrap().cubin).unwrap();
        let code = hazard::instructions(&cubin.kernels[0]).unwrap();
        let fused = code.iter().filter(|instruction| instruction.opcode == Opcode::FFMA);
        assert_eq!(fused.count(), expected, "{body}");
    }
}

/// The mnemonics in a case's code that start with one of `prefixes`, sorted.
fn mnemonics(case: &str, prefixes: &[&str]) -> Vec<String> {
    let source = fs::read_to_string(format!("ptx-tests/{case}/kernel.ptx")).unwrap();
    let assembled = warpsmith::assemble(&source, &Options::new(Architecture::SM_90)).unwrap();
    let mut listing = String::new();
    for kernel in &Cubin::read(&assembled.cubin).unwrap().kernels {
        let code = hazard::instructions(kernel).unwrap();
        assert!(hazard::check(kernel, &code).is_empty(), "{} has a hazard", kernel.name);
        listing.extend(code.iter().map(|instruction| format!("{instruction}\n")));
    }
    mnemonics_in(&listing, prefixes)
}

fn mnemonics_in(listing: &str, prefixes: &[&str]) -> Vec<String> {
    let is_wanted = |word: &&str| prefixes.iter().any(|prefix| word.starts_with(prefix));
    let mut found: Vec<_> =
        listing.split_whitespace().filter(is_wanted).map(String::from).collect();
    found.sort();
    found
}

#[test]
fn accesses_are_narrowed_promoted_and_merged() {
    let accesses = mnemonics("memory-passes", &["LD", "ST"]);
    assert_eq!(accesses, ["LDC.64", "LDS.128", "STG.E.128", "STS.128"]);
}

#[test]
fn a_warp_combines_its_atomics() {
    assert_eq!(mnemonics("memory-passes", &["POPC", "REDUX"]), ["POPC", "POPC", "REDUX.SUM"]);
}

#[test]
fn textures_and_surfaces_take_the_instructions_of_ptxas() {
    let prefixes = ["TEX.", "TLD", "TXD", "TXQ", "SULD", "SUST", "SURED"];
    for case in ["textures", "surfaces"] {
        let golden = fs::read_to_string(format!("sass-golden/ptxas/{case}.sass")).unwrap();
        let wanted = BTreeSet::from_iter(mnemonics_in(&golden, &prefixes));
        assert!(wanted.len() > 3);
        assert_eq!(BTreeSet::from_iter(mnemonics(case, &prefixes)), wanted);
    }
}
