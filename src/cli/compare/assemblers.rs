//! The two assemblers, each run as a program, so that neither's crash ends the comparison.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde::Serialize;
use warpsmith_cubin::Cubin;

use crate::cli::substitute::{StandIn, toolkit::Toolkit};

/// What an assembler made of a module.
pub struct Build {
    pub cubin: Vec<u8>,
    /// Its `-v` lines.
    log: String,
}

/// What a kernel takes from the GPU.
#[derive(Clone, Copy, Serialize)]
pub struct Resources {
    pub registers: u32,
    pub spill_store_bytes: u32,
}

/// The ptxas of the toolkit in use, or else one on `PATH` that is no stand-in.
pub fn find_ptxas() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = Toolkit::in_use()
        .map(|toolkit| toolkit.root.join("bin"))
        .into_iter()
        .chain(env::split_paths(&path));
    folders.map(|folder| folder.join("ptxas")).find(|it| it.is_file() && !StandIn::is_at(it))
}

/// Assembles only the `kernels`. The error is the assembler's first complaint.
pub fn assemble(
    program: &Path,
    ptx: &str,
    options: &[String],
    kernels: &BTreeSet<&str>,
) -> Result<Build, String> {
    let run = || {
        let folder = tempfile::tempdir()?;
        let [input, output, list] =
            ["kernel.ptx", "kernel.cubin", "entries"].map(|name| folder.path().join(name));
        fs::write(&input, ptx)?;
        // The names of templates can be too long for a command line.
        fs::write(
            &list,
            String::from_iter(kernels.iter().map(|name| format!("--entry={name}\n"))),
        )?;
        let mut command = Command::new(program);
        command
            .args(options)
            .arg("--options-file")
            .arg(list)
            .arg("-v")
            .arg(&input)
            .arg("-o")
            .arg(&output);
        let outcome = command.output()?;
        let log = String::from_utf8_lossy(&outcome.stderr)
            .replace(&format!("{}/", folder.path().display()), "");
        std::io::Result::Ok((outcome.status, log, fs::read(output)))
    };
    match run().map_err(|error| format!("cannot run {}: {error}", program.display()))? {
        (status, log, Ok(cubin)) if status.success() => Ok(Build { cubin, log }),
        (status, log, _) => {
            let complaint =
                log.lines().find(|line| line.contains("error") || line.contains("fatal"));
            Err(complaint.map_or(status.to_string(), |line| {
                Vec::from_iter(line.split_whitespace()).join(" ")
            }))
        }
    }
}

impl Build {
    pub fn resources(&self, kernel: &str) -> Option<Resources> {
        let kernels = Cubin::read(&self.cubin).ok()?.kernels;
        let registers = kernels.iter().find(|it| it.name == kernel)?.register_count;
        let properties = self.log.split_once(&format!("Function properties for {kernel}\n"));
        let spills = properties.and_then(|(_, rest)| {
            rest.split_once(" bytes spill stores")?.0.rsplit(' ').next()?.parse().ok()
        });
        Some(Resources { registers, spill_store_bytes: spills.unwrap_or(0) })
    }
}
