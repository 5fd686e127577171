//! The `textures` pass: gives texture and surface instructions their final operands.
//!
//! It needs selected code in which each has its handle as its last source. It leaves each with the
//! sampler, index and component mask that it encodes, and without the components that nothing
//! reads. Hopper reads the handle from a uniform register, so a handle that may differ between
//! lanes gets a waterfall loop.

use warpsmith_isa::{Feature, Modifier, Opcode, Target, timing::Class};

use crate::ir::{
    Block, Build, Builder, Convergence, Function, Inst, Instruction, Op, Operand, Role, Type, cfg,
};

/// Which texture or surface is meant, counting from the handle's.
const INDEX: Operand = Operand::literal(0);
/// The most components that a texture fetch gives.
const COMPONENTS: usize = 4;

pub fn finish_textures(function: &mut Function, target: &Target) {
    let is_texture = |function: &Function, inst: Inst| {
        function[inst]
            .machine()
            .is_some_and(|one| Class::of(one.opcode, one.modifiers) == Class::Texture)
    };
    if !function.layout().any(|(_, inst)| is_texture(function, inst)) {
        return;
    }
    cfg::normalize_loops(function);
    let has_uniform_handles = target.has(Feature::UNIFORM_TEXTURE_HANDLES);
    let (convergence, use_counts) = (Convergence::new(function), function.use_counts());
    if has_uniform_handles {
        for block in function.order.clone() {
            for (index, inst) in function[block].insts.clone().into_iter().enumerate().rev() {
                if is_texture(function, inst)
                    && function[inst].operands[handle_position(function, inst)]
                        .value()
                        .is_some_and(|handle| !convergence.is_uniform_at(inst, handle))
                {
                    add_waterfall_loop(function, block, index, target);
                }
            }
        }
    }
    cfg::reorder(function);
    function.rewrite(|builder, inst| {
        if is_texture(builder.function, inst) {
            let results = &builder.function[inst].results;
            let used = results
                .iter()
                .take(COMPONENTS)
                .rev()
                .fold(0, |mask, &one| mask << 1 | u32::from(use_counts[one] > 0));
            // A handle in a general register is never read from the zero register.
            let position = handle_position(builder.function, inst);
            let handle = builder.function[inst].operands[position];
            if !has_uniform_handles && handle.is_zero() {
                builder.function[inst].operands[position] =
                    builder.word(Opcode::MOV, &[], &[handle]);
            }
            complete(builder, inst, used.max(1));
            if !has_uniform_handles {
                make_bindless(&mut builder.function[inst]);
            }
        }
        builder.keep(inst);
    });
}

fn handle_position(function: &Function, inst: Inst) -> usize {
    function[inst].sources().len() - 1
}

/// Puts a loop round an instruction. On each trip, the lanes that have the first lane's handle run
/// it and leave.
fn add_waterfall_loop(function: &mut Function, block: Block, index: usize, target: &Target) {
    let rest = cfg::split_block(function, block, index + 1);
    let body = cfg::split_block(function, block, index);
    let inst = function[body].insts[0];
    let position = handle_position(function, inst);
    let (handle, guard) = (function[inst].operands[position], function[inst].guard());
    let mut builder = Builder::new(function);
    builder.open(body);
    builder.span = builder.function[inst].span;
    let elected =
        target.has(Feature::ELECTED_BROADCASTS).then(|| builder.test(Opcode::ELECT, &[], &[]));
    let first = builder.word(Opcode::R2UR, &[], &[handle]);
    if let (Some(elected), Some(&copy)) = (elected, builder.function[body].insts.last()) {
        builder.function[copy].set_guard(elected);
    }
    let first = builder.make_uniform(first);
    let mut is_same = |also| {
        builder.test(
            Opcode::ISETP,
            &[Modifier::EQ, Modifier::U32, Modifier::AND],
            &[handle, first, also],
        )
    };
    let is_done = is_same(Operand::TRUE);
    let runs = guard.map_or(is_done, is_same);
    builder.function[inst].operands[position] = first;
    builder.function[inst].set_guard(runs);
    builder.keep(inst);
    builder.emit(Op::Branch, &[], &[is_done]);
    debug_assert_eq!(function[body].successors[..], [rest]);
    function.add_edge(body, body);
}

/// `used` has a bit for each of a texture's components that is wanted.
fn complete(builder: &mut Builder, inst: Inst, used: u32) {
    let position = handle_position(builder.function, inst);
    let coordinates = builder.function[inst].runs().next().map_or(0, <[_]>::len);
    // The coordinates cannot be read from the zero register.
    if builder.function[inst].operands[0].value().is_none() {
        let first = builder.function[inst].operands[0];
        builder.function[inst].operands[0] = builder.word(Opcode::MOV, &[], &[first]);
    }
    let function = &mut *builder.function;
    let (values, instruction) = (&function.values, &mut function.insts[inst]);
    if matches!(instruction.opcode(), Some(Opcode::SULD | Opcode::SUST | Opcode::SURED)) {
        instruction.operands.insert(position + 1, INDEX);
        instruction.operands[0].role = Role::Base;
        instruction.operands.insert(coordinates, Operand::ZERO.with_role(Role::Offset));
    } else {
        let sampler = Operand::ZERO.with_role(Role::Continued);
        instruction.operands.insert_many(position + 1, [sampler, INDEX, Operand::literal(used)]);
        let mut bits = (0..).map(|index| used >> index & 1 != 0);
        instruction
            .results
            .retain(|result| bits.next() == Some(true) || values[*result].ty == Type::Predicate);
    }
}

/// Before Hopper, each lane gives its own handle: a surface's last, and a texture's in a run.
fn make_bindless(instruction: &mut Instruction) {
    let Some(machine) = instruction.machine() else { return };
    instruction.op = machine.with(Modifier::BINDLESS).into();
    let (last, coordinates) =
        (instruction.sources().len() - 1, instruction.runs().next().map_or(0, <[_]>::len));
    let operands = &mut instruction.operands;
    let start = match machine.opcode {
        Opcode::SULD | Opcode::SUST | Opcode::SURED => {
            operands.remove(last);
            return;
        }
        Opcode::TXD | Opcode::TXQ => 0,
        _ => coordinates,
    };
    // The handle, the sampler and the index come before the mask, which is last.
    let handle = last - 3;
    operands.drain(handle + 1..last);
    operands[start..=handle].rotate_right(1);
    if start < handle {
        operands[start + 1].role = Role::Continued;
    }
}
