//! The control-flow graph of machine code, for Graphviz.

use std::fmt::{self, Display};

use warpsmith_cubin::Kernel;
use warpsmith_isa::{INSTRUCTION_SIZE, Instruction, Opcode};

use crate::hazard::Graph;

/// A longer block is shown by its two ends.
const MAX_LINES: usize = 40;

/// One `digraph`. Edges that go back are bold, and calls are dashed.
pub fn control_flow_graph(kernel: &Kernel, code: &[Instruction]) -> impl Display {
    let quoted = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
    fmt::from_fn(move |out| {
        writeln!(out, "digraph \"{}\" {{", quoted(&kernel.name))?;
        writeln!(out, "  node [shape=box, fontname=\"monospace\", fontsize=10];")?;
        let blocks = Graph::new(kernel, code).blocks;
        let (mut is_reached, mut pending) = (vec![false; blocks.len()], vec![0]);
        while let Some(index) = pending.pop() {
            let Some(block) = blocks.get(index).filter(|_| !is_reached[index]) else { continue };
            is_reached[index] = true;
            write!(out, "  b{index} [label=\"")?;
            let hidden = block.instructions.len().saturating_sub(MAX_LINES);
            for (line, at) in block.instructions.clone().enumerate() {
                if !(MAX_LINES / 2..MAX_LINES / 2 + hidden).contains(&line) {
                    let address = at as u32 * INSTRUCTION_SIZE;
                    write!(out, "{address:04x}  {}\\l", quoted(&code[at].to_string()))?;
                } else if line == MAX_LINES / 2 {
                    write!(out, "      ... {hidden} more\\l")?;
                }
            }
            writeln!(out, "\"];")?;
            let is_call = code[block.instructions.end - 1].opcode == Opcode::CALL;
            let returns = is_call && index + 1 < blocks.len() && block.successors.is_empty();
            let onward = block.successors.iter().copied().chain(returns.then_some(index + 1));
            let edges = onward.map(|next| (next, if next <= index { " [style=bold]" } else { "" }));
            for (next, style) in
                edges.chain(block.callees.iter().map(|&it| (it, " [style=dashed]")))
            {
                writeln!(out, "  b{index} -> b{next}{style};")?;
                pending.push(next);
            }
        }
        writeln!(out, "}}")
    })
}
