//! The rules for byte permutations, which is what packing narrow values comes down to.

use warpsmith_isa::Opcode;

use super::Simplifier;
use crate::ir::{Build, Op, Operand};

/// The digit of a selector asks for its byte's sign if it has this bit.
const SIGN: u32 = 8;

/// What `PRMT` gives for eight `bytes`.
pub fn permute(bytes: u64, selector: u32) -> u32 {
    u32::from_le_bytes(digits(selector).map(|digit| {
        let byte = bytes.to_le_bytes()[(digit & 7) as usize];
        if digit & SIGN == 0 { byte } else { (byte as i8 >> 7) as u8 }
    }))
}

fn digits(selector: u32) -> [u32; 4] {
    [0, 4, 8, 12].map(|shift| selector >> shift & 0xf)
}

/// One byte of a word: a digit below 4, perhaps with [`SIGN`].
#[derive(Clone, Copy, PartialEq)]
struct Byte {
    word: Operand,
    digit: u32,
}

impl Simplifier<'_> {
    pub fn fold_permutation(
        &mut self,
        low: Operand,
        high: Operand,
        selector: u32,
    ) -> Option<Operand> {
        if let (Some(low), Some(high)) = (low.bits(), high.bits()) {
            return Some(Operand::word(permute(low | high << 32, selector)));
        }
        let direct = digits(selector).map(|digit| self.pick([low, high], digit));
        let traced = direct.map(|byte| self.trace(byte));
        for bytes in [traced, direct] {
            let is_in_place = |word: Operand| {
                let own = |(byte, digit): (&Byte, u32)| {
                    byte.word.is_undefined() || *byte == self.pick([word; 2], digit)
                };
                bytes.iter().zip(0..).all(own)
            };
            if let Some(whole) = bytes.iter().map(|byte| byte.word).find(|&word| is_in_place(word))
            {
                return Some(whole);
            }
        }
        let first = traced[0].word;
        let second = traced
            .iter()
            .map(|byte| byte.word)
            .find(|&word| word != first)
            .unwrap_or(Operand::ZERO);
        if traced == direct || traced.iter().any(|byte| byte.word != first && byte.word != second) {
            return None;
        }
        let digit = |byte: &Byte| byte.digit + if byte.word == first { 0 } else { 4 };
        Some(self.permute(
            first,
            second,
            traced.iter().rev().fold(0, |all, byte| all << 4 | digit(byte)),
        ))
    }

    /// The byte that a digit picks. All bytes that are known to be zero are the same one.
    fn pick(&self, words: [Operand; 2], digit: u32) -> Byte {
        let word = words[(digit >> 2 & 1) as usize];
        match permute(self.possible(word), digit & !4) & 0xff {
            0 => Byte { word: Operand::ZERO, digit: 0 },
            _ => Byte { word, digit: digit & !4 },
        }
    }

    /// Where a byte comes from, if its word is itself a permutation.
    fn trace(&self, byte: Byte) -> Byte {
        let inner = self.matches(byte.word, Op::machine(Opcode::PRMT, &[])).and_then(
            |[low, selector, high]| {
                let digit = digits(selector.bits()? as u32)[(byte.digit & 3) as usize];
                Some(self.pick([low, high], digit | byte.digit & SIGN))
            },
        );
        inner.unwrap_or(byte)
    }
}
