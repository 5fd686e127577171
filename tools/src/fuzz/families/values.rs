//! Where registers get their first values, and how values become results.

use super::predicates;
use crate::fuzz::{
    generator::Generator,
    machine::{Block, TABLE, THREADS},
    program::{Class, Register, Value},
};

/// The value that a thread of a block starts with.
type Source = Box<dyn Fn(&Block, usize) -> u64>;

/// The little-endian number in `bytes`.
pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// Gives `target` a value from the table, a parameter, a constant or the thread's position.
pub fn initialize(generator: &mut Generator, target: Register) {
    let class = target.class;
    if class == Class::Predicate {
        return predicates::compare_into(generator, None, target);
    }
    let is_uniform = generator.is_uniform_step;
    let set = |generator: &mut Generator, text, value: Source| {
        generator.action(None, text, move |block, thread| {
            block.write(target, thread, value(block, thread));
            Ok(())
        });
    };
    match generator.random.u8(..if is_uniform { 5 } else { 16 }) {
        0 => {
            let constant = generator.constant(class);
            generator.instruction(None, format!("mov.{class}"), target, [constant], |[a]| a);
        }
        1 | 2 => {
            let which = generator.random.usize(..generator.scalars.len());
            let bits = generator.scalars[which];
            set(
                generator,
                format!("ld.param.{class} {target}, [scalar{which}];"),
                Box::new(move |_, _| bits),
            );
        }
        3 if class == Class::B32 => {
            set(
                generator,
                format!("mov.u32 {target}, %ctaid.x;"),
                Box::new(|block, _| block.index as u64),
            );
        }
        5 if class == Class::B32 => {
            let (name, period) = generator.pick(&[("%tid.x", 64), ("%laneid", 32)]);
            set(
                generator,
                format!("mov.u32 {target}, {name};"),
                Box::new(move |_, thread| thread as u64 % period),
            );
        }
        _ => {
            let (stride, index) = if is_uniform { (64, "%block") } else { (8, "%thread") };
            let start = 8 * generator.random.usize(..TABLE / 8 - THREADS);
            let text = format!(
                "mad.wide.u32 %address, {index}, {stride}, %table;\n\
                 ld.global.{class} {target}, [%address+{start}];"
            );
            set(
                generator,
                text,
                Box::new(move |block, thread| {
                    let index = if is_uniform { block.index } else { thread };
                    number(&block.table[start + stride * index..][..8])
                }),
            );
        }
    }
}

/// Stores `register` as a result of its own.
pub fn observe(generator: &mut Generator, register: Register) {
    let class = register.class;
    let (class, value) = match class {
        Class::Predicate => {
            let sources = [Value::word(2), Value::word(1), register.into()];
            (Class::B32, generator.derive("selp.b32", Class::B32, sources, predicates::choose))
        }
        // Which NaN an operation gives is not defined, so they all become one number.
        Class::F32 | Class::F64 => {
            let is_nan = move |[a, _]: [u64; 2]| super::floats::to_host(class, a).is_nan().into();
            let test = generator.derive(
                format!("setp.nan.{class}"),
                Class::Predicate,
                [register.into(); 2],
                is_nan,
            );
            let sources = [Value::Constant(class, 0x1234_5678), register.into(), test];
            (class, generator.derive(format!("selp.{class}"), class, sources, predicates::choose))
        }
        _ => (class, register.into()),
    };
    let result = generator.results;
    generator.results += 1;
    let text = format!("st.global.{class} [%results+{}], {value};", 8 * THREADS * result);
    generator.action(None, text, move |block, thread| {
        block.results[result][thread] = block.read(value, thread)?;
        Ok(())
    });
    if register.class.is_float() {
        generator.fuse(3);
    }
}
