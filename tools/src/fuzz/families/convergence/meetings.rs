//! Places the sites of an operation: one for all threads, or two that they reach by different ways.

use std::rc::Rc;

use super::{
    Operation, Site,
    collectives::{self, ELECT},
    exchanges, masks, meet, messages,
    polling::TEST_WAIT,
};
use crate::fuzz::{
    families::{Family, control},
    generator::{Context, Generator},
    program::{Arm, CallKind, Callee, Class, Layout, Meeting, Node, Value},
};

/// Adds a site as it is, for all threads.
pub fn together(generator: &mut Generator, site: Site) {
    let code = site.code.clone();
    place(generator, site, |generator| code(generator));
}

/// Adds the lines that `code` makes, which bring all threads to `site`.
fn place(generator: &mut Generator, site: Site, code: impl FnOnce(&mut Generator)) {
    generator.protocol(|generator| {
        code(generator);
        generator
            .collective(None, String::new(), move |block, lanes| meet(block, &[(&site, lanes)]));
    });
}

/// Adds the code of a site, at times in a loop that runs it on a different trip for each thread,
/// or twice under opposite guards.
fn approach(generator: &mut Generator, site: &Site) {
    if !generator.uses(Family::Meetings) || !generator.one_in(4) {
        return (site.code)(generator);
    }
    let (trip, delay) = (generator.temporary(Class::B32), generator.temporary(Class::B32));
    let (shift, bits) = (generator.random.u8(..5), generator.pick(&[1, 3]));
    generator
        .lines(format!("shr.u32 {delay}, %thread, {shift};\nand.b32 {delay}, {delay}, {bits};"));
    let code = generator.capture(|generator| (site.code)(generator));
    if let [Node::Action(action)] = &code[..]
        && !action.text.contains('\n')
        && generator.one_in(2)
    {
        let text = &action.text;
        return generator
            .lines(format!("setp.eq.u32 %test, {delay}, 0;\n@%test {text}\n@!%test {text}"));
    }
    let (again, next) = (generator.label("TURN"), generator.label("LATER"));
    let pragma = generator.pick(&["", ".pragma \"nounroll\";\n"]);
    generator.lines(format!(
        "mov.u32 {trip}, 0;\n{again}:\n{pragma}setp.ne.u32 %test, {trip}, {delay};\n@%test bra {next};"
    ));
    for node in code {
        generator.push(node);
    }
    let last = generator.pick(&[Value::word(bits), delay.into()]);
    generator.lines(format!(
        "{next}:\nadd.u32 {trip}, {trip}, 1;\nsetp.le.u32 %test, {trip}, {last};\n@%test bra {again};"
    ));
}

/// Adds one site of an operation.
fn at_one_site(generator: &mut Generator, operation: &Operation) {
    let site = operation.site(generator);
    place(generator, site.clone(), |generator| {
        generator.perhaps_in_callee(|generator| approach(generator, &site));
    });
}

/// Adds two sites of an operation, each in an arm with other steps around it.
fn at_two_sites(generator: &mut Generator, operation: &Operation) {
    let rounds = if generator.context.may_loop() { generator.pick(&[1, 1, 3]) } else { 1 };
    let (first_rounds, masks) = divide(generator, operation, rounds);
    let counter = generator.temporary(Class::B32);
    let first = operation.site(generator);
    // Both arms may call one function, and so reach one instruction with different returns ahead.
    let shared_call = (generator.uses(Family::Callees) && generator.one_in(4)).then(|| {
        let (callee, context) = (generator.callee(), generator.context.clone());
        let context = Context { is_in_callee: true, ..context };
        vec![Node::Call(callee, generator.within(context, |generator| approach(generator, &first)))]
    });
    let second = if shared_call.is_some() { first.clone() } else { operation.site(generator) };

    let layout = layout(generator);
    let arms = [(&first, masks[0]), (&second, masks[1])].map(|(site, members)| {
        let callee =
            (generator.uses(Family::Callees) && generator.one_in(3)).then(|| generator.callee());
        let mut context = generator.context.among(members);
        context.has_exits &= operation.allows_exits;
        context.is_in_callee |= callee.is_some() || matches!(layout, Layout::Dispatch(_));
        context.loop_depth += usize::from(rounds > 1);
        let [before, after] = [(); 2].map(|()| {
            generator.within(context.clone(), |generator| {
                generator.share(counter, false);
                generator.filler();
            })
        });
        let site = shared_call
            .clone()
            .unwrap_or_else(|| generator.within(context, |generator| approach(generator, site)));
        Arm { before, site, after, callee }
    });
    let effect =
        Rc::new(move |block: &mut _, [a, b]: [_; 2]| meet(block, &[(&first, a), (&second, b)]));
    generator.push(Node::Meeting(Meeting { counter, rounds, first_rounds, arms, layout, effect }));
}

/// How many rounds each thread spends in the first arm, and the arms' masks if those are known.
fn divide(
    generator: &mut Generator,
    operation: &Operation,
    rounds: u64,
) -> (Value, [Option<Value>; 2]) {
    if rounds > 1 {
        let source = generator.register(Class::B32).into();
        return (masks::and(generator, source, Value::word(rounds)), [None; 2]);
    }
    let (condition, masks) = match generator.context.members.filter(|_| generator.one_in(2)) {
        None => (control::test(generator), [None; 2]),
        Some(members) if operation.allows_exits => masks::split(generator, members),
        // Arms without exits take their masks to name no lane that has exited.
        Some(members) => {
            let survivors = masks::survivors(generator, members);
            masks::split(generator, survivors)
        }
    };
    (masks::select(generator, condition, Value::word(1), Value::word(0)), masks)
}

fn layout(generator: &mut Generator) -> Layout {
    match generator.random.u8(..6) {
        0 if generator.uses(Family::Callees) => {
            Layout::Dispatch(Callee { kind: CallKind::Indirect, ..generator.callee() })
        }
        1 => Layout::Switch,
        2 | 3 => Layout::Successive,
        _ => Layout::Diamond,
    }
}

/// Something for the lanes that are here to do together, which has no loop in it.
fn any_collective(generator: &mut Generator) -> Operation {
    if !generator.context.is_divergent && generator.one_in(4) {
        return exchanges::block_barrier(generator, "");
    }
    let mask = masks::group(generator);
    match generator.random.u8(..6) {
        0 => exchanges::warp_barrier(generator, mask),
        1 if generator.supports(ELECT) => collectives::election(generator, mask),
        _ => collectives::plain(generator, mask),
    }
}

pub fn collective(generator: &mut Generator) {
    // A lane that is alone has little to test.
    if generator.context.members.is_none() && !generator.one_in(4) {
        return;
    }
    if !generator.context.is_divergent && generator.one_in(5) {
        let site = exchanges::block_barrier(generator, ".aligned").site(generator);
        return together(generator, site);
    }
    let operation = any_collective(generator);
    at_one_site(generator, &operation);
}

pub fn perhaps_collective(generator: &mut Generator) {
    if generator.uses(Family::Collectives) && generator.one_in(2) {
        collective(generator);
    }
}

pub fn step(generator: &mut Generator) {
    if generator.context.members.is_some() && generator.context.may_nest() {
        let operation = any_collective(generator);
        at_two_sites(generator, &operation);
    }
}

pub fn message(generator: &mut Generator) {
    waiting(generator, messages::any);
}

pub fn rendezvous(generator: &mut Generator) {
    if generator.supports(TEST_WAIT) {
        waiting(generator, exchanges::pair_barrier);
    }
}

/// Adds an operation in which threads poll, and then perhaps one that needs them together again.
fn waiting(generator: &mut Generator, make: fn(&mut Generator, Value) -> Operation) {
    let Some(members) = generator.context.members else { return };
    let operation = make(generator, members);
    if generator.context.may_nest() && generator.one_in(2) {
        at_two_sites(generator, &operation);
    } else {
        at_one_site(generator, &operation);
    }
    perhaps_collective(generator);
}
