//! Tells the user about the fences and waits that had to be added round `wgmma`.

use crate::{
    Diagnostic, Severity,
    codegen::warpgroup::{Remedy, Repair, Word},
    ptx::{self, Statement},
};

/// The most that are reported for one kernel.
const MAX_NOTES: usize = 16;

pub fn describe_repairs(mut repairs: Vec<Repair>, module: &ptx::Module) -> Vec<Diagnostic> {
    repairs.sort_by_key(|repair| (repair.span, repair.remedy));
    repairs.dedup_by_key(|repair| (repair.span, repair.remedy));
    let describe = |repair: Repair| {
        let register =
            name(repair.cause, module).map_or("a register".into(), |name| format!("'{name}'"));
        let message = match repair.remedy {
            Remedy::Room => format!(
                "A wgmma.wait_group is added here, since there are too few registers to keep {register} in flight"
            ),
            Remedy::Wait => {
                format!("A wgmma.wait_group is added here, where {register} is still in flight")
            }
            Remedy::Fence => {
                format!("A wgmma.fence is added here, since {register} is used after the last one")
            }
        };
        Diagnostic::new(Severity::Info, Some(repair.span), message)
    };
    repairs.into_iter().take(MAX_NOTES).map(describe).collect()
}

/// What the PTX calls a register of a wgmma.
fn name<'m>(word: Word, module: &'m ptx::Module) -> Option<&'m str> {
    module.functions.values().filter_map(|function| function.body.as_ref()).find_map(|body| {
        let wgmma = body.statements.iter().find_map(|statement| match statement {
            Statement::Instruction(found) if found.span == word.wgmma => Some(found),
            _ => None,
        })?;
        let position = match word {
            Word { is_written: true, .. } => 0,
            Word { count: 1, .. } => 3,
            _ => 1,
        };
        let operand = match wgmma.operands.get(position)? {
            ptx::Operand::Vector(words) => words.get(usize::from(word.index))?,
            scalar => scalar,
        };
        let &ptx::Operand::Register(register) = operand else { return None };
        Some(body.registers[register].name)
    })
}
