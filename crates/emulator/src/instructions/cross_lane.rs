//! Instructions that look across the lanes which execute them together.

use warpsmith_isa::Modifier::*;

use super::{Action, Integer, float::Extreme, infallible, integers};
use crate::{
    lanes::{ALL_LANES, LANE_COUNT, first_lane, has_lane, lanes_in, lanes_where},
    operands::{Condition, Operands, Source},
    rounding::Format,
};

/// `SHFL`. A lane that reads one which is not executing gets garbage.
pub fn shuffle(it: &mut Operands) -> Action {
    let mode = it.choose([UP, DOWN, BFLY, IDX].map(|mode| (mode, mode))).unwrap_or(IDX);
    let (sources, result, flag) = (integers(it), it.result(1), it.flag());
    infallible(move |step| {
        let [values, selectors, bounds] = sources.map(|source| step.read(source));
        let origins = step.each(|lane| {
            let (own, selector) = (lane as i32, selectors[lane] as i32 & 31);
            let (clamp, segment) = (bounds[lane] as i32 & 31, bounds[lane] as i32 >> 8 & 31);
            let limit = own & segment | clamp & !segment;
            let origin = match mode {
                UP => own - selector,
                DOWN => own + selector,
                BFLY => own ^ selector,
                _ => own & segment | selector & !segment,
            };
            (if mode == UP { origin >= limit } else { origin <= limit }).then_some(origin as usize)
        });
        let (lanes, garbage) = (step.lanes, step.device.noise.next());
        step.write_each(result, |lane| match origins[lane].unwrap_or(lane) {
            origin if has_lane(lanes, origin) => values[origin],
            _ => garbage,
        });
        step.set(flag, lanes_where(lanes, |lane| origins[lane].is_some()));
    })
}

/// `VOTE` and `VOTEU`
pub fn vote(it: &mut Operands) -> Action {
    let mode = it.choose([ALL, ANY, EQ].map(|mode| (mode, mode))).unwrap_or(ALL);
    let (condition, result, flag) = (it.condition(Condition::TRUE), it.result(1), it.flag());
    infallible(move |step| {
        let ballot = step.test(condition) & step.lanes;
        let outcome = match mode {
            ALL => ballot == step.lanes,
            ANY => ballot != 0,
            _ => ballot == step.lanes || ballot == 0,
        };
        step.write(result, &[ballot; LANE_COUNT]);
        step.set(flag, if outcome { ALL_LANES } else { 0 });
    })
}

/// `MATCH`
pub fn match_values(it: &mut Operands) -> Action {
    let needs_all = it.choose([(ALL, true), (ANY, false)]).unwrap_or(true);
    let source = if it.has(U64) { it.wide_integer() } else { it.integer().into() };
    let (result, flag) = (it.result(1), it.flag());
    infallible(move |step| {
        let (lanes, values) = (step.lanes, step.read_pair(source));
        let peers = step.each(|lane| lanes_where(lanes, |other| values[other] == values[lane]));
        let all_agree = peers[first_lane(lanes)] == lanes;
        step.write_each(result, |lane| if needs_all && !all_agree { 0 } else { peers[lane] });
        step.set(flag, if all_agree { ALL_LANES } else { 0 });
    })
}

fn reduce_floats(it: &mut Operands) -> Action {
    let kinds = [
        (MAX, (false, false)),
        (MAXABS, (false, true)),
        (MIN, (true, false)),
        (MINABS, (true, true)),
    ];
    let (is_minimum, by_magnitude) = it.choose(kinds).unwrap_or_default();
    let (extreme, mask) = (Extreme::of(it, Format::F32), u32::MAX >> u32::from(by_magnitude));
    let (source, result) = (it.integer(), it.result(1));
    infallible(move |step| {
        let values = step.read(source).map(|value| value & mask);
        let first = values[first_lane(step.lanes)];
        let pick = |best, lane: usize| extreme.pick(best, values[lane], 0, is_minimum);
        step.write(result, &[lanes_in(step.lanes).fold(first, pick); LANE_COUNT]);
    })
}

/// `REDUX` and `CREDUX`
pub fn reduce(it: &mut Operands) -> Action {
    if it.has(F32) {
        return reduce_floats(it);
    }
    type Operation = fn(i64, i64) -> i64;
    let operations: [(_, Operation); 5] = [
        (OR, |a, b| a | b),
        (XOR, |a, b| a ^ b),
        (SUM, |a, b| a + b),
        (MIN, i64::min),
        (MAX, i64::max),
    ];
    it.ignore(&[AND]);
    let combine = it.choose(operations).unwrap_or(|a, b| a & b);
    let element = Integer::named(it).unwrap_or(Integer::U32);
    let (source, result) = (it.integer(), it.result(1));
    infallible(move |step| {
        let values = step.read(source);
        let total =
            lanes_in(step.lanes).map(|lane| element.element(values[lane], 0)).reduce(combine);
        step.write(result, &[total.unwrap_or(0) as u32; LANE_COUNT]);
    })
}

/// `R2UR`: takes one lane's value. Its predicate marks the lanes whose own value differs.
pub fn to_uniform(it: &mut Operands) -> Action {
    it.ignore(&[BROADCAST, FILL]);
    let accumulates = it.has(OR);
    let (source, result, flag) = (it.integer(), it.result(1), it.flag());
    infallible(move |step| {
        let values = step.read(source);
        let differing =
            lanes_where(step.lanes, |lane| values[lane] != values[first_lane(step.lanes)]);
        let earlier = flag
            .0
            .filter(|_| accumulates)
            .map_or(0, |index| step.test(Condition { index, flip: 0 }));
        step.write(result, &values);
        step.set(flag, differing | earlier);
    })
}

/// `ELECT`: picks the lowest lane that a predicate or a mask names.
pub fn elect(it: &mut Operands) -> Action {
    let (condition, result, flag) = (it.condition(Condition::TRUE), it.result(1), it.flag());
    let mask = if it.value_count() > 0 { it.integer() } else { Source::fixed(ALL_LANES) };
    infallible(move |step| {
        let candidates = step.lanes & step.test(condition) & step.read_first(mask);
        step.write(result, &[first_lane(candidates) as u32; LANE_COUNT]);
        step.set(flag, candidates & candidates.wrapping_neg());
    })
}
