//! The assembler within another program: ptxas's options go in, and its logs come out.
//!
//! It sets no panic hook and prints nothing, and no panic leaves it.

use std::{
    collections::BTreeSet,
    error::Error,
    ffi::OsString,
    panic::{self, AssertUnwindSafe},
};

use warpsmith_analysis::AssumedLaunch;

pub use super::log::{Message, Source};
use super::{
    PTXAS,
    arguments::{Arguments, Invocation},
    begin_log, compile, keep_freed_memory,
    log::{Failed, Format, Log},
};
use crate::{
    Assembled, Options,
    cli::{files, reports, substitute::tally::Run},
    report::explain::{Explanation, Request, Subject},
};

/// What ptxas calls a module that comes from memory.
pub const UNNAMED: &str = "application ptx input";

/// What became of a module.
pub struct Outcome {
    /// The module, unless it was refused.
    pub assembly: Result<Assembly, Refusal>,
    /// Its errors, warnings and notes.
    pub messages: Vec<Message>,
    /// The lines of the errors.
    pub error_log: String,
    /// All else that the command would print.
    pub info_log: String,
}

/// A module that assembled.
pub struct Assembly {
    pub source: Source,
    pub options: Options,
    pub assembled: Assembled,
}

/// Why a module did not assemble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It or its options are wrong, or cannot be compiled.
    Rejected,
    /// Its version of PTX is too new.
    UnknownVersion,
    /// The fault is the assembler's.
    Internal,
}

/// The three forms of a module's report.
pub struct Reports {
    pub text: String,
    pub json: String,
    pub html: String,
}

impl Source {
    /// A module that is read as a file with these bytes would be.
    pub fn in_memory(name: &str, bytes: &[u8]) -> Self {
        Self { name: name.into(), text: files::text(bytes.into()) }
    }

    /// A module that one of NVIDIA's libraries was given, for which a NUL ends it.
    pub(in crate::cli) fn up_to_nul(bytes: &[u8]) -> Self {
        Self::in_memory(UNNAMED, bytes.split(|&byte| byte == 0).next().unwrap_or_default())
    }
}

/// Assembles a module under ptxas's options, and counts it if this process runs under `exec`.
pub fn assemble(source: Source, words: Vec<OsString>) -> Outcome {
    let outcome = assemble_uncounted(source, words);
    outcome.run().record();
    outcome
}

pub(in crate::cli) fn assemble_uncounted(source: Source, words: Vec<OsString>) -> Outcome {
    keep_freed_memory();
    let mut log = Log { format: Format::Line, ..Log::new(PTXAS) };
    let assembly = panic::catch_unwind(AssertUnwindSafe(|| run(source, words, &mut log)));
    let assembly = assembly.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no cause is known");
        Err(log.fatal(format_args!("Internal error in warpsmith: {cause}")))
    });
    let errors = log.messages.iter().filter(|it| it.is_error());
    let error_log = String::from_iter(errors.map(|it| it.line(PTXAS) + "\n"));
    let error_lines = BTreeSet::from_iter(error_log.split_inclusive('\n'));
    let info_log = log.text.split_inclusive('\n').filter(|it| !error_lines.contains(it)).collect();
    let assembly = assembly.map_err(|_| Refusal::of(&log.messages));
    Outcome { assembly, messages: log.messages, error_log, info_log }
}

fn run(source: Source, words: Vec<OsString>, log: &mut Log) -> Result<Assembly, Failed> {
    let Invocation { arguments, options, only_checks, warnings } =
        Invocation::parse(words).map_err(|error| log.fatal(error))?;
    begin_log(&arguments, &warnings, log);
    let Arguments { help, version, list_version, list_arch, .. } = arguments;
    if let Some(word) = arguments.inputs.first() {
        return Err(log.fatal(format_args!("'{}' is not an option", word.display())));
    } else if help || version || list_version || list_arch || !arguments.input_as_string.is_empty()
    {
        return Err(log.fatal("-h, -V, -version-ls, -arch-ls and -ias are only for the command"));
    } else if only_checks {
        let real = options.architecture;
        return Err(log.fatal(format_args!("A virtual architecture has no code; -arch={real} has")));
    }
    let (assembled, printed) = compile(&source, &arguments, &options, log)?;
    log.text += &printed;
    log.require_no_errors().map(|()| Assembly { source, options, assembled })
}

impl Outcome {
    /// How it counts under `exec`.
    pub(in crate::cli) fn run(&self) -> Run {
        match &self.assembly {
            Ok(assembly) => Run::Assembled { kernels: assembly.assembled.report.kernels.len() },
            Err(_) => Run::Refused { reason: self.error_log.lines().take(1).collect() },
        }
    }
}

impl Refusal {
    fn of(messages: &[Message]) -> Self {
        let says = |start| messages.iter().any(|it| it.text.starts_with(start));
        match () {
            () if says("Internal error") => Self::Internal,
            () if says("Unsupported .version") => Self::UnknownVersion,
            () => Self::Rejected,
        }
    }
}

impl Assembly {
    /// It assembles the module again, and keeps what the reports are made from.
    pub fn explain(&self, launch: AssumedLaunch) -> Result<Reports, Box<dyn Error + Send + Sync>> {
        let Source { name, text: ptx } = &self.source;
        let options = &Options { keeps_traces: true, ..self.options.clone() };
        let subject = Subject { name, ptx, options, assembled: &crate::assemble(ptx, options)? };
        let explanation =
            Explanation::new(subject, Request { launch, kernel: None, tries_limits: true })?;
        Ok(Reports {
            text: explanation.to_string(),
            json: serde_json::to_string(&explanation)?,
            html: explanation.html(|file| reports::read_source(name, file))?,
        })
    }
}
