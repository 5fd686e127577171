//! Register pressure and spills, in the terms of the PTX.

use std::{collections::BTreeMap, sync::Arc};

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use serde::Serialize;
use warpsmith_isa::{Opcode, RegisterFile};

use super::places::{LoopPlace, Place, Places};
use crate::{
    Span,
    codegen::regalloc::Ranges,
    ir::{Block, Function, Inst, Loop, Loops, Op, Value},
    pipeline::{Snapshot, Trace},
};

/// How many general registers the code needs at each point, before any spill.
#[derive(Serialize)]
pub struct Pressure {
    /// The registers that values can have under the kernel's limit.
    pub room: u32,
    pub peak: u32,
    pub place: Option<Place>,
    #[serde(rename = "loop")]
    pub in_loop: Option<LoopPlace>,
    /// What is live at the peak.
    pub live: Vec<LiveValue>,
    /// For each instruction in order: the live registers, its PTX line or 0, and its loop depth.
    pub curve: Vec<(u32, usize, u32)>,
}

#[derive(Serialize)]
pub struct LiveValue {
    pub name: String,
    pub defined: Option<Place>,
    pub registers: u32,
    pub role: Role,
}

/// What a value is to the loop around a point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[strum(to_string = "carried from trip to trip")]
    Carried,
    #[strum(to_string = "made before the loop and used in it")]
    Invariant,
    #[strum(to_string = "made and used within a trip")]
    Temporary,
    #[strum(to_string = "only needed after the loop")]
    PassesThrough,
    #[strum(to_string = "waiting to be used")]
    OutsideLoops,
}

/// A PTX value that spends time on the stack.
#[derive(Serialize)]
pub struct Spill {
    pub function: String,
    pub name: String,
    pub defined: Option<Place>,
    pub stores: u32,
    pub loads: u32,
    /// The deepest that one of those lies in loops, and that loop.
    pub loop_depth: u32,
    #[serde(rename = "loop")]
    pub in_loop: Option<LoopPlace>,
    pub cause: Cause,
    /// The most crowded point at which it is live, how many values are live there, and its role.
    pub crowded_at: Option<Place>,
    pub crowd: u32,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    #[strum(to_string = "more values are live than there are registers")]
    Pressure,
    #[strum(to_string = "a call overwrites the registers")]
    Call,
    #[strum(to_string = "the registers are too scattered for aligned runs")]
    Alignment,
}

/// A function with its loops, and the PTX that each of its values comes from.
struct Named<'a> {
    function: &'a Function,
    places: &'a Places<'a>,
    loops: Arc<Loops>,
    /// A result of an instruction that computes, which phis, spills and reloads pass on.
    origins: SecondaryMap<Value, Option<Value>>,
}

/// What identifies a value across passes: its instruction, and its PTX name.
type Identity = (Span, String);

impl<'a> Named<'a> {
    fn new(function: &'a Function, places: &'a Places<'a>) -> Self {
        let mut origins = function.value_map(None);
        // The second round names a loop's phis after what comes round it, not what they start as.
        for instruction in
            function.layout().chain(function.layout()).map(|(_, inst)| &function[inst])
        {
            if instruction.op == Op::Split {
                instruction
                    .uses()
                    .zip(&instruction.results)
                    .for_each(|(old, &new)| origins[new] = origins[old]);
                continue;
            }
            let passes_on = matches!(instruction.op, Op::Phi | Op::Spill | Op::Reload | Op::Copy);
            let passed =
                instruction.uses().filter(|_| passes_on).filter_map(|it| origins[it]).last();
            for &result in &instruction.results {
                origins[result] = passed.or((!passes_on).then_some(result));
            }
        }
        Self { function, places, loops: function.loops(), origins }
    }

    fn identity(&self, value: Value) -> Identity {
        let (function, origin) = (self.function, self.origins[value].unwrap_or(value));
        let Some(definition) = function.definition(function.operand(origin)) else {
            return Identity::default();
        };
        let is_word = |result: &&Value| function[**result].file() == function[origin].file();
        let words = || definition.results.iter().filter(is_word);
        let word = words().position(|&result| result == origin).unwrap_or(0);
        (definition.span, self.places.result_name(definition.span, word, words().count().max(1)))
    }

    /// The innermost loop around the block, other than one that only polls and so carries nothing.
    fn loop_of(&self, block: Block) -> Option<Loop> {
        self.loops.around(block).find(|&this| self.function.phi_count(self.loops.header(this)) > 0)
    }

    fn loop_around(&self, block: Block) -> Option<LoopPlace> {
        let (function, this) = (self.function, self.loop_of(block)?);
        let sources = function[self.loops.header(this)].predecessors.iter().rev();
        let latches = sources.filter(|&&from| self.loops.contains(this, from));
        let mut spans = latches.map(|&latch| function[function.terminator(latch)].span);
        spans.find_map(|span| self.places.loop_around(span))
    }
}

/// The live general values along the layout of a function that has not been spilled.
struct Demand<'a> {
    named: Named<'a>,
    ranges: Ranges,
    layout: Vec<(Block, Inst)>,
    /// For each point of [`Ranges`], of which an instruction has two.
    counts: Vec<u32>,
    homes: SecondaryMap<Value, cranelift_entity::packed_option::PackedOption<Block>>,
    /// The values that each loop reads, as far as that has been asked.
    used: FxHashMap<Loop, EntitySet<Value>>,
}

impl<'a> Demand<'a> {
    fn new(function: &'a Function, places: &'a Places<'a>) -> Self {
        let ranges =
            Ranges::new(function, |value| function[value].file() == Some(RegisterFile::General));
        let mut counts = vec![0_u32; ranges.point_count as usize + 1];
        for range in ranges.lists.iter().flat_map(|(_, list)| list) {
            counts[range.start as usize] = counts[range.start as usize].wrapping_add(1);
            counts[range.end as usize] = counts[range.end as usize].wrapping_sub(1);
        }
        (1..counts.len())
            .for_each(|point| counts[point] = counts[point].wrapping_add(counts[point - 1]));
        counts.pop();
        let (layout, homes) = (function.layout().collect(), function.homes());
        Self {
            named: Named::new(function, places),
            ranges,
            layout,
            counts,
            homes,
            used: FxHashMap::default(),
        }
    }

    /// The first of the points with the most live values, preferring those deep in loops.
    fn busiest(&self, points: impl Iterator<Item = usize>) -> Option<usize> {
        let depth = |point: usize| self.named.loops.depth(self.layout[point / 2].0);
        points.min_by_key(|&point| std::cmp::Reverse((self.counts[point], depth(point))))
    }

    /// The place of the point, or of the nearest instruction before it that has one.
    fn place(&self, point: usize) -> Option<Place> {
        let mut before = self.layout[..=point / 2].iter().rev();
        before.find_map(|&(_, inst)| self.named.places.of(self.named.function[inst].span))
    }

    fn role(&mut self, value: Value, point: usize) -> Role {
        let Named { function, loops, .. } = &self.named;
        let Some(this) = self.named.loop_of(self.layout[point / 2].0) else {
            return Role::OutsideLoops;
        };
        let used = self.used.entry(this).or_insert_with(|| {
            let inside = self.layout.iter().filter(|(block, _)| loops.contains(this, *block));
            let mut used = EntitySet::new();
            used.extend(inside.flat_map(|&(_, inst)| function[inst].uses()));
            used
        });
        let phis = function.phis(loops.header(this)).iter().map(|&phi| &function[phi]);
        let mut carried = phis.flat_map(|phi| phi.uses().chain(phi.results.iter().copied()));
        match self.homes[value].expand().is_some_and(|home| loops.contains(this, home)) {
            true if carried.any(|other| other == value) => Role::Carried,
            true => Role::Temporary,
            false if used.contains(value) => Role::Invariant,
            false => Role::PassesThrough,
        }
    }

    fn points(&self, value: Value) -> impl Iterator<Item = usize> {
        let list = self.ranges.indices[value].map(|index| &self.ranges.lists[index as usize].1);
        list.into_iter().flatten().flat_map(|range| range.start as usize..range.end as usize)
    }
}

impl Pressure {
    pub fn new(function: &Function, places: &Places, room: u32) -> Self {
        let mut demand = Demand::new(function, places);
        let peak = demand.busiest(0..demand.counts.len()).unwrap_or(0);
        let lists = demand.ranges.lists.iter().flat_map(|(_, list)| list);
        let live = lists.filter(|range| (range.start..range.end).contains(&(peak as u32)));
        let mut groups = BTreeMap::new();
        for value in Vec::from_iter(live.map(|range| range.value)) {
            *groups.entry((demand.role(value, peak), demand.named.identity(value))).or_insert(0) +=
                1;
        }
        let live = groups.into_iter().map(|((role, (span, name)), registers)| LiveValue {
            name,
            defined: places.of(span),
            registers,
            role,
        });
        let curve =
            demand.layout.iter().zip(demand.counts.chunks(2)).map(|(&(block, inst), counts)| {
                let line = places.of(function[inst].span).map_or(0, |place| place.ptx_line);
                (counts[0].max(counts[1]), line, demand.named.loops.depth(block))
            });
        Self {
            room,
            peak: demand.counts[peak],
            place: demand.place(peak),
            in_loop: demand.named.loop_around(demand.layout[peak / 2].0),
            live: live.collect(),
            curve: curve.collect(),
        }
    }
}

impl Spill {
    /// The deepest in loops come first.
    pub fn all_of(trace: &Trace, places: &Places, room: u32) -> Vec<Self> {
        let function = &trace.stages[&Snapshot::Allocated];
        let is_transfer =
            |&(_, inst): &(Block, Inst)| matches!(function[inst].op, Op::Spill | Op::Reload);
        let transfers = Vec::from_iter(function.layout().filter(is_transfer));
        if transfers.is_empty() {
            return Vec::new();
        }
        let named = Named::new(function, places);
        let mut by_value = BTreeMap::<Identity, Vec<(Block, Op)>>::new();
        for (block, inst) in transfers {
            let identity = named.identity(function[inst].results[0]);
            by_value.entry(identity).or_default().push((block, function[inst].op));
        }
        let mut demand = Demand::new(&trace.stages[&Snapshot::Scheduled], places);
        let mut values = BTreeMap::<Identity, Vec<Value>>::new();
        for &(value, _) in &demand.ranges.lists {
            values.entry(demand.named.identity(value)).or_default().push(value);
        }

        let describe = |(identity, transfers): (Identity, Vec<(Block, Op)>)| {
            let count = |op| transfers.iter().filter(|transfer| transfer.1 == op).count() as u32;
            let blocks = transfers.iter().map(|transfer| transfer.0);
            let deepest = blocks.max_by_key(|&block| named.loops.depth(block));
            let own = values.get(&identity).map_or(&[][..], Vec::as_slice);
            let worst = own
                .iter()
                .filter_map(|&value| Some((value, demand.busiest(demand.points(value))?)));
            let worst = worst.max_by_key(|&(_, point)| demand.counts[point]);
            let crowd = worst.map_or(0, |(_, point)| demand.counts[point]);
            let is_call = |point: usize| {
                demand.named.function[demand.layout[point / 2].1].opcode() == Some(Opcode::CALL)
            };
            let cause = match () {
                // The stack pointer takes one of the registers.
                () if crowd >= room => Cause::Pressure,
                () if own.iter().flat_map(|&value| demand.points(value)).any(is_call) => {
                    Cause::Call
                }
                () => Cause::Alignment,
            };
            Self {
                function: trace.name.clone(),
                defined: places.of(identity.0),
                name: identity.1,
                stores: count(Op::Spill),
                loads: count(Op::Reload),
                loop_depth: deepest.map_or(0, |block| named.loops.depth(block)),
                in_loop: deepest.and_then(|block| named.loop_around(block)),
                cause,
                crowded_at: worst.and_then(|(_, point)| demand.place(point)),
                crowd,
                role: worst.map_or(Role::OutsideLoops, |(value, point)| demand.role(value, point)),
            }
        };
        let mut spills = Vec::from_iter(by_value.into_iter().map(describe));
        spills
            .sort_by_key(|spill| std::cmp::Reverse((spill.loop_depth, spill.stores + spill.loads)));
        spills
    }
}
