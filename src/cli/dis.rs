//! `warpsmith dis`: prints a cubin's code in nvdisasm's syntax.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use warpsmith_analysis::write_listing;
use warpsmith_isa::{Columns, Target};

use super::{
    Outcome,
    input::{Selection, no_such_kernel},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A cubin, a fatbin, a program or a library
    #[arg(value_name = "FILE")]
    path: PathBuf,
    #[command(flatten)]
    selection: Selection,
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
        let found = self.selection.read(&self.path).map_err(|error| format!("{path}: {error}"))?;
        let mut cubins = Vec::from_iter(found.iter().map(|found| found.cubin.clone()));
        if let Some(name) = &self.kernel {
            cubins.iter_mut().for_each(|cubin| cubin.kernels.retain(|kernel| kernel.name == *name));
            cubins.retain(|cubin| !cubin.kernels.is_empty());
            if cubins.is_empty() {
                return Err(format!("{path}: {}", no_such_kernel(name, &found)).into());
            }
        }
        let mut output = BufWriter::new(io::stdout().lock());
        if self.editable {
            let [cubin] = &cubins[..] else {
                return Err(format!(
                    "{path}: it holds several cubins; pick one with --arch or --kernel"
                )
                .into());
            };
            if Target::of(cubin.architecture).is_none() {
                return Err(
                    format!("{path}: code for {} cannot be edited", cubin.architecture).into()
                );
            }
            write!(output, "{}", crate::asm::print(cubin))?;
            return Ok(output.flush().map(|()| ExitCode::SUCCESS)?);
        }
        let columns = Columns { encoding: self.hex, control: self.control };
        let mut unknown = None;
        for cubin in &cubins {
            unknown = unknown.or(write_listing(&mut output, cubin, columns)?);
        }
        output.flush()?;
        unknown.map_or(Ok(ExitCode::SUCCESS), |error| Err(format!("{path}: {error}").into()))
    }
}
