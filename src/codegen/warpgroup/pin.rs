//! The `pin` pass: makes the fences and waits of `wgmma` name the values that they are about, which
//! PTX does not.
//!
//! A fence renames what the `wgmma`s after it read, so that any copy comes before it. A wait
//! defines again the accumulators that it retires, so that their readers come after it, and reads
//! the `A` fragments, so that they keep their registers until then.
//!
//! It needs selected code. It leaves those dependences in SSA form, the values in flight marked as
//! pinned, and more waits where those would not fit the registers. Without `flights`, there is a
//! wait after every `wgmma`.

use std::collections::BTreeSet;

use warpsmith_isa::{Modifier, Opcode, Register, RegisterFile};

use super::{
    Phase,
    flights::{Retired, flights_on_entry, held_positions},
    repair::Repair,
    room::make_room,
};
use crate::{
    ir::{
        Block, Build, Builder, Function, Inst, Liveness, Op, Operand, Role, Source, Type, Value,
        ssa,
    },
    opt,
};

/// Returns the waits that it had to add to stay within `limit` general registers.
pub fn pin_registers(function: &mut Function, limit: u32) -> Vec<Repair> {
    function.rewrite(complete_operands);
    opt::remove_dead_code(function);
    let repairs = make_room(function, limit);
    let (use_counts, homes) = (function.use_counts(), function.homes());
    for block in function.order.clone() {
        rename_at_fences(function, block, |value| {
            use_counts[value] == 1 && homes[value] == block.into()
        });
    }
    let mut redefined = Vec::new();
    for (wait, retired) in find_retirements(function) {
        let wait = &mut function.insts[wait];
        let operand = |value, role| Operand::new(Source::Value(value), Type::Word).with_role(role);
        for role in [Role::Implicit, Role::Tied] {
            let values = retired.iter().filter(|entry| entry.1 == role).map(|entry| entry.0);
            wait.operands.extend(values.clone().map(|value| operand(value, role)));
            wait.results.extend(values.filter(|_| role == Role::Tied));
        }
        redefined.extend(retired.into_iter().map(|entry| entry.0));
    }
    ssa::repair(function, redefined);
    mark_pinned(function);
    repairs
}

fn find_retirements(function: &Function) -> Vec<(Inst, Retired)> {
    let mut on_entry = flights_on_entry(function, &Liveness::new(function, |_| true));
    let step = |(block, inst)| (inst, on_entry[block].step(&function[inst]));
    function.layout().map(step).filter(|(_, retired)| !retired.is_empty()).collect()
}

/// Gives a `wgmma` the uniform predicate that it needs, now that constants are known.
fn complete_operands(builder: &mut Builder, inst: Inst) {
    let never = Operand::new(
        Source::Register(RegisterFile::UniformPredicate, Register::NULL),
        Type::Predicate,
    );
    let never = never.inverted().with_role(Role::Literal);
    let instruction = &mut builder.function[inst];
    let condition = instruction.operands.iter().position(|operand| operand.ty == Type::Predicate);
    match (Phase::of(instruction), condition) {
        (Some(Phase::Commit), _) => {
            let nothing =
                Operand::new(Source::Register(RegisterFile::Uniform, Register::NULL), Type::Word);
            instruction.operands.extend([nothing.with_role(Role::Literal), Operand::ZERO, never]);
        }
        (Some(Phase::Start), Some(position)) => match instruction.operands[position] {
            Operand::TRUE => {
                instruction.operands.remove(position);
            }
            Operand::FALSE => {
                instruction.operands.retain(|operand| operand.role != Role::Tied);
                instruction.operands[position] = never;
                let anything = Operand::undefined(Type::Word).with_role(Role::Tied);
                instruction.operands.extend(instruction.results.iter().map(|_| anything));
            }
            condition => {
                let vote = builder.test(Opcode::VOTEU, &[Modifier::ANY], &[condition]);
                builder.function[inst].operands[position] = builder.make_uniform(vote);
            }
        },
        _ => {}
    }
    builder.keep(inst);
}

/// Has each `wgmma` read, through the fence before it, the words that are there by then. That
/// keeps even the registers of an undefined addend clear from the fence on.
/// A value that `is_private` to one reader costs no copy to rename. Others are only read.
fn rename_at_fences(function: &mut Function, block: Block, is_private: impl Fn(Value) -> bool) {
    let (mut fence, mut newer) = (None, BTreeSet::<Value>::new());
    for inst in function.body(block).to_vec() {
        match (Phase::of(&function[inst]), fence) {
            (Some(Phase::Fence), _) => (fence, newer) = (Some(inst), BTreeSet::new()),
            (Some(Phase::Start), Some(fence)) => {
                let wgmma = &function[inst];
                let addend = wgmma.sources().len()..wgmma.operands.len();
                for position in Vec::from_iter(held_positions(wgmma).chain(addend)) {
                    let old = function[inst].operands[position];
                    match old.value() {
                        Some(value) if newer.contains(&value) => {}
                        Some(value) if old.role != Role::Tied && !is_private(value) => {
                            function[fence]
                                .operands
                                .insert(0, old.bare().with_role(Role::Implicit));
                        }
                        _ => {
                            let new = function.add_value(Type::Word);
                            function[new].definition = fence.into();
                            function[fence].results.push(new);
                            function[fence].operands.push(old.bare().with_role(Role::Tied));
                            function[inst].operands[position].source = Source::Value(new);
                        }
                    }
                }
            }
            (Some(Phase::Wait), _) => fence = None,
            _ => {}
        }
        if fence.is_some() {
            newer.extend(&function[inst].results);
        }
    }
}

/// Marks the values of each `wgmma`, and the phis and fences that pass them on.
fn mark_pinned(function: &mut Function) {
    let (mut pinned, mut renamings) = (Vec::new(), Vec::new());
    for instruction in function.layout().map(|(_, inst)| &function[inst]) {
        let values = instruction.operands.iter().map(|operand| operand.value());
        match Phase::of(instruction) {
            Some(Phase::Start) => {
                pinned.extend(&instruction.results);
                pinned.extend(
                    held_positions(instruction).filter_map(|at| instruction.operands[at].value()),
                );
            }
            Some(Phase::Fence) => pinned.extend(&instruction.results),
            _ if instruction.op == Op::Phi => {
                renamings.extend(values.flatten().map(|old| (old, instruction.results[0])));
            }
            _ => {}
        }
    }
    renamings.sort_unstable();
    while let Some(value) = pinned.pop() {
        if !std::mem::replace(&mut function[value].is_pinned, true) {
            let first = renamings.partition_point(|renaming| renaming.0 < value);
            let own = renamings[first..].iter().take_while(|renaming| renaming.0 == value);
            pinned.extend(own.map(|renaming| renaming.1));
        }
    }
}
