//! Arithmetic in single and double precision.

use std::f64::consts::TAU;

use rustc_apfloat::{Float, ieee::Double};
use warpsmith_isa::{Modifier::*, Opcode};

use super::{Action, infallible, ternary, unary};
use crate::{
    lanes::{has_lane, lanes_where},
    operands::{Condition, Operands, Pair, Source},
    rounding::{Format, Rounding, sum_to_odd},
};

/// The rounding that an instruction names, in the words of arithmetic or of conversion.
pub fn rounding(it: &mut Operands) -> Rounding {
    use Rounding::*;
    let directed =
        [(RM, Down), (FLOOR, Down), (RP, Up), (CEIL, Up), (RZ, TowardZero), (TRUNC, TowardZero)];
    it.ignore(&[RN]);
    it.choose(directed).unwrap_or(Nearest)
}

/// What an instruction does to its numbers on their way in and out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mode {
    pub format: Format,
    pub rounding: Rounding,
    pub flushes: bool,
    /// Zero times anything is zero.
    zero_wins: bool,
    /// The result is clamped to 0..=1, and NaN becomes 0.
    saturates: bool,
    /// A negative result becomes 0.
    rectifies: bool,
}

impl Mode {
    pub fn plain(format: Format) -> Self {
        let rounding = Rounding::Nearest;
        Self {
            format,
            rounding,
            flushes: false,
            zero_wins: false,
            saturates: false,
            rectifies: false,
        }
    }

    pub fn of(it: &mut Operands, format: Format) -> Self {
        let zero_wins = it.has(FMZ);
        Self {
            format,
            rounding: rounding(it),
            flushes: it.has(FTZ) || zero_wins,
            zero_wins,
            saturates: it.has(SAT),
            rectifies: it.has(RELU),
        }
    }

    pub fn in_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    #[inline(always)]
    pub fn flush(self, code: u64) -> u64 {
        if self.flushes { self.format.flush(code) } else { code }
    }

    #[inline(always)]
    pub fn decode(self, code: u64) -> f64 {
        self.format.decode(self.flush(code))
    }

    pub fn clamp(self, value: f64) -> f64 {
        match value {
            _ if self.saturates => {
                if value > 0.0 {
                    value.min(1.0)
                } else {
                    0.0
                }
            }
            _ if self.rectifies && value <= 0.0 => 0.0,
            _ => value,
        }
    }

    pub fn encode(self, value: f64) -> u64 {
        let value = self.clamp(value);
        // What is flushed is rounded as if the exponent had no lower limit.
        let is_tiny = || {
            let doubled = self.format.decode(self.format.encode(2.0 * value, self.rounding));
            doubled.abs() < 2.0 * self.format.least_normal()
        };
        if self.flushes && is_tiny() {
            return self.format.encode(0_f64.copysign(value), self.rounding);
        }
        self.format.encode(value, self.rounding)
    }

    pub fn multiply(self, a: f64, b: f64) -> f64 {
        if self.zero_wins && (a == 0.0 || b == 0.0) { 0.0 } else { a * b }
    }

    fn compute(self, operation: Opcode, [a, b, c]: [f64; 3]) -> u32 {
        (match operation {
            Opcode::FADD => self.multiply_add(a, 1.0, b),
            Opcode::FMUL => self.encode(self.multiply(a, b)),
            _ => self.multiply_add(a, b, c),
        }) as u32
    }

    /// `a * b + c` in a format whose products `f64` holds exactly.
    pub fn multiply_add(self, a: f64, b: f64, c: f64) -> u64 {
        self.encode(sum_to_odd(self.multiply(a, b), c, self.rounding))
    }
}

#[inline(always)]
fn single_bits(value: f32) -> u32 {
    if value.is_nan() { Format::F32.nan() as u32 } else { value.to_bits() }
}

/// Which of `FADD`, `FMUL` and `FFMA` an instruction is like.
fn operation(opcode: Opcode) -> Opcode {
    use Opcode::*;
    match opcode {
        FADD | UFADD | FADD2 | FHADD => FADD,
        FMUL | UFMUL | FMUL2 => FMUL,
        _ => FFMA,
    }
}

/// `FADD2`, `FMUL2` and `FFMA2`
pub fn pair(it: &mut Operands) -> Action {
    let (mode, operation) = (Mode::of(it, Format::F32), operation(it.opcode));
    let (sources, result) = ([(); 3].map(|()| it.singles()), it.result(2));
    infallible(move |step| {
        let [low, high] = [0, 1].map(|half| {
            let words = sources.map(|source| step.read(source[half]));
            step.each(|lane| {
                mode.compute(operation, [0, 1, 2].map(|at| mode.decode(words[at][lane].into())))
            })
        });
        step.write(result, &low);
        step.write(result.offset(1), &high);
    })
}

/// `FHADD` and `FHFMA`, whose last source and result are singles.
pub fn mixed(it: &mut Operands) -> Action {
    let narrow = if it.has(BF16) { Format::BF16 } else { Format::F16 };
    let (mode, a) = (Mode::of(it, Format::F32), it.halves());
    let one = Source::fixed(narrow.encode(1.0, Rounding::Nearest) as u32);
    let sources = [a, if it.opcode == Opcode::FHFMA { it.halves() } else { one }, it.float()];
    ternary(it, sources, move |a, b, c| {
        mode.multiply_add(narrow.decode(a.into()), narrow.decode(b.into()), mode.decode(c.into()))
            as u32
    })
}

/// `FADD`, `FMUL` and `FFMA`
pub fn single(it: &mut Operands) -> Action {
    let mode = Mode::of(it, Format::F32);
    let scale = it.choose([(D8, 0.125), (D4, 0.25), (D2, 0.5), (M2, 2.0), (M4, 4.0), (M8, 8.0)]);
    let sources = [(); 3].map(|()| it.float());
    let is_plain = mode == Mode::plain(Format::F32) && scale.is_none();
    let (float, value) = (f32::from_bits, move |word: u32| mode.decode(word.into()));
    match operation(it.opcode) {
        Opcode::FADD if is_plain => {
            ternary(it, sources, move |a, b, _| single_bits(float(a) + float(b)))
        }
        Opcode::FMUL if is_plain => {
            ternary(it, sources, move |a, b, _| single_bits(float(a) * float(b)))
        }
        Opcode::FFMA if is_plain => {
            ternary(it, sources, move |a, b, c| single_bits(float(a).mul_add(float(b), float(c))))
        }
        other => ternary(it, sources, move |a, b, c| {
            mode.compute(other, [value(a) * scale.unwrap_or(1.0), value(b), value(c)])
        }),
    }
}

/// `DADD`, `DMUL` and `DFMA`
pub fn double(it: &mut Operands) -> Action {
    const QUIET: u64 = 1 << 51;
    const INVALID: u64 = 0xfff8 << 48;
    let (opcode, rounding) = (it.opcode, rounding(it));
    let (sources, result): ([Pair; 3], _) = ([(); 3].map(|()| it.double()), it.result(2));
    let compute = move |codes: [u64; 3], unadjusted_highs: [u32; 3]| {
        let value = if rounding == Rounding::Nearest {
            let [a, b, c] = codes.map(f64::from_bits);
            match opcode {
                Opcode::DADD => a + b,
                Opcode::DMUL => a * b,
                _ => a.mul_add(b, c),
            }
        } else {
            let [a, b, c] = codes.map(|code| Double::from_bits(code.into()));
            let rounded = match opcode {
                Opcode::DADD => a.add_r(b, rounding.into()),
                Opcode::DMUL => a.mul_r(b, rounding.into()),
                _ => a.mul_add_r(b, c, rounding.into()),
            };
            f64::from_bits(rounded.value.to_bits() as u64)
        };
        if !value.is_nan() {
            return value.to_bits();
        }
        // Unlike the narrower formats, this one passes a source's NaN on, with its own sign.
        let given = [1, 2, 0].into_iter().find(|&at| f64::from_bits(codes[at]).is_nan());
        given.map_or(INVALID, |at| {
            u64::from(unadjusted_highs[at]) << 32 | u64::from(codes[at] as u32) | QUIET
        })
    };
    infallible(move |step| {
        let codes = sources.map(|source| step.read_pair(source));
        let highs = sources.map(|source| step.read(source.high.word.into()));
        step.write_pair(
            result,
            &step.each(|lane| {
                compute([0, 1, 2].map(|at| codes[at][lane]), [0, 1, 2].map(|at| highs[at][lane]))
            }),
        );
    })
}

/// How an instruction picks the lesser or the greater of two numbers.
#[derive(Clone, Copy)]
pub struct Extreme {
    mode: Mode,
    keeps_nan: bool,
    xors_signs: bool,
}

impl Extreme {
    pub fn of(it: &mut Operands, format: Format) -> Self {
        Self { mode: Mode::of(it, format), keeps_nan: it.has(NAN), xors_signs: it.has(XORSIGN) }
    }

    pub fn pick(self, a: u32, b: u32, signs: u32, is_minimum: bool) -> u32 {
        let Self { mode, keeps_nan, xors_signs } = self;
        let (a, b) = (mode.decode(a.into()), mode.decode(b.into()));
        let value = match (a.is_nan(), b.is_nan()) {
            (false, false) if a.total_cmp(&b).is_le() == is_minimum => a,
            (false, false) => b,
            (false, true) if !keeps_nan => a,
            (true, false) if !keeps_nan => b,
            _ => return mode.format.nan() as u32,
        };
        let sign = if xors_signs { mode.format.sign() as u32 } else { 0 };
        mode.encode(value) as u32 & !sign | signs & sign
    }
}

/// The minimum or maximum of each of the numbers of one format in a word.
pub fn extreme_in(it: &mut Operands, format: Format, sources: [Source; 2]) -> Action {
    let read = if format == Format::F32 { Operands::float } else { Operands::halves };
    let (extreme, third) = (Extreme::of(it, format), (it.value_count() > 0).then(|| read(it)));
    let (wants_minimum, result) = (it.condition(Condition::TRUE), it.result(1));
    infallible(move |step| {
        let [a, b] = sources.map(|source| step.read(source));
        let [signed_a, signed_b] = sources.map(|source| step.read(source.signed()));
        let (c, minimum) = (third.map(|source| step.read(source)), step.test(wants_minimum));
        step.write_each(result, |lane| {
            let (signs, is_minimum) = (signed_a[lane] ^ signed_b[lane], has_lane(minimum, lane));
            let pick = |at| {
                let picked = extreme.pick(a[lane] >> at, b[lane] >> at, signs >> at, is_minimum);
                c.as_ref().map_or(picked, |c| extreme.pick(picked, c[lane] >> at, 0, is_minimum))
                    << at
            };
            (0..32).step_by(format.bits() as usize).map(pick).sum()
        });
    })
}

/// `FMNMX` and `FMNMX3`
pub fn extreme(it: &mut Operands) -> Action {
    let sources = [it.float(), it.float()];
    extreme_in(it, Format::F32, sources)
}

/// `FCHK`: whether a division's operands are too extreme for its short sequence.
pub fn check_division(it: &mut Operands) -> Action {
    let (dividend, divisor, flag) = (it.float(), it.float(), it.flag());
    infallible(move |step| {
        let (dividend, divisor) = (step.read(dividend), step.read(divisor));
        let is_extreme = lanes_where(step.lanes, |lane| {
            let [a, b] = [dividend[lane], divisor[lane]].map(|it| (it >> 23 & 0xff) as i32 - 127);
            !((-102..=127).contains(&a)
                && (-125..=124).contains(&b)
                && (-124..=126).contains(&(a - b)))
        });
        step.set(flag, is_extreme);
    })
}

/// `MUFU`. Hardware is off by an ulp or two; these results are correctly rounded.
pub fn transcendental(it: &mut Operands) -> Action {
    type Function = fn(f64) -> f64;
    let (reciprocal, reciprocal_root): (Function, Function) = (f64::recip, |x| x.sqrt().recip());
    if let Some(function) = it.choose([(RCP64H, reciprocal), (RSQ64H, reciprocal_root)]) {
        return unary(it, Operands::float, move |high| {
            let value = function(f64::from_bits(Format::F64.flush(u64::from(high) << 32)));
            let code = if value.is_nan() { Format::F64.nan() } else { value.to_bits() };
            (Format::F64.flush(code) >> 32) as u32
        });
    }
    // Angles are in turns.
    let functions: [(_, Function); 7] = [
        (RCP, reciprocal),
        (RSQ, reciprocal_root),
        (SQRT, f64::sqrt),
        (EX2, libm::exp2),
        (LG2, libm::log2),
        (SIN, |turns| libm::sin(turns % 1.0 * TAU)),
        (COS, |turns| libm::cos(turns % 1.0 * TAU)),
    ];
    let is_tanh = it.has(TANH);
    let Some(function) = it.choose(functions).or(is_tanh.then_some(libm::tanh)) else {
        return it.refuse("this function");
    };
    let pair = it.choose([(F16x2, Format::F16), (BF16x2, Format::BF16)]);
    let single = it.choose([(F16, Format::F16), (BF16, Format::BF16)]);
    let format = pair.or(single).unwrap_or(Format::F32);
    let mode = Mode { flushes: !is_tanh && format != Format::F16, ..Mode::plain(format) };
    let read = if format == Format::F32 { Operands::float } else { Operands::halves };
    let apply = move |code: u32| mode.encode(function(mode.decode(code.into()))) as u32;
    unary(it, read, move |code| match pair {
        Some(_) => apply(code >> 16) << 16 | apply(code),
        None => apply(code),
    })
}
