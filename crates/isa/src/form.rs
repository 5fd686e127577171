//! The vocabulary of the instruction table: forms, their modifier fields and their layouts.

use crate::{
    Feature, Generation, Generations, Modifier, Modifiers, Opcode, Register, RegisterFile,
    bits::{Bits, bits_at},
    slot::{Place, Slot},
};

/// A question about an instruction's modifiers.
pub type Condition = fn(Modifiers) -> bool;

/// One way to write an opcode.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub opcode: Opcode,
    /// The bits that are always set, those of the opcode among them.
    pub fixed: u128,
    /// In printed order.
    pub fields: &'static [Field],
    /// In printed order.
    pub slots: &'static [Slot],
    /// The first that fits the operands is used.
    pub layouts: &'static [Layout],
    /// Which of the fields' combinations exist.
    pub allows: Condition,
    /// Whether uniform registers and predicates stand in for ordinary ones, in the guard too.
    pub is_uniform: bool,
    /// Whether the guard is a uniform predicate, whatever the operands are.
    pub has_uniform_guard: bool,
    /// Those that may have it. [`Self::exists_on`] is more exact.
    pub generations: Generations,
}

/// The bit that most instructions set when they name a uniform register.
pub const USES_UNIFORM: u8 = 91;

impl Form {
    pub const MAX_SLOTS: usize = 10;

    pub const fn new(opcode: Opcode, code: u16) -> Self {
        Self {
            opcode,
            fixed: code as u128,
            fields: &[],
            slots: &[],
            layouts: const { &[Layout::new(0, Place::Absent, Place::Absent)] },
            allows: |_| true,
            is_uniform: false,
            has_uniform_guard: false,
            generations: Generations::between(Generation::Sm75, Generation::Sm120),
        }
    }

    pub const fn fields(self, fields: &'static [Field]) -> Self {
        Self { fields, ..self }
    }

    pub const fn operands(self, slots: &'static [Slot]) -> Self {
        assert!(slots.len() <= Self::MAX_SLOTS);
        Self { slots, ..self }
    }

    pub const fn layouts(self, layouts: &'static [Layout]) -> Self {
        Self { layouts, ..self }
    }

    pub const fn set(self, positions: &[u8]) -> Self {
        Self { fixed: self.fixed | bits_at(positions), ..self }
    }

    /// Fills the field of a register that this form has no use for with the null register.
    pub const fn unused(self, slot: Slot) -> Self {
        let Place::Register(field) = slot.place else { panic!("not a register") };
        Self { fixed: self.fixed | field.bits(field.file, Generation::REFERENCE).mask(), ..self }
    }

    pub const fn only(self, allows: Condition) -> Self {
        Self { allows, ..self }
    }

    pub const fn uniform(self) -> Self {
        Self { is_uniform: true, ..self }
    }

    pub const fn uniform_guard(self) -> Self {
        Self { has_uniform_guard: true, ..self }
    }

    /// The same fields and operands under another opcode.
    pub const fn variant(self, opcode: Opcode, code: u16) -> Self {
        Self { opcode, fixed: self.fixed & !super::bits::OPCODE.mask() | code as u128, ..self }
    }

    /// The same operation on the uniform datapath.
    pub const fn uniform_twin(self, opcode: Opcode, code: u16, layouts: &'static [Layout]) -> Self {
        self.variant(opcode, code).uniform().set(&[USES_UNIFORM]).layouts(layouts)
    }

    pub const fn between(self, first: Generation, last: Generation) -> Self {
        Self { generations: Generations::between(first, last), ..self }
    }

    /// Whether it is one of those that the compiler selects and the parser reads.
    pub fn is_reference(&self) -> bool {
        self.generations.contains(Generation::REFERENCE)
    }

    pub fn exists_on(&self, generation: Generation, modifiers: Modifiers) -> bool {
        self.generations.contains(generation)
            && (generation == Generation::REFERENCE
                || !self.is_reference()
                || crate::table::reach(self, modifiers).contains(generation))
    }

    /// The layouts that the generation has. Not all let arithmetic read a constant bank.
    pub fn layouts_on(&self, generation: Generation) -> impl Iterator<Item = &'static Layout> {
        let has_all = generation.has(Feature::CONSTANT_OPERANDS);
        self.layouts.iter().filter(move |layout| {
            has_all || !layout.places.iter().any(|place| matches!(place, Place::Constant { .. }))
        })
    }

    /// Whether a constant's index counts as one. A null one does only where it picks the form.
    pub(crate) fn names_index(&self, index: Register) -> bool {
        !index.is_null() || self.opcode == Opcode::ULDC
    }

    /// The file that this form uses where its slots say `file`.
    pub fn file(&self, file: RegisterFile) -> RegisterFile {
        match file {
            RegisterFile::General if self.is_uniform => RegisterFile::Uniform,
            RegisterFile::Predicate if self.is_uniform => RegisterFile::UniformPredicate,
            _ => file,
        }
    }

    pub fn guard_file(&self) -> RegisterFile {
        match self.is_uniform || self.has_uniform_guard {
            true => RegisterFile::UniformPredicate,
            false => RegisterFile::Predicate,
        }
    }
}

/// Bits that choose between modifiers. No modifier is in two fields of a form.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub bits: Bits,
    pub choices: &'static [Choice],
    /// Whether the first choice is taken when an instruction names none.
    pub is_implied: bool,
    pub position: Position,
}

/// Where the modifiers of a field are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Mnemonic,
    /// Among the operands, at the form's [`Place::Keyword`].
    Keyword,
    /// As a suffix of the operand in this slot.
    Slot(u8),
}

impl Field {
    pub const fn new(bits: Bits, choices: &'static [Choice]) -> Self {
        Self { bits, choices, is_implied: false, position: Position::Mnemonic }
    }

    pub const fn implied(self) -> Self {
        Self { is_implied: true, ..self }
    }

    pub const fn keyword(self) -> Self {
        Self { position: Position::Keyword, ..self }
    }

    pub const fn after_slot(self, slot: u8) -> Self {
        Self { position: Position::Slot(slot), ..self }
    }
}

/// A value of a field, and the modifiers that spell it.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub value: u8,
    // Stored inline, since pointers would have to be relocated when the process starts.
    length: u8,
    modifiers: [Modifier; 4],
}

impl Choice {
    pub const fn new(value: u8, spelling: &[Modifier]) -> Self {
        let mut modifiers = [Modifier::X; 4];
        modifiers.split_at_mut(spelling.len()).0.copy_from_slice(spelling);
        Self { value, length: spelling.len() as u8, modifiers }
    }

    pub fn modifiers(&self) -> &[Modifier] {
        &self.modifiers[..usize::from(self.length)]
    }
}

/// Writes a [`Field`].
///
/// - `field!(77: SAT)` is a flag.
/// - `field!(78..80: 0, 1 = RM, 5 = STRONG.SM)` lists values. A bare one is the hidden default.
/// - `field!(76..77, 80..81: ...)` is split over two runs of bits.
/// - `field!(WIDE)` is a suffix that the opcode's own bits account for.
macro_rules! field {
    ($($modifier:ident).+) => { field!(0..0: 0 = $($modifier).+) };
    ($bit:literal: $modifier:ident) => {
        field!(@ $crate::bits::Bits::new($bit..$bit + 1), 0, 1 = $modifier)
    };
    ($start:literal..$end:literal $(, $high:literal..$high_end:literal)?: $($choices:tt)*) => {
        field!(@ $crate::bits::Bits::new($start..$end)$(.then($high..$high_end))?, $($choices)*)
    };
    (@ $bits:expr, $($value:literal $(= $($modifier:ident).+)?),+ $(,)?) => {
        $crate::form::Field::new($bits, const { &[$(
            $crate::form::Choice::new($value, &[$($($crate::Modifier::$modifier),+)?])
        ),+] })
    };
}
pub(crate) use field;

/// A way to store a form's two flexible operands, and the bits that announce it.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub fixed: u128,
    pub places: [Place; 2],
}

impl Layout {
    /// `code` holds the top three bits of the opcode.
    pub const fn new(code: u16, first: Place, second: Place) -> Self {
        Self { fixed: code as u128, places: [first, second] }
    }

    /// For a form with one flexible operand.
    pub const fn single(code: u16, place: Place) -> Self {
        Self::new(code, place, Place::Absent)
    }

    pub const fn set(self, positions: &[u8]) -> Self {
        Self { fixed: self.fixed | bits_at(positions), ..self }
    }

    /// Where the slot's operand is stored in this layout.
    pub fn place<'a>(&'a self, slot: &'a Slot) -> &'a Place {
        match &slot.place {
            Place::First => &self.places[0],
            Place::Second => &self.places[1],
            place => place,
        }
    }
}
