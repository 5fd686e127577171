//! What an instruction reads.

use warpsmith_cubin::AddressPart;
use warpsmith_isa::{Adjust, RegisterFile, SpecialRegister};

use super::{Block, Symbol, Value};

/// The shape of a value. What its bits mean is up to the instruction that reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize)]
pub enum Type {
    Predicate,
    /// 32 bits. A narrower PTX value sits in the low bits of one, under unspecified high bits.
    #[default]
    Word,
    /// 64 bits, until selection splits them into two words.
    Wide,
    /// A word that has been spilled to the stack.
    Slot,
}

impl Type {
    pub fn bits(self) -> u32 {
        match self {
            Self::Predicate => 1,
            Self::Word | Self::Slot => 32,
            Self::Wide => 64,
        }
    }

    /// The value with every bit set.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// The number that `bits` stand for in two's complement.
    pub fn signed(self, bits: u64) -> i64 {
        let unused = 64 - self.bits();
        (bits << unused) as i64 >> unused
    }
}

/// 64 bits with the alignment of 32. That makes an operand a third smaller, and passes spend much
/// of their time waiting for instructions to come from memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub struct Packed(pub u64);

/// Where an operand's bits come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Value(Value),
    /// Bits, zero-extended from the operand's type.
    Immediate(Packed),
    /// A fixed place in a constant bank.
    Constant {
        bank: u8,
        offset: u32,
    },
    Special(SpecialRegister),
    /// A register that no value lives in: the stack pointer, a barrier, an allocated predicate.
    Register(RegisterFile, u8),
    /// The address of a block.
    Block(Block),
    /// A word of an address that the linker fills in.
    Symbol(Symbol, AddressPart),
    /// Any bits will do.
    Undefined,
}

/// What an operand is to its instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize)]
pub enum Role {
    /// A source, or the first word of one that is a run of registers.
    #[default]
    Plain,
    /// The next word of the run that the operand before it belongs to.
    Continued,
    /// Part of the encoding, such as a lookup table: never moved into a register.
    Literal,
    /// The uniform pair that a global access names. It starts an address.
    Descriptor,
    /// The register part of an address, or the index into a constant bank.
    Base,
    /// The uniform part of an address.
    UniformBase,
    /// The immediate part of an address, or the place in a constant bank. It ends an address.
    Offset,
    /// The lanes that must arrive before a collective operation takes place.
    Members,
    /// Kept in its register until here, but not encoded.
    Implicit,
    /// What a result's register holds beforehand, and so its value where the guard is false.
    /// An instruction has none of these, or one for each result, after its sources.
    Tied,
    /// The predicate that lets the instruction run. It comes last.
    Guard,
}

/// One input of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub source: Source,
    pub ty: Type,
    pub role: Role,
    /// Neutral operations allow only `NOT`, and only on predicates.
    pub adjust: Adjust,
}

impl Operand {
    pub const ZERO: Self = Self::word(0);
    pub const TRUE: Self = Self::new(Source::Immediate(Packed(1)), Type::Predicate);
    pub const FALSE: Self = Self::new(Source::Immediate(Packed(0)), Type::Predicate);

    pub const fn new(source: Source, ty: Type) -> Self {
        Self { source, ty, role: Role::Plain, adjust: Adjust::empty() }
    }

    /// An immediate of the low bits of `bits`.
    pub fn immediate(ty: Type, bits: u64) -> Self {
        Self::new(Source::Immediate(Packed(bits & ty.mask())), ty)
    }

    pub const fn word(bits: u32) -> Self {
        Self::new(Source::Immediate(Packed(bits as u64)), Type::Word)
    }

    pub const fn wide(bits: u64) -> Self {
        Self::new(Source::Immediate(Packed(bits)), Type::Wide)
    }

    pub const fn float(number: f32) -> Self {
        Self::word(number.to_bits())
    }

    pub const fn literal(bits: u32) -> Self {
        Self::word(bits).with_role(Role::Literal)
    }

    pub const fn constant(ty: Type, bank: u8, offset: u32) -> Self {
        Self::new(Source::Constant { bank, offset }, ty)
    }

    pub const fn special(register: SpecialRegister) -> Self {
        Self::new(Source::Special(register), Type::Word).with_role(Role::Literal)
    }

    pub const fn undefined(ty: Type) -> Self {
        Self::new(Source::Undefined, ty)
    }

    pub const fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub const fn plain(self) -> Self {
        self.with_role(Role::Plain)
    }

    /// The same source, with no role and no adjustment.
    pub const fn bare(self) -> Self {
        Self::new(self.source, self.ty)
    }

    /// The operand with `adjust` applied on top of its own.
    pub fn adjusted(mut self, adjust: Adjust) -> Self {
        if adjust.contains(Adjust::ABSOLUTE) {
            self.adjust -= Adjust::NEGATE;
        }
        // Once both halves are the same, choosing one of them changes nothing.
        let adjust =
            if self.adjust.intersects(Adjust::HALVES) { adjust - Adjust::HALVES } else { adjust };
        let toggled = Adjust::NEGATE | Adjust::NOT;
        self.adjust = (self.adjust ^ (adjust & toggled)) | (adjust - toggled);
        match self.source {
            Source::Immediate(bits) if self.ty == Type::Predicate && self.is_inverted() => Self {
                source: Source::Immediate(Packed(bits.0 ^ 1)),
                adjust: Adjust::empty(),
                ..self
            },
            _ => self,
        }
    }

    pub fn negated(self) -> Self {
        self.adjusted(Adjust::NEGATE)
    }

    pub fn absolute(self) -> Self {
        self.adjusted(Adjust::ABSOLUTE)
    }

    pub fn inverted(self) -> Self {
        self.adjusted(Adjust::NOT)
    }

    pub fn inverted_if(self, condition: bool) -> Self {
        if condition { self.inverted() } else { self }
    }

    pub fn is_inverted(self) -> bool {
        self.adjust.contains(Adjust::NOT)
    }

    /// This operand, reading `replacement` in place of its source.
    pub fn reading(self, replacement: Self) -> Self {
        replacement.with_role(self.role).adjusted(self.adjust)
    }

    pub fn value(self) -> Option<Value> {
        match self.source {
            Source::Value(value) => Some(value),
            _ => None,
        }
    }

    pub fn symbol(self) -> Option<(Symbol, AddressPart)> {
        match self.source {
            Source::Symbol(symbol, part) => Some((symbol, part)),
            _ => None,
        }
    }

    /// The bits of an immediate that is read as it is.
    pub fn bits(self) -> Option<u64> {
        match self.source {
            Source::Immediate(bits) if self.adjust.is_empty() => Some(bits.0),
            _ => None,
        }
    }

    pub fn is_zero(self) -> bool {
        self.bits() == Some(0)
    }

    pub fn is_undefined(self) -> bool {
        self.source == Source::Undefined
    }

    /// The low and high word of a wide operand that is not a value.
    pub fn fixed_words(self) -> Option<[Self; 2]> {
        let sources = match self.source {
            Source::Immediate(Packed(bits)) => {
                [bits & 0xffff_ffff, bits >> 32].map(Packed).map(Source::Immediate)
            }
            Source::Constant { bank, offset } => {
                [offset, offset + 4].map(|offset| Source::Constant { bank, offset })
            }
            Source::Undefined => [Source::Undefined; 2],
            _ => return None,
        };
        Some(sources.map(|source| Self::new(source, Type::Word)))
    }

    /// `words` as one source that takes a run of registers.
    pub fn run(words: impl IntoIterator<Item = Self>) -> impl Iterator<Item = Self> {
        let role = |index| if index == 0 { Role::Plain } else { Role::Continued };
        words.into_iter().enumerate().map(move |(index, word)| word.with_role(role(index)))
    }
}
