//! Explanations, reports, the cycle model, and the text forms of SASS and of the IR.

#[path = "../common/mod.rs"]
mod common;
mod cycles;
mod explain;
mod finished_code;
mod ir_text;
mod occupancy;
mod page;
mod research;
mod sass_text;

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use warpsmith_runner::LaunchFile;

/// The folder of a case in ptx-tests.
fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("ptx-tests").join(name)
}

fn launch_of(name: &str) -> LaunchFile {
    LaunchFile::load(&case(name).join("check.toml")).unwrap()
}

fn warpsmith(folder: &Path, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Output {
    Command::new(env!("CARGO_BIN_EXE_warpsmith"))
        .current_dir(folder)
        .args(arguments)
        .output()
        .unwrap()
}

/// What the assembler prints for a module, which must assemble.
fn printed(ptx: &str, options: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernel.ptx"), ptx).unwrap();
    let output = warpsmith(folder.path(), [&["kernel.ptx"], options].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn ptx_of(name: &str) -> String {
    std::fs::read_to_string(case(name).join("kernel.ptx")).unwrap()
}
