//! How far the emulator may be from the hardware, where the manual leaves the last bits open.
//!
//! Its approximate functions are correctly rounded, and it sums the terms of `mma` exactly.

use warpsmith::ptx::{Modifier, Opcode, Type};

use super::{manual, probe::Probe, values::Format};

/// Four neighbouring lanes hold a row of `A` and of the sums, and a column of `B`.
const QUAD: usize = 4;
const WARP_SIZE: usize = 32;

/// One result register of one thread.
pub struct Place<'p> {
    pub probe: &'p Probe,
    /// Its index among the probe's outputs.
    pub output: usize,
    pub thread: usize,
    /// What any thread has in the probe's inputs.
    pub inputs: &'p dyn Fn(usize) -> Vec<u128>,
}

impl Place<'_> {
    /// Whether each element of the register is the same, a NaN on both sides, or near enough.
    pub fn is_near(&self, emulated: u128, measured: u128) -> bool {
        let (register, ty) = self.probe.outputs[self.output];
        // Some products have plain words for their pairs of halves.
        let mnemonic = &self.probe.mnemonic;
        let ty = if mnemonic.opcode == Opcode::Mma { mnemonic.types[0] } else { ty };
        let is_computed = !manual::copies_bits(self.probe)
            && self.probe.value_kept(register, &(self.inputs)(self.thread)).is_none();
        let Some(format) = Format::of(ty).filter(|_| is_computed) else { return false };
        let count = register.bits / format.bits();
        (0..count).all(|element| {
            let codes = [emulated, measured].map(|bits| format.element(bits, element));
            let [left, right] = codes.map(|code| format.number(code));
            // An overflow is one step beyond the largest number.
            let beyond = 2_f64.powi(format.bias() + 1);
            let distance = (left.clamp(-beyond, beyond) - right.clamp(-beyond, beyond)).abs();
            let tolerance = || self.tolerance(format, element, count);
            codes[0] == codes[1]
                || left.is_nan() && right.is_nan()
                || tolerance().is_some_and(|most| most.is_finite() && distance <= most)
        })
    }

    fn tolerance(&self, format: Format, element: u32, count: u32) -> Option<f64> {
        if manual::is_approximate(self.probe) {
            self.of_function(format, element)
        } else if self.probe.mnemonic.opcode == Opcode::Mma {
            self.of_product(format, self.output * count as usize + element as usize)
        } else {
            None
        }
    }

    /// Each side may be off by the manual's bound, and one alone may be flushed to zero.
    fn of_function(&self, format: Format, element: u32) -> Option<f64> {
        let (mnemonic, inputs) = (&self.probe.mnemonic, (self.inputs)(self.thread));
        let source =
            |index| inputs.get(index).map_or(0.0, |&it| format.number(format.element(it, element)));
        let (exact, bound) = manual::approximation(self.probe, format, [source(0), source(1)]);
        let flushes = mnemonic.modifiers.contains(&Modifier::Ftz);
        let bound = match mnemonic.opcode {
            // Beyond the manual's range, both still reduce the angle by the same product.
            Opcode::Sin | Opcode::Cos => bound?.min(manual::FAR_SINE_BOUND.exp2()),
            // Doubles have no bound in the manual. These give the high word alone, or refine it.
            _ => bound.unwrap_or(exact.abs() * if flushes { -19_f64 } else { -51_f64 }.exp2()),
        };
        let may_flush = flushes && exact.abs() <= format.least_normal() + bound;
        Some(2.0 * bound + if may_flush { format.least_normal() } else { 0.0 })
    }

    /// The hardware aligns the terms of a sum to the largest, and cuts each to the precision of a
    /// single. `index` counts the lane's four sums.
    fn of_product(&self, format: Format, index: usize) -> Option<f64> {
        let &[result, left, right, addend] = &self.probe.mnemonic.types[..] else { return None };
        // The other forms are made of exact operations on doubles or singles.
        if result == Type::F64 || self.probe.outputs.len() * 32 != 4 * format.bits() as usize {
            return None;
        }
        let addend_format = Format::of(addend)?;
        let steps = (self.probe.inputs.len() - addend_format.bits() as usize / 8) / 3;
        let (warp, lane) = (self.thread / WARP_SIZE * WARP_SIZE, self.thread % WARP_SIZE);
        let (band, column) = (index / 2, lane % QUAD * 2 + index % 2);
        let mut terms = Vec::new();
        for member in 0..QUAD {
            let [a, b] =
                [lane / QUAD, column].map(|quad| (self.inputs)(warp + QUAD * quad + member));
            for step in 0..steps {
                let factors = magnitudes(left, a[2 * step + band])
                    .zip(magnitudes(right, b[2 * steps + step]));
                terms.extend(factors.map(|(a, b)| a * b));
            }
        }
        let addends = (self.inputs)(self.thread).split_off(3 * steps);
        terms.extend(addends.into_iter().flat_map(|word| magnitudes(addend, word)).nth(index));
        let total = terms.iter().sum::<f64>().max(format.least_normal());
        let epsilon = |fraction_bits: u32| (-f64::from(fraction_bits)).exp2();
        Some(total * (terms.len() as f64 * epsilon(23) + 2.0 * epsilon(format.fraction_bits)))
    }
}

/// The sizes of the elements of a word. A subnormal one is aligned as the least normal one is.
fn magnitudes(ty: Type, word: u128) -> impl Iterator<Item = f64> {
    let format = Format::of_factor(ty);
    (0..32 / format.bits()).map(move |element| {
        let size = format.number(format.element(word, element)).abs();
        match size.is_finite() {
            // Its highest exponent holds numbers too.
            false if ty == Type::E4m3 => 448.0,
            false => f64::INFINITY,
            true => size.max(format.least_normal()),
        }
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::{super::forms, *};

    /// Whether the first result of `mnemonic` may be these two, if every input holds `input`.
    fn is_near(mnemonic: &str, input: u32, results: [f32; 2]) -> bool {
        let mnemonic: warpsmith::ptx::signatures::Mnemonic = mnemonic.parse().unwrap();
        let form = mnemonic.forms().unwrap().remove(0);
        let probe = &Probe::new(&forms::Entry { mnemonic, form }, 0, &mut Rng::with_seed(0));
        let inputs = &|_| vec![input.into(); probe.inputs.len()];
        let [emulated, measured] = results.map(|number| number.to_bits().into());
        Place { probe, output: 0, thread: 37, inputs }.is_near(emulated, measured)
    }

    #[test]
    fn an_approximate_function_may_differ_in_its_last_bits_only() {
        let (three, third) = (3_f32.to_bits(), 3_f32.recip());
        assert!(is_near("rcp.approx.f32", three, [third, third.next_up()]));
        assert!(!is_near("rcp.approx.f32", three, [third, third * 1.000_001]));
        assert!(!is_near("rcp.approx.f32", three, [f32::NAN, third]));
        assert!(!is_near("rcp.rn.f32", three, [third, third.next_up()]));
        assert!(!is_near("sin.approx.f32", 1e9_f32.to_bits(), [0.5, 0.6]));
    }

    #[test]
    fn a_product_may_differ_in_its_last_bits_but_not_by_a_term() {
        let mnemonic = "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32";
        assert!(is_near(mnemonic, 1_f32.to_bits(), [9.0, 9_f32.next_down()]));
        assert!(!is_near(mnemonic, 1_f32.to_bits(), [9.0, 8.999]));
        assert!(!is_near(mnemonic, f32::INFINITY.to_bits(), [f32::INFINITY, 9.0]));
    }
}
