//! Gaps below the timing table's that ptxas leaves in real programs.
//!
//! The table comes from small probes, which never bring these pairs so close. The checker accepts
//! them. The scheduler keeps to the table, since each is known for a few opcodes and not for a class.

use warpsmith_isa::{
    Generation::{Sm75, Sm80, Sm90},
    Modifier,
    Opcode::{CS2R, HFMA2, LDL, P2R, STL},
    RegisterFile::*,
    timing::{Class::*, Read},
};

use super::{
    Access,
    Dependence::{self, *},
    Role, Step,
};

/// The least gap that was seen from `earlier`, at word number `word` of its operand, to `later`'s
/// `access`, if that is less than the table's.
pub fn least_gap(
    dependence: Dependence,
    earlier: &Step,
    word: u8,
    later: &Step,
    access: Access,
) -> Option<u8> {
    let (opcode, machine) = (earlier.instruction.opcode, later.instruction.generation);
    let is_guarded = !earlier.instruction.guard.is_null();
    let has = |modifier| earlier.instruction.modifiers.contains(modifier);
    let pair = (access.registers.file, dependence, earlier.class, later.class);
    Some(match pair {
        (General, WriteAfterRead, MatrixTiny, Alu | Multiply) if machine == Sm75 => 2,
        (General, WriteAfterRead, MatrixSmall, Alu) if machine == Sm75 => 5,
        (General, WriteAfterRead, MatrixTiny, MatrixTiny) if machine == Sm75 => 4,
        (General, ReadAfterWrite, PairMove, Alu)
            if opcode == CS2R && has(Modifier::_32) && machine < Sm90 =>
        {
            4
        }
        _ if machine == Sm75 => return None,

        (General, WriteAfterRead, MatrixSmall, Alu | Float | Multiply | MultiplyWide | Half)
            if !has(Modifier::SP) =>
        {
            1
        }
        (General, WriteAfterRead, MatrixSmall, MatrixSmall) if !has(Modifier::SP) => 4,
        (General, ReadAfterWrite | WriteAfterWrite, MatrixDouble, MatrixDouble)
            if machine < Sm90 =>
        {
            18
        }
        (Predicate, WriteAfterRead, Alu | RareAlu | Vote, Shared | Transcendental) => 1,
        (Predicate, WriteAfterWrite, Double, Alu) => 6,
        (General, WriteAfterWrite, Alu | Multiply | PairMove, Double) => 1,
        (General, WriteAfterWrite, PairMove, HalfToFloat) if !is_guarded => 1,
        (General, WriteAfterWrite, Double, HalfToFloat) if opcode == HFMA2 && !is_guarded => 5,
        (
            General,
            WriteAfterWrite,
            Double,
            Alu | PairMove | Multiply | MultiplyWide | MultiplyHigh,
        ) if machine < Sm90 => 8,
        (General, ReadAfterWrite, RareAlu, Global) if opcode == P2R => 5 + u8::from(machine < Sm90),
        (Uniform, WriteAfterRead, UniformAlu, Special) if machine == Sm80 => 2,
        _ if machine < Sm90 => return None,

        (General, ReadAfterWrite, RareAlu, Alu) if opcode == P2R => 4,
        (General, ReadAfterWrite, RareAlu, Multiply) if opcode == P2R => 5,
        (General, WriteAfterWrite, Double, PairMove) if !is_guarded => 4,
        (General, ReadAfterWrite, MultiplyWide, MultiplyWide) if word == 0 => 4,
        (General, WriteAfterWrite, Float, Float | Alu) => 1,
        (General, WriteAfterWrite, MultiplyWide, Alu) if word == 0 => 1,
        (Uniform, ReadAfterWrite, ToUniform, Branch | UniformTransaction) => 13,
        (Uniform, WriteAfterWrite, ToUniform, UniformAlu) => 9,
        (Uniform, WriteAfterWrite, ToUniform, UniformMove) => 11,
        (Uniform, WriteAfterWrite, UniformMove, UniformAlu) => 1 + u8::from(is_guarded),
        (Uniform, WriteAfterWrite, UniformMove, UniformMove) => 1,
        (Uniform, WriteAfterRead, UniformAlu, Special) => 1,
        (UniformPredicate, WriteAfterWrite, UniformVote, UniformAlu) if !is_guarded => 1,
        (UniformPredicate, ReadAfterWrite, UniformVote, reader) => match (reader, access.role) {
            (Alu | UniformAlu, Role::Read(Read::Data)) => 1,
            (UniformMove | Bulk, Role::Read(Read::Guard)) => 5,
            _ => return None,
        },
        _ => return None,
    })
}

/// Whether `later` may follow at once, although the stall of `earlier` holds back others of its class.
pub fn may_follow_at_once(earlier: &Step, later: &Step) -> bool {
    match earlier.class {
        BlockBarrier => later.class == ScoreboardWait,
        // No other thread writes local memory, so it has no stale lines to drop.
        CacheControl => matches!(later.instruction.opcode, LDL | STL),
        _ => false,
    }
}
