//! `warpsmith pass`: runs single passes on the text form of a function.

use std::{
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    process::ExitCode,
};

use super::{Outcome, files};
use crate::research::{Function, run_pass};

/// Run passes on one function in the text form that --emit writes, and print what they leave
#[derive(clap::Args)]
pub struct Arguments {
    /// The function, or - for standard input
    #[arg(value_name = "FILE.ir")]
    path: PathBuf,
    #[arg(value_name = "PASS")]
    passes: Vec<String>,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        let path = self.path.display();
        let text = files::read_text(&self.path).map_err(|error| format!("{path}: {error}"))?;
        let mut function: Function = text.parse().map_err(|error| format!("{path}, {error}"))?;
        // A pass relies on more than the verifier checks, such as the passes before it having run.
        panic::set_hook(Box::new(|_| ()));
        for name in &self.passes {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| run_pass(&mut function, name)));
            outcome.map_err(|_| {
                format!("{path}: the function is not in the form that '{name}' takes")
            })??;
        }
        write!(io::stdout(), "{function}")?;
        Ok(ExitCode::SUCCESS)
    }
}
