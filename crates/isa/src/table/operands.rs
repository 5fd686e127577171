//! The operands, layouts and fields that several families share.

use std::ops::Range;

pub(super) use crate::Generation::{Sm75, Sm80, Sm89, Sm90, Sm100, Sm103, Sm120};
pub(super) use crate::bits::{Bits, Number};
pub(super) use crate::form::{Field, Form, Layout, USES_UNIFORM, field};
pub(super) use crate::slot::Fallback::{False, Immediate, Null};
pub(super) use crate::slot::{
    AddressFields, AddressPart, BaseSuffix, Decoration, Notation, Place, RegisterField, Slot,
    Switch,
};
pub(super) use crate::{Adjust, Modifier, Modifiers, Opcode::*, RegisterFile};

/// A condition that holds when an instruction has any of these modifiers.
macro_rules! with {
    ($($modifier:ident)|+) => {
        (|modifiers: Modifiers| $(modifiers.contains(Modifier::$modifier))||+)
    };
}
pub(super) use with;

/// A condition that holds when an instruction has none of these modifiers.
macro_rules! without {
    ($($modifier:ident)|+) => { (|modifiers: Modifiers| !with!($($modifier)|+)(modifiers)) };
}
pub(super) use without;

// Places

pub const fn register(file: RegisterFile, start: u8) -> Place {
    Place::Register(RegisterField::new(file, start))
}

pub const fn general(start: u8) -> Place {
    register(RegisterFile::General, start)
}

pub const fn uniform(start: u8) -> Place {
    register(RegisterFile::Uniform, start)
}

pub const fn predicate(start: u8) -> Place {
    register(RegisterFile::Predicate, start)
}

pub const fn unsigned(range: Range<u8>) -> Place {
    Place::Immediate(Number::unsigned(Bits::new(range)))
}

const CONSTANT: Place =
    Place::Constant { offset: Number::signed(Bits::new(40..54)).in_words(), index: None };

// Layouts, named for what the operands `B` and `C` are: a general register, an immediate, a
// constant or a uniform register. Whichever is not a general register is stored at bit 32.

pub const RR: Layout = Layout::new(0x200, general(32), general(64));
pub const IR: Layout = Layout::new(0x800, unsigned(32..64), general(64));
pub const CR: Layout = Layout::new(0xa00, CONSTANT, general(64));
pub const UR: Layout = Layout::new(0xc00, uniform(32), general(64)).set(&[USES_UNIFORM]);
pub const RI: Layout = Layout::new(0x400, general(64), unsigned(32..64));
pub const RC: Layout = Layout::new(0x600, general(64), CONSTANT);
pub const RU: Layout = Layout::new(0xe00, general(64), uniform(32)).set(&[USES_UNIFORM]);
/// There is no `B`, and `C` is a register in its place.
pub const ONLY_R: Layout = Layout::new(0x200, Place::Absent, general(32));

/// `B` is of any kind, and `C` is a register.
pub const ANY_B: &[Layout] = &[RR, IR, UR, CR];
/// One of `B` and `C` is of any kind.
pub const ANY_B_OR_C: &[Layout] = &[RR, IR, RI, UR, RU, CR, RC];
/// There is no `B`, and `C` is of any kind.
pub const ANY_C: &[Layout] = &[ONLY_R, RI, RU, RC];

// Results

/// The destination.
pub const D: Slot = Slot::result(general(16));
/// The destination of an ordinary instruction that writes a uniform register.
pub const UNIFORM_D: Slot = Slot::result(uniform(16));
pub const P_OUT: Slot = Slot::result(predicate(81));
pub const SECOND_P_OUT: Slot = Slot::result(predicate(84));

// Sources

pub const A: Slot = Slot::source(general(24)).reuse(0);
pub const B: Slot = Slot::source(Place::First).reuse(1);
pub const C: Slot = Slot::source(Place::Second).reuse(2);
pub const SIGNED_B: Slot = B.written(Notation::SignedHex);
/// `B` and `C` where they can only be registers.
pub const REGISTER_B: Slot = Slot::source(general(32));
pub const REGISTER_C: Slot = Slot::source(general(64));
/// Operands that a form's own layouts place.
pub const FIRST: Slot = Slot::source(Place::First);
pub const SECOND: Slot = Slot::source(Place::Second);
pub const KEYWORD: Slot = Slot::source(Place::Keyword);

pub const P_IN: Slot = Slot::source(predicate(87)).adjusts(&[not(90)]);
pub const SECOND_P_IN: Slot = Slot::source(predicate(77)).adjusts(&[not(80)]);
pub const THIRD_P_IN: Slot = Slot::source(predicate(68)).adjusts(&[not(71)]);

pub const fn immediate(range: Range<u8>) -> Slot {
    Slot::source(unsigned(range))
}

/// A predicate that is stored inverted, and is true unless it is given.
pub const fn inverted_predicate(file: RegisterFile, start: u8) -> Slot {
    Slot::source(Place::Register(RegisterField {
        is_inverted: true,
        ..RegisterField::new(file, start)
    }))
    .optional(Null)
}

// Adjustments

pub const fn not(bit: u8) -> Switch {
    Switch::bit(Adjust::NOT, bit)
}

pub const fn negate(bit: u8) -> Switch {
    Switch::bit(Adjust::NEGATE, bit)
}

pub const fn absolute(bit: u8) -> Switch {
    Switch::bit(Adjust::ABSOLUTE, bit)
}

pub const SIGN_AT_32: &[Switch] = &[negate(63), absolute(62)];
pub const SIGN_AT_64: &[Switch] = &[negate(75), absolute(74)];
pub const FLOAT_A: Slot = A.adjusts(&[negate(72), absolute(73)]);
pub const FLOAT_B: Slot = B.adjusts_at(SIGN_AT_32, SIGN_AT_64).written(Notation::F32);
pub const FLOAT_C: Slot = C.adjusts_at(SIGN_AT_32, SIGN_AT_64).written(Notation::F32);

// Fields

pub const ROUNDING: Field = field!(78..80: 0, 1 = RM, 2 = RP, 3 = RZ);
pub const FTZ: Field = field!(80: FTZ);
pub const FTZ_OR_FMZ: Field = field!(76..77, 80..81: 0, 1 = FMZ, 2 = FTZ);
pub const SAT: Field = field!(77: SAT);
/// How a comparison is combined with a predicate.
pub const COMBINE: Field = field!(74..76: 0 = AND, 1 = OR, 2 = XOR).implied();
pub const FLOAT_COMPARISON: Field = field!(76..80:
    0 = F, 1 = LT, 2 = EQ, 3 = LE, 4 = GT, 5 = NE, 6 = GE, 7 = NUM,
    8 = NAN, 9 = LTU, 10 = EQU, 11 = LEU, 12 = GTU, 13 = NEU, 14 = GEU, 15 = T);

/// The registers that the value named by a size or a type takes.
pub fn words(modifiers: Modifiers) -> u8 {
    if with!(_128 | F32x4 | F16x8 | BF16x8 | E4M3x16 | E5M2x16)(modifiers) {
        4
    } else if with!(_64 | U64 | S64 | SD64 | F64 | F32x2 | F16x4 | BF16x4 | E4M3x8 | E5M2x8)(
        modifiers,
    ) {
        2
    } else {
        1
    }
}
