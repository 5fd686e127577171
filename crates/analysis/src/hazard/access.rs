//! The registers that an instruction touches, and what for.

use smallvec::SmallVec;
use warpsmith_isa::{
    Instruction, Operand, Register, RegisterFile,
    timing::{Class, Read},
};

/// One use of a run of real registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub registers: Register,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Write,
    Read(Read),
}

/// Some registers of an [`Access`]: a bit for each, from its first.
pub type Words = u128;

impl Access {
    /// Every access of `instruction`, reads first. Convergence barriers are left out.
    pub fn all_of(instruction: &Instruction) -> SmallVec<[Self; 6]> {
        let class = instruction.class();
        let has_addend = matches!(class, Class::MultiplyWide | Class::MultiplyHigh);
        let is_in_address = |run| {
            let mut places = instruction
                .sources
                .iter()
                .filter(|source| matches!(source, Operand::Address(_) | Operand::Constant(_)));
            places.any(|place| place.registers().any(|part| part == run))
        };
        let mut all = SmallVec::new();
        let mut add = |registers: Register, role| {
            if registers.file != RegisterFile::Barrier {
                all.push(Self { registers, role });
            }
        };
        for (position, run) in instruction.reads().enumerate() {
            if position == 0 && !instruction.guard.is_null() {
                add(run, Role::Read(Read::Guard));
            } else if has_addend && run.count == 2 {
                add(single(run, 0), Role::Read(Read::AddendLow));
                add(single(run, 1), Role::Read(Read::AddendHigh));
            } else {
                add(run, Role::Read(if is_in_address(run) { Read::Address } else { Read::Data }));
            }
        }
        instruction.writes().for_each(|run| add(run, Role::Write));
        all
    }

    pub fn words(self) -> Words {
        self.shared_with(self)
    }

    /// Those of its registers that `other` touches too.
    pub fn shared_with(self, other: Self) -> Words {
        let (ours, theirs) = (self.registers.indices(), other.registers.indices());
        let (start, end) = (ours.start.max(theirs.start), ours.end.min(theirs.end));
        if self.registers.file != other.registers.file || start >= end {
            return 0;
        }
        Words::MAX >> (Words::BITS as usize - (end - start)) << (start - ours.start)
    }

    /// Its register number `word`.
    pub fn register(self, word: u8) -> Register {
        single(self.registers, word)
    }
}

fn single(run: Register, word: u8) -> Register {
    Register::new(run.file, run.index.saturating_add(word))
}

/// Whether no thread passes both guards, provided that their predicate does not change.
pub fn are_exclusive(first: Register, second: Register) -> bool {
    (first.file, first.index) == (second.file, second.index) && first.adjust != second.adjust
}
