//! Steps that go wrong if an assembler takes a warp for converged, or a value for uniform, when it
//! is not.
//!
//! An [`Operation`] is something that a group of threads does together, such as a shuffle or a
//! barrier. It makes any number of [`Site`]s: instructions with operands of their own, at which
//! threads join in. [`meetings`] places the sites, and [`masks`] keeps track of which lanes get
//! there.

pub mod collectives;
mod exchanges;
pub mod locks;
pub mod masks;
pub mod meetings;
mod messages;
pub mod pipelines;
mod polling;
pub mod scratch;
pub mod sleeps;

use std::rc::Rc;

use crate::fuzz::{
    generator::Generator,
    machine::{Block, Defined, Lanes, Region, SLOT, THREADS, each, require, warp_start},
    program::Value,
};

pub const ALL_LANES: Value = Value::word(u32::MAX as u64);

/// The offset from `%memory` of a word to which threads add whatever has no fixed owner.
const SUM: usize = THREADS * SLOT + 56;

fn add_to_sum(block: &mut Block, amount: u64) -> Defined {
    let sum = block.load(Region::Global, SUM, 4)?;
    block.store(Region::Global, SUM, 4, sum.wrapping_add(amount));
    Ok(())
}

pub struct Operation {
    site: Box<dyn Fn(&mut Generator) -> Site>,
    /// Whether a thread of the group may exit instead of reaching its site.
    allows_exits: bool,
}

impl Operation {
    fn new(site: impl Fn(&mut Generator) -> Site + 'static) -> Self {
        Self { site: Box::new(site), allows_exits: false }
    }

    fn allowing_exits(self) -> Self {
        Self { allows_exits: true, ..self }
    }

    /// Picks operands, and adds the steps that compute them.
    pub fn site(&self, generator: &mut Generator) -> Site {
        (self.site)(generator)
    }
}

#[derive(Clone)]
pub struct Site {
    /// Adds its instructions, as lines that have no effect of their own.
    code: Rc<dyn Fn(&mut Generator)>,
    /// The lanes of the warp that take part, or `None` for the whole block.
    mask: Option<Value>,
    /// What a thread shows the others.
    offer: Value,
    finish: Finish,
}

/// What a site does to one thread, once its whole group has come.
type Finish = Rc<dyn Fn(&mut Block, usize, &Group) -> Defined>;

/// The threads that have met, and what each has offered.
struct Group<'a> {
    threads: Lanes,
    offers: &'a [u64; THREADS],
}

impl Group<'_> {
    fn offer_of(&self, thread: usize) -> Defined<u64> {
        require(thread < THREADS && self.threads >> thread & 1 == 1)?;
        Ok(self.offers[thread])
    }

    fn offers(&self) -> impl Iterator<Item = u64> {
        each(self.threads).map(|thread| self.offers[thread])
    }

    /// The threads that have offered `value`.
    fn offering(&self, value: u64) -> Lanes {
        let matching = each(self.threads).filter(|&thread| self.offers[thread] == value);
        matching.map(|thread| 1 << thread).sum()
    }
}

impl Site {
    fn new(
        code: impl Fn(&mut Generator) + 'static,
        mask: Option<Value>,
        offer: impl Into<Value>,
        finish: impl Fn(&mut Block, usize, &Group) -> Defined + 'static,
    ) -> Self {
        Self { code: Rc::new(code), mask, offer: offer.into(), finish: Rc::new(finish) }
    }
}

/// Code that is the same lines wherever it stands.
fn fixed(text: String) -> impl Fn(&mut Generator) {
    move |generator| generator.lines(&text)
}

/// Lets the threads that have arrived at some sites meet. Each live thread that a mask names must
/// have arrived with that same mask.
fn meet(block: &mut Block, arrivals: &[(&Site, Lanes)]) -> Defined {
    let threads =
        || arrivals.iter().flat_map(|&(site, lanes)| each(lanes).map(move |it| (site, it)));
    let (mut masks, mut offers) = ([0; THREADS], [0; THREADS]);
    for (site, thread) in threads() {
        offers[thread] = block.read(site.offer, thread)?;
        masks[thread] = match site.mask {
            Some(mask) => block.read(mask, thread)? << warp_start(thread),
            None => Lanes::MAX,
        };
    }
    threads().try_for_each(|(site, thread)| {
        let threads = masks[thread] & block.alive;
        require(threads >> thread & 1 == 1 && each(threads).all(|it| masks[it] == masks[thread]))?;
        (site.finish)(block, thread, &Group { threads, offers: &offers })
    })
}
