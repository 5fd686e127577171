//! The spills of finished code.

use warpsmith_isa::{Instruction, Modifier, Opcode, Operand, Register, RegisterFile};

const STACK_POINTER: Register = Register::new(RegisterFile::General, 1);

/// The bytes that an instruction spills or reloads. Neither a cubin nor a listing marks its spills,
/// so every access to a fixed place in the stack frame counts as one.
pub fn spilled_bytes(access: &Instruction) -> u32 {
    let is_fixed = matches!(access.opcode, Opcode::LDL | Opcode::STL)
        && matches!(access.sources[0], Operand::Address(address)
            if address.base == STACK_POINTER && address.uniform.is_none());
    if is_fixed { accessed_bytes(access) } else { 0 }
}

/// The bytes that each lane of a load or a store moves.
pub fn accessed_bytes(access: &Instruction) -> u32 {
    use Modifier::{_64, _128, S8, S16, U8, U16};
    let sizes = [(U8, 1), (S8, 1), (U16, 2), (S16, 2), (_64, 8), (_128, 16)];
    let size = sizes.into_iter().find(|&(modifier, _)| access.modifiers.contains(modifier));
    size.map_or(4, |(_, bytes)| bytes)
}
