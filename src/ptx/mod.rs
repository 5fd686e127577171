//! The front end: PTX text to a checked module.

mod instruction;
mod module;
mod names;
mod special;

pub use instruction::*;
pub use module::*;
pub use names::{Modifier, Opcode, Shape, Type};
pub use special::{Axis, Special};
