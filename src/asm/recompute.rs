//! Gives edited code new control words, with the assembler's own passes.

use warpsmith_analysis::hazard::Graph;
use warpsmith_isa::{Control, INSTRUCTION_SIZE, Instruction, Opcode, timing::Class};

use super::{
    TextError,
    layout::{Body, Line, Listing, address_of},
};
use crate::{
    Span,
    codegen::{self, Code, CodeBlock, Ordering, Pace, Step},
};

pub fn recompute(listing: &mut Listing) -> Result<(), TextError> {
    let known = |line: &Line| {
        let unknown = || TextError::new(line.number, "the timing of an unknown word is unknown");
        line.instruction().cloned().ok_or_else(unknown)
    };
    let instructions = listing.lines.iter().map(known).collect::<Result<Vec<_>, _>>()?;
    let mut code = code_of(&Graph::new(&listing.kernel, &instructions), &instructions);
    codegen::add_control_words(&mut code, Pace::Overlapped);

    // Long stalls have been spread over new `NOP`s, which have the span of their neighbour.
    let old = std::mem::take(&mut listing.lines);
    let mut starts = Vec::new();
    for step in code.blocks.into_iter().flat_map(|block| block.steps) {
        let index = step.span.start as usize;
        starts.resize(index + 1, address_of(listing.lines.len()));
        let is_new = step.instruction.opcode != instructions[index].opcode;
        let Line { number, origin, holds_address, .. } = old[index];
        listing.lines.push(Line {
            number,
            origin: origin.filter(|_| !is_new),
            holds_address: holds_address && !is_new,
            body: Body::Known(step.instruction),
        });
    }
    starts.push(address_of(listing.lines.len()));
    let moved =
        |address: u32| *starts.get((address / INSTRUCTION_SIZE) as usize).unwrap_or(&address);
    listing.lines.iter_mut().flat_map(Line::places_mut).for_each(|place| *place = moved(*place));
    listing.follow_moves(moved)
}

fn code_of(graph: &Graph, instructions: &[Instruction]) -> Code {
    let step = |index: usize| {
        let instruction =
            Instruction { control: Control::default(), ..instructions[index].clone() };
        let ordering =
            if drains(&instructions[index]) { Ordering::draining() } else { Ordering::default() };
        Step::new(instruction, ordering, Span { start: index as u32, end: index as u32 })
    };
    let blocks = graph.blocks.iter().enumerate().map(|(index, block)| {
        let is_call = instructions[block.instructions.end - 1].opcode == Opcode::CALL;
        let returns_to = Some(index + 1).filter(|&next| is_call && next < graph.blocks.len());
        CodeBlock {
            steps: block.instructions.clone().map(step).collect(),
            successors: block.successors.iter().copied().chain(returns_to).collect(),
            ..CodeBlock::default()
        }
    });
    Code { blocks: blocks.collect() }
}

/// Whether the instruction waits for everything: other lanes may go on from the edge of a collective,
/// and a wait that it has may be there to order memory, which registers do not show.
fn drains(instruction: &Instruction) -> bool {
    use Class::*;
    let orders = matches!(
        instruction.class(),
        CacheControl
            | Fence
            | ClusterFence
            | ClusterArrival
            | ClusterWait
            | BlockBarrier
            | Transaction
            | UniformTransaction
            | Bulk
            | TensorMemory
            | TensorAsync
            | TensorAllocation
            | Signal
            | Marker
    );
    instruction.is_collective_edge() || orders && instruction.control.wait_mask != 0
}
