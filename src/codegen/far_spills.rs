//! The `far-spills` pass: where several times more values are live than there are registers, spills
//! those that pass many blocks unread. The allocator would spill them too, but not before liveness
//! had listed each at each block, which is quadratic.
//!
//! It needs SSA form with reducible loops and no `wgmma`, and does nothing otherwise. It leaves plain
//! stores and loads, to the frame above the local variables.

use std::{ops::Range, sync::Arc};

use cranelift_entity::SecondaryMap;
use smallvec::smallvec;
use warpsmith_isa::{Modifier, Opcode};

use super::{has_flights, slot_pool::SlotPool};
use crate::ir::{
    Block, Dominators, FRAME, Function, Inst, Loop, Loops, Op, Operand, Operands, Role,
    STACK_ALIGNMENT, Source, Storage, Type, Users, Value,
};

/// A block is crowded if more words than this are live at its end.
const MAX_WORDS: i32 = 512;
/// How many blocks make a long way. A loop of fewer gets its values loaded before it.
const FAR_BLOCKS: u32 = 32;

pub fn spill_far_values(function: &mut Function, storage: &mut Storage) {
    if function.order.len() <= FAR_BLOCKS as usize
        || function.loops().is_irreducible
        || has_flights(function)
    {
        return;
    }
    let survey = Survey::new(function);
    let spills = Vec::from_iter(survey.lives.iter().filter_map(|life| survey.plan(life)));
    // For words and for pairs.
    let mut pools = [SlotPool::default(), SlotPool::default()];
    let variables_size = storage.local_size;
    let mut loads = SecondaryMap::<Block, Vec<Inst>>::new();
    for Spill { life, end, reloads } in spills {
        let (ty, span) = (function[life.value].ty, function[life.definition].span);
        let (bytes, pool) = (ty.bits() / 8, &mut pools[usize::from(ty == Type::Wide)]);
        let offset = pool.take(life.places.start..end + 1, || {
            storage.local_size = storage.local_size.next_multiple_of(bytes) + bytes;
            storage.local_alignment = storage.local_alignment.max(STACK_ALIGNMENT);
            storage.local_size - bytes
        });
        storage.spill_store_bytes += bytes;
        storage.spill_load_bytes += bytes * reloads.len() as u32;

        let width: &[_] = if ty == Type::Wide { &[Modifier::_64] } else { &[] };
        let address: Operands =
            smallvec![FRAME.with_role(Role::Base), Operand::word(offset).with_role(Role::Offset)];
        let operands = address.iter().copied().chain([function.operand(life.value)]).collect();
        let store = function.create(Op::machine(Opcode::STL, width), &[], operands, span);
        function.append(life.home, [store]);
        for (site, readers) in reloads {
            let span = function[readers[0].inst].span;
            let load =
                function.create(Op::machine(Opcode::LDL, width), &[ty], address.clone(), span);
            loads[site].push(load);
            for Use { inst, index, .. } in readers {
                function[inst].operands[index].source = Source::Value(function[load].results[0]);
            }
        }
    }
    storage.spill_size = storage.local_size - variables_size;
    for block in function.order.clone() {
        function.prepend(block, std::mem::take(&mut loads[block]));
    }
}

#[derive(Clone, Copy)]
struct Use {
    /// For a phi, the block that the operand comes from.
    block: Block,
    inst: Inst,
    index: usize,
}

/// A value that leaves its block.
struct Life {
    value: Value,
    definition: Inst,
    home: Block,
    /// The places in the layout of the blocks at whose ends it is taken to be live.
    places: Range<u32>,
}

struct Spill<'s> {
    life: &'s Life,
    /// The place of the last block from which a reload can be reached.
    end: u32,
    /// Each block that starts with one, and the operands that read it.
    reloads: Vec<(Block, Vec<Use>)>,
}

struct Survey {
    /// In the order of their definitions.
    lives: Vec<Life>,
    users: Users<Use>,
    /// For each place in the layout, how many of the blocks before it are crowded.
    crowded_before: Vec<u32>,
    places: SecondaryMap<Block, u32>,
    spans: SecondaryMap<Loop, Range<usize>>,
    loops: Arc<Loops>,
    dominators: Arc<Dominators>,
}

impl Survey {
    fn new(function: &Function) -> Self {
        let (places, loops) = (function.positions(), function.loops());
        let users = Users::new(function, |block, inst, _, index| match function[inst].op {
            Op::Phi => Use { block: function[block].predecessors[index], inst, index },
            _ => Use { block, inst, index },
        });
        let (mut lives, mut changes) = (Vec::new(), vec![0; function.order.len()]);
        for (home, definition) in function.layout() {
            for &value in &function[definition].results {
                let (data, start) = (function[value], places[home]);
                let end = users.of(value).iter().map(|it| places[it.block]).fold(start, u32::max);
                let is_free = data.fixed.is_none() && !data.is_uniform;
                if end > start && is_free && data.ty != Type::Predicate {
                    changes[start as usize] += data.ty.bits() as i32 / 32;
                    changes[end as usize] -= data.ty.bits() as i32 / 32;
                    lives.push(Life { value, definition, home, places: start..end });
                }
            }
        }
        let (mut crowded_before, mut words) = (vec![0], 0);
        for (place, change) in changes.into_iter().enumerate() {
            words += change;
            crowded_before.push(crowded_before[place] + u32::from(words > MAX_WORDS));
        }
        let (spans, dominators) = (loops.spans(function), function.dominators());
        Self { lives, users, crowded_before, places, spans, loops, dominators }
    }

    fn is_far(&self, places: Range<u32>) -> bool {
        places.len() >= FAR_BLOCKS as usize
            && self.crowded_before[places.start as usize] < self.crowded_before[places.end as usize]
    }

    /// The loops around `block` that the value comes into, innermost first.
    fn loops_entered(&self, life: &Life, block: Block) -> impl Iterator<Item = Loop> {
        self.loops.around(block).take_while(|&this| !self.loops.contains(this, life.home))
    }

    /// Where a reload for a use in `block` would go.
    fn site(&self, life: &Life, block: Block) -> Block {
        let is_short = |this: &Loop| self.spans[*this].len() < FAR_BLOCKS as usize;
        let outermost = self.loops_entered(life, block).take_while(is_short).last();
        outermost.and_then(|this| self.dominators.parent(self.loops.header(this))).unwrap_or(block)
    }

    fn plan<'s>(&self, life: &'s Life) -> Option<Spill<'s>> {
        if !self.is_far(life.places.clone()) {
            return None;
        }
        let uses = self.users.of(life.value).iter().map(|&it| (self.site(life, it.block), it));
        let mut uses = Vec::from_iter(uses);
        uses.sort_by_key(|it| self.places[it.0]);
        let mut spill = Spill { life, end: 0, reloads: Vec::new() };
        let mut latest = life.places.start;
        for (site, reader) in uses {
            let (place, holder) = (self.places[site], spill.reloads.last().map(|it| it.0));
            if self.is_far(latest..place)
                || holder.is_some_and(|holder| !self.dominators.dominates(holder, site))
            {
                let outermost = self.loops_entered(life, site).last();
                let end = outermost.map_or(place, |this| self.spans[this].end as u32 - 1);
                spill.end = spill.end.max(end);
                spill.reloads.push((site, Vec::new()));
            }
            if let Some((_, readers)) = spill.reloads.last_mut() {
                readers.push(reader);
            }
            latest = place;
        }
        (!spill.reloads.is_empty()).then_some(spill)
    }
}
