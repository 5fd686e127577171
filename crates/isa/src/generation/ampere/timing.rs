//! The gaps that code for Ampere and Ada must leave.

use crate::{
    Opcode,
    RegisterFile::{self, *},
    generation::{
        before_hopper::{
            margins::{self, Chip},
            timing as shared,
        },
        hopper::observed_since_ampere,
    },
    timing::{
        Class::{self, *},
        Dependence::*,
        Pair, Pipe, Read, Timing,
    },
};

pub struct Ampere(pub Chip);

impl Timing for Ampere {
    fn is_timed(&self, class: Class) -> bool {
        shared::is_timed(class)
    }

    fn is_scoreboarded(&self, class: Class) -> bool {
        shared::is_scoreboarded(class)
    }

    fn min_stall(&self, class: Class) -> u8 {
        shared::min_stall(class)
    }

    fn min_gap(&self, first: Class, next: Class) -> u8 {
        shared::min_gap(first, next)
    }

    fn latency(
        &self,
        writer: Class,
        file: RegisterFile,
        _word: u8,
        reader: Class,
        read: Read,
    ) -> u8 {
        let reader = shared::reads_like(reader, file, read, Reduce);
        match (file, writer, reader) {
            (General, RareAlu, Global) if self.0 == Chip::Sm80 => 5,
            (General, Double, Double) => 6,
            (General, MatrixDouble, Double) => 27,
            (General, MatrixDouble, Branch | Reduce) => 23,
            (General, MatrixDouble, Global | BlockBarrier) => 24,
            (General, MatrixDouble, _) if reader.pipe() == Pipe::Tensor => 26,
            (General, MatrixDouble, _) => 25,
            _ => shared::latency(writer, file, reader, read),
        }
    }

    fn read_after_write(
        &self,
        writer: Class,
        file: RegisterFile,
        word: u8,
        reader: Class,
        read: Read,
    ) -> u8 {
        self.latency(writer, file, word, reader, read)
            .max(margins::of(self.0, file, writer, reader, read))
    }

    fn rewrite_latency(
        &self,
        first: Class,
        file: RegisterFile,
        word: u8,
        second: Class,
        is_guarded: bool,
    ) -> u8 {
        match (first, second) {
            (MatrixDouble, _) => self.latency(first, file, word, second, Read::Data),
            (Multiply, Float) if self.0 != Chip::Sm80 => 1,
            (Double, Double) if is_guarded => 6,
            (Double, Double) => 4,
            _ => shared::rewrite_latency(first, file, word, second, is_guarded),
        }
    }

    fn write_after_write(
        &self,
        first: Class,
        file: RegisterFile,
        word: u8,
        second: Class,
        is_guarded: bool,
    ) -> u8 {
        let needed = self.rewrite_latency(first, file, word, second, is_guarded);
        match is_known_to_rewrite_early(file, first, second) {
            true => needed,
            false => needed.max(self.latency(first, file, word, second, Read::Data)),
        }
    }

    fn write_after_read(&self, reader: Class, file: RegisterFile, writer: Class) -> u8 {
        shared::write_after_read(reader, file, writer)
    }

    fn observed_gap(&self, pair: &Pair) -> Option<u8> {
        match pair.kind() {
            (General, ReadAfterWrite | WriteAfterWrite, MatrixDouble, MatrixDouble) => Some(18),
            (
                General,
                WriteAfterWrite,
                Double,
                Alu | PairMove | Multiply | MultiplyWide | MultiplyHigh,
            ) => Some(8),
            (General, ReadAfterWrite, RareAlu, Global) if pair.earlier.opcode == Opcode::P2R => {
                Some(6)
            }
            (General, WriteAfterRead, MatrixTiny, Alu) => Some(1),
            (Uniform, WriteAfterRead, UniformAlu, Special) if self.0 == Chip::Sm80 => Some(2),
            _ => shared::observed_gap(pair).or_else(|| observed_since_ampere(pair)),
        }
    }
}

/// Whether ptxas was seen to overwrite a result sooner than it could read it.
fn is_known_to_rewrite_early(file: RegisterFile, first: Class, second: Class) -> bool {
    let is_plain = |class| matches!(class, Alu | PairMove | Float | Multiply);
    file == General && is_plain(first) && is_plain(second)
}
