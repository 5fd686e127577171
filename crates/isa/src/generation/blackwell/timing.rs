//! The timing of Blackwell: that of Hopper, but for what is listed here.

use super::least;
use crate::{
    Modifier::{F64, FROM_F64, FROM_S64, FROM_U64, S64, U64},
    Modifiers, Opcode,
    RegisterFile::{self, *},
    generation::hopper::{gaps, timing::Hopper},
    timing::{
        Class::{self, *},
        Dependence, Pair, Read, Timing,
    },
};

/// The chips differ in their units for matrices and doubles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chip {
    Sm100,
    Sm103,
    Sm120,
}

/// The class of Hopper that behaves most like this one.
fn on_hopper(class: Class) -> Class {
    match class {
        WideAlu => Alu,
        FloatPair => Float,
        UniformFloat | UniformCounter => UniformAlu,
        UniformReduce => ToUniform,
        UniformConstant => Constant,
        TensorMemory => Transcendental,
        TensorAsync | TensorAllocation | UniformRequest => Bulk,
        _ => class,
    }
}

impl Chip {
    /// The gap from an `mma` to most readers of its sum, whatever its shape.
    fn product_latency(self, class: Class) -> u8 {
        match (self, class) {
            (Self::Sm120, MatrixTiny) => 26,
            (Self::Sm120, _) => 28,
            _ => 19,
        }
    }

    /// What the gap would be if ptxas's samples had no chance in them.
    pub fn regular_latency(
        self,
        writer: Class,
        file: RegisterFile,
        word: u8,
        reader: Class,
        read: Read,
    ) -> u8 {
        let hopper = gaps::read_after_write(on_hopper(writer), file, word, on_hopper(reader), read);
        match (file, writer, reader) {
            _ if !self.is_timed(writer) => 1,
            (General, ..) if writer.is_warp_mma() => {
                let later = match reader {
                    MatrixDouble => 5,
                    Double => 4,
                    _ => reader.is_warp_mma().into(),
                };
                self.product_latency(writer) + later
            }
            (General, WideAlu, WideAlu) => hopper,
            (General | Predicate, WideAlu, _) => hopper + 1,
            (General | Predicate, _, WideAlu) if read != Read::Guard => hopper.max(5),
            (Uniform, ToUniform | UniformReduce, UniformConstant) => 14,
            (Uniform, ToUniform | UniformReduce, Branch) => 13,
            _ => hopper,
        }
    }

    /// The regular latency, and the least gap that was seen.
    fn latencies(
        self,
        writer: Class,
        file: RegisterFile,
        word: u8,
        reader: Class,
        read: Read,
    ) -> [u8; 2] {
        let regular = self.regular_latency(writer, file, word, reader, read);
        [regular, least::seen(self, file, writer, reader, read).unwrap_or(regular)]
    }
}

impl Timing for Chip {
    fn class(&self, opcode: Opcode, modifiers: Modifiers) -> Class {
        match (self, opcode) {
            (Self::Sm103, Opcode::IMMA) => MatrixDouble,
            (Self::Sm120, Opcode::IMMA) => MatrixTiny,
            _ => Class::of(opcode, modifiers),
        }
    }

    fn is_timed(&self, class: Class) -> bool {
        class.has_fixed_latency() && !self.is_scoreboarded(class)
    }

    fn is_scoreboarded(&self, class: Class) -> bool {
        class.has_variable_latency() || class == Double && *self != Self::Sm100
    }

    fn min_stall(&self, class: Class) -> u8 {
        match class {
            UniformRequest => 6,
            WideAlu => 2,
            _ => Hopper.min_stall(class),
        }
    }

    fn min_gap(&self, first: Class, next: Class) -> u8 {
        Hopper.min_gap(first, on_hopper(next))
    }

    fn occupancy(&self, opcode: Opcode, modifiers: Modifiers) -> Option<u16> {
        let has_64_bits = || {
            modifiers
                .iter()
                .any(|it| matches!(it, F64 | U64 | S64 | FROM_F64 | FROM_U64 | FROM_S64))
        };
        let is_slow = *self != Self::Sm100;
        match (opcode, self.class(opcode, modifiers)) {
            (Opcode::DMMA, _) => Some(if is_slow { 584 } else { 16 }),
            (_, Double | MatrixDouble) => Some(if is_slow { 64 } else { 2 }),
            (Opcode::F2F | Opcode::F2I | Opcode::I2F | Opcode::FRND, _)
                if is_slow && has_64_bits() =>
            {
                Some(64)
            }
            (_, class) => class.is_warp_mma().then_some(if *self == Self::Sm120 { 16 } else { 8 }),
        }
    }

    fn latency(
        &self,
        writer: Class,
        file: RegisterFile,
        word: u8,
        reader: Class,
        read: Read,
    ) -> u8 {
        let [regular, seen] = self.latencies(writer, file, word, reader, read);
        regular.min(seen)
    }

    fn read_after_write(
        &self,
        writer: Class,
        file: RegisterFile,
        word: u8,
        reader: Class,
        read: Read,
    ) -> u8 {
        let [regular, seen] = self.latencies(writer, file, word, reader, read);
        regular.max(seen)
    }

    fn rewrite_latency(
        &self,
        first: Class,
        file: RegisterFile,
        word: u8,
        second: Class,
        is_guarded: bool,
    ) -> u8 {
        let hopper =
            gaps::write_after_write(on_hopper(first), file, word, on_hopper(second), is_guarded);
        match (file, first) {
            _ if !self.is_timed(first) => 1,
            (General, _) if first.is_warp_mma() => self.product_latency(first) - 5,
            (General, _) if first != Double && self.is_timed(second) => 1,
            (Uniform, ToUniform) => hopper.min(9),
            (Uniform | UniformPredicate, _) if on_hopper(second) == on_hopper(first) => 1,
            (Uniform | UniformPredicate, UniformMove | UniformVote) if self.is_timed(second) => 1,
            (Predicate, Alu) if second == Alu => 1,
            _ => hopper,
        }
    }

    /// ptxas seldom has cause to put two writes close, so the second waits as a read would.
    fn write_after_write(
        &self,
        first: Class,
        file: RegisterFile,
        word: u8,
        second: Class,
        is_guarded: bool,
    ) -> u8 {
        let hopper =
            gaps::write_after_write(on_hopper(first), file, word, on_hopper(second), is_guarded);
        match (file, first, second) {
            _ if !self.is_timed(first) => 1,
            (General, Alu | Float | Multiply | PairMove, Alu | Float | Multiply | PairMove) => 2,
            _ => hopper.max(self.regular_latency(first, file, word, second, Read::Data)),
        }
    }

    fn write_after_read(&self, reader: Class, file: RegisterFile, writer: Class) -> u8 {
        let hopper = gaps::write_after_read(on_hopper(reader), file, on_hopper(writer));
        match (file, self) {
            _ if !self.is_timed(reader) => 1,
            (General, Self::Sm120) if reader.is_warp_mma() && hopper > 1 => 8,
            (General, _) if reader.is_warp_mma() => 1,
            (Uniform, _) if matches!(writer, UniformConstant | Special) => 1,
            (Predicate, _) if matches!(writer, Shared | Transaction) => 1,
            (Uniform | UniformPredicate, Self::Sm120) if on_hopper(writer) == UniformAlu => 1,
            _ => hopper,
        }
    }

    fn observed_gap(&self, pair: &Pair) -> Option<u8> {
        match pair.kind() {
            (Predicate, Dependence::ReadAfterWrite, HalfCompare, RareAlu)
                if *self != Self::Sm100 =>
            {
                Some(4)
            }
            _ => Hopper.observed_gap(pair),
        }
    }
}
