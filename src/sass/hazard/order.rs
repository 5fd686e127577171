//! Which instructions of variable latency keep their order, so that one covers those before it.
//!
//! Each rule is here because ptxas's code relies on it. Nothing else is assumed: global loads, for
//! one, finish in any order.

use super::Step;
use crate::sass::Opcode::{LD, LDG, LDGSTS, LDL, LDS, LDSM, MOVM, S2UR, SHFL, STG};
use crate::sass::timing::Class::*;

/// Whether `later` reads its sources after `earlier` has read its own.
pub fn reads_in_order(earlier: &Step, later: &Step) -> bool {
    match (earlier.class, later.class) {
        (Global, Global) => is_load(earlier) == is_load(later),
        (Global, Shared) => earlier.instruction.opcode == STG,
        (Shared | Transcendental | MatrixDouble | MatrixAsync | UniformTransaction, _) => {
            earlier.class == later.class
        }
        _ => share_a_timed_unit(earlier, later),
    }
}

/// Whether both run on a unit that has scoreboards only before Hopper.
fn share_a_timed_unit(earlier: &Step, later: &Step) -> bool {
    earlier.class.has_fixed_latency()
        && earlier.class.pipe() == later.class.pipe()
        && later.instruction.generation.is_scoreboarded(later.class)
}

fn is_load(step: &Step) -> bool {
    matches!(step.instruction.opcode, LD | LDG | LDGSTS | LDL)
}

/// Whether `later` writes its results after `earlier` has written its own.
pub fn writes_in_order(earlier: &Step, later: &Step) -> bool {
    match (earlier.instruction.opcode, later.instruction.opcode) {
        (LDS | LDSM | MOVM | SHFL, LDS | LDSM | MOVM | SHFL) | (S2UR, S2UR) => true,
        _ if share_a_timed_unit(earlier, later) => true,
        _ => {
            earlier.class == later.class
                && matches!(earlier.class, Transcendental | Texture | MatrixAsync)
        }
    }
}
