//! When each pass runs.

use warpsmith_isa::{Generation, Opcode};

use super::{Compilation, Failure, Pass::*, Position};
use crate::codegen::has_flights;

type Outcome = Result<(), Failure>;

impl Compilation<'_> {
    pub(super) fn optimize(&mut self) -> Outcome {
        let contracts = self.context.options.fuse_multiply_add && self.context.enables(Contract);
        self.context.awaits_contraction = contracts;
        self.run(&[Lower, Simplify, DeadCode, Branches])?;
        self.simplify_memory()?;
        self.run(&[Divisions])?;
        if contracts {
            self.run(&[Contract])?;
        }
        if self.function.order.len() > 1 {
            self.run(&[IfConversion, Branches, Unroll, Simplify, Branches])?;
        }
        self.run_added(Position::Optimized)?;
        self.run(&[DeadCode])?;
        // Unrolling makes indices constant.
        if self.context.storage.local_size > 0 {
            self.simplify_memory()?;
        }
        self.run(&[RedundantLoads, Vectors])?;
        if self.function.order.len() > 1 && self.changes(Prefetch)? {
            self.run(&[Simplify, DeadCode, Branches])?;
        }
        if self.context.target.has_opcode(Opcode::REDUX) {
            self.run(&[WarpAtomics])?;
        }
        self.run(&[RarePaths, LoneLanes, FarSpills, Compact])
    }

    /// Accesses that turn out to be local may go to registers, and pointers with them.
    fn simplify_memory(&mut self) -> Outcome {
        loop {
            if self.changes(AddressSpaces)? {
                self.run(&[Simplify, Branches, DeadCode])?;
            }
            if self.context.storage.local_size == 0 || !self.changes(LocalArrays)? {
                return Ok(());
            }
            self.run(&[Simplify, Branches, DeadCode])?;
        }
    }

    pub(super) fn select(&mut self) -> Outcome {
        let options = self.context.options;
        self.run(&[Split, Simplify, DeadCode, Invariants, Products, Select])?;
        self.run_added(Position::Selected)?;
        self.run(&[DeadCode, Trim, Compact, Define, Textures])?;
        if options.is_tools_patch {
            self.run(&[DropDescriptor])?;
        }
        if self.needs_respelling() {
            self.run(&[Older, DeadCode])?;
        }
        if self.context.target.has_opcode(Opcode::FFMA2) {
            self.run(&[Pairs])?;
        }
        self.run(&[Guards, Fragments])?;
        let has_flights = has_flights(&self.function);
        if has_flights {
            self.run(&[Pin])?;
        }
        self.run(&[Reconverge])?;
        if self.changes(Collectives)? {
            self.run(&[DeadCode])?;
        }
        self.run(&[Serialize])?;
        // A function that the linker places has no bank of its own.
        if !options.is_relocatable {
            self.run(&[Literals])?;
        }
        self.run(&[Uniform])?;
        if has_flights {
            self.run(&[Shifts])?;
        }
        if self.context.storage.highest_register_limit.is_some() {
            self.run(&[Regions])?;
        }
        if !self.function.is_kernel() {
            self.run(&[Descriptor])?;
        }
        self.run(&[Legalize, Pipes])
    }

    pub(super) fn schedule_and_allocate(&mut self) -> Outcome {
        // Splitting edges makes new blocks, which withhold registers too.
        let withhold: &[_] =
            if self.context.storage.highest_register_limit.is_some() { &[Withhold] } else { &[] };
        self.run(withhold)?;
        self.run(&[Schedule, Conventions, SplitEdges])?;
        self.run(withhold)?;
        self.run(&[Predicates, Allocate])
    }

    pub(super) fn emit(&mut self) -> Outcome {
        self.run(&[Emit, Reschedule])?;
        if has_flights(&self.function) {
            self.run(&[Protect])?;
        }
        self.run(&[PadCopies])?;
        if self.needs_respelling() {
            self.run(&[Retarget])?;
        }
        self.run(&[Control])
    }

    fn needs_respelling(&self) -> bool {
        self.context.target.generation != Generation::REFERENCE
    }
}
