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
    if source.len() > limits::MAX_SOURCE_BYTES {
        let message = format!("The input is over the limit of {} bytes", limits::MAX_SOURCE_BYTES);
        return Err(Diagnostic::new(Severity::Fatal, None, message).into());
    }
    let mut checker = check::Checker::new(source, architecture);
    let outcome = parser::parse(source, &mut checker);
    checker.finish(outcome.err())
}
