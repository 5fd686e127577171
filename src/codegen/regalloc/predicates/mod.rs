//! Allocates the predicates: by one scan if that is enough, and otherwise with regalloc2.
//!
//! Afterwards a predicate operand names its register, and a predicate result is fixed to one, or
//! to none if it is never read. A spill slot becomes an ordinary word, or a bit of one.

mod scan;
mod view;

use regalloc2::{
    self as allocator, Allocation, Edit, Function as _, InstOrEdit, MachineEnv, PReg, PRegSet,
    RegClass, RegallocOptions,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpsmith_isa::{Modifier, Opcode, RegisterFile};

use self::view::View;
use super::{Ranges, spill};
use crate::{
    codegen::select::INPUTS,
    ir::{
        Build, Builder, Convention, Function, Inst, Op, Operand, Source, Type, Value,
        ssa::{Variable, Variables},
    },
    opt,
};

const PRIVATE_PREDICATES: usize = 2;
/// From so many slots on, saving registers is worth a second instruction for each spill.
const MIN_PACKED: usize = 5;

/// Says whether there were too many, so that instructions were added.
pub fn allocate_predicates(
    function: &mut Function,
    rematerializes: bool,
) -> Result<bool, allocator::RegAllocError> {
    let mut view = View::new(function);
    if view.register_count == 0 {
        return Ok(false);
    }
    // The callers of a private function avoid whatever it uses, so it keeps to the first few.
    let is_private = function.calls.convention == Convention::Private;
    if !is_private && let Some(registers) = scan::allocate(&view) {
        for (index, &inst) in view.insts.iter().enumerate() {
            let operands = view.inst_operands(allocator::Inst::new(index)).iter();
            let allocations = operands.map(|it| Allocation::reg(registers[it.vreg().vreg()]));
            view.rename(function, inst, &SmallVec::<[_; 4]>::from_iter(allocations));
        }
        return Ok(false);
    }
    let limit = RegisterFile::Predicate.capacity().into();
    let is_counted = |value: Value| {
        view.registers[value].is_some_and(|register| register.class() == RegClass::Int)
    };
    let is_crowded = rematerializes
        && view.register_count > limit as usize
        && Ranges::new(function, is_counted).pressure > limit;
    if is_crowded {
        spill::rematerialize_comparisons(function, limit);
        opt::remove_dead_code(function);
        view = View::new(function);
    }
    let end = RegisterFile::Predicate.capacity().into();
    let preferred = if is_private { PRIVATE_PREDICATES } else { end };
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
        packs: rematerializes && output.num_spillslots >= MIN_PACKED,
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
