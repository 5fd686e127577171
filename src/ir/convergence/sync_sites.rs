//! Which `.sync` instructions and barriers are sure to find their partners at the same instruction.
//!
//! PTX lets lanes synchronize at any two instructions of one kind. If every lane runs the same
//! sequence of them, the n-th pairs with the n-th, which is the same one. So it does if there is no
//! other.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpsmith_isa::{Modifiers, Opcode};

use super::Propagation;
use crate::ir::{Function, Inst, Instruction, Role};

/// Instructions that PTX lets synchronize have the same kind, whatever the form of their operands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Kind(Opcode, Modifiers);

impl Kind {
    fn of(instruction: &Instruction) -> Option<Self> {
        let machine = instruction.position(Role::Members).and(instruction.machine())?;
        // Which vote is used depends on the mask, and all become ballots in the collective form.
        let modifiers =
            if machine.opcode == Opcode::VOTE { Modifiers::NONE } else { machine.modifiers };
        Some(Self(machine.opcode, modifiers))
    }
}

#[derive(Default)]
struct Sites {
    insts: SmallVec<[Inst; 2]>,
    /// Whether some lanes may run one of them more often than others.
    is_out_of_step: bool,
}

pub struct SyncSites {
    sites: FxHashMap<Kind, Sites>,
    /// Whether lanes may be at such an instruction in a caller or a callee.
    has_other_functions: bool,
}

impl SyncSites {
    pub fn new(function: &Function, propagation: &Propagation) -> Self {
        let mut sites = FxHashMap::<Kind, Sites>::default();
        for pauses in propagation.pauses.chunk_by(|left, right| left.0 == right.0) {
            let mut is_out_of_step = propagation.lockstep.is_control_divergent(pauses[0].0);
            for &(_, inst) in pauses {
                is_out_of_step &= !function[inst].is_aligned();
                if let Some(kind) = Kind::of(&function[inst]) {
                    let sites = sites.entry(kind).or_default();
                    sites.insts.push(inst);
                    sites.is_out_of_step |= is_out_of_step;
                }
            }
        }
        let has_other_functions =
            !function.is_kernel() || function.footprints().any(|callee| callee.flow.meets);
        Self { sites, has_other_functions }
    }

    /// Whether its partners come to this very instruction, and on the same trip of each loop.
    pub fn is_in_step(&self, instruction: &Instruction) -> bool {
        !self.has_other_functions
            && Kind::of(instruction).is_some_and(|kind| !self.sites[&kind].is_out_of_step)
    }

    /// Whether its partners may wait at another instruction. One that the converged warp runs waits
    /// for nobody, and so does not count.
    pub fn has_partner_elsewhere(
        &self,
        function: &Function,
        inst: Inst,
        diverged: &EntitySet<Inst>,
    ) -> bool {
        let Some(kind) = Kind::of(&function[inst]) else { return false };
        let Sites { insts, is_out_of_step } = &self.sites[&kind];
        self.has_other_functions
            || *is_out_of_step
                && insts.iter().any(|&other| other != inst && diverged.contains(other))
    }
}
