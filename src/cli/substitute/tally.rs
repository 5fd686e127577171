//! The count of what the assembler did under `exec`, so that a silent fallback shows.

use std::fmt::{self, Display};
use std::io::Write;
use std::{env, fs};

use serde::{Deserialize, Serialize};

/// Names the file to which each run of the assembler adds a line.
pub const VARIABLE: &str = "WARPSMITH_TALLY";
const MAX_REASONS: usize = 3;

/// How one run of the assembler ended.
#[derive(Serialize, Deserialize)]
pub enum Run {
    Assembled { kernels: usize },
    Checked,
    Refused { reason: String },
}

impl Run {
    /// One write, since runs go on side by side. A lost line must not fail a build.
    pub fn record(&self) {
        let Some(path) = env::var_os(VARIABLE) else { return };
        if let (Ok(mut file), Ok(line)) =
            (fs::File::options().append(true).open(path), serde_json::to_string(self))
        {
            _ = file.write_all((line + "\n").as_bytes());
        }
    }
}

#[derive(Default)]
pub struct Tally {
    modules: usize,
    kernels: usize,
    checks: usize,
    refusals: Vec<String>,
}

impl Tally {
    pub fn read(text: &str) -> Self {
        let mut tally = Self::default();
        for run in text.lines().filter_map(|line| serde_json::from_str(line).ok()) {
            match run {
                Run::Assembled { kernels } => {
                    tally.modules += 1;
                    tally.kernels += kernels;
                }
                Run::Checked => tally.checks += 1,
                Run::Refused { reason } => tally.refusals.push(reason),
            }
        }
        tally
    }

    pub fn is_clean(&self) -> bool {
        self.modules > 0 && self.refusals.is_empty()
    }

    pub fn summary(&self, program: &str) -> impl Display {
        let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        fmt::from_fn(move |out| {
            let (modules, kernels) =
                (counted(self.modules, "module"), counted(self.kernels, "kernel"));
            write!(out, "{program}: assembled {modules} ({kernels})")?;
            for (verb, count) in [("only checked", self.checks), ("refused", self.refusals.len())] {
                if count > 0 {
                    write!(out, ", {verb} {count}")?;
                }
            }
            writeln!(out)?;
            // An autotuner hides the failures of the candidates that it skips.
            for reason in self.refusals.iter().take(MAX_REASONS) {
                writeln!(out, "  {reason}")?;
            }
            if self.modules == 0 && self.refusals.is_empty() {
                writeln!(
                    out,
                    "  Any kernels came from a cache, an earlier build, the driver or NVRTC, \
                     or from an nvcc named by its full path."
                )?;
            }
            Ok(())
        })
    }
}
