//! `warpsmith pass`: runs single passes on the text form of a function.

use std::{
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    process::ExitCode,
};

use strum::VariantArray;

use super::{Outcome, files, parse_options};
use crate::{
    pipeline::Pass,
    research::{Function, run_passes},
};

/// Run passes on one function in the text form that --emit writes, and print what they leave
#[derive(clap::Args)]
pub struct Arguments {
    /// The function, or - for standard input
    #[arg(value_name = "FILE.ir", required_unless_present = "list")]
    path: Option<PathBuf>,
    #[arg(value_name = "PASS")]
    passes: Vec<String>,
    /// List every pass, with its stage and the level from which it runs
    #[arg(long, exclusive = true)]
    list: bool,
    /// The size of the function's local variables
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    local_bytes: u32,
    /// Options of the assembler, such as -arch=sm_80 or -maxrregcount=32 [default: -arch=sm_90a]
    #[arg(last = true, value_name = "OPTION")]
    options: Vec<String>,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        let Some(file) = &self.path else { return list() };
        let path = file.display();
        let options = parse_options(
            ["-arch=sm_90a"].into_iter().chain(self.options.iter().map(String::as_str)),
        )?;
        let text = files::read_text(file).map_err(|error| format!("{path}: {error}"))?;
        let function: Function = text.parse().map_err(|error| format!("{path}, {error}"))?;
        let names = Vec::from_iter(self.passes.iter().map(String::as_str));
        // A pass relies on more than the verifier checks, such as the passes before it having run.
        panic::set_hook(Box::new(|_| ()));
        let run = || run_passes(function, &names, &options, self.local_bytes);
        let listing = panic::catch_unwind(AssertUnwindSafe(run)).map_err(|_| {
            format!("{path}: the function is not in the form that '{}' takes", names.join(" "))
        })??;
        write!(io::stdout(), "{listing}")?;
        Ok(ExitCode::SUCCESS)
    }
}

fn list() -> Outcome {
    let mut out = io::stdout().lock();
    for &pass in Pass::VARIANTS {
        let row = pass.row();
        let level = row.level.map_or("always".into(), |level| format!("-{level:?}"));
        let owner = Some(pass.owner()).filter(|&owner| owner != pass);
        let part =
            owner.map(|owner| format!(", as a part of {}", owner.name())).unwrap_or_default();
        writeln!(out, "{:20}{:14}{level}{part}", pass.name(), row.stage)?;
    }
    Ok(ExitCode::SUCCESS)
}
