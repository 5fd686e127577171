//! Lanes that sleep. Hardware lets those that wait for them at a join go on alone.

use super::meetings;
use crate::fuzz::{
    families::{Family, control},
    generator::Generator,
    program::{Class, Value},
};

/// In nanoseconds. A program may sleep thousands of times.
const DURATIONS: [u64; 4] = [0, 40, 300, 1000];

/// At times adds a sleep, as a line that reads no register.
pub fn perhaps(generator: &mut Generator) {
    if generator.uses(Family::Sleeps) && generator.one_in(2) {
        let duration = generator.pick(&DURATIONS);
        generator.lines(format!("nanosleep.u32 {duration};"));
    }
}

fn sleep(generator: &mut Generator) {
    let duration = match generator.one_in(3) {
        true => generator.masked(0x300),
        false => Value::word(generator.pick(&DURATIONS)),
    };
    let guard = generator.guard();
    generator.action(guard, format!("nanosleep.u32 {duration};"), move |block, thread| {
        block.read(duration, thread).map(drop)
    });
}

/// Adds what `make` does in a loop whose lanes drift on to different trips, and then read its
/// counter.
pub fn in_drifting_loop(generator: &mut Generator, make: impl FnOnce(&mut Generator)) {
    let trips = generator.masked(3);
    control::repeat(generator, trips, |generator, trip| {
        control::branch_with(generator, perhaps);
        make(generator);
        let sum = generator.destination(Class::B32);
        let sources = [sum.into(), Value::word(5), trip];
        generator.instruction(None, "mad.lo.u32", sum, sources, |[a, b, c]| a * b + c);
    });
}

pub fn step(generator: &mut Generator) {
    match generator.random.u8(..6) {
        0 | 1 => sleep(generator),
        2 => in_drifting_loop(generator, sleep),
        _ => control::branch_with(generator, |generator| generator.perhaps_in_callee(sleep)),
    }
    meetings::perhaps_collective(generator);
}
