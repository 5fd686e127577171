//! One machine instruction, as the encoder takes it and the decoder gives it.

use smallvec::SmallVec;

use crate::{Generation, Modifier, Modifiers, Opcode, SpecialRegister};

/// The bytes of one instruction.
pub const INSTRUCTION_SIZE: u32 = 16;

/// A machine instruction.
///
/// The decoder lists every operand, those that nvdisasm hides too, so that an operand's position
/// tells its role. The encoder lets trailing operands be left out where they have a default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// `PT` for an instruction that always runs.
    pub guard: Register,
    pub opcode: Opcode,
    pub modifiers: Modifiers,
    /// What it writes: data registers first, then predicates.
    pub results: SmallVec<[Register; 3]>,
    /// What it reads, in printed order.
    pub sources: SmallVec<[Operand; 5]>,
    pub control: Control,
    /// The machine that it is for.
    pub generation: Generation,
}

impl Instruction {
    /// Its timing class on its own generation.
    pub fn class(&self) -> crate::timing::Class {
        self.generation.timing().class(self.opcode, self.modifiers)
    }

    /// Whether the collective form starts or ends here. Other lanes may then go on with the warp's
    /// scoreboards, so none may be pending.
    pub fn is_collective_edge(&self) -> bool {
        self.opcode == Opcode::ENDCOLLECTIVE || self.modifiers.contains(Modifier::COLLECTIVE)
    }

    /// An unguarded instruction of [`Generation::REFERENCE`] that is yet to be scheduled.
    pub fn new(
        opcode: Opcode,
        modifiers: Modifiers,
        results: impl IntoIterator<Item = Register>,
        sources: impl IntoIterator<Item = Operand>,
    ) -> Self {
        let (results, sources) = (results.into_iter().collect(), sources.into_iter().collect());
        Self {
            guard: Register::PT,
            opcode,
            modifiers,
            results,
            sources,
            control: Control::default(),
            generation: Generation::REFERENCE,
        }
    }
}

/// A set of registers that are numbered together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
pub enum RegisterFile {
    General,
    Uniform,
    Predicate,
    UniformPredicate,
    Barrier,
}

impl RegisterFile {
    /// The most real registers that any generation has in it, for sizing tables.
    /// [`Generation::file_size`] has those of one.
    pub const fn capacity(self) -> u8 {
        match self {
            Self::General => 255,
            Self::Uniform => 80,
            Self::Predicate | Self::UniformPredicate => 7,
            Self::Barrier => 16,
        }
    }

    /// The bits that the reference generation gives to a register's number.
    pub(crate) const fn field_width(self) -> u8 {
        match self {
            Self::General => 8,
            Self::Uniform => 6,
            Self::Barrier => 4,
            Self::Predicate | Self::UniformPredicate => 3,
        }
    }

    /// Whether it has a register that reads as zero or true and ignores writes.
    pub const fn has_null(self) -> bool {
        !matches!(self, Self::Barrier)
    }

    pub const fn is_predicate(self) -> bool {
        matches!(self, Self::Predicate | Self::UniformPredicate)
    }

    /// What the first number of a run of `count` registers must be a multiple of.
    pub const fn alignment(self, count: u8) -> u8 {
        match (self, count) {
            (_, 0 | 1) => 1,
            (_, 2) => 2,
            (Self::Uniform, 5..) => 8,
            _ => 4,
        }
    }
}

/// A run of `count` registers, and what is done to its value as it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register {
    pub file: RegisterFile,
    pub index: u8,
    /// The encoder ignores the count of a null register.
    pub count: u8,
    pub adjust: Adjust,
}

impl Register {
    /// The index of every null register. It is a symbol, which only the encoder gives a number.
    pub const NULL: u8 = u8::MAX;

    pub const RZ: Self = Self::null(RegisterFile::General);
    pub const URZ: Self = Self::null(RegisterFile::Uniform);
    pub const PT: Self = Self::null(RegisterFile::Predicate);
    pub const UPT: Self = Self::null(RegisterFile::UniformPredicate);

    pub const fn new(file: RegisterFile, index: u8) -> Self {
        Self { file, index, count: 1, adjust: Adjust::empty() }
    }

    pub const fn null(file: RegisterFile) -> Self {
        Self::new(file, Self::NULL)
    }

    pub const fn is_null(self) -> bool {
        self.index == Self::NULL
    }

    /// The numbers of the real registers in the run.
    pub fn indices(self) -> std::ops::Range<usize> {
        let count = if self.is_null() { 0 } else { self.count };
        usize::from(self.index)..usize::from(self.index) + usize::from(count)
    }
}

bitflags::bitflags! {
    /// What is done to a source as it is read.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct Adjust: u16 {
        /// `-R0`
        const NEGATE = 1;
        /// `|R0|`
        const ABSOLUTE = 1 << 1;
        /// `~R0` and `!P0`
        const NOT = 1 << 2;
        const H0_H0 = 1 << 3;
        const H1_H1 = 1 << 4;
        /// The high half, for a conversion.
        const H1 = 1 << 5;
        /// A byte other than the lowest.
        const B1 = 1 << 6;
        const B2 = 1 << 7;
        const B3 = 1 << 8;
        /// What is done to the factors that `gdesc[UR4]` describes.
        const NEGATE_A = 1 << 9;
        const NEGATE_B = 1 << 10;
        const TRANSPOSE_A = 1 << 11;
        const TRANSPOSE_B = 1 << 12;
        /// Before Hopper: the scale of a shared address's base. Both together make sixteen.
        const TIMES_4 = 1 << 13;
        const TIMES_8 = 1 << 14;
        /// A single where a pair is usual. Turing cuts it short to a half, and `FFMA2` reads it twice.
        const SINGLE = 1 << 15;
    }
}

impl Adjust {
    /// The choices of one half for both lanes of a pair.
    pub const HALVES: Self = Self::H0_H0.union(Self::H1_H1);
    /// A pair with its high half negated. It borrows two flags that never occur together otherwise.
    pub const H0_NH1: Self = Self::H1.union(Self::NEGATE_B);
    /// A pair of singles that change places, and one whose low single is negated. Their flags are
    /// borrowed too.
    pub const SWAPPED: Self = Self::TRANSPOSE_A;
    pub const NEGATE_LOW: Self = Self::NEGATE_A;
}

/// Something that an instruction reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Register(Register),
    /// Raw bits: the high word of a double, both halves of a pair of halves, a lookup table.
    Immediate(u32),
    Constant(Constant),
    Address(Address),
    Special(SpecialRegister),
    /// A place in the code, in bytes from the start of its section.
    Target(u32),
}

/// What an operand is, without its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OperandKind {
    General,
    Uniform,
    Predicate,
    UniformPredicate,
    Barrier,
    Immediate,
    Constant,
    Address,
    Special,
    Target,
}

impl From<RegisterFile> for OperandKind {
    fn from(file: RegisterFile) -> Self {
        match file {
            RegisterFile::General => Self::General,
            RegisterFile::Uniform => Self::Uniform,
            RegisterFile::Predicate => Self::Predicate,
            RegisterFile::UniformPredicate => Self::UniformPredicate,
            RegisterFile::Barrier => Self::Barrier,
        }
    }
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl Operand {
    pub fn kind(&self) -> OperandKind {
        match self {
            Self::Register(register) => register.file.into(),
            Self::Immediate(_) => OperandKind::Immediate,
            Self::Constant(_) => OperandKind::Constant,
            Self::Address(_) => OperandKind::Address,
            Self::Special(_) => OperandKind::Special,
            Self::Target(_) => OperandKind::Target,
        }
    }

    /// The same, in the shape that lets null registers compare equal.
    pub(crate) fn without_null_count(self) -> Self {
        match self {
            Self::Register(register) if register.is_null() => {
                Register { count: 1, ..register }.into()
            }
            _ => self,
        }
    }
}

/// `c[bank][index + offset]`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Constant {
    pub bank: u8,
    pub offset: i32,
    pub index: Option<Register>,
    pub adjust: Adjust,
}

/// `desc[descriptor][base + uniform + offset]`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub descriptor: Option<Register>,
    /// `RZ` where there is none. A count of two makes it a 64-bit address.
    pub base: Register,
    pub uniform: Option<Register>,
    pub offset: i32,
}

/// One of the six counters that track instructions of variable latency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scoreboard(pub u8);

impl Scoreboard {
    pub const COUNT: usize = 6;
    /// The one that counts the groups of asynchronous copies, in a kernel that has them.
    pub const COPIES: Self = Self(0);
}

/// The scheduling information of an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Control {
    /// The cycles until the warp may issue its next instruction.
    pub stall: u8,
    /// Whether another warp is preferred next. It is stored inverted.
    pub yields: bool,
    /// Released when the results have been written.
    pub write_scoreboard: Option<Scoreboard>,
    /// Released when the sources have been read.
    pub read_scoreboard: Option<Scoreboard>,
    /// A bit for each scoreboard that must be zero before the instruction issues.
    pub wait_mask: u8,
    /// A bit for each source slot whose register is kept in the reuse cache.
    pub reuse_mask: u8,
}

impl Control {
    pub fn waits_on(self, scoreboard: Scoreboard) -> bool {
        self.wait_mask >> scoreboard.0 & 1 != 0
    }

    /// The scoreboards of its `wait_mask`, from the lowest.
    pub fn waits(self) -> impl Iterator<Item = Scoreboard> {
        (0..Scoreboard::COUNT as u8).map(Scoreboard).filter(move |&one| self.waits_on(one))
    }
}
