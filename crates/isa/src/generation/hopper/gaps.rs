//! The least gaps between two instructions that touch one register.
//!
//! The first instruction is always one that is not covered by a scoreboard: where it is, the gap
//! is 1 and the wait does the rest. A pair that ptxas never emits has a cautious figure.

use crate::{
    RegisterFile,
    timing::{
        Class::{self, *},
        Read,
    },
};

/// The gap from a write of word number `word` of a result to a read of it.
pub fn read_after_write(
    writer: Class,
    file: RegisterFile,
    word: u8,
    reader: Class,
    read: Read,
) -> u8 {
    if !writer.has_fixed_latency() {
        return 1;
    }
    match file {
        RegisterFile::General => general_result(writer, word, reader, read),
        RegisterFile::Predicate => predicate_result(writer, reader, read),
        RegisterFile::Uniform => uniform_result(writer, reader, read),
        RegisterFile::UniformPredicate => uniform_predicate_result(writer, reader, read),
        // The hardware interlocks convergence barriers.
        RegisterFile::Barrier => 1,
    }
}

fn general_result(writer: Class, word: u8, reader: Class, read: Read) -> u8 {
    // ALU, FMA and FP16 units forward to themselves in one cycle less than to each other.
    #[rustfmt::skip]
    let [alu, fma, factor, addend_high, half, double, matrix, early, memory] = match (writer, word) {
        (Alu | Vote, _)                  => [ 4,  5,  5,  3,  5,  6,  7,  4,  5],
        (Float | Multiply, _)            => [ 5,  4,  4,  2,  5,  6,  7,  4,  5],
        (MultiplyWide, 0)                => [ 3,  4,  6,  4,  5,  6,  7,  4,  5],
        (MultiplyWide | MultiplyHigh, _) => [ 5,  4,  6,  4,  5,  6,  7,  4,  5],
        (Half | HalfCompare, _) if writer == reader => return 4,
        (Half | HalfCompare | HalfToFloat, _)
                                         => [ 5,  5,  5,  5,  5,  6,  7,  4,  5],
        (PairMove, _)                    => [ 6,  6,  6,  6,  6,  6,  7,  4,  5],
        (Double, _)                      => [10, 10, 10,  8, 10,  8, 11,  6,  7],
        (MatrixTiny, _)                  => [13, 13, 13, 13, 13, 15, 14, 11, 12],
        (MatrixSmall, _)                 => [16, 16, 16, 16, 16, 18, 16, 14, 15],
        (MatrixLarge, _)                 => [24, 24, 24, 24, 24, 26, 24, 22, 23],
        _                                => [ 8,  8,  8,  8,  8,  8,  9,  8,  8],
    };
    match (reader, read) {
        (Alu | RareAlu | Vote | ToUniform, _) => alu,
        (MultiplyWide | MultiplyHigh, Read::AddendHigh) => addend_high,
        (MultiplyWide | MultiplyHigh, Read::AddendLow) | (Float | Multiply, _) => fma,
        (MultiplyWide | MultiplyHigh, _) => factor,
        (Half | HalfCompare | HalfToFloat, _) => half,
        (Double, _) => double,
        (MatrixTiny | MatrixSmall | MatrixLarge | MatrixDouble | MatrixAsync, _) => matrix,
        (Branch, _) if writer == RareAlu => 7,
        (Transcendental | Constant | Texture | Transaction, _) if writer == PairMove => alu,
        (Transcendental | Constant | Texture | Reduce | Transaction | Branch, _) => early,
        _ => memory,
    }
}

fn predicate_result(writer: Class, reader: Class, read: Read) -> u8 {
    let at_issue = if writer == Double { 14 } else { 13 };
    let is_fma = |class| matches!(class, Multiply | MultiplyWide | MultiplyHigh);
    let is_alu = matches!(reader, Alu | RareAlu);
    match writer {
        _ if read == Read::Guard => at_issue,
        Double if is_alu || reader == Double => 6,
        HalfCompare if reader == HalfCompare => 5,
        _ if !is_alu && !is_fma(reader) => at_issue,
        Alu | Vote if is_alu => 4,
        _ if is_fma(writer) && is_fma(reader) => 4,
        Double | ToUniform => 8,
        _ => 5,
    }
}

fn uniform_result(writer: Class, reader: Class, read: Read) -> u8 {
    #[rustfmt::skip]
    let [uniform, vector, uniform_move, memory, branch, index] = match writer {
        // The ALU instruction with a uniform result is `ELECT`.
        UniformMove | UniformVote | Alu => [ 2,  2,  2,  2,  3,  5],
        UniformAlu                      => [ 4,  6,  7,  9, 10, 12],
        _                               => [13, 13, 13, 13, 15, 15],
    };
    match (reader, read) {
        (Constant | UniformTransaction, _) => index,
        (_, Read::Address) if reader.has_fixed_latency() => index,
        (UniformAlu, _) => uniform,
        (UniformMove, _) => uniform_move,
        (Branch, _) => branch,
        (Texture, _) if writer == UniformAlu => branch,
        _ if reader.has_fixed_latency() => vector,
        _ => memory,
    }
}

fn uniform_predicate_result(writer: Class, reader: Class, read: Read) -> u8 {
    match (writer, reader, read) {
        (UniformVote, UniformAlu | Special | MatrixAsync, _) | (UniformVote, Alu, Read::Data) => 5,
        (UniformVote, _, _) => 6,
        (UniformAlu, UniformAlu, Read::Data) => 4,
        (UniformAlu, Alu, Read::Data) => 6,
        (UniformAlu, UniformAlu | UniformMove, Read::Guard) => 11,
        (_, MatrixAsync, _) => 13,
        _ => 12,
    }
}

/// The gap that keeps a write of word number `word` of a result from landing after a second write.
/// `is_guarded` is whether the first has a guard; `true` is always safe.
pub fn write_after_write(
    first: Class,
    file: RegisterFile,
    word: u8,
    second: Class,
    is_guarded: bool,
) -> u8 {
    if !first.has_fixed_latency() {
        return 1;
    }
    match file {
        RegisterFile::General => general_overwrite(first, word, second, is_guarded),
        RegisterFile::Predicate => match (first, second) {
            _ if !second.has_fixed_latency() => 12 + u8::from(first == Double),
            (Double, _) if second != Double && is_guarded => 10,
            (Double, _) => 6,
            (ToUniform, _) if second != ToUniform => 8,
            _ => 2,
        },
        RegisterFile::Uniform | RegisterFile::UniformPredicate => match (first, second) {
            (UniformAlu, UniformAlu | ToUniform) | (ToUniform, ToUniform) => 2,
            (UniformAlu, UniformMove | UniformVote | Alu) => 7,
            (UniformAlu, _) => 9,
            (ToUniform, _) => 13,
            (_, ToUniform) => 1,
            (_, UniformAlu) if !is_guarded => 2,
            _ if second.has_fixed_latency() && !is_guarded => 3,
            _ => 4,
        },
        RegisterFile::Barrier => 1,
    }
}

fn general_overwrite(first: Class, word: u8, second: Class, is_guarded: bool) -> u8 {
    let to_alu = general_result(first, word, Alu, Read::Data);
    match first {
        MatrixTiny | MatrixSmall | MatrixLarge => match second {
            _ if is_guarded || !second.has_fixed_latency() => (to_alu - 1).max(13),
            _ => to_alu - 4,
        },
        Double => match second {
            Double if !is_guarded => 2,
            Double => 8,
            _ if !second.has_fixed_latency() => 10,
            _ if is_guarded => 9,
            _ => 6,
        },
        _ if !second.has_fixed_latency() => 6,
        Alu | RareAlu | Vote | Float | Multiply if !is_guarded => 1,
        MultiplyWide if word == 0 && !is_guarded => 1,
        _ if !is_guarded => 2,
        _ => match (first, second) {
            (Alu, Multiply) | (Multiply, Alu) => 1,
            (Half | HalfCompare | HalfToFloat | MultiplyWide, _) => 4,
            (_, Half | HalfCompare | HalfToFloat) => 4,
            _ => 2,
        },
    }
}

/// The gap that keeps a write from landing before an earlier instruction has read the old value.
/// A guard is read at issue and needs none.
pub fn write_after_read(reader: Class, file: RegisterFile, writer: Class) -> u8 {
    let is_matrix = |class| matches!(class, MatrixTiny | MatrixSmall | MatrixLarge);
    match file {
        _ if !reader.has_fixed_latency() => 1,
        RegisterFile::General if is_matrix(reader) => match writer {
            _ if writer.has_variable_latency() && writer != MatrixDouble => 1,
            _ if is_matrix(writer) => 6,
            _ => 7,
        },
        RegisterFile::General if reader == Double => 1,
        RegisterFile::General if is_matrix(writer) || !writer.has_fixed_latency() => 2,
        RegisterFile::Uniform if reader == UniformAlu => match writer {
            ToUniform => 1,
            UniformAlu => 2,
            _ => 3,
        },
        RegisterFile::UniformPredicate if reader == UniformAlu => 2,
        RegisterFile::Predicate if !writer.has_fixed_latency() => 2,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;
    use crate::timing::LONGEST_GAP;
    use RegisterFile::*;

    #[test]
    fn every_gap_is_within_the_stated_bound_and_data_is_safe_for_an_addend() {
        for &first in Class::VARIANTS {
            for &second in Class::VARIANTS {
                for file in [General, Uniform, Predicate, UniformPredicate, Barrier] {
                    for word in 0..2 {
                        let gap = |read| read_after_write(first, file, word, second, read);
                        let overwrite =
                            |guarded| write_after_write(first, file, word, second, guarded);
                        let mut gaps: Vec<_> =
                            Read::VARIANTS.iter().map(|&read| gap(read)).collect();
                        gaps.extend([overwrite(true), write_after_read(first, file, second)]);
                        assert!(gaps.iter().all(|gap| (1..=LONGEST_GAP).contains(gap)));
                        assert!(overwrite(false) <= overwrite(true));
                        if file == General {
                            assert!(
                                gap(Read::AddendLow).max(gap(Read::AddendHigh)) <= gap(Read::Data)
                            );
                        }
                    }
                }
            }
        }
    }
}
