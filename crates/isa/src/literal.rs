//! Immediates as nvdisasm writes them, in both directions.

use std::fmt::{self, Display, Formatter};

use half::{bf16, f16};

use crate::{Scoreboard, slot::Notation};

/// A number in hexadecimal, with a minus sign where it is negative.
pub struct Hex(pub i64);

impl Display for Hex {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        write!(formatter, "{}{:#x}", if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs())
    }
}

pub fn parse_hex(text: &str) -> Option<i64> {
    let (sign, magnitude) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    Some(sign * i64::from(u32::from_str_radix(magnitude.strip_prefix("0x")?, 16).ok()?))
}

/// The bits of a 64-bit number, which may have a sign.
pub fn parse_wide(text: &str) -> Option<u64> {
    let magnitude = text.strip_prefix('-').unwrap_or(text);
    let bits = u64::from_str_radix(magnitude.strip_prefix("0x")?, 16).ok()?;
    Some(if magnitude == text { bits } else { bits.wrapping_neg() })
}

/// A floating-point format whose bits fill the low end of an immediate.
#[derive(Clone, Copy)]
struct Format {
    sign: u32,
    infinity: u32,
    value: fn(u32) -> f64,
    bits: fn(f64) -> u32,
}

const F16: Format = Format {
    sign: 0x8000,
    infinity: 0x7c00,
    value: |bits| f16::from_bits(bits as u16).to_f64(),
    bits: |value| f16::from_f64(value).to_bits().into(),
};
const BF16: Format = Format {
    sign: 0x8000,
    infinity: 0x7f80,
    value: |bits| bf16::from_bits(bits as u16).to_f64(),
    bits: |value| bf16::from_f64(value).to_bits().into(),
};
const F32: Format = Format {
    sign: 1 << 31,
    infinity: 0x7f80_0000,
    value: |bits| f32::from_bits(bits).into(),
    bits: |value| (value as f32).to_bits(),
};
const F64: Format = Format {
    sign: 1 << 31,
    infinity: 0x7ff0_0000,
    value: |bits| f64::from_bits(u64::from(bits) << 32),
    bits: |value| (value.to_bits() >> 32) as u32,
};

impl Format {
    fn quiet_bit(self) -> u32 {
        1 << (self.infinity.trailing_zeros() - 1)
    }

    /// Words, and negative zero, are followed by a space.
    fn write(self, formatter: &mut Formatter, bits: u32) -> fmt::Result {
        let value = (self.value)(bits);
        let sign = if bits & self.sign == 0 { '+' } else { '-' };
        match value {
            _ if value.is_nan() && bits & self.quiet_bit() != 0 => write!(formatter, "{sign}QNAN "),
            _ if value.is_nan() => write!(formatter, "{sign}SNAN "),
            _ if value.is_infinite() => write!(formatter, "{sign}INF "),
            0.0 if sign == '-' => formatter.write_str("-0.0 "),
            _ => formatter.write_str(&decimal(value)),
        }
    }

    /// A NaN's text does not tell its payload, and gets the smallest.
    fn parse(self, text: &str) -> Option<u32> {
        let sign = if text.starts_with('-') { self.sign } else { 0 };
        match text.trim_start_matches(['+', '-']) {
            "INF" => Some(sign | self.infinity),
            "QNAN" => Some(sign | self.infinity | self.quiet_bit()),
            "SNAN" => Some(sign | self.infinity | 1),
            _ => text.parse().ok().map(self.bits).filter(|&bits| (self.value)(bits).is_finite()),
        }
    }
}

/// C's `%.20g`, but `%.20e` from a thousand million up.
fn decimal(value: f64) -> String {
    let is_large = value.abs() >= 1e9;
    let scientific = format!("{value:.*e}", if is_large { 20 } else { 19 });
    let (digits, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    let exponent: i32 = exponent.parse().unwrap_or_default();
    let trim = |digits: &str| digits.trim_end_matches('0').trim_end_matches('.').to_owned();
    match exponent {
        _ if is_large => format!("{digits}e{exponent:+03}"),
        ..-4 => format!("{}e{exponent:+03}", trim(digits)),
        _ => trim(&format!("{value:.*}", (19 - exponent) as usize)),
    }
}

impl Notation {
    pub(crate) fn is_wide(self) -> bool {
        matches!(self, Self::Wide | Self::SignedWide)
    }

    pub(crate) fn write_wide(self, formatter: &mut Formatter, bits: u64) -> fmt::Result {
        match self {
            Self::SignedWide => Hex(bits as i64).fmt(formatter),
            _ => write!(formatter, "{bits:#x}"),
        }
    }

    fn format(self) -> Option<Format> {
        match self {
            Self::F16 | Self::F16Pair => Some(F16),
            Self::BF16 | Self::BF16Pair => Some(BF16),
            Self::F32 => Some(F32),
            Self::F64 => Some(F64),
            _ => None,
        }
    }

    pub(crate) fn is_pair(self) -> bool {
        matches!(self, Self::F16Pair | Self::BF16Pair)
    }

    pub(crate) fn write(self, formatter: &mut Formatter, bits: u32) -> fmt::Result {
        match (self, self.format()) {
            (_, Some(format)) if self.is_pair() => {
                format.write(formatter, bits >> 16)?;
                formatter.write_str(", ")?;
                format.write(formatter, bits & 0xffff)
            }
            (_, Some(format)) => format.write(formatter, bits),
            (Self::SignedHex, _) => Hex((bits as i32).into()).fmt(formatter),
            (Self::Scoreboard, _) => write!(formatter, "SB{bits}"),
            (Self::ScoreboardSet, _) => {
                let members = (0..Scoreboard::COUNT).rev().filter(|number| bits >> number & 1 != 0);
                let members: Vec<String> = members.map(|number| number.to_string()).collect();
                write!(formatter, "{{{}}}", members.join(","))
            }
            _ => Hex(bits.into()).fmt(formatter),
        }
    }

    /// Reads one immediate, or one half of a pair.
    pub(crate) fn parse(self, text: &str) -> Option<u32> {
        match (self, self.format()) {
            (_, Some(format)) => format.parse(text),
            (Self::Scoreboard, _) => text.strip_prefix("SB")?.parse().ok(),
            (Self::ScoreboardSet, _) => {
                let mut members = text.strip_prefix('{')?.strip_suffix('}')?.split(',');
                members
                    .try_fold(0, |set, member| Some(set | 1u32.checked_shl(member.parse().ok()?)?))
            }
            _ => {
                parse_hex(text).filter(|&value| value >= i32::MIN.into()).map(|value| value as u32)
            }
        }
    }
}
