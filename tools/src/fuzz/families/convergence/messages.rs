//! Words that one thread sends to another, which polls for them.
//!
//! The flag in a thread's outbox holds the receiver's number plus one, until the receiver clears
//! it. So messages of different steps cannot be confused, however far their threads drift apart.

use super::{
    Group, Operation, Site,
    exchanges::{Pairing, only_if},
    masks::{self, position, survivors},
    polling::Signal,
    scratch::Pointer,
    sleeps,
};
use crate::fuzz::{
    generator::Generator,
    machine::{Block, Defined, Region, WARP},
    program::{Class, Condition, Register, Value, mask},
};

/// The offsets in an outbox of a flag, of the word that it guards, and of a flag that carries its
/// message in its upper bytes and so needs no order.
const FLAG: usize = 0;
const PAYLOAD: usize = 4;
const PACKED: usize = 8;
const MESSAGE_BITS: u32 = 24;
const NOBODY: Value = Value::word(u32::MAX as u64);

#[derive(Clone, Copy)]
struct Channel {
    region: Region,
    is_packed: bool,
    /// The threads that each one hears from and tells, or [`NOBODY`].
    sender: Value,
    receiver: Value,
    /// Whether a thread passes on the sum of what it has heard and its own word.
    is_chain: bool,
}

/// Each thread adds to its word that of its partner, or those of all lanes on one side of it.
pub fn any(generator: &mut Generator, mask: Value) -> Operation {
    // A chain runs its lanes one at a time.
    let is_chain = generator.context.loop_depth == 0 && generator.one_in(3);
    let (mask, [sender, receiver]) = if is_chain {
        let mut sides = neighbours(generator, mask);
        generator.random.shuffle(&mut sides);
        (Some(mask), sides)
    } else {
        let (Pairing { mask, distance }, _) = Pairing::sparse(generator, mask);
        let sources = [masks::thread(generator), distance];
        let partner = generator.derive("xor.b32", Class::B32, sources, |[a, b]| a ^ b);
        let has_partner = masks::differ(generator, distance, Value::word(0));
        (mask, [masks::select(generator, has_partner, partner, NOBODY); 2])
    };
    let region = generator.pick(&[Region::Global, Region::Shared]);
    let channel = Channel { region, is_packed: generator.one_in(2), sender, receiver, is_chain };
    Operation::new(move |generator| {
        let (own, target) = (generator.register(Class::B32), generator.destination(Class::B32));
        let code = move |generator: &mut Generator| channel.code(generator, own, target);
        Site::new(code, mask, own, move |block, thread, group| {
            block.read(receiver, thread)?;
            block.write(target, thread, channel.total(block, thread, group)?);
            Ok(())
        })
    })
}

/// The nearest threads of `mask` below and above each one.
fn neighbours(generator: &mut Generator, lanes: Value) -> [Value; 2] {
    let lanes = survivors(generator, lanes);
    let below = position(generator, "%lanemask_lt", |thread| mask((thread % WARP) as u32));
    let above = position(generator, "%lanemask_gt", |thread| !mask((thread % WARP) as u32 + 1));
    let [below, above] = [below, above].map(|side| masks::and(generator, lanes, side));
    let above = generator.derive("brev.b32", Class::B32, [above], |[a]| a.reverse_bits() >> 32);
    let highest = |[lanes]: [u64; 1]| lanes.checked_ilog2().map_or(u64::MAX, u64::from);
    let from_top =
        |[lanes]: [u64; 1]| lanes.checked_ilog2().map_or(u64::MAX, |it| (31 - it).into());
    let sides = [
        generator.derive("bfind.u32", Class::B32, [below], highest),
        generator.derive("bfind.shiftamt.u32", Class::B32, [above], from_top),
    ];
    let thread = masks::thread(generator);
    let start = masks::and(generator, thread, Value::word(mask(32) & !(WARP as u64 - 1)));
    sides.map(|lane| generator.derive("or.b32", Class::B32, [lane, start], |[a, b]| a | b))
}

impl Channel {
    fn total(self, block: &Block, thread: usize, group: &Group) -> Defined<u64> {
        let heard = match block.read(self.sender, thread)? {
            0xffff_ffff => 0,
            sender if self.is_chain => self.total(block, sender as usize, group)?,
            sender => group.offer_of(sender as usize)?,
        };
        Ok((group.offer_of(thread)? + heard) & mask(MESSAGE_BITS))
    }

    fn code(self, generator: &mut Generator, own: Register, target: Register) {
        let sum = generator.temporary(Class::B32);
        generator.lines(format!("mov.b32 {sum}, {own};"));
        if !self.is_chain {
            self.send(generator, sum);
        }
        self.receive(generator, sum);
        if self.is_chain {
            self.send(generator, sum);
        }
        generator.lines(format!("and.b32 {target}, {sum}, {};", mask(MESSAGE_BITS)));
    }

    fn flag(self) -> usize {
        if self.is_packed { PACKED } else { FLAG }
    }

    fn send(self, generator: &mut Generator, word: Register) {
        let exists = is_somebody(generator, self.receiver);
        only_if(generator, exists, |generator| {
            let outbox = Pointer::to_cell(generator, self.region, "%thread");
            let (signal, flag) =
                (Signal::any(generator, !self.is_packed), generator.temporary(Class::B32));
            signal.wait_for(generator, outbox, self.flag(), Value::word(0));
            sleeps::perhaps(generator);
            generator.lines(format!("add.u32 {flag}, {}, 1;", self.receiver));
            generator.lines(match self.is_packed {
                true => format!("mad.lo.u32 {flag}, {word}, 256, {flag};"),
                false => format!("st{}.b32 [{}+{PAYLOAD}], {word};", outbox.space, outbox.register),
            });
            signal.store(generator, outbox, self.flag(), flag.into(), Class::B32);
        });
    }

    /// Adds the message to `sum`.
    fn receive(self, generator: &mut Generator, sum: Register) {
        let exists = is_somebody(generator, self.sender);
        only_if(generator, exists, |generator| {
            let outbox = Pointer::to_cell(generator, self.region, self.sender);
            let (signal, own) =
                (Signal::any(generator, !self.is_packed), generator.temporary(Class::B32));
            generator.lines(format!("add.u32 {own}, %thread, 1;"));
            let word = signal.wait_for(generator, outbox, self.flag(), own.into());
            generator.lines(match self.is_packed {
                true => format!("shr.u32 {word}, {word}, 8;"),
                false => format!("ld{}.b32 {word}, [{}+{PAYLOAD}];", outbox.space, outbox.register),
            });
            generator.lines(format!("add.u32 {sum}, {sum}, {word};"));
            signal.store(generator, outbox, self.flag(), Value::word(0), Class::B32);
        });
    }
}

fn is_somebody(generator: &mut Generator, thread: Value) -> Condition {
    let register = generator.temporary(Class::Predicate);
    generator.lines(format!("setp.ne.u32 {register}, {thread}, {NOBODY};"));
    Condition { register, is_negated: false }
}
