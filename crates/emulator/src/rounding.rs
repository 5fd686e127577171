//! Floating-point formats, and rounding to them in each direction.
//!
//! Every format narrower than `f64` is computed in `f64`, rounded to odd. That keeps enough to
//! round a second time, in any direction, as if the first had not happened.

use rustc_apfloat::Round;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Down,
    Up,
    TowardZero,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
            Self::TowardZero => value.trunc(),
        }
    }
}

impl From<Rounding> for Round {
    fn from(rounding: Rounding) -> Self {
        match rounding {
            Rounding::Nearest => Self::NearestTiesToEven,
            Rounding::Down => Self::TowardNegative,
            Rounding::Up => Self::TowardPositive,
            Rounding::TowardZero => Self::TowardZero,
        }
    }
}

/// A binary floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl Format {
    pub const F64: Self = Self { exponent_bits: 11, fraction_bits: 52 };
    pub const F32: Self = Self { exponent_bits: 8, fraction_bits: 23 };
    pub const TF32: Self = Self { exponent_bits: 8, fraction_bits: 10 };
    pub const F16: Self = Self { exponent_bits: 5, fraction_bits: 10 };
    pub const BF16: Self = Self { exponent_bits: 8, fraction_bits: 7 };
    pub const E5M2: Self = Self { exponent_bits: 5, fraction_bits: 2 };
    /// It has no infinity and one NaN, and spends the rest of its top exponent on numbers.
    pub const E4M3: Self = Self { exponent_bits: 4, fraction_bits: 3 };

    /// These have neither infinities nor NaNs. A NaN becomes their largest number.
    pub const E3M2: Self = Self { exponent_bits: 3, fraction_bits: 2 };
    pub const E2M3: Self = Self { exponent_bits: 2, fraction_bits: 3 };
    pub const E2M1: Self = Self { exponent_bits: 2, fraction_bits: 1 };

    pub const fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    pub const fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The NaN that instructions give.
    pub const fn nan(self) -> u64 {
        self.sign() - 1
    }

    /// The code after that of the largest number.
    fn overflow(self) -> u64 {
        match self {
            Self::E4M3 => self.nan(),
            Self::E3M2 | Self::E2M3 | Self::E2M1 => self.sign(),
            _ => self.sign() - (1 << self.fraction_bits),
        }
    }

    const fn min_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    pub fn least_normal(self) -> f64 {
        power_of_two(self.min_exponent())
    }

    /// The value of the low bits of `code`.
    pub fn decode(self, code: u64) -> f64 {
        match self {
            Self::F64 => return f64::from_bits(code),
            Self::F32 => return f32::from_bits(code as u32).into(),
            _ => {}
        }
        let magnitude = code & (self.sign() - 1);
        let value = if magnitude < self.overflow() {
            let steps = (magnitude >> self.fraction_bits).saturating_sub(1);
            let significand = magnitude - (steps << self.fraction_bits);
            significand as f64
                * power_of_two(self.min_exponent() + steps as i32 - self.fraction_bits as i32)
        } else if magnitude == self.overflow() && self != Self::E4M3 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if code & self.sign() == 0 { value } else { -value }
    }

    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        if self == Self::F64 {
            return value.to_bits();
        } else if value.is_nan() {
            return self.nan();
        }
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        if value.is_infinite() {
            return sign | self.overflow();
        }
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(self.min_exponent());
        let scaled = value * power_of_two(self.fraction_bits as i32 - exponent);
        // A significand that rounds up to the next power of two carries into the exponent.
        let significand = rounding.to_integer(scaled).abs() as u64;
        let magnitude =
            (((exponent - self.min_exponent()) as u64) << self.fraction_bits) + significand;
        let stays_finite = match rounding {
            Rounding::Nearest => false,
            Rounding::Down => sign == 0,
            Rounding::Up => sign != 0,
            Rounding::TowardZero => true,
        };
        sign | magnitude.min(self.overflow() - u64::from(stays_finite))
    }

    /// Like [`Format::encode`], but whatever is too large becomes the largest number.
    pub fn encode_finite(self, value: f64, rounding: Rounding) -> u64 {
        let largest = self.decode(self.overflow() - 1);
        self.encode(value.clamp(-largest, largest), rounding)
    }

    /// `value`, made larger by a fraction of the format's step there.
    pub fn widen(self, value: f64, fraction: f64) -> f64 {
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(self.min_exponent());
        match value.is_finite() {
            true => {
                value
                    + (fraction * power_of_two(exponent - self.fraction_bits as i32))
                        .copysign(value)
            }
            false => value,
        }
    }

    /// Turns a subnormal into a zero of its sign.
    #[inline(always)]
    pub fn flush(self, code: u64) -> u64 {
        let is_subnormal = (code & (self.sign() - 1)) >> self.fraction_bits == 0;
        if is_subnormal { code & self.sign() } else { code }
    }
}

/// The value of a `ue8m0`, which is the exponent of a single.
pub fn decode_exponent(code: u8) -> f64 {
    if code == u8::MAX { f64::NAN } else { power_of_two(i32::from(code) - 127) }
}

pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// `left + right`, rounded to odd. `rounding` decides only the sign of an exact zero.
pub fn sum_to_odd(left: f64, right: f64, rounding: Rounding) -> f64 {
    let sum = left + right;
    if sum == 0.0 && rounding == Rounding::Down {
        return -(-left - right);
    }
    let right_part = sum - left;
    let error = (left - (sum - right_part)) + (right - right_part);
    match sum.is_finite() && sum.to_bits() & 1 == 0 {
        true if error > 0.0 => sum.next_up(),
        true if error < 0.0 => sum.next_down(),
        _ => sum,
    }
}

/// An integer of up to 64 bits and a sign, rounded to odd.
pub fn integer_to_odd(value: i128) -> f64 {
    let low = value & i128::from(u32::MAX);
    sum_to_odd((value - low) as f64, low as f64, Rounding::Nearest)
}

#[cfg(test)]
mod tests {
    use rustc_apfloat::Float;
    use rustc_apfloat::ieee::{BFloat, Half, Single};

    use super::Rounding::*;
    use super::*;
    use crate::Noise;

    fn check_multiply_add<Reference: Float>(format: Format) {
        let mut noise = Noise(1);
        for round in 0..20_000 {
            let mut code = || u64::from(noise.next()) & (2 * format.sign() - 1);
            let (a, b) = (code(), code());
            let [x, y] = [a, b].map(|code| format.decode(code));
            // Every other addend nearly cancels the product.
            let c = if round % 2 == 0 { code() } else { format.encode(-x * y, Nearest) };
            for rounding in [Nearest, Down, Up, TowardZero] {
                let [a, b, addend] = [a, b, c].map(|code| Reference::from_bits(code.into()));
                let want = a.mul_add_r(b, addend, rounding.into()).value;
                let want = if want.is_nan() { format.nan() } else { want.to_bits() as u64 };
                let got = format.encode(sum_to_odd(x * y, format.decode(c), rounding), rounding);
                assert_eq!(got, want, "{x} * {y} + {addend} in {format:?}, {rounding:?}");
            }
        }
    }

    #[test]
    fn multiply_add_is_rounded_once() {
        check_multiply_add::<Single>(Format::F32);
        check_multiply_add::<Half>(Format::F16);
        check_multiply_add::<BFloat>(Format::BF16);
    }

    #[test]
    fn eight_bit_formats_saturate() {
        assert_eq!(Format::E4M3.encode_finite(1e9, Nearest), 0x7e);
        assert_eq!(Format::E4M3.decode(0xfe), -448.0);
        assert!(Format::E4M3.decode(0x7f).is_nan());
        assert_eq!(
            Format::E5M2.decode(Format::E5M2.encode_finite(f64::INFINITY, Nearest)),
            57344.0
        );
    }

    #[test]
    fn wide_integers_are_not_rounded_twice() {
        let just_over_a_tie = (1 << 63) + (1 << 39) + 1;
        let code = Format::F32.encode(integer_to_odd(just_over_a_tie), Nearest);
        assert_eq!(code, u64::from((just_over_a_tie as f32).to_bits()));
    }
}
