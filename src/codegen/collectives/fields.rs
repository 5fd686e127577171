//! The narrow fields of shuffles and barriers, filled in once it is known what is constant.

use warpsmith_isa::Opcode;

use crate::ir::{Build, Builder, Function, Inst, Operand, lut};

const LANE_MASK: u64 = 0x1f;
/// The last lane of a segment, and the bits that number the segments.
const BOUNDS_MASK: u64 = 0x1f1f;
const NUMBER_MASK: u64 = 0xf;
const THREADS_MASK: u64 = 0xfff;
/// Where the thread count lies in a register that holds the barrier's number too.
const THREADS_SHIFT: u32 = 16;
const INSERT: Operand = Operand::literal(lut::A | lut::B & lut::C);

/// How many of the block's barriers the function may use.
pub fn barriers_named(function: &Function) -> u8 {
    let barriers =
        function.layout().filter(|&(_, inst)| function[inst].opcode() == Some(Opcode::BAR));
    let numbers =
        barriers.map(|(_, inst)| function[inst].operands[0].bits().unwrap_or(NUMBER_MASK));
    numbers.map(|number| (number & NUMBER_MASK) as u8 + 1).max().unwrap_or(0)
}

/// Keeps the instruction, with any immediates cut down to the bits that it reads.
pub fn keep_encodable(builder: &mut Builder, inst: Inst) {
    let field = |operand: Operand, mask| {
        operand.bits().map_or(operand, |bits| Operand::literal((bits & mask) as u32))
    };
    let instruction = &builder.function[inst];
    let (first, fields) = match (instruction.opcode(), &instruction.operands[..]) {
        (Some(Opcode::SHFL), &[_, lane, bounds, ..]) => {
            (1, [field(lane, LANE_MASK), field(bounds, BOUNDS_MASK)])
        }
        (Some(Opcode::BAR), &[number, threads, ..])
            if number.bits().or(threads.bits()).is_none() =>
        {
            (0, [pack_barrier(builder, number, threads); 2])
        }
        (Some(Opcode::BAR), &[number, threads, ..]) => {
            (0, [field(number, NUMBER_MASK), field(threads, THREADS_MASK)])
        }
        _ => return builder.keep(inst),
    };
    builder.function[inst].operands[first..first + 2].copy_from_slice(&fields);
    builder.keep(inst);
}

/// A barrier reads only one register, which then holds both of its operands.
pub fn pack_barrier(builder: &mut Builder, number: Operand, threads: Operand) -> Operand {
    let shifted = builder.word(
        Opcode::IMAD,
        &[],
        &[threads, Operand::word(1 << THREADS_SHIFT), Operand::ZERO],
    );
    builder.word(Opcode::LOP3, &[], &[shifted, Operand::word(NUMBER_MASK as u32), number, INSERT])
}
