//! Logic, shifts and other work on bits.

use warpsmith_isa::Modifier::*;

use super::{Action, Integer, infallible, integers, ternary, unary};
use crate::{
    lanes::lanes_where,
    operands::{Condition, Operands, Word},
};

/// Applies a truth table, whose index is `a`, `b`, `c` from the high bit down, to each bit.
#[inline(always)]
fn look_up(rows: &[u32; 8], a: u32, b: u32, c: u32) -> u32 {
    let choose = |condition: u32, yes: u32, no: u32| condition & yes | !condition & no;
    let high = choose(b, choose(c, rows[7], rows[6]), choose(c, rows[5], rows[4]));
    choose(a, high, choose(b, choose(c, rows[3], rows[2]), choose(c, rows[1], rows[0])))
}

/// Takes a truth table, and spreads each of its bits over a word.
fn truth_table(it: &mut Operands) -> [u32; 8] {
    let table = it.immediate();
    std::array::from_fn(|row| (table >> row & 1).wrapping_neg())
}

/// `LOP3`. Its predicate result says that the word is not zero.
pub fn logic(it: &mut Operands) -> Action {
    it.ignore(&[LUT]);
    let needs_both = it.has(PAND);
    let ([a, b, c], table) = (integers(it), truth_table(it));
    let (other, result, flag) = (it.condition(Condition::FALSE), it.result(1), it.flag());
    infallible(move |step| {
        let (a, b, c) = (step.read(a), step.read(b), step.read(c));
        let words = step.each(|lane| look_up(&table, a[lane], b[lane], c[lane]));
        step.write(result, &words);
        if flag.0.is_some() {
            let (is_set, other) =
                (lanes_where(step.lanes, |lane| words[lane] != 0), step.test(other));
            step.set(flag, if needs_both { is_set & other } else { is_set | other });
        }
    })
}

/// `PLOP3`. A register among its sources stands for its sign.
pub fn predicate_logic(it: &mut Operands) -> Action {
    #[derive(Clone, Copy)]
    enum Input {
        Predicate(Condition),
        Sign(Word),
    }
    it.ignore(&[LUT]);
    let inputs = [(); 3].map(|()| match it.is_predicate_next() {
        true => Input::Predicate(it.condition(Condition::TRUE)),
        false => Input::Sign(it.words(1)),
    });
    let outputs = [(it.flag(), truth_table(it)), (it.flag(), truth_table(it))];
    infallible(move |step| {
        let [a, b, c] = inputs.map(|input| match input {
            Input::Predicate(predicate) => step.test(predicate),
            Input::Sign(register) => {
                let words = step.read_word(register);
                lanes_where(step.lanes, |lane| (words[lane] as i32) < 0)
            }
        });
        outputs.iter().for_each(|(flag, table)| step.set(*flag, look_up(table, a, b, c)));
    })
}

/// `SHF`: shifts the pair of its third and first sources. The type limits the distance.
pub fn funnel_shift(it: &mut Operands) -> Action {
    let is_left = it.choose([(L, true), (R, false)]).unwrap_or(true);
    let (wraps, is_high) = (it.has(W), it.has(HI));
    let Integer { bits, is_signed } = Integer::named(it).unwrap_or(Integer::S32);
    let sources = integers(it);
    ternary(it, sources, move |low, distance, high| {
        let distance = if wraps { distance & (bits - 1) } else { distance.min(bits) };
        let pair = u64::from(high) << 32 | u64::from(low);
        let shifted = match (is_left, is_signed) {
            (true, _) => pair.unbounded_shl(distance),
            (false, true) => (pair as i64).unbounded_shr(distance) as u64,
            (false, false) => pair.unbounded_shr(distance),
        };
        (if is_high { shifted >> 32 } else { shifted }) as u32
    })
}

/// `PRMT`: its second source picks bytes from the pair of the third and first.
pub fn permute(it: &mut Operands) -> Action {
    // A mode has four fixed selectors, of which the low two bits pick one.
    let mode = it.choose([
        (F4E, [0x3210, 0x4321, 0x5432, 0x6543]),
        (B4E, [0x5670, 0x6701, 0x7012, 0x0123]),
        (RC8, [0x0000, 0x1111, 0x2222, 0x3333]),
        (ECL, [0x3210, 0x3211, 0x3222, 0x3333]),
        (ECR, [0x0000, 0x1110, 0x2210, 0x3210]),
        (RC16, [0x1010, 0x3232, 0x1010, 0x3232]),
    ]);
    let sources = integers(it);
    ternary(it, sources, move |low, selector, high| {
        let selector = mode.map_or(selector, |selectors| selectors[selector as usize % 4]);
        let pair = u64::from(high) << 32 | u64::from(low);
        (0..4).fold(0, |word, place| {
            let nibble = selector >> (4 * place);
            let byte = (pair >> (8 * (nibble & 7))) as u8;
            let byte = if nibble & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 };
            word | u32::from(byte) << (8 * place)
        })
    })
}

/// How an instruction limits a position or a width in bits.
fn limiter(it: &mut Operands) -> impl Fn(u32) -> u32 + use<> {
    let wraps = it.has(W);
    move |bits| if wraps { bits % 32 } else { bits.min(32) }
}

/// `BMSK`: a run of ones, by position and width.
pub fn mask(it: &mut Operands) -> Action {
    let (limit, sources) = (limiter(it), integers(it));
    ternary(it, sources, move |position, width, _| {
        (((1_u64 << limit(width)) - 1) << limit(position)) as u32
    })
}

/// `SGXT`
pub fn extend(it: &mut Operands) -> Action {
    let (is_signed, limit, sources) = (!it.has(U32), limiter(it), integers(it));
    ternary(it, sources, move |value, width, _| match limit(width) {
        0 => 0,
        bits => Integer { bits, is_signed }.extend(value.into()) as u32,
    })
}

/// `FLO`: the highest bit that is not a sign bit, or with `.SH` its distance from the top.
pub fn find_leading(it: &mut Operands) -> Action {
    let (is_signed, gives_shift) = (!it.has(U32), it.has(SH));
    unary(it, Operands::integer, move |value| {
        match if is_signed && (value as i32) < 0 { !value } else { value } {
            0 => u32::MAX,
            bits if gives_shift => bits.leading_zeros(),
            bits => bits.ilog2(),
        }
    })
}
