//! A cubin as text that can be edited and assembled again. docs/guide/sass.md describes it.

mod layout;
mod metadata;
mod parse;
mod print;
mod recompute;

use std::fmt::Display;

use warpsmith_analysis::hazard;
use warpsmith_cubin::{Cubin, Kernel};

use layout::Listing;

pub use print::print;

/// The version of the text form. It grows with every change that old files do not survive.
pub const VERSION: u32 = 1;

/// What is wrong with a text, and on which line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct TextError {
    pub line: usize,
    pub message: String,
}

impl TextError {
    fn new(line: usize, message: impl Display) -> Self {
        Self { line, message: message.to_string() }
    }
}

/// Where the control words come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controls {
    AsWritten,
    Recomputed,
}

pub struct Reassembled {
    pub cubin: Cubin,
    /// What the hazard checker says about the code.
    pub hazards: Vec<TextError>,
}

/// Assembles what [`print()`] wrote, or what an editor made of that.
pub fn assemble(text: &str, controls: Controls) -> Result<Reassembled, TextError> {
    let (mut cubin, listings) = parse::parse(text, controls)?;
    let mut hazards = Vec::new();
    for mut listing in listings {
        if controls == Controls::Recomputed {
            recompute::recompute(&mut listing)?;
        }
        let Listing { kernel, lines, .. } = listing.encode()?;
        hazards.extend(find_hazards(&kernel, |index| lines[index.min(lines.len() - 1)].number));
        cubin.kernels.push(kernel);
    }
    Ok(Reassembled { cubin, hazards })
}

fn find_hazards(kernel: &Kernel, line_of: impl Fn(usize) -> usize) -> Vec<TextError> {
    let code = match hazard::instructions(kernel) {
        Ok(code) => code,
        Err(error) => {
            return vec![TextError::new(line_of(0), format!("cannot be checked: {error}"))];
        }
    };
    let describe = |hazard: hazard::Hazard| {
        let earlier = hazard.earlier.map(|index| format!(" (after line {})", line_of(index)));
        TextError::new(
            line_of(hazard.at),
            format!("{}{}", hazard.fault, earlier.unwrap_or_default()),
        )
    };
    hazard::check(kernel, &code).into_iter().map(describe).collect()
}
