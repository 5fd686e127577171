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
    found.or_else(|| {
        let reason = format!("{name} is not on PATH");
        assert!(env::var_os("WARPSMITH_REQUIRE_TOOLS").is_none(), "{reason}");
        skip(&reason)
    })
}

fn skip<T>(reason: &str) -> Option<T> {
    let test = std::thread::current();
    // The test harness would hide what `eprintln!` prints.
    _ = writeln!(io::stderr(), "skipped {}: {reason}", test.name().unwrap_or_default());
    None
}
