//! Shuffles, votes, matches, reductions and elections among the lanes of a mask.

use super::{
    Group, Operation, SUM, Site, add_to_sum, fixed,
    masks::{self, disguised, survivors},
    meetings, sleeps,
};
use crate::fuzz::{
    families::{
        bits::{AND, OR, XOR},
        integers::{ADD, Integer, MAX, MIN},
        memory::update,
    },
    generator::Generator,
    machine::{Block, WARP, each, warp_start},
    program::{Class, Condition, Register, Value},
};

/// A collective that is one instruction.
pub fn plain(generator: &mut Generator, mask: Value) -> Operation {
    match generator.random.u8(..8) {
        0..3 => {
            let shuffle = Shuffle::any(generator, mask);
            Operation::new(move |generator| {
                let source = generator.register(Class::B32);
                let target = generator.destination(Class::B32);
                shuffle.site(generator, target, source)
            })
        }
        3 => matching(generator, mask),
        4 | 5 if generator.supports("redux.sync.add.u32") => reduction(generator, mask),
        _ => {
            let mode = generator.pick(&["all", "any", "uni", "ballot", "ballot"]);
            let class = if mode == "ballot" { Class::B32 } else { Class::Predicate };
            Operation::new(move |generator| {
                let (condition, mask) = (generator.condition(), disguised(generator, mask));
                vote(mode, generator.destination(class), condition, mask)
            })
            .allowing_exits()
        }
    }
}

/// A site of one instruction, which gives each thread a `result` in `target`.
fn computing(
    text: String,
    target: Register,
    (offer, mask): (Value, Value),
    result: impl Fn(usize, &Group) -> u64 + 'static,
) -> Site {
    Site::new(fixed(text), Some(mask), offer, move |block, thread, group| {
        block.write(target, thread, result(thread, group));
        Ok(())
    })
}

pub fn vote(mode: &'static str, target: Register, condition: Condition, mask: Value) -> Site {
    let offer = Value::from(condition);
    let text = format!("vote.sync.{mode}.{} {target}, {offer}, {mask};", target.class);
    computing(text, target, (offer, mask), move |thread, group| {
        let ayes = group.offering(1);
        match mode {
            "all" => (ayes == group.threads).into(),
            "any" => (ayes != 0).into(),
            "uni" => (ayes == group.threads || ayes == 0).into(),
            _ => ayes >> warp_start(thread),
        }
    })
}

pub fn match_any(target: Register, key: Value, class: Class, mask: Value) -> Site {
    let text = format!("match.any.sync.{class} {target}, {key}, {mask};");
    computing(text, target, (key, mask), |thread, group| {
        group.offering(group.offers[thread]) >> warp_start(thread)
    })
}

fn matching(generator: &mut Generator, mask: Value) -> Operation {
    let (class, is_any) = (generator.pick(&[Class::B32, Class::B64]), generator.one_in(2));
    // Keys of few bits are equal often enough.
    let bits = Value::Constant(class, generator.pick(&[1, 3, 1 | 1 << (class.bits() - 1)]));
    Operation::new(move |generator| {
        let sources = [generator.register(class).into(), bits];
        let key = generator.derive(format!("and.{class}"), class, sources, |[a, b]| a & b);
        let (mask, target) = (disguised(generator, mask), generator.destination(Class::B32));
        if is_any {
            return match_any(target, key, class, mask);
        }
        let results = Results::any(generator, target);
        let text = format!("match.all.sync.{class} {results}, {key}, {mask};");
        Site::new(fixed(text), Some(mask), key, move |block, thread, group| {
            let are_equal = group.offering(group.offers[thread]) == group.threads;
            let lanes = if are_equal { group.threads >> warp_start(thread) } else { 0 };
            results.write(block, thread, lanes, are_equal);
            Ok(())
        })
    })
    .allowing_exits()
}

fn reduction(generator: &mut Generator, mask: Value) -> Operation {
    let ty = Integer::among(generator, &[32]);
    let operation = generator.pick(&[ADD, ADD, MIN, MAX, AND, OR, XOR]);
    Operation::new(move |generator| {
        let (name, combine) = update(operation, ty);
        let (source, mask) = (generator.value(Class::B32), disguised(generator, mask));
        let target = generator.destination(Class::B32);
        let text = format!("redux.sync.{name} {target}, {source}, {mask};");
        computing(text, target, (source, mask), move |_, group| {
            group.offers().reduce(|a, b| combine([a, b])).unwrap_or_default()
        })
    })
    .allowing_exits()
}

/// The destination of an instruction that may also write a predicate.
#[derive(Clone, Copy)]
struct Results {
    word: Register,
    flag: Option<Register>,
}

impl Results {
    fn any(generator: &mut Generator, word: Register) -> Self {
        Self { word, flag: generator.one_in(3).then(|| generator.destination(Class::Predicate)) }
    }

    fn write(self, block: &mut Block, thread: usize, word: u64, holds: bool) {
        block.write(self.word, thread, word);
        if let Some(flag) = self.flag {
            block.write(flag, thread, holds.into());
        }
    }
}

impl std::fmt::Display for Results {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.flag {
            Some(flag) => write!(formatter, "{}|{flag}", self.word),
            None => self.word.fmt(formatter),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Shuffle {
    mode: &'static str,
    /// The lanes in each segment of the warp.
    width: usize,
    mask: Value,
    /// The lanes that may be read from.
    survivors: Value,
}

impl Shuffle {
    pub fn any(generator: &mut Generator, mask: Value) -> Self {
        let mode = generator.pick(&["up", "down", "bfly", "idx", "idx"]);
        let width = generator.pick(&[32, 32, 16, 4]);
        Self { mode, width, mask, survivors: survivors(generator, mask) }
    }

    /// The thread that `thread` reads from, if that is in its segment.
    fn partner(self, thread: usize, argument: usize) -> Option<usize> {
        let partner = match self.mode {
            "up" => thread.wrapping_sub(argument),
            "down" => thread + argument,
            "bfly" => thread ^ argument,
            _ => thread / self.width * self.width + argument,
        };
        (partner / self.width == thread / self.width).then_some(partner)
    }

    /// A distance or an index with which no thread reads from an absent one.
    fn argument(self, generator: &mut Generator) -> Value {
        let last = self.width as u64 - 1;
        let wanted = generator.masked(last);
        if let Value::Constant(_, present) = self.survivors {
            let is_safe = |argument: u64| {
                let mut partners =
                    each(present).filter_map(|it| self.partner(it, argument as usize));
                partners.all(|partner| present >> partner & 1 == 1)
            };
            let safe = Vec::from_iter((0..=last).filter(|&argument| is_safe(argument)));
            if safe.len() == self.width {
                return wanted;
            } else if !safe.is_empty() && generator.one_in(2) {
                return Value::word(generator.pick(&safe));
            }
        }
        let lane = masks::lane(generator);
        let (start, own) = match self.mode {
            "idx" => (
                masks::and(generator, lane, Value::word(WARP as u64 - 1 - last)),
                masks::and(generator, lane, Value::word(last)),
            ),
            _ => (lane, Value::word(0)),
        };
        let (mnemonic, meaning): (_, fn([u64; 2]) -> u64) = match self.mode {
            "up" => ("sub.u32", |[a, b]| a.wrapping_sub(b)),
            "bfly" => ("xor.b32", |[a, b]| a ^ b),
            _ => ("add.u32", |[a, b]| a + b),
        };
        let partner = generator.derive(mnemonic, Class::B32, [start, wanted], meaning);
        let is_present = masks::names(generator, self.survivors, partner);
        masks::select(generator, is_present, wanted, own)
    }

    pub fn site(self, generator: &mut Generator, target: Register, source: Register) -> Site {
        let (argument, results) = (self.argument(generator), Results::any(generator, target));
        self.site_with(generator, results, source.into(), argument)
    }

    fn site_with(
        self,
        generator: &mut Generator,
        results: Results,
        source: Value,
        argument: Value,
    ) -> Site {
        let Self { mode, width, mask, .. } = self;
        let control = (WARP - width) << 8 | if mode == "up" { 0 } else { WARP - 1 };
        let [control, mask] =
            [Value::word(control as u64), mask].map(|it| disguised(generator, it));
        let text =
            format!("shfl.sync.{mode}.b32 {results}, {source}, {argument}, {control}, {mask};");
        Site::new(fixed(text), Some(mask), source, move |block, thread, group| {
            block.read(control, thread)?;
            let partner = self.partner(thread, block.read(argument, thread)? as usize);
            let value = group.offer_of(partner.unwrap_or(thread))?;
            results.write(block, thread, value, partner.is_some());
            Ok(())
        })
    }
}

/// Gives all lanes of `mask` the value that one of them has.
pub fn broadcast(generator: &mut Generator, source: Value, mask: Value) -> Value {
    let survivors = survivors(generator, mask);
    let lane = match survivors {
        Value::Constant(_, lanes) => Value::word(lanes.trailing_zeros().into()),
        _ => generator.derive("bfind.u32", Class::B32, [survivors], |[lanes]| {
            lanes.checked_ilog2().unwrap_or(u32::MAX).into()
        }),
    };
    let results = Results { word: generator.temporary(Class::B32), flag: None };
    let shuffle = Shuffle { mode: "idx", width: WARP, mask, survivors };
    let site = shuffle.site_with(generator, results, source, lane);
    meetings::together(generator, site);
    results.word.into()
}

pub const ELECT: &str = "elect.sync";

/// An election, with an outcome that is the same whoever wins. The leader adds a constant to the
/// block's sum, or hands it to the others.
pub fn election(generator: &mut Generator, mask: Value) -> Operation {
    let (mask, is_counted) = (survivors(generator, mask), generator.one_in(2));
    let constant = generator.random.u32(..);
    Operation::new(move |generator| {
        let mask = disguised(generator, mask);
        if is_counted {
            let code = move |generator: &mut Generator| {
                as_leader(generator, mask, |generator| {
                    sleeps::perhaps(generator);
                    generator.lines(format!("red.global.add.u32 [%memory+{SUM}], {constant};"));
                });
            };
            return Site::new(code, Some(mask), Value::word(0), move |block, thread, group| {
                let is_first = each(group.threads).next() == Some(thread);
                add_to_sum(block, if is_first { constant.into() } else { 0 })
            });
        }
        let (own, target) = (generator.value(Class::B32), generator.destination(Class::B32));
        let text = format!(
            "{ELECT} %offset|%test, {mask};\nselp.b32 {target}, {constant}, {own}, %test;\n\
             shfl.sync.idx.b32 {target}, {target}, %offset, 31, {mask};"
        );
        computing(text, target, (own, mask), move |_, _| constant.into())
    })
}

/// Adds what `make` does for an elected lane of `mask` alone. No result may depend on which that is.
pub fn as_leader(generator: &mut Generator, mask: Value, make: impl FnOnce(&mut Generator)) {
    let label = generator.label("FOLLOW");
    generator.lines(format!("{ELECT} _|%test, {mask};\n@!%test bra {label};"));
    make(generator);
    generator.lines(format!("{label}:"));
}
