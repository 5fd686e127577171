//! A diagnostic as people read it: with its line of source, a caret and a suggestion.

use std::{
    io::{self, IsTerminal},
    ops::Range,
};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::{Diagnostic, Severity, Span};

/// How much of a long line is shown on each side of the place.
const MARGIN_BYTES: usize = 200;

/// `line` is the number of the line of `source` on which `span` starts.
pub(super) fn render(
    diagnostic: &Diagnostic,
    severity: Severity,
    source: &str,
    span: Span,
    (file, line): (&str, usize),
) -> String {
    let level = match severity {
        Severity::Info => Level::NOTE,
        Severity::Warning => Level::WARNING,
        Severity::Error | Severity::Fatal => Level::ERROR,
    };
    let (shown, marked) = surroundings(source, span);
    let snippet = Snippet::source(shown).path(file).line_start(line);
    let advice = diagnostic.hint.iter().map(|hint| Level::HELP.message(printable(&hint.advice)));
    let group = (level.primary_title(&diagnostic.message))
        .element(snippet.annotation(AnnotationKind::Primary.span(marked)))
        .elements(advice);
    let has_color = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let renderer = if has_color { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group]) + "\n\n"
}

/// The line on which `span` starts, and the part of it that the span covers.
fn surroundings(source: &str, span: Span) -> (String, Range<usize>) {
    let start = source.floor_char_boundary(span.start as usize);
    let before = &source[source.ceil_char_boundary(start.saturating_sub(MARGIN_BYTES))..start];
    let before = printable(before.rsplit('\n').next().unwrap_or_default());
    let rest = &source[start..source.floor_char_boundary(start + MARGIN_BYTES)];
    let rest = rest.lines().next().unwrap_or_default();
    let length = rest.floor_char_boundary((span.end as usize).saturating_sub(start));
    let marked = before.len()..before.len() + printable(&rest[..length]).len();
    (before + &printable(rest), marked)
}

/// A file's control characters must not reach the terminal.
fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\t', "?")
}
