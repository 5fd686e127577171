//! What a generation says about time: the gaps that code must leave, and estimates for schedulers.

use strum::EnumCount;

use super::Class;
use crate::{Instruction, Modifier, Modifiers, Opcode, RegisterFile};

/// What a register is read for. Some uses happen earlier in the pipeline than others.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
pub enum Read {
    /// An ordinary operand. It is also safe for the two words of an addend.
    Data,
    Guard,
    /// A part of an address, a descriptor, or the index of a constant.
    Address,
    /// The two words of the 64-bit addend of `IMAD.WIDE` and `IMAD.HI`.
    AddendLow,
    AddendHigh,
}

/// The order that two accesses to a register must keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Dependence {
    #[strum(to_string = "read before it has been written")]
    ReadAfterWrite,
    #[strum(to_string = "overwritten before an earlier write has landed")]
    WriteAfterWrite,
    #[strum(to_string = "overwritten before it has been read")]
    WriteAfterRead,
}

/// The gaps that code must leave. One that is too short gives a wrong result.
pub trait Timing: Sync {
    /// The class of an instruction, which is not the usual one where a chip has another unit for it.
    fn class(&self, opcode: Opcode, modifiers: Modifiers) -> Class {
        Class::of(opcode, modifiers)
    }

    /// The cycles for which an instruction keeps the unit for matrices and doubles, where code has
    /// to leave them before the next one that uses it.
    fn occupancy(&self, _opcode: Opcode, _modifiers: Modifiers) -> Option<u16> {
        None
    }

    /// Whether stalls must cover the class's results.
    fn is_timed(&self, class: Class) -> bool;

    /// Whether scoreboards must. Some classes need both: one binary runs on chips that have the
    /// unit in each partition, and on those that share one among all.
    fn is_scoreboarded(&self, class: Class) -> bool;

    /// The stall that is enough whatever comes next.
    fn min_stall(&self, class: Class) -> u8;

    /// The least gap from an instruction of class `first` to any later one of class `next`.
    fn min_gap(&self, first: Class, next: Class) -> u8;

    /// The gap that is believed to be needed from a write of word number `word` of a result to a
    /// read of it.
    fn latency(&self, writer: Class, file: RegisterFile, word: u8, reader: Class, read: Read)
    -> u8;

    /// The gap that is believed to keep a write from landing after a second one. `is_guarded` is
    /// whether the first has a guard; `true` is always safe.
    fn rewrite_latency(
        &self,
        first: Class,
        file: RegisterFile,
        word: u8,
        second: Class,
        is_guarded: bool,
    ) -> u8;

    /// The gap that keeps a write from landing before the old value has been read.
    fn write_after_read(&self, reader: Class, file: RegisterFile, writer: Class) -> u8;

    /// The gap to leave: [`Self::latency`], and any margin that no hardware has shown to be needless.
    fn read_after_write(
        &self,
        writer: Class,
        file: RegisterFile,
        word: u8,
        reader: Class,
        read: Read,
    ) -> u8 {
        self.latency(writer, file, word, reader, read)
    }

    /// The same for [`Self::rewrite_latency`].
    fn write_after_write(
        &self,
        first: Class,
        file: RegisterFile,
        word: u8,
        second: Class,
        is_guarded: bool,
    ) -> u8 {
        self.rewrite_latency(first, file, word, second, is_guarded)
    }

    /// Whether the class reads its sources in `file` some time after it issues.
    fn reads_late(&self, class: Class, file: RegisterFile) -> bool {
        match file {
            RegisterFile::General => self.is_scoreboarded(class),
            _ => class.reads_late(file),
        }
    }

    /// A gap below the table's that ptxas leaves in real programs.
    ///
    /// The table comes from small probes, which never bring some pairs so close. The hazard checker
    /// accepts such a gap. The scheduler keeps to the table, since each is known for a few opcodes
    /// and not for a class.
    fn observed_gap(&self, _pair: &Pair) -> Option<u8> {
        None
    }
}

/// Two instructions that touch one register.
pub struct Pair<'a> {
    pub dependence: Dependence,
    pub file: RegisterFile,
    pub earlier: &'a Instruction,
    /// The classes of the earlier and the later one.
    pub classes: [Class; 2],
    /// The register's place in the earlier one's operand.
    pub word: u8,
    /// What the later one reads it for, unless it writes it.
    pub read: Option<Read>,
}

impl Pair<'_> {
    /// What most rules depend on, as a tuple to match.
    pub(crate) fn kind(&self) -> (RegisterFile, Dependence, Class, Class) {
        (self.file, self.dependence, self.classes[0], self.classes[1])
    }

    /// Whether the earlier one has the modifier.
    pub(crate) fn has(&self, modifier: Modifier) -> bool {
        self.earlier.modifiers.contains(modifier)
    }
}

/// What a class of instructions is taken to cost.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// The cycles for which it keeps its pipe busy.
    pub issue_interval: u8,
    /// The usual cycles until its result can be used.
    pub latency: u16,
}

/// What schedulers and the cycle model plan with. A poor estimate costs time, and never a result.
pub struct Estimates {
    pub(crate) costs: [Cost; Class::COUNT],
    pub(crate) fixed_latency: fn(Class, RegisterFile, u8, Class, Read) -> u8,
}

impl Estimates {
    pub fn cost(&self, class: Class) -> Cost {
        self.costs[class as usize]
    }

    /// The cycles until a reader can have the last word of a result.
    pub fn latency(&self, writer: Class, file: RegisterFile, reader: Class, read: Read) -> u16 {
        const HIGH_WORD: u8 = 1;
        match writer.has_fixed_latency() {
            true => (self.fixed_latency)(writer, file, HIGH_WORD, reader, read).into(),
            false => self.cost(writer).latency,
        }
    }
}
