//! Arithmetic on pairs of 16-bit floats.

use warpsmith_isa::{Adjust, Modifier::*, Opcode};

use super::{
    Action,
    float::{Mode, extreme_in},
    ternary,
};
use crate::{
    operands::Operands,
    rounding::{Format, Rounding},
};

/// The NaN with which a tensor copy fills what lies out of bounds, in either format.
const OUT_OF_BOUNDS: u16 = 0x7ff7;

pub fn format(it: &mut Operands) -> Format {
    if it.has(BF16_V2) { Format::BF16 } else { Format::F16 }
}

/// `HADD2`, `HMUL2` and `HFMA2`. With `.F32`, the low halves give one single.
pub fn arithmetic(it: &mut Operands) -> Action {
    // `.MMA` only picks the pipe.
    it.ignore(&[MMA]);
    let (opcode, format, widens) = (it.opcode, format(it), it.has(F32));
    let input = Mode::of(it, format);
    let output = if widens { input.in_format(Format::F32) } else { input };
    let clears_outside = it.has(OOB);
    let compute = move |codes: [u32; 3]| {
        if clears_outside && codes[..2].iter().any(|&factor| factor as u16 == OUT_OF_BOUNDS) {
            return 0;
        }
        let [a, b, c] = codes.map(|code| input.decode(code.into()));
        let code = match opcode {
            Opcode::HADD2 => output.multiply_add(a, 1.0, b),
            Opcode::HMUL2 => output.encode(output.multiply(a, b)),
            _ => output.multiply_add(a, b, c),
        };
        code as u32
    };

    let narrow =
        |single: u32| Format::F16.encode(Format::F32.decode(single.into()), Rounding::TowardZero);
    let mut narrows = [false; 3];
    let sources = [0, 1, 2].map(|index| {
        narrows[index] = it.take_adjustment(Adjust::SINGLE);
        it.halves()
    });
    ternary(it, sources, move |a, b, c| {
        let [a, b] = [(a, narrows[0]), (b, narrows[1])]
            .map(|(word, narrows)| if narrows { narrow(word) as u32 * 0x1_0001 } else { word });
        let high = if widens { 0 } else { compute([a >> 16, b >> 16, c >> 16]) << 16 };
        high | compute([a, b, c])
    })
}

/// `HMNMX2`
pub fn extreme(it: &mut Operands) -> Action {
    let (format, sources) = (format(it), [it.halves(), it.halves()]);
    extreme_in(it, format, sources)
}
