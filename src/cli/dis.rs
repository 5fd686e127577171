//! `warpsmith dis`: prints a cubin's code in nvdisasm's syntax.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::Outcome;
use crate::container::Cubin;
use crate::report::write_listing;
use crate::sass::Columns;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "FILE.cubin")]
    path: PathBuf,
    /// Print only this kernel
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Show the 128 bits of each instruction
    #[arg(long)]
    hex: bool,
    /// Show the stall and the scoreboards of each instruction
    #[arg(long)]
    control: bool,
    /// Print the whole module as text that `warpsmith asm` takes
    #[arg(long, conflicts_with_all = ["hex", "control"])]
    editable: bool,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        let path = self.path.display();
        let bytes = fs::read(&self.path).map_err(|error| format!("{path}: {error}"))?;
        let mut cubin = Cubin::read(&bytes).map_err(|error| format!("{path}: {error}"))?;
        if let Some(name) = &self.kernel {
            cubin.kernels.retain(|kernel| kernel.name == *name);
            if cubin.kernels.is_empty() {
                return Err(format!("{path}: there is no kernel named '{name}'").into());
            }
        }
        let mut output = BufWriter::new(io::stdout().lock());
        if self.editable {
            write!(output, "{}", crate::asm::print(&cubin))?;
            return Ok(output.flush().map(|()| ExitCode::SUCCESS)?);
        }
        let columns = Columns { encoding: self.hex, control: self.control };
        let unknown = write_listing(&mut output, &cubin, columns)?;
        output.flush()?;
        unknown.map_or(Ok(ExitCode::SUCCESS), |error| Err(format!("{path}: {error}").into()))
    }
}
