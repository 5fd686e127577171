//! Errors, warnings and notes, and the places in the source that they are about.

mod lines;

pub(crate) use lines::Lines;

use std::fmt;

/// A place in the PTX source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    /// The offset of the first byte.
    pub start: u32,
    /// The offset just past the last byte.
    pub end: u32,
}

impl Span {
    /// The line of `source` on which the span starts, counted from 1.
    pub fn line(self, source: &str) -> usize {
        1 + source.bytes().take(self.start as usize).filter(|&byte| byte == b'\n').count()
    }
}

/// How grave a [`Diagnostic`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// A note about the generated code.
    Info,
    /// The module assembles, but perhaps not as its author meant.
    Warning,
    /// The module does not assemble; more errors may follow.
    Error,
    /// The module does not assemble, and nothing after this point was looked at.
    Fatal,
}

/// One message about a module.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// How grave it is.
    pub severity: Severity,
    /// What it is about, unless that is the module as a whole.
    pub span: Option<Span>,
    /// One line of text.
    pub message: String,
    /// What might put it right.
    pub hint: Option<Box<Hint>>,
}

/// Advice that goes with a [`Diagnostic`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hint {
    /// The very place, where that is not the whole of the diagnostic's.
    pub span: Option<Span>,
    /// One line of text.
    pub advice: String,
}

impl Diagnostic {
    pub(crate) fn new(severity: Severity, span: Option<Span>, message: impl Into<String>) -> Self {
        Self { severity, span, message: message.into(), hint: None }
    }

    pub(crate) fn with_hint(self, hint: Option<Hint>) -> Self {
        Self { hint: hint.map(Box::new), ..self }
    }

    pub(crate) fn error(span: Span, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, Some(span), message)
    }
}

/// Everything that was said about a module that did not assemble, in source order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|one| writeln!(formatter, "{}: {}", one.severity, one.message))
    }
}

impl std::error::Error for Diagnostics {}
