//! The vocabulary of the instruction table: operands, where they are stored and how they look.

use std::ops::Range;

use crate::{
    Adjust, Generation, Instruction, Modifiers, Operand, OperandKind, Register, RegisterFile,
    Scoreboard,
    bits::{Bits, Number},
    form::{Condition, Form},
};

/// An operand of a form.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub is_result: bool,
    pub place: Place,
    pub count: Count,
    /// The adjustments that it can take.
    pub switches: &'static [Switch],
    /// What it takes in their stead when a layout stores it as a register at bit 64.
    pub high_switches: Option<&'static [Switch]>,
    /// What stands in when the operand is left out.
    pub default: Option<Fallback>,
    pub shown: Shown,
    pub notation: Notation,
    pub decoration: Decoration,
    /// Its bit in the reuse mask.
    pub reuse: Option<u8>,
    /// Whether the register, or the address's base, may be the null one.
    pub may_be_null: bool,
}

/// Where an operand is stored.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Register(RegisterField),
    Immediate(Number),
    Constant {
        offset: Number,
        index: Option<RegisterField>,
    },
    Address(AddressFields),
    Special,
    /// As a distance from the next instruction.
    Target(Number),
    /// Wherever the layout puts its first flexible operand.
    First,
    /// Wherever the layout puts its second flexible operand.
    Second,
    /// Nowhere: this layout has no such operand.
    Absent,
    /// No operand, but the place in the text of the form's keyword field.
    Keyword,
}

/// Where a register's number is stored.
#[derive(Clone, Copy, Debug)]
pub struct RegisterField {
    pub file: RegisterFile,
    pub start: u8,
    /// Whether the complement is stored, so that zeros mean the null register.
    pub is_inverted: bool,
    /// Where the number goes on after its three low bits, if it is split.
    pub rest: Option<u8>,
}

impl RegisterField {
    pub const fn new(file: RegisterFile, start: u8) -> Self {
        Self { file, start, is_inverted: false, rest: None }
    }

    /// `file` is what the form makes of this field's file.
    pub const fn bits(self, file: RegisterFile, generation: Generation) -> Bits {
        const LOW_BITS: u8 = 3;
        let (start, width) = (self.start, generation.field_width(file));
        match self.rest {
            None => Bits::new(start..start + width),
            Some(rest) => Bits::new(start..start + LOW_BITS).then(rest..rest + width - LOW_BITS),
        }
    }
}

/// Where the parts of an address are stored.
#[derive(Clone, Copy, Debug)]
pub struct AddressFields {
    pub descriptor: Option<AddressPart>,
    pub base: Option<AddressPart>,
    pub uniform: Option<AddressPart>,
    pub offset: Number,
    /// What follows the base register in the text.
    pub base_suffix: BaseSuffix,
    pub hides_null_uniform: bool,
    /// Whether an offset keeps its sign in the text when it is the whole address.
    pub signs_lone_offset: bool,
}

/// A register in an address.
#[derive(Clone, Copy, Debug)]
pub struct AddressPart {
    pub field: RegisterField,
    /// `None` leaves it to the slot.
    pub count: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaseSuffix {
    None,
    U32,
    Wide,
}

impl BaseSuffix {
    pub fn text(self) -> &'static str {
        match self {
            Self::None => "",
            Self::U32 => ".U32",
            Self::Wide => ".64",
        }
    }
}

/// The length of an operand's run of registers.
#[derive(Clone, Copy, Debug)]
pub enum Count {
    Fixed(u8),
    ByModifiers(fn(Modifiers) -> u8),
    ByInstruction(fn(&Instruction) -> u8),
}

/// An adjustment, and the value of the bits that asks for it.
#[derive(Clone, Copy, Debug)]
pub struct Switch {
    pub adjust: Adjust,
    pub bits: Bits,
    pub value: u8,
    pub exists: Condition,
}

impl Switch {
    pub const fn bit(adjust: Adjust, bit: u8) -> Self {
        Self::value(adjust, bit..bit + 1, 1)
    }

    pub const fn value(adjust: Adjust, range: Range<u8>, value: u8) -> Self {
        Self { adjust, bits: Bits::new(range), value, exists: |_| true }
    }

    pub const fn when(self, exists: Condition) -> Self {
        Self { exists, ..self }
    }
}

/// The value of an operand that is left out.
#[derive(Clone, Copy, Debug)]
pub enum Fallback {
    /// `RZ`, `PT` and their like.
    Null,

    /// `!PT`
    False,
    Immediate(u32),
}

/// When nvdisasm prints an operand.
#[derive(Clone, Copy, Debug)]
pub enum Shown {
    Always,
    UnlessDefault,
    /// The instruction ignores it otherwise, so that it must then be the default.
    When(Condition),
    /// It is the high word of the wide immediate before it.
    Never,
}

/// How an immediate is printed.
#[derive(Clone, Copy, Debug)]
pub enum Notation {
    Hex,
    SignedHex,
    /// The low word of a 64-bit number, whose high word is the next source.
    Wide,
    SignedWide,
    F16,
    BF16,
    F32,
    /// The high word of a double.
    F64,
    /// The high half, then the low one.
    F16Pair,
    BF16Pair,
    /// `SB1`
    Scoreboard,
    /// `{5,1}`
    ScoreboardSet,
    ByModifiers(fn(Modifiers) -> Notation),
}

/// The text around an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoration {
    None,
    /// A space comes before it in place of a comma.
    Spaced,
    /// It follows `PR`, the name of all the predicates together.
    AfterPredicates,
    Descriptor,
    MatrixDescriptor,
    /// It is an address in tensor memory.
    TensorMemory,
    /// `tmem[UR4], idesc[UR5]`: a pair that is written as its two registers.
    MetadataAndDescriptor,
    /// `[UR4], [UR5]`, likewise.
    TwoAddresses,
    /// `R4.F32x2.HI_LO`: a pair of singles, whose adjustments have names of their own.
    Singles,
    Suffix(&'static str),
}

impl Decoration {
    /// What comes before and after the operand's name.
    pub fn brackets(self, form: &Form) -> (&'static str, &'static str) {
        match self {
            Self::AfterPredicates if form.is_uniform => ("UPR, ", ""),
            Self::AfterPredicates => ("PR, ", ""),
            Self::Descriptor => ("desc[", "]"),
            Self::MatrixDescriptor => ("gdesc[", "]"),
            Self::TensorMemory | Self::MetadataAndDescriptor => ("tmem[", "]"),
            Self::TwoAddresses => ("[", "]"),
            _ => ("", ""),
        }
    }

    /// What comes before the second register of a pair, if that is written too.
    pub fn second_bracket(self) -> Option<&'static str> {
        match self {
            Self::MetadataAndDescriptor => Some("idesc["),
            Self::TwoAddresses => Some("["),
            _ => None,
        }
    }

    /// What comes last.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Suffix(suffix) => suffix,
            _ => "",
        }
    }
}

impl Place {
    /// The kind of operand that `form` stores here, if any.
    pub fn kind(&self, form: &Form) -> Option<OperandKind> {
        Some(match self {
            Self::Register(field) => form.file(field.file).into(),
            Self::Immediate(_) => OperandKind::Immediate,
            Self::Constant { .. } => OperandKind::Constant,
            Self::Address(_) => OperandKind::Address,
            Self::Special => OperandKind::Special,
            Self::Target(_) => OperandKind::Target,
            Self::First | Self::Second | Self::Absent | Self::Keyword => return None,
        })
    }
}

impl Slot {
    pub const fn source(place: Place) -> Self {
        Self {
            is_result: false,
            place,
            count: Count::Fixed(1),
            switches: &[],
            high_switches: None,
            default: None,
            shown: Shown::Always,
            notation: Notation::Hex,
            decoration: Decoration::None,
            reuse: None,
            may_be_null: true,
        }
    }

    pub const fn result(place: Place) -> Self {
        Self { is_result: true, ..Self::source(place) }
    }

    pub const fn run(self, count: u8) -> Self {
        Self { count: Count::Fixed(count), ..self }
    }

    pub const fn pair(self) -> Self {
        self.run(2)
    }

    pub const fn sized(self, count: fn(Modifiers) -> u8) -> Self {
        Self { count: Count::ByModifiers(count), ..self }
    }

    pub const fn sized_by_operands(self, count: fn(&Instruction) -> u8) -> Self {
        Self { count: Count::ByInstruction(count), ..self }
    }

    pub const fn adjusts(self, switches: &'static [Switch]) -> Self {
        Self { switches, ..self }
    }

    /// For a flexible operand, whose switches move with it.
    pub const fn adjusts_at(self, low: &'static [Switch], high: &'static [Switch]) -> Self {
        Self { switches: low, high_switches: Some(high), ..self }
    }

    /// It may be left out, and is printed all the same.
    pub const fn or(self, default: Fallback) -> Self {
        Self { default: Some(default), ..self }
    }

    /// It may be left out, and is not printed then.
    pub const fn optional(self, default: Fallback) -> Self {
        Self { shown: Shown::UnlessDefault, ..self.or(default) }
    }

    /// It may be left out, and means something only with some modifiers.
    pub const fn when(self, condition: Condition, default: Fallback) -> Self {
        Self { shown: Shown::When(condition), ..self.or(default) }
    }

    pub const fn hidden(self) -> Self {
        Self { shown: Shown::Never, ..self }
    }

    pub const fn written(self, notation: Notation) -> Self {
        Self { notation, ..self }
    }

    pub const fn decorated(self, decoration: Decoration) -> Self {
        Self { decoration, ..self }
    }

    pub const fn reuse(self, slot: u8) -> Self {
        Self { reuse: Some(slot), ..self }
    }

    /// It is read late, and never through the reuse cache.
    pub const fn uncached(self) -> Self {
        Self { reuse: None, ..self }
    }

    pub const fn never_null(self) -> Self {
        Self { may_be_null: false, ..self }
    }

    pub fn count_in(&self, instruction: &Instruction) -> u8 {
        match self.count {
            Count::Fixed(count) => count,
            Count::ByModifiers(count) => count(instruction.modifiers),
            Count::ByInstruction(count) => count(instruction),
        }
    }

    /// The switches that exist with `modifiers` when it is stored at `place`.
    pub fn switches_at(
        &self,
        place: &Place,
        modifiers: Modifiers,
    ) -> impl Iterator<Item = &Switch> {
        let switches = match (place, self.high_switches) {
            (Place::Immediate(_), _) => &[],
            (Place::Register(RegisterField { start: 64, .. }), Some(high)) => high,
            _ => self.switches,
        };
        switches.iter().filter(move |switch| (switch.exists)(modifiers))
    }

    /// The default, if it has one that can be stored at `place`.
    pub fn default_at(&self, form: &Form, place: &Place) -> Option<Operand> {
        let null = |field: &RegisterField| Register::null(form.file(field.file));
        match (self.default?, place) {
            (Fallback::Null, Place::Register(field)) => Some(null(field).into()),
            (Fallback::False, Place::Register(field)) => {
                Some(Register { adjust: Adjust::NOT, ..null(field) }.into())
            }
            (Fallback::Immediate(value), Place::Immediate(_)) => Some(Operand::Immediate(value)),
            _ => None,
        }
    }

    /// Whether the operand has a value that the instruction can use.
    pub fn permits(&self, operand: Operand, modifiers: Modifiers) -> bool {
        match operand {
            Operand::Register(register) => self.may_be_null || !register.is_null(),
            Operand::Address(address) => self.may_be_null || !address.base.is_null(),
            Operand::Immediate(bits) => match self.notation.resolve(modifiers) {
                Notation::F16 | Notation::BF16 => bits <= u16::MAX.into(),
                Notation::Scoreboard => (bits as usize) < Scoreboard::COUNT,
                _ => true,
            },
            _ => true,
        }
    }

    pub fn is_ignored(&self, modifiers: Modifiers) -> bool {
        matches!(self.shown, Shown::When(condition) if !condition(modifiers))
    }

    /// Its bit in the reuse mask, if it holds a register that can be cached.
    pub fn reuse_at(&self, form: &Form, place: &Place) -> Option<u8> {
        self.reuse.filter(|_| place.kind(form) == Some(OperandKind::General))
    }
}

impl Notation {
    pub fn resolve(self, modifiers: Modifiers) -> Self {
        match self {
            Self::ByModifiers(choose) => choose(modifiers),
            _ => self,
        }
    }
}
