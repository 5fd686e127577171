//! What Blackwell has dropped from Hopper's forms, and the forms that it has gained.
//!
//! Where an instruction is only encoded in another way, its form here has Hopper's operands, so
//! that nothing else need know.

pub mod arithmetic;
pub mod matrix;
pub mod memory;
pub mod tensor_memory;
pub mod texture;

use super::operands::*;
use crate::Generation;

/// The last generation that encodes these modifiers of a form as Hopper does.
pub fn last_generation(form: &Form, modifiers: Modifiers) -> Generation {
    match form.opcode {
        ULDC | HGMMA | IGMMA | QGMMA | BGMMA | WARPGROUP | BMMA | IMNMX => Sm90,
        HFMA2 if with!(MMA)(modifiers) => Sm90,
        DMMA if without!(_8x8x4)(modifiers) => Sm90,
        IMMA if with!(_8816 | _8832)(modifiers) => Sm90,
        // These are encoded anew.
        ATOM | ATOMG if without!(CAS | CAST)(modifiers) => Sm90,
        REDG | LDGMC | LDGSTS | ARRIVES | VIMNMX => Sm90,
        BRA if form.fixed >> USES_UNIFORM & 1 == 1 && with!(DIV | CONV)(modifiers) => Sm90,
        SYNCS if with!(PHASECHK)(modifiers) => Sm90,
        TEX | TLD | TLD4 | TXD | TXQ | SULD | SUST | SURED | SUATOM => Sm90,
        HMMA | IMMA | VIADD => Sm103,
        VIMNMX3 | VIADDMNMX | VABSDIFF | VABSDIFF4 => Sm103,
        _ => Sm120,
    }
}

/// A form of both families.
const fn blackwell(form: Form) -> Form {
    form.between(Sm100, Sm120)
}

/// One of the B200 and the B300.
const fn datacenter(form: Form) -> Form {
    form.between(Sm100, Sm103)
}

/// One of the RTX 50 series.
const fn consumer(form: Form) -> Form {
    form.between(Sm120, Sm120)
}

const fn on_uniform_datapath(opcode: crate::Opcode, code: u16) -> Form {
    Form::new(opcode, code).uniform().set(&[USES_UNIFORM])
}
