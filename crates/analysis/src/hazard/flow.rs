//! The control-flow graph of a kernel and the functions in its code.

use std::ops::Range;

use warpsmith_cubin::{Function, Kernel};
use warpsmith_isa::{
    INSTRUCTION_SIZE, Instruction, Modifier, Opcode, Operand, Register, RegisterFile,
};

/// An index into [`Graph::blocks`].
pub type BlockIndex = usize;

/// Instructions that run one after another, and where control goes then.
#[derive(Debug, Default)]
pub struct Block {
    pub instructions: Range<usize>,
    pub successors: Vec<BlockIndex>,
    pub callees: Vec<BlockIndex>,
    /// For a block that ends in a return: the blocks whose calls may lead to it.
    pub callers: Vec<BlockIndex>,
}

/// The blocks in the order of the code, so a call returns to the block after its own.
pub struct Graph {
    pub blocks: Vec<Block>,
}

/// Where control can go after one instruction.
#[derive(Default)]
pub struct Exits {
    pub falls_through: bool,
    /// The indices of instructions, which may lie outside the code.
    pub targets: Vec<usize>,
}

impl Exits {
    pub fn of(kernel: &Kernel, index: usize, instruction: &Instruction) -> Self {
        use Opcode::*;
        let has = |modifier| instruction.modifiers.contains(modifier);
        let mut offsets: Vec<u32> = Vec::new();
        let named = instruction.sources.iter().filter_map(|source| match source {
            Operand::Target(offset) => Some(*offset),
            _ => None,
        });
        let is_indirect = instruction.sources.iter().any(is_data_register);
        let leaves = match instruction.opcode {
            BRX | BRXU | JMX | JMXU => {
                let tables = kernel.indirect_branches.iter();
                let own = tables.filter(|(at, _)| (at / INSTRUCTION_SIZE) as usize == index);
                offsets.extend(own.flat_map(|(_, targets)| targets));
                true
            }
            BRA | JMP => {
                offsets.extend(named);
                !has(Modifier::DIV) && !has(Modifier::CONV)
            }
            CALL if is_foreign_call(instruction) => false,
            CALL if is_indirect => {
                let pointees = kernel.functions.iter().filter(|it| is_standard(kernel, it));
                offsets.extend(pointees.map(|function| function.offset));
                !offsets.is_empty()
            }
            CALL => {
                offsets.extend(named);
                true
            }
            EXIT | KILL | RET => true,
            BPT => has(Modifier::TRAP),
            _ => false,
        };
        Self {
            falls_through: !leaves || is_conditional(instruction),
            targets: offsets.iter().map(|offset| (offset / INSTRUCTION_SIZE) as usize).collect(),
        }
    }

    fn is_straight(&self) -> bool {
        self.falls_through && self.targets.is_empty()
    }
}

/// Whether it calls code that the kernel does not hold.
pub fn is_foreign_call(instruction: &Instruction) -> bool {
    instruction.opcode == Opcode::CALL && instruction.modifiers.contains(Modifier::ABS)
}

/// Whether a pointer may lead to the function. Those return through R20.
fn is_standard(kernel: &Kernel, function: &Function) -> bool {
    const LINK: u8 = 20;
    let addresses = (function.offset..function.offset.saturating_add(function.size))
        .step_by(INSTRUCTION_SIZE as usize);
    let within = addresses.take(kernel.code.len()).rev();
    let mut instructions = within.filter_map(|address| {
        let word = kernel.code.get((address / INSTRUCTION_SIZE) as usize)?;
        kernel.generation.decode(*word, address).ok()
    });
    let is_link = |run: Register| (run.file, run.index) == (RegisterFile::General, LINK);
    instructions.find(|it| it.opcode == Opcode::RET).is_none_or(|it| it.reads().any(is_link))
}

fn is_data_register(operand: &Operand) -> bool {
    matches!(operand, Operand::Register(register) if !register.file.is_predicate() && !register.is_null())
}

fn is_conditional(instruction: &Instruction) -> bool {
    let can_fail = |register: Register| {
        register.file.is_predicate() && register != Register::PT && register != Register::UPT
    };
    let mut sources = instruction.sources.iter();
    can_fail(instruction.guard)
        || sources
            .any(|source| matches!(source, &Operand::Register(register) if can_fail(register)))
}

impl Graph {
    /// Edges that lead outside the code are left out.
    pub fn new(kernel: &Kernel, code: &[Instruction]) -> Self {
        let exits: Vec<_> =
            code.iter().enumerate().map(|(index, one)| Exits::of(kernel, index, one)).collect();
        let mut starts = vec![0, code.len()];
        for (index, exits) in exits.iter().enumerate() {
            if !exits.is_straight() || code[index].opcode == Opcode::RET {
                starts.push(index + 1);
                starts.extend(exits.targets.iter().filter(|&&target| target < code.len()));
            }
        }
        starts.sort_unstable();
        starts.dedup();
        let block_at = |index: &usize| starts[..starts.len() - 1].binary_search(index).ok();

        let blocks = starts.windows(2).map(|bounds| {
            let (instructions, last) = (bounds[0]..bounds[1], bounds[1] - 1);
            let mut block = Block { instructions, ..Block::default() };
            let targets = exits[last].targets.iter().filter_map(block_at);
            match code[last].opcode {
                Opcode::CALL => block.callees.extend(targets),
                _ => block.successors.extend(targets),
            }
            block.successors.extend(block_at(&(last + 1)).filter(|_| exits[last].falls_through));
            block
        });
        let mut graph = Self { blocks: blocks.collect() };
        graph.link_returns(code);
        graph
    }

    fn link_returns(&mut self, code: &[Instruction]) {
        let mut callers = vec![Vec::new(); self.blocks.len()];
        for (caller, block) in self.blocks.iter().enumerate() {
            block.callees.iter().for_each(|&callee| callers[callee].push(caller));
        }
        let mut last_visitor = vec![None; self.blocks.len()];
        for (function, callers) in callers.iter().enumerate().filter(|(_, all)| !all.is_empty()) {
            let mut stack = vec![function];
            while let Some(index) = stack.pop() {
                let Some(block) = self.blocks.get_mut(index) else { continue };
                if last_visitor[index].replace(function) == Some(function) {
                    continue;
                }
                stack.extend(&block.successors);
                stack.extend((!block.callees.is_empty()).then_some(index + 1));
                if code[block.instructions.end - 1].opcode == Opcode::RET {
                    block.callers.extend(callers);
                }
            }
        }
    }
}
