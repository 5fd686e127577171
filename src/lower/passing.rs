//! Real calls: how the words of arguments and results travel, on the caller's and the callee's side.
//!
//! The first words go in registers. If there are too many, the last register points to a buffer in
//! the caller's frame, which holds the other arguments and then takes the other results.

use std::ops::Range;

use super::{Lowering, operands::Words};
use crate::{
    ir::{Binary, Build, Call, CallTarget, Machine, Op, Operand, PASSED_WORDS, Role, Traits, Type},
    sass::{Modifiers, Opcode},
};

const PADDING: Operand = Operand::undefined(Type::Word);

/// Where each of several values lies among the words. A pair starts at an even one.
fn arrange(sizes: impl IntoIterator<Item = usize>) -> (Vec<Range<usize>>, usize) {
    let mut end = 0;
    let place = |size| {
        let start = if size == 2 { usize::next_multiple_of(end, 2) } else { end };
        end = start + size;
        start..end
    };
    (sizes.into_iter().map(place).collect(), end)
}

fn split(words: &[Operand], places: Vec<Range<usize>>) -> Vec<Words> {
    places.into_iter().map(|place| Words::from_slice(&words[place])).collect()
}

/// How many words of the arguments go in registers, if a buffer is needed.
fn before_buffer(arguments: usize, results: usize) -> Option<usize> {
    (arguments.max(results) > PASSED_WORDS).then_some(arguments.min(PASSED_WORDS - 1))
}

impl Lowering<'_> {
    /// Makes a call, and returns the words of its results, which have the given sizes.
    pub fn call_out(
        &mut self,
        target: CallTarget,
        address: Option<Operand>,
        traits: Traits,
        arguments: &[Words],
        result_sizes: &[usize],
    ) -> Vec<Words> {
        self.unguard();
        let (places, count) = arrange(result_sizes.iter().copied());
        let mut words = self.flatten(arguments);
        let buffer = before_buffer(words.len(), count).map(|kept| {
            let rest = words.split_off(kept);
            let buffer = self.passing_buffer(rest.len().max(count.saturating_sub(PASSED_WORDS)));
            rest.into_iter()
                .zip(0..)
                .for_each(|(word, index)| self.store_word(buffer, index, word));
            buffer
        });
        words.extend(buffer);
        let callees = &mut self.function.calls.callees;
        let callee = *self
            .callees
            .entry(target)
            .or_insert_with(|| callees.push((target, Default::default())));
        let address = address.map_or(Call::NO_ADDRESS, |wide| [self.low(wide), self.high(wide)]);
        let stack_top = if traits.contains(Traits::ROUTINE) { PADDING } else { self.stack_top() };
        let operands = Call { callee, stack_top, address, arguments: &words }.operands();
        let op = Machine::new(Opcode::CALL, Modifiers::NONE).with_traits(traits).into();
        let types = &[Type::Word; PASSED_WORDS][..count.min(PASSED_WORDS)];
        let mut results = self.emit(op, types, &operands).into_vec();
        if let Some(buffer) = buffer {
            results.extend(
                (0..(count - types.len()) as u64).map(|index| self.load_word(buffer, index)),
            );
        }
        split(&results, places)
    }

    /// Takes a callee's arguments, at its very start. Also returns the caller's buffer.
    pub fn receive(
        &mut self,
        sizes: &[usize],
        result_sizes: &[usize],
    ) -> (Vec<Words>, Option<Operand>) {
        let (places, count) = arrange(sizes.iter().copied());
        let kept = before_buffer(count, arrange(result_sizes.iter().copied()).1);
        let types = &[Type::Word; PASSED_WORDS][..kept.map_or(count, |kept| kept + 1)];
        let claim = self.function.create(Op::Claim, types, Default::default(), self.span);
        self.function.prepend(self.function.entry(), [claim]);
        let results = self.function[claim].results.iter();
        let mut words: Vec<Operand> = results.map(|&word| self.function.operand(word)).collect();
        let buffer = kept.and_then(|_| words.pop());
        if let Some(buffer) = buffer {
            let rest = (count - words.len()) as u64;
            words.extend((0..rest).map(|index| self.load_word(buffer, index)));
        }
        (split(&words, places), buffer)
    }

    pub fn return_to_caller(&mut self, results: &[Words], buffer: Option<Operand>) {
        let mut words = self.flatten(results);
        if let Some(buffer) = buffer {
            let rest = words.split_off(words.len().min(PASSED_WORDS));
            rest.into_iter()
                .zip(0..)
                .for_each(|(word, index)| self.store_word(buffer, index, word));
        }
        words.iter_mut().for_each(|word| word.role = Role::Implicit);
        self.effect(Opcode::RET, &[], &words);
    }

    fn flatten(&mut self, values: &[Words]) -> Vec<Operand> {
        let mut words = Vec::new();
        for (value, place) in values.iter().zip(arrange(values.iter().map(Words::len)).0) {
            words.resize(place.start, PADDING);
            words.extend(value.iter().map(|&word| match word.ty {
                Type::Predicate => self.select(word, Operand::word(1), Operand::ZERO),
                _ => word,
            }));
        }
        words
    }

    /// Word number `index` from a local address.
    pub fn load_word(&mut self, base: Operand, index: u64) -> Operand {
        let address = self.word_address(base, index);
        self.word(Opcode::LDL, &[], &address)
    }

    pub fn store_word(&mut self, base: Operand, index: u64, word: Operand) {
        let [base, offset] = self.word_address(base, index);
        self.effect(Opcode::STL, &[], &[base, offset, word]);
    }

    fn word_address(&mut self, base: Operand, index: u64) -> [Operand; 2] {
        let address = self.binary_with(Binary::Add, base, 4 * index);
        [address.with_role(Role::Base), Operand::ZERO.with_role(Role::Offset)]
    }
}
