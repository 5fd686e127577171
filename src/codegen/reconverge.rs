//! Brings the lanes of a warp back together after divergent branches, and records where they are.
//!
//! Every join, and every block that a loop is left for, closes a region that opens at its
//! dominator. A region in which lanes may part gets a convergence barrier: `BSSY` at the opening,
//! `BSYNC` at the join, and `BREAK` on any other way out. That is right for any region, so one
//! that finds no free barrier simply goes without.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashSet;

use crate::{
    ir::{
        Block, Dominators, Function, Inst, Instruction, Loops, Op, Operand, Role, Source, Spaces,
        Traits, Type, Uniformity, cfg,
    },
    sass::{Opcode, RegisterFile},
};

/// A join that most ways pass by, as where one case falls into the next, is not worth their `BREAK`s.
const MAX_ESCAPES: usize = 4;

pub fn reconverge(function: &mut Function) {
    let scattering = isolate_scattering_calls(function);
    place_barriers(function, &scattering);
    if !function.is_kernel() {
        // What was found holds among the lanes that came in together, and those may be any.
        let is_parted = |&block: &Block| function.returns(block) && !function[block].is_converged;
        function.calls.flow.parts = function.order.iter().any(is_parted);
        function.blocks.values_mut().for_each(|block| block.is_converged = false);
    }
}

/// Gives a block of its own to each call that lanes may not come back from together.
fn isolate_scattering_calls(function: &mut Function) -> Vec<Block> {
    let mut isolated = Vec::new();
    if function.footprints().any(|callee| callee.flow.parts) {
        for block in function.order.clone() {
            for index in (0..function[block].insts.len()).rev() {
                if function
                    .footprint(function[block].insts[index])
                    .is_some_and(|callee| callee.flow.parts)
                {
                    cfg::split_block(function, block, index + 1);
                    isolated.push(cfg::split_block(function, block, index));
                }
            }
        }
        cfg::reorder(function);
    }
    isolated
}

fn place_barriers(function: &mut Function, scattering: &[Block]) {
    cfg::normalize_loops(function);
    let forks =
        function.order.iter().any(|&block| function.living_successors(block).nth(1).is_some());
    let is_plain = function.is_kernel() && scattering.is_empty();
    let uniformity = (forks || !is_plain).then(|| Uniformity::new(function));
    let Some(uniformity) = uniformity
        .filter(|facts| !is_plain || function.order.iter().any(|&block| facts.diverges(block)))
    else {
        return function.order.iter().for_each(|&block| function.blocks[block].is_converged = true);
    };
    let dominators = Dominators::new(function);
    let loops = Loops::new(function, &dominators);
    let mut yielding = add_yields(function, &loops);
    let mut in_use = SecondaryMap::new();
    for (block, inst) in function.layout() {
        if let Some(callee) = function.footprint(inst) {
            in_use[block] |= callee.barriers;
            yielding.extend(callee.flow.yields.then_some(block));
        }
    }
    let mut gathering = EntitySet::new();
    gathering.extend(
        function
            .layout()
            .filter(|&(_, inst)| {
                gathers_warp(&function[inst])
                    || function.footprint(inst).is_some_and(|callee| callee.flow.gathers)
            })
            .map(|(block, _)| block),
    );
    (function.calls.flow.yields, function.calls.flow.gathers) =
        (!yielding.is_empty(), !gathering.is_empty());
    let (mut forks_before, mut count) = (SecondaryMap::new(), 0);
    for &block in &function.order {
        forks_before[block] = count;
        count += u32::from(uniformity.diverges(block));
    }
    let mut finder = Finder {
        function,
        forks_before,
        uniformity: &uniformity,
        dominators,
        loops,
        yielding,
        gathering,
        in_use,
    };
    // Outer regions close later, and have the first claim on the barriers.
    let mut regions: Vec<Region> =
        function.order.iter().rev().filter_map(|&join| finder.region(join)).collect();
    regions.extend(scattering.iter().filter_map(|&block| finder.around_call(block)));
    unseal_around_escapes(&mut regions);
    mark_converged(function, &uniformity, &regions, scattering);
    for region in &regions {
        region.insert(function);
    }
    cfg::reorder(function);
}

/// On hardware, lanes that `BREAK` from an inner barrier can pass an outer one without those that
/// they left waiting.
fn unseal_around_escapes(regions: &mut [Region]) {
    let mut breaking = EntitySet::new();
    breaking.extend(regions.iter().flat_map(|region| &region.escapes).map(|escape| escape.0));
    for region in regions {
        region.is_sealed &= !region.members.iter().any(|&block| breaking.contains(block));
    }
}

fn gathers_warp(instruction: &Instruction) -> bool {
    let members = instruction
        .position(Role::Members)
        .and_then(|position| instruction.operands[position].bits());
    members == Some(u32::MAX.into())
        || instruction.machine().is_some_and(|machine| machine.traits.contains(Traits::ALIGNED))
}

struct Region {
    opening: Block,
    join: Block,
    barrier: u8,
    members: Vec<Block>,
    /// The edges on which lanes leave without coming to the join.
    escapes: Vec<(Block, Block)>,
    /// Whether all the lanes that entered together, and have not ended, leave together.
    is_sealed: bool,
}

struct Finder<'f> {
    function: &'f Function,
    uniformity: &'f Uniformity,
    /// How many divergent branches come before each block in the layout.
    forks_before: SecondaryMap<Block, u32>,
    dominators: Dominators,
    loops: Loops,
    /// The blocks in which lanes may step aside, so that a barrier stops waiting for them.
    yielding: EntitySet<Block>,
    /// The blocks in which lanes wait for all the others of the warp.
    gathering: EntitySet<Block>,
    /// A bit for each barrier that is set at the end of the block.
    in_use: SecondaryMap<Block, u16>,
}

impl Finder<'_> {
    /// The region that gathers the lanes which a call through a pointer sends to different functions.
    fn around_call(&self, block: Block) -> Option<Region> {
        let (function, taken) = (self.function, self.in_use[block]);
        let callee = function.call(function[block].insts[0])?.callee;
        (function.calls.callees[callee].0.is_indirect() && taken != u16::MAX).then(|| Region {
            opening: function[block].predecessors[0],
            join: function[block].successors[0],
            barrier: taken.trailing_ones() as u8,
            members: vec![block],
            escapes: Vec::new(),
            is_sealed: false,
        })
    }

    fn region(&mut self, join: Block) -> Option<Region> {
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
        let stays_together =
            !self.loops.is_irreducible && self.forks_before[opening] == self.forks_before[join];
        if stays_together || function[join].predecessors[..] == [opening] {
            return None;
        }
        let (mut members, mut seen) = (vec![opening], FxHashSet::from_iter([opening]));
        let (mut pending, mut taken) = (function[join].predecessors.to_vec(), self.in_use[opening]);
        while let Some(block) = pending.pop() {
            if block == join || taken == u16::MAX {
                return None;
            }
            if seen.insert(block) {
                // Lanes that wait there for the whole warp would also be waiting for those at the join.
                if self.gathering.contains(block) {
                    return None;
                }
                members.push(block);
                taken |= self.in_use[block];
                pending.extend(&function[block].predecessors);
            }
        }
        let is_inside = |block: Block| block == join || block != opening && seen.contains(&block);
        let parts_lanes = |&block: &Block| {
            self.uniformity.diverges(block)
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
        if !members.iter().any(parts_lanes)
            || taken == u16::MAX
            || self.loops.is_irreducible && !escapes.is_empty()
            || escapes.len() > MAX_ESCAPES.max(function[join].predecessors.len())
        {
            return None;
        }
        let barrier = taken.trailing_ones() as u8;
        members.iter().for_each(|&block| self.in_use[block] |= 1 << barrier);
        let is_sealed =
            escapes.is_empty() && !members[1..].iter().any(|&block| self.yielding.contains(block));
        Some(Region { opening, join, barrier, members, escapes, is_sealed })
    }
}

impl Region {
    fn insert(&self, function: &mut Function) {
        let barrier =
            Operand::new(Source::Register(RegisterFile::Barrier, self.barrier), Type::Word)
                .with_role(Role::Literal);
        let span = function[function.terminator(self.opening)].span;
        let make = |function: &mut Function, opcode, operands: &[Operand]| {
            [function.create(Op::machine(opcode, &[]), &[], operands.into(), span)]
        };
        let resumption =
            Operand::new(Source::Block(self.join), Type::Word).with_role(Role::Literal);
        let set = make(function, Opcode::BSSY, &[barrier, resumption]);
        function.append(self.opening, set);
        let wait = make(function, Opcode::BSYNC, &[barrier]);
        function.prepend(self.join, wait);
        for &(from, to) in &self.escapes {
            let [leave] = make(function, Opcode::BREAK, &[barrier]);
            let (terminator, successors) =
                (&function[function.terminator(from)], &function[from].successors);
            if terminator.op == Op::Branch {
                let guard = terminator.operands[0].inverted_if(successors[1] == to);
                function[leave].set_guard(guard);
                function.append(from, [leave]);
            } else {
                // A case of a switch has a block of its own.
                function.prepend(to, [leave]);
            }
        }
    }
}

/// Lets the other lanes run in each loop that may be waiting for them. Returns the blocks in which
/// lanes yield, there or at a synchronization.
fn add_yields(function: &mut Function, loops: &Loops) -> EntitySet<Block> {
    let (mut yielding, use_counts) = (EntitySet::new(), function.use_counts());
    for block in function.order.clone() {
        let has = |test: &dyn Fn(Inst) -> bool| function.body(block).iter().any(|&inst| test(inst));
        if has(&|inst| {
            function[inst].position(Role::Members).is_some()
                || function[inst].opcode() == Some(Opcode::BAR)
        }) {
            yielding.insert(block);
        }
        let observes_others = |inst: Inst| {
            use Opcode::*;
            let instruction = &function[inst];
            matches!(instruction.opcode(), Some(LD | LDG | LDS | ATOM | ATOMG | ATOMS))
                && instruction.machine().is_some_and(|one| !one.traits.contains(Traits::LOCK_FREE))
                && instruction.facts().writes.contains(Spaces::ORDER)
                && instruction.results.iter().any(|&result| use_counts[result] > 0)
        };
        let is_in_cycle = loops.innermost(block).is_some() || loops.is_irreducible;
        if is_in_cycle && has(&observes_others) {
            let pause = function.create(
                Op::machine(Opcode::YIELD, &[]),
                &[],
                Default::default(),
                function[function.terminator(block)].span,
            );
            function.prepend(block, [pause]);
            yielding.insert(block);
        }
    }
    yielding
}

/// Sets `is_converged`, which holds at the entry, after a sealed region that opened where it held,
/// and after an instruction that the whole warp must reach.
fn mark_converged(
    function: &mut Function,
    uniformity: &Uniformity,
    regions: &[Region],
    scattering: &[Block],
) {
    let mut opened_at = SecondaryMap::<Block, Option<Block>>::new();
    regions
        .iter()
        .filter(|region| region.is_sealed)
        .for_each(|region| opened_at[region.join] = Some(region.opening));
    let is_aligned = |&inst: &Inst| {
        function[inst].machine().is_some_and(|machine| machine.traits.contains(Traits::ALIGNED))
    };
    let mut realigns = EntitySet::new();
    realigns.extend(
        function
            .order
            .iter()
            .copied()
            .filter(|&block| function[block].insts.iter().any(is_aligned)),
    );
    let mut parted = EntitySet::<Block>::new();
    parted.extend(scattering.iter().map(|&block| function[block].successors[0]));
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &block in &function.order {
            let ends_parted = |block| parted.contains(block) && !realigns.contains(block);
            let is_parted = match opened_at[block] {
                Some(opening) => ends_parted(opening),
                None => function[block]
                    .predecessors
                    .iter()
                    .any(|&from| ends_parted(from) || uniformity.diverges(from)),
            };
            changed |= is_parted && parted.insert(block);
        }
    }
    function
        .order
        .iter()
        .for_each(|&block| function.blocks[block].is_converged = !parted.contains(block));
}
