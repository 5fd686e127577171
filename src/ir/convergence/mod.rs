//! Divergence analysis: where a warp is proved to be converged, and which values are uniform.
//!
//! docs/internals/convergence.md has the hardware's rules. Under them the warp is converged in four
//! ways: at a kernel's entry, after a sealed region that it entered converged, at an aligned
//! instruction, and at a `.sync` instruction that the whole warp is sure to come to at once. It
//! stays so until it diverges at a branch, a pause or a call.
//!
//! Before `reconverge` has run, the analysis plans the regions that the pass will place, and
//! answers for the finished code. Afterwards it reads the blocks' flags, which [`verify`] proves.

mod lockstep;
mod polls;
mod regions;
mod spread;
mod sync_sites;
mod verify;

use cranelift_entity::EntitySet;

use self::{
    lockstep::Propagation,
    spread::{Outcome, Spread},
    sync_sites::SyncSites,
};
use super::{Function, Inst, Op, Value};

pub use self::{
    lockstep::{Lockstep, WHOLE_WARP_BOUNDS},
    polls::observes_others,
    regions::Region,
    verify::{claim_uniform_values, verify},
};

/// A load turns out to be divergent, then a branch on it, then a later load. After so many rounds
/// of that no load is trusted, which keeps the analysis linear.
const MAX_ROUNDS: usize = 4;

pub struct Convergence {
    lockstep: Lockstep,
    sync_sites: SyncSites,
    /// The instructions that only part of the warp may be running.
    diverged: EntitySet<Inst>,
    /// The values that are uniform in lockstep, but that lanes on different trips disagree on.
    per_trip: EntitySet<Value>,
}

/// What the code needs for the analysis to hold.
#[derive(Default)]
pub struct Plan {
    pub regions: Vec<Region>,
    /// The instructions before which a `WARPSYNC` reconverges the whole warp.
    pub warp_syncs: EntitySet<Inst>,
    /// The instructions that wait for another thread, where lanes of the same warp may be waiting
    /// too.
    pub polls: EntitySet<Inst>,
    /// Whether a function that the warp enters converged may return diverged.
    pub returns_diverged: bool,
}

impl Convergence {
    /// Before `reconverge`, a kernel's loops must be in the form of `cfg::normalize_loops`.
    pub fn new(function: &Function) -> Self {
        // Only the entry of a kernel is flagged in any case. No block of a callee is.
        if function.is_kernel() && !function[function.entry()].is_converged {
            return Self::plan(function).0;
        }
        let mut propagation = Propagation::new(function);
        let mut diverged = EntitySet::new();
        for &block in function.order.iter().filter(|&&block| !function[block].is_converged) {
            diverged.extend(function[block].insts.iter().copied());
        }
        let late =
            Vec::from_iter(propagation.timed.iter().copied().filter(|&it| diverged.contains(it)));
        propagation.add_divergent(late);
        let sync_sites = SyncSites::new(function, &propagation);
        Self::finish(function, propagation.lockstep, sync_sites, diverged)
    }

    pub fn plan(function: &Function) -> (Self, Plan) {
        let mut propagation = Propagation::new(function);
        let mut graph = None;
        for round in 1.. {
            let sync_sites = SyncSites::new(function, &propagation);
            let spread = Spread::new(function, &propagation, &sync_sites);
            if function.is_kernel() && !spread.has_source() {
                let lockstep = propagation.lockstep;
                return (
                    Self::finish(function, lockstep, sync_sites, EntitySet::new()),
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
            let mut outcome = spread.follow(&regions, function.is_kernel());
            if !outcome.warp_syncs.is_empty() {
                let others_poll = function.footprints().any(|callee| callee.flow.yields);
                let may_poll = !polls.is_empty() || others_poll || !function.is_kernel();
                outcome.reconverge_early(function, may_poll);
            }
            let Outcome { diverged, warp_syncs } = outcome;
            let is_late = |&inst: &Inst| {
                diverged.contains(inst)
                    && propagation.lockstep.is_uniform(function[inst].results[0])
            };
            let late = Vec::from_iter(propagation.timed.iter().copied().filter(is_late));
            if late.is_empty() {
                let returns_diverged = !function.is_kernel() && {
                    let diverged = spread.follow(&regions, true).diverged;
                    let mut returns = function.order.iter().filter(|&&it| function.returns(it));
                    returns.any(|&block| diverged.contains(function.terminator(block)))
                };
                // An unsealed barrier has nothing to do where the warp is converged anyway.
                regions.retain(|it| it.is_sealed || diverged.contains(function[it.join].insts[0]));
                let mut plan = Plan { regions, warp_syncs, returns_diverged, ..Plan::default() };
                plan.polls
                    .extend(polls.iter().map(|poll| poll.1).filter(|&it| diverged.contains(it)));
                return (Self::finish(function, propagation.lockstep, sync_sites, diverged), plan);
            }
            let late = if round < MAX_ROUNDS { late } else { propagation.timed.clone() };
            propagation.add_divergent(late);
        }
        unreachable!("the last round leaves no uniform load")
    }

    fn finish(
        function: &Function,
        lockstep: Lockstep,
        sync_sites: SyncSites,
        diverged: EntitySet<Inst>,
    ) -> Self {
        // What the whole warp computes together, each lane holds from the same trip.
        let mut per_trip = EntitySet::new();
        if !diverged.is_empty() {
            for (_, inst) in function.layout().filter(|&(_, inst)| diverged.contains(inst)) {
                let instruction = &function[inst];
                if instruction.op == Op::Phi || instruction.uses().any(|it| per_trip.contains(it)) {
                    per_trip.extend(instruction.results.iter().copied());
                }
            }
        }
        Self { lockstep, sync_sites, diverged, per_trip }
    }

    /// Whether all the warp's living lanes run the instruction together.
    pub fn is_converged(&self, inst: Inst) -> bool {
        !self.diverged.contains(inst)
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
    pub fn may_sync_elsewhere(&self, function: &Function, inst: Inst) -> bool {
        self.sync_sites.has_partner_elsewhere(function, inst, &self.diverged)
    }
}
