//! Runs chosen passes on a function that comes from no PTX.

use strum::VariantArray;
use warpsmith_isa::{Architecture, Target};

use super::{Compilation, Context, Failure, Log, Pass, table::Body};
use crate::{
    Options,
    codegen::{self, Bounds, regalloc::Allocation, select::Literals},
    ir::{Function, Storage},
};

/// Runs one of the assembler's own passes on `function`, for `sm_90a`, and verifies what it leaves.
///
/// # Errors
///
/// If no pass of that name gives a function, or if the function is broken afterwards.
pub fn run_pass(function: &mut Function, name: &str) -> Result<(), String> {
    if matches!(find(name)?.row().body, Body::Emitting(_) | Body::Machine(_)) {
        return Err(format!("the pass '{name}' gives machine code, which `run_passes` can list"));
    }
    let options = Options::new(Architecture::SM_90A);
    *function = run(function.clone(), &[name], &options, 0)?.0;
    Ok(())
}

/// Runs the passes on `function`, whatever the level of `options`, and verifies each. It gives the
/// text of what they leave: the function, or from `emit` on its machine code.
///
/// `local_bytes` is the size of the function's local variables.
///
/// # Errors
///
/// If a name is not that of a pass which can run then, or if a pass fails or breaks the function.
pub fn run_passes(
    function: Function,
    names: &[&str],
    options: &Options,
    local_bytes: u32,
) -> Result<String, String> {
    Ok(run(function, names, options, local_bytes)?.1)
}

fn find(name: &str) -> Result<Pass, String> {
    let pass: Pass = name.parse().map_err(|_| {
        let alone = Pass::VARIANTS
            .iter()
            .filter(|pass| !matches!(pass.row().body, Body::Lowered | Body::PartOf(_)));
        let known = Vec::from_iter(alone.map(|pass| pass.name()));
        format!("the pass '{name}' cannot run alone; these can: {}", known.join(", "))
    })?;
    match pass.owner() {
        Pass::Lower => {
            Err(format!("the pass '{name}' reads PTX; `--print-after {name}` shows its work"))
        }
        owner if owner != pass => Err(format!("'{name}' is a part of the pass '{}'", owner.name())),
        _ => Ok(pass),
    }
}

fn run(
    function: Function,
    names: &[&str],
    options: &Options,
    local_bytes: u32,
) -> Result<(Function, String), String> {
    options.check_pass_names()?;
    let architecture = options.architecture;
    let target = Target::of(architecture).ok_or(format!("{architecture} has no machine code"))?;
    let options = Options { verify: true, ..options.clone() };
    let bounds = Bounds { default_registers: options.max_registers, ..Bounds::default() };
    let storage = Storage {
        local_size: local_bytes,
        highest_register_limit: codegen::highest_register_limit(&function),
        ..Storage::default()
    };
    let (mut literals, mut log) = (Literals::new(0), Log::default());
    let context = Context::new(&options, target, bounds, storage, &mut literals);
    let mut compilation =
        Compilation { name: "", function, code: None, context, log: &mut log, trace: None };
    for &name in names {
        let pass = find(name)?;
        compilation.prepare_for(pass)?;
        compilation.apply(pass).map_err(|failure| match failure {
            Failure::Internal { fault, .. } => format!("after '{name}': {fault}"),
            Failure::OutOfRegisters(_, limit) => {
                format!("the function does not fit in {limit} registers")
            }
            Failure::Unsupported(_) | Failure::Errors(_) => {
                format!("an instruction is not supported on {architecture}")
            }
        })?;
    }
    let listing = compilation.listing().to_string();
    if let Some(allocation) = &compilation.context.allocation {
        allocation.write_into(&mut compilation.function);
    }
    Ok((compilation.function, listing))
}

impl Compilation<'_> {
    /// Makes sure that the pass has what it works on.
    fn prepare_for(&mut self, pass: Pass) -> Result<(), String> {
        let name = pass.name();
        match (pass.row().body, &self.code, &self.context.allocation) {
            (Body::Machine(_), Some(_), _) | (Body::Emitting(_), None, Some(_)) => Ok(()),
            (Body::Machine(_), None, _) => Err(format!("the pass '{name}' must come after 'emit'")),
            (Body::Emitting(_), None, None) => {
                let advice = "give it one with `in`, or run 'predicates' and 'allocate'";
                let allocation = Allocation::as_written(&self.function)
                    .map_err(|value| format!("{value} has no register: {advice}"))?;
                self.context.allocation = Some(allocation);
                Ok(())
            }
            (_, None, None) => Ok(()),
            _ => Err(format!("the pass '{name}' cannot follow 'allocate' or 'emit'")),
        }
    }
}
