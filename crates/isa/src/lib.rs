//! SASS as data: the instructions of each generation of GPUs, their encodings and their timing.
//!
//! [`table`] has every form, an [`Opcode`]'s row has its facts, and a [`Generation`] answers what
//! differs between machines.

pub mod bits;
mod claim;
mod decode;
mod disassembly;
mod encode;
pub mod form;
mod generation;
mod instruction;
pub mod listing;
mod literal;
mod modifiers;
mod names;
mod opcode;
mod parse;
mod print;
mod select;
pub mod slot;
pub mod table;
mod target;
pub mod timing;
mod usage;

pub use claim::Claims;
pub use decode::DecodeError;
pub use disassembly::{Columns, Disassembly, Remarks};
pub use encode::{EncodeError, encode};
pub use generation::{CubinStyle, Feature, Generation, Generations};
pub use instruction::*;
pub use modifiers::Modifiers;
pub use names::*;
pub use opcode::{Effect, Opcode, Row, Space};
pub use parse::{ParseError, parse};
pub use select::exists;
pub use target::*;
