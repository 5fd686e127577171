//! Makes the lanes that an instruction names arrive before it runs.
//!
//! Where the warp is converged they have. Elsewhere `WARPSYNC` gathers the lanes that come to the
//! same instruction. Lanes may also meet at different instructions of one kind, and that takes the
//! collective form, in which all those instructions use the same registers. It is slow, so a
//! whole-warp operation first tests whether the warp happens to be together.

use rustc_hash::FxHashMap;

use crate::{
    ir::{
        Block, Build, Builder, Function, Inst, Machine, Op, Operand, Role, Traits, Type, Value,
        cfg, ssa,
    },
    sass::{Modifier, Opcode},
};

const WHOLE_WARP: Operand = Operand::word(u32::MAX);
/// The first of the registers that collective forms use, clear of the stack pointer.
const FIRST_FIXED: u8 = 4;

pub fn synchronize_collectives(function: &mut Function) {
    realign(function);
    let mut counts = FxHashMap::<Op, u32>::default();
    for (block, inst) in function.layout() {
        if !function[block].is_converged && members(function, inst).is_some() {
            *counts.entry(function[inst].op).or_default() += 1;
        }
    }
    let has_rival = |function: &Function, inst: Inst| {
        members(function, inst).is_some()
            && function[inst].opcode() != Some(Opcode::WARPSYNC)
            && counts.get(&function[inst].op).is_some_and(|&count| count > 1)
    };
    let mut copied = Vec::new();
    for block in function.order.clone() {
        let is_tested =
            |&inst: &Inst| has_rival(function, inst) && members(function, inst) == Some(WHOLE_WARP);
        let insts = &function[block].insts;
        if let (false, Some(first), Some(last)) = (
            function[block].is_converged,
            insts.iter().position(is_tested),
            insts.iter().rposition(is_tested),
        ) {
            add_fast_path(function, block, first, last, &mut copied);
        }
    }
    cfg::reorder(function);
    if !copied.is_empty() {
        ssa::repair(function, copied);
    }
    function.rewrite(|builder, inst| {
        let Some(position) = builder.function[inst].position(Role::Members) else {
            return builder.keep(inst);
        };
        let needs_collective_form = has_rival(builder.function, inst);
        let mask = builder.function[inst].operands.remove(position).plain();
        let is_barrier = builder.function[inst].opcode() == Some(Opcode::WARPSYNC);
        match (builder.function[builder.block].is_converged, is_barrier) {
            // It still orders memory.
            (true, true) => builder.function[inst].op = Op::machine(Opcode::NOP, &[]),
            (true, false) => {}
            (false, true) => return gather(builder, mask),
            (false, false) if needs_collective_form => return make_collective(builder, inst, mask),
            (false, false) => gather(builder, mask),
        }
        builder.keep(inst);
    });
}

fn members(function: &Function, inst: Inst) -> Option<Operand> {
    function[inst].position(Role::Members).map(|position| function[inst].operands[position].plain())
}

fn gather(builder: &mut Builder, mask: Operand) {
    match mask {
        WHOLE_WARP => builder.effect(Opcode::WARPSYNC, &[Modifier::ALL], &[]),
        _ => builder.effect(Opcode::WARPSYNC, &[], &[mask]),
    }
}

/// Gathers the warp before the first instruction of a block that all of it must reach. The rest of
/// the block is then converged.
fn realign(function: &mut Function) {
    for block in function.order.clone() {
        let is_aligned = |&inst: &Inst| {
            function[inst].machine().is_some_and(|machine| machine.traits.contains(Traits::ALIGNED))
        };
        if let (false, Some(index)) =
            (function[block].is_converged, function[block].insts.iter().position(is_aligned))
        {
            let span = function[function[block].insts[index]].span;
            let rest = cfg::split_block(function, block, index);
            function[rest].is_converged = true;
            let wait = function.create(
                Op::machine(Opcode::WARPSYNC, &[Modifier::ALL]),
                &[],
                Default::default(),
                span,
            );
            function.append(block, [wait]);
        }
    }
    cfg::reorder(function);
}

/// Has a converged warp run instructions `first..=last` as they are, and any other a cold copy.
fn add_fast_path(
    function: &mut Function,
    block: Block,
    first: usize,
    last: usize,
    copied: &mut Vec<Value>,
) {
    let rest = cfg::split_block(function, block, last + 1);
    let fast = cfg::split_block(function, block, first);
    let slow = function.add_block(u32::MAX);
    function[slow].is_cold = true;
    for inst in function.body(fast).to_vec() {
        copied.extend(&function[inst].results);
        let copy = function.insts.push(function[inst].clone());
        function[slow].insts.push(copy);
        if members(function, inst) == Some(WHOLE_WARP)
            && function[inst].opcode() != Some(Opcode::WARPSYNC)
        {
            function[inst].operands.retain(|operand| operand.role != Role::Members);
        }
    }
    let test = function.terminator(block);
    function[test].op = Op::BranchIfDiverged;
    function.add_jump(slow, rest, function[test].span);
    function.add_edge(block, slow);
    function[block].successors.reverse();
}

/// Gives the instruction its mask as a last source, and copies everything through fixed registers.
fn make_collective(builder: &mut Builder, inst: Inst, mask: Operand) {
    let copy = |builder: &mut Builder, source: Operand| match source.ty {
        Type::Predicate => builder.test(
            Opcode::PLOP3,
            &[],
            &[source, Operand::TRUE, Operand::TRUE, Operand::literal(0xf0)],
        ),
        _ => builder.word(Opcode::MOV, &[], &[source]),
    };
    let mut next = [FIRST_FIXED, 0];
    let mut fix = |function: &mut Function, operand: Operand| {
        let counter = &mut next[usize::from(operand.ty == Type::Predicate)];
        function[operand.value().expect("a copy gives a value")].fixed = Some(*counter);
        *counter += 1;
    };
    let instruction = builder.function[inst].clone();
    let mut operands = instruction.operands;
    operands.push(mask);
    for operand in &mut operands {
        *operand = copy(builder, operand.plain()).with_role(operand.role);
        fix(builder.function, *operand);
    }
    let machine: Machine =
        builder.function[inst].machine().expect("only machine instructions have members");
    let types: Vec<Type> =
        instruction.results.iter().map(|&result| builder.function[result].ty).collect();
    let results = builder.emit(machine.with_traits(Traits::COLLECTIVE).into(), &types, &operands);
    results.iter().for_each(|&result| fix(builder.function, result));
    let copies: Vec<Operand> = results.iter().map(|&result| copy(builder, result)).collect();
    builder.replace(inst, &copies);
}
