//! Reads the listings that `cuobjdump -sass` and `nvdisasm -hex` print.

use rustc_hash::FxHashMap;

use crate::{Control, Feature, Generation, INSTRUCTION_SIZE, Instruction, encode, parse};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing<'a> {
    /// Every mention of an architecture, in order.
    pub architectures: Vec<&'a str>,
    pub functions: Vec<ListedFunction<'a>>,
    /// The functions that it names, but has no code for.
    pub missing: Vec<&'a str>,
}

/// The code of a function, as a listing shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListedFunction<'a> {
    /// Empty in a listing of raw words.
    pub name: &'a str,
    /// The architecture that the listing last named, such as `sm_90`.
    pub architecture: Option<&'a str>,
    /// Its line of `cuobjdump -res-usage`, such as `REG:17 STACK:0 SHARED:1280`.
    pub usage: Option<&'a str>,
    pub instructions: Vec<ListedInstruction<'a>>,
    /// Each label, with the address of the instruction that follows it.
    pub labels: Vec<(&'a str, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedInstruction<'a> {
    pub address: u32,
    /// Without the semicolon and the spaces before it.
    pub text: &'a str,
    pub word: u128,
}

impl ListedFunction<'_> {
    /// Decodes, prints, parses and encodes one of its instructions, and says which of those
    /// differs from the listing, if any.
    pub fn disagreement(&self, listed: &ListedInstruction) -> Option<String> {
        self.round_trip(listed).err().map(|error| error.to_string())
    }

    fn round_trip(&self, listed: &ListedInstruction) -> Result<(), Box<dyn std::error::Error>> {
        let &ListedInstruction { address, text, word } = listed;
        let generation = self.architecture.map_or(Generation::REFERENCE, |name| {
            name.parse().map(Generation::of).unwrap_or_default()
        });
        let decoded = generation.decode(word, address)?;
        let encoded = encode(&decoded, address)?;
        if encoded != word {
            return Err(format!("is encoded as {encoded:032x}").into());
        }
        let label = text.split_once("`(").map(|(_, rest)| rest.trim_end_matches(')'));
        let target = self.labels.iter().find(|&&(name, _)| Some(name) == label).map(|it| it.1);
        if text.contains('(') && (target.is_none() || text.contains(".ABS")) {
            // The text names a symbol, where the bits wait for a relocation.
            return Ok(());
        }
        let print = |instruction: &Instruction| {
            let labelled = instruction.with_labels(|place| label.filter(|_| Some(place) == target));
            labelled.to_string().trim_end().to_owned()
        };
        if print(&decoded) != text {
            return Err(format!("is printed as {}", print(&decoded)).into());
        }
        if !generation.has(Feature::EDITABLE_TEXT) {
            return Ok(());
        }
        let mut parsed = parse(text, generation, &|_| target)?;
        parsed.control = Control { reuse_mask: parsed.control.reuse_mask, ..decoded.control };
        if parsed != decoded && !(is_ambiguous(&decoded, text) && print(&parsed) == text) {
            return Err(format!("is parsed as {parsed:?}").into());
        }
        Ok(())
    }
}

/// The text shows neither a NaN's payload nor which of two carries a lone one is.
fn is_ambiguous(instruction: &Instruction, text: &str) -> bool {
    let skips_a_carry = matches!(instruction.results[..], [_, first, _] if first.is_null());
    skips_a_carry || text.contains("QNAN") || text.contains("SNAN")
}

/// An instruction whose two lines of bits are not both there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: the instruction's 128 bits are missing or cut short")]
pub struct ListingError {
    pub line: usize,
}

/// Finds the functions of a listing, and passes over everything else.
pub fn read(text: &str) -> Result<Listing<'_>, ListingError> {
    let (mut listing, mut current) = (Listing::default(), ListedFunction::default());
    let mut usages = FxHashMap::default();
    let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    while let Some((line, text)) = lines.next() {
        if let Some(name) = function_name(text) {
            let (architecture, usage) =
                (listing.architectures.last().copied(), usages.remove(name));
            let next = ListedFunction { name, architecture, usage, ..ListedFunction::default() };
            listing.functions.push(std::mem::replace(&mut current, next));
        } else if let Some(name) =
            text.strip_prefix("Function ").and_then(|it| it.strip_suffix(':'))
        {
            usages.extend(lines.next().map(|(_, usage)| (name, usage)));
        } else if let Some(name) = text.strip_prefix("code for").or(text.strip_prefix(".target")) {
            listing.architectures.extend(name.split_whitespace().next());
        } else if let Some((address, rest)) = split_address(text) {
            let instruction = lines.next().and_then(|(_, next)| instruction(address, rest, next));
            current.instructions.push(instruction.ok_or(ListingError { line })?);
        } else if let Some(label) = text.strip_suffix(':').filter(|label| !label.contains(' ')) {
            let last = current.instructions.last();
            let next = last.map_or(0, |last| last.address.saturating_add(INSTRUCTION_SIZE));
            current.labels.push((label, next));
        }
    }
    listing.functions.push(current);
    let empty = listing.functions.extract_if(.., |function| function.instructions.is_empty());
    listing.missing.extend(empty.map(|function| function.name).filter(|name| !name.is_empty()));
    listing.missing.extend(usages.into_keys());
    listing.missing.sort();
    Ok(listing)
}

fn function_name(line: &str) -> Option<&str> {
    line.strip_prefix("Function : ").or_else(|| line.strip_prefix(".text.")?.strip_suffix(':'))
}

/// Splits a line that holds an instruction. Data has addresses too, but before a directive.
fn split_address(line: &str) -> Option<(u32, &str)> {
    let (address, rest) = line.strip_prefix("/*")?.split_once("*/")?;
    let rest = rest.trim_start();
    (!rest.starts_with('.')).then_some((u32::from_str_radix(address, 16).ok()?, rest))
}

fn instruction<'a>(address: u32, first: &'a str, second: &str) -> Option<ListedInstruction<'a>> {
    let half = |comment: &str| {
        let (digits, _) = comment.trim().strip_prefix("/* 0x")?.split_once(" */")?;
        u64::from_str_radix(digits, 16).ok().map(u128::from)
    };
    let (text, low) = first.rsplit_once(';')?;
    Some(ListedInstruction {
        address,
        text: text.trim_end(),
        word: half(second)? << 64 | half(low)?,
    })
}
