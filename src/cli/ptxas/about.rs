//! The texts of `--help`, `--version` and `--list-version`.

use std::fmt::{self, Display};
use std::hash::BuildHasher;

use clap::CommandFactory;

use super::arguments::Arguments;
use super::passive::{PASSIVE_OPTIONS, Treatment};
use super::spelling::short_name;
use crate::cli::Command;
use crate::ptx::Version;

pub(super) fn ptx_versions() -> String {
    Version::all().map(|version| format!("{version}\n")).collect()
}

/// A hash of the executable.
pub(in crate::cli) fn build_name() -> String {
    let executable = std::env::current_exe().and_then(std::fs::read).unwrap_or_default();
    format!("{:016x}", rustc_hash::FxBuildHasher.hash_one(executable))
}

/// Callers pick their PTX version from the fourth line. Triton keys its cache on the whole text,
/// so the last line must differ between builds.
pub(super) fn version(program: &str) -> String {
    let (version, build) = (env!("CARGO_PKG_VERSION"), build_name());
    format!(
        "{program}: warpsmith {version}, an open PTX assembler\n\
         Licensed under {}\n\
         Not an NVIDIA product; it stands in for the ptxas of\n\
         Cuda compilation tools, release 13.0, V13.0.88\n\
         Build warpsmith_{version}/{build}\n",
        env!("CARGO_PKG_LICENSE")
    )
}

/// LLVM's tests take every quoted `'sm_NN'` in this text for a supported architecture.
pub(super) fn help(program: &str) -> impl Display {
    fmt::from_fn(move |out| {
        writeln!(out, "{}.\n", env!("CARGO_PKG_DESCRIPTION"))?;
        writeln!(out, "Usage: {program} [OPTIONS] FILE.ptx    (- reads standard input)")?;
        writeln!(out, "       warpsmith COMMAND [--help] ...\n\nCommands:")?;
        for command in Command::command().get_subcommands() {
            let about = command.get_about().unwrap_or_default();
            writeln!(out, "  {:13}{about}", command.get_name())?;
        }
        writeln!(out, "\nOptions:")?;
        for option in Arguments::command().get_arguments() {
            let Some(long) = option.get_long() else { continue };
            write!(out, "  --{long}")?;
            if let (true, Some([value])) =
                (option.get_action().takes_values(), option.get_value_names())
            {
                write!(out, " <{value}>")?;
            }
            if let Some(short) = short_name(option) {
                write!(out, "  (-{short})")?;
            }
            writeln!(out, "\n      {}", option.get_help().unwrap_or_default())?;
        }
        for (heading, is_ignored) in [("Accepted and ignored", true), ("Not supported", false)] {
            writeln!(out, "\n{heading}:")?;
            let options = PASSIVE_OPTIONS.iter();
            for option in options.filter(|one| (one.treatment == Treatment::Ignored) == is_ignored)
            {
                write!(out, "  --{}", option.long)?;
                if option.short != option.long {
                    write!(out, "  (-{})", option.short)?;
                }
                if let Treatment::RefusedUnless(usual) = option.treatment {
                    write!(out, "  unless it is {usual}")?;
                }
                writeln!(out)?;
            }
        }
        Ok(())
    })
}
