//! `alloca`, `stacksave` and `stackrestore`.
//!
//! The stack pointer stays at the frame, where variables and spills are found. The top of the stack
//! is an ordinary variable, and the stack pointer goes there only for the length of a call.

use warpsmith_graph::post_order;

use super::{Lowering, Outcome};
use crate::{
    ir::{Binary, Build, FRAME, Operand, Type},
    ptx::{self, Opcode},
};

/// That of `alloca` if it names none, and the least that the top of the stack has.
const DEFAULT_ALIGNMENT: u64 = 8;

impl Lowering<'_> {
    /// Starts the top of the stack at the frame, if the function or one inlined in it moves it.
    pub fn open_stack(&mut self) {
        let (summaries, outlined) =
            (&self.surroundings.layout.graph.summaries, self.surroundings.outlined);
        let inlined =
            |id| summaries[id].callees.iter().copied().filter(|id| !outlined.0.contains_key(id));
        if post_order([self.frame.id], inlined).into_iter().any(|id| summaries[id].allocates) {
            let top = *self.stack_top.insert(self.variables.declare(Type::Word));
            self.set(top, FRAME);
            self.placement.storage.allocates = true;
        }
    }

    /// The lowest address in use, or undefined if that is always the frame's.
    pub fn stack_top(&mut self) -> Operand {
        self.stack_top.map_or(Operand::undefined(Type::Word), |top| self.get(top))
    }

    pub fn set_stack_top(&mut self, address: Operand) {
        if let Some(top) = self.stack_top {
            self.set(top, address);
        }
    }

    pub fn manage_stack(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let mut top = self.stack_top();
        match instruction.opcode {
            Opcode::Stackrestore => {
                let saved = self.read(&instruction.operands[0], ptx::Type::U32)?;
                self.set_stack_top(saved);
                return Ok(());
            }
            Opcode::Alloca => {
                let size = self.read(&instruction.operands[1], ptx::Type::U32)?;
                let alignment = match instruction.operands.get(2) {
                    Some(&ptx::Operand::Immediate(alignment)) => alignment.max(DEFAULT_ALIGNMENT),
                    _ => DEFAULT_ALIGNMENT,
                };
                let below = self.subtract(top, size);
                top = self.binary_with(Binary::And, below, alignment.wrapping_neg());
                self.set_stack_top(top);
            }
            _ => {}
        }
        self.finish_with(instruction, top)
    }
}
