//! Member masks, and the branches and loops that keep them up to date.
//!
//! Other divergent code does not know which lanes run it, and so can hold collectives only among
//! single lanes. Here each arm and each trip gets a mask, from a ballot or from the lanes' numbers.

use super::{ALL_LANES, collectives, meetings};
use crate::fuzz::{
    families::{control, predicates::choose},
    generator::{Context, Generator},
    machine::{THREADS, WARP},
    program::{Branch, Class, Condition, Loop, LoopId, Node, Register, Value, mask},
};

/// A copy of a register that depends only on the thread's number.
pub fn position(generator: &mut Generator, name: &str, meaning: fn(usize) -> u64) -> Value {
    let target = generator.temporary(Class::B32);
    generator.action(None, format!("mov.u32 {target}, {name};"), move |block, thread| {
        block.write(target, thread, meaning(thread));
        Ok(())
    });
    target.into()
}

pub fn thread(generator: &mut Generator) -> Value {
    position(generator, "%thread", |thread| thread as u64)
}

pub fn lane(generator: &mut Generator) -> Value {
    if generator.one_in(2) {
        return position(generator, "%lane", |thread| (thread % WARP) as u64);
    }
    let thread = thread(generator);
    and(generator, thread, Value::word(WARP as u64 - 1))
}

pub fn and(generator: &mut Generator, a: Value, b: Value) -> Value {
    match (a, b) {
        (Value::Constant(_, a), Value::Constant(_, b)) => Value::word(a & b),
        _ => generator.derive("and.b32", Class::B32, [a, b], |[a, b]| a & b),
    }
}

/// Whether two words differ, in a new register.
pub fn differ(generator: &mut Generator, a: Value, b: Value) -> Condition {
    let register = generator.temporary(Class::Predicate);
    generator.instruction(None, "setp.ne.u32", register, [a, b], |[a, b]| u64::from(a != b));
    Condition { register, is_negated: false }
}

/// Whether one word is less than another, in a new register.
fn less(generator: &mut Generator, a: Value, b: Value) -> Condition {
    let register = generator.temporary(Class::Predicate);
    generator.instruction(None, "setp.lt.u32", register, [a, b], |[a, b]| u64::from(a < b));
    Condition { register, is_negated: false }
}

/// `a` where `condition` holds, and `b` elsewhere.
pub fn select(generator: &mut Generator, condition: Condition, a: Value, b: Value) -> Value {
    let [a, b] = if condition.is_negated { [b, a] } else { [a, b] };
    generator.derive("selp.b32", Class::B32, [a, b, condition.register.into()], choose)
}

/// Whether `mask` names `lane`, which may be any number.
pub fn names(generator: &mut Generator, mask: Value, lane: Value) -> Condition {
    let shift = |[mask, lane]: [u64; 2]| mask.unbounded_shr(lane as u32);
    let shifted = generator.derive("shr.u32", Class::B32, [mask, lane], shift);
    let bit = and(generator, shifted, Value::word(1));
    differ(generator, bit, Value::word(0))
}

/// The same value, at times in a register whose contents no assembler can know.
pub fn disguised(generator: &mut Generator, value: Value) -> Value {
    let Value::Constant(_, bits) = value else { return value };
    if !generator.one_in(4) {
        return value;
    }
    let threads = position(generator, "%threads", |_| THREADS as u64);
    let sources = [threads, Value::word(bits ^ THREADS as u64)];
    generator.derive("xor.b32", Class::B32, sources, |[a, b]| a ^ b)
}

/// The lanes that are known to be here. Where no others are, a thread is still with itself.
pub fn members(generator: &mut Generator) -> Value {
    let alone = |thread: usize| 1u64 << (thread % WARP);
    generator.context.members.unwrap_or_else(|| position(generator, "%lanemask_eq", alone))
}

/// A mask of the lanes that are here, or of a thread's own part of them.
pub fn group(generator: &mut Generator) -> Value {
    let members = members(generator);
    match generator.random.u8(..8) {
        0 => {
            let (lane, width) = (lane(generator), generator.pick(&[2, 4, 8, 16, 16]));
            let first = and(generator, lane, Value::word(WARP as u64 - width));
            let sources = [Value::word(mask(width as u32)), first];
            let tile = generator.derive("shl.b32", Class::B32, sources, |[a, b]| a << b);
            and(generator, members, tile)
        }
        1 => {
            let (source, peers) = (generator.register(Class::B32), generator.temporary(Class::B32));
            let key = and(generator, source.into(), Value::word(3));
            meetings::together(generator, collectives::match_any(peers, key, Class::B32, members));
            peers.into()
        }
        _ => members,
    }
}

fn ballot(generator: &mut Generator, target: Register, condition: Condition, mask: Value) {
    meetings::together(generator, collectives::vote("ballot", target, condition, mask));
}

/// `mask` without the lanes that have exited.
pub fn survivors(generator: &mut Generator, mask: Value) -> Value {
    if !generator.context.has_exits {
        return mask;
    }
    let always = differ(generator, Value::word(0), Value::word(1));
    let target = generator.temporary(Class::B32);
    ballot(generator, target, always, mask);
    target.into()
}

/// The number of the thread's warp, often by the shuffle that tells assemblers that it is uniform.
pub fn warp(generator: &mut Generator) -> Value {
    let sources = [thread(generator), Value::word(WARP.ilog2().into())];
    let warp = generator.derive("shr.u32", Class::B32, sources, |[a, b]| a >> b);
    if generator.context.has_whole_block() && generator.one_in(2) {
        return collectives::broadcast(generator, warp, ALL_LANES);
    }
    warp
}

/// A condition that divides `members`, and the masks of those for whom it holds and does not hold.
pub fn split(generator: &mut Generator, members: Value) -> (Condition, [Option<Value>; 2]) {
    match generator.random.u8(..8) {
        0..4 => {
            let lane = lane(generator);
            let (condition, pattern) = if generator.one_in(2) {
                let count = generator.pick(&[1, 4, 8, 16, 16, 16, 31]);
                (less(generator, lane, Value::word(count.into())), mask(count))
            } else {
                let bits = generator.pick(&[1, 2, 3, 8, 16]);
                let pattern = (0..WARP as u64).filter(|it| it & bits != 0).map(|it| 1 << it).sum();
                let set = and(generator, lane, Value::word(bits));
                (differ(generator, set, Value::word(0)), pattern)
            };
            let masks = [pattern, !pattern & mask(WARP as u32)].map(|pattern| {
                Some(and(generator, members, Value::word(pattern)))
                    .filter(|mask| !matches!(mask, Value::Constant(_, 0)))
            });
            (condition, masks)
        }
        4 => {
            let warp = warp(generator);
            (differ(generator, warp, Value::word(0)), [Some(members); 2])
        }
        5 => {
            let (voted, mode) = (control::test(generator), generator.pick(&["any", "all"]));
            let register = generator.temporary(Class::Predicate);
            meetings::together(generator, collectives::vote(mode, register, voted, members));
            (Condition { register, is_negated: false }, [Some(members); 2])
        }
        _ => {
            let (condition, ayes) = (control::test(generator), generator.temporary(Class::B32));
            ballot(generator, ayes, condition, members);
            let noes =
                generator.derive("xor.b32", Class::B32, [members, ayes.into()], |[a, b]| a ^ b);
            (condition, [Some(ayes.into()), Some(noes)])
        }
    }
}

pub fn step(generator: &mut Generator) {
    if generator.context.members.is_none() || !generator.context.may_nest() {
        return;
    }
    let members = group(generator);
    if generator.context.may_loop() && generator.one_in(2) {
        repeat(generator, members);
    } else {
        let (condition, masks) = split(generator, members);
        let [then, otherwise] = masks.map(|mask| {
            generator.nested(generator.context.among(mask), meetings::perhaps_collective)
        });
        let is_cold = generator.one_in(4);
        generator.push(Node::Branch(Branch { condition, then, otherwise, is_cold }));
    }
}

/// A loop that `members` run equally often, or whose trips each know who is left.
fn repeat(generator: &mut Generator, members: Value) {
    let (counter, source) = (generator.temporary(Class::B32), generator.register(Class::B32));
    let (stays_together, tests_first) = (generator.one_in(2), generator.one_in(2));
    let source = match stays_together {
        true => collectives::broadcast(generator, source.into(), members),
        false => source.into(),
    };
    let trips = and(generator, source, Value::word(3));
    let [now, next] = [(); 2].map(|()| generator.temporary(Class::B32));
    if !stays_together && tests_first {
        let enters = less(generator, Value::word(0), trips);
        ballot(generator, next, enters, members);
    } else if !stays_together {
        generator.instruction(None, "mov.b32", next, [members], |[a]| a);
    }
    let context = generator.context.among(Some(if stays_together { members } else { now.into() }));
    let context = Context { loop_depth: context.loop_depth + 1, ..context };
    generator.share(counter, false);
    let body = generator.nested(context, |generator| {
        if !stays_together {
            generator.instruction(None, "mov.b32", now, [next.into()], |[a]| a);
            let sources = [counter.into(), Value::word(1)];
            let done = generator.derive("add.u32", Class::B32, sources, |[a, b]| a + b);
            let stays = less(generator, done, trips);
            ballot(generator, next, stays, now.into());
        }
        meetings::perhaps_collective(generator);
    });
    let (id, may_unroll) = (LoopId(counter.index), generator.one_in(2));
    generator.push(Node::Loop(Loop { id, counter, trips, body, tests_first, may_unroll }));
}
