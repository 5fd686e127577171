//! Messages in ptxas's format, gathered so that they reach standard error in one write.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use super::excerpt;
use crate::{Diagnostic, Severity, diagnostic::Lines, ptx::limits::MAX_SOURCE_BYTES};

/// A module's text, and what messages call it.
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Adds another module, after a line marker that names it. Gives the place where it begins.
    pub fn append(&mut self, next: &Self) -> Result<usize, String> {
        if self.text.len() + next.text.len() > MAX_SOURCE_BYTES {
            return Err(format!("The inputs are over the limit of {MAX_SOURCE_BYTES} bytes"));
        }
        // A closing NUL and a byte order mark are allowed only at the ends of the whole text.
        self.text.truncate(self.text.trim_end_matches(['\0', '\n', '\r', ' ']).len());
        let name = next.name.replace(|letter: char| letter == '"' || letter.is_control(), "?");
        self.text += &format!("\n# 1 \"{name}\"\n");
        let start = self.text.len();
        self.text += next.text.trim_start_matches('\u{feff}');
        Ok(start)
    }
}

/// How a message about a place in the source is shown.
#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    /// As ptxas does, for programs.
    Line,
    Excerpt,
}

/// One error, warning or note.
#[derive(Clone, Debug)]
pub struct Message {
    /// How grave it is.
    pub severity: Severity,
    /// The file and the line that it is about, unless that is the module as a whole.
    pub place: Option<(String, usize)>,
    /// What it says.
    pub text: String,
    /// What might put it right.
    pub advice: Option<String>,
}

impl Message {
    /// As `program` prints it, in ptxas's format.
    pub fn line(&self, program: &str) -> String {
        let place = self.place.as_ref().map(|(file, line)| format!("{file}, line {line}; "));
        format!("{program} {}{:<8}: {}", place.unwrap_or_default(), self.severity, self.text)
    }

    /// Whether the module does not assemble because of it.
    pub fn is_error(&self) -> bool {
        self.severity >= Severity::Error
    }
}

/// Proof that the reason for a failure is in the [`Log`].
pub struct Failed(());

pub struct Log<'a> {
    pub program: &'a str,
    /// What a warning is printed as; `None` hides it.
    pub warnings: Option<Severity>,
    pub format: Format,
    pub text: String,
    pub messages: Vec<Message>,
}

impl<'a> Log<'a> {
    pub fn new(program: &'a str) -> Self {
        let format = if io::stderr().is_terminal() { Format::Excerpt } else { Format::Line };
        let warnings = Some(Severity::Warning);
        Self { program, warnings, format, text: String::new(), messages: Vec::new() }
    }

    /// There is nowhere to report a failure of this.
    pub fn print(&self) {
        _ = io::stderr().write_all(self.text.as_bytes());
    }

    /// Adds a message that is about no line.
    pub fn say(&mut self, severity: Severity, message: impl Display) {
        if let Some(severity) = self.shown_as(severity) {
            let line = self.keep(Message {
                severity,
                place: None,
                text: message.to_string(),
                advice: None,
            });
            self.text += &line;
        }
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
        let locate = |span| {
            let (file, line) = lines.place(span);
            (file.unwrap_or(&source.name), line)
        };
        for diagnostic in diagnostics {
            let Some(severity) = self.shown_as(diagnostic.severity) else { continue };
            let line = self.keep(Message {
                severity,
                place: diagnostic.span.map(locate).map(|(file, line)| (file.into(), line)),
                text: diagnostic.message.clone(),
                advice: diagnostic.hint.as_ref().map(|hint| hint.advice.clone()),
            });
            let very_place =
                diagnostic.hint.as_ref().and_then(|hint| hint.span).or(diagnostic.span);
            self.text += &match very_place.filter(|_| self.format == Format::Excerpt) {
                Some(span) => {
                    excerpt::render(diagnostic, severity, &source.text, span, locate(span))
                }
                None => line,
            };
        }
    }

    /// Adds the messages about a module that did not assemble.
    pub fn reject(&mut self, source: &Source, diagnostics: &[Diagnostic]) -> Failed {
        self.diagnose(source, diagnostics);
        self.abort()
    }

    /// Fails if there was an error, as a warning is under `-Werror`.
    pub fn require_no_errors(&mut self) -> Result<(), Failed> {
        if self.first_error().is_some() { Err(self.abort()) } else { Ok(()) }
    }

    /// As one line.
    pub fn first_error(&self) -> Option<String> {
        self.messages.iter().find(|it| it.is_error()).map(|it| it.line(self.program))
    }

    fn abort(&mut self) -> Failed {
        self.fatal("Ptx assembly aborted due to errors")
    }

    fn shown_as(&self, severity: Severity) -> Option<Severity> {
        if severity == Severity::Warning { self.warnings } else { Some(severity) }
    }

    /// Gives its line.
    fn keep(&mut self, message: Message) -> String {
        let line = message.line(self.program) + "\n";
        self.messages.push(message);
        line
    }
}
