//! The `literals` pass: makes a constant pool of the doubles that do not fit an immediate.
//!
//! An immediate holds only the high word of a double, so each coefficient of a polynomial would
//! cost two moves. As an operand in a bank it costs nothing.
//!
//! It needs selected code that has not been legalized, and a kernel with a bank of its own. It
//! leaves those operands naming places in the bank, and their values in [`Literals`].

use rustc_hash::FxHashMap;

use crate::ir::{Float, Function, Instruction, Operand, Packed, Role, Source, Type};

const BANK: u8 = 2;
/// Half of the bank. What does not fit is moved into registers.
const CAPACITY: usize = 4096;

/// The wide values in a kernel's own bank, which all its functions share.
pub struct Literals {
    values: Vec<u64>,
    indices: FxHashMap<u64, usize>,
}

impl Literals {
    /// The first `reserved` places are for [`Self::into_bytes`] to fill.
    pub fn new(reserved: usize) -> Self {
        Self { values: vec![0; reserved], indices: FxHashMap::default() }
    }

    pub fn into_bytes(mut self, reserved: impl Iterator<Item = u64>) -> Vec<u8> {
        self.values.iter_mut().zip(reserved).for_each(|(place, value)| *place = value);
        self.values.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    fn offset_of(&mut self, value: u64) -> Option<u32> {
        if self.values.len() < CAPACITY && !self.indices.contains_key(&value) {
            self.indices.insert(value, self.values.len());
            self.values.push(value);
        }
        self.indices.get(&value).map(|index| (index * size_of::<u64>()) as u32)
    }
}

pub fn pool_literals(function: &mut Function, literals: &mut Literals) {
    for &inst in function.order.iter().flat_map(|&block| &function.blocks[block].insts) {
        let instruction = &mut function.insts[inst];
        let Some((start, value)) = poolable(instruction) else { continue };
        let Some(offset) = literals.offset_of(value) else { continue };
        for (word, offset) in instruction.operands[start..].iter_mut().zip([offset, offset + 4]) {
            word.source = Source::Constant { bank: BANK, offset };
        }
    }
}

/// The position and the bits of a double that would have to be moved. An encoding has room for
/// one operand that is no register, so there is none if another operand takes that room.
fn poolable(instruction: &Instruction) -> Option<(usize, u64)> {
    instruction.machine().filter(|machine| machine.float_sources() == Some(Float::Double))?;
    let mut found = None;
    for (start, pair) in instruction.operands.windows(2).enumerate() {
        let is_double = |[low, high]: [Operand; 2]| {
            low.ty == Type::Word && low.role == Role::Plain && high.role == Role::Continued
        };
        match (pair[0].source, pair[1].source) {
            _ if !is_double([pair[0], pair[1]]) => {}
            (Source::Immediate(Packed(0)), Source::Immediate(Packed(0))) => {}
            (Source::Immediate(Packed(0)), Source::Immediate(_)) | (Source::Constant { .. }, _) => {
                return None;
            }
            (Source::Immediate(Packed(low)), Source::Immediate(Packed(high))) => {
                found = Some((start, high << 32 | low));
            }
            _ => {}
        }
    }
    found
}
