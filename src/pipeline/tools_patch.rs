//! `-astoolspatch`: functions that a sanitizer or a profiler calls from the middle of other code.
//!
//! The tool saves only the first general registers and the predicates. So such a function has no
//! uniform registers, and no constant banks or shared memory of its own.

use rustc_hash::FxHashSet;
use warpsmith_cubin::{Cubin, Linkage, Symbol, is_driver_function};
use warpsmith_isa::RegisterFile;

use crate::{
    Diagnostic, Severity, Span,
    codegen::Code,
    ptx::{Module, Opcode, Operand, Space, Statement},
};

fn forbid(span: Span, what: &str) -> Result<(), Diagnostic> {
    Err(Diagnostic::error(span, format!("{what} is not allowed with --compile-as-tools-patch")))
}

pub fn review_module(module: &Module) -> Result<(), Diagnostic> {
    let mut variables = module.variables.values();
    if let Some(variable) = variables.find(|it| matches!(it.space, Space::Const | Space::Shared)) {
        return forbid(variable.span, &format!("A .{} variable", variable.space));
    }
    if let Some(kernel) = module.functions.values().find(|it| it.is_kernel) {
        return forbid(kernel.span, "An entry function");
    }
    let bodies = module.functions.values().filter_map(|function| function.body.as_ref());
    for statement in bodies.flat_map(|body| &body.statements) {
        let Statement::Instruction(instruction) = statement else { continue };
        if instruction.opcode == Opcode::Call
            && !matches!(instruction.operands[1], Operand::Function(_))
        {
            return forbid(instruction.span, "A call through a pointer");
        }
    }
    Ok(())
}

/// No linker comes after a patch, so it must define all that it names but the driver's functions.
pub fn review_symbols(cubin: &Cubin) -> Result<(), Diagnostic> {
    let in_code = cubin.kernels.iter().flat_map(|it| &it.relocations).map(|it| &it.symbol);
    let in_data = cubin.variables.iter().flat_map(|it| &it.addresses).map(|it| &it.symbol);
    let defined = FxHashSet::from_iter(cubin.kernels.iter().map(|it| &it.name));
    let unresolved = in_code.chain(in_data).find_map(|symbol| match symbol {
        Symbol::Function(name) => {
            (!defined.contains(name) && !is_driver_function(name)).then_some(("function", name))
        }
        &Symbol::Variable(index) => {
            let variable = &cubin.variables[index];
            (variable.linkage == Linkage::External).then_some(("variable", &variable.name))
        }
    });
    unresolved.map_or(Ok(()), |(kind, name)| {
        Err(Diagnostic::new(Severity::Fatal, None, format!("Unresolved extern {kind} '{name}'")))
    })
}

pub fn review_code(code: &Code) -> Result<(), Diagnostic> {
    let mut steps = code.steps();
    let uniform = steps.find(|step| {
        let mut written = step.instruction.writes().map(|register| register.file);
        written.any(|file| matches!(file, RegisterFile::Uniform | RegisterFile::UniformPredicate))
    });
    uniform.map_or(Ok(()), |it| forbid(it.span, "An instruction that needs uniform registers"))
}
