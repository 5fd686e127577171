//! Registers that nothing has written, as operands whose values cannot matter: the instruction does
//! not run, or its result is dropped, or only the threads that wrote the register read it.

use super::{control, predicates::choose};
use crate::fuzz::{
    generator::Generator,
    program::{Class, Value},
};

/// Instructions whose operands are given as `$` and the letter of a class. These do nothing but
/// write their first operand.
const PURE: [&str; 12] = [
    "add.u32 $r, $r, %thread;",
    "mad.wide.u32 $d, $r, $r, $d;",
    "mul.hi.u64 $d, $d, $d;",
    "shf.l.wrap.b32 $r, $r, $r, $r;",
    "prmt.b32 $r, %thread, $r, $r;",
    "selp.b32 $r, $r, 1, $p;",
    "setp.lt.and.s32 $p, $r, %thread, $p;",
    "fma.rn.f32 $f, $f, $f, $f;",
    "div.rn.f32 $f, $f, $f;",
    "cvt.rn.f16.f32 $h, $f;",
    "mov.b64 $d, {$r, %thread};",
    "cvta.to.shared.u64 $d, $d;",
];

/// These must not run.
const IMPURE: [&str; 22] = [
    "ld.volatile.global.b32 $r, [$d];",
    "ld.volatile.shared.b32 $r, [$r+4];",
    "st.b32 [$d], %thread;",
    "st.local.b64 [$d], $d;",
    "st.global.v4.b32 [%global], {$r, %thread, $r, $r};",
    "st.global.L2::cache_hint.b32 [%global], %thread, $d;",
    "atom.global.add.u32 $r, [$d], %thread;",
    "atom.shared.cas.b64 $d, [$r], $d, $d;",
    "atom.cas.b16 $h, [$d], $h, $h;",
    "red.add.f32 [$d], $f;",
    "shfl.sync.bfly.b32 $r, $r, $r, $r, $r;",
    "vote.sync.ballot.b32 $r, $p, $r;",
    "redux.sync.add.u32 $r, $r, $r;",
    "bar.warp.sync $r;",
    "barrier.sync $r, $r;",
    "nanosleep.u32 $r;",
    "cp.async.ca.shared.global [$r], [$d], 4, $r;",
    "mbarrier.init.shared.b64 [$r], $r;",
    "mbarrier.arrive.expect_tx.shared.b64 $d, [$r], $r;",
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$r], [$d], $r, [$r];",
    "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [$r], %thread, [$r];",
    "prefetch.global.L2 [$d];",
];

pub fn step(generator: &mut Generator) {
    match generator.random.u8(..8) {
        0 => {
            let text = instance(generator, &PURE);
            generator.lines(text);
        }
        1..4 => never_run(generator),
        4 => dropped_half(generator),
        _ => written_by_some(generator),
    }
}

/// One of `templates`, with a new register for each operand.
fn instance(generator: &mut Generator, templates: &[&str]) -> String {
    let mut parts = generator.pick(templates).split('$');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for (letter, rest) in parts.map(|part| part.split_at(1)) {
        let class = match letter {
            "p" => Class::Predicate,
            "h" => Class::B16,
            "r" => Class::B32,
            "d" => Class::B64,
            _ => Class::F32,
        };
        text += &format!("{}{rest}", generator.temporary(class));
    }
    text
}

/// An instruction under a uniform or a divergent condition that never holds.
fn never_run(generator: &mut Generator) {
    let test = generator
        .pick(&["setp.eq.u32 %test, %threads, 0;", "setp.ge.u32 %test, %thread, %threads;"]);
    let text = instance(generator, &IMPURE);
    if generator.one_in(2) {
        generator.lines(format!("{test}\n@%test {text}"));
    } else {
        let label = generator.label("NEVER");
        generator.lines(format!("{test}\n@!%test bra {label};\n{text}\n{label}:"));
    }
}

/// A pair of which only one half is defined and used.
fn dropped_half(generator: &mut Generator) {
    let (source, unwritten) = (generator.register(Class::B32), generator.temporary(Class::B32));
    let (addend, target) = (generator.value(Class::B64), generator.destination(Class::B32));
    let text = format!(
        "mov.b64 %other, {{{source}, {unwritten}}};\nadd.u64 %other, %other, {addend};\n\
         cvt.u32.u64 {target}, %other;"
    );
    generator.action(None, text, move |block, thread| {
        let sum = block.read(source, thread)?.wrapping_add(block.read(addend, thread)?);
        block.write(target, thread, sum);
        Ok(())
    });
}

/// A register that is written under a condition, and picked by a selection under the same one.
fn written_by_some(generator: &mut Generator) {
    let class = generator.pick(&[Class::B16, Class::B32, Class::B32, Class::B64]);
    let (condition, partial) = (control::test(generator), generator.temporary(class));
    let sources = [Value::word(1), Value::word(0), condition.register.into()];
    let kept = generator.derive("selp.b32", Class::B32, sources, choose);
    let [source, fallback] = generator.values(class);
    let write = format!("mov.{class} {partial}, {source};");
    let text = match generator.one_in(2) {
        true => format!("{condition} {write}"),
        false => {
            let label = generator.label("UNSET");
            format!("{} bra {label};\n{write}\n{label}:", condition.negated())
        }
    };
    generator.action(None, text, move |block, thread| {
        if block.read(condition, thread)? != 0 {
            block.write(partial, thread, block.read(source, thread)?);
        }
        Ok(())
    });
    generator.filler();
    let (target, unset) = (generator.destination(class), u64::from(condition.is_negated));
    let text = format!(
        "setp.ne.u32 %test, {kept}, {unset};\nselp.{class} {target}, {partial}, {fallback}, %test;"
    );
    generator.action(None, text, move |block, thread| {
        let value = if block.read(kept, thread)? != unset { partial.into() } else { fallback };
        block.write(target, thread, block.read(value, thread)?);
        Ok(())
    });
}
