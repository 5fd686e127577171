//! What a signature says about an operand, and what that comes to for one mnemonic.

use std::fmt;

use super::{Mnemonic, WordSet};
use crate::ptx::{Modifier, Opcode, Shape, Type};

/// An operand as the table describes it.
#[derive(Debug)]
pub(super) struct Pattern {
    pub kind: Kind,
    pub freedoms: Freedoms,
    pub ty: TypeRule,
    pub count: Count,
    pub values: Values,
    pub optional: bool,
    /// The operand exists only if the mnemonic has one of these words.
    pub condition: Option<&'static WordSet>,
}

/// An operand of one mnemonic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expected {
    pub kind: Kind,
    pub freedoms: Freedoms,
    /// Its type, or that of its elements or coordinates.
    pub ty: Type,
    /// How many elements or coordinates it has, unless it is a scalar.
    pub length: Option<u16>,
    /// What it may be if it is a constant.
    pub values: Values,
}

/// What sort of thing an operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A register that is written.
    Destination,
    /// `d|p`: a register and a predicate that are written.
    Pair,
    /// A register that is read and written.
    Accumulator,
    /// A register or a constant.
    Source,
    /// A register that is read.
    Register,
    Constant,
    /// Only `_`.
    Discard,
    /// A place in the first or the second state space that the mnemonic names.
    Address(u8),
    Label,
    /// A `.branchtargets` list.
    Table,
    /// All the operands of a `call`.
    Callee,
    /// `[texture, coordinates]`, perhaps with a sampler between them.
    Texture,
    /// `[surface, coordinates]`
    Surface,
    /// `[tensor map, coordinates]`
    Tensor,
    /// `[texture]`, `[sampler]` or `[surface]`.
    Handle,
    /// `[endpoint, offsets]`, of the fabric.
    Endpoint,
}

bitflags::bitflags! {
    /// What else may be written in an operand's place.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Freedoms: u16 {
        /// A register that is wider than the type.
        const LOOSE = 1 << 0;
        /// `_`
        const SINK = 1 << 1;
        /// `d|p`
        const PAIRED = 1 << 2;
        /// The address of a variable or a function.
        const SYMBOL = 1 << 3;
        /// A special register.
        const SPECIAL = 1 << 4;
        /// `{a}` for a scalar.
        const BRACED = 1 << 5;
        /// `-a`
        const NEGATABLE = 1 << 6;
        /// `a.b0` or `a.h1`
        const PART = 1 << 7;
        /// `a.h10`
        const HALVES = 1 << 8;
        /// `a.b3210`
        const BYTES = 1 << 9;
        /// A decimal constant, which stands for an `f32`.
        const MIXED = 1 << 10;
    }
}

/// A set of constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    Any,
    Range { first: i32, last: i32, step: i32 },
    PowersOfTwo { first: i32, last: i32 },
}

/// Where an operand's type comes from.
#[derive(Clone, Copy, Debug)]
pub(super) enum TypeRule {
    Fixed(Type),
    /// The mnemonic's type at this position.
    Written(u8),
    /// Twice as wide as the mnemonic's first type.
    Doubled,
}

/// Where an operand's length comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Count {
    Scalar,
    Fixed(u16),
    /// `.v2`, `.v4` or `.v8`, and a scalar without them.
    Vector,
    /// The coordinates of a texel, padded to a vector's length.
    Coordinates,
    /// The same, without those that choose a layer or a sample.
    Axes,
    /// The coordinates of a tensor.
    Rank,
    /// The offsets of an `im2col` copy.
    Offsets,
    /// An offset in an endpoint, and that of a counter if there is one.
    Counted,
    /// The registers of `.x1` to `.x128` matrices.
    Matrices,
    /// A mask word for every 32 lanes of tensor memory.
    Lanes,
    /// One thread's share of the left factor of a matrix product.
    A,
    /// One thread's share of the right factor.
    B,
    /// One thread's share of the product or of the addend.
    C,
}

impl Values {
    pub fn contains(self, value: i64) -> bool {
        let within = |first: i32, last: i32| (first.into()..=last.into()).contains(&value);
        match self {
            Self::Any => true,
            Self::Range { first, last, step } => {
                within(first, last) && (value as i32 - first) % step == 0
            }
            Self::PowersOfTwo { first, last } => within(first, last) && value.count_ones() == 1,
        }
    }
}

impl fmt::Display for Values {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Any => write!(formatter, "any value"),
            Self::Range { first, last, .. } if first == last => write!(formatter, "{first}"),
            Self::Range { first, last, step: 1 } => write!(formatter, "{first} to {last}"),
            Self::Range { first, last, step } => {
                write!(formatter, "{first} to {last} in steps of {step}")
            }
            Self::PowersOfTwo { first, last } => {
                write!(formatter, "a power of two from {first} to {last}")
            }
        }
    }
}

impl Expected {
    /// A scalar with no freedoms.
    pub const fn plain(kind: Kind, ty: Type) -> Self {
        Self { kind, freedoms: Freedoms::empty(), ty, length: None, values: Values::Any }
    }
}

impl Pattern {
    pub(super) fn resolve(&self, mnemonic: &Mnemonic) -> Expected {
        let mut ty = match self.ty {
            TypeRule::Fixed(ty) => ty,
            TypeRule::Written(position) => mnemonic.types[usize::from(position)],
            TypeRule::Doubled => match mnemonic.types[0] {
                Type::U16 => Type::U32,
                Type::S16 => Type::S32,
                Type::U32 => Type::U64,
                _ => Type::S64,
            },
        };
        let length = self.count.length(mnemonic, ty);
        let is_fragment = matches!(self.count, Count::A | Count::B | Count::C);
        if is_fragment && !matches!(ty, Type::F32 | Type::F64) {
            ty = Type::B32;
        }
        let mut freedoms = self.freedoms;
        if self.count == Count::Vector {
            freedoms |= Freedoms::BRACED;
        }
        Expected { kind: self.kind, freedoms, ty, length, values: self.values }
    }
}

impl Count {
    fn length(self, mnemonic: &Mnemonic, element: Type) -> Option<u16> {
        use Modifier::*;
        let pick = |choices: &[(Modifier, u16)]| {
            choices.iter().find(|(modifier, _)| mnemonic.has(*modifier)).map(|&(_, count)| count)
        };
        let rank = || pick(&[(Dim1, 1), (Dim2, 2), (Dim3, 3), (Dim4, 4), (Dim5, 5)]);
        match self {
            Self::Scalar => None,
            Self::Fixed(length) => Some(length),
            Self::Vector => pick(&[(V2, 2), (V4, 4), (V8, 8)]),
            Self::Coordinates => pick(&[(Dim1, 1), (Dim2, 2), (Array1, 2)]).or(Some(4)),
            Self::Axes => {
                pick(&[(Dim1, 1), (Array1, 1), (Dim3, 4), (Cube, 4), (ArrayCube, 4)]).or(Some(2))
            }
            Self::Rank => pick(&[(TileGather4, 5), (TileScatter4, 5)]).or(rank()),
            Self::Offsets if mnemonic.has(Im2col) => rank().map(|rank| rank - 2),
            Self::Offsets => Some(2),
            Self::Counted => pick(&[(CountedBytes, 2)]).or(Some(1)),
            Self::Matrices => {
                let counts = [X1, X2, X4, X8, X16, X32, X64, X128];
                let count = 1 << counts.iter().position(|&count| mnemonic.has(count))?;
                let is_double = mnemonic.shape == Some(Shape { m: 16, n: 16, k: 0 });
                let each = pick(&[(Tile16x128b, 2), (Tile16x256b, 4)]);
                Some(count * each.unwrap_or(if is_double { 2 } else { 1 }))
            }
            Self::Lanes => pick(&[(CtaGroup1, 4), (CtaGroup2, 8)]),
            Self::A | Self::B | Self::C => self.fragment_length(mnemonic, element),
        }
    }

    fn fragment_length(self, mnemonic: &Mnemonic, element: Type) -> Option<u16> {
        let shape = mnemonic.shape?;
        let [m, n, k] = [shape.m, shape.n, shape.k].map(u32::from);
        let is_sparse = mnemonic.has(Modifier::Sp) || mnemonic.has(Modifier::SpOrderedMetadata);
        let elements = match self {
            Self::A if is_sparse => m * k / 2,
            Self::A => m * k,
            Self::B => k * n,
            _ => m * n,
        };
        let threads = match mnemonic.opcode {
            // Its factors are stored several times over, whatever the shape.
            Opcode::Wmma if element == Type::F16 && self != Self::C => return Some(8),
            Opcode::Wgmma => 128,
            // Each quarter of the warp computes a product of its own.
            Opcode::Mma if (m, n, k) == (8, 8, 4) && element != Type::F64 => 8,
            _ => 32,
        };
        let is_padded = mnemonic.has(Modifier::KindF8f6f4) || mnemonic.has(Modifier::KindMxf8f6f4);
        let bits = if is_padded { element.bits().max(8) } else { element.bits() };
        Some((elements * bits / (threads * bits.max(32))) as u16)
    }
}
