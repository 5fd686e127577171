//! Messages in ptxas's format, gathered so that they reach standard error in one write.

use std::fmt::{Display, Write};

use crate::diagnostic::Lines;
use crate::{Diagnostic, Severity};

/// A module's text, and what messages call it.
pub(super) struct Source {
    pub name: String,
    pub text: String,
}

/// Proof that the reason for a failure is in the [`Log`].
pub(super) struct Failed(());

pub(super) struct Log<'a> {
    pub program: &'a str,
    /// What a warning is printed as; `None` hides it.
    pub warnings: Option<Severity>,
    pub text: String,
    has_errors: bool,
}

impl<'a> Log<'a> {
    pub fn new(program: &'a str) -> Self {
        Self { program, warnings: Some(Severity::Warning), text: String::new(), has_errors: false }
    }

    /// Adds a message that is about no line.
    pub fn say(&mut self, severity: Severity, message: impl Display) {
        self.add("", severity, message);
    }

    pub fn fatal(&mut self, message: impl Display) -> Failed {
        self.say(Severity::Fatal, message);
        Failed(())
    }

    pub fn diagnose(&mut self, source: &Source, diagnostics: &[Diagnostic]) {
        if diagnostics.is_empty() {
            return;
        }
        let lines = Lines::new(&source.text);
        for diagnostic in diagnostics {
            let place = diagnostic.span.map_or(String::new(), |span| {
                let (file, line) = lines.place(span);
                format!("{}, line {line}; ", file.unwrap_or(&source.name))
            });
            self.add(&place, diagnostic.severity, &diagnostic.message);
        }
    }

    /// Adds the messages about a module that did not assemble.
    pub fn reject(&mut self, source: &Source, diagnostics: &[Diagnostic]) -> Failed {
        self.diagnose(source, diagnostics);
        self.abort()
    }

    /// Fails if there was an error, as a warning is under `-Werror`.
    pub fn require_no_errors(&mut self) -> Result<(), Failed> {
        if self.has_errors { Err(self.abort()) } else { Ok(()) }
    }

    fn abort(&mut self) -> Failed {
        self.fatal("Ptx assembly aborted due to errors")
    }

    fn add(&mut self, place: &str, severity: Severity, message: impl Display) {
        let shown = if severity == Severity::Warning { self.warnings } else { Some(severity) };
        if let Some(severity) = shown {
            self.has_errors |= severity >= Severity::Error;
            let _ = writeln!(self.text, "{} {place}{severity:<8}: {message}", self.program);
        }
    }
}
