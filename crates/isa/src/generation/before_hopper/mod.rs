//! What Turing, Ampere and Ada have in common.

pub mod margins;
pub mod timing;

use super::{Feature, Generation, Syntax};
use crate::{
    Adjust, Constant, Instruction,
    Modifier::{self, _32, ALL, ANY, BINDLESS, CAS, MMA, U},
    Opcode::*,
    Operand, Register, RegisterFile,
    SpecialRegister::{CgaCtaId, CgaSize, GpcLocalCgaId, WARPGROUPID},
};

pub const FEATURES: Feature = Feature::NARROW_MMA
    .union(Feature::ORDERED_MEMORY_PIPE)
    .union(Feature::SLOW_CALLS)
    .union(Feature::TEXTURE_BATCH_FLAGS)
    .union(Feature::CONTROL_RECORDS)
    .union(Feature::CONSTANT_OPERANDS)
    .union(Feature::MULTIPLIED_SUMS)
    .union(Feature::SECOND_HALF_PIPE)
    .union(Feature::ALL_MMA_SHAPES)
    .union(Feature::UNORDERED_SPARSE_MMA);

pub const SYNTAX: Syntax = Syntax::UNSPLIT_TARGETS
    .union(Syntax::NARROW_BASE_REQUIRED)
    .union(Syntax::SHORT_NAMES)
    .union(Syntax::TERSE_ADDRESSES)
    .union(Syntax::SIGNED_MASKS);

pub fn respell(Instruction { opcode, modifiers, sources, .. }: &mut Instruction) {
    match *opcode {
        VIADD if modifiers.is_empty() => *opcode = IADD3,
        HFMA2 => *modifiers = modifiers.without(MMA),
        ATOMS if modifiers.contains(Modifier::POPC) => *modifiers = modifiers.with(_32),
        WARPSYNC if modifiers.contains(ALL) => {
            *modifiers = modifiers.without(ALL);
            sources.push(Operand::Immediate(u32::MAX));
        }
        BRA if modifiers.contains(ANY) => *modifiers = modifiers.without(U).without(ANY),
        _ => {}
    }
}

/// The operand of an instruction that its form takes, but its generation does not.
pub fn refused_operand(instruction: &Instruction) -> Option<Operand> {
    let &Instruction { opcode, modifiers, generation, ref sources, .. } = instruction;
    let handle = match opcode {
        TXD | TXQ => Some(0),
        TEX | TLD | TLD4 | SULD => Some(1),
        SUST | SURED => Some(2),
        _ => None,
    };
    let handle = handle.filter(|_| modifiers.contains(BINDLESS));
    let is_swap = opcode == ATOMG && modifiers.contains(CAS);
    let refuses_null = is_swap && !generation.has(Feature::NULL_SWAP_OPERANDS);
    let is_refused = |&(index, source): &(usize, Operand)| match source {
        Operand::Register(Register { adjust, .. }) | Operand::Constant(Constant { adjust, .. })
            if opcode == HFMA2 && adjust.contains(Adjust::H0_NH1) =>
        {
            matches!(generation, Generation::Sm75 | Generation::Sm80)
        }
        Operand::Special(WARPGROUPID | CgaCtaId | GpcLocalCgaId | CgaSize) => true,
        Operand::Address(address) if matches!(opcode, ATOM | ATOMG) => {
            address.descriptor.is_some() && address.base.is_null()
        }
        // An `mma` always adds its addend.
        Operand::Register(register) if register.file == RegisterFile::UniformPredicate => {
            matches!(opcode, HMMA | IMMA | BMMA | DMMA)
                && !(register.is_null() && register.adjust.is_empty())
        }
        Operand::Register(register) => {
            register.is_null() && (refuses_null || handle == Some(index))
        }
        _ => false,
    };
    sources.iter().copied().enumerate().find(is_refused).map(|(_, source)| source)
}
