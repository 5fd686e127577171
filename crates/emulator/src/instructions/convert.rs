//! Conversions between types. A result narrower than its register has zeros above it.

use rustc_apfloat::{Float, ieee::Double};
use warpsmith_isa::{Adjust, Modifier::*, Opcode};

use super::{
    Action, Integer,
    float::{Mode, rounding},
    infallible, ternary,
};
use crate::{
    operands::{Operands, Pair, Source},
    rounding::{Format, Rounding, decode_exponent, integer_to_odd},
};

const FORMATS: [Format; 9] = [
    Format::F16,
    Format::BF16,
    Format::F32,
    Format::F64,
    Format::E4M3,
    Format::E5M2,
    Format::E3M2,
    Format::E2M3,
    Format::E2M1,
];

fn result_format(it: &mut Operands) -> Format {
    let names = [F16, BF16, F32, F64, E4M3, E5M2, E3M2, E2M3, E2M1];
    it.choose(names.into_iter().zip(FORMATS).chain([(TF32, Format::TF32)])).unwrap_or(Format::F32)
}

fn source_format(it: &mut Operands) -> Option<Format> {
    it.choose(
        [
            FROM_F16, FROM_BF16, FROM_F32, FROM_F64, FROM_E4M3, FROM_E5M2, FROM_E3M2, FROM_E2M3,
            FROM_E2M1,
        ]
        .into_iter()
        .zip(FORMATS),
    )
}

fn float_source(it: &mut Operands, format: Format) -> Pair {
    match format {
        Format::F64 => it.double(),
        Format::F32 => it.float().into(),
        _ => it.halves().into(),
    }
}

/// An instruction that converts one value, to a result of `bits` bits.
fn conversion(
    it: &mut Operands,
    source: Pair,
    bits: u32,
    convert: impl Fn(u64) -> u64 + 'static,
) -> Action {
    let words = bits.div_ceil(32) as u8;
    let result = it.result(words);
    infallible(move |step| {
        let values = step.read_pair(source);
        step.write_words(result, words, &step.each(|lane| convert(values[lane]).into()));
    })
}

/// `.FTZ` concerns singles only.
fn mode_for(mode: Mode, format: Format) -> Mode {
    let mut mode = mode.in_format(format);
    mode.flushes &= format == Format::F32;
    mode
}

/// `F2F`
pub fn float_to_float(it: &mut Operands) -> Action {
    let (to, from) = (result_format(it), source_format(it).unwrap_or(Format::F32));
    let (mode, source) = (Mode::of(it, to), float_source(it, from));
    let (input, output) = (mode_for(mode, from), mode_for(mode, to));
    conversion(it, source, to.bits(), move |code| match input.decode(code) {
        // A NaN that comes from a double or goes to one keeps its payload.
        nan if nan.is_nan() && (from, to) == (Format::F64, Format::F32) => {
            (nan as f32).to_bits().into()
        }
        value => output.encode(value),
    })
}

/// `FRND`
pub fn round(it: &mut Operands) -> Action {
    let named = result_format(it);
    let format = source_format(it).unwrap_or(named);
    let (mode, source) = (mode_for(Mode::of(it, format), format), float_source(it, format));
    conversion(it, source, format.bits(), move |code| {
        mode.encode(mode.rounding.to_integer(mode.decode(code)))
    })
}

/// NaN gives only the top bit, unless `.NTZ` turns it to zero.
fn to_integer(it: &mut Operands, mode: Mode, to: Integer) -> impl Fn(u64) -> u64 + use<> {
    let for_nan = if it.has(NTZ) { 0 } else { 1 << (to.bits - 1) };
    move |code| match mode.decode(code) {
        nan if nan.is_nan() => for_nan,
        value => to.saturate(mode.rounding.to_integer(mode.clamp(value)) as i128),
    }
}

/// `F2I`
pub fn float_to_integer(it: &mut Operands) -> Action {
    let (to, from) =
        (Integer::named(it).unwrap_or(Integer::S32), source_format(it).unwrap_or(Format::F32));
    let (mode, source) = (mode_for(Mode::of(it, from), from), float_source(it, from));
    let convert = to_integer(it, mode, to);
    conversion(it, source, to.bits, convert)
}

/// `I2F` and `I2FP`
pub fn integer_to_float(it: &mut Operands) -> Action {
    let (to, from) = (result_format(it), Integer::named_second(it).unwrap_or(Integer::S32));
    // An immediate is the high word of a 64-bit integer, as it is of a double.
    let source = if from.bits == 64 { it.double() } else { it.integer().into() };
    let rounding = rounding(it);
    conversion(it, source, to.bits(), move |code| match (to, from.value(code)) {
        (Format::F64, value) if rounding == Rounding::Nearest => (value as f64).to_bits(),
        (Format::F64, value) => Double::from_i128_r(value, rounding.into()).value.to_bits() as u64,
        (_, value) => to.encode(integer_to_odd(value), rounding),
    })
}

/// `I2I` saturates one word. `I2IP` saturates two, and packs them below its third source.
pub fn integer_to_integer(it: &mut Operands) -> Action {
    it.ignore(&[FROM_S32]);
    let small = it.choose([
        (U2, Integer::unsigned(2)),
        (S2, Integer::signed(2)),
        (U4, Integer::unsigned(4)),
        (S4, Integer::signed(4)),
    ]);
    let Some(to) = small.or(Integer::named(it)) else { return it.refuse("this type") };
    let Some(floor) = it.choose([(SAT, i32::MIN), (SATRELU, 0)]) else {
        return it.refuse("packing without saturation");
    };
    let narrow = move |word: u32| to.saturate((word as i32).max(floor).into()) as u32;
    let [a, b] = [it.integer(), it.integer()];
    let skipped = if it.take_adjustment(Adjust::H1) { u16::BITS } else { 0 };
    let sources = [a, b, it.integer()];
    match it.opcode {
        Opcode::I2I | Opcode::UI2I => ternary(it, sources, move |a, _, _| narrow(a)),
        _ => ternary(it, sources, move |a, b, rest| {
            (rest >> skipped).unbounded_shl(2 * to.bits) | narrow(a) << to.bits | narrow(b)
        }),
    }
}

/// `F2IP`: converts two floats to bytes, and puts the low half of its third source above them.
pub fn pack_floats_as_bytes(it: &mut Operands) -> Action {
    it.ignore(&[FROM_F32]);
    let (to, mode) =
        (Integer::named(it).unwrap_or(Integer::unsigned(8)), Mode::of(it, Format::F32));
    let convert = to_integer(it, mode, to);
    let sources = [it.float(), it.float(), it.integer()];
    ternary(it, sources, move |a, b, c| {
        c << 16 | (convert(a.into()) << 8 | convert(b.into())) as u32
    })
}

/// The `ue8m0` for a number's magnitude.
fn encode_exponent(value: f64, rounding: Rounding, stays_finite: bool) -> u32 {
    const NAN_CODE: u32 = 0xff;
    let exponent = (value.abs().to_bits() >> 52) as i32 - 1023 + 127;
    let below = exponent.clamp(0, NAN_CODE as i32) as u32;
    let is_raised = rounding == Rounding::Up && value.abs() > decode_exponent(below as u8);
    let limit = NAN_CODE - u32::from(stays_finite && !value.is_nan());
    (below + u32::from(is_raised)).min(limit)
}

/// `F2FP.RS`, which adds random bits to those that it cuts off.
///
/// Two narrow floats share sixteen bits, and the manual does not say how. Here the second reads
/// them in reverse.
fn pack_stochastically(it: &mut Operands, mode: Mode, stays_finite: bool) -> Action {
    it.ignore(&[PACK_AB, PACK_AB_MERGE_C]);
    let (to, width) = (mode.format, mode.format.bits().next_power_of_two());
    let steps = if to == Format::F16 { 1 << 13 } else { 1 << 16 };
    let convert = move |code: u32, random: u32| {
        let value = mode.clamp(Format::F32.decode(code.into()));
        let widened = to.widen(value, f64::from(random % steps) / f64::from(steps));
        let cut = to.encode_finite(widened, Rounding::TowardZero);
        let overflows = !stays_finite && widened.abs() >= to.widen(to.decode(cut), 1.0).abs();
        (if overflows { to.encode(widened, Rounding::Nearest) } else { cut }) as u32
    };
    let sources = [it.float(), it.float(), it.integer()];
    ternary(it, sources, move |a, b, c| {
        let first = if width == 4 { c >> 16 & 0xff00 | c >> 8 & 0xff } else { c >> 16 };
        let second = if width == 16 { c } else { first.reverse_bits() >> 16 };
        c.unbounded_shl(2 * width) | convert(a, first) << width | convert(b, second)
    })
}

/// An `s2f6` counts sixty-fourths. NaN becomes the largest, as a number beyond that does.
fn encode_fixed_point(value: f64) -> u32 {
    let steps = if value.is_nan() { i8::MAX } else { (value * 64.0).round_ties_even() as i8 };
    steps.cast_unsigned().into()
}

/// `F2FP`: converts one or two floats, the first to the higher place. Where they do not fill the
/// word, `MERGE_C` puts the low bits of the last source above them. Conversions to `s2f6`, and from
/// narrow types to `bf16`, find a scale for each element there.
pub fn pack_floats(it: &mut Operands) -> Action {
    let (to, from) = (result_format(it), source_format(it).unwrap_or(Format::F32));
    let (mode, stays_finite) = (Mode::of(it, to), it.has(SATFINITE));
    if it.has(RS) {
        return pack_stochastically(it, mode, stays_finite);
    }
    let special_to = it.choose([(E8, E8), (S2_6, S2_6)]);
    let special_from = it.choose([(FROM_E8, E8), (FROM_S2_6, S2_6)]);
    let [to_width, from_width] = [(to, special_to), (from, special_from)]
        .map(|(format, special)| special.map_or(format.bits().next_power_of_two(), |_| 8));
    let scales_up = to == Format::BF16 && from_width <= 8 && special_from != Some(E8);
    // `scales` has the element's own in the low byte of each half.
    let convert = move |code: u32, scales: u32| {
        let mut value = match special_from {
            Some(E8) => decode_exponent(code as u8),
            Some(_) => f64::from(code as i8) / 64.0,
            None => from.decode(code.into()),
        };
        if scales_up {
            value *= decode_exponent(scales as u8);
        }
        let encode = if stays_finite { Format::encode_finite } else { Format::encode };
        match special_to {
            Some(E8) => encode_exponent(value, mode.rounding, stays_finite),
            Some(_) => {
                encode_fixed_point(mode.clamp(value / decode_exponent((scales >> 16) as u8)))
            }
            None => encode(to, mode.clamp(value), mode.rounding) as u32,
        }
    };
    let pack =
        move |high: u32, low: u32, c: u32| convert(high, c >> 8) << to_width | convert(low, c);

    let layouts = [PACK_AB, PACK_AB_MERGE_C, PACK_B, MERGE_C, UNPACK_B, UNPACK_B_MERGE_C];
    let layout = it.choose(layouts.map(|layout| (layout, layout))).unwrap_or(PACK_AB);
    let has_first = matches!(layout, PACK_AB | PACK_AB_MERGE_C);
    let a = if has_first { it.float() } else { Source::fixed(0) };
    let sources = [a, if from_width == 32 { it.float() } else { it.halves() }, it.integer()];
    ternary(it, sources, move |a, b, c| match layout {
        PACK_AB => pack(a, b, c),
        PACK_AB_MERGE_C => c << (2 * to_width) | pack(a, b, c),
        PACK_B => convert(b, c) << (32 - to.bits()),
        MERGE_C => c << 16 | convert(b, c),
        UNPACK_B => pack(b >> from_width, b, c),
        _ => c << (2 * to_width) | pack(b >> from_width, b, c),
    })
}
