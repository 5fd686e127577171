//! The timing of each generation: that of Hopper, but for the differences that are listed here.

use super::{
    Class::{self, *},
    Pipe, Read, gaps, margins,
};
use crate::{
    Generation::{self, *},
    RegisterFile,
};

impl Generation {
    /// Whether stalls must cover the class's results.
    pub fn is_timed(self, class: Class) -> bool {
        match class {
            ToUniform => self == Sm90,
            MatrixDouble => self < Sm90,
            _ => class.has_fixed_latency(),
        }
    }

    /// Whether scoreboards must. Some classes need both: one binary runs on chips that have the
    /// unit in each partition, and on those that share one among all.
    pub fn is_scoreboarded(self, class: Class) -> bool {
        match class {
            Double | ToUniform => self < Sm90,
            MatrixTiny | MatrixSmall | MatrixLarge => self == Sm75,
            _ => class.is_scoreboarded(),
        }
    }

    /// Whether the class reads its sources in `file` some time after it issues.
    pub fn reads_late(self, class: Class, file: RegisterFile) -> bool {
        match file {
            RegisterFile::General => self.is_scoreboarded(class),
            _ => class.reads_late(file),
        }
    }

    /// The least gap from an instruction of class `first` to any later one of class `next`.
    pub fn min_gap(self, first: Class, next: Class) -> u8 {
        match first {
            // The table cannot tell the branches that need their stall from those that do not.
            Branch | BarrierMove if self < Sm90 => 1,
            BlockBarrier | Fence if self == Sm75 => first.min_gap_to(next).min(5),
            BlockBarrier if self < Sm90 => 1,
            _ => first.min_gap_to(next),
        }
    }

    /// The stall that is enough whatever comes next.
    pub fn min_stall(self, class: Class) -> u8 {
        if class == CacheControl && self < Sm90 { 5 } else { class.min_stall() }
    }

    /// The gap to leave from a write of word number `word` of a result to a read of it.
    pub fn read_after_write(
        self,
        writer: Class,
        file: RegisterFile,
        word: u8,
        reader: Class,
        read: Read,
    ) -> u8 {
        let latency = self.latency(writer, file, word, reader, read);
        if self == Sm90 {
            latency
        } else {
            latency.max(margins::of(self, file, writer, reader, read))
        }
    }

    /// The part of [`Self::read_after_write`] that is believed to be needed.
    pub fn latency(
        self,
        writer: Class,
        file: RegisterFile,
        word: u8,
        reader: Class,
        read: Read,
    ) -> u8 {
        if self == Sm90 {
            return gaps::read_after_write(writer, file, word, reader, read);
        }
        // The low word of a wide product comes no sooner than the high one.
        let reader = match reader {
            ToUniform if file == RegisterFile::General && self == Sm75 => Shared,
            ToUniform if file == RegisterFile::General => Reduce,
            PairMove if read == Read::Data => Alu,
            _ => reader,
        };
        let hopper = gaps::read_after_write(writer, file, 1, reader, read);
        match (file, writer) {
            _ if !self.is_timed(writer) => 1,
            (RegisterFile::General, RareAlu) if reader == Alu => 4,
            (RegisterFile::General, RareAlu) if reader == Global && self == Sm80 => 5,
            (RegisterFile::UniformPredicate, UniformVote) => match (reader, read) {
                (Alu, Read::Data) => 1,
                (UniformAlu, Read::Data) => 2,
                _ => hopper.min(5),
            },
            (RegisterFile::General, _) if self == Sm75 => turing_result(writer, reader, hopper),
            (RegisterFile::Predicate, _) if self == Sm75 => {
                turing_predicate(writer, reader, hopper)
            }
            (RegisterFile::General, Double) if reader == Double => 6,
            (RegisterFile::General, MatrixDouble) => match reader {
                Double => 27,
                Branch | Reduce => 23,
                Global | BlockBarrier => 24,
                _ if reader.pipe() == Pipe::Tensor => 26,
                _ => 25,
            },
            _ => hopper,
        }
    }

    /// The gap to leave so that a write does not land after a second one.
    pub fn write_after_write(
        self,
        first: Class,
        file: RegisterFile,
        word: u8,
        second: Class,
        is_guarded: bool,
    ) -> u8 {
        let needed = self.rewrite_latency(first, file, word, second, is_guarded);
        if self == Sm90 || self > Sm75 && margins::is_known_to_rewrite_early(file, first, second) {
            return needed;
        }
        needed.max(self.latency(first, file, word, second, Read::Data))
    }

    /// The part of [`Self::write_after_write`] that is believed to be needed.
    pub fn rewrite_latency(
        self,
        first: Class,
        file: RegisterFile,
        word: u8,
        second: Class,
        is_guarded: bool,
    ) -> u8 {
        let hopper = gaps::write_after_write(first, file, word, second, is_guarded);
        let until_read = || self.latency(first, file, word, second, Read::Data);
        match first {
            _ if self == Sm90 => hopper,
            _ if !self.is_timed(first) => 1,
            MatrixDouble => until_read(),
            // Turing keeps no order among its pipes' results: ptxas waits as if it read the first.
            Alu | Float | Multiply if self == Sm75 && file == RegisterFile::General => until_read(),

            MatrixTiny | MatrixSmall
                if self == Sm75 && second.has_fixed_latency() && !is_guarded =>
            {
                until_read() - 4
            }
            MatrixTiny | MatrixSmall | Double | Half | HalfCompare | HalfToFloat
                if self == Sm75 =>
            {
                until_read()
            }
            UniformMove if matches!(second, UniformAlu | UniformMove) => {
                hopper.min(2 + u8::from(is_guarded && second == first))
            }
            Multiply if second == Float && self > Sm80 => 1,
            Double if second == Double => {
                if is_guarded {
                    6
                } else {
                    4
                }
            }
            _ => hopper,
        }
    }

    /// The gap that keeps a write from landing before the old value has been read.
    pub fn write_after_read(self, reader: Class, file: RegisterFile, writer: Class) -> u8 {
        match (reader, file) {
            (RareAlu, RegisterFile::Predicate) if self < Sm90 => 1,
            (MatrixSmall, RegisterFile::General) if self == Sm75 && writer == Multiply => 5,
            _ => gaps::write_after_read(reader, file, writer),
        }
    }
}

fn turing_result(writer: Class, reader: Class, hopper: u8) -> u8 {
    match (writer, reader) {
        (MatrixTiny, Double) => 12,
        (MatrixTiny, _) => 10,
        (MatrixSmall, Double) => 16,
        (MatrixSmall, _) => 14,
        (Double, Double) => 8,
        (Double, _) => 9,
        (Half | HalfCompare | HalfToFloat, Half | HalfCompare | HalfToFloat) => 6,
        (Half | HalfCompare | HalfToFloat | RareAlu, _) => 8,
        (_, Alu | RareAlu | Vote | Float | Multiply | MultiplyWide | MultiplyHigh) => hopper,
        (_, Half | HalfCompare | HalfToFloat | Double | MatrixSmall) => 6,
        (_, Transcendental | Constant | Texture | Reduce | Branch) => 6,
        _ => 8,
    }
}

fn turing_predicate(writer: Class, reader: Class, hopper: u8) -> u8 {
    let is_read_at_issue = hopper >= 13;
    match writer {
        Double if is_read_at_issue => 15,
        Double => 9 - u8::from(reader == Double),
        HalfCompare if is_read_at_issue => 14,
        HalfCompare if reader == HalfCompare => 6,
        HalfCompare => 8,
        _ if is_read_at_issue => 12,
        _ => hopper,
    }
}
