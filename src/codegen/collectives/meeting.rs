//! The collective form, in which lanes meet although they wait at different instructions, and the
//! test that avoids it.

use std::ops::Range;

use super::{WHOLE_WARP, fields};
use crate::{
    codegen::retarget::RETURN_ADDRESS,
    ir::{Block, Build, Builder, Function, Inst, Op, Operand, Role, Traits, Type, Value, cfg},
    sass::{Modifier, Opcode},
    target::Target,
};

/// One instruction runs for all the lanes that meet, so all of its kind use the same registers.
/// These are the first general and predicate ones, for sources and for results.
const FIRST_SOURCES: [u8; 2] = [4, 0];
const FIRST_RESULTS: [u8; 2] = [8, 1];
/// The lookup tables of `a` and of `a & !b`.
const COPY: Operand = Operand::literal(0xf0);
const WITHOUT: Operand = Operand::literal(0x30);

/// The two copies of a stretch of instructions.
pub struct Paths {
    pub together: Block,
    /// The lanes that take that path.
    pub present: Operand,
    pub apart: Block,
}

/// Sends the lanes to a cold copy of the block's `stretch` unless all those of their masks are
/// here. Its results are added to `copied`, and need their SSA form repaired.
pub fn add_test(
    function: &mut Function,
    block: Block,
    stretch: Range<usize>,
    mask: Operand,
    copied: &mut Vec<Value>,
) -> Paths {
    let rest = cfg::split_block(function, block, stretch.end);
    let together = cfg::split_block(function, block, stretch.start);
    let apart = function.add_block(u32::MAX);
    function[apart].is_cold = true;
    for inst in function.body(together).to_vec() {
        copied.extend(&function[inst].results);
        let copy = function.insts.push(function[inst].clone());
        function[apart].insts.push(copy);
    }
    let span = function[function.terminator(block)].span;
    function.add_jump(apart, rest, span);
    function.add_edge(block, apart);
    function[block].successors.reverse();
    function[block].insts.pop();
    let mut builder = Builder::new(function);
    (builder.block, builder.span) = (block, span);
    if mask == WHOLE_WARP {
        builder.emit(Op::BranchIfDiverged, &[], &[]);
        return Paths { together, present: WHOLE_WARP, apart };
    }
    let present = builder.word(Opcode::VOTE, &[Modifier::ANY], &[Operand::TRUE]);
    let absent = builder.emit(
        Op::machine(Opcode::LOP3, &[]),
        &[Type::Word, Type::Predicate],
        &[mask, present, Operand::ZERO, WITHOUT],
    );
    let lacks_any = builder.test(Opcode::VOTE, &[Modifier::ANY], &absent[1..]);
    builder.emit(Op::Branch, &[], &[lacks_any]);
    Paths { together, present, apart }
}

/// Gives the instruction its mask as a last source, and copies everything through fixed registers.
pub fn make_collective(builder: &mut Builder, inst: Inst, mask: Operand, target: &Target) {
    let machine = builder.function[inst].machine().expect("only machine instructions have members");
    let mut operands = builder.function[inst].operands.clone();
    if machine.opcode == Opcode::BAR {
        operands[1] = fields::pack_barrier(builder, operands[0], operands[1]);
        operands.remove(0);
    }
    operands.push(mask);
    let mut next = FIRST_SOURCES;
    for operand in &mut operands {
        *operand = copy(builder, operand.plain()).with_role(operand.role);
        fix(builder.function, *operand, &mut next);
    }
    if !target.is_hopper() {
        let mut next = [RETURN_ADDRESS.index, 0];
        for word in [(); 2].map(|()| copy(builder, Operand::ZERO)) {
            fix(builder.function, word, &mut next);
            operands.push(word.with_role(Role::Implicit));
        }
    }
    let types: Vec<Type> = match machine.opcode {
        // Another of its kind may want the predicate that this one does without.
        Opcode::SHFL => vec![Type::Word, Type::Predicate],
        _ => builder.function[inst].results.iter().map(|&one| builder.function[one].ty).collect(),
    };
    if machine.opcode == Opcode::BAR {
        operands.insert(0, operands[0]);
    }
    let results = builder.emit(machine.with_traits(Traits::COLLECTIVE).into(), &types, &operands);
    let mut next = FIRST_RESULTS;
    results.iter().for_each(|&result| fix(builder.function, result, &mut next));
    let copies: Vec<Operand> = results.iter().map(|&result| copy(builder, result)).collect();
    builder.replace(inst, &copies);
}

fn copy(builder: &mut Builder, source: Operand) -> Operand {
    match source.ty {
        Type::Predicate => {
            builder.test(Opcode::PLOP3, &[], &[source, Operand::TRUE, Operand::TRUE, COPY])
        }
        _ => builder.word(Opcode::MOV, &[], &[source]),
    }
}

fn fix(function: &mut Function, operand: Operand, next: &mut [u8; 2]) {
    let counter = &mut next[usize::from(operand.ty == Type::Predicate)];
    function[operand.value().expect("a copy gives a value")].fixed = Some(*counter);
    *counter += 1;
}
