//! Which instructions of variable latency keep their order, so that one covers those before it.
//!
//! Each rule is here because ptxas's code relies on it. Nothing else is assumed: global loads, for
//! one, finish in any order.

use warpsmith_isa::{
    Generation::Sm90,
    Modifier,
    Opcode::{ATOMS, LD, LDG, LDGSTS, LDL, LDS, LDSM, MOVM, QSPC, S2UR, SHFL},
    Register,
    timing::Class::*,
};

use super::Step;

/// Whether `later` reads its sources after `earlier` has read its own.
pub fn reads_in_order(earlier: &Step, later: &Step) -> bool {
    match (earlier.class, later.class) {
        (Global, Global) => is_load(earlier) == is_load(later),
        (Global, Shared) => !is_load(earlier),
        (Shared, Global) => is_older(later) || !is_load(later),
        (Bulk, Bulk) => earlier.instruction.opcode == later.instruction.opcode,
        (
            Shared | Texture | Transcendental | MatrixDouble | MatrixAsync | UniformTransaction,
            _,
        ) => earlier.class == later.class,
        _ => share_a_timed_unit(earlier, later),
    }
}

/// Whether `later` holds the warp until `earlier` has read its sources, as a blocking barrier does
/// before Hopper for accesses to memory.
pub fn waits_for_reads(earlier: &Step, later: &Step) -> bool {
    let barrier = later.instruction;
    is_older(later)
        && (later.class, barrier.guard) == (BlockBarrier, Register::PT)
        && !barrier.modifiers.contains(Modifier::ARV)
        && !barrier.modifiers.contains(Modifier::DEFER_BLOCKING)
        && matches!(earlier.class, Shared | Global)
}

/// Whether both run on a unit that has scoreboards only before Hopper.
fn share_a_timed_unit(earlier: &Step, later: &Step) -> bool {
    earlier.class.has_fixed_latency()
        && earlier.class.pipe() == later.class.pipe()
        && later.instruction.generation.is_scoreboarded(later.class)
}

fn is_older(step: &Step) -> bool {
    step.instruction.generation < Sm90
}

fn is_load(step: &Step) -> bool {
    matches!(step.instruction.opcode, LD | LDG | LDGSTS | LDL)
}

/// Whether `later` writes its results after `earlier` has written its own.
pub fn writes_in_order(earlier: &Step, later: &Step) -> bool {
    match (earlier.instruction.opcode, later.instruction.opcode) {
        (LDS | LDSM | MOVM | SHFL, LDS | LDSM | MOVM | SHFL) | (S2UR, S2UR) | (QSPC, QSPC) => true,
        (ATOMS, ATOMS | LDS | LDSM | MOVM | SHFL) => is_older(later),
        _ if share_a_timed_unit(earlier, later) => true,
        _ => {
            earlier.class == later.class
                && matches!(earlier.class, Transcendental | Texture | MatrixDouble | MatrixAsync)
        }
    }
}
