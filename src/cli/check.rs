//! `warpsmith check`: the static hazards of cubins.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use warpsmith_analysis::{build_tree::device_files, hazard};
use warpsmith_cubin::{FindError, FoundCubin};
use warpsmith_hints::readable;

use super::{Outcome, input::Selection};

/// Find short stalls, missing waits and other hazards in cubins
///
/// The status is 0 when there is none, 1 when there are some, and 2 when a file cannot be checked
/// or no file has a kernel.
#[derive(clap::Args)]
pub struct Arguments {
    /// Cubins, fatbins, programs or libraries, or folders with any of them below
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        let mut out = BufWriter::new(io::stdout().lock());
        let (mut status, mut kernels) = (0, 0);
        let mut files = Vec::new();
        for path in &self.files {
            let is_folder = path.is_dir();
            let found = if is_folder { device_files(path, &[])? } else { vec![path.clone()] };
            files.extend(found.into_iter().map(|file| (file, is_folder)));
        }
        for (path, is_in_folder) in &files {
            let hazards = self.selection.read(path).and_then(|cubins| {
                kernels += cubins.iter().map(|it| it.cubin.kernels.len()).sum::<usize>();
                find_hazards(&cubins)
            });
            match hazards {
                Ok(messages) => {
                    status = status.max(u8::from(!messages.is_empty()));
                    for message in messages {
                        writeln!(out, "{}: {message}", path.display())?;
                    }
                }
                Err(error)
                    if *is_in_folder
                        && matches!(error.downcast_ref(), Some(FindError::Absent { .. })) =>
                {
                    if self.selection.architecture.is_none() {
                        writeln!(io::stderr(), "{}: passed over: {error}", path.display())?;
                    }
                }
                Err(error) => {
                    status = 2;
                    writeln!(io::stderr(), "{}: cannot be checked: {error}", path.display())?;
                }
            }
        }
        out.flush()?;
        if (status, kernels) == (0, 0) {
            return Err("there is no kernel to check".into());
        }
        Ok(ExitCode::from(status))
    }
}

fn find_hazards(cubins: &[FoundCubin]) -> Result<Vec<String>, Box<dyn std::error::Error>> {
    let mut messages = Vec::new();
    for FoundCubin { number, cubin, .. } in cubins {
        let image = if cubins.len() > 1 { format!("image {number}: ") } else { String::new() };
        for kernel in &cubin.kernels {
            let name = format!("{image}{}", readable(&kernel.name));
            let code = hazard::instructions(kernel).map_err(|error| format!("{name}: {error}"))?;
            let hazards = hazard::check(kernel, &code);
            messages.extend(hazards.iter().map(|one| format!("{name}: {}", one.describe(&code))));
        }
    }
    Ok(messages)
}
