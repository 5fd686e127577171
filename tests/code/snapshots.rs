//! Our code for each case of `ptx-tests/`, so that every change to it is seen in review.
//!
//! `INSTA_UPDATE=always cargo test --test code` accepts the changes.

use std::{fmt::Write, fs, hash::BuildHasher, path::Path};

use rustc_hash::FxBuildHasher;
use warpsmith::{Assembled, Options, cli::parse_options};
use warpsmith_cubin::Cubin;
use warpsmith_isa::{self as isa, Control, Generation, Opcode};
use warpsmith_runner::LaunchFile;

/// Longer kernels are summed up by their instruction mix, and a digest of every bit.
const LONGEST_LISTING: usize = 150;

fn cases() -> Vec<(String, String, Options)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("ptx-tests");
    let mut paths = LaunchFile::find_all(&folder).unwrap();
    paths.retain(|path| path.ends_with("check.toml"));
    let case = |path: &std::path::PathBuf| {
        let file = LaunchFile::load(path).unwrap();
        let name = path.parent().unwrap().file_name().unwrap().to_str().unwrap().to_owned();
        let options = parse_options(file.options.iter().map(String::as_str)).unwrap();
        (name, fs::read_to_string(&file.module).unwrap(), options)
    };
    paths.iter().map(case).collect()
}

/// Without the padding at the end. A `NOP` within the code carries a stall or a wait.
fn instructions(code: &[u128]) -> Vec<isa::Instruction> {
    let addresses = (0..).step_by(isa::INSTRUCTION_SIZE as usize);
    let decoded = code
        .iter()
        .zip(addresses)
        .map(|(&word, at)| Generation::REFERENCE.decode(word, at).unwrap());
    let mut instructions = Vec::from_iter(decoded);
    while instructions.pop_if(|last| last.opcode == Opcode::NOP).is_some() {}
    instructions
}

fn summary(assembled: &Assembled) -> String {
    let mut text = String::new();
    let cubin = Cubin::read(&assembled.cubin).unwrap();
    for kernel in &cubin.kernels {
        let (name, registers, stack) = (&kernel.name, kernel.register_count, kernel.stack_size);
        let code = instructions(&kernel.code);
        writeln!(text, "{name}: {registers} registers, {stack} bytes of stack").unwrap();
        if code.len() <= LONGEST_LISTING {
            for instruction in &code {
                let assembly = instruction.to_string();
                writeln!(text, "    {assembly:56} // {}", instruction.control).unwrap();
            }
        } else {
            writeln!(text, "    digest {:016x}", FxBuildHasher.hash_one(&kernel.code)).unwrap();
            text += &mix(code);
        }
    }
    text
}

/// For each opcode: how often it occurs, and the totals of its control words.
fn mix(mut code: Vec<isa::Instruction>) -> String {
    code.sort_by_key(|instruction| instruction.opcode.name());
    let line = |same: &[isa::Instruction]| {
        let total = |of: fn(&Control) -> u32| same.iter().map(|it| of(&it.control)).sum::<u32>();
        format!(
            "    {:4} {:12} // {} waits, {} stall cycles, {} yields, {} reuses\n",
            same.len(),
            same[0].opcode.name(),
            total(|control| control.wait_mask.count_ones()),
            total(|control| control.stall.into()),
            total(|control| control.yields.into()),
            total(|control| control.reuse_mask.count_ones()),
        )
    };
    code.chunk_by(|left, right| left.opcode == right.opcode).map(line).collect()
}

#[test]
fn code_is_as_reviewed() {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../../sass-golden/warpsmith");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| {
        for (name, ptx, options) in cases() {
            insta::assert_snapshot!(name, summary(&warpsmith::assemble(&ptx, &options).unwrap()));
        }
    });
}

#[test]
fn vadd_fuses_its_addresses_and_needs_no_more_registers_than_ptxas() {
    let (_, ptx, options) = cases().into_iter().find(|case| case.0 == "vadd").unwrap();
    let kernel =
        &Cubin::read(&warpsmith::assemble(&ptx, &options).unwrap().cubin).unwrap().kernels[0];
    let is_wide = |one: &&isa::Instruction| {
        one.opcode == Opcode::IMAD && one.modifiers.contains(isa::Modifier::WIDE)
    };
    assert_eq!(instructions(&kernel.code).iter().filter(is_wide).count(), 3);
    assert!(kernel.register_count <= 12);
}
