//! Real calls: how the words of arguments and results travel, on the caller's and the callee's
//! side.
//!
//! This is NVIDIA's ABI. Each value takes the first free passing registers that suit its alignment,
//! or else goes on the stack, from the caller's stack pointer up. A result that is too large for
//! the registers is written to a local address that the caller passes ahead of the arguments.

use warpsmith_isa::{Modifiers, Opcode};

use super::{Lowering, operands::Words};
use crate::ir::{
    Binary, Build, Call, CallTarget, FRAME, Machine, Op, Operand, PASSED_WORDS, Role,
    STACK_ALIGNMENT, Traits, Type,
};

const PADDING: Operand = Operand::undefined(Type::Word);
/// Offsets and alignments are capped here, so that sums do not overflow. No frame is this large.
const TOO_LARGE: u32 = 1 << 30;

/// What decides how a parameter or a result travels.
#[derive(Clone, Copy)]
pub struct Shape {
    pub words: usize,
    /// In bytes.
    pub alignment: u32,
    /// Whether the callee cannot know its size.
    pub is_unsized: bool,
}

impl Shape {
    pub fn scalar(words: usize) -> Self {
        Self { words, alignment: 4 * words as u32, is_unsized: false }
    }
}

/// An argument as its callee finds it.
pub enum Passed {
    InRegisters(Words),
    /// At this local address.
    InMemory(Operand),
}

#[derive(Clone, Copy)]
enum Home {
    /// From this passing register on.
    Registers(usize),
    /// At this offset.
    Memory(u32),
}

/// Where all the arguments, or all the results, of a call lie.
struct Area {
    places: Vec<(Home, usize)>,
    /// A bit for each passing register that is taken.
    taken: u32,
    bytes: u32,
    alignment: u32,
}

impl Area {
    fn new(shapes: &[Shape], taken: u32) -> Self {
        let mut area = Self { places: Vec::new(), taken, bytes: 0, alignment: STACK_ALIGNMENT };
        for &shape in shapes {
            let home = area.take_registers(shape).unwrap_or_else(|| area.take_memory(shape));
            area.places.push((home, shape.words));
        }
        area
    }

    /// Those of the arguments and of the results.
    fn of_call(arguments: &[Shape], results: &[Shape]) -> [Self; 2] {
        let results = Self::new(results, 0);
        [Self::new(arguments, (results.bytes > 0).into()), results]
    }

    fn take_registers(&mut self, shape: Shape) -> Option<Home> {
        let last = PASSED_WORDS.checked_sub(shape.words).filter(|_| !shape.is_unsized)?;
        let (run, step) = ((1 << shape.words) - 1, (shape.alignment as usize / 4).clamp(1, 4));
        let first = (0..=last).step_by(step).find(|first| self.taken & run << first == 0)?;
        self.taken |= run << first;
        Some(Home::Registers(first))
    }

    fn take_memory(&mut self, shape: Shape) -> Home {
        let offset = self.bytes.checked_next_multiple_of(shape.alignment.max(1));
        let offset = offset.unwrap_or(u32::MAX).min(TOO_LARGE);
        self.bytes = offset + 4 * shape.words as u32;
        self.alignment = shape.alignment.max(self.alignment);
        Home::Memory(offset)
    }

    fn register_count(&self) -> usize {
        (u32::BITS - self.taken.leading_zeros()) as usize
    }
}

impl Lowering<'_> {
    /// Makes a call, and returns the words of its results.
    pub fn call_out(
        &mut self,
        (target, address): (CallTarget, Option<Operand>),
        traits: Traits,
        arguments: &[Words],
        [argument_shapes, result_shapes]: [&[Shape]; 2],
    ) -> Vec<Words> {
        self.unguard();
        let [sent, returned] = Area::of_call(argument_shapes, result_shapes);
        let buffer_offset = sent.bytes.next_multiple_of(returned.alignment.min(TOO_LARGE));
        let bytes = (buffer_offset + returned.bytes).next_multiple_of(STACK_ALIGNMENT);
        let stack_top = self.callee_stack(bytes, sent.alignment.max(returned.alignment));
        let mut words = self.send(&sent, arguments, stack_top);
        let mut buffer = PADDING;
        if returned.bytes > 0 {
            buffer = self.binary_with(Binary::Add, stack_top, buffer_offset.into());
            words[0] = buffer;
        }
        let callees = &mut self.function.calls.callees;
        let callee = *self
            .callees
            .entry(target)
            .or_insert_with(|| callees.push((target, Default::default())));
        let address = address.map_or(Call::NO_ADDRESS, |wide| [self.low(wide), self.high(wide)]);
        let call = Call { callee, stack_top, stack_bytes: bytes, address, arguments: &words };
        let op = Machine::new(Opcode::CALL, Modifiers::NONE).with_traits(traits).into();
        let types = &[Type::Word; PASSED_WORDS][..returned.register_count()];
        let registers = self.emit(op, types, &call.operands());
        let fetch = |(home, count)| match home {
            Home::Registers(first) => Words::from_slice(&registers[first..][..count]),
            Home::Memory(offset) => {
                let start = self.binary_with(Binary::Add, buffer, offset.into());
                self.load_words(start, count)
            }
        };
        returned.places.into_iter().map(fetch).collect()
    }

    /// The stack pointer for a call that passes `bytes` in memory, or undefined if it plays no
    /// part.
    fn callee_stack(&mut self, bytes: u32, alignment: u32) -> Operand {
        let top = self.stack_top();
        if top.is_undefined() {
            self.placement.reserve_outgoing(bytes, alignment);
            return if bytes > 0 { FRAME } else { top };
        }
        // The callee's frame goes below what `alloca` gave out, and the way back goes between them.
        let below = self.binary_with(Binary::Subtract, top, (bytes + STACK_ALIGNMENT).into());
        let lowered = self.binary_with(Binary::And, below, alignment.wrapping_neg().into());
        self.store_word(lowered, (bytes / 4).into(), FRAME);
        lowered
    }

    /// Stores the values that go in memory, from `base` on, and returns the words of the registers.
    fn send(&mut self, area: &Area, values: &[Words], base: Operand) -> Vec<Operand> {
        let mut registers = vec![PADDING; area.register_count()];
        for (value, &(home, count)) in values.iter().zip(&area.places) {
            for (index, &word) in value.iter().enumerate().take(count) {
                let word = match word.ty {
                    Type::Predicate => self.select(word, Operand::word(1), Operand::ZERO),
                    _ => word,
                };
                match home {
                    Home::Registers(first) => registers[first + index] = word,
                    Home::Memory(offset) => {
                        self.store_word(base, u64::from(offset / 4) + index as u64, word);
                    }
                }
            }
        }
        registers
    }

    /// Takes a callee's arguments, at its very start. Also returns where large results go.
    pub fn receive(&mut self, shapes: &[Shape], results: &[Shape]) -> (Vec<Passed>, Operand) {
        let [sent, returned] = Area::of_call(shapes, results);
        let takes_stack = sent.places.iter().any(|place| matches!(place.0, Home::Memory(_)));
        self.function.calls.takes_stack = takes_stack;
        let count = sent.register_count() + usize::from(takes_stack);
        let types = &[Type::Word; PASSED_WORDS + 1][..count];
        let claim = self.function.create(Op::Claim, types, Default::default(), self.span);
        self.function.prepend(self.function.entry(), [claim]);
        let results = self.function[claim].results.iter();
        let words: Vec<Operand> = results.map(|&word| self.function.operand(word)).collect();
        let find = |(home, size)| match home {
            Home::Registers(first) => Passed::InRegisters(words[first..][..size].into()),
            Home::Memory(offset) => {
                Passed::InMemory(self.binary_with(Binary::Add, words[count - 1], u64::from(offset)))
            }
        };
        let passed = sent.places.into_iter().map(find).collect();
        (passed, if returned.bytes > 0 { words[0] } else { PADDING })
    }

    pub fn return_to_caller(&mut self, results: &[Words], shapes: &[Shape], buffer: Operand) {
        let mut words = self.send(&Area::new(shapes, 0), results, buffer);
        words.iter_mut().for_each(|word| word.role = Role::Implicit);
        self.effect(Opcode::RET, &[], &words);
    }

    pub fn load_words(&mut self, base: Operand, count: usize) -> Words {
        (0..count as u64).map(|index| self.load_word(base, index)).collect()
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
