//! Instruction selection: from neutral operations to machine instructions with legal operands.

mod constants;
mod descriptors;
mod division;
mod forms;
mod fragments;
mod half_pipes;
mod idioms;
mod literals;
mod logic;
mod null;
mod operands;
mod overflow;
mod pairs;
mod pipes;
mod predication;
mod substitutes;
mod trim;
mod uniform;
mod wide;
mod wide_multiplies;
mod word;

pub use division::expand_divisions;
pub use fragments::share_fragments;
pub use literals::{Literals, pool_literals};
pub use null::define_operands;
pub use operands::{legalize_operands, verify_operands};
pub use pairs::join_pairs;
pub use pipes::balance_pipes;
pub use predication::predicate_selections;
pub use substitutes::substitute_instructions;
pub use trim::{can_discard_word, trim_results};
pub use uniform::use_uniform_datapath;
pub use wide::split_wide_values;
pub use wide_multiplies::share_wide_multiplies;
pub use word::select_instructions;

use warpsmith_isa::{Modifier, Modifiers, Opcode};

use crate::ir::{Machine, Sign};

/// An integer instruction, which is signed unless it says otherwise.
fn with_sign(opcode: Opcode, modifiers: &[Modifier], sign: Sign) -> Machine {
    let machine = Machine::new(opcode, Modifiers::new(modifiers));
    if sign == Sign::Unsigned { machine.with(Modifier::U32) } else { machine }
}
