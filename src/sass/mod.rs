//! The machine: its instructions, their encodings and their timing.

pub mod bits;
mod decode;
mod encode;
pub mod form;
mod instruction;
pub mod listing;
mod literal;
mod parse;
mod print;
mod select;
pub mod slot;
pub mod table;
mod usage;
mod modifiers;
mod names;
pub mod timing;

pub use decode::{DecodeError, decode};
pub use encode::{EncodeError, encode};
pub use instruction::*;
pub use parse::{ParseError, parse};
pub use select::accepts;
pub use modifiers::Modifiers;
pub use names::*;
