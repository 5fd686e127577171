//! `cp.async`: copies by one thread from global to shared memory, and their groups.

use warpsmith_isa::{Modifier as M, Modifiers, Opcode, Scoreboard};

use crate::{
    ir::{Binary, Build, Machine, Operand, Role, Sign, Type},
    lower::{Lowering, Outcome, Refusal},
    ptx::{self, Modifier},
};

/// The most groups that a wait can leave pending.
const MAX_PENDING: u64 = 63;

impl Lowering<'_> {
    pub fn copy_asynchronously(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        self.take(Async);
        let Some(action) = self.take_any(&[CommitGroup, WaitGroup, WaitAll]) else {
            return self.start_copy(instruction);
        };
        if action != WaitGroup {
            self.effect(Opcode::LDGDEPBAR, &[], &[]);
        }
        if action != CommitGroup {
            let pending = match instruction.operands[..] {
                [ptx::Operand::Immediate(count)] => count.min(MAX_PENDING) as u32,
                _ => 0,
            };
            let operands = [Scoreboard::COPIES.0.into(), pending].map(Operand::literal);
            self.effect(Opcode::DEPBAR, &[M::LE], &operands);
        }
        Ok(())
    }

    fn start_copy(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        let [to, from, ptx::Operand::Immediate(size), rest @ ..] = &instruction.operands[..] else {
            return Err(Refusal::Unsupported);
        };
        let (to, mut from) = (self.place(to)?, self.place(from)?);
        let bypass = (self.take_any(&[Ca, Cg]) == Some(Cg)).then_some(M::BYPASS);
        let prefetch = self.choose(&[
            (L2Prefetch64, M::LTC64B),
            (L2Prefetch128, M::LTC128B),
            (L2Prefetch256, M::LTC256B),
        ]);
        let width = [(8, M::_64), (16, M::_128)].into_iter().find(|width| width.0 == *size);
        let modifiers = [Some(M::E), bypass, prefetch, width.map(|width| width.1)];
        let mut copy =
            Machine::new(Opcode::LDGSTS, Modifiers::from_iter(modifiers.into_iter().flatten()));
        let (policy, rest) = match rest.split_last() {
            Some((last, rest)) if self.take(L2CacheHint) => {
                (Some(self.read(last, ptx::Type::B64)?), rest)
            }
            _ => (None, rest),
        };
        let mut conditions = Vec::new();
        match rest.first() {
            Some(ignored) if self.is_predicate(ignored) => {
                conditions.push(self.read(ignored, ptx::Type::Pred)?.inverted());
            }
            // The low bits of the source address count the zeros that end the copy.
            Some(source_size) => {
                let source_size = self.read(source_size, ptx::Type::U32)?;
                let lacking = self.negate(source_size);
                let zeros = self.binary_with(Binary::And, lacking, size - 1);
                let low_bits = self.resize(zeros, Type::Wide, Sign::Unsigned);
                from.address = self.add(from.address, low_bits);
                conditions.extend([self.is_nonzero(source_size), zeros.with_role(Role::Implicit)]);
                copy = copy.with(M::ZFILL);
            }
            None => {}
        }
        let (mut operands, mut source) = (self.address_operands(to), self.address_operands(from));
        source[0] = policy.map_or(source[0], |policy| policy.with_role(Role::Descriptor));
        operands.extend(source.into_iter().chain(conditions));
        self.emit(copy.into(), &[], &operands);
        Ok(())
    }

    fn is_predicate(&self, operand: &ptx::Operand) -> bool {
        match *operand {
            ptx::Operand::Register(register) => self.register_type(register) == ptx::Type::Pred,
            ref other => matches!(other, ptx::Operand::Not(_)),
        }
    }
}
