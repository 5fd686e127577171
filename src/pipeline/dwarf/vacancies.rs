//! Finds where the home of a register holds nothing yet.
//!
//! A list of locations follows the order of the code and not its branches, so it may name a register
//! on a path that never writes it. A home counts as vacant where some path has not stored to it and
//! no load is to come.

use std::{collections::BTreeSet, ops::Range};

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use warpsmith_isa::{INSTRUCTION_SIZE, Opcode, Operand, Register, RegisterFile};

use crate::{
    codegen::{Code, Step},
    ir::STACK_POINTER,
};

/// Homes go by their indices, and code by its offsets in the function.
pub struct Vacancies {
    blocks: Vec<BlockFacts>,
}

struct BlockFacts {
    code: Range<u32>,
    /// On entry.
    vacant: FixedBitSet,
    /// The offset after the first store to each home.
    filled_at: FxHashMap<usize, u32>,
}

impl Vacancies {
    /// `homes` has the index of each by its offset in the frame.
    pub fn new(code: &Code, homes: &FxHashMap<u32, usize>) -> Self {
        let none = FixedBitSet::with_capacity(homes.len());
        let (mut blocks, mut live, mut end) = (Vec::new(), Vec::new(), 0);
        let mut predecessors = vec![Vec::new(); code.blocks.len()];
        for (index, block) in code.blocks.iter().enumerate() {
            let (start, mut filled_at, mut loaded) = (end, FxHashMap::default(), none.clone());
            for step in &block.steps {
                end += INSTRUCTION_SIZE;
                match frame_offset(step).and_then(|offset| homes.get(&offset)) {
                    Some(&home) if step.instruction.opcode == Opcode::STL => {
                        filled_at.entry(home).or_insert(end);
                    }
                    Some(home) if !filled_at.contains_key(home) => loaded.insert(*home),
                    _ => {}
                }
            }
            blocks.push(BlockFacts { code: start..end, vacant: none.clone(), filled_at });
            live.push(loaded);
            block.successors.iter().for_each(|&next| predecessors[next].push(index));
        }
        // What goes through a block that does not store it.
        let passing = |block: &BlockFacts, set: &FixedBitSet| {
            let mut set = set.clone();
            block.filled_at.keys().for_each(|&home| set.remove(home));
            set
        };
        let grow = |set: &mut FixedBitSet, more: &FixedBitSet| {
            let is_new = !more.is_subset(set);
            set.union_with(more);
            is_new
        };

        blocks[0].vacant.insert_range(..);
        let mut waiting = BTreeSet::from([0]);
        while let Some(index) = waiting.pop_first() {
            let leaving = passing(&blocks[index], &blocks[index].vacant);
            let successors = code.blocks[index].successors.iter();
            waiting.extend(successors.filter(|&&next| grow(&mut blocks[next].vacant, &leaving)));
        }
        waiting.extend(0..blocks.len());
        while let Some(index) = waiting.pop_last() {
            for &before in &predecessors[index] {
                let entering = passing(&blocks[before], &live[index]);
                waiting.extend(grow(&mut live[before], &entering).then_some(before));
            }
        }
        blocks.iter_mut().zip(&live).for_each(|(block, live)| block.vacant.difference_with(live));
        Self { blocks }
    }

    /// The parts of `code` in which none of the `homes` is vacant.
    pub fn filled_parts(&self, code: Range<u32>, homes: &[usize]) -> Vec<Range<u32>> {
        let first = self.blocks.partition_point(|block| block.code.end <= code.start);
        let mut parts = Vec::<Range<u32>>::new();
        for block in self.blocks[first..].iter().take_while(|block| block.code.start < code.end) {
            let vacant = homes.iter().filter(|&&home| block.vacant[home]);
            let filled = vacant.map(|home| *block.filled_at.get(home).unwrap_or(&block.code.end));
            let part = filled.fold(block.code.start.max(code.start), u32::max)
                ..block.code.end.min(code.end);
            match parts.last_mut() {
                _ if part.is_empty() => {}
                Some(last) if last.end == part.start => last.end = part.end,
                _ => parts.push(part),
            }
        }
        parts
    }
}

fn frame_offset(step: &Step) -> Option<u32> {
    let stack = Register::new(RegisterFile::General, STACK_POINTER);
    match (step.instruction.opcode, step.instruction.sources.first()?) {
        (Opcode::LDL | Opcode::STL, Operand::Address(it)) if it.base == stack => {
            Some(it.offset as u32)
        }
        _ => None,
    }
}
