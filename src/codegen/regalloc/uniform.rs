//! Allocates the uniform registers, of which a warp has one copy however it has diverged.
//!
//! Lasting values are written by the converged warp, and scratch values by a subwarp. The lasting values
//! that are live anywhere that the warp may be diverged keep out of the scratch registers, so that a
//! subwarp overwrites nothing that the others have yet to read.

use cranelift_entity::EntitySet;
use warpsmith_isa::{Generation, Opcode, RegisterFile};

use super::{
    Allocation, Ranges,
    assign::{self, Assignment},
    coalesce::Sets,
    ranges::Stretches,
    register_set::RegisterSet,
};
use crate::{
    codegen::{
        convention::uniform_temporary, descriptor::DESCRIPTOR, waterfall::runs_once_per_warp,
    },
    ir::{Block, Build, Function, Homes, Inst, Loops, Value},
};

/// The uniform registers below this one are left alone, as ptxas leaves them.
const FIRST_UNIFORM: u32 = 4;

pub fn allocate(
    function: &mut Function,
    loops: &Loops,
    generation: Generation,
    allocation: &mut Allocation,
) -> Option<()> {
    let placed = place(function, loops, generation).or_else(|| {
        // A long-lived word that lies in the run of a bulk copy keeps other runs out of those
        // registers, and a producer has dozens of such words.
        let mut readers = EntitySet::new();
        readers.extend(
            function.layout().map(|it| it.1).filter(|&it| runs_once_per_warp(&function[it])),
        );
        let use_counts = function.use_counts();
        let homes = function.homes();
        read_through_copies(function, &readers, |value, block| {
            use_counts[value] > 1 || homes[value] != block.into()
        });
        place(function, loops, generation)
    });
    placed?.iter().for_each(|(sets, assignment)| allocation.record(sets, assignment));
    Some(())
}

/// The scratch values and the lasting ones, as far as there are any, with their registers.
fn place(
    function: &mut Function,
    loops: &Loops,
    generation: Generation,
) -> Option<Vec<(Sets, Assignment)>> {
    // A callee has only scratch values, which live across no call. The kernel's come above those.
    let first = match function.is_kernel() {
        true => {
            function.footprints().map(|callee| callee.uniform_end).fold(FIRST_UNIFORM, u32::max)
        }
        false => DESCRIPTOR.indices().end as u32,
    };
    let end = uniform_temporary(function, generation).index.into();
    let mut homes = function.homes();
    let mut lasting = coalesce(function, loops, &homes, true);
    while let Some(readers) = lasting.as_ref().and_then(|sets| diverged_copiers(function, sets)) {
        read_through_copies(function, &readers, |_, _| true);
        homes = function.homes();
        lasting = coalesce(function, loops, &homes, true);
    }
    let assign = |sets: Sets| {
        let assignment = assign::assign(&sets, RegisterSet::range(first..end), end, None);
        assignment.is_whole().then_some((sets, assignment))
    };
    let mut placed = Vec::new();
    if let Some(scratch) = coalesce(function, loops, &homes, false) {
        placed.push(assign(scratch)?);
    }
    if let Some(mut sets) = lasting {
        let scratch_end = placed.first().map_or(0, |(_, assignment)| assignment.end);
        let diverged = Stretches::of(function, |block| !function[block].is_converged);
        for set in sets.sets.iter_mut().filter(|set| diverged.meets(set.lanes.iter().flatten())) {
            set.least = scratch_end;
        }
        placed.push(assign(sets)?);
    }
    Some(placed)
}

/// The sets of the lasting values or of the scratch ones, if there are any.
fn coalesce(function: &Function, loops: &Loops, homes: &Homes, is_lasting: bool) -> Option<Sets> {
    let is_wanted = |value: Value| {
        function[value].file() == Some(RegisterFile::Uniform)
            && homes[value].expand().is_some_and(|home| function[home].is_converged == is_lasting)
    };
    (function.values.keys().any(is_wanted)).then(|| {
        Sets::new(function, loops, Ranges::new(function, is_wanted), RegisterFile::Uniform)
    })
}

/// The instructions for which a subwarp would have to copy lasting values into a run.
fn diverged_copiers(function: &Function, lasting: &Sets) -> Option<EntitySet<Inst>> {
    let (mut copiers, mut diverged) = (EntitySet::new(), EntitySet::new());
    let is_lasting = |&(inst, position): &(Inst, usize)| {
        function[inst].operands[position].value().is_some_and(|it| lasting.place(it).is_some())
    };
    copiers.extend(lasting.operands().map(|copy| copy.0).filter(is_lasting).map(|copy| copy.0));
    if copiers.is_empty() {
        return None;
    }
    let blocks = function.order.iter().filter(|&&block| !function[block].is_converged);
    let insts = blocks.flat_map(|&block| function[block].insts.iter().copied());
    diverged.extend(insts.filter(|&inst| copiers.contains(inst)));
    (!diverged.is_empty()).then_some(diverged)
}

/// Gives each of these instructions its own copy of each uniform word that it reads in a run, if
/// that `is_copied` for the instruction's block.
fn read_through_copies(
    function: &mut Function,
    readers: &EntitySet<Inst>,
    is_copied: impl Fn(Value, Block) -> bool,
) {
    function.rewrite(|builder, inst| {
        if readers.contains(inst) {
            let runs = builder.function[inst].runs();
            let is_in_run = Vec::from_iter(runs.flat_map(|run| run.iter().map(|_| run.len() > 1)));
            for position in (0..is_in_run.len()).filter(|&position| is_in_run[position]) {
                let word = builder.function[inst].operands[position].bare();
                if word.value().is_some_and(|value| {
                    builder.function[value].is_uniform && is_copied(value, builder.block)
                }) {
                    let copy = builder.word(Opcode::UMOV, &[], &[word]);
                    builder.function[inst].operands[position].source =
                        builder.make_uniform(copy).source;
                }
            }
        }
        builder.keep(inst);
    });
}
