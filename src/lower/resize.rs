//! Conversions between integer types.

use warpsmith_isa::{Modifier as M, Opcode};

use super::{
    Lowering, Outcome, Refusal,
    operands::{held_in, sign_of},
};
use crate::{
    ir::{Binary, Build, Operand, Sign},
    ptx::{self, Modifier, Type},
};

/// The least and the greatest number of so many bits.
pub fn range(sign: Sign, bits: u32) -> [i128; 2] {
    match sign {
        Sign::Unsigned => [0, (1 << bits) - 1],
        Sign::Signed => [-1 << (bits - 1), (1 << (bits - 1)) - 1],
    }
}

impl Lowering<'_> {
    pub fn convert_integer(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (to, from) = (instruction.types[0], instruction.types[1]);
        if self.take(Modifier::Pack) {
            return self.pack_saturated(instruction);
        }
        let (destination, source) = (&instruction.operands[0], &instruction.operands[1]);
        let saturates = self.take(Modifier::Sat);
        let mut value = match saturates || to.bits() > from.bits() {
            true => self.read_extended(source, from)?,
            false => self.read(source, from)?,
        };
        if saturates {
            value = self.clamp(sign_of(from), value, range(sign_of(to), to.bits()));
        }
        value = self.resize(value, held_in(to), sign_of(from));
        let fills_register = matches!(*destination, ptx::Operand::Register(register)
            if self.register_type(register).bits() == to.bits());
        if !saturates && !fills_register {
            value = self.extend_narrow(sign_of(to), to.bits(), value);
        }
        self.write_extended(destination, value, sign_of(to))
    }

    /// The nearest number to `value`, which is read by `sign`, within the limits.
    pub fn clamp(&mut self, sign: Sign, mut value: Operand, [least, most]: [i128; 2]) -> Operand {
        let [floor, ceiling] = range(sign, value.ty.bits());
        if least > floor {
            value = self.binary_with(Binary::Maximum(sign), value, least as u64);
        }
        if most < ceiling {
            value = self.binary_with(Binary::Minimum(sign), value, most as u64);
        }
        value
    }

    /// `cvt.pack`
    fn pack_saturated(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let part = match instruction.types[0] {
            Type::U16 => M::U16,
            Type::S16 => M::S16,
            Type::U8 => M::U8,
            Type::S8 => M::S8,
            Type::U4 => M::U4,
            Type::S4 => M::S4,
            Type::U2 => M::U2,
            Type::S2 => M::S2,
            _ => return Err(Refusal::Unsupported),
        };
        self.take(Modifier::Sat);
        // Halves fill the word, and come without a third source.
        let sources = self.sources::<3>(instruction, Type::B32)?;
        let result = self.word(Opcode::I2IP, &[part, M::FROM_S32, M::SAT], &sources);
        self.finish_with(instruction, result)
    }
}
