//! Conversions between numeric types.

use super::{Lowering, Outcome, Refusal, float::ROUNDINGS, operands::sign_of};
use crate::{
    ir::{Build, Machine, Type},
    ptx::{self, Modifier},
    sass::{Modifier as M, Opcode},
};

const INTEGER_ROUNDINGS: [(Modifier, Option<M>); 4] = [
    (Modifier::Rni, None),
    (Modifier::Rzi, Some(M::TRUNC)),
    (Modifier::Rmi, Some(M::FLOOR)),
    (Modifier::Rpi, Some(M::CEIL)),
];

impl Lowering<'_> {
    pub fn convert(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use ptx::Type::{F32, S32, U32};
        let [to, from] = instruction.types[..] else { return Err(Refusal::Unsupported) };
        let source = &instruction.operands[1];
        let result = match (to, from) {
            (F32, S32 | U32) => {
                let value = self.read(source, from)?;
                let rounding = self.choose(&ROUNDINGS).flatten();
                let sign = if from == U32 { M::FROM_U32 } else { M::FROM_S32 };
                let machine = match rounding {
                    None | Some(M::RZ) => Machine::new(
                        Opcode::I2FP,
                        [M::F32, sign].into_iter().chain(rounding).collect(),
                    ),
                    _ => Machine::new(
                        Opcode::I2F,
                        rounding.into_iter().chain((from == U32).then_some(sign)).collect(),
                    ),
                };
                self.value(machine, Type::Word, &[value])
            }
            (S32 | U32, F32) => {
                let value = self.read(source, from)?;
                let rounding = self.choose(&INTEGER_ROUNDINGS).flatten();
                let flush = self.take(Modifier::Ftz).then_some(M::FTZ);
                let modifiers = [Some(M::NTZ), rounding, flush, (to == U32).then_some(M::U32)];
                let machine = Machine::new(Opcode::F2I, modifiers.into_iter().flatten().collect());
                self.value(machine, Type::Word, &[value])
            }
            _ => return Err(Refusal::Unsupported),
        };
        self.write_extended(&instruction.operands[0], result, sign_of(to))
    }
}
