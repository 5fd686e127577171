//! The machine: its instructions, their encodings and their timing.

mod instruction;
mod names;

pub use instruction::*;
pub use names::*;
