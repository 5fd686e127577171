//! Allocates the predicates with regalloc2, which sees only the instructions that touch them.
//!
//! Afterwards a predicate operand names its register, and a predicate result is fixed to one, or
//! to none if it is never read. A spill slot becomes an ordinary word, or a bit of one.

use cranelift_entity::SecondaryMap;
use regalloc2::{
    self as allocator, Allocation, Edit, InstOrEdit, InstRange, MachineEnv, PReg, PRegSet,
    RegClass, RegallocOptions, VReg,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Ranges, spill};
use crate::{
    codegen::select::INPUTS,
    ir::{
        Block, Build, Builder, Convention, Function, Inst, Op, Operand, Source, Type, Value,
        ssa::{Variable, Variables},
    },
    opt,
    sass::{Modifier, Opcode, RegisterFile},
};

const PRIVATE_PREDICATES: usize = 2;
/// From so many slots on, saving registers is worth a second instruction for each spill.
const MIN_PACKED: usize = 5;

/// Says whether there were too many, so that instructions were added.
pub fn allocate_predicates(
    function: &mut Function,
    repeats: bool,
) -> Result<bool, allocator::RegAllocError> {
    let mut view = View::new(function);
    if view.register_count == 0 {
        return Ok(false);
    }
    let limit = RegisterFile::Predicate.null_index().into();
    let is_counted = |value: Value| {
        view.registers[value].is_some_and(|register| register.class() == RegClass::Int)
    };
    let is_crowded = repeats
        && view.register_count > limit as usize
        && Ranges::new(function, is_counted).pressure > limit;
    if is_crowded {
        spill::repeat_comparisons(function, limit);
        opt::remove_dead_code(function);
        view = View::new(function);
    }
    // The callers of a private function avoid whatever it uses, so it keeps to the first few.
    let end = RegisterFile::Predicate.null_index().into();
    let preferred =
        if function.calls.convention == Convention::Private { PRIVATE_PREDICATES } else { end };
    let registers = |indices: std::ops::Range<usize>| {
        let of = |class| indices.clone().map(|index| PReg::new(index, class)).collect();
        [of(RegClass::Int), of(RegClass::Float), PRegSet::empty()]
    };
    let environment = MachineEnv {
        preferred_regs_by_class: registers(0..preferred),
        non_preferred_regs_by_class: registers(preferred..end),
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    };
    let output = allocator::run(&view, &environment, &RegallocOptions::default())?;
    let mut rewriter = Rewriter {
        builder: Builder::new(function),
        variables: Variables::default(),
        slots: FxHashMap::default(),
        packs: repeats && output.num_spillslots >= MIN_PACKED,
        bits: FxHashMap::default(),
        newest_word: None,
    };
    for (place, block) in rewriter.builder.function.order.clone().into_iter().enumerate() {
        let mut insts = rewriter.builder.open(block).into_iter();
        let mut edits = Vec::new();
        for step in output.block_insts_and_edits(&view, allocator::Block::new(place)) {
            match step {
                InstOrEdit::Edit(&Edit::Move { from, to }) => edits.push((from, to)),
                InstOrEdit::Inst(seen) => {
                    let inst = view.insts[seen.index()];
                    insts
                        .by_ref()
                        .take_while(|&other| other != inst)
                        .for_each(|other| rewriter.keep(other));
                    rewriter.builder.span = rewriter.builder.function[inst].span;
                    edits.drain(..).for_each(|(from, to)| rewriter.transfer(from, to));
                    view.rename(rewriter.builder.function, inst, output.inst_allocs(seen));
                    rewriter.keep(inst);
                }
            }
        }
    }
    if !rewriter.slots.is_empty() || !rewriter.bits.is_empty() {
        rewriter.variables.finish(function);
    }
    Ok(is_crowded)
}

fn file_of(register: PReg) -> RegisterFile {
    if register.class() == RegClass::Int {
        RegisterFile::Predicate
    } else {
        RegisterFile::UniformPredicate
    }
}

fn source_of(register: PReg) -> Source {
    Source::Register(file_of(register), register.hw_enc() as u8)
}

struct Rewriter<'f> {
    builder: Builder<'f>,
    variables: Variables,
    slots: FxHashMap<(Allocation, RegClass), Variable>,
    /// Whether slots are bits of shared words, and for each such slot its word and its mask.
    packs: bool,
    bits: FxHashMap<Allocation, (Variable, u32)>,
    newest_word: Option<Variable>,
}

impl Rewriter<'_> {
    fn keep(&mut self, inst: Inst) {
        let function = &*self.builder.function;
        if function[inst].op != Op::Phi || function.result(inst).ty != Type::Predicate {
            self.builder.keep(inst);
        }
    }

    fn transfer_bit(&mut self, from: Allocation, to: Allocation) {
        let (variable, mask) = self.bit(if to.is_stack() { to } else { from });
        let (block, builder) = (self.builder.block, &mut self.builder);
        let word = self.variables.read(builder.function, block, variable);
        let mask = Operand::literal(mask);
        let [first, second, third] = INPUTS.map(u32::from);
        if let Some(register) = from.as_reg() {
            let source = Operand::new(source_of(register), Type::Predicate);
            let bit = builder.word(Opcode::SEL, &[], &[Operand::ZERO, mask, source.inverted()]);
            let table = Operand::literal(first & !second | third);
            let word = builder.word(Opcode::LOP3, &[], &[word, mask, bit, table]);
            self.variables.write(block, variable, word);
        } else {
            let table = Operand::literal(first & second);
            let test = builder.test(Opcode::LOP3, &[], &[word, mask, Operand::ZERO, table]);
            builder.function[test.value().expect("a test gives a value")].fixed =
                to.as_reg().map(|register| register.hw_enc() as u8);
        }
    }

    fn bit(&mut self, slot: Allocation) -> (Variable, u32) {
        let count = self.bits.len();
        if count.is_multiple_of(32) && !self.bits.contains_key(&slot) {
            self.newest_word = Some(self.variables.declare(Type::Word));
        }
        let word = self.newest_word.expect("the first slot declares a word");
        *self.bits.entry(slot).or_insert((word, 1 << (count % 32)))
    }

    fn transfer(&mut self, from: Allocation, to: Allocation) {
        let class =
            from.as_reg().or(to.as_reg()).expect("regalloc2 moves through a register").class();
        let is_uniform = class != RegClass::Int;
        if self.packs && !is_uniform && (from.is_stack() || to.is_stack()) {
            return self.transfer_bit(from, to);
        }
        let pick = |vector, uniform| if is_uniform { uniform } else { vector };
        let source =
            from.as_reg().map(|register| Operand::new(source_of(register), Type::Predicate));
        let (block, builder) = (self.builder.block, &mut self.builder);
        let result = match (source, to.is_reg()) {
            (Some(source), true) => builder.test(
                pick(Opcode::PLOP3, Opcode::UPLOP3),
                &[],
                &[source, Operand::TRUE, Operand::TRUE, Operand::literal(0xf0)],
            ),
            (Some(source), false) => builder.word(
                pick(Opcode::SEL, Opcode::USEL),
                &[],
                &[Operand::ZERO, Operand::literal(1), source.inverted()],
            ),
            (None, _) => {
                let slot = *self
                    .slots
                    .entry((from, class))
                    .or_insert_with(|| self.variables.declare_in(Type::Word, is_uniform));
                let word = self.variables.read(builder.function, block, slot);
                builder.test(
                    pick(Opcode::ISETP, Opcode::UISETP),
                    &[Modifier::NE, Modifier::AND],
                    &[word, Operand::ZERO],
                )
            }
        };
        let data = &mut builder.function[result.value().expect("a transfer gives a value")];
        (data.is_uniform, data.fixed) =
            (is_uniform, to.as_reg().map(|register| register.hw_enc() as u8));
        if to.is_stack() {
            let slot = *self
                .slots
                .entry((to, class))
                .or_insert_with(|| self.variables.declare_in(Type::Word, is_uniform));
            self.variables.write(block, slot, result);
        }
    }
}

/// The function as regalloc2 sees it. Blocks are numbered by their places in the layout.
#[derive(Default)]
struct View {
    registers: SecondaryMap<Value, Option<VReg>>,
    register_count: usize,
    insts: Vec<Inst>,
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
    fn new(function: &Function) -> Self {
        let mut view = Self { registers: function.value_map(None), ..Self::default() };
        let is_seen = |&inst: &Inst| {
            let instruction = &function[inst];
            instruction.operands.iter().any(|operand| operand.ty == Type::Predicate)
                || instruction.results.iter().any(|&result| function[result].ty == Type::Predicate)
                || instruction.op.is_terminator()
                || instruction.opcode() == Some(Opcode::CALL)
        };
        let seen = Vec::from_iter(function.layout().map(|(_, inst)| inst).filter(is_seen));
        for instruction in seen.iter().map(|&inst| &function[inst]) {
            let is_kept =
                |&result: &Value| instruction.op == Op::Phi || function[result].fixed.is_some();
            let kept =
                instruction.uses().chain(instruction.results.iter().copied().filter(is_kept));
            for value in kept.filter(|&value| function[value].ty == Type::Predicate) {
                view.registers[value].get_or_insert_with(|| {
                    view.register_count += 1;
                    VReg::new(
                        view.register_count - 1,
                        if function[value].is_uniform { RegClass::Float } else { RegClass::Int },
                    )
                });
            }
        }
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

    fn add(&mut self, function: &Function, inst: Inst) {
        use allocator::Operand as Use;
        let instruction = &function[inst];
        let operand = |value: Value, is_definition| {
            let register = self.registers[value]?;
            Some(
                match (
                    function[value].fixed.map(|index| PReg::new(index.into(), register.class())),
                    is_definition,
                ) {
                    (Some(fixed), true) => Use::reg_fixed_def(register, fixed),
                    (Some(fixed), false) => Use::reg_fixed_use(register, fixed),
                    (None, true) => Use::reg_def(register),
                    (None, false) => Use::reg_use(register),
                },
            )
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

    /// Writes the allocations, which are in the order that [`Self::add`] gave, into the instruction.
    fn rename(&self, function: &mut Function, inst: Inst, allocations: &[Allocation]) {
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
        let indices = 0..usize::from(RegisterFile::Predicate.null_index());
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
