//! Which instructions of variable latency keep their order, so that one covers those before it.
//!
//! Each rule is here because ptxas's code relies on it. Nothing else is assumed: global loads, for
//! one, finish in any order.

use warpsmith_isa::{
    Feature, Modifier,
    Opcode::{ATOMS, FENCE, LD, LDG, LDGSTS, LDL, LDS, LDSM, LDTM, MOVM, QSPC, S2UR, SHFL, STL},
    Register,
    timing::Class::*,
};

use super::Step;

/// Whether `later` reads its sources after `earlier` has read its own.
pub fn reads_in_order(earlier: &Step, later: &Step) -> bool {
    match (earlier.class, later.class) {
        (Global, Global) => is_load(earlier) == is_load(later),
        (Global, Shared) => !is_load(earlier),
        (Shared, Global) => has_ordered_memory_pipe(later) || !is_load(later),
        (Bulk, Bulk) | (TensorMemory, TensorMemory) => {
            earlier.instruction.opcode == later.instruction.opcode
        }
        (TensorMemory, _) => {
            later.instruction.opcode == FENCE && later.instruction.modifiers.contains(Modifier::T)
        }
        (TensorAsync, TensorAsync) => true,
        (Transaction, Transaction) => {
            later.instruction.generation.has(Feature::ORDERED_TRANSACTIONS)
        }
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
    has_ordered_memory_pipe(later)
        && (later.class, barrier.guard) == (BlockBarrier, Register::PT)
        && !barrier.modifiers.contains(Modifier::ARV)
        && !barrier.modifiers.contains(Modifier::DEFER_BLOCKING)
        && matches!(earlier.class, Shared | Global)
}

/// Whether both run on a unit that has scoreboards only before Hopper.
fn share_a_timed_unit(earlier: &Step, later: &Step) -> bool {
    earlier.class.has_fixed_latency()
        && earlier.class.pipe() == later.class.pipe()
        && later.instruction.generation.timing().is_scoreboarded(later.class)
}

fn has_ordered_memory_pipe(step: &Step) -> bool {
    step.instruction.generation.has(Feature::ORDERED_MEMORY_PIPE)
}

fn is_load(step: &Step) -> bool {
    matches!(step.instruction.opcode, LD | LDG | LDGSTS | LDL)
}

/// Whether `later` writes its results after `earlier` has written its own.
pub fn writes_in_order(earlier: &Step, later: &Step) -> bool {
    match (earlier.instruction.opcode, later.instruction.opcode) {
        (LDS | LDSM | MOVM | SHFL, LDS | LDSM | MOVM | SHFL)
        | (S2UR, S2UR)
        | (QSPC, QSPC)
        | (LDTM, LDTM) => true,
        (ATOMS, ATOMS | LDS | LDSM | MOVM | SHFL) => has_ordered_memory_pipe(later),
        _ if share_a_timed_unit(earlier, later) => true,
        _ => {
            earlier.class == later.class
                && matches!(earlier.class, Transcendental | Texture | MatrixDouble | MatrixAsync)
        }
    }
}

/// Whether `later` may follow at once, although the stall of `earlier` holds back others of its class.
pub fn may_follow_at_once(earlier: &Step, later: &Step) -> bool {
    match earlier.class {
        BlockBarrier => later.class == ScoreboardWait,
        // Neither the caches of constants nor that of mbarriers hold data.
        CacheControl if earlier.instruction.modifiers.contains(Modifier::LDCU) => true,
        CacheControl if later.instruction.modifiers.contains(Modifier::CCTL) => true,
        // No other thread writes local memory, so it has no stale lines to drop.
        CacheControl => matches!(later.instruction.opcode, LDL | STL),
        _ => false,
    }
}
