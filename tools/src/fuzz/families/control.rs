//! Branches, loops, irreducible control flow and early exits.

use super::{predicates::compare_into, values::observe};
use crate::fuzz::{
    generator::{Context, Generator},
    program::{Branch, Class, Condition, Fork, Loop, LoopId, Maze, Node, Value},
};

/// The context inside a construct that the current step decides on.
fn inside(generator: &Generator) -> Context {
    let members = generator.context.members.filter(|_| generator.is_uniform_step);
    Context { is_divergent: !generator.is_uniform_step, members, ..generator.context.clone() }
}

/// A condition from the pool, or one that is computed on the spot.
pub fn test(generator: &mut Generator) -> Condition {
    if generator.one_in(2) {
        return generator.condition();
    }
    let register = generator.temporary(Class::Predicate);
    compare_into(generator, None, register);
    Condition { register, is_negated: generator.one_in(2) }
}

pub fn branch(generator: &mut Generator) {
    branch_with(generator, |_| ());
}

/// A branch whose first arm starts with what `start` makes.
pub fn branch_with(generator: &mut Generator, start: impl FnOnce(&mut Generator)) {
    if !generator.context.may_nest() {
        return;
    }
    let condition = test(generator);
    let then = generator.nested(inside(generator), start);
    let otherwise =
        if generator.one_in(2) { generator.nested(inside(generator), |_| ()) } else { Vec::new() };
    let is_cold = generator.one_in(4);
    generator.push(Node::Branch(Branch { condition, then, otherwise, is_cold }));
}

pub fn loop_or_jump(generator: &mut Generator) {
    if generator.context.loops.is_empty() || generator.one_in(2) {
        let bits = generator.pick(&[3, 3, 7]);
        let trips = generator.masked(bits);
        repeat(generator, trips, |_, _| ());
    } else {
        jump(generator);
    }
}

/// A loop whose body starts with what `start` makes, given the counter.
pub fn repeat(generator: &mut Generator, trips: Value, start: impl FnOnce(&mut Generator, Value)) {
    let mut context = inside(generator);
    if !context.may_loop() {
        return;
    }
    let (counter, is_uniform) = (generator.temporary(Class::B32), !context.is_divergent);
    let id = LoopId(counter.index);
    context.loop_depth += 1;
    context.loops.push((id, context.is_divergent));
    // It stays readable after the loop, where threads that left at different times disagree on it.
    generator.share(counter, is_uniform);
    let body = generator.nested(context, |generator| {
        start(generator, counter.into());
        if !is_uniform && generator.one_in(3) {
            branch_with(generator, jump);
        }
    });
    let (tests_first, may_unroll) = (generator.one_in(2), !generator.one_in(3));
    generator.push(Node::Loop(Loop { id, counter, trips, body, tests_first, may_unroll }));
}

/// Leaves or continues an enclosing loop, but divides no loop that promised to be uniform.
pub fn jump(generator: &mut Generator) {
    let mut loops = generator.context.loops.clone();
    loops.retain(|&(_, is_divergent)| is_divergent || generator.is_uniform_step);
    if !loops.is_empty() {
        let (condition, (target, _), is_break) =
            (test(generator), generator.pick(&loops), generator.one_in(2));
        generator.push(Node::Jump { condition, target, is_break });
    }
}

pub fn maze(generator: &mut Generator) {
    if generator.context.depth > 2 {
        return;
    }
    let count = generator.random.usize(2..5);
    let fork = |generator: &mut Generator, choices: usize| {
        let taken = generator.random.usize(..choices);
        let not_taken = (taken + generator.random.usize(1..choices)) % choices;
        Fork { condition: generator.condition(), taken, not_taken }
    };
    let (entrance, fuel) = (fork(generator, count), generator.temporary(Class::B32));
    let context =
        Context { depth: 2, loop_depth: generator.context.loop_depth + 1, ..inside(generator) };
    let room = |_| {
        let body = generator.nested(context.clone(), |generator| generator.share(fuel, false));
        (body, fork(generator, count + 1))
    };
    let rooms = (0..count).map(room).collect();
    let visits = generator.random.u32(2..8);
    generator.push(Node::Maze(Maze { entrance, rooms, fuel, visits }));
}

/// Ends some threads, after noting how far they got.
pub fn exit(generator: &mut Generator) {
    if !generator.context.has_exits {
        return;
    }
    branch_with(generator, |generator| {
        let last = generator.register(Class::B32);
        observe(generator, last);
        let guard = test(generator);
        let name =
            if generator.context.is_in_callee || generator.one_in(2) { "exit" } else { "ret" };
        generator.collective(Some(guard), format!("{name};"), |block, lanes| {
            block.alive &= !lanes;
            Ok(())
        });
    });
}
