//! Follows divergence along the graph, from where it starts to where the warp reconverges.

use cranelift_entity::{EntitySet, SecondaryMap};
use warpsmith_isa::Opcode;

use super::{Lockstep, Propagation, Region, SyncSites};
use crate::ir::{Block, Function, Inst, Op, Role, Spaces};

/// What an instruction does to the warp's convergence.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    /// The whole warp runs it together, after a `WARPSYNC` if need be.
    Reconverges,
    /// Lanes that run it together may go on separately.
    Diverges,
}

/// Whether lanes that run the instruction together may go on separately.
pub fn causes_divergence(function: &Function, lockstep: &Lockstep, inst: Inst) -> bool {
    let instruction = &function[inst];
    match function.footprint(inst) {
        Some(callee) => callee.flow.parts,
        // A callee does not know that it is converged, and its groups may run one after another.
        None if instruction.position(Role::Members).is_some() => {
            !function.is_kernel() && !instruction.names_whole_warp()
        }
        // Lanes may wake at different times, unless all pause alike.
        None => {
            instruction.facts().may_yield
                && instruction.opcode() != Some(Opcode::BREAK)
                && lockstep.reads_divergent(instruction)
        }
    }
}

#[derive(Default)]
pub struct Outcome {
    /// The instructions that only part of the warp may be running.
    pub diverged: EntitySet<Inst>,
    /// Those that the warp comes to diverged, and runs converged.
    pub warp_syncs: EntitySet<Inst>,
}

impl Outcome {
    /// Moves each `WARPSYNC` up its block, so that what it passes is scheduled with what follows.
    /// It passes no store where a lane that has yet to come `may_poll` for one.
    pub fn reconverge_early(&mut self, function: &Function, may_poll: bool) {
        let awaited = if may_poll { Spaces::all() } else { Spaces::ORDER };
        let may_pass = |inst: Inst| {
            let facts = function[inst].facts();
            let involves_others = facts.is_convergent || facts.is_fence || facts.lets_others_run;
            !involves_others && !facts.writes.intersects(awaited)
        };
        for &block in &function.order {
            let mut insts = function.body(block).iter().copied().rev().peekable();
            while let Some(mut first) = insts.find(|&inst| self.warp_syncs.contains(inst)) {
                self.warp_syncs.remove(first);
                while let Some(inst) = insts.next_if(|&inst| may_pass(inst)) {
                    self.diverged.remove(inst);
                    first = inst;
                }
                self.warp_syncs.insert(first);
            }
        }
    }
}

pub struct Spread<'a> {
    function: &'a Function,
    lockstep: &'a Lockstep,
    /// In layout order.
    effects: Vec<(Block, Inst, Effect)>,
}

impl<'a> Spread<'a> {
    pub fn new(
        function: &'a Function,
        propagation: &'a Propagation,
        sync_sites: &SyncSites,
    ) -> Self {
        let lockstep = &propagation.lockstep;
        let effect = |&(block, inst): &(Block, Inst)| {
            let instruction = &function[inst];
            let reconverges = instruction.is_aligned()
                || instruction.names_whole_warp() && sync_sites.is_in_step(instruction);
            if reconverges {
                return Some((block, inst, Effect::Reconverges));
            }
            causes_divergence(function, lockstep, inst).then_some((block, inst, Effect::Diverges))
        };
        Self { function, lockstep, effects: propagation.pauses.iter().filter_map(effect).collect() }
    }

    /// Whether anything can make the warp diverge.
    pub fn has_source(&self) -> bool {
        self.lockstep.has_divergent_branch()
            || self.effects.iter().any(|&(.., effect)| effect == Effect::Diverges)
    }

    pub fn follow(&self, regions: &[Region], enters_converged: bool) -> Outcome {
        let function = self.function;
        let (entered_diverged, sealed) = self.blocks_entered_diverged(regions, enters_converged);
        let (mut outcome, mut effects) = (Outcome::default(), self.effects.iter().peekable());
        for &block in &function.order {
            let mut is_diverged = entered_diverged.contains(block);
            for &inst in &function[block].insts {
                if let Some(&(.., effect)) = effects.next_if(|effect| effect.1 == inst) {
                    if is_diverged && effect == Effect::Reconverges {
                        outcome.warp_syncs.insert(inst);
                    }
                    is_diverged = effect == Effect::Diverges;
                }
                // A join's phis come before its `BSYNC`.
                if is_diverged || function[inst].op == Op::Phi && sealed.contains(block) {
                    outcome.diverged.insert(inst);
                }
            }
        }
        outcome
    }

    /// Also returns the joins of sealed regions, which count as entered after their `BSYNC`.
    fn blocks_entered_diverged(
        &self,
        regions: &[Region],
        enters_converged: bool,
    ) -> (EntitySet<Block>, EntitySet<Block>) {
        let function = self.function;
        let mut last_effects = SecondaryMap::<Block, Option<Effect>>::new();
        self.effects.iter().for_each(|&(block, _, effect)| last_effects[block] = Some(effect));
        let mut closings = SecondaryMap::<Block, Vec<Block>>::new();
        let mut sealed = EntitySet::new();
        for region in regions.iter().filter(|region| region.is_sealed) {
            closings[region.opening].push(region.join);
            sealed.insert(region.join);
        }
        let unsealed_successors = |block: Block| {
            function[block].successors.iter().copied().filter(|&next| !sealed.contains(next))
        };
        let after_leaving_diverged =
            |block: Block| unsealed_successors(block).chain(closings[block].iter().copied());
        let mut pending = Vec::from_iter((!enters_converged).then(|| function.entry()));
        for &block in &function.order {
            if last_effects[block] == Some(Effect::Diverges) {
                pending.extend(after_leaving_diverged(block));
            } else if self.lockstep.diverges(block) {
                pending.extend(unsealed_successors(block));
            }
        }
        let mut entered_diverged = EntitySet::new();
        while let Some(block) = pending.pop() {
            if entered_diverged.insert(block) && last_effects[block].is_none() {
                pending.extend(after_leaving_diverged(block));
            }
        }
        (entered_diverged, sealed)
    }
}
