//! The registers that each instruction reads and writes, listed once for all the passes.

use warpsmith_isa::{RegisterFile, timing::Read};

use crate::codegen::code::{Code, reads, units};

/// One register of an operand.
#[derive(Clone, Copy)]
pub struct Touch {
    unit: u16,
    pub file: RegisterFile,
    /// Which word of its run it is.
    pub word: u8,
    /// What it is read for, if it is read.
    pub read: Read,
}

impl Touch {
    /// Its number among the [`UNITS`](crate::codegen::code::UNITS).
    pub fn unit(self) -> usize {
        self.unit.into()
    }
}

/// Those of one step.
#[derive(Clone, Copy)]
pub struct Touched<'t> {
    pub reads: &'t [Touch],
    pub writes: &'t [Touch],
}

pub struct Touches {
    all: Vec<Touch>,
    /// Where the reads and then the writes of each step start.
    starts: Vec<u32>,
    /// The place in `starts` of each block's first step.
    blocks: Vec<usize>,
}

impl Touches {
    pub fn new(code: &Code) -> Self {
        let count: usize = code.blocks.iter().map(|block| block.steps.len()).sum();
        let (mut all, mut starts) =
            (Vec::with_capacity(5 * count), Vec::with_capacity(2 * count + 1));
        let mut blocks = Vec::with_capacity(code.blocks.len());
        let add = |all: &mut Vec<Touch>, run: warpsmith_isa::Register, read| {
            for (unit, word) in units(run).zip(0..=u8::MAX) {
                all.push(Touch { unit: unit as u16, file: run.file, word, read });
            }
        };
        for block in &code.blocks {
            blocks.push(starts.len());
            for step in &block.steps {
                starts.push(all.len() as u32);
                reads(&step.instruction, |run, read| add(&mut all, run, read));
                starts.push(all.len() as u32);
                step.instruction.writes().for_each(|run| add(&mut all, run, Read::Data));
            }
        }
        starts.push(all.len() as u32);
        Self { all, starts, blocks }
    }

    pub fn of(&self, block: usize, step: usize) -> Touched<'_> {
        let [reads, writes, end] =
            [0, 1, 2].map(|bound| self.starts[self.blocks[block] + 2 * step + bound] as usize);
        Touched { reads: &self.all[reads..writes], writes: &self.all[writes..end] }
    }
}
