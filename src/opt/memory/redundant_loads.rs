//! The `redundant-loads` pass: redundant load elimination and store-to-load forwarding. It replaces
//! a load by what an earlier load or store of the same place left in registers.
//!
//! One walk down the layout suffices. Every path from an access to one that it dominates lies
//! between the two in the layout unless it takes a back edge, whose target then counts as a write.
//!
//! It needs addresses as a base and a constant offset, with equal bases merged, as `simplify`
//! leaves them. It leaves every store, and every volatile or ordered load.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::access::{Access, Origin};
use crate::ir::{
    Block, Builder, Dominators, Function, Inst, Operand, Operands, Sign, Spaces, Type,
};

/// Past this many instructions, holding a register costs more than loading again.
const MAX_DISTANCE: u32 = 400;
const MUTABLE_SPACES: [Spaces; 3] = [Spaces::GLOBAL, Spaces::SHARED, Spaces::LOCAL];

/// A word of memory, or fewer bytes and how they are extended.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cell {
    origin: Origin,
    offset: i32,
    bytes: i32,
    sign: Sign,
}

/// What a cell held, and when.
#[derive(Clone, Copy)]
struct Content {
    word: Operand,
    guard: Option<Operand>,
    block: Block,
    time: u32,
}

/// The latest writes to one space.
#[derive(Clone, Copy, Default)]
struct Writes {
    last: u32,
    /// The origin of the latest stores, which replace exactly the words that they name, and the
    /// time of the last write before them.
    run: Option<(Origin, u32)>,
}

pub fn remove_redundant_loads(function: &mut Function) {
    if !loads_a_cell_again(function) {
        return;
    }
    let mut memory = Memory {
        dominators: function.dominators(),
        contents: FxHashMap::default(),
        writes: Default::default(),
        time: 0,
    };
    let mut current = None;
    function.rewrite(|builder, inst| {
        let (block, dominators) = (builder.block, &memory.dominators);
        memory.time += 1;
        if current.replace(block) != Some(block)
            && builder.function[block]
                .predecessors
                .iter()
                .any(|&from| dominators.is_retreating(from, block))
        {
            memory.note_write(Spaces::all(), None);
        }
        match memory.visit(builder, inst) {
            Some(words) => builder.replace(inst, &words),
            None => builder.keep(inst),
        }
    });
}

/// Whether some load reads a cell that an earlier access in the layout names.
fn loads_a_cell_again(function: &Function) -> bool {
    let mut seen = rustc_hash::FxHashSet::default();
    for access in function.layout().filter_map(|(_, inst)| Access::of(&function[inst])) {
        let mut is_known = false;
        for cell in cells(access) {
            is_known |= !seen.insert(cell);
        }
        if is_known && !access.is_store() {
            return true;
        }
    }
    false
}

fn cells(Access { origin, offset, bytes, sign, .. }: Access) -> impl Iterator<Item = Cell> {
    (offset..offset + bytes).step_by(4).map(move |offset| Cell {
        origin,
        offset,
        bytes: bytes.min(4),
        sign,
    })
}

struct Memory {
    dominators: Arc<Dominators>,
    contents: FxHashMap<Cell, Content>,
    writes: [Writes; MUTABLE_SPACES.len()],
    /// The place of the current instruction in the layout.
    time: u32,
}

impl Memory {
    /// What the instruction loads, if that is known.
    fn visit(&mut self, builder: &Builder, inst: Inst) -> Option<Operands> {
        let (instruction, block) = (&builder.function[inst], builder.block);
        let (facts, guard) = (instruction.facts(), instruction.guard());
        let Some(access) = Access::of(instruction) else {
            if !instruction.op.is_terminator() {
                // What has a place in the order of threads may make their writes visible.
                let is_ordered = facts.writes.contains(Spaces::ORDER);
                self.note_write(if is_ordered { Spaces::all() } else { facts.writes }, None);
            }
            return None;
        };
        let mut words: Operands =
            access.data(instruction).iter().map(|word| word.plain()).collect();
        words.extend(instruction.results.iter().map(|&result| builder.function.operand(result)));
        // What is tied to a register or to the uniform datapath must stay short-lived.
        let is_free = |value| {
            !builder.function.values[value].is_uniform
                && builder.function.values[value].fixed.is_none()
        };
        let is_in_words =
            words.iter().all(|word| word.ty == Type::Word && word.value().is_none_or(is_free));
        if access.is_store() {
            let is_exact = is_in_words && access.bytes >= 4 && access.offset % 4 == 0;
            self.note_write(facts.writes, is_exact.then_some(access.origin));
            if !is_exact {
                return None;
            }
        } else if !is_in_words {
            return None;
        } else {
            let known = cells(access).map(|cell| self.look_up(cell, facts.reads, block, guard));
            if let known @ Some(_) = known.collect() {
                return known;
            }
        }
        let contents =
            words.into_iter().map(|word| Content { word, guard, block, time: self.time });
        self.contents.extend(cells(access).zip(contents));
        None
    }

    fn note_write(&mut self, spaces: Spaces, origin: Option<Origin>) {
        for (writes, _) in
            self.writes.iter_mut().zip(MUTABLE_SPACES).filter(|one| spaces.contains(one.1))
        {
            let run = origin.map(|origin| {
                writes.run.filter(|run| run.0 == origin).unwrap_or((origin, writes.last))
            });
            *writes = Writes { last: self.time, run };
        }
    }

    fn look_up(
        &self,
        cell: Cell,
        spaces: Spaces,
        block: Block,
        guard: Option<Operand>,
    ) -> Option<Operand> {
        let content = self.contents.get(&cell)?;
        let is_word = cell.bytes == 4 && cell.offset % 4 == 0;
        let is_fresh = |(writes, space): (&Writes, Spaces)| {
            let run = writes.run.filter(|run| is_word && run.0 == cell.origin);
            !spaces.contains(space) || content.time >= run.map_or(writes.last, |run| run.1)
        };
        let holds = self.time - content.time <= MAX_DISTANCE
            && (content.guard.is_none() || content.guard == guard)
            && self.dominators.dominates(content.block, block)
            && self.writes.iter().zip(MUTABLE_SPACES).all(is_fresh);
        holds.then_some(content.word)
    }
}
