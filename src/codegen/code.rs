//! Machine instructions in their final order, before they have control words and addresses.

use std::ops::Range;

use smallvec::SmallVec;
use warpsmith_cubin::AddressPart;
use warpsmith_isa::{
    Claims, Instruction, Opcode, Operand, Register, RegisterFile,
    timing::{Class, Cost, Read},
};

use super::schedule::Ordering;
use crate::{
    Span,
    ir::{CallTarget, Symbol},
};

/// A *unit* is one register, in a numbering that runs through all the files. This bounds them.
pub const UNITS: usize = 384;

/// The numbers below [`UNITS`] of the registers in a run.
pub fn units(register: Register) -> Range<usize> {
    let first = match register.file {
        RegisterFile::General => 0,
        RegisterFile::Uniform => 256,
        RegisterFile::Predicate => 336,
        RegisterFile::UniformPredicate => 344,
        RegisterFile::Barrier => 352,
    };
    first + register.indices().start..first + register.indices().end
}

/// Visits each run that the instruction reads, with what it is read for.
pub fn reads(instruction: &Instruction, mut visit: impl FnMut(Register, Read)) {
    if !instruction.guard.is_null() {
        visit(instruction.guard, Read::Guard);
    }
    for source in &instruction.sources {
        match *source {
            Operand::Register(register) => visit(register, Read::Data),
            Operand::Constant(_) | Operand::Address(_) => {
                source.registers().for_each(|register| visit(register, Read::Address));
            }
            Operand::Immediate(_) | Operand::Special(_) | Operand::Target(_) => {}
        }
    }
    if matches!(instruction.opcode, Opcode::P2R | Opcode::UP2UR) {
        let packed = instruction.reads().filter(|register| register.file.is_predicate());
        packed.for_each(|register| visit(register, Read::Data));
    }
}

/// A function's code. An [`Operand::Target`] in it is the index of a block.
pub struct Code {
    pub blocks: Vec<CodeBlock>,
}

impl Code {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.blocks.iter().flat_map(|block| &block.steps)
    }
}

/// Instructions that control enters only at the first, and leaves only at the last or by ending.
#[derive(Default)]
pub struct CodeBlock {
    pub steps: Vec<Step>,
    pub successors: SmallVec<[usize; 2]>,
    /// Whether it has instructions that scheduling before allocation did not see.
    pub is_disturbed: bool,
    /// Whether it is a subroutine that stands in for the collective form. A kernel uses one of each
    /// kind.
    pub is_collective_routine: bool,
    /// What its last instruction calls, if that is a call.
    pub callee: Option<CallTarget>,
}

pub struct Step {
    pub instruction: Instruction,
    pub class: Class,
    pub ordering: Ordering,
    pub span: Span,
    /// What the linker puts in place of its [`Operand::Target`].
    pub symbol: Option<(Symbol, AddressPart)>,
    pub claims: Claims,
    pub notes: Notes,
}

/// What tools are to learn about a [`Step`] that its encoding does not say.
#[derive(Clone, Copy, Default)]
pub struct Notes {
    /// If it is annotated: the register that they read along with it, which may be the null one.
    pub witness: Option<Register>,
    /// A bit for each word of a load that nothing reads.
    pub unused_words: u8,
}

impl Step {
    /// Whether stalls alone cover it.
    pub fn has_fixed_latency(&self) -> bool {
        self.class.has_fixed_latency() && !self.is_scoreboarded()
    }

    pub fn is_scoreboarded(&self) -> bool {
        self.instruction.generation.timing().is_scoreboarded(self.class)
    }

    pub fn reads_late(&self, file: RegisterFile) -> bool {
        self.instruction.generation.timing().reads_late(self.class, file)
    }

    pub fn cost(&self) -> Cost {
        self.instruction.generation.estimates().cost(self.class)
    }

    /// Whether unknown code runs next, so that nothing may be in flight.
    pub fn leaves_function(&self) -> bool {
        matches!(self.instruction.opcode, Opcode::CALL | Opcode::RET)
    }

    pub fn new(instruction: Instruction, ordering: Ordering, span: Span) -> Self {
        Self {
            class: instruction.class(),
            instruction,
            ordering,
            span,
            symbol: None,
            claims: Claims::default(),
            notes: Notes::default(),
        }
    }
}
