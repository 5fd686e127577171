//! Turing. None of this has been checked on hardware.

mod timing;

use super::{
    CubinStyle, Description, Feature, Generation, Syntax,
    ampere::{KIB, SM_80},
    before_hopper, hopper,
};
use crate::{
    Adjust, Bank0, Instruction, Limits,
    Modifier::{CTA, DIV, F32, GPU, SM, SYS, U, WARP},
    Multiprocessor,
    Opcode::*,
    Operand, Target, Workarounds,
};

pub const DESCRIPTION: Description = Description {
    features: before_hopper::FEATURES.union(Feature::EXPLICIT_BARRIER_CLEARING),
    syntax: before_hopper::SYNTAX
        .union(Syntax::IMPLIED_PACK_TYPES)
        .union(Syntax::PAIRED_HALVES)
        .union(Syntax::OPTIONAL_CARRY)
        .union(Syntax::UNSIGNED_MATRIX_OFFSETS),
    cubin_style: CubinStyle::Turing,
    uniform_registers: 63,
    timing: &timing::Turing,
    estimates: &hopper::ESTIMATES,
    respell,
    refused_operand: before_hopper::refused_operand,
};

/// The RTX 20 and GTX 16 series, and the T4.
pub const SM_75: Target = Target {
    generation: Generation::Sm75,
    limits: Limits { shared_bytes: 64 * KIB, ..SM_80.limits },
    multiprocessor: Multiprocessor {
        warps: 32,
        blocks: 16,
        shared_bytes: 64 * KIB,
        shared_step: 256,
        shared_overhead: 0,
        ..SM_80.multiprocessor
    },
    bank0: Bank0 { graph: 0x120, last_parameter: 0x114, ..SM_80.bank0 },
    workarounds: Workarounds { mask: 1, has_ampere_flag: false, resets_barriers: false },
    ..SM_80
};

fn respell(instruction: &mut Instruction) {
    before_hopper::respell(instruction);
    let Instruction { opcode, modifiers, sources, .. } = instruction;
    match *opcode {
        BRA if modifiers.contains(DIV) => sources.retain(|it| matches!(it, Operand::Target(_))),
        NANOSLEEP => *modifiers = modifiers.with(WARP),
        LDS => *modifiers = modifiers.with(U),
        HADD2 if modifiers.contains(F32) => {
            for source in sources {
                if let Operand::Register(zero) = source
                    && zero.is_null()
                {
                    zero.adjust = (zero.adjust - Adjust::HALVES) | Adjust::H0_H0;
                }
            }
        }
        // Even a weak access names a scope.
        LD | LDG | ST | STG | ATOM | ATOMG | REDG | SULD | SUST | SURED => {
            if modifiers.contains(SM) {
                *modifiers = modifiers.without(SM).with(CTA);
            } else if !modifiers.contains(GPU) {
                *modifiers = modifiers.with(SYS);
            }
        }
        _ => {}
    }
}
