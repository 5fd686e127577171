//! The `shifts` pass: strength reduction in the loops of `wgmma`, which `IMAD.WIDE` slows down.
//!
//! It needs selected code. In those loops it leaves two `LEA`s for each wide multiply by a power of
//! two.

use cranelift_entity::EntitySet;
use warpsmith_isa::{Modifier, Opcode};

use super::Phase;
use crate::ir::{Block, Build, Builder, Function, Inst, Op, Operand, Type};

/// The blocks whose innermost loop has a `wgmma`. Those of other warps then keep the general
/// registers' ports busy.
pub fn blocks_beside_mma(function: &Function) -> EntitySet<Block> {
    let (mut busy, mut blocks) = (EntitySet::new(), EntitySet::new());
    let wgmmas = function.layout().filter(|&(_, inst)| Phase::of(&function[inst]).is_some());
    busy.extend(wgmmas.filter_map(|(block, _)| function.loops().innermost(block)));
    if !busy.is_empty() {
        let loops = function.loops();
        let is_busy =
            |block: &Block| loops.innermost(*block).is_some_and(|this| busy.contains(this));
        blocks.extend(function.order.iter().copied().filter(is_busy));
    }
    blocks
}

pub fn shift_addresses(function: &mut Function) {
    let busy = blocks_beside_mma(function);
    function.rewrite(|builder, inst| {
        if !busy.contains(builder.block) || shift_instead(builder, inst).is_none() {
            builder.keep(inst);
        }
    });
}

/// Replaces the instruction, if it is a wide multiply whose factor is a power of two.
fn shift_instead(builder: &mut Builder, inst: Inst) -> Option<()> {
    use Modifier::*;
    let instruction = &builder.function[inst];
    let machine = instruction.machine().filter(|it| it.opcode == Opcode::IMAD && it.has(WIDE))?;
    let (&[index, factor, low, high], [_, _]) =
        (&instruction.operands[..], &instruction.results[..])
    else {
        return None;
    };
    let factor = factor.bits().filter(|&bits| bits.is_power_of_two() && bits < 1 << 31)?;
    if [index, low, high].iter().any(|word| !word.adjust.is_empty()) {
        return None;
    }
    let distance = Operand::literal(factor.ilog2());
    let types = [Type::Word, Type::Predicate];
    let sum = builder.emit(Op::machine(Opcode::LEA, &[]), &types, &[index, low, distance]);
    let modifiers: &[Modifier] = if machine.has(U32) { &[HI, X] } else { &[HI, X, SX32] };
    let operands = [index, high.plain(), Operand::ZERO, distance, sum[1]];
    let high = builder.word(Opcode::LEA, modifiers, &operands);
    builder.replace(inst, &[sum[0], high]);
    Some(())
}
