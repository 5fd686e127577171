//! The count of what the assembler did under `exec`, so that a silent fallback shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fmt::{self, Display},
    fs,
    io::Write,
};

use serde::{Deserialize, Serialize};
use warpsmith_isa::{Architecture, Generation};

/// Names the file to which each run of the assembler adds a line.
pub const VARIABLE: &str = "WARPSMITH_TALLY";
const MAX_REASONS: usize = 3;

/// How one run of the assembler ended.
#[derive(Serialize, Deserialize)]
pub enum Run {
    Assembled {
        kernels: usize,
    },
    Checked,
    Refused {
        reason: String,
    },
    /// The toolkit's ptxas ran in its place.
    HandedOver {
        architecture: String,
    },
    /// It was assembled for NVRTC, nvJitLink or the driver, now or in an earlier run.
    Served {
        caller: String,
        kernels: usize,
        is_cached: bool,
    },
    /// The assembler within one of those ran in its place.
    LeftTo {
        caller: String,
        what: String,
    },
    /// The program loaded a cubin that it had from another assembler.
    Foreign,
    /// Code was made for a kind of GPU on which ours has never run.
    Unproven {
        architecture: String,
    },
}

impl Run {
    pub fn note_if_unproven(architecture: Architecture) {
        if !Generation::of(architecture).has_run_on_hardware() {
            Self::Unproven { architecture: architecture.to_string() }.record();
        }
    }

    pub fn record(&self) {
        if let Ok(line) = serde_json::to_string(self) {
            append((line + "\n").as_bytes());
        }
    }
}

/// Adds lines to the tally of the `exec` that this process runs under, if there is one.
///
/// It is one write, since runs go on side by side. A lost line must not fail a build.
pub fn append(lines: &[u8]) {
    if let Some(path) = env::var_os(VARIABLE) {
        _ = fs::File::options().append(true).open(path).and_then(|mut it| it.write_all(lines));
    }
}

#[derive(Default)]
pub struct Tally {
    modules: usize,
    kernels: usize,
    checks: usize,
    refusals: Vec<String>,
    /// How many of the modules were for each library, and how many of those had been cached.
    served: BTreeMap<String, usize>,
    cached: usize,
    /// By the other assembler, the reason for each of its runs.
    handed_over: BTreeMap<String, Vec<String>>,
    foreign: usize,
    unproven: BTreeSet<String>,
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
                Run::HandedOver { architecture } => {
                    tally.hand_over("the toolkit's ptxas".into(), architecture)
                }
                Run::Served { caller, kernels, is_cached } => {
                    tally.modules += 1;
                    tally.kernels += kernels;
                    tally.cached += usize::from(is_cached);
                    *tally.served.entry(caller).or_default() += 1;
                }
                Run::LeftTo { caller, what } => tally.hand_over(caller, what),
                Run::Foreign => tally.foreign += 1,
                Run::Unproven { architecture } => _ = tally.unproven.insert(architecture),
            }
        }
        tally
    }

    fn hand_over(&mut self, assembler: String, reason: String) {
        self.handed_over.entry(assembler).or_default().push(reason);
    }

    pub fn is_clean(&self) -> bool {
        self.modules > 0 && self.refusals.is_empty() && self.handed_over.is_empty()
    }

    pub fn summary(&self, program: &str) -> impl Display {
        let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        fmt::from_fn(move |out| {
            let (modules, kernels) =
                (counted(self.modules, "module"), counted(self.kernels, "kernel"));
            write!(out, "{program}: assembled {modules} ({kernels})")?;
            for (caller, count) in &self.served {
                write!(out, ", {count} for {caller}")?;
            }
            if self.cached > 0 {
                write!(out, ", {} from the cache", self.cached)?;
            }
            for (verb, count) in [("only checked", self.checks), ("refused", self.refusals.len())] {
                if count > 0 {
                    write!(out, ", {verb} {count}")?;
                }
            }
            for (assembler, reasons) in &self.handed_over {
                let names = BTreeSet::from_iter(reasons.iter().map(String::as_str));
                let (count, names) = (reasons.len(), Vec::from_iter(names).join(", "));
                write!(out, ", handed {count} to {assembler} ({names})")?;
            }
            writeln!(out)?;
            // An autotuner hides the failures of the candidates that it skips.
            for reason in self.refusals.iter().take(MAX_REASONS) {
                writeln!(out, "  {reason}")?;
            }
            if self.foreign > 0 {
                writeln!(
                    out,
                    "  Not reached: {} of another assembler's, from a library, a cache or a \
                     compiler that is linked statically.",
                    counted(self.foreign, "cubin")
                )?;
            } else if self.modules == 0 && self.refusals.is_empty() && self.handed_over.is_empty() {
                writeln!(
                    out,
                    "  Any kernels came from a cache, an earlier build, a library, a compiler that \
                     is linked statically, or an nvcc named by its full path."
                )?;
            }
            if !self.unproven.is_empty() {
                let names = Vec::from_iter(self.unproven.iter().map(String::as_str)).join(", ");
                writeln!(
                    out,
                    "  Code for {names} has been tested on the emulator only; \
                     `warpsmith compare -- COMMAND` checks it against ptxas's on your GPU."
                )?;
            }
            Ok(())
        })
    }
}
