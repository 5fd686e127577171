//! Gaps below the table's that ptxas leaves in real programs.

use crate::{
    Modifier,
    Opcode::{HFMA2, P2R},
    RegisterFile::*,
    timing::{Class::*, Dependence::*, Pair, Read},
};

/// Those that Ampere, Ada and Hopper have in common.
pub fn observed_since_ampere(pair: &Pair) -> Option<u8> {
    let (is_guarded, is_dense) = (!pair.earlier.guard.is_null(), !pair.has(Modifier::SP));
    Some(match pair.kind() {
        (General, WriteAfterRead, MatrixSmall, Alu | Float | Multiply | MultiplyWide | Half)
            if is_dense =>
        {
            1
        }
        (General, WriteAfterRead, MatrixSmall, MatrixSmall) if is_dense => 4,
        (Predicate, WriteAfterRead, Alu | RareAlu | Vote, Shared | Transcendental) => 1,
        (Predicate, WriteAfterWrite, Double, Alu) => 6,
        (General, WriteAfterWrite, Alu | Multiply | PairMove, Double) => 1,
        (General, WriteAfterWrite, PairMove, HalfToFloat) if !is_guarded => 1,
        (General, WriteAfterWrite, Double, HalfToFloat)
            if pair.earlier.opcode == HFMA2 && !is_guarded =>
        {
            5
        }
        _ => return None,
    })
}

pub fn observed_on_hopper(pair: &Pair) -> Option<u8> {
    let (opcode, is_guarded) = (pair.earlier.opcode, !pair.earlier.guard.is_null());
    Some(match pair.kind() {
        (General, ReadAfterWrite, RareAlu, Alu) if opcode == P2R => 4,
        (General, ReadAfterWrite, RareAlu, Multiply | Global) if opcode == P2R => 5,
        (General, WriteAfterWrite, Double, PairMove) if !is_guarded => 4,
        (General, ReadAfterWrite, MultiplyWide, MultiplyWide) if pair.word == 0 => 4,
        (General, WriteAfterWrite, Float, Float | Alu) => 1,
        (General, WriteAfterWrite, MultiplyWide, Alu) if pair.word == 0 => 1,
        (Uniform, ReadAfterWrite, ToUniform, Branch | UniformTransaction) => 13,
        (Uniform, WriteAfterWrite, ToUniform, UniformAlu) => 9,
        (Uniform, WriteAfterWrite, ToUniform, UniformMove) => 11,
        (Uniform, WriteAfterWrite, UniformMove, UniformAlu) => 1 + u8::from(is_guarded),
        (Uniform, WriteAfterWrite, UniformMove, UniformMove) => 1,
        (Uniform, WriteAfterRead, UniformAlu, Special) => 1,
        (UniformPredicate, WriteAfterWrite, UniformVote, UniformAlu) if !is_guarded => 1,
        (UniformPredicate, ReadAfterWrite, UniformVote, reader) => match (reader, pair.read) {
            (Alu | UniformAlu, Some(Read::Data)) => 1,
            (UniformMove | Bulk, Some(Read::Guard)) => 5,
            _ => return None,
        },
        _ => return None,
    })
}
