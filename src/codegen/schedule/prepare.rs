//! Prepares blocks for scheduling: their dependence graphs, and orders that need few registers.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use warpsmith_isa::{
    Opcode,
    timing::{Class, Estimates, Read},
};

use super::{
    flights::FlightOrder,
    graph::{Graph, Node, Ordering},
    pressure::{Budget, Counts, GENERAL, PREDICATE, UNIFORM, Usage},
    variation::Variation,
};
use crate::{
    codegen::budget::RegisterPolicy,
    ir::{Block, Convention, Function, Inst, Liveness, Loops, Op, Role, Value},
};

/// Below this many registers occupancy is full, so no order is worth looking for.
pub const ALWAYS_AFFORDABLE: i16 = 24;
/// How many uniform registers and predicates a schedule may keep live.
const UNIFORM_LIMIT: i16 = 48;
const PREDICATE_LIMIT: i16 = 6;
/// The general registers that are left for predicates which do not fit, by a schedule that has more
/// than so many.
const PACKED_PREDICATE_WORDS: i16 = 2;
const ROOMY: i16 = 60;
/// How many uniform registers a subwarp may write. Each is lost to the lasting values everywhere.
const SCRATCH_LIMIT: i16 = 12;
/// What a predicate that does not fit counts for, in general registers.
const SPILLED_PREDICATE_COST: i16 = 2;

/// The general registers that the kernel must have for all these blocks.
pub fn peak(blocks: &[Prepared]) -> u32 {
    blocks.iter().map(Prepared::need).max().unwrap_or(0) as u32
}

/// A predicate that does not fit takes a general register, and instructions to get there and back.
pub fn cost(peak: Counts) -> i16 {
    let spilled_predicates = (peak[PREDICATE] - PREDICATE_LIMIT - 1).max(0);
    peak[GENERAL].saturating_add(spilled_predicates.saturating_mul(SPILLED_PREDICATE_COST))
}

pub struct Prepared {
    pub block: Block,
    pub withheld: u32,
    uniform_limit: i16,
    predicate_limit: i16,
    pub graph: Graph,
    pub usage: Usage,
    pub peak: Counts,
    /// The cycles that it takes of the unit that has most to do.
    pub busy: u32,
    /// The most general registers that a callee overwrites and that live across its call, together.
    at_calls: i16,
}

impl Prepared {
    /// The general registers that the kernel must have for this block.
    pub fn need(&self) -> i16 {
        self.peak[GENERAL].max(self.at_calls) + self.withheld as i16
    }

    /// What its schedule may keep live, in a kernel that has so many general `registers`.
    pub fn budget(&self, policy: &RegisterPolicy, registers: u32) -> Budget<'_> {
        let room = policy.schedulable(registers - self.withheld) as i16;
        let slack = (registers - self.withheld) as i16 - room;
        let is_packing = self.predicate_limit > PREDICATE_LIMIT + 1 && room > ROOMY;
        let room = if is_packing { room - PACKED_PREDICATE_WORDS } else { room };
        Budget::new(&self.usage, [room, self.uniform_limit, self.predicate_limit], slack)
    }
}

pub struct Scheduler<'f> {
    pub function: &'f mut Function,
    estimates: &'static Estimates,
    variation: Variation,
    pub liveness: Liveness,
    loops: Arc<Loops>,
    numbers: SecondaryMap<Value, Option<u32>>,
    /// The block and node that define each value.
    writers: SecondaryMap<Value, Option<(Block, u32)>>,
}

impl<'f> Scheduler<'f> {
    pub fn new(function: &'f mut Function, policy: &RegisterPolicy) -> Self {
        Self {
            estimates: policy.target.generation.estimates(),
            variation: policy.variation,
            loops: function.loops(),
            liveness: Liveness::new(function, |_| true),
            numbers: function.value_map(None),
            writers: function.value_map(None),
            function,
        }
    }

    /// Moves what replaces a phi's value below the last reader of that value, so that the two can
    /// share a register. Says whether anything moved.
    fn delay_replacements(&mut self, block: Block) -> bool {
        let (function, replaced) = (&*self.function, self.replaced_phis(block));
        if replaced.is_empty() {
            return false;
        }
        let body = function.body(block);
        // The first and the last reader of each value that a phi takes or gives.
        let mut readers = rustc_hash::FxHashMap::from_iter(
            replaced.iter().flat_map(|(&incoming, &phi)| [(incoming, None), (phi, None)]),
        );
        for (node, &inst) in body.iter().enumerate() {
            for value in function[inst].uses() {
                if let Some(ends) = readers.get_mut(&value) {
                    let first = ends.map_or(node, |(first, _)| first);
                    *ends = Some((first, node));
                }
            }
        }
        // A node that stays has the key `2 * node`, so an odd key falls just after one.
        let delayed = |node: Node| {
            let instruction = &function[body[node]];
            let [result] = instruction.results[..] else { return None };
            let last = readers[replaced.get(&result)?]?.1;
            let is_free = instruction.facts().is_pure()
                && instruction.uses().all(|value| function[value].fixed.is_none());
            (is_free && node < last && readers[&result].is_none_or(|own| own.0 > last))
                .then_some(2 * last + 1)
        };
        let mut order: Vec<Node> = (0..body.len()).collect();
        order.sort_by_cached_key(|&node| delayed(node).unwrap_or(2 * node));
        self.reorder(block, &order);
        !order.is_sorted()
    }

    /// Gives the block the order that needs the fewest registers, if that is worth having.
    pub fn relieve(&mut self, block: Block, limit: i16) -> Prepared {
        if self.delay_replacements(block) {
            // What has moved may now be the last reader of another phi.
            self.delay_replacements(block);
        }
        let mut best = self.prepare(block);
        if best.peak[PREDICATE] > PREDICATE_LIMIT {
            let order = best.usage.sunk_order(&best.graph, PREDICATE, false);
            if best.usage.peak_in(&order)[PREDICATE] < best.peak[PREDICATE] {
                self.reorder(block, &order);
                best = self.prepare(block);
            }
        }
        // Loads from global memory keep their lead unless the alternative is to spill.
        for (sinks_loads, affordable) in [(false, ALWAYS_AFFORDABLE), (true, limit)] {
            if best.peak[GENERAL] > affordable {
                let (graph, usage) = (&best.graph, &best.usage);
                let orders = [
                    usage.sunk_order(graph, GENERAL, sinks_loads),
                    usage.demand_order(graph, sinks_loads),
                ];
                let peaks = orders.each_ref().map(|order| cost(usage.peak_in(order)));
                let choice = usize::from(peaks[1] < peaks[0]);
                if peaks[choice] < cost(best.peak) {
                    self.reorder(block, &orders[choice]);
                    best = self.prepare(block);
                }
            }
        }
        best
    }

    pub fn prepare(&mut self, block: Block) -> Prepared {
        let graph = self.graph(block);
        let usage = Usage::new(
            self.function,
            &self.liveness,
            block,
            self.function.body(block),
            &mut self.numbers,
        );
        let calls = self.function.body(block).iter().enumerate().filter_map(|(node, &inst)| {
            let callee = self.function.footprint(inst)?;
            let taken = (callee.convention == Convention::Private).then_some(&callee.registers)?;
            Some(usage.live_across(node) + taken.len() as i16)
        });
        // In a loop that has no predicate to spare, some wait in general registers in any case. One
        // more lets an address be computed early, with its carry.
        let (peak, is_in_loop) = (usage.peak(), self.loops.depth(block) > 0);
        let wanted = if is_in_loop { peak[PREDICATE] + 1 } else { 0 };
        Prepared {
            block,
            predicate_limit: wanted.max(PREDICATE_LIMIT),
            busy: graph.busiest_unit(),
            at_calls: calls.max().unwrap_or(0),
            withheld: self.function[block].withheld,
            uniform_limit: match self.function[block].is_converged {
                true => UNIFORM_LIMIT,
                false => usage.on_entry()[UNIFORM] + SCRATCH_LIMIT,
            },
            peak,
            graph,
            usage,
        }
    }

    pub fn reorder(&mut self, block: Block, order: &[Node]) {
        let (body, first) = (self.function.body(block).to_vec(), self.function.phi_count(block));
        let places = self.function[block].insts[first..].iter_mut();
        places.zip(order).for_each(|(place, &node)| *place = body[node]);
    }

    fn graph(&mut self, block: Block) -> Graph {
        let function = &*self.function;
        let body = function.body(block);
        let mut graph = Graph::new(self.estimates, body.len());
        let replaced = self.replaced_phis(block);
        let mut readers = rustc_hash::FxHashMap::<Value, Vec<Node>>::from_iter(
            replaced.values().map(|&phi| (phi, Vec::new())),
        );
        let mut holders = rustc_hash::FxHashMap::<_, Vec<Node>>::default();
        let mut flights = FlightOrder::of(function, block);
        let awaits_copies = awaits_own_copies(function, block);
        for &inst in body {
            let instruction = &function[inst];
            let class = class_of(function, inst);
            let ordering =
                if function[block].is_converged { Ordering::when_converged } else { Ordering::of };
            let node = graph.add_node(class, ordering(instruction));
            if awaits_copies && instruction.opcode() == Some(Opcode::LDGSTS) {
                graph.await_copy();
            }
            if let Some(flights) = &mut flights {
                flights.order(instruction, &mut graph);
            }
            // A value that replaces another in its register waits for the other's readers.
            for phi in instruction.results.iter().filter_map(|result| replaced.get(result)) {
                readers[phi].iter().for_each(|&reader| graph.follow(reader));
            }
            // So does one that is fixed to the register of another.
            let fixed =
                |value: Value| function[value].fixed.map(|index| (function[value].file(), index));
            for register in instruction.results.iter().copied().filter_map(fixed) {
                for holder in holders.insert(register, vec![node]).unwrap_or_default() {
                    graph.follow(holder);
                }
            }
            for register in instruction.uses().filter_map(fixed) {
                holders.entry(register).or_default().push(node);
            }
            for operand in &instruction.operands {
                let Some(value) = operand.value() else { continue };
                if let Some(readers) = readers.get_mut(&value) {
                    readers.push(node);
                }
                if let Some((_, writer)) = self.writers[value].filter(|writer| writer.0 == block) {
                    let source = graph.classes[writer as usize];
                    let read = if operand.role == Role::Guard { Read::Guard } else { Read::Data };
                    let latency = match function[value].file() {
                        // Asynchronous operations queue up behind each other.
                        _ if source == Class::MatrixAsync && class != Class::WarpgroupWait => 1,
                        Some(file) => self.estimates.latency(source, file, class, read),
                        None => self.estimates.cost(source).latency,
                    };
                    graph.depend(writer as usize, self.variation.latency(source, latency));
                }
            }
            for &result in &instruction.results {
                self.writers[result] = Some((block, node as u32));
            }
        }
        graph
    }

    /// For each value that goes from the block into a phi, the result of that phi.
    fn replaced_phis(&self, block: Block) -> rustc_hash::FxHashMap<Value, Value> {
        let function = &*self.function;
        let mut replaced = rustc_hash::FxHashMap::default();
        for &next in function[block].successors.iter().filter(|&&next| function.phi_count(next) > 0)
        {
            let edge = function.edge_index(block, next);
            for phi in function.phis(next).iter().map(|&phi| &function[phi]) {
                replaced
                    .extend(phi.operands[edge].value().map(|incoming| (incoming, phi.results[0])));
            }
        }
        replaced
    }
}

/// Whether the block waits for asynchronous copies with fewer than two trips' groups in flight. In a
/// deeper pipeline, nothing is gained by starting them early.
fn awaits_own_copies(function: &Function, block: Block) -> bool {
    let with = |opcode| {
        let body = function.body(block).iter().map(|&inst| &function[inst]);
        body.filter(move |instruction| instruction.opcode() == Some(opcode))
    };
    let mut left_pending = with(Opcode::DEPBAR).filter_map(|wait| wait.operands.get(1)?.bits());
    let for_each_trip = || with(Opcode::LDGDEPBAR).count() as u64;
    left_pending.next().is_some_and(|groups| groups + 1 < 2 * for_each_trip())
}

fn class_of(function: &Function, inst: Inst) -> Class {
    match function[inst].op {
        Op::Machine(machine) => machine.class(),
        _ => Class::Alu,
    }
}
