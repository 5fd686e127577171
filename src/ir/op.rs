//! What an instruction does.

use warpsmith_isa::{Adjust, Modifier, Modifiers, Opcode, timing::Class};

use super::{Spaces, Type};

/// An operation. The neutral ones take their width from their operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
pub enum Op {
    /// One operand for each predecessor of the block, in their order.
    Phi,
    Copy,
    /// `generic, within`: a copy of a generic address, which names the place that the second
    /// operand names within this space.
    #[serde(skip)]
    Generic(Spaces),
    /// `local, generic`: a copy of a local address that was computed from a generic one.
    FromGeneric,
    Binary(Binary),
    Compare(Condition, Sign),
    /// `predicate, if true, if false`
    Select,
    /// `low, high`
    Pack,
    Low,
    High,
    /// A machine instruction. A wide operand or result stands for a pair of registers, and all
    /// the results that are not predicates form one run.
    #[serde(skip)]
    Machine(Machine),
    /// Stores a word in a slot.
    Spill,
    /// Loads a word from a slot.
    Reload,
    /// Copies each operand to its result, all at once. Allocation moves values with it.
    Split,
    /// Gives what some fixed registers hold already, such as the arguments of a function.
    Claim,
    Jump,
    /// Goes to the first successor if its operand is true, and otherwise to the second.
    Branch,
    /// Goes to the first successor unless the whole warp is converged here.
    BranchIfDiverged,
    /// Takes all the lanes that are here to the first successor if its operand is true in any of
    /// them, so that they do not diverge. That way must be right for every lane.
    BranchIfAny,
    /// Goes to the successor that its operand numbers.
    Switch,
    /// Ends the thread.
    Exit,
}

impl Op {
    pub const fn machine(opcode: Opcode, modifiers: &[Modifier]) -> Self {
        Self::Machine(Machine::new(opcode, Modifiers::new(modifiers)))
    }

    pub fn is_terminator(self) -> bool {
        matches!(
            self,
            Self::Jump
                | Self::Branch
                | Self::BranchIfDiverged
                | Self::BranchIfAny
                | Self::Switch
                | Self::Exit
        )
    }
}

/// A machine operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    pub opcode: Opcode,
    pub modifiers: Modifiers,
    pub traits: Traits,
}

impl Machine {
    /// Copies to a uniform register a word that all the lanes which run it agree on.
    pub const TO_UNIFORM: Self =
        Self::new(Opcode::R2UR, Modifiers::NONE).with_traits(Traits::UNIFORM);

    pub const fn new(opcode: Opcode, modifiers: Modifiers) -> Self {
        Self { opcode, modifiers, traits: Traits::empty() }
    }

    pub const fn with_traits(self, traits: Traits) -> Self {
        Self { traits: self.traits.union(traits), ..self }
    }

    pub const fn with(self, modifier: Modifier) -> Self {
        Self { modifiers: self.modifiers.with(modifier), ..self }
    }

    pub const fn without(self, modifier: Modifier) -> Self {
        Self { modifiers: self.modifiers.without(modifier), ..self }
    }

    pub const fn has(self, modifier: Modifier) -> bool {
        self.modifiers.contains(modifier)
    }

    /// Its timing class.
    pub fn class(self) -> Class {
        Class::of(self.opcode, self.modifiers)
    }

    /// The format of its data sources, if they are floats that it can negate as it reads them.
    pub fn float_sources(self) -> Option<Float> {
        use {Modifier::*, Opcode::*};
        let has_any = |modifiers: &[Modifier]| modifiers.iter().any(|&one| self.has(one));
        match self.opcode {
            FADD | FMUL | FFMA | FMNMX | FSETP | FSET | FCHK => Some(Float::Single),
            FADD2 | FMUL2 | FFMA2 | FMNMX3 => Some(Float::Single),
            HADD2 | HMUL2 | HFMA2 | HMNMX2 | HSET2 | HSETP2 => {
                Some(if self.has(BF16_V2) { Float::Bfloats } else { Float::Halves })
            }
            DADD | DMUL | DFMA | DSETP => Some(Float::Double),
            MUFU if !has_any(&[F16, BF16, RCP64H, RSQ64H]) => Some(Float::Single),
            F2I | F2F | FRND if has_any(&[FROM_F16, FROM_BF16]) => None,
            FRND if has_any(&[F16, BF16]) => None,
            FRND if self.has(F64) => Some(Float::Double),
            F2I | F2F | FRND => {
                Some(if self.has(FROM_F64) { Float::Double } else { Float::Single })
            }
            _ => None,
        }
    }

    /// Whether it reads just one 16-bit float from a source.
    pub fn reads_one_half(self) -> bool {
        use {Modifier::*, Opcode::*};
        match self.opcode {
            MUFU | FRND => self.has(F16) || self.has(BF16),
            F2I | F2F => self.has(FROM_F16) || self.has(FROM_BF16),
            HADD2 => self.has(F32),
            _ => false,
        }
    }
}

/// A floating-point format that takes whole registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    Single,
    Double,
    /// Two `f16` in a word.
    Halves,
    /// Two `bf16` in a word.
    Bfloats,
}

impl Float {
    /// The pair that has these bits in each half.
    pub(crate) fn both_halves(half: u16) -> u32 {
        u32::from(half) << u16::BITS | u32::from(half)
    }

    pub fn is_pair(self) -> bool {
        matches!(self, Self::Halves | Self::Bfloats)
    }

    /// What an operand with these `bits` stands for once its adjustment is made.
    pub fn adjusted(self, bits: u64, adjust: Adjust) -> u64 {
        let signs = match self {
            Self::Single => 1 << 31,
            Self::Double => 1 << 63,
            Self::Halves | Self::Bfloats => 0x8000_8000,
        };
        let bits = if adjust.contains(Adjust::H0_H0) {
            (bits & 0xffff) * 0x1_0001
        } else if adjust.contains(Adjust::H1_H1) {
            (bits >> 16) * 0x1_0001
        } else {
            bits
        };
        let signs_if = |flag| if adjust.contains(flag) { signs } else { 0 };
        bits & !signs_if(Adjust::ABSOLUTE) ^ signs_if(Adjust::NEGATE)
    }
}

impl From<Machine> for Op {
    fn from(machine: Machine) -> Self {
        Self::Machine(machine)
    }
}

bitflags::bitflags! {
    /// What PTX says about an instruction that its encoding does not.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Traits: u16 {
        /// A multiplication or addition with no explicit rounding, which may become part of an FMA.
        const CONTRACTIBLE = 1;
        /// Every lane of the warp executes it, and they must do so together.
        const ALIGNED = 1 << 1;
        /// It synchronizes with lanes that wait at another instruction of its kind.
        const COLLECTIVE = 1 << 2;
        /// The cubin points it out to tools, with the register of its implicit operand if it has
        /// one.
        const ANNOTATED = 1 << 3;
        /// One of two operations on singles that PTX wrote as one on a pair.
        const PAIRED = 1 << 4;
        /// A call whose results depend on its arguments alone, and that has no effect.
        const ROUTINE = 1 << 7;
        /// An access that other threads may be watching, or that watches them.
        const VOLATILE = 1 << 8;
        /// It starts only when every earlier load has finished.
        const DRAINS = 1 << 9;
        /// A step of an atomic update that fails only if another succeeds, and so waits for nobody.
        const LOCK_FREE = 1 << 10;
        /// No two lanes of a warp execute it together.
        const ONE_LANE = 1 << 11;
        /// An `R2UR` whose source is the same in all the lanes that run it.
        const UNIFORM = 1 << 12;
    }
}

/// How bits are read as an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
pub enum Sign {
    Unsigned,
    Signed,
}

impl Sign {
    pub fn of(is_signed: bool) -> Self {
        if is_signed { Self::Signed } else { Self::Unsigned }
    }

    /// The number that `bits` of type `ty` stand for.
    pub fn number(self, ty: Type, bits: u64) -> i128 {
        match self {
            Self::Unsigned => bits.into(),
            Self::Signed => ty.signed(bits).into(),
        }
    }
}

/// An operation on two integers. `And`, `Or` and `Xor` take predicates too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    /// Two words give a wide product.
    MultiplyWide(Sign),
    And,
    Or,
    Xor,
    /// The distance is an unsigned word. From the operand's width on, every bit is shifted out.
    ShiftLeft,
    ShiftRight(Sign),
    Minimum(Sign),
    Maximum(Sign),
    /// It rounds towards zero. With a divisor of zero, this and the remainder are all ones.
    Divide(Sign),
    Remainder(Sign),
}

impl Binary {
    pub fn is_commutative(self) -> bool {
        use Binary::*;
        !matches!(self, Subtract | ShiftLeft | ShiftRight(_) | Divide(_) | Remainder(_))
    }

    pub fn result_type(self, left: Type) -> Type {
        if matches!(self, Self::MultiplyWide(_)) { Type::Wide } else { left }
    }

    /// The result for a left operand of type `ty`.
    pub fn evaluate(self, ty: Type, left: u64, right: u64) -> u64 {
        let numbers = |sign: Sign| (sign.number(ty, left), sign.number(ty, right));
        let result = match self {
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::Multiply => left.wrapping_mul(right),
            Self::MultiplyWide(sign) => (numbers(sign).0 * numbers(sign).1) as u64,
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::ShiftLeft => (u128::from(left) << right.min(64)) as u64,
            Self::ShiftRight(sign) => (numbers(sign).0 >> right.min(64)) as u64,
            Self::Minimum(sign) => numbers(sign).0.min(numbers(sign).1) as u64,
            Self::Maximum(sign) => numbers(sign).0.max(numbers(sign).1) as u64,
            Self::Divide(_) | Self::Remainder(_) if right == 0 => u64::MAX,
            Self::Divide(sign) => (numbers(sign).0 / numbers(sign).1) as u64,
            Self::Remainder(sign) => (numbers(sign).0 % numbers(sign).1) as u64,
        };
        result & self.result_type(ty).mask()
    }
}

/// A relation between two integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
pub enum Condition {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Condition {
    pub fn holds(self, left: i128, right: i128) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Less => left < right,
            Self::LessOrEqual => left <= right,
            Self::Greater => left > right,
            Self::GreaterOrEqual => left >= right,
        }
    }

    /// The condition that holds with the operands exchanged.
    pub fn swapped(self) -> Self {
        match self {
            Self::Equal | Self::NotEqual => self,
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
        }
    }

    /// The condition that holds whenever this one does not.
    pub fn opposite(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
        }
    }

    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }

    pub fn modifier(self) -> Modifier {
        match self {
            Self::Equal => Modifier::EQ,
            Self::NotEqual => Modifier::NE,
            Self::Less => Modifier::LT,
            Self::LessOrEqual => Modifier::LE,
            Self::Greater => Modifier::GT,
            Self::GreaterOrEqual => Modifier::GE,
        }
    }
}
