//! The one SSA form that a kernel has from lowering to register allocation.
//!
//! Integer arithmetic starts out neutral, on whole 32- and 64-bit values, because that is where
//! algebra pays. Everything else is a machine instruction from the start. Selection turns the
//! neutral operations into machine ones and splits wide values into words, so the same passes run
//! on both sides of it.

mod analyses;
mod build;
mod calls;
pub mod cfg;
mod compact;
mod convergence;
mod facts;
mod function;
mod instruction;
mod liveness;
pub mod lut;
mod op;
mod operand;
mod parse;
mod print;
pub mod ssa;
mod storage;
mod users;
mod verify;

pub use build::{Build, Builder, Results, Substitution};
pub use calls::{
    Call, CallTarget, Callee, Calls, Convention, Flow, Footprint, PASSED_WORDS, Symbol, SystemCall,
    Unit,
};
pub use compact::compact;
pub use convergence::{
    Convergence, Lockstep, Plan, Region, WHOLE_WARP_BOUNDS, claim_uniform_values,
    verify as verify_convergence,
};
pub use facts::{Facts, Spaces};
pub use function::{Function, Homes, Inst, Value};
pub use instruction::{Instruction, Operands};
pub use liveness::Liveness;
pub use op::{Binary, Condition, Float, Machine, Op, Sign, Traits};
pub use operand::{Operand, Packed, Role, Source, Type};
pub use parse::ParseError;
pub use storage::{Annotation, FRAME, STACK_ALIGNMENT, STACK_POINTER, Storage};
pub use users::Users;
pub use verify::verify;
pub use warpsmith_graph::{Block, Dominators, Loop, Loops};
