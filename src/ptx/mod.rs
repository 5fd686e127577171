//! The front end: PTX text to a checked module.
//!
//! The lexer and the generated parser build a syntax tree of one top-level item at a time. The
//! checker resolves its names, matches its instructions against the [`signatures`], and adds it to
//! the [`Module`].

mod check;
mod constant;
pub(crate) mod hints;
mod instruction;
mod lexer;
pub mod limits;
mod module;
mod names;
mod parser;
pub mod signatures;
mod special;
mod syntax;

pub use instruction::*;
pub use module::*;
pub use names::{Modifier, Opcode, Shape, Type};
pub use parser::target_of;
pub use special::{Axis, Special};

use crate::{Architecture, Diagnostic, Diagnostics, Severity};

/// Reads a module that is to be assembled for `architecture`, and checks every rule of PTX that
/// does not depend on linking or on how memory is laid out.
pub fn check(source: &str, architecture: Architecture) -> Result<Module<'_>, Diagnostics> {
    check_joined(source, &[], architecture)
}

/// The same for the module's own target. The error is its first, to follow the module's name.
pub fn check_as_written(source: &str) -> Result<Module<'_>, String> {
    // The oldest target is as good as any other for a module that names none.
    let own = target_of(source).filter(|it| it.exists()).unwrap_or(Architecture::SM_75);
    check(source, own).map_err(|Diagnostics(all)| {
        let first = all.iter().find(|it| it.severity >= Severity::Error).unwrap_or(&all[0]);
        let line =
            first.span.map(|span| format!(", line {}", span.line(source))).unwrap_or_default();
        format!("{line}: {}", first.message)
    })
}

/// [`check`] for several modules in one text, which become one. All but the first begin at
/// `later_starts`. Each sees what those before it have made visible.
pub fn check_joined<'source>(
    source: &'source str,
    later_starts: &[usize],
    architecture: Architecture,
) -> Result<Module<'source>, Diagnostics> {
    if source.len() > limits::MAX_SOURCE_BYTES {
        let message = format!("The input is over the limit of {} bytes", limits::MAX_SOURCE_BYTES);
        return Err(Diagnostic::new(Severity::Fatal, None, message).into());
    }
    let mut checker = check::Checker::new(source, later_starts, architecture);
    let outcome = parser::parse(source, later_starts, &mut checker);
    checker.finish(outcome.err())
}

/// The text of a module with `architecture` as its target, and a version that has that.
/// There is none if the module uses
/// something that the architecture lacks. One that is wrong for its own target too is left to fail.
pub fn retarget(source: &str, architecture: Architecture) -> Option<String> {
    let target = format!(".target {architecture}\n");
    let first = check::first_version(architecture);
    let version = first.map_or(String::new(), |it| format!(".version {it}\n"));
    let is_too_early =
        |number: &str| Version::parse(number.trim()).is_some_and(|it| Some(it) < first);
    let text =
        String::from_iter(source.split_inclusive('\n').map(|line| match line.trim_start() {
            directive if directive.starts_with(".target") => &target,
            directive if directive.strip_prefix(".version").is_some_and(is_too_early) => &version,
            _ => line,
        }));
    let was_valid = || target_of(source).is_some_and(|own| check(source, own).is_ok());
    (check(&text, architecture).is_ok() || !was_valid()).then_some(text)
}
