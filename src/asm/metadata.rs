//! The directives of the text: a line for each field of a module or a kernel, with a JSON value.
//!
//! They are derived from the container's types, so that a new field needs no work here.

use std::{
    collections::BTreeSet,
    fmt::{self, Formatter},
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use warpsmith_cubin::{Cubin, Kernel, Linkage, Storage, Symbol};
use warpsmith_isa::Target;

use super::TextError;

/// The fields that the text gives in another way.
const IMPLIED: [&str; 5] = ["architecture", "kernels", "name", "code", "exits"];
/// The most bytes that a module's variables may have, and the most of those in its file.
const MAX_VARIABLE_BYTES: u64 = 1 << 40;
const MAX_STORED_BYTES: u64 = 1 << 30;
const MAX_ALIGNMENT: u32 = 1 << 20;

fn fields(value: &impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(value) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("modules and kernels are structs of plain data"),
    }
}

/// Writes the fields in which `value` differs from `blank`. A list of structs takes a line each.
pub fn write<T: Serialize>(out: &mut Formatter, value: &T, blank: &T) -> fmt::Result {
    let blank = fields(blank);
    for (key, value) in fields(value) {
        if IMPLIED.contains(&key.as_str()) || blank.get(&key) == Some(&value) {
            continue;
        }
        match value.as_array().filter(|items| items.iter().any(|item| !item.is_number())) {
            Some(items) => items.iter().try_for_each(|item| writeln!(out, ".{key}[] {item}"))?,
            None => writeln!(out, ".{key} {value}")?,
        }
    }
    Ok(())
}

/// A directive: its line, its name without the dot, and the rest of the line.
pub type Directive<'a> = (usize, &'a str, &'a str);

/// `blank`, with the fields that the directives give.
pub fn read<T: Serialize + DeserializeOwned>(
    blank: &T,
    directives: &[Directive],
) -> Result<T, TextError> {
    let blank = fields(blank);
    let mut all = blank.clone();
    for &(line, name, text) in directives {
        let key = name.strip_suffix("[]").unwrap_or(name);
        let field = all.get_mut(key).filter(|_| !IMPLIED.contains(&key));
        let field =
            field.ok_or_else(|| TextError::new(line, format!("unknown directive .{name}")))?;
        let invalid = |error| TextError::new(line, format!("bad value of .{name}: {error}"));
        let mut value: Value = serde_json::from_str(text).map_err(invalid)?;
        if key != name {
            value = Value::Array(vec![value]);
        }
        // Each value is tried alone, so that a mistake has a line.
        let mut trial = blank.clone();
        trial.insert(key.into(), value.clone());
        serde_json::from_value::<T>(trial.into()).map_err(invalid)?;
        match (field, value) {
            (Value::Array(items), Value::Array(more)) if key != name => items.extend(more),
            (field, value) => *field = value,
        }
    }
    let last = directives.last().map_or(1, |directive| directive.0);
    serde_json::from_value(all.into()).map_err(|error| TextError::new(last, error))
}

/// The writer trusts its input, so whatever it relies on is checked here.
pub fn check_module(cubin: &Cubin, target: &Target) -> Result<(), String> {
    if cubin.is_relocatable {
        return Err("a relocatable module cannot be assembled from text".into());
    }
    if cubin.references.iter().any(|reference| !is_name(&reference.name)) {
        return Err("a reference needs a name".into());
    }
    let addresses = cubin.variables.iter().flat_map(|variable| &variable.addresses);
    check_symbols(
        cubin,
        cubin.address_table.iter().chain(addresses.map(|address| &address.symbol)),
    )?;
    let (mut total, mut stored, mut names) = (0_u64, 0_u64, BTreeSet::new());
    for variable in &cubin.variables {
        let (name, size) = (&variable.name, variable.size);
        let room = size.saturating_add(variable.alignment.into());
        let is_stored = variable.contents.is_some() || !variable.addresses.is_empty();
        total = total.saturating_add(room);
        stored = stored.saturating_add(if is_stored { room } else { 0 });
        let is_local = variable.linkage == Linkage::Local;
        let is_placed = variable.storage != Storage::Shared
            && !matches!(variable.linkage, Linkage::External | Linkage::Common);
        let fits_bank = match variable.storage {
            Storage::Constant { offset } => {
                size.saturating_add(offset.into()) <= target.limits.constant_bytes.into()
            }
            _ => true,
        };
        let rules = [
            (
                is_name(name) && names.insert((name, is_local)) || is_local,
                "needs a name of its own",
            ),
            (is_alignment(variable.alignment), "has an impossible alignment"),
            (
                variable.contents.as_ref().is_none_or(|it| it.len() as u64 <= size),
                "is too small for its contents",
            ),
            (variable.addresses.iter().all(|it| it.offset < size), "has an address beyond its end"),
            (is_placed, "needs a linker"),
            (fits_bank, "lies outside the constant bank"),
            (total <= MAX_VARIABLE_BYTES && stored <= MAX_STORED_BYTES, "is too large"),
        ];
        if let Some((_, complaint)) = rules.into_iter().find(|rule| !rule.0) {
            return Err(format!("the variable {} {complaint}", name.escape_debug()));
        }
    }
    Ok(())
}

pub fn check_kernel(kernel: &Kernel, module: &Cubin, target: &Target) -> Result<(), String> {
    check_symbols(module, kernel.relocations.iter().map(|relocation| &relocation.symbol))?;
    let limits = &target.limits;
    let rules = [
        (is_name(&kernel.name), "name"),
        ((1..=limits.max_registers).contains(&kernel.register_count), ".register_count"),
        (kernel.parameter_size() <= limits.parameter_bytes, ".parameters"),
        (kernel.references.iter().all(|&index| index < module.references.len()), ".references"),
        (kernel.shared_size.unwrap_or(0) <= limits.shared_bytes, ".shared_size"),
        (is_alignment(kernel.shared_alignment.max(1)), ".shared_alignment"),
        (u32::from(kernel.barrier_count) <= limits.named_barriers, ".barrier_count"),
        (kernel.literals.len() <= limits.constant_bytes as usize, ".literals"),
    ];
    let broken = rules.into_iter().find(|rule| !rule.0);
    broken
        .map_or(Ok(()), |(_, what)| Err(format!("the kernel's {what} is missing or out of range")))
}

fn check_symbols<'a>(
    module: &Cubin,
    mut symbols: impl Iterator<Item = &'a Symbol>,
) -> Result<(), String> {
    symbols.try_for_each(|symbol| match symbol {
        &Symbol::Variable(index) if index >= module.variables.len() => {
            Err(format!("there is no variable number {index}"))
        }
        Symbol::Function(name) if !is_name(name) => Err("a function needs a name".into()),
        _ => Ok(()),
    })
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains('\0')
}

fn is_alignment(alignment: u32) -> bool {
    alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT
}
