//! The options of `exec` that need every module to pass through the assembler.

use std::{
    borrow::Cow,
    error::Error,
    ffi::OsString,
    io::{self, Write},
    path::PathBuf,
    process::Command,
};

use tempfile::TempDir;

use super::{
    build_report::{self, BuildReport},
    environment,
    replacement::{self, Replacements},
};
use crate::report::explain::Subject;

#[derive(clap::Args)]
#[group(id = "experiments")]
pub struct Arguments {
    /// Write a page that ranks all the kernels that are assembled, and explains each
    #[arg(long, value_name = "FOLDER")]
    report_dir: Option<PathBuf>,
    /// Use the kernels of this cubin, or those that NAME chooses, in place of their namesakes
    #[arg(long, value_name = "[NAME=]FILE")]
    replace: Vec<String>,
}

/// What those options have set up for one command.
pub struct Experiments {
    report: Option<BuildReport>,
    replacements: Option<Replacements>,
    _caches: Option<TempDir>,
}

impl Arguments {
    pub fn begin(&self, command: &mut Command) -> Result<Experiments, Box<dyn Error>> {
        let replaces = !self.replace.is_empty();
        let replacements =
            replaces.then(|| Replacements::begin(&self.replace, command)).transpose()?;
        let report =
            self.report_dir.as_ref().map(|it| BuildReport::begin(it, command)).transpose()?;
        // A cache would hide modules, and would keep a replacement for later runs.
        let caches = (replaces || report.is_some()).then(tempfile::tempdir).transpose()?;
        if let Some(folder) = &caches {
            for setting in environment::empty_caches(folder.path()) {
                command.env(setting.name, setting.applied());
            }
            command.envs([
                ("CCACHE_DISABLE", "1"),
                ("SCCACHE_NO_CACHE", "1"),
                ("CUDA_CACHE_DISABLE", "1"),
            ]);
        }
        Ok(Experiments { report, replacements, _caches: caches })
    }
}

impl Experiments {
    /// Says whether all that was asked for happened.
    pub fn finish(self, command: &[OsString], program: &str) -> Result<bool, Box<dyn Error>> {
        self.report.map(|report| report.finish(command, program)).transpose()?;
        Ok(self.replacements.is_none_or(|replacements| replacements.finish(program)))
    }
}

/// Does for a module what the `exec` that this process runs under asks, and gives the cubin to use.
pub fn apply(subject: Subject<'_>) -> Result<Cow<'_, [u8]>, Box<dyn Error>> {
    // A report is not worth a failed build.
    if let Err(error) = build_report::record(subject) {
        _ = writeln!(
            io::stderr(),
            "warpsmith: {} is left out of the report: {error}",
            subject.name
        );
    }
    replacement::apply(&subject.assembled.cubin)
}
