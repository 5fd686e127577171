//! Moving the constant part of an address into the instruction's offset field.
//!
//! The constant may lie deep in the address, as in `base + 4 * (index + 1)`. Taking it out leaves
//! a sum that neighbouring accesses share.

use warpsmith_isa::{Modifier, Opcode};

use super::Simplifier;
use crate::ir::{Binary, Build, Inst, Op, Operand, Packed, Role, Sign, Source, Type};

/// How far below an address its constants are looked for.
const MAX_DEPTH: u32 = 4;
/// The offsets that most instructions have room for.
const OFFSETS: std::ops::Range<i64> = -(1 << 23)..1 << 23;
const COPY_SOURCE_OFFSETS: std::ops::Range<i64> = -(1 << 11)..1 << 11;
const COPY_DESTINATION_OFFSETS: std::ops::Range<i64> = -(1 << 19)..1 << 19;
const BANK_OFFSETS: std::ops::Range<i64> = 0..1 << 15;

/// An expression without its constant part, built only once it is known to be wanted.
enum Rest {
    Same(Operand),
    Binary(Binary, Box<[Rest; 2]>),
    Low(Box<Rest>),
}

impl Simplifier<'_> {
    pub fn fold_address(&mut self, inst: Inst) {
        for index in 1..self.builder.function[inst].operands.len() {
            let operands = &self.builder.function[inst].operands;
            let last = index + usize::from(operands[index].role == Role::UniformBase);
            let (base, offset) = (operands[index - 1], operands[last]);
            if (base.role, offset.role) != (Role::Base, Role::Offset) {
                continue;
            }
            let Some((rest, constant)) = self.split(base.plain(), MAX_DEPTH) else { continue };
            let add = |old: i64| old.saturating_add(base.ty.signed(constant));
            let offsets = match (self.builder.function[inst].opcode(), base.ty) {
                (Some(Opcode::LDGSTS), Type::Wide) => COPY_SOURCE_OFFSETS,
                (Some(Opcode::LDGSTS), _) => COPY_DESTINATION_OFFSETS,
                _ => OFFSETS,
            };
            let source = match offset.source {
                Source::Immediate(old) if offsets.contains(&add(Type::Word.signed(old.0))) => {
                    Source::Immediate(Packed(add(Type::Word.signed(old.0)) as u32 as u64))
                }
                Source::Constant { bank, offset } if BANK_OFFSETS.contains(&add(offset.into())) => {
                    Source::Constant { bank, offset: add(offset.into()) as u32 }
                }
                _ => continue,
            };
            let rest = self.build(rest);
            let operands = &mut self.builder.function[inst].operands;
            operands[index - 1] = rest.with_role(Role::Base);
            operands[last].source = source;
        }
        self.fold_uniform_base(inst);
    }

    /// A shared address has room for a uniform term too, such as the start of the block's memory.
    fn fold_uniform_base(&mut self, inst: Inst) -> Option<()> {
        use Opcode::*;
        let instruction = &self.builder.function[inst];
        let machine = instruction.machine()?;
        let has_room = matches!(machine.opcode, LDS | STS | LDSM | STSM)
            || machine.opcode == ATOMS
                && !machine.has(Modifier::CAS)
                && !machine.has(Modifier::CAST);
        if !has_room || instruction.operands[1].role != Role::Offset {
            return None;
        }
        let (rest, uniform) = self.split_uniform(instruction.operands[0].plain(), MAX_DEPTH)?;
        let rest = self.build(rest).with_role(Role::Base);
        let operands = &mut self.builder.function[inst].operands;
        operands[0] = rest;
        operands.insert(1, uniform.with_role(Role::UniformBase));
        Some(())
    }

    /// A word as something plus a value that lives in a uniform register.
    fn split_uniform(&self, word: Operand, depth: u32) -> Option<(Rest, Operand)> {
        let data = self.builder.function[word.value()?];
        if data.is_uniform {
            // Other uniform values may be scratch ones, which must not outlive their blocks.
            let is_window = self.builder.function.definition(word)?.opcode() == Some(Opcode::USHF);
            return is_window.then_some((Rest::Same(Operand::ZERO), word));
        }
        let [left, right] = self.matches(word, Op::Binary(Binary::Add))?;
        [(left, right), (right, left)].into_iter().find_map(|(term, other)| {
            let (rest, uniform) = self.split_uniform(term, depth.checked_sub(1)?)?;
            Some((Rest::Binary(Binary::Add, Box::new([rest, Rest::Same(other)])), uniform))
        })
    }

    /// The operand as something plus a constant, if that is not zero.
    fn split(&self, operand: Operand, depth: u32) -> Option<(Rest, u64)> {
        if let Some(bits) = operand.bits() {
            return (bits != 0).then_some((Rest::Same(Operand::immediate(operand.ty, 0)), bits));
        }
        let (depth, definition) =
            (depth.checked_sub(1)?, self.builder.function.definition(operand)?);
        let pair = |binary, left, right| Rest::Binary(binary, Box::new([left, right]));
        let (rest, constant) = match (definition.op, &definition.operands[..]) {
            (Op::Binary(binary), &[left, right]) if self.is_sum(binary, left, right) => {
                match [left, right].map(|side| self.split(side, depth).ok_or(side)) {
                    [Err(_), Err(_)] => return None,
                    sides => {
                        let [left, right] =
                            sides.map(|side| side.unwrap_or_else(|same| (Rest::Same(same), 0)));
                        (pair(Binary::Add, left.0, right.0), left.1.wrapping_add(right.1))
                    }
                }
            }
            (Op::Binary(binary @ (Binary::ShiftLeft | Binary::Multiply)), &[left, right]) => {
                let (factor, (rest, constant)) = (right.bits()?, self.split(left, depth)?);
                (pair(binary, rest, Rest::Same(right)), binary.evaluate(left.ty, constant, factor))
            }
            (Op::Low, &[wide]) => {
                self.split(wide, depth).map(|(rest, bits)| (Rest::Low(rest.into()), bits))?
            }
            _ if operand.ty == Type::Wide => {
                let (sign, word, factor) = self.scaled_word(operand)?;
                let (rest, constant) = self.split_exactly(word)?;
                let scaled = pair(
                    Binary::MultiplyWide(sign),
                    Rest::Same(rest),
                    Rest::Same(Operand::word(factor as u32)),
                );
                (scaled, constant * factor)
            }
            _ => return None,
        };
        Some((rest, constant & operand.ty.mask()))
    }

    fn is_sum(&self, binary: Binary, left: Operand, right: Operand) -> bool {
        let is_disjoint = || self.possible(left) & self.possible(right) == 0;
        binary == Binary::Add || matches!(binary, Binary::Or | Binary::Xor) && is_disjoint()
    }

    /// A word as something plus a positive constant, where the sum does not overflow either way.
    fn split_exactly(&self, word: Operand) -> Option<(Operand, u64)> {
        let definition = self.builder.function.definition(word)?;
        let (Op::Binary(binary), &[left, right]) = (definition.op, &definition.operands[..]) else {
            return None;
        };
        let (constant, possible) = (right.bits()?, self.possible(left));
        let cannot_overflow = constant & possible == 0 || possible + constant < 1 << 31;
        let is_positive = Sign::Signed.number(Type::Word, constant) > 0;
        (self.is_sum(binary, left, right) && cannot_overflow && is_positive)
            .then_some((left, constant))
    }

    fn build(&mut self, rest: Rest) -> Operand {
        match rest {
            Rest::Same(operand) => operand,
            Rest::Binary(binary, sides) => {
                let [left, right] = sides.map(|side| self.build(side));
                self.binary(binary, left, right)
            }
            Rest::Low(wide) => {
                let wide = self.build(*wide);
                self.low(wide)
            }
        }
    }
}
