//! Reports the directives that the target or the options cannot honour as they are written.
//!
//! No directive may be read and then dropped. The front end keeps each in a field that is private to
//! the crate, so one that nothing reads does not compile, and `tests/code/directives.rs` demands an effect
//! or a message of every keyword.

use warpsmith_isa::Target;

use crate::{
    Diagnostic, Options, Severity,
    lower::ModuleLayout,
    ptx::{Directives, Function, Module},
};

/// Adds to the module's warnings.
pub fn review_bounds(module: &mut Module, target: &Target) {
    for kernel in module.functions.values_mut().filter(|function| function.body.is_some()) {
        let complaints = [review_register_limit(kernel, target), review_blocks(kernel, target)];
        let warning = |message| Diagnostic::new(Severity::Warning, Some(kernel.span), message);
        module.warnings.extend(complaints.into_iter().flatten().map(warning));
    }
}

/// The note on `.abi_preserve`, which only another assembler's object could tell from its absence.
/// The linker refuses such a mix, except where a pointer hides the callee.
pub fn review_convention(
    module: &Module,
    layout: &ModuleLayout,
    options: &Options,
) -> Result<Option<Diagnostic>, Diagnostic> {
    let Some((directive, span)) = module.own_convention else { return Ok(None) };
    let has_pointers = !layout.graph.pointed_to.is_empty()
        || layout.graph.summaries.values().any(|summary| summary.calls_pointers);
    if options.is_relocatable && has_pointers {
        let message =
            format!("{directive} is not supported in an object with pointers to functions");
        return Err(Diagnostic::error(span, message));
    }
    let message = format!("{directive} is ignored: the assembler picks what each call preserves");
    Ok(Some(Diagnostic::new(Severity::Info, Some(span), message)))
}

fn review_register_limit(kernel: &Function, target: &Target) -> Option<String> {
    let asked = kernel.directives.max_registers?;
    let given = asked.clamp(target.limits.min_registers, target.limits.max_registers);
    let name = kernel.name;
    (given != asked)
        .then(|| format!(".maxnreg {asked} of entry '{name}' is out of range, and becomes {given}"))
}

/// Removes a `.minnctapersm` that cannot be met.
fn review_blocks(kernel: &mut Function, target: &Target) -> Option<String> {
    let Directives { min_blocks: Some(blocks), .. } = kernel.directives else { return None };
    let reason = match kernel.directives.most_threads() {
        Some(threads) if target.can_hold(threads, blocks) => return None,
        Some(threads) => format!("no multiprocessor holds {blocks} blocks of {threads} threads"),
        None => "neither .maxntid nor .reqntid is specified".into(),
    };
    kernel.directives.min_blocks = None;
    Some(format!(".minnctapersm of entry '{}' is ignored: {reason}", kernel.name))
}
