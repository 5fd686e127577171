//! Scheduling after allocation, which hides the latency of the reloads and copies that it added.

use smallvec::SmallVec;

use super::{
    graph::{Graph, Node},
    list,
};
use crate::{
    codegen::code::{Code, CodeBlock, Step, UNITS, reads, units},
    sass::timing::{self, Read},
};

/// With `everywhere`, any block may have instructions that the first scheduling did not see.
pub fn schedule_code(code: &mut Code, everywhere: bool) {
    let is_due =
        |block: &&mut CodeBlock| (everywhere || block.is_disturbed) && block.steps.len() > 2;
    for block in code.blocks.iter_mut().filter(is_due) {
        let order = list::run(&graph(&block.steps), &mut ()).order;
        let mut steps: Vec<Option<Step>> = block.steps.drain(..).map(Some).collect();
        block.steps.extend(order.into_iter().filter_map(|node| steps[node].take()));
    }
}

fn graph(steps: &[Step]) -> Graph {
    let mut graph = Graph::default();
    let mut writers: [Option<Node>; UNITS] = [None; UNITS];
    let mut readers: Vec<SmallVec<[Node; 2]>> = vec![SmallVec::new(); UNITS];
    for step in steps {
        let node = graph.add_node(step.class, step.ordering);
        reads(&step.instruction, |register, read: Read| {
            for unit in units(register) {
                if let Some(writer) = writers[unit] {
                    let source = graph.classes[writer];
                    let fixed =
                        timing::read_after_write(source, register.file, 1, step.class, read);
                    graph.depend(
                        writer,
                        if source.has_fixed_latency() {
                            fixed.into()
                        } else {
                            source.typical_latency()
                        },
                    );
                }
                readers[unit].push(node);
            }
        });
        for unit in step.instruction.writes().flat_map(units) {
            let earlier = readers[unit].drain(..).chain(writers[unit].replace(node));
            earlier.filter(|&other| other != node).for_each(|other| graph.follow(other));
        }
    }
    graph
}
