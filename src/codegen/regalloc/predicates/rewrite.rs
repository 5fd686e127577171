//! Writes regalloc2's answer into the function: its registers, and instructions for its moves.

use regalloc2::{self as allocator, Allocation, Edit, InstOrEdit, Output, RegClass};
use rustc_hash::FxHashMap;
use warpsmith_isa::{Modifier, Opcode};

use super::{source_of, view::View};
use crate::ir::{
    Build, Builder, Function, Inst, Op, Operand, Type, lut,
    ssa::{Variable, Variables},
};

pub fn apply(function: &mut Function, view: &View, output: &Output) {
    let mut rewriter = Rewriter {
        builder: Builder::new(function),
        variables: Variables::default(),
        slots: FxHashMap::default(),
    };
    for (place, block) in rewriter.builder.function.order.clone().into_iter().enumerate() {
        let mut insts = rewriter.builder.open(block).into_iter();
        let mut edits = Vec::new();
        for step in output.block_insts_and_edits(view, allocator::Block::new(place)) {
            match step {
                InstOrEdit::Edit(&Edit::Move { from, to }) => edits.push((from, to)),
                InstOrEdit::Inst(seen) => {
                    let inst = view.insts[seen.index()];
                    for other in insts.by_ref().take_while(|&other| other != inst) {
                        rewriter.keep(other);
                    }
                    rewriter.builder.span = rewriter.builder.function[inst].span;
                    for (from, to) in edits.drain(..) {
                        rewriter.emit_move(from, to);
                    }
                    view.rename(rewriter.builder.function, inst, output.inst_allocs(seen));
                    rewriter.keep(inst);
                }
            }
        }
    }
    if !rewriter.slots.is_empty() {
        rewriter.variables.finish(function);
    }
}

struct Rewriter<'f> {
    builder: Builder<'f>,
    variables: Variables,
    slots: FxHashMap<(Allocation, RegClass), Variable>,
}

impl Rewriter<'_> {
    fn keep(&mut self, inst: Inst) {
        let function = &*self.builder.function;
        if function[inst].op != Op::Phi || function.result(inst).ty != Type::Predicate {
            self.builder.keep(inst);
        }
    }

    fn emit_move(&mut self, from: Allocation, to: Allocation) {
        let class =
            from.as_reg().or(to.as_reg()).expect("regalloc2 moves through a register").class();
        let is_uniform = class != RegClass::Int;
        let pick = |vector, uniform| if is_uniform { uniform } else { vector };
        let source =
            from.as_reg().map(|register| Operand::new(source_of(register), Type::Predicate));
        let (block, builder) = (self.builder.block, &mut self.builder);
        let result = match (source, to.is_reg()) {
            (Some(source), true) => builder.test(
                pick(Opcode::PLOP3, Opcode::UPLOP3),
                &[],
                &[source, Operand::TRUE, Operand::TRUE, Operand::literal(lut::A)],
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
        let data = &mut builder.function[result.value().expect("a move gives a value")];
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
