//! The evidence for the timing table and the hazard checker, drawn from ptxas's code.

mod gaps;
pub mod mine;
pub mod mutate;
mod probes;
mod spare;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use warpsmith::Architecture;
use warpsmith_analysis::hazard;
use warpsmith_cubin::{Cubin, Kernel};
use warpsmith_isa::Instruction;

/// A kernel that ptxas made.
struct Sample {
    kernel: Kernel,
    code: Vec<Instruction>,
}

/// The kernels of cubins, and those that ptxas makes of PTX files.
fn samples(files: &[PathBuf], architecture: Architecture) -> Result<Vec<Sample>> {
    let of_file = |path: &PathBuf| {
        let is_ptx = path.extension().is_some_and(|extension| extension == "ptx");
        decode(&if is_ptx { ptxas(path, architecture)? } else { std::fs::read(path)? })
    };
    let all =
        files.par_iter().map(|path| of_file(path).with_context(|| path.display().to_string()));
    Ok(all.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn decode(cubin: &[u8]) -> Result<Vec<Sample>> {
    let kernels = Cubin::read(cubin)?.kernels.into_iter();
    let sample = |kernel: Kernel| {
        let code = hazard::instructions(&kernel);
        let code = code.inspect_err(|error| eprintln!("skipped {}: {error}", kernel.name)).ok()?;
        Some(Sample { kernel, code })
    };
    Ok(kernels.filter_map(sample).collect())
}

fn ptxas(module: &Path, architecture: Architecture) -> Result<Vec<u8>> {
    let cubin = tempfile::NamedTempFile::new()?;
    let mut command = Command::new("ptxas");
    command.arg(format!("-arch={architecture}")).arg(module).arg("-o").arg(cubin.path());
    let output = command.output().context("ptxas could not be run")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(std::fs::read(cubin.path())?)
}
