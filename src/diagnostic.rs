//! Errors, warnings and notes, and the places in the source that they are about.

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

/// Finds the lines of many spans in one source, and follows the preprocessor's line markers.
pub(crate) struct Lines<'a> {
    /// The offset at which each line starts.
    starts: Vec<usize>,
    markers: Vec<Marker<'a>>,
}

/// `# 5 "file"` or `#line 5 "file"`, which says what the line after it is called.
struct Marker<'a> {
    next_index: usize,
    next_number: usize,
    file: &'a str,
}

impl<'a> Lines<'a> {
    pub fn new(source: &'a str) -> Self {
        let (mut starts, mut markers) = (Vec::new(), Vec::new());
        let mut start = 0;
        for line in source.split('\n') {
            starts.push(start);
            start += line.len() + 1;
            markers.extend(Marker::parse(line, starts.len()));
        }
        Self { starts, markers }
    }

    /// The file that a marker puts `span` in, if one does, and the line, counted from 1.
    pub fn place(&self, span: Span) -> (Option<&'a str>, usize) {
        let index = self.starts.partition_point(|&start| start <= span.start as usize) - 1;
        let before = self.markers.partition_point(|marker| marker.next_index <= index);
        match self.markers[..before].last() {
            Some(marker) => (Some(marker.file), marker.next_number + (index - marker.next_index)),
            None => (None, index + 1),
        }
    }
}

impl<'a> Marker<'a> {
    fn parse(line: &'a str, next_index: usize) -> Option<Self> {
        let rest = line.trim_ascii_start().strip_prefix('#')?.trim_ascii_start();
        let (number, rest) = rest.strip_prefix("line").unwrap_or(rest).split_once('"')?;
        let next_number = number.trim_ascii().parse::<u32>().ok()? as usize;
        Some(Self { next_index, next_number, file: rest.split_once('"')?.0 })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_rename_the_lines_after_them() {
        let source = "a\r\nb\n# 40 \"x.c\" 2\nc\nd\n#line 7 \"y.c\"\nz";
        let lines = Lines::new(source);
        let place = |start: usize| lines.place(Span { start: start as u32, end: start as u32 });
        assert_eq!(place(0), (None, 1));
        assert_eq!(place(source.find('b').unwrap()), (None, 2));
        assert_eq!(place(source.find('d').unwrap()), (Some("x.c"), 41));
        assert_eq!(place(source.len()), (Some("y.c"), 7));
    }
}
