//! Plain loads and stores, taken apart.

use warpsmith_isa::{Modifier, Opcode};

use crate::ir::{Instruction, Machine, Operand, Role, Sign, Source};

const SIZES: [(Modifier, i32); 6] = [
    (Modifier::U8, 1),
    (Modifier::S8, 1),
    (Modifier::U16, 2),
    (Modifier::S16, 2),
    (Modifier::_64, 8),
    (Modifier::_128, 16),
];

/// What an access's offset counts from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Origin {
    /// The opcode that loads from its state space.
    pub load: Opcode,
    pub bank: Option<u8>,
    pub base: Operand,
    /// The uniform part of the address, or zero.
    pub uniform: Operand,
}

/// A load or store that is not volatile and has no order, at a fixed offset from its base.
#[derive(Clone, Copy)]
pub struct Access {
    /// Its operation, less the size.
    pub machine: Machine,
    pub origin: Origin,
    pub offset: i32,
    pub bytes: i32,
    /// How a load of less than a word is extended.
    pub sign: Sign,
    /// How many operands make up the address. The data of a store comes next.
    pub address_length: usize,
}

impl Access {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        use Opcode::*;
        let machine =
            instruction.machine().filter(|it| it.traits.is_empty() && !it.has(Modifier::_256))?;
        let load = match machine.opcode {
            LD | ST => LD,
            LDG | STG => LDG,
            LDS | STS => LDS,
            LDL | STL => LDL,
            LDC => LDC,
            _ => return None,
        };
        let (first, last) =
            (instruction.position(Role::Base)?, instruction.position(Role::Offset)?);
        let (base, uniform, offset) = match instruction.operands[first..=last] {
            [base, offset] => (base, Operand::ZERO, offset),
            [base, uniform @ Operand { role: Role::UniformBase, .. }, offset] => {
                (base, uniform, offset)
            }
            _ => return None,
        };
        let (bank, offset) = match offset.source {
            Source::Constant { bank, offset } => (Some(bank), offset as i32),
            _ => (None, offset.bits()? as i32),
        };
        let size = SIZES.into_iter().find(|size| machine.has(size.0));
        instruction.tied().is_empty().then_some(Self {
            machine: size.map_or(machine, |size| machine.without(size.0)),
            origin: Origin { load, bank, base: base.plain(), uniform: uniform.plain() },
            offset,
            bytes: size.map_or(4, |size| size.1),
            sign: Sign::of(machine.has(Modifier::S8) || machine.has(Modifier::S16)),
            address_length: last + 1,
        })
    }

    pub fn is_store(self) -> bool {
        self.machine.opcode != self.origin.load
    }

    pub fn end(self) -> i32 {
        self.offset + self.bytes
    }

    /// What `instruction`, which this describes, stores.
    pub fn data(self, instruction: &Instruction) -> &[Operand] {
        &instruction.sources()[self.address_length..]
    }
}
