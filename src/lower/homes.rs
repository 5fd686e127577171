//! Keeps the registers that hold the source's variables in the frame, for debuggers.
//!
//! Such a register is loaded at each use and stored at each definition. It then has one place for
//! the whole function, whatever allocation does: a debugger finds it after its last use and in a
//! caller's frame, and can change it.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{Lowering, memory::Place};
use crate::{
    ir::{Build, FRAME, Operand, Role, Type, Value, ssa::Variable},
    ptx::{FunctionId, RegisterId, Space, VariableId},
};

const WORD_BYTES: u32 = 4;
const STACK: Place = Place { space: Some(Space::Local), address: FRAME };

/// Where one function keeps what a debugger may ask for, as offsets from its stack pointer.
#[derive(Clone, Default)]
pub struct FrameLayout {
    /// A built-in routine has none.
    pub function: Option<FunctionId>,
    pub variables: BTreeMap<VariableId, u32>,
    /// With the number of their words.
    pub registers: BTreeMap<RegisterId, (u32, u32)>,
}

/// The homes of the function that is being lowered.
#[derive(Default)]
pub struct Homes(BTreeMap<Variable, Home>);

#[derive(Clone)]
pub struct Home {
    register: RegisterId,
    ty: Type,
    /// Values that stand for the offsets of its words, which are fixed last.
    offsets: SmallVec<[Value; 2]>,
}

impl Homes {
    pub fn get(&self, variable: Variable) -> Option<Home> {
        self.0.get(&variable).cloned()
    }

    /// Lays them out from `end` on, and gives the offset that each stand-in is for.
    pub fn place(&self, end: &mut u64, layout: &mut FrameLayout) -> Vec<(Value, u32)> {
        let mut offsets = Vec::new();
        for Home { register, offsets: words, .. } in self.0.values() {
            *end = end.next_multiple_of(WORD_BYTES.into());
            // The halves of a 128-bit register follow each other.
            layout.registers.entry(*register).or_insert((*end as u32, 0)).1 += words.len() as u32;
            for &word in words {
                offsets.push((word, *end as u32));
                *end += u64::from(WORD_BYTES);
            }
        }
        offsets
    }
}

impl Lowering<'_> {
    /// Gives a new variable a home, if the debugging information names its register.
    pub fn consider_home(&mut self, variable: Variable, register: RegisterId, ty: Type) {
        let watched = &self.surroundings.layout.watched_registers[self.frame.id];
        if !watched.is_empty() && watched.contains(self.frame.body.registers[register].name) {
            let words = if ty == Type::Wide { 2 } else { 1 };
            let offsets = (0..words).map(|_| self.function.add_value(Type::Word)).collect();
            self.placement.homes.0.insert(variable, Home { register, ty, offsets });
        }
    }

    pub fn load_home(&mut self, home: &Home) -> Operand {
        // The home is always there to be read, whatever the guard.
        let guard = self.guard.take();
        let mut load = |offset| {
            let address = self.home_address(offset);
            self.value(STACK.load(WORD_BYTES, false), Type::Word, &address)
        };
        let words: SmallVec<[Operand; 2]> = home.offsets.iter().map(|&it| load(it)).collect();
        self.guard = guard;
        match home.ty {
            Type::Predicate => self.is_nonzero(words[0]),
            Type::Wide => self.pack(words[0], words[1]),
            _ => words[0],
        }
    }

    pub fn store_home(&mut self, home: &Home, value: Operand) {
        let words = match home.ty {
            Type::Predicate => vec![self.select(value, Operand::word(1), Operand::ZERO)],
            Type::Wide => vec![self.low(value), self.high(value)],
            _ => vec![value],
        };
        for (&offset, word) in home.offsets.iter().zip(words) {
            let [base, offset] = self.home_address(offset);
            self.emit(STACK.store(WORD_BYTES).into(), &[], &[base, offset, word]);
        }
    }

    fn home_address(&self, offset: Value) -> [Operand; 2] {
        [FRAME.with_role(Role::Base), self.function.operand(offset).with_role(Role::Offset)]
    }
}
