//! Tells the user about the fences and waits that had to be added.

use crate::{
    Diagnostic, Severity, Span,
    ptx::{self, Statement},
};

/// The most that are reported for one kernel.
const MAX_NOTES: usize = 16;

/// A fence or a wait that was added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Repair {
    pub remedy: Remedy,
    /// The instruction that it comes before.
    pub span: Span,
    /// The register that made it necessary.
    pub cause: Word,
}

/// One register of a product.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Word {
    pub product: Span,
    /// Whether it is part of the accumulator, and not of `A` or its metadata.
    pub is_written: bool,
    pub index: u8,
    /// The length of its run.
    pub count: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    Fence,
    /// A wait for a register that is touched.
    Wait,
    /// A wait for registers that the next product needs.
    Room,
}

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

/// What the PTX calls a register of a product.
fn name<'m>(word: Word, module: &'m ptx::Module) -> Option<&'m str> {
    module.functions.values().filter_map(|function| function.body.as_ref()).find_map(|body| {
        let product = body.statements.iter().find_map(|statement| match statement {
            Statement::Instruction(found) if found.span == word.product => Some(found),
            _ => None,
        })?;
        let position = match word {
            Word { is_written: true, .. } => 0,
            Word { count: 1, .. } => 3,
            _ => 1,
        };
        let operand = match product.operands.get(position)? {
            ptx::Operand::Vector(words) => words.get(usize::from(word.index))?,
            scalar => scalar,
        };
        let &ptx::Operand::Register(register) = operand else { return None };
        Some(body.registers[register].name)
    })
}
