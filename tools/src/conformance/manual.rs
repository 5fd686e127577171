//! What the manual has to say about a result that differs from ptxas's.

use std::f64::consts::PI;

use warpsmith::ptx::{Modifier, Opcode, Type};

use super::{
    judge::Verdict,
    probe::{Decoration, Probe, Register},
    values::{Format, ones},
};

/// The logarithm of the manual's bound on the error of a sine, for angles of up to 50 turns.
pub const FAR_SINE_BOUND: f64 = -14.7;

/// Why `ours`, the result in a register, is right all the same, if it is.
pub fn excuse(
    probe: &Probe,
    (register, ty): (Register, Type),
    inputs: &[u128],
    ours: u128,
    theirs: u128,
) -> Option<Verdict> {
    if let Some(old) = probe.value_kept(register, inputs) {
        return (ours == old).then_some(Verdict::AsManual);
    }
    if probe.mnemonic.opcode >= Opcode::Vadd {
        return (u128::from(video(probe, inputs)) == ours).then_some(Verdict::AsManual);
    }
    let format = Format::of(ty).filter(|_| !copies_bits(probe))?;

    let verdicts = (0..128).step_by(format.bits() as usize).map(|shift| {
        let number = |bits: u128| format.number(bits >> shift);
        match () {
            () if (ours ^ theirs) >> shift & ones(format.bits()) == 0 => Some(Verdict::Same),
            () if number(ours).is_nan() && number(theirs).is_nan() => Some(Verdict::OtherNan),
            () if is_approximate(probe) => {
                let sources = [0, 1].map(|index| inputs.get(index).map_or(0.0, |&it| number(it)));
                is_within_bounds(probe, format, sources, number(ours))
                    .then_some(Verdict::WithinBounds)
            }
            () => None,
        }
    });
    verdicts.collect::<Option<Vec<_>>>()?.into_iter().max()
}

pub fn is_approximate(probe: &Probe) -> bool {
    has(probe, Modifier::Approx) || has(probe, Modifier::Full)
}

/// Whether even a NaN must come through as it is.
pub fn copies_bits(probe: &Probe) -> bool {
    use Opcode::*;
    matches!(probe.mnemonic.opcode, Mov | Selp | Slct | Copysign | Ld | Ldu | St)
}

fn has(probe: &Probe, modifier: Modifier) -> bool {
    probe.mnemonic.modifiers.contains(&modifier)
}

/// A form that the manual gives no bound must match ptxas.
fn is_within_bounds(probe: &Probe, format: Format, sources: [f64; 2], result: f64) -> bool {
    match approximation(probe, format, sources) {
        (_, None) => false,
        (exact, _) if exact == 0.0 || exact.is_infinite() => result.to_bits() == exact.to_bits(),
        (exact, Some(bound)) => (result - exact).abs() <= bound,
    }
}

/// The exact result of an approximate form, and the manual's bound on its error. Doubles have none.
pub fn approximation(probe: &Probe, format: Format, sources: [f64; 2]) -> (f64, Option<f64>) {
    use Opcode::*;
    let least_normal = format.least_normal();
    let flush = |number: f64| match has(probe, Modifier::Ftz) && number.abs() < least_normal {
        true => 0_f64.copysign(number),
        false => number,
    };
    let ([x, y], opcode) = (sources.map(flush), probe.mnemonic.opcode);
    let exact = flush(match opcode {
        Div => x / y,
        Rcp => x.recip(),
        Sqrt => x.sqrt(),
        Rsqrt => x.sqrt().recip(),
        Sin => x.sin(),
        Cos => x.cos(),
        Lg2 => x.log2(),
        Ex2 => x.exp2(),
        _ => x.tanh(),
    });
    let scale = exact.abs().max(least_normal);
    let last_place = (scale.log2().floor() - f64::from(format.fraction_bits)).exp2();
    let relative = |exponent: f64| scale * exponent.exp2();
    let bound = match (opcode, format.fraction_bits) {
        (Tanh, 7) => (-8_f64).exp2(),
        (Tanh, 10) => (-10.987_f64).exp2(),
        (Tanh, _) => relative(-11.0),
        (Ex2, 7) => relative(-7.0),
        (Ex2, 10) => relative(-9.9),
        (_, 52) => return (exact, None),
        (Div | Ex2, _) => 2.0 * last_place,
        (Rcp, _) => last_place,
        (Sqrt, _) => relative(-23.0),
        (Rsqrt, _) => relative(-22.9),
        (Lg2, _) if 0.5 < x && x < 2.0 => (-22_f64).exp2(),
        (Lg2, _) => relative(-22.0),
        _ if x.abs() <= 2.0 * PI => (-20.5_f64).exp2(),
        _ if x.abs() <= 100.0 * PI => FAR_SINE_BOUND.exp2(),
        // It is still a sine.
        _ => 2.0,
    };
    (exact, Some(bound))
}

/// Part number `index` of `word`, as a number.
fn part(word: u128, bits: u32, index: u32, is_signed: bool) -> i128 {
    let at_top = word << (128 - bits * (index + 1));
    if is_signed { at_top as i128 >> (128 - bits) } else { (at_top >> (128 - bits)) as i128 }
}

fn clamp(value: i128, bits: u32, is_signed: bool) -> i128 {
    let least = if is_signed { -1 << (bits - 1) } else { 0 };
    value.clamp(least, least + (1 << bits) - 1)
}

fn merge(base: i128, value: i128, bits: u32, index: u32) -> i128 {
    let mask = (ones(bits) as i128) << (bits * index);
    base & !mask | value << (bits * index) & mask
}

/// The result of a video instruction, worked out on exact numbers.
fn video(probe: &Probe, inputs: &[u128]) -> u32 {
    use Opcode::*;
    let (has, decorations) = (|modifier| has(probe, modifier), &probe.decorations);
    let signs = match probe.mnemonic.types[..] {
        [result, left, right] => [result, left, right].map(Type::is_signed),
        ref sources => [false, sources[0].is_signed(), sources[1].is_signed()],
    };
    let saturate = |value, bits, is_signed| {
        if has(Modifier::Sat) { clamp(value, bits, is_signed) } else { value }
    };
    let place = |decoration: &Decoration| {
        decoration.selector.as_ref().map_or((32, 0), |(bits, parts)| (*bits, parts[0]))
    };
    let third = |is_signed| part(inputs[2], 32, 0, is_signed);
    if probe.mnemonic.opcode >= Vadd2 {
        let lanes = if probe.mnemonic.opcode >= Vadd4 { 4 } else { 2 };
        let (bits, both) = (32 / lanes, inputs[0] | inputs[1] << 32);
        let parts = |operand: usize, first: u32| match &decorations[operand].selector {
            Some((_, parts)) => parts.clone(),
            None => (first..first + lanes).collect(),
        };
        return parts(0, 0).into_iter().fold(third(false), |result, lane| {
            let [left, right] = [(1, 0), (2, lanes)].map(|(operand, first)| {
                part(both, bits, parts(operand, first)[lane as usize], signs[operand])
            });
            let value = saturate(primary(probe, left, right), bits, signs[0]);
            if has(Modifier::Add) { result + value } else { merge(result, value, bits, lane) }
        }) as u32;
    }
    let [left, right] = [1, 2].map(|operand| {
        let (bits, index) = place(&decorations[operand]);
        let value = part(inputs[operand - 1], bits, index, signs[operand]);
        if decorations[operand].is_negated { -value } else { value }
    });
    if probe.mnemonic.opcode == Vmad {
        let [_, first, second, subtracts] = [0, 1, 2, 3].map(|at| decorations[at].is_negated);
        let is_signed = signs[1] || signs[2] || first != second || subtracts;
        let addend = if subtracts { -third(is_signed) } else { third(is_signed) };
        let scale = 7 * u32::from(has(Modifier::Shr7)) + 15 * u32::from(has(Modifier::Shr15));
        let sum = left * right + addend + i128::from(has(Modifier::Po));
        return saturate(sum >> scale, 32, is_signed) as u32;
    }
    let (bits, index) = place(&decorations[0]);
    let value = saturate(primary(probe, left, right), bits, signs[0]);
    let result = match () {
        () if has(Modifier::Add) => value + third(signs[0]),
        () if has(Modifier::Min) => value.min(third(signs[0])),
        () if has(Modifier::Max) => value.max(third(signs[0])),
        () if bits < 32 => merge(third(false), value, bits, index),
        () => value,
    };
    result as u32
}

fn primary(probe: &Probe, left: i128, right: i128) -> i128 {
    use {Modifier::*, Opcode::*};
    let distance = if has(probe, Wrap) { right % 32 } else { right.min(32) };
    match probe.mnemonic.opcode {
        Vadd | Vadd2 | Vadd4 => left + right,
        Vsub | Vsub2 | Vsub4 => left - right,
        Vabsdiff | Vabsdiff2 | Vabsdiff4 => (left - right).abs(),
        Vmin | Vmin2 | Vmin4 => left.min(right),
        Vmax | Vmax2 | Vmax4 => left.max(right),
        Vavrg2 | Vavrg4 => (left + right + (left + right).signum()) / 2,
        Vshl => part((left << distance) as u128, 34, 0, true),
        Vshr => left >> distance,
        _ => {
            let holding = match left.cmp(&right) {
                std::cmp::Ordering::Less => [Lt, Le, Ne],
                std::cmp::Ordering::Equal => [Le, Eq, Ge],
                std::cmp::Ordering::Greater => [Gt, Ge, Ne],
            };
            holding.into_iter().any(|condition| has(probe, condition)).into()
        }
    }
}
