//! Scheduling before allocation: first an order that needs few registers, then a budget for the
//! kernel, and then as much latency hiding as the budget pays for.

use cranelift_entity::SecondaryMap;

use super::{
    graph::{Graph, Node, Ordering},
    list,
    pressure::{Budget, Counts, GENERAL, PREDICATE, Usage},
    products::Products,
};
use crate::{
    codegen::budget::RegisterPolicy,
    ir::{Block, Function, Inst, Liveness, Op, Role, Value},
    sass::timing::{self, Class, Read},
};

/// Below this many registers occupancy is full, so no order is worth looking for.
const ALWAYS_AFFORDABLE: i16 = 24;
const UNIFORM_LIMIT: i16 = 48;
const PREDICATE_LIMIT: i16 = 6;

/// Schedules every block, and returns the number of general registers that it aimed at.
pub fn schedule(function: &mut Function, policy: &RegisterPolicy) -> u32 {
    let liveness = Liveness::new(function, |_| true);
    let mut scheduler = Scheduler {
        numbers: function.value_map(None),
        writers: function.value_map(None),
        function,
        liveness,
    };
    let limit = policy.usable() as i16;
    let blocks = scheduler.function.order.clone();
    let prepared: Vec<_> = blocks.iter().map(|&block| scheduler.relieve(block, limit)).collect();
    let peak = prepared.iter().map(|block| block.peak[GENERAL]).max().unwrap_or(0);
    let budget = policy.budget(peak as u32);
    for (block, Prepared { graph, usage, .. }) in blocks.into_iter().zip(prepared) {
        if graph.len() > 1 {
            let general = policy.schedulable(budget - scheduler.function[block].withheld);
            let limits = [general as i16, UNIFORM_LIMIT, PREDICATE_LIMIT];
            let order = list::run(&graph, &mut Budget::new(usage, limits));
            scheduler.reorder(block, &order);
        }
    }
    budget
}

/// A predicate that does not fit takes a general register, and instructions to get there and back.
fn cost(peak: Counts) -> i16 {
    peak[GENERAL].saturating_add((peak[PREDICATE] - PREDICATE_LIMIT - 1).max(0).saturating_mul(2))
}

struct Prepared {
    graph: Graph,
    usage: Usage,
    peak: Counts,
}

struct Scheduler<'f> {
    function: &'f mut Function,
    liveness: Liveness,
    numbers: SecondaryMap<Value, Option<u32>>,
    /// The block and node that define each value.
    writers: SecondaryMap<Value, Option<(Block, u32)>>,
}

impl Scheduler<'_> {
    /// Gives the block the order that needs the fewest registers, if that is worth having.
    fn relieve(&mut self, block: Block, limit: i16) -> Prepared {
        let limit = limit - self.function[block].withheld as i16;
        let mut best = self.prepare(block);
        if best.peak[PREDICATE] > PREDICATE_LIMIT {
            let order = best.usage.sunk_order(&best.graph, PREDICATE, false);
            if best.usage.peak(order.iter().copied())[PREDICATE] < best.peak[PREDICATE] {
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
                let peaks = orders.each_ref().map(|order| cost(usage.peak(order.iter().copied())));
                let choice = usize::from(peaks[1] < peaks[0]);
                if peaks[choice] < cost(best.peak) {
                    self.reorder(block, &orders[choice]);
                    best = self.prepare(block);
                }
            }
        }
        best
    }

    fn prepare(&mut self, block: Block) -> Prepared {
        let graph = self.graph(block);
        let usage = Usage::new(
            self.function,
            &self.liveness,
            block,
            self.function.body(block),
            &mut self.numbers,
        );
        Prepared { peak: usage.peak(0..graph.len()), graph, usage }
    }

    fn reorder(&mut self, block: Block, order: &[Node]) {
        let (body, first) = (self.function.body(block).to_vec(), self.function.phi_count(block));
        let places = self.function[block].insts[first..].iter_mut();
        places.zip(order).for_each(|(place, &node)| *place = body[node]);
    }

    fn graph(&mut self, block: Block) -> Graph {
        let function = &*self.function;
        let mut graph = Graph::default();
        let replaced = self.replaced_phis(block);
        let mut readers = rustc_hash::FxHashMap::<Value, Vec<Node>>::from_iter(
            replaced.values().map(|&phi| (phi, Vec::new())),
        );
        let mut holders = rustc_hash::FxHashMap::<_, Vec<Node>>::default();
        let mut products = Products::of(function, block);
        for &inst in function.body(block) {
            let instruction = &function[inst];
            let class = class_of(function, inst);
            let node = graph.add_node(class, Ordering::of(instruction));
            products.iter_mut().for_each(|products| products.order(instruction, &mut graph));
            // A value that replaces another in its register waits for the other's readers.
            for phi in instruction.results.iter().filter_map(|result| replaced.get(result)) {
                readers[phi].iter().for_each(|&reader| graph.follow(reader));
            }
            // So does one that is fixed to the register of another.
            let fixed =
                |value: Value| function[value].fixed.map(|index| (function[value].file(), index));
            for register in instruction.results.iter().copied().filter_map(fixed) {
                holders
                    .insert(register, vec![node])
                    .into_iter()
                    .flatten()
                    .for_each(|holder| graph.follow(holder));
            }
            for register in instruction.uses().filter_map(fixed) {
                holders.entry(register).or_default().push(node);
            }
            for operand in &instruction.operands {
                let Some(value) = operand.value() else { continue };
                readers.get_mut(&value).into_iter().for_each(|readers| readers.push(node));
                if let Some((_, writer)) = self.writers[value].filter(|writer| writer.0 == block) {
                    let source = graph.classes[writer as usize];
                    let read = if operand.role == Role::Guard { Read::Guard } else { Read::Data };
                    let latency = match (source.has_fixed_latency(), function[value].file()) {
                        (true, Some(file)) => {
                            timing::read_after_write(source, file, 1, class, read).into()
                        }
                        // Products queue up behind each other.
                        _ if source == Class::MatrixAsync && class != Class::WarpgroupWait => 1,
                        _ => source.typical_latency(),
                    };
                    graph.depend(writer as usize, latency);
                }
            }
            instruction
                .results
                .iter()
                .for_each(|&result| self.writers[result] = Some((block, node as u32)));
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

fn class_of(function: &Function, inst: Inst) -> Class {
    match function[inst].op {
        Op::Machine(machine) => Class::of(machine.opcode, machine.modifiers),
        _ => Class::Alu,
    }
}
