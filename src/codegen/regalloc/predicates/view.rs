//! The instructions that touch predicates, as a function of regalloc2's.

use cranelift_entity::SecondaryMap;
use regalloc2::{self as allocator, Allocation, InstRange, PReg, PRegSet, RegClass, VReg};
use smallvec::SmallVec;
use warpsmith_isa::{Opcode, RegisterFile};

use super::source_of;
use crate::ir::{Block, Function, Inst, Op, Type, Value};

/// The function as regalloc2 sees it. Blocks are numbered by their places in the layout.
#[derive(Default)]
pub struct View {
    pub registers: SecondaryMap<Value, Option<VReg>>,
    pub register_count: usize,
    pub insts: Vec<Inst>,
    operands: Vec<SmallVec<[allocator::Operand; 3]>>,
    /// For each instruction that ends a block, whether that has successors.
    terminators: Vec<Option<bool>>,
    /// For each instruction, a bit for each predicate that it overwrites as a call.
    clobbers: Vec<u8>,
    blocks: Vec<ViewBlock>,
}

struct ViewBlock {
    insts: InstRange,
    successors: SmallVec<[allocator::Block; 2]>,
    predecessors: SmallVec<[allocator::Block; 2]>,
    parameters: Vec<VReg>,
    /// What it passes to its successor. A block with several passes nothing.
    arguments: Vec<VReg>,
}

impl View {
    pub fn new(function: &Function) -> Self {
        let mut view = Self { registers: function.value_map(None), ..Self::default() };
        let is_seen = |&inst: &Inst| {
            let instruction = &function[inst];
            instruction.operands.iter().any(|operand| operand.ty == Type::Predicate)
                || instruction.results.iter().any(|&result| function[result].ty == Type::Predicate)
                || instruction.op.is_terminator()
                || instruction.opcode() == Some(Opcode::CALL)
        };
        let seen = Vec::from_iter(function.layout().map(|(_, inst)| inst).filter(is_seen));
        view.number_predicates(function, &seen);
        let positions = function.positions();
        let mut seen = seen.into_iter().filter(|&inst| function[inst].op != Op::Phi);
        let numbers = |blocks: &[Block]| {
            blocks.iter().map(|&block| allocator::Block::new(positions[block] as usize)).collect()
        };
        for &block in &function.order {
            let first = allocator::Inst::new(view.insts.len());
            for inst in seen.by_ref() {
                view.add(function, inst);
                if inst == function.terminator(block) {
                    break;
                }
            }
            let register = |value: Option<Value>| view.registers[value?];
            let arguments = function[block]
                .successors
                .iter()
                .filter(|&&next| function.phi_count(next) > 0)
                .flat_map(|&next| {
                    let edge = function.edge_index(block, next);
                    function
                        .phis(next)
                        .iter()
                        .filter_map(move |&phi| register(function[phi].operands[edge].value()))
                });
            view.blocks.push(ViewBlock {
                insts: InstRange::new(first, allocator::Inst::new(view.insts.len())),
                successors: numbers(&function[block].successors),
                predecessors: numbers(&function[block].predecessors),
                parameters: function
                    .phis(block)
                    .iter()
                    .filter_map(|&phi| register(Some(function[phi].results[0])))
                    .collect(),
                arguments: arguments.collect(),
            });
        }
        view
    }

    /// Gives a virtual register to each predicate that is read, fixed or the result of a phi.
    fn number_predicates(&mut self, function: &Function, seen: &[Inst]) {
        for instruction in seen.iter().map(|&inst| &function[inst]) {
            let is_kept =
                |&result: &Value| instruction.op == Op::Phi || function[result].fixed.is_some();
            let kept =
                instruction.uses().chain(instruction.results.iter().copied().filter(is_kept));
            for value in kept.filter(|&value| function[value].ty == Type::Predicate) {
                self.registers[value].get_or_insert_with(|| {
                    self.register_count += 1;
                    VReg::new(
                        self.register_count - 1,
                        if function[value].is_uniform { RegClass::Float } else { RegClass::Int },
                    )
                });
            }
        }
    }

    fn add(&mut self, function: &Function, inst: Inst) {
        use allocator::Operand as Use;
        let instruction = &function[inst];
        let operand = |value: Value, is_definition| {
            let register = self.registers[value]?;
            let fixed =
                function[value].fixed.map(|index| PReg::new(index.into(), register.class()));
            Some(match (fixed, is_definition) {
                (Some(fixed), true) => Use::reg_fixed_def(register, fixed),
                (Some(fixed), false) => Use::reg_fixed_use(register, fixed),
                (None, true) => Use::reg_def(register),
                (None, false) => Use::reg_use(register),
            })
        };
        let definitions = instruction.results.iter().filter_map(|&result| operand(result, true));
        let operands: SmallVec<_> = instruction
            .uses()
            .filter_map(|value| operand(value, false))
            .chain(definitions)
            .collect();
        let clobbers = function.footprint(inst).map_or(0, |callee| callee.predicates);
        if !operands.is_empty() || instruction.op.is_terminator() || clobbers != 0 {
            self.clobbers.push(clobbers);
            self.insts.push(inst);
            self.operands.push(operands);
            self.terminators
                .push(instruction.op.is_terminator().then_some(instruction.op != Op::Exit));
        }
    }

    /// Writes the allocations, which are in the order that [`Self::add`] gave, into the
    /// instruction.
    pub fn rename(&self, function: &mut Function, inst: Inst, allocations: &[Allocation]) {
        let mut registers = allocations.iter().filter_map(|allocation| allocation.as_reg());
        let instruction = &mut function.insts[inst];
        let is_seen = |value: Value| self.registers[value].is_some();
        for (operand, register) in instruction
            .operands
            .iter_mut()
            .filter(|one| one.value().is_some_and(is_seen))
            .zip(registers.by_ref())
        {
            operand.source = source_of(register);
        }
        for (&result, register) in
            instruction.results.iter().filter(|&&result| is_seen(result)).zip(registers)
        {
            function.values[result].fixed = Some(register.hw_enc() as u8);
        }
    }
}

impl allocator::Function for View {
    fn num_insts(&self) -> usize {
        self.insts.len()
    }

    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn entry_block(&self) -> allocator::Block {
        allocator::Block::new(0)
    }

    fn block_insns(&self, block: allocator::Block) -> InstRange {
        self.blocks[block.index()].insts
    }

    fn block_succs(&self, block: allocator::Block) -> &[allocator::Block] {
        &self.blocks[block.index()].successors
    }

    fn block_preds(&self, block: allocator::Block) -> &[allocator::Block] {
        &self.blocks[block.index()].predecessors
    }

    fn block_params(&self, block: allocator::Block) -> &[VReg] {
        &self.blocks[block.index()].parameters
    }

    fn is_ret(&self, inst: allocator::Inst) -> bool {
        self.terminators[inst.index()] == Some(false)
    }

    fn is_branch(&self, inst: allocator::Inst) -> bool {
        self.terminators[inst.index()] == Some(true)
    }

    fn branch_blockparams(&self, block: allocator::Block, _: allocator::Inst, _: usize) -> &[VReg] {
        &self.blocks[block.index()].arguments
    }

    fn inst_operands(&self, inst: allocator::Inst) -> &[allocator::Operand] {
        &self.operands[inst.index()]
    }

    fn inst_clobbers(&self, inst: allocator::Inst) -> PRegSet {
        let indices = 0..usize::from(RegisterFile::Predicate.capacity());
        let clobbered = indices.filter(|index| self.clobbers[inst.index()] >> index & 1 != 0);
        clobbered.map(|index| PReg::new(index, RegClass::Int)).collect()
    }

    fn num_vregs(&self) -> usize {
        self.register_count
    }

    fn spillslot_size(&self, _: RegClass) -> usize {
        1
    }
}
