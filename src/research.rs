//! For writing passes of one's own: the SSA form, and a way into the pipeline.
//!
//! `examples/add_pass.rs` adds a pass, and `docs/internals/research.md` explains the form. It follows the
//! assembler's own needs, so it may change with any release.

pub use crate::ir::{
    Binary, Block, Build, Builder, Condition, Dominators, Function, Inst, Instruction, Liveness,
    Loops, Machine, Op, Operand, ParseError, Sign, Source, Type, Value,
};
pub use crate::pipeline::{AddedPass as Pass, Position, run_pass, run_passes};
pub use warpsmith_isa::{Modifier, Opcode};
