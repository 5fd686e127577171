//! What each generation of GPUs is, as data.
//!
//! Code outside this folder asks a generation for a [`Feature`], an opcode or its timing, and never
//! compares it with another. To add one, give it a variant and a [`Description`] that starts from
//! `unknown::DESCRIPTION`, and name its [`Target`]s. No form holds for it until the
//! table says so, so it begins by refusing every instruction.

pub(crate) mod ampere;
mod before_hopper;
pub(crate) mod blackwell;
mod feature;
pub(crate) mod hopper;
pub(crate) mod turing;
mod unknown;

pub use feature::Feature;
pub(crate) use feature::Syntax;

use crate::{
    Architecture, Instruction, Modifiers, Opcode, Operand, RegisterFile, Target, table,
    timing::{Estimates, Timing},
};

/// The architectures that have the same instructions and timing, by the first of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::VariantArray)]
pub enum Generation {
    /// A machine of which nothing is known. It has no instructions.
    #[default]
    Unknown,
    Sm75,
    Sm80,
    Sm86,
    Sm89,
    Sm90,
    Sm100,
    Sm103,
    Sm120,
}

/// All that is known of a generation, apart from its forms and the limits of its chips.
pub(crate) struct Description {
    pub features: Feature,
    pub syntax: Syntax,
    pub cubin_style: CubinStyle,
    pub uniform_registers: u8,
    pub timing: &'static dyn Timing,
    pub estimates: &'static Estimates,
    /// Turns an instruction of [`Generation::REFERENCE`] into the one that does the same here.
    pub respell: fn(&mut Instruction),
    /// The operand of an instruction that its form takes, but the generation does not.
    pub refused_operand: fn(&Instruction) -> Option<Operand>,
}

/// How a generation's cubins are laid out, by the first that had the layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CubinStyle {
    Turing,
    Hopper,
    Blackwell,
}

impl Generation {
    /// The generation whose instructions the compiler selects and the parser reads. Code for any
    /// other is [respelled](Self::respell) at the end.
    pub const REFERENCE: Self = Self::Sm90;

    /// That of an architecture, which may be [`Self::Unknown`].
    pub fn of(architecture: Architecture) -> Self {
        Target::of(architecture).map_or(Self::Unknown, |target| target.generation)
    }

    pub(crate) const fn description(self) -> &'static Description {
        match self {
            Self::Unknown => &unknown::DESCRIPTION,
            Self::Sm75 => &turing::DESCRIPTION,
            Self::Sm80 => &ampere::A100,
            Self::Sm86 => &ampere::CONSUMER,
            Self::Sm89 => &ampere::ADA,
            Self::Sm90 => &hopper::DESCRIPTION,
            Self::Sm100 => &blackwell::B200,
            Self::Sm103 => &blackwell::B300,
            Self::Sm120 => &blackwell::CONSUMER,
        }
    }

    /// Whether our code for it has been tested on a GPU, and not only on the emulator.
    pub fn has_run_on_hardware(self) -> bool {
        self == Self::Sm90
    }

    pub const fn has(self, feature: Feature) -> bool {
        self.description().features.contains(feature)
    }

    /// Whether some form of the opcode holds for it.
    pub fn has_opcode(self, opcode: Opcode) -> bool {
        table::forms_of(opcode).any(|form| form.exists_on(self, Modifiers::NONE))
    }

    /// How many real registers a file has.
    pub const fn file_size(self, file: RegisterFile) -> u8 {
        match file {
            RegisterFile::Uniform => self.description().uniform_registers,
            _ => file.capacity(),
        }
    }

    /// The bits of a field that holds the number of a register.
    pub const fn field_width(self, file: RegisterFile) -> u8 {
        match file {
            RegisterFile::Uniform if self.writes(Syntax::WIDE_UNIFORM_FIELDS) => 8,
            _ => file.field_width(),
        }
    }

    /// The gaps that code must leave.
    pub const fn timing(self) -> &'static dyn Timing {
        self.description().timing
    }

    /// What schedulers take instructions to cost.
    pub const fn estimates(self) -> &'static Estimates {
        self.description().estimates
    }

    pub const fn cubin_style(self) -> CubinStyle {
        self.description().cubin_style
    }

    /// Makes an instruction of [`Self::REFERENCE`] one of this generation. It may have no form here.
    pub fn respell(self, instruction: &mut Instruction) {
        instruction.generation = self;
        (self.description().respell)(instruction);
    }

    pub(crate) const fn writes(self, syntax: Syntax) -> bool {
        self.description().syntax.contains(syntax)
    }
}

/// A closed set of generations: one that is added later is in none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generations(u16);

impl Generations {
    /// Both of these, and those that are declared between them.
    pub const fn between(first: Generation, last: Generation) -> Self {
        Self((1 << (last as u16 + 1)) - (1 << first as u16))
    }

    pub const fn contains(self, generation: Generation) -> bool {
        self.0 >> generation as u16 & 1 != 0
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::{Generation::*, *};

    #[test]
    fn a_range_of_generations_is_closed_at_both_ends() {
        let held = [Unknown, Sm75, Sm80, Sm86, Sm89, Sm90]
            .map(|generation| Generations::between(Sm80, Sm89).contains(generation));
        assert_eq!(held, [false, false, true, true, true, false]);
    }

    #[test]
    fn an_unknown_generation_has_no_opcode() {
        assert!(Opcode::VARIANTS.iter().all(|&opcode| !Unknown.has_opcode(opcode)));
        let word = crate::encode(&"NOP".parse().unwrap(), 0).unwrap();
        assert!(Sm75.decode(word, 0).is_ok() && Unknown.decode(word, 0).is_err());
    }
}
