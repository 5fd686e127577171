//! The `descriptor` and `drop-descriptor` passes, for code that cannot treat the usual descriptor
//! of global memory as a constant of bank 0.
//!
//! Both need selected code that has not been legalized, where accesses still name that constant.
//! The first leaves a callee's accesses naming a fixed pair of uniform registers, which emission
//! loads. The second, for tools' patches, leaves them with no descriptor. Cache policies stay.

use warpsmith_isa::{Register, RegisterFile};

use crate::ir::{Function, Instruction, Operand, Role, Source, Type};

/// Holds the descriptor of global memory in a callee. Other subwarps may overwrite it, so it is
/// loaded again wherever they may have run.
pub const DESCRIPTOR: Register = Register { count: 2, ..Register::new(RegisterFile::Uniform, 4) };

/// Makes a callee's accesses name [`DESCRIPTOR`] in place of the constant at `offset` in bank 0.
pub fn name_descriptor(function: &mut Function, offset: u32) {
    for instruction in function.insts.values_mut() {
        if let Some(position) = usual_descriptor(instruction, offset) {
            let operands = &mut instruction.operands;
            operands[position].source = Source::Register(DESCRIPTOR.file, DESCRIPTOR.index);
            operands.remove(position + 1);
        }
    }
}

/// Makes the accesses that name the constant at `offset` take the forms that have no descriptor.
pub fn drop_descriptor(function: &mut Function, offset: u32) {
    for instruction in function.insts.values_mut() {
        if let Some(position) = usual_descriptor(instruction, offset) {
            instruction.operands.drain(position..position + 2);
        }
    }
}

fn usual_descriptor(instruction: &Instruction, offset: u32) -> Option<usize> {
    instruction.position(Role::Descriptor).filter(|&position| {
        let Operand { source, ty, .. } = instruction.operands[position];
        (source, ty) == (Source::Constant { bank: 0, offset }, Type::Word)
    })
}

pub fn reads_descriptor(instruction: &Instruction) -> bool {
    let named = Source::Register(DESCRIPTOR.file, DESCRIPTOR.index);
    instruction.operands.iter().any(|operand| operand.source == named)
}
