//! `warpsmith check`: the static hazards of cubins.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::Outcome;
use crate::container::Cubin;
use crate::sass::hazard;

/// Find short stalls, missing waits and other hazards in cubins
///
/// The status is 0 when there is none, 1 when there are some, and 2 when a file cannot be checked.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true, value_name = "FILE.cubin")]
    files: Vec<PathBuf>,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        let mut out = BufWriter::new(io::stdout().lock());
        let mut status = 0;
        for path in &self.files {
            match find_hazards(path) {
                Ok(messages) => {
                    status = status.max(u8::from(!messages.is_empty()));
                    for message in messages {
                        writeln!(out, "{}: {message}", path.display())?;
                    }
                }
                Err(error) => {
                    status = 2;
                    writeln!(io::stderr(), "{}: cannot be checked: {error}", path.display())?;
                }
            }
        }
        out.flush()?;
        Ok(ExitCode::from(status))
    }
}

fn find_hazards(path: &Path) -> Result<Vec<String>, Box<dyn std::error::Error>> {
    let cubin = Cubin::read(&std::fs::read(path)?)?;
    if crate::target::Target::of(cubin.architecture).is_none() {
        return Err(format!("the timing of {} is not known", cubin.architecture).into());
    }
    let mut messages = Vec::new();
    for kernel in &cubin.kernels {
        let name = kernel.name.escape_debug();
        let code = hazard::instructions(kernel).map_err(|error| format!("{name}: {error}"))?;
        let hazards = hazard::check(kernel, &code);
        messages.extend(hazards.iter().map(|one| format!("{name}: {}", one.describe(&code))));
    }
    Ok(messages)
}
