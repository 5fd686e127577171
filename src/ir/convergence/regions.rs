//! Plans the convergence barriers.
//!
//! Every join, and every block that a loop is left for, closes a region that opens at its
//! dominator. A region in which lanes may diverge gets a barrier: `BSSY` at the opening, `BSYNC` at
//! the join, and `BREAK` on any other way out. A barrier is only a hint, so a region that finds no
//! free one goes without. It proves something only if the region is sealed.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashSet;

use super::{Lockstep, Propagation};
use crate::ir::{Block, Dominators, Function, Inst, Loops, Op};

/// A join that most ways pass by, as where one case falls into the next, is not worth their
/// `BREAK`s.
const MAX_ESCAPES: usize = 4;
/// A bit for each convergence barrier of a warp.
const ALL_BARRIERS: u16 = u16::MAX;

pub struct Region {
    pub opening: Block,
    pub join: Block,
    pub barrier: u8,
    /// The opening, and the blocks between it and the join.
    members: Vec<Block>,
    /// The edges on which lanes leave without coming to the join.
    pub escapes: Vec<(Block, Block)>,
    /// Whether nothing in it can open the barrier early.
    pub is_sealed: bool,
}

pub(super) fn find(
    function: &Function,
    propagation: &Propagation,
    dominators: &Dominators,
    loops: &Loops,
    polls: &[(Block, Inst)],
) -> Vec<Region> {
    let mut finder = Finder {
        function,
        lockstep: &propagation.lockstep,
        forks_before: SecondaryMap::new(),
        dominators,
        loops,
        yielding: EntitySet::new(),
        synchronizing: EntitySet::new(),
        in_use: SecondaryMap::new(),
    };
    let mut count = 0;
    for &block in &function.order {
        finder.forks_before[block] = count;
        count += u32::from(finder.lockstep.diverges(block));
    }
    finder.yielding.extend(polls.iter().map(|poll| poll.0));
    for &(block, inst) in &propagation.pauses {
        if function.may_yield(inst) {
            finder.yielding.insert(block);
        }
        if function.waits_for_warp(inst) {
            finder.synchronizing.insert(block);
        }
        finder.in_use[block] |= function.footprint(inst).map_or(0, |callee| callee.barriers);
    }
    // Outer regions close later, and have the first claim on the barriers.
    let mut regions =
        Vec::from_iter(function.order.iter().rev().filter_map(|&join| finder.region(join)));
    regions.extend(
        propagation.pauses.iter().filter_map(|&(block, inst)| finder.around_call(block, inst)),
    );
    // A `BREAK` can open outer barriers early too.
    let mut breaking = EntitySet::new();
    breaking.extend(regions.iter().flat_map(|region| &region.escapes).map(|escape| escape.0));
    for region in &mut regions {
        region.is_sealed &= !region.members.iter().any(|&block| breaking.contains(block));
    }
    regions
}

struct Finder<'f> {
    function: &'f Function,
    lockstep: &'f Lockstep,
    /// How many divergent branches come before each block in the layout.
    forks_before: SecondaryMap<Block, u32>,
    dominators: &'f Dominators,
    loops: &'f Loops,
    /// The blocks in which lanes may yield, so that a barrier stops waiting for them.
    yielding: EntitySet<Block>,
    /// The blocks in which lanes wait for all the others of the warp.
    synchronizing: EntitySet<Block>,
    /// A bit for each barrier that is set at the end of the block.
    in_use: SecondaryMap<Block, u16>,
}

impl Finder<'_> {
    /// The region that reconverges the lanes which a call through a pointer sends to different
    /// functions, if the call has a block of its own.
    fn around_call(&self, block: Block, inst: Inst) -> Option<Region> {
        let (function, taken) = (self.function, self.in_use[block]);
        let (&[opening], &[join]) =
            (&function[block].predecessors[..], &function[block].successors[..])
        else {
            return None;
        };
        let is_alone = function.body(block) == [inst]
            && function[opening].successors.len() == 1
            && function[join].predecessors.len() == 1;
        (is_alone && function.is_indirect_call(inst) && taken != ALL_BARRIERS).then(|| Region {
            opening,
            join,
            barrier: taken.trailing_ones() as u8,
            members: vec![opening, block],
            escapes: Vec::new(),
            is_sealed: false,
        })
    }

    /// Where the region that closes at `join` opens, if lanes may diverge in between.
    fn opening_for(&self, join: Block) -> Option<Block> {
        let function = self.function;
        if function.only_exits(join) || self.loops.headed_by(join).is_some() {
            return None;
        }
        let mut opening = self.dominators.parent(join)?;
        while let Some(left) =
            self.loops.innermost(opening).filter(|&this| !self.loops.contains(this, join))
        {
            opening = self.loops.preheader(function, left)?;
        }
        let stays_converged =
            !self.loops.is_irreducible && self.forks_before[opening] == self.forks_before[join];
        (!stays_converged && function[join].predecessors[..] != [opening]).then_some(opening)
    }

    fn region(&mut self, join: Block) -> Option<Region> {
        let (function, opening) = (self.function, self.opening_for(join)?);
        let (mut members, mut seen) = (vec![opening], FxHashSet::from_iter([opening]));
        let (mut pending, mut taken) = (function[join].predecessors.to_vec(), self.in_use[opening]);
        while let Some(block) = pending.pop() {
            if block == join || taken == ALL_BARRIERS {
                return None;
            }
            if seen.insert(block) {
                // The whole warp reconverges there, which leaves nothing for a barrier to do.
                if self.synchronizing.contains(block) {
                    return None;
                }
                members.push(block);
                taken |= self.in_use[block];
                pending.extend(&function[block].predecessors);
            }
        }
        let is_inside = |block: Block| block == join || block != opening && seen.contains(&block);
        let diverges_inside = |&block: &Block| {
            self.lockstep.diverges(block)
                && function[block].successors.iter().filter(|&&next| is_inside(next)).count() > 1
        };
        let edges = members
            .iter()
            .flat_map(|&from| function.living_successors(from).map(move |to| (from, to)));
        let escapes: Vec<(Block, Block)> = edges.filter(|&(_, to)| !is_inside(to)).collect();
        // Every case of a switch would pay for the few that share a tail.
        let leaves_switch =
            |&(from, _): &(Block, Block)| function[function.terminator(from)].op == Op::Switch;
        if escapes.iter().any(leaves_switch) {
            return None;
        }
        // In a cycle with several entries, lanes that escape could come back in.
        if !members.iter().any(diverges_inside)
            || taken == ALL_BARRIERS
            || self.loops.is_irreducible && !escapes.is_empty()
            || escapes.len() > MAX_ESCAPES.max(function[join].predecessors.len())
        {
            return None;
        }
        let barrier = taken.trailing_ones() as u8;
        members.iter().for_each(|&block| self.in_use[block] |= 1 << barrier);
        let is_sealed = !members[1..].iter().any(|&block| self.yielding.contains(block));
        Some(Region { opening, join, barrier, members, escapes, is_sealed })
    }
}
