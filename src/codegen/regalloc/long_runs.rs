//! Accumulators that are too long to lie side by side. A few words of one that stayed in their
//! registers would leave no room for the other, so they are spilled and reloaded as wholes.

use cranelift_entity::EntitySet;

use super::Ranges;
use crate::{
    codegen::in_flight::{FIRST_REGISTER, Phase},
    ir::{Function, Instruction, Value},
};

#[derive(Default)]
pub struct LongRuns {
    /// It is empty unless two of them are live at once.
    words: EntitySet<Value>,
    /// The longest run of which two fit.
    half: usize,
}

impl LongRuns {
    pub fn new(function: &Function, limit: u32) -> Self {
        let room = limit.saturating_sub(FIRST_REGISTER);
        let mut long_runs = Self { words: EntitySet::new(), half: room as usize / 2 };
        let mut longest = 0;
        for instruction in function.layout().map(|(_, inst)| &function[inst]) {
            if long_runs.is_long(instruction) {
                longest = longest.max(instruction.results.len() as u32);
                let addend = instruction.tied().iter().filter_map(|word| word.value());
                long_runs.words.extend(addend.chain(instruction.results.iter().copied()));
            }
        }
        if longest > 0 && Ranges::new(function, |value| long_runs.has(value)).pressure < 2 * longest
        {
            long_runs.words.clear();
        }
        long_runs
    }

    pub fn has(&self, value: Value) -> bool {
        self.words.contains(value)
    }

    /// Whether the other accumulators must be out of the way at this instruction.
    pub fn starts(&self, instruction: &Instruction) -> bool {
        !self.words.is_empty() && self.is_long(instruction)
    }

    fn is_long(&self, instruction: &Instruction) -> bool {
        instruction.results.len() > self.half && Phase::of(instruction).is_some()
    }
}
