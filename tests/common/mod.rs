//! What several test programs share.
#![allow(dead_code, unused_imports, reason = "each test program uses only some of these")]

mod outside;

use std::{
    error::Error,
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use warpsmith_analysis::hazard;
use warpsmith_cubin::Cubin;
use warpsmith_runner::LaunchFile;

pub use outside::{corpus, tool, toolkit_file};

pub type Outcome = Result<(), Box<dyn Error>>;

/// Has `run` judge each check launch below the folders, and reports all that fail.
pub fn assert_launches_pass(
    folders: impl IntoIterator<Item = PathBuf>,
    run: impl Fn(&LaunchFile) -> Outcome + Sync,
) {
    let paths = folders.into_iter().flat_map(|folder| LaunchFile::find_all(&folder).unwrap());
    let paths = Vec::from_iter(paths.filter(|path| !LaunchFile::is_benchmark(path)));
    let judge = |path: &Path| {
        let file = LaunchFile::load(path)?;
        if let Some(output) = file.launch.uncompared_outputs().next() {
            return Err(format!("{output} has no expected file").into());
        }
        run(&file)
    };
    let failure = |path: &PathBuf| Some(format!("{}: {}", path.display(), judge(path).err()?));
    let failures: Vec<String> = paths.par_iter().filter_map(failure).collect();
    assert!(!paths.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
}

/// Decodes every kernel of a cubin, and fails at its first hazard.
pub fn check_hazards(cubin: &[u8]) -> Outcome {
    for kernel in &Cubin::read(cubin)?.kernels {
        let code = hazard::instructions(kernel)?;
        if let Some(hazard) = hazard::check(kernel, &code).first() {
            return Err(format!("{}: {}", kernel.name, hazard.describe(&code)).into());
        }
    }
    Ok(())
}
