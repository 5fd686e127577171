//! The rules for 16-bit floats.
//!
//! PTX takes pairs apart and puts them together with moves. The machine needs neither: an operand
//! can name either half of its word, and one instruction can compute both halves.

use warpsmith_isa::{Adjust, Modifier, Opcode};

use super::Simplifier;
use crate::ir::{Binary, Build, Machine, Op, Operand, Operands, Packed, Source, Type};

/// How long a chain of instructions on single halves may become one on pairs.
const MAX_CHAIN: u32 = 5;

/// The half of `word` that two digits of a selector name.
fn chosen_half(words: [Operand; 2], digits: u32) -> Option<Operand> {
    let (word, half) = match digits & 0xff {
        0x10 => (words[0], Adjust::H0_H0),
        0x32 => (words[0], Adjust::H1_H1),
        0x54 => (words[1], Adjust::H0_H0),
        0x76 => (words[1], Adjust::H1_H1),
        _ => return None,
    };
    Some(word.adjusted(half))
}

impl Simplifier<'_> {
    /// The operand of an instruction on pairs, read from where its half was moved from.
    pub fn fold_half_choice(&self, operand: Operand) -> Operand {
        let origin = match operand.adjust & Adjust::HALVES {
            Adjust::H0_H0 => self.origin(operand.bare(), false),
            Adjust::H1_H1 => self.origin(operand.bare(), true),
            _ => (self.origin(operand.bare(), false))
                .filter(|&low| self.origin(operand.bare(), true) == Some(low)),
        };
        origin.map_or(operand, |half| operand.reading(half))
    }

    /// The half of another word that a half of `word` is a copy of.
    fn origin(&self, word: Operand, is_high: bool) -> Option<Operand> {
        let definition = self.builder.function.definition(word)?;
        match (definition.op, &definition.operands[..]) {
            (op, &[low, selector, high]) if op == Op::machine(Opcode::PRMT, &[]) => {
                chosen_half([low, high], selector.bits()? as u32 >> (8 * u32::from(is_high)))
            }
            (Op::Binary(binary), &[source, right]) => match (binary, right.bits()?, is_high) {
                (Binary::ShiftRight(_), 16, false) | (Binary::And, 0xffff_0000, true) => {
                    Some(source.adjusted(Adjust::H1_H1))
                }
                (Binary::ShiftLeft, 16, true) | (Binary::And, 0xffff, false) => {
                    Some(source.adjusted(Adjust::H0_H0))
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether the low half of `word` was moved there by a permutation.
    pub fn is_permuted_half(&self, word: Operand) -> bool {
        self.matches::<3>(word, Op::machine(Opcode::PRMT, &[])).is_some()
            && self.origin(word, false).is_some()
    }

    /// The low half of `word` above zeros, which is how a `bf16` becomes a single.
    pub fn raise_half(&mut self, word: Operand) -> Operand {
        let half = self.fold_half_choice(word.adjusted(Adjust::H0_H0));
        match half.adjust {
            Adjust::H1_H1 => self.binary_with(Binary::And, half.bare(), 0xffff_0000),
            _ => self.binary_with(Binary::ShiftLeft, half.bare(), 16),
        }
    }

    /// Computes two halves together, in place of a permutation that packs them.
    pub fn fold_packing(&mut self, low: Operand, high: Operand, selector: u32) -> Option<Operand> {
        let halves = [selector, selector >> 8].map(|digits| chosen_half([low, high], digits));
        self.compute_pair(halves[0]?, halves[1]?, MAX_CHAIN)
    }

    /// One instruction for the two that compute the halves `low` and `high`.
    fn compute_pair(&mut self, low: Operand, high: Operand, depth: u32) -> Option<Operand> {
        let ((machine, lows), (other, highs)) = (self.lone_half(low)?, self.lone_half(high)?);
        let is_alone = |half: Operand| half.value().is_some_and(|it| self.use_counts[it] <= 1);
        if machine != other || low.source == high.source || depth == 0 {
            return None;
        }
        let operands: Operands = match (machine.opcode, &lows[..]) {
            (Opcode::F2FP, &[_, single]) if machine.has(Modifier::PACK_AB) => {
                [highs[1], single][..].into()
            }
            // Two bytes are converted into the low half, under a half of the last operand.
            (Opcode::F2FP, [sources @ .., _]) => {
                sources.iter().copied().chain([high.bare()]).collect()
            }
            _ if is_alone(low) && is_alone(high) => {
                let pairs = lows.iter().zip(&highs);
                pairs.map(|(&low, &high)| self.join(low, high, depth - 1)).collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some(self.value(machine, Type::Word, &operands))
    }

    /// What computes `half`, if it could compute another beside it.
    fn lone_half(&self, half: Operand) -> Option<(Machine, Operands)> {
        use {Modifier::*, Opcode::*};
        let definition = self.builder.function.definition(half)?;
        let (machine, operands) = (definition.machine()?, &definition.operands);
        let has_room = match machine.opcode {
            // The last operand of these has random bits or scales, or comes in above a byte.
            F2FP if [RS, S2_6, E2M1].into_iter().any(|it| machine.has(it)) => false,
            F2FP if machine.has(PACK_AB) => operands[0].is_zero(),
            F2FP => machine.has(PACK_AB_MERGE_C) || machine.has(UNPACK_B_MERGE_C),
            HADD2 | HMUL2 | HFMA2 | HMNMX2 | HSET2 => !machine.reads_one_half(),
            _ => false,
        };
        (has_room && half.adjust.contains(Adjust::H0_H0) && definition.guard().is_none())
            .then(|| (machine, operands.clone()))
    }

    /// An operand whose halves are the low ones of two others, if no move is needed for that.
    fn join(&mut self, low: Operand, high: Operand, depth: u32) -> Option<Operand> {
        if low.ty == Type::Predicate {
            return (low == high).then_some(low);
        }
        let [low, high] = [low, high].map(|operand| operand.adjusted(Adjust::H0_H0));
        let signs = low.adjust - Adjust::HALVES;
        if signs != high.adjust - Adjust::HALVES {
            return None;
        }
        let is_in_place = low.adjust.contains(Adjust::H0_H0) && high.adjust.contains(Adjust::H1_H1);
        let pair = match (low.source, high.source) {
            (Source::Immediate(Packed(0)), Source::Immediate(Packed(0))) => low.bare(),
            _ if low == high => return Some(low),
            (first, second) if first == second && is_in_place => low.bare(),
            _ => self.compute_pair(low, high, depth)?,
        };
        Some(pair.adjusted(signs))
    }
}
