//! Known-bits analysis: which bits of a value may be set. The rest are known to be zero.

use warpsmith_isa::{Modifier, Opcode, SpecialRegister};

use super::Simplifier;
use crate::ir::{Binary, Inst, Machine, Op, Operand, Packed, Sign, Source, Type};

impl Simplifier<'_> {
    /// The bits that may be set, which is also an upper bound on the unsigned value.
    pub fn possible(&self, operand: Operand) -> u64 {
        let bits = match operand.source {
            _ if !operand.adjust.is_empty() => u64::MAX,
            Source::Immediate(Packed(bits)) => bits,
            Source::Value(value) => self.possible_bits[value],
            _ => u64::MAX,
        };
        bits & operand.ty.mask()
    }

    pub fn is_non_negative(&self, operand: Operand) -> bool {
        operand.ty.signed(self.possible(operand)) >= 0
    }

    pub fn note_possible_bits(&mut self, inst: Inst) {
        let instruction = &self.builder.function[inst];
        let Some(&result) = instruction.results.first() else { return };
        let any_of =
            |operands: &[Operand]| operands.iter().fold(0, |bits, &one| bits | self.possible(one));
        self.possible_bits[result] = match (instruction.op, instruction.sources()) {
            (Op::Phi, incoming) | (Op::Select, [_, incoming @ ..]) => any_of(incoming),
            (Op::Binary(binary), &[left, right]) => self.possible_after(binary, left, right),
            (Op::Pack, &[low, high]) => self.possible(low) | self.possible(high) << 32,
            (Op::Low, &[wide]) => self.possible(wide),
            (Op::High, &[wide]) => self.possible(wide) >> 32,
            // What is undefined under a false guard may be any bits, so it may as well be these.
            (Op::Machine(machine), sources) if instruction.tied().is_empty() => {
                self.possible_from_machine(machine, sources)
            }
            _ => u64::MAX,
        };
    }

    fn possible_after(&self, binary: Binary, left: Operand, right: Operand) -> u64 {
        let (ty, first, second) = (left.ty, self.possible(left), self.possible(right));
        let aligned = |zeros: u32| u64::MAX.checked_shl(zeros).unwrap_or(0);
        let product = || {
            up_to(first.saturating_mul(second))
                & aligned(first.trailing_zeros() + second.trailing_zeros())
        };
        match binary {
            Binary::And => first & second,
            Binary::Or | Binary::Xor | Binary::Minimum(_) | Binary::Maximum(_) => first | second,
            Binary::Add if first & second == 0 => first | second,
            Binary::Add => {
                up_to(first.saturating_add(second)) & aligned((first | second).trailing_zeros())
            }
            Binary::Subtract => aligned((first | second).trailing_zeros()),
            Binary::MultiplyWide(Sign::Signed) if ty.signed(first | second) < 0 => {
                aligned(first.trailing_zeros() + second.trailing_zeros())
            }
            Binary::Multiply | Binary::MultiplyWide(_) => product(),
            Binary::Divide(_) | Binary::Remainder(_) => u64::MAX,
            Binary::ShiftLeft | Binary::ShiftRight(_) => match right.bits() {
                Some(distance) => binary.evaluate(ty, first, distance),
                None if binary == Binary::ShiftLeft => aligned(first.trailing_zeros()),
                None => up_to(first),
            },
        }
    }

    fn possible_from_machine(&self, machine: Machine, sources: &[Operand]) -> u64 {
        use {Opcode::*, SpecialRegister::*};
        match (machine.opcode, sources) {
            (LD | LDG | LDS | LDL | LDC, _) if machine.has(Modifier::U8) => 0xff,
            (LD | LDG | LDS | LDL | LDC, _) if machine.has(Modifier::U16) => 0xffff,
            (POPC, _) => 0x3f,
            (USHF, &[low, distance, _])
                if machine.has(Modifier::L)
                    && !machine.has(Modifier::HI)
                    && !machine.has(Modifier::W) =>
            {
                self.possible_after(Binary::ShiftLeft, low, distance)
            }
            (S2R, [register]) => match register.source {
                // The limits on the size of a block, a warp and a grid.
                Source::Special(TID_X | TID_Y) => 0x3ff,
                Source::Special(TID_Z) => 0x3f,
                Source::Special(LANEID) => 0x1f,
                Source::Special(CTAID_X) => 0x7fff_ffff,
                Source::Special(CTAID_Y | CTAID_Z) => 0xffff,
                _ => u64::MAX,
            },
            (PRMT, &[low, selector, high]) if machine.modifiers.is_empty() => {
                let bytes = self.possible(low) | self.possible(high) << 32;
                let permuted =
                    selector.bits().map(|selector| super::bytes::permute(bytes, selector as u32));
                permuted.map_or(Type::Word.mask(), u64::from)
            }
            _ => u64::MAX,
        }
    }
}

/// The bits that the numbers up to `bound` use.
fn up_to(bound: u64) -> u64 {
    u64::MAX.checked_shr(bound.leading_zeros()).unwrap_or(0)
}
