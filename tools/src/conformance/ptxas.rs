//! Runs the ptxas that is on `PATH`.

use std::{fs, process::Command};

use anyhow::{Context, Result};

const MISSING: &str = "cannot run ptxas, which must be on PATH";

/// Its release, such as `13.0`.
pub fn version() -> Result<String> {
    let output = Command::new("ptxas").arg("--version").output().context(MISSING)?;
    let text = String::from_utf8_lossy(&output.stdout);
    let release = text.split_once("release ").and_then(|(_, rest)| rest.split(',').next());
    Ok(release.context("ptxas --version names no release")?.into())
}

/// The cubin, which is empty for a virtual architecture, or else what ptxas printed.
pub fn assemble(source: &str, arguments: &[&str]) -> Result<Result<Vec<u8>, String>> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("kernel.ptx"), source)?;
    let output = Command::new("ptxas")
        .current_dir(&folder)
        .args(arguments)
        .args(["-w", "kernel.ptx", "-o", "kernel.cubin"])
        .output()
        .context(MISSING)?;
    Ok(match output.status.success() {
        true => Ok(fs::read(folder.path().join("kernel.cubin")).unwrap_or_default()),
        false => Err(String::from_utf8_lossy(&output.stderr).into()),
    })
}
