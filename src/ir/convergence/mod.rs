//! Where all the lanes of a warp are proved to run together, and which values they agree on.
//!
//! docs/internals/convergence.md has the hardware's rules. Under them the warp is converged in four ways: at
//! a kernel's entry, after a sealed region that it entered converged, at an aligned instruction, and
//! at a `.sync` instruction that the whole warp is sure to come to at once. It stays so until a
//! branch diverges or an instruction scatters it.
//!
//! Before `reconverge` has run, the analysis plans the regions that the pass will place, and answers
//! for the finished code. Afterwards it reads the blocks' flags, which [`verify`] proves.

mod lockstep;
mod meetings;
mod polls;
mod regions;
mod spread;
mod verify;

use cranelift_entity::EntitySet;

use self::{
    lockstep::Propagation,
    meetings::Meetings,
    spread::{Outcome, Spread},
};
use super::{Function, Inst, Op, Value};

pub use self::{
    lockstep::Lockstep,
    polls::observes_others,
    regions::Region,
    verify::{claim_uniform_values, verify},
};

/// A load turns out to be divergent, then a branch on it, then a later load. After so many rounds
/// of that no load is trusted, which keeps the analysis linear.
const MAX_ROUNDS: usize = 4;

pub struct Convergence {
    lockstep: Lockstep,
    meetings: Meetings,
    /// The instructions that only part of the warp may be running.
    apart: EntitySet<Inst>,
    /// The values that are uniform in lockstep, but that lanes on different trips disagree on.
    per_trip: EntitySet<Value>,
}

/// What the code needs for the analysis to hold.
#[derive(Default)]
pub struct Plan {
    pub regions: Vec<Region>,
    /// The instructions before which a `WARPSYNC` gathers the whole warp.
    pub gathers: EntitySet<Inst>,
    /// The instructions that wait for another thread, where lanes of the same warp may be waiting too.
    pub polls: EntitySet<Inst>,
    /// Whether a function that the whole warp enters together may return in parts.
    pub returns_apart: bool,
}

impl Convergence {
    /// Before `reconverge`, a kernel's loops must be in the form of `cfg::normalize_loops`.
    pub fn new(function: &Function) -> Self {
        // Only the entry of a kernel is flagged in any case. No block of a callee is.
        if function.is_kernel() && !function[function.entry()].is_converged {
            return Self::plan(function).0;
        }
        let mut propagation = Propagation::new(function);
        let mut apart = EntitySet::new();
        for &block in function.order.iter().filter(|&&block| !function[block].is_converged) {
            apart.extend(function[block].insts.iter().copied());
        }
        let late =
            Vec::from_iter(propagation.timed.iter().copied().filter(|&it| apart.contains(it)));
        propagation.add_divergent(late);
        let meetings = Meetings::new(function, &propagation);
        Self::finish(function, propagation.lockstep, meetings, apart)
    }

    pub fn plan(function: &Function) -> (Self, Plan) {
        let mut propagation = Propagation::new(function);
        let mut graph = None;
        for round in 1.. {
            let meetings = Meetings::new(function, &propagation);
            let spread = Spread::new(function, &propagation, &meetings);
            if function.is_kernel() && !spread.has_source() {
                let lockstep = propagation.lockstep;
                return (
                    Self::finish(function, lockstep, meetings, EntitySet::new()),
                    Plan::default(),
                );
            }
            let (dominators, loops, polls) = &*graph.get_or_insert_with(|| {
                let dominators = function.dominators();
                let loops = function.loops();
                let polls = polls::find(function, &loops);
                (dominators, loops, polls)
            });
            let mut regions = regions::find(function, &propagation, dominators, loops, polls);
            let Outcome { apart, gathers } = spread.follow(&regions, function.is_kernel());
            let is_late = |&inst: &Inst| {
                apart.contains(inst) && propagation.lockstep.is_uniform(function[inst].results[0])
            };
            let late = Vec::from_iter(propagation.timed.iter().copied().filter(is_late));
            if late.is_empty() {
                let returns_apart = !function.is_kernel() && {
                    let apart = spread.follow(&regions, true).apart;
                    let mut returns = function.order.iter().filter(|&&it| function.returns(it));
                    returns.any(|&block| apart.contains(function.terminator(block)))
                };
                // An unsealed barrier has nothing to gather where the warp is whole anyway.
                regions.retain(|it| it.is_sealed || apart.contains(function[it.join].insts[0]));
                let mut plan = Plan { regions, gathers, returns_apart, ..Plan::default() };
                plan.polls.extend(polls.iter().map(|poll| poll.1).filter(|&it| apart.contains(it)));
                return (Self::finish(function, propagation.lockstep, meetings, apart), plan);
            }
            let late = if round < MAX_ROUNDS { late } else { propagation.timed.clone() };
            propagation.add_divergent(late);
        }
        unreachable!("the last round leaves no uniform load")
    }

    fn finish(
        function: &Function,
        lockstep: Lockstep,
        meetings: Meetings,
        apart: EntitySet<Inst>,
    ) -> Self {
        // What the whole warp computes together, each lane holds from the same trip.
        let mut per_trip = EntitySet::new();
        if !apart.is_empty() {
            for (_, inst) in function.layout().filter(|&(_, inst)| apart.contains(inst)) {
                let instruction = &function[inst];
                if instruction.op == Op::Phi || instruction.uses().any(|it| per_trip.contains(it)) {
                    per_trip.extend(instruction.results.iter().copied());
                }
            }
        }
        Self { lockstep, meetings, apart, per_trip }
    }

    /// Whether all the warp's living lanes run the instruction together.
    pub fn is_converged(&self, inst: Inst) -> bool {
        !self.apart.contains(inst)
    }

    /// Whether the value is the same in every lane wherever the warp is converged.
    pub fn is_uniform(&self, value: Value) -> bool {
        self.lockstep.is_uniform(value)
    }

    /// Whether the value is the same in whichever lanes happen to run `reader` together.
    pub fn is_uniform_at(&self, reader: Inst, value: Value) -> bool {
        self.is_uniform(value) && (self.is_converged(reader) || !self.per_trip.contains(value))
    }

    /// Whether the lanes that a `.sync` instruction names may wait at another of its kind instead.
    pub fn may_meet_elsewhere(&self, function: &Function, inst: Inst) -> bool {
        self.meetings.has_rival(function, inst, &self.apart)
    }
}
