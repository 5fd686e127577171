//! The machine: its instructions, their encodings and their timing.

mod instruction;
mod modifiers;
mod names;
pub mod timing;

pub use instruction::*;
pub use modifiers::Modifiers;
pub use names::*;
