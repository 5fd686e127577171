//! The machine: its instructions, their encodings and their timing.

pub mod bits;
mod claim;
mod decode;
mod disassembly;
mod encode;
pub mod form;
mod instruction;
pub mod listing;
mod literal;
mod modifiers;
mod names;
mod parse;
mod print;
mod select;
pub mod slot;
pub mod table;
mod target;
pub mod timing;
mod usage;

pub use claim::Claims;
pub use decode::{DecodeError, decode};
pub use disassembly::{Columns, Disassembly};
pub use encode::{EncodeError, encode};
pub use instruction::*;
pub use modifiers::Modifiers;
pub use names::*;
pub use parse::{ParseError, parse};
pub use select::{accepts, exists};
pub use target::*;
