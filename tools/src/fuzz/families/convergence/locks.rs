//! Counters that the threads of a block step in turn, under a spin lock or by an atomic.
//!
//! Which thread sees which count is left to chance, but each count is seen once. So the sum of
//! their squares is known, and it is off if two lanes are given one lane's count.

use super::{
    SUM, add_to_sum, meetings,
    polling::{self, Signal},
    scratch::{CELL, LOCKS, Pointer},
    sleeps,
};
use crate::fuzz::{
    generator::{Context, Generator},
    machine::Region,
    program::{Class, Node, Register, Value},
};

/// The offsets in a lock's cell of the next ticket and of the counter. The lock is at the start.
const NEXT_TICKET: usize = 4;
const COUNTER: usize = 8;

/// How a lock is taken. Each way has a lock of its own in each region, which all steps share.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    CompareAndSwap(Class),
    Exchange,
    SetBit,
    Ticket,
    /// There is no lock, and the counter is stepped by an atomic.
    LockFree,
}

const METHODS: [Method; 7] = [
    Method::CompareAndSwap(Class::B16),
    Method::CompareAndSwap(Class::B32),
    Method::CompareAndSwap(Class::B64),
    Method::Exchange,
    Method::SetBit,
    Method::Ticket,
    Method::LockFree,
];

pub fn step(generator: &mut Generator) {
    // A lock runs its threads one at a time, and two could be taken in either order.
    let context = &generator.context;
    if !context.holds_lock && context.loop_depth < 2 && context.may_nest() && !generator.one_in(3) {
        let method = generator.pick(&METHODS[..METHODS.len() - 1]);
        count(generator, method);
    } else if generator.one_in(2) {
        sleeps::in_drifting_loop(generator, |generator| count(generator, Method::LockFree));
    } else {
        count(generator, Method::LockFree);
    }
}

fn count(generator: &mut Generator, method: Method) {
    let region = generator.pick(&[Region::Global, Region::Shared]);
    let cell = LOCKS / CELL + METHODS.iter().take_while(|&&other| other != method).count();
    let seen = generator.temporary(Class::B32);
    generator.protocol(|generator| {
        generator.perhaps_in_callee(|generator| {
            let pointer = Pointer::to_cell(generator, region, cell);
            Lock { method, pointer, signal: Signal::any(generator, true) }.count(generator, seen);
        });
        let after = generator.within(generator.context.clone(), meetings::perhaps_collective);
        generator.push(Node::Filler(after));
        let text = format!(
            "mad.lo.u32 %offset, {seen}, {seen}, 1;\nred.global.add.u32 [%memory+{SUM}], %offset;"
        );
        generator.action(None, text, move |block, _| {
            let counter = block.counters.entry((region, cell)).or_default();
            let seen = std::mem::replace(counter, *counter + 1);
            add_to_sum(block, seen * seen + 1)
        });
    });
}

#[derive(Clone, Copy)]
struct Lock {
    method: Method,
    pointer: Pointer,
    signal: Signal,
}

impl Lock {
    /// Steps the counter, and leaves its old value in `seen`.
    fn count(self, generator: &mut Generator, seen: Register) {
        let Pointer { register, space } = self.pointer;
        match self.method {
            Method::LockFree => {
                generator.lines(format!("atom{space}.add.u32 {seen}, [{register}+{COUNTER}], 1;"));
            }
            Method::Ticket => {
                // Fewer threads wait than a byte can count.
                let ticket = generator.temporary(Class::B32);
                generator.lines(format!(
                    "atom{space}.add.u32 {ticket}, [{register}+{NEXT_TICKET}], 1;\n\
                     and.b32 {ticket}, {ticket}, 255;"
                ));
                self.signal.wait_for(generator, self.pointer, 0, ticket.into());
                self.critical_section(generator, seen);
                generator.lines(format!("add.u32 {ticket}, {ticket}, 1;"));
                self.signal.store(generator, self.pointer, 0, ticket.into(), Class::B32);
            }
            _ if generator.one_in(2) => {
                polling::spin(generator, |generator, is_taken| self.attempt(generator, is_taken));
                self.hold(generator, seen);
            }
            // The winner of an attempt does its work inside the loop.
            _ => polling::spin(generator, |generator, is_taken| {
                let lost = generator.label("LOST");
                self.attempt(generator, is_taken);
                generator.lines(format!("@!{is_taken} bra {lost};"));
                self.hold(generator, seen);
                generator.lines(format!("{lost}:"));
            }),
        }
    }

    fn class(self) -> Class {
        if let Method::CompareAndSwap(class) = self.method { class } else { Class::B32 }
    }

    fn attempt(self, generator: &mut Generator, is_taken: Register) {
        let (Pointer { register, space }, class) = (self.pointer, self.class());
        let (name, operands) = match self.method {
            Method::Exchange => ("exch", "1"),
            Method::SetBit => ("or", "4"),
            _ => ("cas", "0, 1"),
        };
        let (old, qualifiers) = (generator.temporary(class), self.signal.qualifiers("acquire"));
        generator.lines(format!(
            "atom{qualifiers}{space}.{name}.{class} {old}, [{register}], {operands};\n\
             setp.eq.{class} {is_taken}, {old}, 0;"
        ));
    }

    /// Everything from a successful attempt to the release.
    fn hold(self, generator: &mut Generator, seen: Register) {
        self.signal.fence(generator);
        self.critical_section(generator, seen);
        self.signal.store(generator, self.pointer, 0, Value::word(0), self.class());
    }

    fn critical_section(self, generator: &mut Generator, seen: Register) {
        let Pointer { register, space } = self.pointer;
        generator.lines(format!("ld{space}.u32 {seen}, [{register}+{COUNTER}];"));
        let context = generator.context.among(None);
        let loop_depth = context.loop_depth + 2;
        let context = Context { holds_lock: true, has_exits: false, loop_depth, ..context };
        let work = generator.within(context, Generator::filler);
        generator.push(Node::Filler(work));
        generator.lines(format!(
            "add.u32 %offset, {seen}, 1;\nst{space}.u32 [{register}+{COUNTER}], %offset;"
        ));
    }
}
