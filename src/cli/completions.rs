//! `warpsmith completions`: the script that lets a shell complete commands and options.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Command, Outcome, ptxas};

#[derive(clap::Args)]
pub struct Arguments {
    shell: Shell,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        let companions = Command::command();
        let options = ptxas::command().name("warpsmith");
        let mut command = options.subcommands(companions.get_subcommands());
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "warpsmith", &mut script);
        io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}
