//! Our code for each case of `ptx-tests/`, so that every change to it is seen in review.
//!
//! `INSTA_UPDATE=always cargo test --test code` accepts the changes.

use std::{fmt::Write, fs, path::Path};

use warpsmith::{
    Assembled, Options,
    cli::parse_options,
    container::Cubin,
    runner::LaunchFile,
    sass::{self, Opcode},
};

/// Longer kernels are summed up by their instruction mix.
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

fn instructions(code: &[u128]) -> Vec<sass::Instruction> {
    let addresses = (0..).step_by(sass::INSTRUCTION_SIZE as usize);
    let decoded = code.iter().zip(addresses).map(|(&word, at)| sass::decode(word, at).unwrap());
    decoded.filter(|instruction| instruction.opcode != Opcode::NOP).collect()
}

fn summary(assembled: &Assembled) -> String {
    let mut text = String::new();
    let cubin = Cubin::read(&assembled.cubin).unwrap();
    for kernel in &cubin.kernels {
        let (name, registers, stack) = (&kernel.name, kernel.register_count, kernel.stack_size);
        let code = instructions(&kernel.code);
        writeln!(text, "{name}: {registers} registers, {stack} bytes of stack").unwrap();
        if code.len() <= LONGEST_LISTING {
            code.iter().for_each(|instruction| writeln!(text, "    {instruction}").unwrap());
            continue;
        }
        let mut names: Vec<&str> = code.iter().map(|one| one.opcode.name()).collect();
        names.sort_unstable();
        for same in names.chunk_by(|left, right| left == right) {
            writeln!(text, "    {:4} {}", same.len(), same[0]).unwrap();
        }
    }
    text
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
    let is_wide = |one: &&sass::Instruction| {
        one.opcode == Opcode::IMAD && one.modifiers.contains(sass::Modifier::WIDE)
    };
    assert_eq!(instructions(&kernel.code).iter().filter(is_wide).count(), 3);
    assert!(kernel.register_count <= 12);
}
