//! Follows the loss of convergence along the graph, from where it starts to where it is mended.

use cranelift_entity::{EntitySet, SecondaryMap};
use warpsmith_isa::Opcode;

use super::{Lockstep, Meetings, Propagation, Region};
use crate::ir::{Block, Function, Inst, Op, Role};

/// What an instruction does to the warp's convergence.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    /// The whole warp runs it together, after a `WARPSYNC` if need be.
    Gathers,
    /// Lanes that run it together may go on separately.
    Scatters,
}

/// Whether lanes that run the instruction together may go on separately.
pub fn scatters(function: &Function, lockstep: &Lockstep, inst: Inst) -> bool {
    let instruction = &function[inst];
    match function.footprint(inst) {
        Some(callee) => callee.flow.parts,
        // A callee does not know that its lanes are together, and its groups may take turns.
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
    pub apart: EntitySet<Inst>,
    /// Those that the warp comes to in parts, and runs as a whole.
    pub gathers: EntitySet<Inst>,
}

pub struct Spread<'a> {
    function: &'a Function,
    lockstep: &'a Lockstep,
    /// In layout order.
    effects: Vec<(Block, Inst, Effect)>,
}

impl<'a> Spread<'a> {
    pub fn new(function: &'a Function, propagation: &'a Propagation, meetings: &Meetings) -> Self {
        let lockstep = &propagation.lockstep;
        let effect = |&(block, inst): &(Block, Inst)| {
            let instruction = &function[inst];
            let gathers = instruction.is_aligned()
                || instruction.names_whole_warp() && meetings.is_in_step(instruction);
            let scatters = || scatters(function, lockstep, inst).then_some(Effect::Scatters);
            Some((block, inst, if gathers { Effect::Gathers } else { scatters()? }))
        };
        Self { function, lockstep, effects: propagation.pauses.iter().filter_map(effect).collect() }
    }

    /// Whether anything can split the warp.
    pub fn has_source(&self) -> bool {
        self.lockstep.has_divergent_branch()
            || self.effects.iter().any(|&(.., effect)| effect == Effect::Scatters)
    }

    pub fn follow(&self, regions: &[Region], enters_converged: bool) -> Outcome {
        let function = self.function;
        let (entered_apart, sealed) = self.blocks_entered_apart(regions, enters_converged);
        let (mut outcome, mut effects) = (Outcome::default(), self.effects.iter().peekable());
        for &block in &function.order {
            let mut is_apart = entered_apart.contains(block);
            for &inst in &function[block].insts {
                if let Some(&(.., effect)) = effects.next_if(|effect| effect.1 == inst) {
                    outcome.gathers.extend((is_apart && effect == Effect::Gathers).then_some(inst));
                    is_apart = effect == Effect::Scatters;
                }
                // A join's phis come before its `BSYNC`.
                if is_apart || function[inst].op == Op::Phi && sealed.contains(block) {
                    outcome.apart.insert(inst);
                }
            }
        }
        outcome
    }

    /// Also returns the joins of sealed regions, which count as entered after their `BSYNC`.
    fn blocks_entered_apart(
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
        let after_leaving_apart =
            |block: Block| unsealed_successors(block).chain(closings[block].iter().copied());
        let mut pending = Vec::from_iter((!enters_converged).then(|| function.entry()));
        for &block in &function.order {
            if last_effects[block] == Some(Effect::Scatters) {
                pending.extend(after_leaving_apart(block));
            } else if self.lockstep.diverges(block) {
                pending.extend(unsealed_successors(block));
            }
        }
        let mut entered_apart = EntitySet::new();
        while let Some(block) = pending.pop() {
            if entered_apart.insert(block) && last_effects[block].is_none() {
                pending.extend(after_leaving_apart(block));
            }
        }
        (entered_apart, sealed)
    }
}
