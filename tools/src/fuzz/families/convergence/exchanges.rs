//! Barriers of a warp, a pair, a block and a cluster. Most are checked by an exchange: each thread
//! stores a word, and reads its partner's between two passes through the barrier.

use std::rc::Rc;

use super::{
    Finish, Operation, Site, fixed,
    masks::{self, disguised, survivors},
    polling,
    scratch::{self, PAIR_DISTANCES},
    sleeps,
};
use crate::fuzz::{
    generator::Generator,
    machine::{Region, SLOT, THREADS, WARP},
    program::{Class, Condition, Value},
};

pub const CLUSTER_ARRIVE: &str = "barrier.cluster.arrive";

/// Which threads are paired with the one whose number differs in some bits.
#[derive(Clone, Copy)]
pub struct Pairing {
    /// The lanes that get here, or `None` for the whole block.
    pub mask: Option<Value>,
    /// Those bits, or zero for a thread that has no partner.
    pub distance: Value,
}

impl Pairing {
    /// Pairs at `distance` in `mask`. A distance that leaves the warp needs the whole block.
    pub fn new(generator: &mut Generator, mask: Value, distance: u64) -> Self {
        let (mask, distance) = ((distance < WARP as u64).then_some(mask), Value::word(distance));
        let distance = match mask.map(|mask| survivors(generator, mask)) {
            None | Some(Value::Constant(_, 0xffff_ffff)) => distance,
            Some(present) => {
                let sources = [masks::lane(generator), distance];
                let partner = generator.derive("xor.b32", Class::B32, sources, |[a, b]| a ^ b);
                let is_present = masks::names(generator, present, partner);
                masks::select(generator, is_present, distance, Value::word(0))
            }
        };
        Self { mask, distance }
    }

    /// Pairs at one of [`PAIR_DISTANCES`], which is given by its index. At times some lanes stay
    /// out, and get ahead while the others wait.
    pub fn sparse(generator: &mut Generator, mask: Value) -> (Self, usize) {
        let mut choices = Vec::from_iter(0..PAIR_DISTANCES.len());
        choices.retain(|&it| PAIR_DISTANCES[it] < WARP || generator.context.has_whole_block());
        let row = generator.pick(&choices);
        let mut pairing = Self::new(generator, mask, PAIR_DISTANCES[row] as u64);
        let bits = generator.pick(&[0, 0, 2, 24, 31]) & !PAIR_DISTANCES[row];
        if bits != 0 {
            let lane = masks::lane(generator);
            let set = masks::and(generator, lane, Value::word(bits as u64));
            let stays_out = masks::differ(generator, set, Value::word(0));
            pairing.distance =
                masks::select(generator, stays_out, Value::word(0), pairing.distance);
        }
        (pairing, row)
    }
}

/// Where an exchange goes through the threads' slots.
#[derive(Clone, Copy)]
struct Exchange {
    region: Region,
    offset: usize,
    pairing: Pairing,
}

impl Exchange {
    fn new(generator: &mut Generator, pairing: Pairing) -> Self {
        let region = generator.pick(&[Region::Global, Region::Shared]);
        Self { region, offset: 4 * generator.random.usize(..SLOT / 4), pairing }
    }

    /// `barrier` adds the first or the second pass through the barrier, given 0 or 1.
    fn site(
        self,
        generator: &mut Generator,
        barrier: impl Fn(&mut Generator, u32) + 'static,
    ) -> Site {
        let Self { region, offset, pairing: Pairing { mask, distance } } = self;
        let (source, target) = (generator.register(Class::B32), generator.destination(Class::B32));
        let code = move |generator: &mut Generator| {
            let name = region.name();
            generator.lines(format!("st.{name}.b32 [%{name}+{offset}], {source};"));
            barrier(generator, 0);
            generator.lines(region.load_from_partner(target, distance, offset));
            barrier(generator, 1);
        };
        Site::new(code, mask, source, move |block, thread, group| {
            let partner = thread ^ block.read(distance, thread)? as usize;
            block.store(region, thread * SLOT + offset, 4, group.offers[thread]);
            block.write(target, thread, group.offer_of(partner)?);
            Ok(())
        })
    }
}

/// The same site, with a check that shrinking has kept the step that writes `operand`.
fn reading(site: Site, operand: Value) -> Site {
    let finish = site.finish.clone();
    let finish: Finish = Rc::new(move |block, thread, group| {
        block.read(operand, thread)?;
        finish(block, thread, group)
    });
    Site { finish, ..site }
}

pub fn warp_barrier(generator: &mut Generator, mask: Value) -> Operation {
    let distance = generator.random.u64(1..WARP as u64);
    let pairing = Pairing::new(generator, mask, distance);
    let exchange = Exchange::new(generator, pairing);
    Operation::new(move |generator| {
        let mask = disguised(generator, mask);
        let barrier = move |it: &mut Generator, _| it.lines(format!("bar.warp.sync {mask};"));
        Site { mask: Some(mask), ..exchange.site(generator, barrier) }
    })
}

/// A barrier of the block or of the cluster, for a context that is not divergent. `alignment` is
/// `.aligned`, or nothing if the barrier is to have several sites.
pub fn block_barrier(generator: &mut Generator, alignment: &'static str) -> Operation {
    let (number, is_whole) = (generator.pick(&[0, 0, 1, 5]), generator.context.has_whole_block());
    let count =
        if is_whole && generator.one_in(3) { format!(", {THREADS}") } else { String::new() };
    if is_whole && generator.one_in(3) {
        return block_vote(generator, alignment, number, count);
    }
    let distance = generator.random.u64(1..if is_whole { THREADS } else { WARP } as u64);
    let pairing = Pairing { mask: None, ..Pairing::new(generator, super::ALL_LANES, distance) };
    let exchange = Exchange::new(generator, pairing);
    // The blocks may differ in their branches and trips, so they meet only outside all of those.
    if generator.context.depth == 0 && generator.supports(CLUSTER_ARRIVE) && generator.one_in(3) {
        let (release, acquire) = generator.pick(&[("", ""), (".release", ".acquire")]);
        return Operation::new(move |generator| {
            exchange.site(generator, move |generator, _| {
                generator.lines(format!("{CLUSTER_ARRIVE}{release}{alignment};"));
                sleeps::perhaps(generator);
                generator.lines(format!("barrier.cluster.wait{acquire}{alignment};"));
            })
        });
    }
    Operation::new(move |generator| {
        let number = disguised(generator, Value::word(number));
        let barrier = fixed(format!("barrier.sync{alignment} {number}{count};"));
        reading(exchange.site(generator, move |generator, _| barrier(generator)), number)
    })
}

fn block_vote(
    generator: &mut Generator,
    alignment: &'static str,
    number: u64,
    count: String,
) -> Operation {
    let mode = generator.pick(&["popc", "popc", "and", "or"]);
    let (class, ty) = if mode == "popc" { (Class::B32, "u32") } else { (Class::Predicate, "pred") };
    Operation::new(move |generator| {
        let number = disguised(generator, Value::word(number));
        let (vote, target) = (Value::from(generator.condition()), generator.destination(class));
        let text = format!("barrier.red.{mode}{alignment}.{ty} {target}, {number}{count}, {vote};");
        let site = Site::new(fixed(text), None, vote, move |block, thread, group| {
            let ayes = group.offering(1);
            let result = match mode {
                "popc" => ayes.count_ones().into(),
                "and" => (ayes == group.threads).into(),
                _ => (ayes != 0).into(),
            };
            block.write(target, thread, result);
            Ok(())
        });
        reading(site, number)
    })
}

/// An exchange at the mbarrier of a pair. It takes two phases, so the next one starts at parity 0.
pub fn pair_barrier(generator: &mut Generator, mask: Value) -> Operation {
    let (pairing, row) = Pairing::sparse(generator, mask);
    let exchange = Exchange::new(generator, pairing);
    let has_partner = masks::differ(generator, pairing.distance, Value::word(0));
    Operation::new(move |generator| {
        let site = exchange.site(generator, move |generator, parity| {
            only_if(generator, has_partner, |generator| {
                let barrier = scratch::pair_barrier(generator, row);
                sleeps::perhaps(generator);
                let state = barrier.arrive(generator);
                let phase = if generator.one_in(2) { state } else { Value::word(parity.into()) };
                polling::wait_for_phase(generator, barrier, phase);
            });
        });
        reading(site, has_partner.into())
    })
}

/// Adds the lines that `make` does, for the threads for which `condition` holds.
pub fn only_if(generator: &mut Generator, condition: Condition, make: impl FnOnce(&mut Generator)) {
    let label = generator.label("PAST");
    generator.lines(format!("{} bra {label};", condition.negated()));
    make(generator);
    generator.lines(format!("{label}:"));
}
