//! The timing that Turing, Ampere and Ada share: that of Hopper, but for what is listed here.

use crate::{
    Modifier, Opcode,
    RegisterFile::{self, *},
    generation::hopper::{gaps, timing::Hopper},
    timing::{
        Class::{self, *},
        Dependence, Pair, Read, Timing,
    },
};

pub fn is_timed(class: Class) -> bool {
    class == MatrixDouble || class != ToUniform && class.has_fixed_latency()
}

pub fn is_scoreboarded(class: Class) -> bool {
    matches!(class, Double | ToUniform) || class.has_variable_latency()
}

pub fn min_stall(class: Class) -> u8 {
    if class == CacheControl { 5 } else { Hopper.min_stall(class) }
}

pub fn min_gap(first: Class, next: Class) -> u8 {
    match first {
        // The table cannot tell the branches that need their stall from those that do not.
        Branch | BarrierMove | BlockBarrier => 1,
        _ => Hopper.min_gap(first, next),
    }
}

/// The class that reads as `reader` does. `R2UR` reads a general register as `to_uniform` does.
pub fn reads_like(reader: Class, file: RegisterFile, read: Read, to_uniform: Class) -> Class {
    match reader {
        ToUniform if file == General => to_uniform,
        PairMove if read == Read::Data => Alu,
        _ => reader,
    }
}

/// The low word of a wide multiplication comes no sooner than the high one.
pub fn latency(writer: Class, file: RegisterFile, reader: Class, read: Read) -> u8 {
    let hopper = gaps::read_after_write(writer, file, 1, reader, read);
    match (file, writer, reader, read) {
        _ if !is_timed(writer) => 1,
        (General, RareAlu, Alu, _) => 4,
        (UniformPredicate, UniformVote, Alu, Read::Data) => 1,
        (UniformPredicate, UniformVote, UniformAlu, Read::Data) => 2,
        (UniformPredicate, UniformVote, ..) => hopper.min(5),
        _ => hopper,
    }
}

pub fn rewrite_latency(
    first: Class,
    file: RegisterFile,
    word: u8,
    second: Class,
    is_guarded: bool,
) -> u8 {
    let hopper = gaps::write_after_write(first, file, word, second, is_guarded);
    match (first, second) {
        _ if !is_timed(first) => 1,
        (UniformMove, UniformMove) if is_guarded => hopper.min(3),
        (UniformMove, UniformAlu | UniformMove) => hopper.min(2),
        _ => hopper,
    }
}

pub fn write_after_read(reader: Class, file: RegisterFile, writer: Class) -> u8 {
    match (reader, file) {
        (RareAlu, Predicate) => 1,
        _ => gaps::write_after_read(reader, file, writer),
    }
}

pub fn observed_gap(pair: &Pair) -> Option<u8> {
    let reads_one_word = pair.earlier.opcode == Opcode::CS2R && pair.has(Modifier::_32);
    (pair.kind() == (General, Dependence::ReadAfterWrite, PairMove, Alu) && reads_one_word)
        .then_some(4)
}
