//! What the tests need from outside the repository. A test that lacks it skips, and says so.
//!
//! CI installs every tool and sets `WARPSMITH_REQUIRE_TOOLS`, which makes a missing one a failure.

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
};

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
    found.or_else(|| lack(&format!("{name} is not on PATH")))
}

/// The file at `path` within the toolkit whose ptxas is on `PATH`.
#[allow(dead_code, reason = "the tools share this file")]
pub fn toolkit_file(path: &str) -> Option<PathBuf> {
    let file = tool("ptxas")?.parent()?.with_file_name(path);
    Some(file).filter(|it| it.is_file()).or_else(|| lack(&format!("the toolkit has no {path}")))
}

fn lack<T>(reason: &str) -> Option<T> {
    assert!(env::var_os("WARPSMITH_REQUIRE_TOOLS").is_none(), "{reason}");
    skip(reason)
}

fn skip<T>(reason: &str) -> Option<T> {
    let test = std::thread::current();
    // The test harness would hide what `eprintln!` prints.
    _ = writeln!(io::stderr(), "skipped {}: {reason}", test.name().unwrap_or_default());
    None
}
