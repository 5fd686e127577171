//! Blackwell: the B200 and B300 for data centers, and the RTX 50 series. None of this has been
//! checked on hardware.

mod estimates;
mod least;
mod targets;
mod timing;

pub use targets::*;

use super::{CubinStyle, Description, Feature, Syntax, hopper};
use crate::{
    Instruction,
    Modifier::{BROADCAST, MAX, MAXABS, MIN, MINABS},
    Opcode::*,
    Operand,
    SpecialRegister::WARPGROUPID,
};
use timing::Chip;

/// sm_100
pub const B200: Description = Description {
    features: hopper::DESCRIPTION
        .features
        .difference(Feature::CONSTANT_OPERANDS)
        .difference(Feature::SECOND_HALF_PIPE)
        .difference(Feature::ALL_MMA_SHAPES)
        .difference(Feature::UNORDERED_SPARSE_MMA)
        .union(Feature::PREDICATE_SWAPS)
        .union(Feature::ELECTED_BROADCASTS)
        .union(Feature::CACHED_TENSOR_MAPS)
        .union(Feature::PACKED_TENSORS)
        .union(Feature::FABRIC_COPIES)
        .union(Feature::TWO_DIES),
    syntax: Syntax::WIDE_UNIFORM_FIELDS.union(Syntax::SHOWN_CARRIES).union(Syntax::PRECISE_SUMS),
    cubin_style: CubinStyle::Blackwell,
    uniform_registers: 80,
    timing: &Chip::Sm100,
    estimates: &estimates::B200,
    respell,
    refused_operand: |_| None,
};

/// sm_103
pub const B300: Description = Description {
    features: B200.features.union(Feature::SWIZZLE_OF_96),
    syntax: B200.syntax.union(Syntax::BLOCK_SIZES),
    timing: &Chip::Sm103,
    estimates: &estimates::B300,
    ..B200
};

/// sm_120 and sm_121
pub const CONSUMER: Description = Description {
    features: B200
        .features
        .difference(Feature::MULTIPLIED_SUMS)
        .difference(Feature::REMOTE_BULK_COPIES)
        .difference(Feature::FABRIC_COPIES)
        .difference(Feature::TWO_DIES),
    timing: &Chip::Sm120,
    estimates: &estimates::CONSUMER,
    refused_operand: |instruction| {
        instruction.sources.iter().copied().find(|&it| it == Operand::Special(WARPGROUPID))
    },
    ..B200
};

fn respell(instruction: &mut Instruction) {
    let Instruction { opcode, modifiers, results, sources, guard, generation, .. } = instruction;
    let is_extreme = modifiers.iter().any(|it| matches!(it, MIN | MAX | MINABS | MAXABS));
    match (*opcode, &sources[..]) {
        (MOV, [Operand::Constant(_)]) => *opcode = LDC,
        // It gives only whether it stored.
        (ATOMS, _) if results.iter().any(|it| it.file.is_predicate()) => {
            results.retain(|it| it.file.is_predicate())
        }
        (ULDC, _) => *opcode = LDCU,
        // The lanes that fail the guard may hold anything.
        (R2UR, _) if !guard.is_null() => *modifiers = modifiers.with(BROADCAST),
        (REDUX, _) if is_extreme && generation.has_opcode(CREDUX) => *opcode = CREDUX,
        _ => {}
    }
}
