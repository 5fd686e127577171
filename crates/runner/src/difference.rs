//! How much two executions of one launch differ.

use serde::Serialize;

use crate::{ElementType, Execution, Launch};

/// How many elements are looked at to tell the type of recorded memory.
const SAMPLE_SIZE: usize = 4096;
/// Real floats have magnitudes within this factor of one. Bits of another type mostly do not.
const USUAL_MAGNITUDE: f64 = 1e15;
/// No more than one in so many may be unusual.
const UNUSUAL_SHARE: usize = 100;

/// How one buffer differs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub buffer: String,
    /// The type that it was read as.
    #[serde(rename = "type")]
    pub element: ElementType,
    /// How many elements differ, and of how many.
    pub count: usize,
    pub total: usize,
    /// The index of the first.
    pub first: usize,
    /// The largest difference. It is infinite if a number became a NaN or an infinity.
    pub largest: f64,
    /// The same, as a part of the largest magnitude that the reference has among those that differ.
    pub relative: f64,
}

impl Difference {
    /// That of the output that differs most, if any does. Recorded memory has no type, and is read as
    /// the narrowest of the `floats` that its numbers look like, or else as integers.
    pub fn between(
        launch: &Launch,
        reference: &Execution,
        other: &Execution,
        floats: &[ElementType],
    ) -> Option<Self> {
        let differences = launch.buffers.iter().filter_map(|buffer| {
            let (want, got) =
                (reference.outputs.get(&buffer.name)?, other.outputs.get(&buffer.name)?);
            let element = match buffer.element {
                _ if want == got => return None,
                ElementType::U8 if launch.is_recorded() || buffer.is_variable => {
                    guess_type(want, got, floats)
                }
                element => element,
            };
            Self::of_bytes(&buffer.name, element, want, got)
        });
        differences.max_by(|one, other| one.relative.total_cmp(&other.relative))
    }

    fn of_bytes(name: &str, element: ElementType, want: &[u8], got: &[u8]) -> Option<Self> {
        let (mut count, mut first, mut largest, mut magnitude) = (0, None, 0.0_f64, 0.0_f64);
        let pairs = want.chunks(element.size()).zip(got.chunks(element.size()));
        for (index, (want, got)) in pairs.enumerate().filter(|(_, (want, got))| want != got) {
            let [want, got] = [want, got].map(|bytes| element.decode(bytes).to_float());
            let distance = match (want - got).abs() {
                _ if want.is_nan() && got.is_nan() => 0.0,
                distance if distance.is_nan() => f64::INFINITY,
                distance => distance,
            };
            (count, first, largest) = (count + 1, first.or(Some(index)), largest.max(distance));
            magnitude = magnitude.max(if want.is_finite() { want.abs() } else { 0.0 });
        }
        let relative = if largest == 0.0 { 0.0 } else { largest / magnitude };
        Some(Self {
            buffer: name.into(),
            element,
            count,
            total: want.len() / element.size(),
            first: first?,
            largest,
            relative,
        })
    }
}

fn guess_type(want: &[u8], got: &[u8], floats: &[ElementType]) -> ElementType {
    // Whole words around the differences, so that the halves of a wider float do not pass for narrow ones.
    let words = want.chunks(8).zip(got.chunks(8)).filter(|(want, got)| want != got);
    let sample = Vec::from_iter(words.take(SAMPLE_SIZE).flat_map(|pair| pair.0).copied());
    let is_usual = |number: f64| {
        number == 0.0 || (1.0 / USUAL_MAGNITUDE..USUAL_MAGNITUDE).contains(&number.abs())
    };
    let suits = |element: &ElementType| {
        let numbers = sample.chunks(element.size()).map(|bytes| element.decode(bytes).to_float());
        want.len().is_multiple_of(element.size())
            && numbers.filter(|&it| !is_usual(it)).count() * UNUSUAL_SHARE
                <= sample.len() / element.size()
    };
    let integer = if want.len().is_multiple_of(4) { ElementType::S32 } else { ElementType::U8 };
    floats.iter().copied().filter(suits).min_by_key(|element| element.size()).unwrap_or(integer)
}

impl std::fmt::Display for Difference {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { count, total, element, largest, relative, .. } = self;
        write!(out, "{count} of {total} {element}, by up to ")?;
        match element.is_float() {
            true => write!(out, "{largest:.1e} (relative {relative:.1e})"),
            false => write!(out, "{largest}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{ElementType::*, *};
    use crate::Number;

    #[test]
    fn recorded_memory_is_read_as_the_type_that_it_looks_like() {
        let numbers = || (1..2000).map(|index| Number::Float(f64::from(index).sqrt()));
        for element in [F16, F32, F64] {
            let want = element.encode(numbers());
            let got = Vec::from_iter(
                want.chunks(element.size()).flat_map(|it| [&[it[0] ^ 1], &it[1..]].concat()),
            );
            assert_eq!(guess_type(&want, &got, &[F64, F32, F16]), element);
        }
        let indices = S32.encode((1..100).map(Number::Integer));
        assert_eq!(guess_type(&indices, &vec![0; indices.len()], &[F32]), S32);
    }

    #[test]
    fn a_difference_counts_bits_and_measures_numbers() {
        let floats = |numbers: [f64; 4]| F32.encode(numbers.map(Number::Float));
        let differ =
            |got| Difference::of_bytes("a", F32, &floats([0.0, 4.0, 1.0, 8.0]), &floats(got));
        assert_eq!(differ([0.0, 4.0, 1.0, 8.0]), None);
        let small = differ([-0.0, 4.5, 1.0, 8.0]).unwrap();
        assert_eq!((small.count, small.first, small.largest, small.relative), (2, 0, 0.5, 0.125));
        assert_eq!(differ([0.0, f64::NAN, 1.0, 8.0]).unwrap().relative, f64::INFINITY);
    }
}
