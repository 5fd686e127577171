//! `warpsmith asm`: from the text of `dis --editable` back to a cubin.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use super::{
    Outcome,
    files::{self, write_output},
};
use crate::asm::{self, Controls};

/// Turn the text of `dis --editable` back into a cubin
///
/// The code is checked as by `warpsmith check`. With hazards, nothing is written and the status is 1.
#[derive(clap::Args)]
pub struct Arguments {
    /// The text, or - for standard input
    #[arg(value_name = "FILE.sass")]
    path: PathBuf,
    #[arg(long, short, value_name = "FILE.cubin")]
    output: PathBuf,
    /// Work out stalls, scoreboards and reuse flags anew
    #[arg(long)]
    recompute: bool,
    /// Write the cubin even if it has hazards
    #[arg(long)]
    allow_hazards: bool,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        let path = self.path.display();
        let text = files::read_text(&self.path).map_err(|error| format!("{path}: {error}"))?;
        let controls = if self.recompute { Controls::Recomputed } else { Controls::AsWritten };
        let asm::Reassembled { cubin, hazards } =
            asm::assemble(&text, controls).map_err(|error| format!("{path}, {error}"))?;
        for hazard in &hazards {
            writeln!(io::stderr(), "{path}, {hazard}")?;
        }
        if !hazards.is_empty() && !self.allow_hazards {
            let remedy = if self.recompute { "" } else { "--recompute or " };
            writeln!(io::stderr(), "nothing was written: see {remedy}--allow-hazards")?;
            return Ok(ExitCode::FAILURE);
        }
        write_output(&self.output, &cubin.write(), [&self.path])?;
        Ok(ExitCode::SUCCESS)
    }
}
