//! What orders the instructions around `wgmma`s, besides their operands.

use rustc_hash::FxHashMap;
use warpsmith_isa::{Opcode, RegisterFile};

use super::graph::{Graph, Node};
use crate::{
    codegen::in_flight::Phase,
    ir::{Block, Function, Instruction, Value},
};

/// What a value is computed for.
#[derive(Clone, Copy)]
enum Purpose {
    Descriptor,
    Accumulator,
    Copy,
}

pub struct FlightOrder {
    purposes: FxHashMap<Value, Purpose>,
    /// With the cycles that it keeps the next one back.
    last_start: Option<(Node, u16)>,
    last_wait: Option<Node>,
}

impl FlightOrder {
    /// `None` for a block that has neither a `wgmma` nor a fence for one.
    pub fn of(function: &Function, block: Block) -> Option<Self> {
        let mut purposes = None;
        for instruction in function.body(block).iter().map(|&inst| &function[inst]) {
            let descriptors = match Phase::of(instruction) {
                Some(Phase::Start) => Phase::descriptor_positions(instruction),
                Some(Phase::Fence) => 0..0,
                _ => continue,
            };
            let purposes = purposes.get_or_insert_with(FxHashMap::default);
            for (words, purpose) in [
                (&instruction.operands[descriptors], Purpose::Descriptor),
                (instruction.tied(), Purpose::Accumulator),
            ] {
                purposes.extend(words.iter().filter_map(|word| Some((word.value()?, purpose))));
            }
        }
        let mut purposes = purposes?;
        let instructions = function.body(block).iter().map(|&inst| &function[inst]);
        for copy in instructions.filter(|it| it.opcode() == Some(Opcode::LDGSTS)) {
            let is_general = |&value: &Value| function[value].file() == Some(RegisterFile::General);
            purposes.extend(copy.uses().filter(is_general).map(|value| (value, Purpose::Copy)));
        }
        Some(Self { purposes, last_start: None, last_wait: None })
    }

    /// Adds the edges into the graph's latest node, which is `instruction`.
    pub fn order(&mut self, instruction: &Instruction, graph: &mut Graph) {
        let node = graph.len() - 1;
        let earlier = match instruction.results.iter().find_map(|result| self.purposes.get(result))
        {
            // One run of uniform registers serves one `wgmma` after another.
            Some(Purpose::Descriptor) => self.last_start.map(|(wgmma, _)| wgmma),
            // One word that comes early would claim a whole run while the last is still in use.
            Some(Purpose::Accumulator) => self.last_wait,
            // It waits until the last trip's copy has read its register, which no `wgmma` should.
            Some(Purpose::Copy) => self.last_start.map(|(wgmma, _)| wgmma),
            None => None,
        };
        if let Some(earlier) = earlier {
            graph.follow(earlier);
        }
        match Phase::of(instruction) {
            Some(Phase::Start) => {
                // Half of its time, so that what is placed after it never starves the tensor cores.
                let delay = instruction.results.len() as u16 / 2;
                if let Some((earlier, delay)) = self.last_start.replace((node, delay)) {
                    graph.depend(earlier, delay);
                }
            }
            Some(Phase::Wait) => self.last_wait = Some(node),
            _ => {}
        }
    }
}
