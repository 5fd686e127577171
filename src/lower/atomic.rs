//! Atomic operations and reductions on memory.

use super::{Lowering, Outcome, Refusal, operands::held_in};
use crate::{
    ir::{Build, Machine, Type},
    ptx::{self, Modifier, Space},
    sass::{Modifier as M, Modifiers, Opcode},
};

const OPERATIONS: [(Modifier, M); 9] = [
    (Modifier::Add, M::ADD),
    (Modifier::Min, M::MIN),
    (Modifier::Max, M::MAX),
    (Modifier::Inc, M::INC),
    (Modifier::Dec, M::DEC),
    (Modifier::And, M::AND),
    (Modifier::Or, M::OR),
    (Modifier::Xor, M::XOR),
    (Modifier::Exch, M::EXCH),
];

impl Lowering<'_> {
    pub fn atomic(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let ty = instruction.types[0];
        let (destination, rest) = match instruction.opcode {
            ptx::Opcode::Atom => (&instruction.operands[0], &instruction.operands[1..]),
            _ => (&ptx::Operand::Sink, &instruction.operands[..]),
        };
        let operation = self.choose(&OPERATIONS).ok_or(Refusal::Unsupported)?;
        let place = self.place(&rest[0])?;
        let kind: &[M] = match (ty, place.space) {
            (ptx::Type::S32, _) if matches!(operation, M::MIN | M::MAX) => &[M::S32],
            (ptx::Type::B32 | ptx::Type::U32 | ptx::Type::S32, _) => &[],
            (ptx::Type::F32, Some(Space::Global)) => &[M::F32, M::FTZ, M::RN],
            _ => return Err(Refusal::Unsupported),
        };
        let (opcode, scope): (_, &[M]) = match place.space {
            Some(Space::Global) => (Opcode::ATOMG, &[M::E, M::STRONG, M::GPU]),
            Some(Space::Shared) => (Opcode::ATOMS, &[]),
            _ => return Err(Refusal::Unsupported),
        };
        let modifiers: Modifiers = kind.iter().chain(scope).copied().chain([operation]).collect();
        let mut operands = self.address_operands(place);
        operands.push(self.read(&rest[1], ty)?);
        let old =
            self.emit(Machine::new(opcode, modifiers).into(), &[held_in(ty)][..], &operands)[0];
        debug_assert_eq!(old.ty, Type::Word);
        self.write(destination, old)
    }
}
