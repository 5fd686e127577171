//! An example of each form as PTX text, for comparing the table with other assemblers.

use super::{Expected, Form, Freedoms, Kind, Mnemonic, Values};
use crate::ptx::{Opcode, Type};

/// What the examples of [`Form::example`] refer to. It belongs inside a function, after the
/// declaration of a function `callee` that has no parameters.
pub const EXAMPLE_DECLARATIONS: &str = ".reg .pred %b1_<2>; .reg .b8 %b8_<8>; .reg .b16 %b16_<8>; \
    .reg .b32 %b32_<128>; .reg .b64 %b64_<8>; .reg .b128 %b128_<1>; \
    label: table: .branchtargets label;";

impl Form {
    /// An instruction of this form, with registers wherever they are allowed.
    pub fn example(&self, mnemonic: &Mnemonic) -> String {
        let operands: Vec<_> = self.operands.iter().map(|it| it.example(mnemonic)).collect();
        format!("{mnemonic} {};", operands.join(", "))
    }
}

impl Expected {
    fn example(&self, mnemonic: &Mnemonic) -> String {
        let register = |ty: Type, number: u16| format!("%b{}_{number}", ty.bits());
        let value = match self.length {
            None => register(self.ty, 0),
            Some(length) => {
                let elements: Vec<_> = (0..length).map(|lane| register(self.ty, lane)).collect();
                format!("{{{}}}", elements.join(", "))
            }
        };
        match self.kind {
            Kind::Pair => format!("{value}|%b1_1"),
            _ if self.freedoms.contains(Freedoms::PAIRED) => format!("{value}|%b1_1"),
            _ if self.freedoms.contains(Freedoms::PART) => format!("{value}.b1"),
            Kind::Destination | Kind::Accumulator | Kind::Source | Kind::Register => value,
            Kind::Constant => match self.values {
                Values::Any => "1".into(),
                Values::Range { first, .. } | Values::PowersOfTwo { first, .. } => {
                    first.to_string()
                }
            },
            Kind::Discard => "_".into(),
            Kind::Label => "label".into(),
            Kind::Table => "table".into(),
            Kind::Callee => "callee".into(),
            Kind::Address(_) if mnemonic.opcode == Opcode::Tcgen05 => "[%b32_0]".into(),
            Kind::Address(_) | Kind::Handle => "[%b64_0]".into(),
            Kind::Endpoint => format!("[%b32_0, {}]", value.trim_matches(['{', '}'])),
            Kind::Texture | Kind::Surface | Kind::Tensor => format!("[%b64_0, {value}]"),
        }
    }
}
