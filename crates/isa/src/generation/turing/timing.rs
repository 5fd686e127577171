//! The gaps that code for Turing must leave.

use crate::{
    RegisterFile::{self, *},
    generation::{
        before_hopper::{
            margins::{self, Chip},
            timing as shared,
        },
        hopper::timing::Hopper,
    },
    timing::{
        Class::{self, *},
        Dependence::*,
        Pair, Read, Timing,
    },
};

pub struct Turing;

impl Timing for Turing {
    fn is_timed(&self, class: Class) -> bool {
        shared::is_timed(class)
    }

    fn is_scoreboarded(&self, class: Class) -> bool {
        class.is_warp_mma() || shared::is_scoreboarded(class)
    }

    fn min_stall(&self, class: Class) -> u8 {
        shared::min_stall(class)
    }

    fn min_gap(&self, first: Class, next: Class) -> u8 {
        match first {
            BlockBarrier | Fence => Hopper.min_gap(first, next).min(5),
            _ => shared::min_gap(first, next),
        }
    }

    fn latency(
        &self,
        writer: Class,
        file: RegisterFile,
        _word: u8,
        reader: Class,
        read: Read,
    ) -> u8 {
        let reader = shared::reads_like(reader, file, read, Shared);
        let usual = shared::latency(writer, file, reader, read);
        match file {
            _ if !self.is_timed(writer) => usual,
            General => general_result(writer, reader, usual),
            Predicate => predicate_result(writer, reader, usual),
            _ => usual,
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
        self.latency(writer, file, word, reader, read).max(margins::of(
            Chip::Sm75,
            file,
            writer,
            reader,
            read,
        ))
    }

    fn rewrite_latency(
        &self,
        first: Class,
        file: RegisterFile,
        word: u8,
        second: Class,
        is_guarded: bool,
    ) -> u8 {
        let until_read = || self.latency(first, file, word, second, Read::Data);
        match first {
            // Turing keeps no order among its pipes' results: ptxas waits as if it read the first.
            Alu | Float | Multiply if file == General => until_read(),
            MatrixTiny | MatrixSmall if second.has_fixed_latency() && !is_guarded => {
                until_read() - 4
            }
            MatrixTiny | MatrixSmall | MatrixDouble | Double | Half | HalfCompare | HalfToFloat => {
                until_read()
            }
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
        needed.max(self.latency(first, file, word, second, Read::Data))
    }

    fn write_after_read(&self, reader: Class, file: RegisterFile, writer: Class) -> u8 {
        match (reader, file, writer) {
            (MatrixSmall, General, Multiply) => 5,
            _ => shared::write_after_read(reader, file, writer),
        }
    }

    fn observed_gap(&self, pair: &Pair) -> Option<u8> {
        match pair.kind() {
            (General, WriteAfterRead, MatrixTiny, Alu | Multiply | MultiplyWide) => Some(2),
            (General, WriteAfterRead, MatrixSmall, Alu | MultiplyWide) => Some(5),
            (General, WriteAfterRead, MatrixTiny, MatrixTiny) => Some(4),
            _ => shared::observed_gap(pair),
        }
    }
}

fn general_result(writer: Class, reader: Class, usual: u8) -> u8 {
    match (writer, reader) {
        (MatrixTiny, Double) => 12,
        (MatrixTiny, _) => 10,
        (MatrixSmall, Double) => 16,
        (MatrixSmall, _) => 14,
        (Double, Double) => 8,
        (Double, _) => 9,
        (Half | HalfCompare | HalfToFloat, Half | HalfCompare | HalfToFloat) => 6,
        (RareAlu, Alu) => usual,
        (Half | HalfCompare | HalfToFloat | RareAlu, _) => 8,
        (_, Alu | RareAlu | Vote | Float | Multiply | MultiplyWide | MultiplyHigh) => usual,
        (_, Half | HalfCompare | HalfToFloat | Double | MatrixSmall) => 6,
        (_, Transcendental | Constant | Texture | Reduce | Branch) => 6,
        _ => 8,
    }
}

fn predicate_result(writer: Class, reader: Class, usual: u8) -> u8 {
    let is_read_at_issue = usual >= 13;
    match writer {
        Double if is_read_at_issue => 15,
        Double => 9 - u8::from(reader == Double),
        HalfCompare if is_read_at_issue => 14,
        HalfCompare if reader == HalfCompare => 6,
        HalfCompare => 8,
        _ if is_read_at_issue => 12,
        _ => usual,
    }
}
