//! The command line: ptxas's own, unless the first argument names a companion command.

mod asm;
mod capture;
mod check;
mod child;
mod compare;
mod completions;
mod cycles;
mod diff;
mod dis;
mod fatbin;
mod files;
mod init;
mod input;
mod kernel;
mod pass;
mod progress;
mod ptxas;
mod reports;
mod run;
mod substitute;
mod tune;

use std::{
    error::Error,
    ffi::{OsStr, OsString},
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use clap::{Parser, Subcommand};

pub use ptxas::{OptionError, embedded, parse_options};

/// How a companion command ends: with a status of its own, or with trouble, which is status 2.
type Outcome = Result<ExitCode, Box<dyn Error>>;

/// The companion commands of the assembler.
#[derive(Parser)]
#[command(name = "warpsmith")]
enum Command {
    /// Assemble PTX; the same as giving no command
    #[command(disable_help_flag = true)]
    Assemble {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    Compare(compare::Arguments),
    Capture(capture::Arguments),
    Reduce(compare::Reduce),
    Init(init::Arguments),
    Exec(substitute::Exec),
    Shim(substitute::Shim),
    /// Create fatbins, and list or extract their images
    #[command(subcommand)]
    Fatbin(fatbin::Command),
    /// Print the script that completes this program's arguments in a shell
    Completions(completions::Arguments),
    Check(check::Arguments),
    Cycles(cycles::Arguments),
    Asm(asm::Arguments),
    Pass(pass::Arguments),
    Tune(tune::Arguments),
    /// Launch kernels on the GPU or the emulator, and check their results
    Run(run::Arguments),
    /// Print a cubin's code in nvdisasm's syntax
    Dis(dis::Arguments),
    /// Compare the resources and the code of two builds
    Diff(diff::Arguments),
}

impl Command {
    fn run(self, program: &str) -> Outcome {
        match self {
            Self::Assemble { arguments } => Ok(ptxas::main(program, arguments, None)),
            Self::Compare(arguments) => arguments.run(program),
            Self::Capture(arguments) => arguments.run(program),
            Self::Reduce(arguments) => arguments.run(),
            Self::Init(arguments) => arguments.run(),
            Self::Exec(arguments) => arguments.run(program),
            Self::Shim(arguments) => arguments.run(),
            Self::Fatbin(command) => command.run(program),
            Self::Completions(arguments) => arguments.run(),
            Self::Check(arguments) => arguments.run(),
            Self::Cycles(arguments) => arguments.run(),
            Self::Asm(arguments) => arguments.run(),
            Self::Pass(arguments) => arguments.run(),
            Self::Tune(arguments) => arguments.run(),
            Self::Run(arguments) => arguments.run(),
            Self::Dis(arguments) => arguments.run(),
            Self::Diff(arguments) => arguments.run(),
        }
    }
}

/// Runs as the assembler on ptxas's `arguments`, with options that `adjust` has changed.
///
/// A program whose `main` calls this can be the `--assembler` of `warpsmith compare`.
pub fn assemble_with(arguments: Vec<OsString>, adjust: impl Fn(&mut crate::Options)) -> ExitCode {
    ptxas::main_with(ptxas::PTXAS, arguments, None, &adjust)
}

/// Runs a whole command line, whose first word is the program.
pub fn main(mut words: Vec<OsString>) -> ExitCode {
    let name = words.first().and_then(|path| Path::new(path).file_stem()).and_then(OsStr::to_str);
    let program = name.unwrap_or("warpsmith").to_owned();
    if let Some(stand_in) = substitute::StandIn::this_program() {
        return stand_in.run(&program, words.drain(..).skip(1).collect());
    }
    // Under the name ptxas, `run` is the name of an input file.
    let first = words.get(1).and_then(|word| word.to_str());
    if program == ptxas::PTXAS
        || !first.is_some_and(|word| word == "help" || Command::has_subcommand(word))
    {
        return ptxas::main(&program, words.drain(..).skip(1).collect(), None);
    }
    Command::parse_from(words).run(&program).unwrap_or_else(|error| {
        let is_closed_pipe = (error.downcast_ref::<io::Error>())
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        if !is_closed_pipe {
            let _ = writeln!(io::stderr(), "{program}: {error}");
        }
        ExitCode::from(2)
    })
}
