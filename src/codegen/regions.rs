//! The `regions` and `withhold` passes, for kernels whose register limit `setmaxnreg` changes.
//!
//! `regions` needs reconverged code. It leaves at most one change of the limit in each block, and a
//! loop round each request for more registers.
//!
//! `withhold` needs those blocks, and runs again once edges are split. Allocation works with the
//! kernel's highest limit, so it leaves on each block with a lower one the count of the registers
//! in between. Whatever lives there or across it stays below them.

use cranelift_entity::SecondaryMap;
use warpsmith_isa::{Modifier, Opcode};

use super::{RegisterPolicy, waterfall::open_loop};
use crate::ir::{Block, Build, Builder, Function, Instruction, Op, Operand, Type, cfg, lut};

const ALL_OF_THREE: u32 = lut::A & lut::B & lut::C;

fn new_limit(instruction: &Instruction) -> Option<u32> {
    if instruction.opcode() != Some(Opcode::USETMAXREG) {
        return None;
    }
    instruction.operands[0].bits().map(|count| count as u32)
}

/// The most registers that any `setmaxnreg` of the function asks for.
pub fn highest_register_limit(function: &Function) -> Option<u32> {
    function.layout().filter_map(|(_, inst)| new_limit(&function[inst])).max()
}

/// Starts a block at each change, and retries each request until other warps have released enough.
pub fn divide_into_regions(function: &mut Function) {
    let mut builder = Builder::new(function);
    for block in builder.function.order.clone() {
        for inst in builder.open(block) {
            let instruction = &builder.function[inst];
            builder.span = instruction.span;
            match instruction.machine().filter(|_| new_limit(instruction).is_some()) {
                None => builder.keep(inst),
                Some(request) if request.has(Modifier::TRY_ALLOC) => {
                    let count = instruction.operands[0];
                    let [_, after] = open_loop(&mut builder);
                    let granted = builder.value(request, Type::Predicate, &[count]);
                    let granted = builder.make_uniform(granted);
                    let operands =
                        [Operand::TRUE, Operand::TRUE, granted, Operand::literal(ALL_OF_THREE)];
                    let granted = builder.test(Opcode::PLOP3, &[], &operands);
                    builder.emit(Op::Branch, &[], &[granted.inverted()]);
                    builder.block = after;
                }
                Some(_) => {
                    builder.keep(inst);
                    let index = builder.function[builder.block].insts.len() - 1;
                    builder.block = cfg::split_block(builder.function, builder.block, index);
                }
            }
        }
    }
    cfg::reorder(function);
}

/// Sets each block's withheld registers, by the lowest limit that any path reaches it with.
pub fn withhold_registers(function: &mut Function, policy: &RegisterPolicy) {
    let Some(at_entry) = policy.entry_limit else { return };
    let mut on_entry = SecondaryMap::<Block, u32>::with_default(u32::MAX);
    on_entry[function.entry()] = at_entry;
    let mut pending = vec![function.entry()];
    while let Some(block) = pending.pop() {
        let change = function[block].insts.iter().find_map(|&inst| new_limit(&function[inst]));
        let on_exit = change.unwrap_or(on_entry[block]);
        function[block].withheld = policy.limit.saturating_sub(on_entry[block].min(on_exit));
        for &next in &function[block].successors {
            if on_exit < on_entry[next] {
                on_entry[next] = on_exit;
                pending.push(next);
            }
        }
    }
}
