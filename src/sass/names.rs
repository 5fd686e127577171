//! The words of SASS, spelled as nvdisasm spells them.
#![allow(non_camel_case_types, clippy::upper_case_acronyms)]

/// A mnemonic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Opcode {
    NOP,
}

/// A dotted suffix of a mnemonic. One that starts with a digit has an underscore before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Modifier {
    _64,
}

/// What `S2R`, `S2UR` and `CS2R` read. `SR_TID.X` is `TID_X`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SpecialRegister {
    TID_X,
}

/// A set of modifiers. The table knows their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Modifiers;
