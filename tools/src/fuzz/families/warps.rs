//! Shuffles, votes, reductions and barriers that a whole block reaches together.

use super::{
    Family,
    bits::{AND, OR, XOR},
    convergence::{ALL_LANES, collectives, meetings},
    integers::{ADD, Integer, MAX, MIN},
    memory::update,
};
use crate::fuzz::{
    generator::Generator,
    machine::{Block, Defined, Lanes, Region, SLOT, THREADS, WARP, each, warp_start},
    program::{Class, Register, Value, mask},
};

/// Those of `lanes` that are in the warp of `thread`.
fn warp_of(thread: usize, lanes: Lanes) -> Lanes {
    lanes & mask(WARP as u32) << warp_start(thread)
}

/// Adds lines in which each thread gets a value from what all threads held before them.
fn gather(
    generator: &mut Generator,
    text: String,
    target: Register,
    value: impl Fn(&Block, usize, Lanes) -> Defined<u64> + 'static,
) {
    generator.collective(None, text, move |block, lanes| {
        let values =
            each(lanes).map(|thread| value(block, thread, lanes)).collect::<Defined<Vec<_>>>()?;
        each(lanes).zip(values).for_each(|(thread, value)| block.write(target, thread, value));
        Ok(())
    });
}

pub fn step(generator: &mut Generator) {
    if generator.context.is_divergent {
        return;
    }
    if generator.one_in(7) {
        return reduce(generator);
    }
    let operation = collectives::plain(generator, ALL_LANES);
    let site = operation.site(generator);
    meetings::together(generator, site);
}

pub fn shuffle(generator: &mut Generator, target: Register, source: Register) {
    let shuffle = collectives::Shuffle::any(generator, ALL_LANES);
    let site = shuffle.site(generator, target, source);
    meetings::together(generator, site);
}

/// A reduction over the threads that take one side of a branch.
fn reduce(generator: &mut Generator) {
    let (condition, source) = (generator.condition(), generator.register(Class::B32));
    let (members, target) = (generator.temporary(Class::B32), generator.destination(Class::B32));
    let ty = Integer::among(generator, &[32]);
    let (name, combine) = update(generator.pick(&[ADD, MIN, MAX, AND, OR, XOR]), ty);
    let (label, skip) = (format!("SKIP{}", members.index), condition.negated());
    let text = format!(
        "vote.sync.ballot.b32 {members}, {}, -1;\n{skip} bra {label};\n\
         redux.sync.{name} {target}, {source}, {members};\n{label}:",
        Value::from(condition)
    );
    generator.collective(None, text, move |block, lanes| {
        let members = block.select(condition, lanes)?;
        for warp in (0..THREADS).step_by(WARP).map(|first| warp_of(first, members)) {
            let values =
                each(warp).map(|thread| block.read(source, thread)).collect::<Defined<Vec<_>>>()?;
            let total = values.into_iter().reduce(|a, b| combine([a, b])).unwrap_or_default();
            each(warp).for_each(|thread| block.write(target, thread, total));
        }
        Ok(())
    });
}

/// A count of the block's votes, or a look into another thread's slot between two barriers.
pub fn barrier(generator: &mut Generator) {
    if generator.context.is_divergent {
        return;
    }
    if generator.one_in(4) && !generator.context.has_exits {
        let (condition, target) = (generator.condition(), generator.destination(Class::B32));
        let text = format!("bar.red.popc.u32 {target}, 0, {};", Value::from(condition));
        return gather(generator, text, target, move |block, _, lanes| {
            Ok(block.select(condition, lanes)?.count_ones().into())
        });
    }
    let region = if generator.uses(Family::Shared) { Region::Shared } else { Region::Global };
    let (distance, offset) =
        (generator.random.usize(1..THREADS), 4 * generator.random.usize(..SLOT / 4));
    let (name, source) = (region.name(), generator.register(Class::B32));
    generator.action(
        None,
        format!("st.{name}.b32 [%{name}+{offset}], {source};"),
        move |block, thread| {
            block.store(region, thread * SLOT + offset, 4, block.read(source, thread)?);
            Ok(())
        },
    );
    let target = generator.destination(Class::B32);
    let load = region.load_from_partner(target, Value::word(distance as u64), offset);
    let text = format!("bar.sync 0;\n{load}\nbar.sync 0;");
    gather(generator, text, target, move |block, thread, _| {
        block.load(region, (thread ^ distance) * SLOT + offset, 4)
    });
}
