//! The `reschedule` pass: list scheduling after allocation, which hides the latency of the reloads
//! and copies that allocation added.
//!
//! It needs emitted code without control words. It leaves the blocks that got such instructions in
//! a new order, with the same registers.

use warpsmith_isa::timing::{Estimates, Read};

use super::{
    graph::{Graph, Node},
    list,
};
use crate::codegen::code::{Code, CodeBlock, Step, UNITS, reads, units};

/// With `everywhere`, any block may have instructions that the first scheduling did not see.
pub fn schedule_code(code: &mut Code, estimates: &'static Estimates, everywhere: bool) {
    let is_due =
        |block: &&mut CodeBlock| (everywhere || block.is_disturbed) && block.steps.len() > 2;
    for block in code.blocks.iter_mut().filter(is_due) {
        let order = list::run(&graph(&block.steps, estimates), &mut ()).order;
        permute(&mut block.steps, order);
    }
}

/// Puts the steps in `order`, in place: they are large, and most stay where they are.
fn permute(steps: &mut [Step], mut order: Vec<Node>) {
    for first in 0..steps.len() {
        let mut place = first;
        while order[place] != first {
            steps.swap(place, order[place]);
            place = std::mem::replace(&mut order[place], place);
        }
        order[place] = place;
    }
}

fn graph(steps: &[Step], estimates: &'static Estimates) -> Graph {
    let mut graph = Graph::new(estimates, steps.len());
    let mut writers: [Option<Node>; UNITS] = [None; UNITS];
    // The reads of each unit since its last write are a chain: each names the one before it.
    let mut last_reads: [Option<u32>; UNITS] = [None; UNITS];
    let mut all_reads: Vec<(u32, Option<u32>)> = Vec::with_capacity(3 * steps.len());
    for step in steps {
        let node = graph.add_node(step.class, step.ordering);
        reads(&step.instruction, |register, read: Read| {
            for unit in units(register) {
                if let Some(writer) = writers[unit] {
                    let latency =
                        estimates.latency(graph.classes[writer], register.file, step.class, read);
                    graph.depend(writer, latency);
                }
                let previous = last_reads[unit].replace(all_reads.len() as u32);
                all_reads.push((node as u32, previous));
            }
        });
        step.instruction.writes().flat_map(units).for_each(|unit| {
            let chain =
                std::iter::successors(last_reads[unit].take(), |&read| all_reads[read as usize].1);
            let readers = chain.map(|read| all_reads[read as usize].0 as Node);
            let earlier = readers.chain(writers[unit].replace(node));
            earlier.filter(|&other| other != node).for_each(|other| graph.follow(other));
        });
    }
    graph
}
