//! Loads and stores that name a `.param` variable, which is a row of words and not memory.
//!
//! They need not be aligned: nvcc moves the fields of a packed struct whole.

use super::{
    Lowering, Outcome,
    memory::SPACES,
    operands::{Words, elements},
};
use crate::{
    ir::{Binary, Build, Operand, Sign, Type},
    ptx::{self, Base, Space},
};

/// The selector of four bytes of a pair of words, from number `first` on.
fn window(first: u32) -> u32 {
    0x3210 + 0x1111 * first
}

impl Lowering<'_> {
    /// The parameter that an address names, and the offset into it.
    pub fn named_parameter(&mut self, operand: &ptx::Operand) -> Option<(ptx::VariableId, u64)> {
        let &ptx::Operand::Address(ptx::Address { base: Base::Variable(id), offset }) = operand
        else {
            return None;
        };
        let variable = &self.surroundings.module.variables[id];
        if variable.space != Space::Param
            || !(variable.is_unsized || (offset as u64) < variable.size)
        {
            return None;
        }
        self.choose(&SPACES);
        // A parameter is in no cache.
        self.take_cache_hints();
        self.take_cache_level();
        Some((id, offset as u64))
    }

    pub fn load_parameter(
        &mut self,
        id: ptx::VariableId,
        offset: u64,
        data: &ptx::Operand,
        ty: ptx::Type,
    ) -> Outcome {
        let bytes = elements(data).len() as u32 * ty.bytes();
        let in_bank = self.placement.parameters.get(&id).map(|start| u64::from(*start) + offset);
        let first = in_bank.unwrap_or(offset);
        let skew = first as u32 % 4;
        let mut words: Words = (first / 4..first / 4 + u64::from((skew + bytes).div_ceil(4)))
            .map(|index| match in_bank {
                Some(_) => Operand::constant(Type::Word, 0, 4 * index as u32),
                None => self.read_parameter_word(id, index),
            })
            .collect();
        words = match words[..] {
            _ if skew == 0 => words,
            [word] => Words::from_slice(&[self.binary_with(
                Binary::ShiftRight(Sign::Unsigned),
                word,
                (8 * skew).into(),
            )]),
            _ => {
                words.windows(2).map(|pair| self.permute(pair[0], pair[1], window(skew))).collect()
            }
        };
        self.write_packed(data, ty, &words)
    }

    /// Writes the first `bytes` of `words`.
    pub fn store_parameter(
        &mut self,
        id: ptx::VariableId,
        offset: u64,
        words: &[Operand],
        bytes: u32,
    ) {
        let skew = offset as u32 % 4;
        for index in 0..(skew + bytes).div_ceil(4) {
            // The bytes of this word that are written, and the first of the value's that go there.
            let (start, end) =
                (if index == 0 { skew } else { 0 }, (skew + bytes - 4 * index).min(4));
            let from = 4 * index + start - skew;
            let mut word = words[from as usize / 4];
            if !from.is_multiple_of(4) {
                let next = words.get(from as usize / 4 + 1).copied().unwrap_or(Operand::ZERO);
                word = self.permute(word, next, window(from % 4));
            }
            let place = offset / 4 + u64::from(index);
            if end - start < 4 {
                let old = self.read_parameter_word(id, place);
                word = self.insert_bytes(old, word, start, end - start);
            }
            self.write_parameter_word(id, place, word);
        }
    }
}
