//! `-astoolspatch`: functions that a sanitizer or a profiler calls from the middle of other code.
//!
//! The tool saves only the first general registers and the predicates. So such a function has no
//! uniform registers, and no constant banks or shared memory of its own.

use crate::{
    Diagnostic, Span,
    codegen::Code,
    container::is_driver_function,
    ptx::{Module, Opcode, Operand, Space, Statement},
    sass::RegisterFile,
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
        match (instruction.opcode, instruction.operands.get(1)) {
            (Opcode::Call, Some(&Operand::Function(id))) => {
                let callee = &module.functions[id];
                if callee.body.is_none() && !is_driver_function(callee.name) {
                    let message = format!("Unresolved extern function '{}'", callee.name);
                    return Err(Diagnostic::error(instruction.span, message));
                }
            }
            (Opcode::Call, _) => return forbid(instruction.span, "A call through a pointer"),
            _ => {}
        }
    }
    Ok(())
}

pub fn review_code(code: &Code) -> Result<(), Diagnostic> {
    let mut steps = code.steps();
    let uniform = steps.find(|step| {
        let mut written = step.instruction.writes().map(|register| register.file);
        written.any(|file| matches!(file, RegisterFile::Uniform | RegisterFile::UniformPredicate))
    });
    uniform.map_or(Ok(()), |it| forbid(it.span, "An instruction that needs uniform registers"))
}
