//! Every case of `ptx-tests/`, assembled by warpsmith and executed on the emulator.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use warpsmith::cli::parse_options;
use warpsmith::runner::{Emulator, LaunchFile};

fn run_case(path: &Path, option: &str) -> Result<(), Box<dyn std::error::Error>> {
    let file = LaunchFile::load(path)?;
    if let Some(output) = file.launch.uncompared_outputs().next() {
        return Err(format!("{output} has no expected file").into());
    }
    let mut options = parse_options(file.options.iter().map(String::as_str).chain([option]))?;
    options.verify = true;
    let assembled = warpsmith::assemble(&std::fs::read_to_string(&file.module)?, &options)?;
    for seed in 0..2 {
        file.launch.run(&mut Emulator { seed, ..Emulator::default() }, &assembled.cubin)?;
    }
    Ok(())
}

fn run_all(option: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("ptx-tests");
    let mut paths = LaunchFile::find_all(&folder).unwrap();
    paths.retain(|path| !LaunchFile::is_benchmark(path));
    let failure = |path: &PathBuf| {
        run_case(path, option).err().map(|error| format!("{}: {error}", path.display()))
    };
    let failures: Vec<String> = paths.par_iter().filter_map(failure).collect();
    assert!(!paths.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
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
