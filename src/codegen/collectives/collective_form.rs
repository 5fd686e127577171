//! The collective form, in which lanes synchronize although they wait at different instructions,
//! and the test that avoids it.

use std::ops::Range;

use warpsmith_isa::{Feature, Modifier, Modifiers, Opcode, Target};

use super::{WHOLE_WARP, fields};
use crate::{
    codegen::retarget::RETURN_ADDRESS,
    ir::{
        Block, Build, Builder, Function, Inst, Machine, Op, Operand, Operands, Results, Role,
        Traits, Type, Value, cfg, lut,
    },
};

/// One instruction runs for all the lanes that synchronize, so all of its kind use the same
/// registers. These are the first general and predicate ones, for sources and for results.
const FIRST_SOURCES: [u8; 2] = [4, 0];
const FIRST_RESULTS: [u8; 2] = [8, 1];
/// Hardware looks for the masks of waiting lanes in the register that the arriving ones name, so
/// every kind has its mask in this one.
const MASK_REGISTER: u8 = 7;
const COPY: Operand = Operand::literal(lut::A);
const BOTH: Operand = Operand::literal(lut::A & lut::B);
const WITHOUT: Operand = Operand::literal(lut::A & !lut::B);

/// The two copies of a stretch of instructions.
pub struct Paths {
    pub together: Block,
    /// The lanes that take that path.
    pub present: Operand,
    pub diverged: Block,
}

/// A run of instructions in a block, of which those that name lanes have the same mask.
pub struct Stretch {
    pub range: Range<usize>,
    pub mask: Operand,
    /// Whether lanes that run it together may have different masks.
    pub has_groups: bool,
}

/// Sends the lanes to a cold copy of the stretch unless all those of their masks are here. Its
/// results are added to `copied`, and need their SSA form repaired.
pub fn add_test(
    function: &mut Function,
    block: Block,
    Stretch { range, mask, has_groups }: Stretch,
    copied: &mut Vec<Value>,
) -> Paths {
    let rest = cfg::split_block(function, block, range.end);
    let together = cfg::split_block(function, block, range.start);
    let diverged = function.add_block(u32::MAX);
    function[diverged].is_cold = true;
    for inst in function.body(together).to_vec() {
        copied.extend(&function[inst].results);
        let copy = function.insts.push(function[inst].clone());
        function[diverged].insts.push(copy);
    }
    let span = function[function.terminator(block)].span;
    function.add_jump(diverged, rest, span);
    function.add_edge(block, diverged);
    function[block].successors.reverse();
    function[block].insts.pop();
    let mut builder = Builder::new(function);
    (builder.block, builder.span) = (block, span);
    if mask == WHOLE_WARP {
        builder.emit(Op::BranchIfDiverged, &[], &[]);
        return Paths { together, present: WHOLE_WARP, diverged };
    }
    let present = builder.word(Opcode::VOTE, &[Modifier::ANY], &[Operand::TRUE]);
    // A lane that is here with another mask is on another trip, and is still to be waited for.
    let partners =
        if has_groups { builder.word(Opcode::MATCH, &[Modifier::ANY], &[mask]) } else { present };
    let absent = builder.emit(
        Op::machine(Opcode::LOP3, &[]),
        &[Type::Word, Type::Predicate],
        &[mask, partners, Operand::ZERO, WITHOUT],
    );
    let lacks_any = builder.test(Opcode::VOTE, &[Modifier::ANY], &absent[1..]);
    builder.emit(Op::Branch, &[], &[lacks_any]);
    Paths { together, present, diverged }
}

/// Replaces the instruction by its collective form. Lanes that synchronize run the code of only one
/// of them, so that must depend on nothing but the kind of the PTX instruction.
pub fn make_collective(builder: &mut Builder, inst: Inst, mask: Operand, target: &Target) {
    let machine = builder.function[inst].machine().expect("only machine instructions have members");
    let operands = builder.function[inst].operands.clone();
    let emit = |builder: &mut Builder, machine, types: &[Type], operands: &[Operand]| {
        collective(builder, machine, types, operands, mask, target)
    };
    let word_and_predicate = [Type::Word, Type::Predicate];
    let results = match machine.opcode {
        Opcode::VOTE => {
            let ballot = Machine::new(Opcode::VOTE, Modifiers::new(&[Modifier::ANY]));
            let any =
                |builder: &mut Builder, vote| emit(builder, ballot, &word_and_predicate, &[vote]);
            let (yes, no) = (operands[0], operands[0].inverted());
            let mut results = any(builder, if machine.has(Modifier::ALL) { no } else { yes });
            if machine.has(Modifier::EQ) {
                let sources = [results[1], any(builder, no)[1], Operand::TRUE, BOTH];
                results[1] = builder.test(Opcode::PLOP3, &[], &sources);
            }
            results[1] = results[1].inverted_if(!machine.has(Modifier::ANY));
            results
        }
        // Another of its kind may want the predicate that this one does without.
        Opcode::SHFL => emit(builder, machine, &word_and_predicate, &operands),
        _ => {
            let results = builder.function[inst].results.iter();
            let types = Vec::from_iter(results.map(|&result| builder.function[result].ty));
            emit(builder, machine, &types, &operands)
        }
    };
    builder.replace(inst, &results);
}

/// One instruction with its mask as a last source, and with copies through fixed registers.
fn collective(
    builder: &mut Builder,
    machine: Machine,
    types: &[Type],
    operands: &[Operand],
    mask: Operand,
    target: &Target,
) -> Results {
    let mut operands = Operands::from_slice(operands);
    if machine.opcode == Opcode::BAR {
        let number = operands.remove(0);
        operands[0] = fields::pack_barrier(builder, number, operands[0]);
    }
    let mut next = FIRST_SOURCES;
    for operand in &mut operands {
        *operand = copy(builder, operand.plain()).with_role(operand.role);
        fix(builder.function, *operand, &mut next);
    }
    // A cluster's barrier reads no general register, and is always for the whole warp.
    if !machine.opcode.row().is_uniform {
        let mask = copy(builder, mask);
        fix(builder.function, mask, &mut [MASK_REGISTER, 0]);
        operands.push(mask);
    }
    if !target.has(Feature::COLLECTIVE_FORM) {
        let mut next = [RETURN_ADDRESS.index, 0];
        for word in [(); 2].map(|()| copy(builder, Operand::ZERO)) {
            fix(builder.function, word, &mut next);
            operands.push(word.with_role(Role::Implicit));
        }
    }
    if machine.opcode == Opcode::BAR {
        operands.insert(0, operands[0]);
    }
    let results = builder.emit(machine.with_traits(Traits::COLLECTIVE).into(), types, &operands);
    let mut next = FIRST_RESULTS;
    results.iter().for_each(|&result| fix(builder.function, result, &mut next));
    results.iter().map(|&result| copy(builder, result)).collect()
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
