//! For writing passes of one's own: the SSA form, and a way into the pipeline.
//!
//! `examples/` has passes and a heuristic, and `docs/internals/research.md` explains the form. It follows the
//! assembler's own needs, so it may change with any release.

pub use crate::codegen::{Code, CodeBlock, Heuristics, Ready, Resident, Step};
pub use crate::ir::{
    Binary, Block, Build, Builder, Condition, Dominators, Function, Inst, Instruction, Liveness,
    Loops, Machine, Op, Operand, ParseError, Sign, Source, Type, Value,
};
pub use crate::pipeline::{AddedPass as Pass, EditedIr, Position, run_pass, run_passes};
pub use warpsmith_isa::{Modifier, Opcode, timing::Class};
