//! The cases that once went wrong. Each `.sass` file here is wrong code for the case of its name,
//! and its first lines say why and how it fails. The emulator must tell that from right code.

use std::{fs, path::Path, process::Command, time::Duration};

use rayon::prelude::*;
use warpsmith::asm::{self, Controls};
use warpsmith_emulator::Emulator;
use warpsmith_runner::LaunchFile;

use super::{common, run_case};

const SEEDS: u64 = 20;
/// The loops that never end have no other symptom. These launches otherwise take a millisecond.
const HANG: Duration = Duration::from_millis(500);

/// Gives `judge` each case and its wrong code.
fn for_each_case(judge: impl Fn(&LaunchFile, &str) -> common::Outcome + Sync) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let entries = fs::read_dir(root.join("tests/miscompiled")).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "sass"));
    assert!(!paths.is_empty());
    paths.par_iter().for_each(|path| {
        let case = root.join("ptx-tests").join(path.file_stem().unwrap());
        let file = LaunchFile::load(&case.join("check.toml")).unwrap();
        let outcome = judge(&file, &fs::read_to_string(path).unwrap());
        outcome.unwrap_or_else(|error| panic!("{}: {error}", case.display()));
    });
}

#[test]
fn wrong_code_fails_under_some_seed() {
    for_each_case(|file, text| {
        let symptom = text.lines().find_map(|line| line.strip_prefix("// fails with: ")).unwrap();
        let cubin = asm::assemble(text, Controls::AsWritten)?.cubin.write();
        let shows_symptom = |seed| {
            let mut emulator = Emulator { seed, time_limit: HANG, ..Emulator::default() };
            file.launch.run(&mut emulator, &cubin).is_err_and(|it| it.to_string().contains(symptom))
        };
        if (0..SEEDS).any(shows_symptom) {
            Ok(())
        } else {
            Err(format!("never '{symptom}'").into())
        }
    });
}

#[test]
fn our_code_passes_under_every_seed() {
    for level in ["-O0", "-O1", "-O3"] {
        for_each_case(|file, _| run_case(file, level, SEEDS));
    }
}

/// Optimized, ptxas hangs on `lock-ticket-sum`, on hardware as well.
#[test]
fn unoptimized_ptxas_code_passes_under_every_seed() {
    let Some(ptxas) = common::tool("ptxas") else { return };
    for_each_case(|file, _| {
        let output = tempfile::NamedTempFile::new()?;
        let mut command = Command::new(&ptxas);
        command.args(&file.options).arg("-O0").arg(&file.module).arg("-o").arg(output.path());
        assert!(command.status()?.success());
        let cubin = fs::read(output)?;
        for seed in 0..SEEDS {
            file.launch.run(&mut Emulator { seed, ..Emulator::default() }, &cubin)?;
        }
        Ok(())
    });
}
