//! What the tests need from outside the repository. A test that lacks it skips, and says so.
#![allow(dead_code, reason = "each test program uses only some of these")]

use std::{env, io::Write, path::PathBuf};

/// The folder that `WARPSMITH_CORPUS` names.
pub fn corpus() -> Option<PathBuf> {
    env::var_os("WARPSMITH_CORPUS")
        .map(PathBuf::from)
        .or_else(|| skip("WARPSMITH_CORPUS is not set"))
}

/// The program called `name` on `PATH`.
pub fn tool(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|folder| folder.join(name)).find(|it| it.is_file());
    found.or_else(|| skip(&format!("{name} is not on PATH")))
}

fn skip<T>(reason: &str) -> Option<T> {
    // The test harness would hide what `eprintln!` prints.
    _ = writeln!(std::io::stderr(), "skipped: {reason}");
    None
}
