//! For writing passes of one's own: the SSA form, and a way into the pipeline.
//!
//! `examples/add_pass.rs` adds a pass, and `docs/research.md` explains the form. It follows the
//! assembler's own needs, so it may change with any release.

pub use crate::ir::{
    Binary, Block, Build, Builder, Condition, Dominators, Function, Inst, Instruction, Liveness,
    Loops, Machine, Op, Operand, ParseError, Sign, Source, Type, Value,
};
pub use warpsmith_isa::{Modifier, Opcode};

use strum::VariantArray;
use warpsmith_isa::Generation;

use crate::{
    codegen::{self, select},
    ir,
    pipeline::optional::Optional,
};

/// A pass for [`Options::added_passes`](crate::Options::added_passes).
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// What `--print-after`, `--time-passes` and errors call it.
    pub name: &'static str,
    pub position: Position,
    /// It is called for each kernel and each function that is not inlined, on any thread.
    pub run: fn(&mut Function),
}

/// Where an added pass runs. Dead code is removed after it, from `-O1` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// After the optimizer, while integer arithmetic is still neutral and values are whole.
    Optimized,
    /// After selection, when every operation is a machine instruction on words.
    Selected,
}

/// Runs one of the assembler's own passes on `function`, and verifies what it leaves.
///
/// # Errors
///
/// If no pass of that name can run alone, or if the function is broken afterwards.
pub fn run_pass(function: &mut Function, name: &str) -> Result<(), String> {
    let Some((_, pass)) = lone_passes().find(|pass| pass.0 == name) else {
        let known = Vec::from_iter(lone_passes().map(|pass| pass.0));
        return Err(format!("the pass '{name}' cannot run alone; these can: {}", known.join(", ")));
    };
    pass(function);
    ir::verify(function).map_err(|fault| format!("after '{name}': {fault}"))
}

/// The passes that need nothing but the function, by name.
fn lone_passes() -> impl Iterator<Item = (&'static str, fn(&mut Function))> {
    let needed: [(_, fn(&mut Function)); _] = [
        ("divisions", select::expand_divisions),
        ("split", select::split_wide_values),
        ("select", |function| select::select_instructions(function, true, Generation::Sm90)),
        ("reconverge", codegen::reconverge),
    ];
    let optional = Optional::VARIANTS.iter();
    optional.filter_map(|pass| Some((pass.name(), pass.lone_pass()?))).chain(needed)
}
