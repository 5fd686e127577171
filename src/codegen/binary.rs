//! Gives the instructions their addresses and encodes them.

use super::code::Code;
use crate::{
    Diagnostic, container,
    sass::{self, INSTRUCTION_SIZE, Instruction, Modifiers, Opcode, Operand},
};

/// The processor fetches ahead, so at least this many instructions follow the last real one.
const PADDING: usize = 8;

/// Fills in the kernel's code, and its records of where certain instructions are.
pub fn encode(code: Code, kernel: &mut container::Kernel) -> Result<(), Diagnostic> {
    let sizes = code.blocks.iter().map(|block| block.steps.len() as u32 * INSTRUCTION_SIZE);
    let addresses: Vec<u32> =
        sizes.scan(0, |next, size| Some(std::mem::replace(next, *next + size))).collect();
    let mut push = |instruction: &Instruction| {
        let address = kernel.code.len() as u32 * INSTRUCTION_SIZE;
        kernel.exits.extend((instruction.opcode == Opcode::EXIT).then_some(address));
        kernel.code.push(sass::encode(instruction, address)?);
        Ok::<_, sass::EncodeError>(kernel.code.len())
    };
    let mut length = 0;
    for mut step in code.blocks.into_iter().flat_map(|block| block.steps) {
        for source in &mut step.instruction.sources {
            if let Operand::Target(block) = source {
                *block = addresses[*block as usize];
            }
        }
        length = push(&step.instruction).map_err(|error| {
            Diagnostic::error(
                step.span,
                format!("Internal error: cannot encode {:?}: {error}", step.instruction),
            )
        })?;
    }
    let filler = |opcode, sources: &[Operand]| {
        let mut instruction =
            Instruction::new(opcode, Modifiers::NONE, [], sources.iter().copied());
        instruction.control.yields = true;
        instruction
    };
    let trap = filler(Opcode::BRA, &[Operand::Target(length as u32 * INSTRUCTION_SIZE)]);
    let padding = (length + 1 + PADDING).next_multiple_of(PADDING) - length - 1;
    for instruction in
        std::iter::once(trap).chain(std::iter::repeat_n(filler(Opcode::NOP, &[]), padding))
    {
        push(&instruction).expect("the padding has encodings");
    }
    Ok(())
}
