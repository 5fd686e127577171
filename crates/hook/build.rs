//! Compiles the preloaded library, for the crate to carry.
//!
//! `cargo install` installs programs alone, so a library has to travel inside one. It needs nothing
//! but the standard library, so one call of rustc builds it.

use std::{env, error::Error, path::Path, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=preload");
    println!("cargo::rerun-if-changed=src");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["preload/lib.rs", "--edition=2024", "--crate-type=cdylib", "--crate-name=preload"]);
    rustc.args(["-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.arg("--target").arg(env::var("TARGET")?);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg("-o").arg(Path::new(&env::var("OUT_DIR")?).join("preload.so"));
    if rustc.status()?.success() {
        Ok(())
    } else {
        Err("the preloaded library did not build".into())
    }
}
