//! The types of buffers and scalars: how numbers become their bytes, and how those are compared.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The type of a scalar, or of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::EnumString, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[rustfmt::skip]
pub enum ElementType { U8, S8, U16, S16, U32, S32, U64, S64, F16, Bf16, F32, F64 }

/// A number as it was written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    pub fn to_float(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(integer) => write!(formatter, "{integer}"),
            Self::Float(float) => write!(formatter, "{float:?}"),
        }
    }
}

/// A value matches where `|got - want| <= absolute + relative * |want|`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

impl ElementType {
    pub fn size(self) -> usize {
        match self {
            Self::U8 | Self::S8 => 1,
            Self::U16 | Self::S16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::S32 | Self::F32 => 4,
            Self::U64 | Self::S64 | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether `number` stands for a value of this type. An integer may be given signed or not.
    pub(crate) fn holds(self, number: Number) -> bool {
        let bits = 8 * self.size();
        let fits = |integer: i128| (-1 << (bits - 1)..1 << bits).contains(&integer);
        self.is_float()
            || match number {
                Number::Integer(integer) => fits(integer),
                Number::Float(float) => float.fract() == 0.0 && fits(float as i128),
            }
    }

    /// The bytes of `numbers`. Integers wrap, and narrow floats are rounded by way of `f32`.
    pub(crate) fn encode(self, numbers: impl IntoIterator<Item = Number>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for number in numbers {
            let single = match number {
                Number::Integer(integer) => integer as f32,
                Number::Float(float) => float as f32,
            };
            let bits = match (self, number) {
                (Self::F16, _) => f16::from_f32(single).to_bits().into(),
                (Self::Bf16, _) => bf16::from_f32(single).to_bits().into(),
                (Self::F32, _) => single.to_bits().into(),
                (Self::F64, _) => number.to_float().to_bits(),
                (_, Number::Integer(integer)) => integer as u64,
                (_, Number::Float(float)) => float as i128 as u64,
            };
            bytes.extend_from_slice(&bits.to_le_bytes()[..self.size()]);
        }
        bytes
    }

    /// The number in the `bytes` of one element.
    pub fn decode(self, bytes: &[u8]) -> Number {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let unused = 64 - 8 * self.size();
        match self {
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Number::Integer(bits.into()),
            Self::S8 | Self::S16 | Self::S32 | Self::S64 => {
                Number::Integer(((bits << unused) as i64 >> unused).into())
            }
            Self::F16 => Number::Float(f16::from_bits(bits as u16).into()),
            Self::Bf16 => Number::Float(bf16::from_bits(bits as u16).into()),
            Self::F32 => Number::Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Number::Float(f64::from_bits(bits)),
        }
    }

    /// Describes how two buffers differ, if they do. Any NaN equals any NaN.
    pub fn difference(
        self,
        got: &[u8],
        want: &[u8],
        tolerance: Option<Tolerance>,
    ) -> Option<String> {
        if got == want {
            return None;
        }
        let count = got.len() / self.size();
        if got.len() != want.len() {
            return Some(format!("{count} elements, expected {}", want.len() / self.size()));
        }
        let is_close = |got: f64, want: f64| {
            let within = |Tolerance { relative, absolute }| {
                want.is_finite() && (got - want).abs() <= absolute + relative * want.abs()
            };
            got.is_nan() && want.is_nan() || tolerance.is_some_and(within)
        };
        let mut wrong = std::iter::zip(got.chunks(self.size()), want.chunks(self.size()))
            .enumerate()
            .filter(|(_, (got, want))| got != want)
            .map(|(index, (got, want))| (index, self.decode(got), self.decode(want)))
            .filter(|(_, got, want)| !is_close(got.to_float(), want.to_float()));
        let (index, got, want) = wrong.next()?;
        let total = 1 + wrong.count();
        Some(format!("{total} of {count} differ, first [{index}] = {got}, expected {want}"))
    }
}

#[cfg(test)]
mod tests {
    use super::ElementType::{F32, S16, U8};
    use super::*;

    fn floats(values: &[f64]) -> Vec<u8> {
        F32.encode(values.iter().copied().map(Number::Float))
    }

    #[test]
    fn without_a_tolerance_only_nans_may_differ_in_bits() {
        assert_eq!(F32.difference(&floats(&[f64::NAN]), &floats(&[-f64::NAN]), None), None);
        let difference = F32.difference(&floats(&[1.0, 0.0]), &floats(&[1.0, -0.0]), None);
        assert_eq!(difference.unwrap(), "1 of 2 differ, first [1] = 0.0, expected -0.0");
    }

    #[test]
    fn a_tolerance_does_not_stretch_to_infinity() {
        let tolerance = Some(Tolerance { relative: 0.1, absolute: 0.0 });
        assert!(F32.difference(&floats(&[1.05]), &floats(&[1.0]), tolerance).is_none());
        assert!(F32.difference(&floats(&[1.2]), &floats(&[1.0]), tolerance).is_some());
        assert!(F32.difference(&floats(&[1.0]), &floats(&[f64::INFINITY]), tolerance).is_some());
    }

    #[test]
    fn integers_fit_signed_or_unsigned() {
        assert!(U8.holds(Number::Integer(-128)) && U8.holds(Number::Integer(255)));
        assert!(!U8.holds(Number::Integer(256)) && !U8.holds(Number::Float(1.5)));
        assert_eq!(S16.decode(&S16.encode([Number::Integer(65535)])), Number::Integer(-1));
    }
}
