//! Which instructions of variable latency keep their order, so that one covers those before it, and
//! which must be kept in order by a wait.
//!
//! Each rule is here because ptxas's code relies on it, or always keeps to it. Nothing else is assumed:
//! global loads, for one, finish in any order.

use warpsmith_isa::{
    Feature, Instruction, Modifier, Opcode::*, Register, Scoreboard, timing::Class::*,
};

use super::Step;

/// Whether `later` reads its sources after `earlier` has read its own.
pub fn reads_in_order(earlier: &Step, later: &Step) -> bool {
    match (earlier.class, later.class) {
        (Global, Global) => is_load(earlier) == is_load(later),
        (Global, Shared) => !is_load(earlier),
        (Shared, Global) => has_ordered_memory_pipe(later) || !is_load(later),
        (BlockBarrier, Shared) => has_ordered_memory_pipe(later),
        (Bulk, Bulk) | (TensorMemory, TensorMemory) => {
            earlier.instruction.opcode == later.instruction.opcode
        }
        (TensorMemory, _) => {
            later.instruction.opcode == FENCE && later.instruction.modifiers.contains(Modifier::T)
        }
        (TensorAsync, TensorAsync) | (Transaction, Transaction) => true,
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

/// The scoreboard that tells when a fence or its like has taken effect, if it has one.
pub fn effect_scoreboard(step: &Step) -> Option<Scoreboard> {
    let Instruction { opcode, modifiers, control, .. } = *step.instruction;
    match opcode {
        MEMBAR => control.read_scoreboard.or(control.write_scoreboard),
        FENCE => control.write_scoreboard,
        SYNCS if modifiers.contains(Modifier::EXCH) || modifiers.contains(Modifier::CCTL) => {
            control.write_scoreboard
        }
        _ => None,
    }
}

/// Whether `later` could overtake the effect of `earlier`, and must not.
pub fn needs_effect(earlier: &Step, later: &Step) -> bool {
    let tells_others = match later.class {
        BlockBarrier => true,
        Bulk => !matches!(later.instruction.opcode, UTMAPF | UBLKPF),
        // Mbarriers are set up side by side.
        Transaction | UniformTransaction => {
            earlier.instruction.opcode != SYNCS
                || !later.instruction.modifiers.contains(Modifier::EXCH)
        }
        _ => false,
    };
    let is_access = matches!(later.class, Shared | Global)
        && !matches!(later.instruction.opcode, LDL | STL | SHFL);
    tells_others
        || earlier.instruction.opcode == MEMBAR && (is_access || later.instruction.opcode == FENCE)
}

/// Whether `later` may follow at once, although the stall of `earlier` holds back others of its class.
pub fn may_follow_at_once(earlier: &Step, later: &Step) -> bool {
    match earlier.class {
        BlockBarrier => later.class == ScoreboardWait,
        // The narrowest products, of up to 16 columns, leave their queue sooner.
        MatrixAsync if later.class == MatrixAsync => {
            earlier.instruction.results.first().is_some_and(|sums| sums.count <= 8)
        }
        // Neither the caches of constants nor that of mbarriers hold data.
        CacheControl if earlier.instruction.modifiers.contains(Modifier::LDCU) => true,
        CacheControl if later.instruction.modifiers.contains(Modifier::CCTL) => true,
        // No other thread writes local memory, so it has no stale lines to drop.
        CacheControl => matches!(later.instruction.opcode, LDL | STL),
        _ => false,
    }
}
