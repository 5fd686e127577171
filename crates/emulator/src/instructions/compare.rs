//! Comparisons. Each combines its outcome with a predicate by `.AND`, `.OR` or `.XOR`.

use std::cmp::Ordering;

use warpsmith_isa::Modifier::*;

use super::{Action, Integer, float::Mode, half, infallible};
use crate::{
    lanes::{Mask, has_lane, lanes_where},
    operands::{Condition, Flag, Operands},
    rounding::Format,
    warp::Step,
};

/// A bit for each outcome that passes: less, equal, greater, unordered.
#[derive(Clone, Copy)]
struct Relation(u8);

impl Relation {
    fn of(it: &mut Operands) -> Self {
        let by_bits = [F, LT, EQ, LE, GT, NE, GE, NUM, NAN, LTU, EQU, LEU, GTU, NEU, GEU, T];
        Self(it.choose(by_bits.into_iter().zip(0..)).unwrap_or(0))
    }

    #[inline(always)]
    fn holds(self, ordering: Option<Ordering>) -> bool {
        self.0 >> ordering.map_or(3, |ordering| ordering as i8 + 1) & 1 != 0
    }
}

type Logic = fn(Mask, Mask) -> Mask;

#[derive(Clone, Copy)]
struct Combiner {
    combine: Logic,
    other: Condition,
    flags: [Flag; 2],
}

impl Combiner {
    fn of(it: &mut Operands) -> Self {
        use std::ops::{BitAnd, BitOr, BitXor};
        let choices: [(_, Logic); 3] =
            [(AND, Mask::bitand), (OR, Mask::bitor), (XOR, Mask::bitxor)];
        Self {
            combine: it.choose(choices).unwrap_or(Mask::bitand),
            other: it.condition(Condition::TRUE),
            flags: [it.flag(), it.flag()],
        }
    }

    /// Combines two outcomes, writes them to the instruction's predicates, and gives them.
    fn apply(&self, step: &mut Step, outcomes: [Mask; 2]) -> [Mask; 2] {
        let other = step.test(self.other);
        let [first, second] = outcomes.map(|outcome| (self.combine)(outcome, other));
        step.set(self.flags[0], first);
        step.set(self.flags[1], second);
        [first, second]
    }
}

/// `ISETP`. With `.EX` it compares high words, and a tie goes to the outcome for the low ones.
pub fn integers(it: &mut Operands) -> Action {
    let (relation, is_extended) = (Relation::of(it), it.has(EX));
    let element = Integer::named(it).unwrap_or(Integer::S32);
    // Flipping the signs turns a signed order into the unsigned one.
    let bias = u64::from(element.is_signed) << (element.bits - 1);
    let mut source = || if element.bits == 64 { it.wide_integer() } else { it.integer().into() };
    let (a, b, combiner) = (source(), source(), Combiner::of(it));
    let low_outcome = it.condition(Condition::TRUE);
    infallible(move |step| {
        let (a, b) = (step.read_pair(a), step.read_pair(b));
        let mut outcome = lanes_where(step.lanes, |lane| {
            relation.holds(Some((a[lane] ^ bias).cmp(&(b[lane] ^ bias))))
        });
        if is_extended {
            let ties = lanes_where(step.lanes, |lane| a[lane] == b[lane]);
            outcome = outcome & !ties | step.test(low_outcome) & ties;
        }
        combiner.apply(step, [outcome, !outcome]);
    })
}

/// What a comparison into a register gives for true: 1.0 with `.BF`, and otherwise all ones.
fn truth(it: &mut Operands, mode: Mode) -> u32 {
    (if it.has(BF) { mode.encode(1.0) } else { 2 * mode.format.sign() - 1 }) as u32
}

/// `FSETP` and `FSET`
pub fn singles(it: &mut Operands) -> Action {
    let (relation, mode) = (Relation::of(it), Mode::of(it, Format::F32));
    let (a, b, combiner) = (it.float(), it.float(), Combiner::of(it));
    let (truth, result) = (truth(it, mode), it.result(1));
    infallible(move |step| {
        let (a, b) = (step.read(a), step.read(b));
        let value = |word: u32| f32::from_bits(mode.flush(word.into()) as u32);
        let outcome = lanes_where(step.lanes, |lane| {
            relation.holds(value(a[lane]).partial_cmp(&value(b[lane])))
        });
        let [outcome, _] = combiner.apply(step, [outcome, !outcome]);
        step.write_each(result, |lane| if has_lane(outcome, lane) { truth } else { 0 });
    })
}

/// `DSETP`. `.MIN` and `.MAX` say whether to pick the first source, and whether both are NaN.
pub fn doubles(it: &mut Operands) -> Action {
    let (relation, wants_minimum) = (Relation::of(it), it.choose([(MIN, true), (MAX, false)]));
    let (a, b, combiner) = (it.double(), it.double(), Combiner::of(it));
    infallible(move |step| {
        let [a, b] = [a, b].map(|source| step.read_pair(source).map(f64::from_bits));
        let outcomes = match wants_minimum {
            None => {
                let outcome =
                    lanes_where(step.lanes, |at| relation.holds(a[at].partial_cmp(&b[at])));
                [outcome, !outcome]
            }
            Some(wants_minimum) => {
                let [a_is_nan, b_is_nan] =
                    [a, b].map(|it| lanes_where(step.lanes, |at| it[at].is_nan()));
                let wins =
                    lanes_where(step.lanes, |at| a[at].total_cmp(&b[at]).is_lt() == wants_minimum);
                [!a_is_nan & (wins | b_is_nan), a_is_nan & b_is_nan]
            }
        };
        combiner.apply(step, outcomes);
    })
}

/// `HSETP2` and `HSET2`. The low half's outcome comes first, unless `.H_AND` joins the two.
pub fn halves(it: &mut Operands) -> Action {
    let (relation, format, joins) = (Relation::of(it), half::format(it), it.has(H_AND));
    let mode = Mode::of(it, format);
    let (a, b, combiner) = (it.halves(), it.halves(), Combiner::of(it));
    let (truth, result) = (truth(it, mode), it.result(1));
    infallible(move |step| {
        let (a, b) = (step.read(a), step.read(b));
        let [low, high] = [0, 16].map(|shift| {
            let value = |word: u32| mode.decode((word >> shift).into());
            lanes_where(step.lanes, |lane| {
                relation.holds(value(a[lane]).partial_cmp(&value(b[lane])))
            })
        });
        let outcomes = if joins { [low & high, !(low & high)] } else { [low, high] };
        let [low, high] = combiner.apply(step, outcomes);
        step.write_each(result, |lane| {
            truth * (u32::from(has_lane(high, lane)) << 16 | u32::from(has_lane(low, lane)))
        });
    })
}
