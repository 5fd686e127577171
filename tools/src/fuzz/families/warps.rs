//! Steps in which threads meet: shuffles, votes, reductions and barriers.

use super::{
    Family,
    bits::{AND, OR, XOR},
    integers::{ADD, Integer, MAX, MIN},
    memory::update,
};
use crate::fuzz::{
    generator::Generator,
    machine::{Block, Defined, Lanes, Region, SLOT, THREADS, WARP, each, require},
    program::{Class, Register, Value, mask},
};

/// Those of `lanes` that are in the warp of `thread`.
fn warp_of(thread: usize, lanes: Lanes) -> Lanes {
    lanes & mask(WARP as u32) << (thread / WARP * WARP)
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
    match generator.random.u8(..7) {
        0..3 if !generator.context.has_exits => {
            let (source, target) =
                (generator.register(Class::B32), generator.destination(Class::B32));
            shuffle(generator, target, source);
        }
        3 => reduce(generator),
        4 if !generator.context.has_exits => match_any(generator),
        _ => vote(generator),
    }
}

pub fn shuffle(generator: &mut Generator, target: Register, source: Register) {
    let (mode, width) =
        (generator.pick(&["up", "down", "bfly", "idx"]), generator.pick(&[32, 32, 16, 4]));
    let (argument, in_range) =
        (generator.masked(width as u64 - 1), generator.temporary(Class::Predicate));
    let control = (WARP - width) << 8 | if mode == "up" { 0 } else { WARP - 1 };
    let partner = move |block: &Block, thread: usize| {
        let argument = block.read(argument, thread)? as usize;
        let partner = match mode {
            "up" => thread.wrapping_sub(argument),
            "down" => thread + argument,
            "bfly" => thread ^ argument,
            _ => thread / width * width + argument,
        };
        Ok((partner / width == thread / width).then_some(partner))
    };
    let has_predicate = generator.one_in(3);
    let result = if has_predicate { format!("{target}|{in_range}") } else { target.to_string() };
    let text = format!("shfl.sync.{mode}.b32 {result}, {source}, {argument}, {control:#x}, -1;");
    generator.collective(None, text, move |block, lanes| {
        let before =
            each(lanes).map(|thread| block.read(source, thread)).collect::<Defined<Vec<_>>>()?;
        require(before.len() == THREADS)?;
        for thread in each(lanes) {
            let partner = partner(block, thread)?;
            block.write(in_range, thread, partner.is_some().into());
            block.write(target, thread, before[partner.unwrap_or(thread)]);
        }
        Ok(())
    });
    if has_predicate {
        generator.compute("mov.pred", Class::Predicate, [in_range.into()], |[p]| p);
    }
}

fn vote(generator: &mut Generator) {
    let (condition, mode) =
        (generator.condition(), generator.pick(&["all", "any", "uni", "ballot", "ballot"]));
    let class = if mode == "ballot" { Class::B32 } else { Class::Predicate };
    let target = generator.destination(class);
    let text = format!("vote.sync.{mode}.{class} {target}, {}, -1;", Value::from(condition));
    gather(generator, text, target, move |block, thread, lanes| {
        let voters = warp_of(thread, lanes);
        let ayes = block.select(condition, voters)?;
        Ok(match mode {
            "all" => (ayes == voters).into(),
            "any" => (ayes != 0).into(),
            "uni" => (ayes == voters || ayes == 0).into(),
            _ => ayes >> (thread / WARP * WARP),
        })
    });
}

/// Which lanes hold the same low bits as a thread does.
fn match_any(generator: &mut Generator) {
    let sources = [generator.register(Class::B32).into(), Value::word(3)];
    let key = generator.derive("and.b32", Class::B32, sources, |[a, b]| a & b);
    let target = generator.destination(Class::B32);
    let text = format!("match.any.sync.b32 {target}, {key}, -1;");
    gather(generator, text, target, move |block, thread, lanes| {
        let own = block.read(key, thread)?;
        each(warp_of(thread, lanes)).try_fold(0, |equals, other| {
            Ok(equals | u64::from(block.read(key, other)? == own) << (other % WARP))
        })
    });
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
    let (address, register) = match region {
        Region::Shared => (format!("mad.lo.u32 %offset, %offset, {SLOT}, %tile;"), "%offset"),
        _ => (format!("mad.wide.u32 %address, %offset, {SLOT}, %memory;"), "%address"),
    };
    let target = generator.destination(Class::B32);
    let text = format!(
        "bar.sync 0;\nxor.b32 %offset, %thread, {distance};\n{address}\n\
         ld.{name}.b32 {target}, [{register}+{offset}];\nbar.sync 0;"
    );
    gather(generator, text, target, move |block, thread, _| {
        block.load(region, (thread ^ distance) * SLOT + offset, 4)
    });
}
