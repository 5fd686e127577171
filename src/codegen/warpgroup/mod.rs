//! The time between the start of a warpgroup product and the wait for it.
//!
//! Its accumulators and its `A` registers are then in flight, and nothing else may touch them.
//! Before allocation, [`pin_registers`] shows that in SSA form, so that nothing is likely to.
//! Afterwards [`protect_registers`] looks at the machine code, and waits wherever something does.

mod addresses;
mod flights;
mod notes;
mod pin;
mod protect;
mod room;

pub use addresses::shift_addresses;
pub use notes::describe_repairs;
pub use pin::pin_registers;
pub use protect::protect_registers;
pub use room::wait_after_each_product;

use warpsmith_isa::{Modifier, Modifiers, Opcode};

use crate::ir::{Function, Instruction};

/// The products' registers start here, and at multiples of the alignment, as they do in all of
/// ptxas's code.
pub const FIRST_REGISTER: u32 = 24;
pub const ACCUMULATOR_ALIGNMENT: u32 = 4;

/// How many groups have been closed since a product started.
type Age = u8;
/// Every wait retires what is this old.
const OLDEST: Age = 8;

/// The part that an instruction plays.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Fence,
    Product,
    /// A product of nothing, which closes a group.
    Commit,
    Wait,
}

impl Part {
    pub fn new(
        opcode: Opcode,
        modifiers: Modifiers,
        has_results: impl Fn() -> bool,
    ) -> Option<Self> {
        use Opcode::*;
        match opcode {
            WARPGROUP if modifiers.contains(Modifier::ARRIVE) => Some(Self::Fence),
            WARPGROUP => Some(Self::Wait),
            HGMMA | IGMMA | QGMMA | BGMMA if has_results() => Some(Self::Product),
            HGMMA => Some(Self::Commit),
            _ => None,
        }
    }

    pub fn of(instruction: &Instruction) -> Option<Self> {
        let machine = instruction.machine()?;
        Self::new(machine.opcode, machine.modifiers, || !instruction.results.is_empty())
    }

    pub fn of_code(instruction: &warpsmith_isa::Instruction) -> Option<Self> {
        Self::new(instruction.opcode, instruction.modifiers, || {
            instruction.writes().next().is_some()
        })
    }

    /// The positions of a product's descriptors. Any words before them are its `A`.
    pub fn descriptor_positions(product: &Instruction) -> std::ops::Range<usize> {
        let is_second = product.runs().nth(1).is_some_and(|run| run.len() > 1);
        if is_second { 4..8 } else { 0..4 }
    }

    /// Whether the instruction's results are separate words, each tied to an operand.
    pub fn only_renames(instruction: &Instruction) -> bool {
        instruction.opcode() == Some(Opcode::WARPGROUP)
    }
}

pub fn has_products(function: &Function) -> bool {
    function.layout().any(|(_, inst)| Part::of(&function[inst]).is_some())
}
