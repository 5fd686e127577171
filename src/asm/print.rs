//! Writes the text.

use std::{
    collections::BTreeSet,
    fmt::{self, Display, Formatter},
};

use warpsmith_cubin::{Cubin, Kernel};
use warpsmith_isa::{
    self as isa, Control, INSTRUCTION_SIZE, Instruction, Modifier, Opcode, Operand,
};

use super::{
    VERSION,
    layout::{address_of, label_of, return_address_mut},
    metadata,
};

/// How far before a call its return address is looked for.
const CALL_SEQUENCE: usize = 256;

/// The module as text, from which [`super::assemble`] makes the same module again.
pub fn print(cubin: &Cubin) -> impl Display {
    fmt::from_fn(move |out| {
        writeln!(out, ".sass {VERSION}\n.target {}", cubin.architecture)?;
        let module = Cubin { kernels: Vec::new(), ..cubin.clone() };
        metadata::write(out, &module, &Cubin::new(cubin.architecture))?;
        for kernel in &cubin.kernels {
            writeln!(out, "\n.kernel {}", serde_json::Value::from(kernel.name.as_str()))?;
            let facts = Kernel { code: Vec::new(), ..kernel.clone() };
            metadata::write(out, &facts, &Kernel::default())?;
            write_code(out, kernel)?;
        }
        Ok(())
    })
}

fn write_code(out: &mut Formatter, kernel: &Kernel) -> fmt::Result {
    let decode = |(index, &word)| kernel.generation.decode(word, address_of(index)).ok();
    let code = Vec::from_iter(kernel.code.iter().enumerate().map(decode));
    let return_addresses = find_return_addresses(&code);
    let is_place = |&address: &u32| {
        address.is_multiple_of(INSTRUCTION_SIZE) && address < address_of(code.len())
    };
    let mut labels = BTreeSet::from_iter(kernel.entry_points());
    labels.extend(code.iter().flatten().filter_map(branch_target));
    labels.extend(return_addresses.iter().flatten());
    labels.retain(is_place);

    for (index, (instruction, &word)) in code.iter().zip(&kernel.code).enumerate() {
        let address = address_of(index);
        if labels.contains(&address) {
            let function = kernel.functions.iter().find(|function| function.offset == address);
            let remark = function.map(|function| format!("  // {}", function.name.escape_debug()));
            writeln!(out, "{}:{}", label_of(address), remark.unwrap_or_default())?;
        }
        write!(out, "    /*{address:04x}*/ ")?;
        let Some(instruction) = instruction else {
            writeln!(out, ".word {word:#034x}")?;
            continue;
        };
        let own = branch_target(instruction).filter(|target| labels.contains(target));
        let mut text = instruction.with_labels(|_| own.map(label_of)).to_string();
        if !says_everything(&text, instruction, own) {
            writeln!(out, ".word {word:#034x}  // {text} ; {}", instruction.control)?;
            continue;
        }
        if let Some(place) = return_addresses[index].filter(is_place) {
            text = text.replace(&format!("{place:#x}"), &format!("`({})", label_of(place)));
        }
        writeln!(out, "{:59} ; {}", text.trim_end(), instruction.control)?;
    }
    Ok(())
}

/// The text hides a NaN's payload, for instance, and a reuse flag beside a yield.
fn says_everything(text: &str, instruction: &Instruction, target: Option<u32>) -> bool {
    isa::parse(text, instruction.generation, &|_| target).is_ok_and(|mut parsed| {
        parsed.control = Control { reuse_mask: parsed.control.reuse_mask, ..instruction.control };
        parsed == *instruction
    })
}

/// The instruction that it names. A return or a call through a register only names the start of
/// the code, which offsets count from wherever the first instruction goes.
fn branch_target(instruction: &Instruction) -> Option<u32> {
    let target = instruction.sources.iter().find_map(|source| match source {
        &Operand::Target(target) => Some(target),
        _ => None,
    });
    target
        .filter(|&target| target != 0 || !matches!(instruction.opcode, Opcode::RET | Opcode::CALL))
}

/// For each move of a call's return address into a register, that address.
fn find_return_addresses(code: &[Option<Instruction>]) -> Vec<Option<u32>> {
    let mut found = vec![None; code.len()];
    let is_call =
        |it: &Instruction| it.opcode == Opcode::CALL && !it.modifiers.contains(Modifier::ABS);
    for call in (0..code.len()).filter(|&index| code[index].as_ref().is_some_and(is_call)) {
        let place = address_of(call + 1);
        let moves_it = |&index: &usize| {
            code[index]
                .clone()
                .is_some_and(|mut it| return_address_mut(&mut it).copied() == Some(place))
        };
        if let Some(index) = (0..call).rev().take(CALL_SEQUENCE).find(moves_it) {
            found[index] = Some(place);
        }
    }
    found
}
