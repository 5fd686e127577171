//! Any launch file is read or refused.
#![no_main]

use warpsmith_runner::LaunchFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("check.toml");
    std::fs::write(&path, bytes).unwrap();
    _ = LaunchFile::load(&path);
});
