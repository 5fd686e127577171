//! Integer arithmetic.

use warpsmith_isa::{Modifier::*, Opcode};

use super::{Action, Integer, infallible, integers, ternary, unary};
use crate::{
    lanes::{Mask, has_lane, lanes_where},
    operands::{Condition, Flag, Operands, Pair, Source},
    warp::Step,
};

/// The next carry into the instruction, which counts only with `.X`.
fn carry_in(it: &mut Operands, is_extended: bool) -> Condition {
    let carry = it.condition(Condition::FALSE);
    if is_extended { carry } else { Condition::FALSE }
}

#[inline(always)]
fn bit(mask: Mask, lane: usize) -> u64 {
    has_lane(mask, lane).into()
}

#[inline(always)]
fn set_where(step: &mut Step, flag: Flag, test: impl Fn(usize) -> bool) {
    if flag.0.is_some() {
        step.set(flag, lanes_where(step.lanes, test));
    }
}

/// `IADD3`. Three addends can carry twice, so it has two carries in and two out.
pub fn add_three(it: &mut Operands) -> Action {
    let is_extended = it.has(X);
    if it.has(_64) {
        return add_pairs(it, is_extended);
    }
    let addends = integers(it);
    let increments = u64::from(addends.iter().map(|addend| addend.increment).sum::<u32>());
    let [a, b, c] = addends.map(Source::without_increment);
    let carries = [carry_in(it, is_extended), carry_in(it, is_extended)];
    let (result, flags) = (it.result(1), [it.flag(), it.flag()]);
    infallible(move |step| {
        let (a, b, c) = (step.read(a), step.read(b), step.read(c));
        let (first, second) = (step.test(carries[0]), step.test(carries[1]));
        let sums = step.each(|lane| {
            let words = u64::from(a[lane]) + u64::from(b[lane]) + u64::from(c[lane]);
            words + increments + bit(first, lane) + bit(second, lane)
        });
        step.write_each(result, |lane| sums[lane] as u32);
        set_where(step, flags[0], |lane| sums[lane] >> 32 >= 1);
        set_where(step, flags[1], |lane| sums[lane] >> 32 >= 2);
    })
}

fn add_pairs(it: &mut Operands, is_extended: bool) -> Action {
    let addends = [(); 3].map(|()| it.wide_integer());
    let carries = [carry_in(it, is_extended), carry_in(it, is_extended)];
    let (result, flags) = (it.result(2), [it.flag(), it.flag()]);
    infallible(move |step| {
        let terms = addends.map(|addend| step.read_pair(Pair { increment: 0, ..addend }));
        let sums = step.each(|lane| {
            let carried = carries.iter().map(|&carry| bit(step.test(carry), lane));
            let small = carried.chain(addends.map(|addend| addend.increment.into()));
            small.chain(terms.iter().map(|term| term[lane])).map(u128::from).sum::<u128>()
        });
        step.write_words(result, 2, &sums);
        set_where(step, flags[0], |lane| sums[lane] >> 64 >= 1);
        set_where(step, flags[1], |lane| sums[lane] >> 64 >= 2);
    })
}

/// The type of the elements of a word, if the instruction names several.
fn packed(it: &mut Operands) -> Option<Integer> {
    let [halves, bytes] = [16, 8].map(|bits| [Integer::unsigned(bits), Integer::signed(bits)]);
    it.choose([
        (_16x2, halves[0]),
        (U16x2, halves[0]),
        (S16x2, halves[1]),
        (U8x4, bytes[0]),
        (S8x4, bytes[1]),
    ])
}

/// `VIADD`. Each element is negated by itself.
pub fn add(it: &mut Operands) -> Action {
    it.ignore(&[_32]);
    let (element, saturates) =
        (packed(it).or(Integer::named(it)).unwrap_or(Integer::U32), it.has(ISAT));
    let sources = integers(it);
    let signs = sources.map(|source| 1 - 2 * i64::from(source.increment));
    ternary(it, sources.map(|source| source.word.into()), move |a, b, _| {
        let sum = |index: u32| {
            let exact = signs[0] * element.element(a, index) + signs[1] * element.element(b, index);
            let code = if saturates {
                element.saturate(exact.into())
            } else {
                exact as u64 & element.mask()
            };
            (code as u32) << (index * element.bits)
        };
        (0..32 / element.bits).map(sum).sum()
    })
}

/// `IMAD`. With `.WIDE` or `.HI`, the addend and the sum have 64 bits.
pub fn multiply_add(it: &mut Operands) -> Action {
    let factor = Integer::named(it).unwrap_or(Integer::S32);
    let (is_wide, is_high, is_extended) = (it.has(WIDE), it.has(HI), it.has(X));
    let (a, b) = (it.integer(), it.integer());
    let (sum_mask, addend) = if is_wide || is_high {
        (u64::MAX, it.wide_integer())
    } else {
        let addend = it.integer();
        (u32::MAX.into(), Pair { increment: addend.increment, ..addend.without_increment().into() })
    };
    let (carry, flag) = (carry_in(it, is_extended), it.flag());
    if !(is_wide || is_high || is_extended) && flag.0.is_none() {
        return ternary(it, [a, b, addend.low], move |a, b, c| {
            a.wrapping_mul(b).wrapping_add(c).wrapping_add(addend.increment)
        });
    }
    let result = it.result(if is_wide { 2 } else { 1 });
    infallible(move |step| {
        let (a, b, carry) = (step.read(a), step.read(b), step.test(carry));
        let c = step.read_pair(Pair { increment: 0, ..addend });
        let sums = step.each(|lane| {
            let product = factor.element(a[lane], 0).wrapping_mul(factor.element(b[lane], 0));
            let small = u64::from(addend.increment) + bit(carry, lane);
            u128::from(product as u64 & sum_mask) + u128::from(c[lane]) + u128::from(small)
        });
        match is_high {
            true => step.write_each(result, |lane| (sums[lane] >> 32) as u32),
            false => step.write_words(result, if is_wide { 2 } else { 1 }, &sums),
        }
        set_where(step, flag, |lane| sums[lane] > sum_mask.into());
    })
}

/// `LEA`: one word of a shifted pair, plus an addend. A negation applies after the shift.
pub fn shift_add(it: &mut Operands) -> Action {
    let (is_high, extends_sign, is_extended) = (it.has(HI), it.has(SX32), it.has(X));
    let (low, addend) = (it.integer(), it.integer());
    let high = if it.value_count() > 1 { it.integer() } else { Source::fixed(0) };
    let shift = it.immediate() % 32;
    let (carry, result, flag) = (carry_in(it, is_extended), it.result(1), it.flag());
    let flip = low.without_increment().adjust(0);
    let increments = u64::from(low.increment + addend.increment);
    infallible(move |step| {
        let (low, high) = (step.read_word(low.word), step.read(high));
        let (addend, carry) = (step.read(addend.without_increment()), step.test(carry));
        let sums = step.each(|lane| {
            let high = if extends_sign { (low[lane] as i32 >> 31) as u32 } else { high[lane] };
            let shifted = (u64::from(high) << 32 | u64::from(low[lane])) << shift;
            let word = if is_high { shifted >> 32 } else { shifted } as u32 ^ flip;
            u64::from(word) + u64::from(addend[lane]) + increments + bit(carry, lane)
        });
        step.write_each(result, |lane| sums[lane] as u32);
        set_where(step, flag, |lane| sums[lane] >> 32 != 0);
    })
}

/// `IABS`
pub fn absolute(it: &mut Operands) -> Action {
    unary(it, Operands::integer, |value| (value as i32).unsigned_abs())
}

/// `IMNMX`, `VIMNMX`, `VIMNMX3` and `VIADDMNMX`: the minimum where the predicate is true.
pub fn extreme(it: &mut Operands) -> Action {
    let element = packed(it).or(Integer::named(it)).unwrap_or(Integer::S32);
    let floor = if it.has(RELU) { 0 } else { i64::MIN };
    let (opcode, sources) = (it.opcode, integers(it));
    let (wants_minimum, result) = (it.condition(Condition::TRUE), it.result(1));
    let flags = if opcode == Opcode::VIMNMX { vec![it.flag(), it.flag()] } else { Vec::new() };
    infallible(move |step| {
        let words = sources.map(|source| step.read(source.without_increment()));
        let minimum = step.test(wants_minimum);
        let read = |source: usize, lane: usize, index| {
            let bits =
                element.element(words[source][lane], index) + i64::from(sources[source].increment);
            element.extend(bits as u64)
        };
        let pick = |lane, a: i64, b| if has_lane(minimum, lane) { a.min(b) } else { a.max(b) };
        step.write_each(result, |lane| {
            (0..32 / element.bits).fold(0, |word, index| {
                let [a, b, c] = [0, 1, 2].map(|source| read(source, lane, index));
                let value = match opcode {
                    Opcode::VIMNMX3 => pick(lane, pick(lane, a, b), c),
                    Opcode::VIADDMNMX => pick(lane, element.extend((a + b) as u64), c),
                    _ => pick(lane, a, b),
                };
                word | ((value.max(floor) as u64 & element.mask()) as u32) << (index * element.bits)
            })
        });
        // The flags say where the first source was picked, for the low element and the high one.
        // Where both are the same predicate, the first wins.
        for (&flag, index) in flags.iter().zip([0, 32 / element.bits - 1]).rev() {
            set_where(step, flag, |lane| {
                let a = read(0, lane, index);
                pick(lane, a, read(1, lane, index)) == a
            });
        }
    })
}

/// `IMNMX` on 64 bits.
pub fn wide_extreme(it: &mut Operands) -> Action {
    let element = Integer::named(it).unwrap_or(Integer::signed(64));
    let (a, b) = (it.wide_integer(), it.wide_integer());
    let (wants_minimum, result) = (it.condition(Condition::TRUE), it.result(2));
    infallible(move |step| {
        let (a, b, minimum) = (step.read_pair(a), step.read_pair(b), step.test(wants_minimum));
        let is_less = |lane: usize| element.value(a[lane]) < element.value(b[lane]);
        let pick = |lane| if is_less(lane) == has_lane(minimum, lane) { a[lane] } else { b[lane] };
        step.write_pair(result, &step.each(pick));
    })
}

/// `IDP`: four bytes by four bytes, or two halves by two of four bytes.
pub fn dot_product(it: &mut Operands) -> Action {
    let count = it.choose([(_2A, 2), (_4A, 4)]).unwrap_or(4);
    let first = it.choose([(LO, 0), (HI, 2)]).unwrap_or(0);
    let left = Integer::named(it).unwrap_or(Integer::unsigned(32 / count));
    let right = Integer::named_second(it).unwrap_or(Integer::unsigned(8));
    let sources = integers(it);
    ternary(it, sources, move |a, b, c| {
        let products = (0..count).map(|at| left.element(a, at) * right.element(b, first + at));
        c.wrapping_add(products.sum::<i64>() as u32)
    })
}

/// `VABSDIFF` and `VABSDIFF4`
pub fn absolute_difference(it: &mut Operands) -> Action {
    let is_packed = it.opcode == Opcode::VABSDIFF4;
    let element = Integer::named(it).unwrap_or(Integer::signed(if is_packed { 8 } else { 32 }));
    let accumulates = it.has(ACC) || !is_packed;
    let sources = integers(it);
    ternary(it, sources, move |a, b, c| {
        (0..32 / element.bits).fold(if accumulates { c } else { 0 }, |word, index| {
            let difference = element.element(a, index).abs_diff(element.element(b, index)) as u32;
            word.wrapping_add(if accumulates { difference } else { difference << (8 * index) })
        })
    })
}
