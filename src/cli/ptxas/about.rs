//! The texts of `--help`, `--version` and `--list-version`.

use std::{
    ffi::OsStr,
    fmt::{self, Display},
    hash::BuildHasher,
    path::Path,
};

use clap::CommandFactory;
use warpsmith_cubin::CudaRelease;
use warpsmith_isa::{Architecture, Target};

use super::{
    arguments::Arguments,
    passive::{PASSIVE_OPTIONS, Treatment},
    spelling::short_name,
};
use crate::{
    cli::Command,
    ptx::{Version, hints::closest},
};

pub(super) fn ptx_versions() -> String {
    Version::all().map(|version| format!("{version}\n")).collect()
}

pub(super) fn architectures() -> String {
    let has_code =
        |&number: &u16| Target::of(Architecture { number, ..Architecture::SM_90 }).is_some();
    (0..=u8::MAX.into()).filter(has_code).map(|number| format!("{number}\n")).collect()
}

/// What tells one executable from another.
pub(in crate::cli) fn fingerprint(executable: &[u8]) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(executable)
}

/// The fingerprint of this executable.
pub(in crate::cli) fn own_fingerprint() -> u64 {
    fingerprint(&std::env::current_exe().and_then(std::fs::read).unwrap_or_default())
}

pub(in crate::cli) fn build_name() -> String {
    format!("{:016x}", own_fingerprint())
}

/// Callers pick their PTX version from the fourth line. Triton keys its cache on the whole text,
/// so the last line must differ between builds.
pub(super) fn version(program: &str, release: CudaRelease) -> String {
    let (version, build) = (env!("CARGO_PKG_VERSION"), build_name());
    let CudaRelease { major, minor, .. } = release;
    format!(
        "{program}: warpsmith {version}, an open PTX assembler\n\
         Licensed under {}\n\
         Not an NVIDIA product; it stands in for the ptxas of\n\
         Cuda compilation tools, release {major}.{minor}, V{release}\n\
         Build warpsmith_{version}/{build}\n",
        env!("CARGO_PKG_LICENSE")
    )
}

/// Fails on a first word that looks like a command, and is no file either.
pub(super) fn refuse_mistyped_command(word: &OsStr) -> Result<(), String> {
    let is_plain = |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphabetic());
    let Some(word) = word.to_str().filter(is_plain).filter(|word| !Path::new(word).exists()) else {
        return Ok(());
    };
    let command = Command::command();
    let names = Vec::from_iter(command.get_subcommands().map(clap::Command::get_name));
    let is_alike = |name: &&&str| name.starts_with(word) || word.starts_with(**name);
    let advice = match names
        .iter()
        .find(is_alike)
        .map(ToString::to_string)
        .or_else(|| closest(word, &names))
    {
        Some(name) => format!("did you mean '{name}'?"),
        None => format!("the commands are {}", names.join(", ")),
    };
    Err(format!("'{word}' is neither a command nor a file; {advice}"))
}

/// One screen, for someone who has typed nothing else.
pub(super) fn overview(program: &str) -> impl Display {
    format!("{}\n'{program} --help' lists the assembler's options.\n", usage(program))
}

fn usage(program: &str) -> impl Display {
    fmt::from_fn(move |out| {
        writeln!(out, "{}.\n", env!("CARGO_PKG_DESCRIPTION"))?;
        writeln!(out, "Usage: {program} [OPTIONS] FILE.ptx    (- reads standard input)")?;
        writeln!(out, "       warpsmith COMMAND [--help] ...\n\nCommands:")?;
        for command in Command::command().get_subcommands() {
            let about = command.get_about().unwrap_or_default();
            writeln!(out, "  {:13}{about}", command.get_name())?;
        }
        Ok(())
    })
}

/// LLVM's tests take every quoted `'sm_NN'` in this text for a supported architecture.
pub(super) fn help(program: &str) -> impl Display {
    fmt::from_fn(move |out| {
        writeln!(out, "{}\nOptions:", usage(program))?;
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
