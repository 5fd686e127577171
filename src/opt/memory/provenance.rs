//! Which state space each generic address is proven to point into.
//!
//! A pointer starts at an [`Op::Generic`] and keeps its space through selections, phis, alignment
//! and the addition of an offset. Not every number is an offset: the distance between two spaces
//! takes a pointer from one to the other, and it may arrive by any arithmetic, by a parameter or
//! through memory. Such a distance does not fit in a word, so only what is computed from words
//! counts.

use cranelift_entity::SecondaryMap;

use crate::ir::{Binary, Function, Instruction, Op, Operand, Sign, Spaces, Type, Value};

/// Each round takes what is known round one more back edge.
const MAX_ROUNDS: usize = 12;
/// Clearing these bits leaves an address in its window.
const ALIGNMENT_BITS: u64 = 0xfff;

/// What a wide value is made of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Not looked at yet, or undefined.
    Pending,
    Pointer(Spaces),
    /// Words, scaled by at most this many bits. At 32, one could be the high half of a distance.
    Offset(u32),
    Unknown,
}

use Kind::*;

impl Kind {
    /// That of a value which may be either.
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Pending, kind) | (kind, Pending) => kind,
            (Offset(left), Offset(right)) => Offset(left.max(right)),
            _ if self == other => self,
            _ => Unknown,
        }
    }

    fn scaled(self, bits: u64) -> Self {
        match self {
            Offset(scale) if u64::from(scale) + bits < 32 => Offset(scale + bits as u32),
            Pending => Pending,
            _ => Unknown,
        }
    }
}

pub struct Provenance(SecondaryMap<Value, Kind>);

impl Provenance {
    /// `None` if the function's loops are too deep to follow.
    pub fn new(function: &Function) -> Option<Self> {
        let mut known = Self(function.value_map(Pending));
        for _ in 0..MAX_ROUNDS {
            let mut has_changed = false;
            for (_, inst) in function.layout() {
                for &result in &function[inst].results {
                    let kind = match function[result].ty {
                        Type::Wide => known.0[result].join(known.result(function, &function[inst])),
                        _ => Unknown,
                    };
                    has_changed |= std::mem::replace(&mut known.0[result], kind) != kind;
                }
            }
            if !has_changed {
                return Some(known);
            }
        }
        None
    }

    pub fn space_of(&self, operand: Operand) -> Option<Spaces> {
        if let Pointer(space) = self.kind(operand) { Some(space) } else { None }
    }

    fn kind(&self, operand: Operand) -> Kind {
        match (operand.value(), operand.bits()) {
            (Some(value), _) => self.0[value],
            (_, Some(bits)) if operand.ty.signed(bits).unsigned_abs() < 1 << 32 => Offset(0),
            _ if operand.is_undefined() => Pending,
            _ => Unknown,
        }
    }

    fn result(&self, function: &Function, instruction: &Instruction) -> Kind {
        let is_sign = |high| {
            let shift = function.matches(high, Op::Binary(Binary::ShiftRight(Sign::Signed)));
            shift.is_some_and(|[_, distance]| distance.bits() == Some(31))
        };
        match (instruction.op, &instruction.operands[..]) {
            (Op::Generic(space), _) => Pointer(space),
            (Op::Phi, choices) | (Op::Select, [_, choices @ ..]) => {
                choices.iter().map(|&choice| self.kind(choice)).fold(Pending, Kind::join)
            }
            (Op::Pack, &[_, high]) if high.is_zero() || is_sign(high) => Offset(0),
            (Op::Binary(binary), &[left, right]) => self.binary(binary, left, right),
            _ => Unknown,
        }
    }

    fn binary(&self, binary: Binary, left: Operand, right: Operand) -> Kind {
        use Binary::*;
        let constant = right.bits();
        let factor_bits =
            constant.and_then(|it| right.ty.signed(it).unsigned_abs().checked_ilog2());
        match (binary, self.kind(left), self.kind(right)) {
            (MultiplyWide(_), ..) => Offset(factor_bits.unwrap_or(0)),
            (Multiply, kind, _) => factor_bits.map_or(Unknown, |bits| kind.scaled(bits.into())),
            (ShiftLeft, kind, _) => constant.map_or(Unknown, |bits| kind.scaled(bits)),
            (ShiftRight(_), kind, _) => kind.scaled(0),
            (And, ..) if constant.is_some_and(|mask| mask < 1 << 32) => Offset(0),
            (_, Pending, _) | (_, _, Pending) => Pending,
            (_, Offset(left), Offset(right)) => Offset(left.max(right)),
            (Add | Subtract, Pointer(space), Offset(_)) | (Add, Offset(_), Pointer(space)) => {
                Pointer(space)
            }
            (And, Pointer(space), _) if constant.is_some_and(|mask| !mask <= ALIGNMENT_BITS) => {
                Pointer(space)
            }
            _ => Unknown,
        }
    }
}
