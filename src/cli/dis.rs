//! `warpsmith dis`: prints a cubin's code in nvdisasm's syntax.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use warpsmith_analysis::{Margins, write_annotated_listing};
use warpsmith_cubin::{FoundCubin, LineTables};
use warpsmith_isa::{Columns, Target};

use super::{
    Outcome, files,
    input::{Selection, narrow},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A cubin, a fatbin, a program or a library
    #[arg(value_name = "FILE")]
    path: PathBuf,
    #[command(flatten)]
    selection: Selection,
    /// Print only the kernels with this name, or with this in their names
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Show the 128 bits of each instruction
    #[arg(long)]
    hex: bool,
    /// Show the stall and the scoreboards of each instruction
    #[arg(long)]
    control: bool,
    /// Show the source lines of code that was compiled with -lineinfo, or else its lines of PTX
    #[arg(long)]
    lines: bool,
    /// Show how many registers are live at each instruction
    #[arg(long)]
    live: bool,
    /// Print the whole module as text that `warpsmith asm` takes
    #[arg(long, conflicts_with_all = ["hex", "control", "lines", "live"])]
    editable: bool,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        let path = self.path.display();
        let mut found = self.selection.read(&self.path).map_err(|it| format!("{path}: {it}"))?;
        narrow(&mut found, self.kernel.as_deref()).map_err(|it| format!("{path}: {it}"))?;
        let mut output = BufWriter::new(io::stdout().lock());
        if self.editable {
            let [FoundCubin { cubin, .. }] = &found[..] else {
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
        for FoundCubin { cubin, bytes, .. } in &found {
            let lines = if self.lines { LineTables::read(bytes) } else { Ok(Default::default()) };
            let lines = lines.map_err(|error| format!("{path}: {error}"))?;
            if self.lines && lines.is_empty() {
                writeln!(io::stderr(), "{path}: a cubin has no lines; compile it with -lineinfo")?;
            }
            let margins =
                Margins { lines: &lines, read_source: &files::read_source, shows_live: self.live };
            unknown =
                unknown.or(write_annotated_listing(&mut output, cubin, columns, Some(margins))?);
        }
        output.flush()?;
        unknown.map_or(Ok(ExitCode::SUCCESS), |error| Err(format!("{path}: {error}").into()))
    }
}
