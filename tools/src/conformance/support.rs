//! Which forms each assembler accepts, as a page of documentation.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fastrand::Rng;
use rayon::prelude::*;
use warpsmith::{
    OptimizationLevel,
    ptx::{
        Opcode, Space,
        signatures::{EXAMPLE_DECLARATIONS, Mnemonic},
    },
};

use super::{
    forms::{self, Entry, target},
    judge, ptxas,
};

/// The most words or mnemonics that one cell of the table lists.
const MAX_LISTED: usize = 6;

/// A parameter that can be written, and values for the registers that serve as addresses.
const PROLOGUE: &str = ".param .align 16 .b8 argument[32]; \
    mov.u64 %b64_0, %clock64; mov.u32 %b32_0, %clock;";

fn example(Entry { mnemonic, form }: &Entry) -> String {
    let text = form.example(mnemonic);
    match mnemonic.opcode == Opcode::St && mnemonic.space(0) == Some(Space::Param) {
        true => text.replace("[%b64_0]", "[argument]"),
        false => text,
    }
}

/// A module in which the examples start on line [`first_line`], one to a line.
fn module(examples: &[String]) -> String {
    let (header, body) = (forms::header(), examples.join("\n"));
    format!(
        "{header}.func callee() {{ ret; }}\n\
         .entry k() .maxntid 128 .maxnreg 232 {{ {EXAMPLE_DECLARATIONS} {PROLOGUE}\n{body}\n}}\n"
    )
}

fn first_line() -> usize {
    module(&[]).lines().count() - 1
}

/// Whether the front end of ptxas accepts each example.
fn ptxas_accepts(examples: &[String]) -> Result<Vec<bool>> {
    let architecture = format!("-arch={}", target()).replace("sm_", "compute_");
    let Err(log) = ptxas::assemble(&module(examples), &[&architecture])? else {
        return Ok(vec![true; examples.len()]);
    };
    let first = first_line();
    let place = |line: &str| line.split_once(", line ")?.1.split_once(';')?.0.parse().ok();
    let refused: BTreeSet<usize> =
        log.lines().filter(|line| line.contains("; error")).filter_map(place).collect();
    let is_complete = log.contains("aborted due to errors") && !log.contains("; fatal");
    if examples.len() == 1 || is_complete && !refused.is_empty() {
        let accepts = |index| examples.len() > 1 && !refused.contains(&(first + index));
        return Ok((0..examples.len()).map(accepts).collect());
    }
    let (left, right) = examples.split_at(examples.len() / 2);
    Ok([ptxas_accepts(left)?, ptxas_accepts(right)?].concat())
}

/// Without optimization nothing is removed before it has been encoded.
fn assemble(example: String) -> Result<Vec<u8>, String> {
    judge::assemble(&module(&[example]), OptimizationLevel::O0)
}

/// One form, and who takes it.
struct Acceptance {
    mnemonic: Mnemonic,
    ours: bool,
    theirs: bool,
}

struct Row {
    opcode: Opcode,
    is_partial: bool,
    forms: Vec<Acceptance>,
}

impl Row {
    fn new(opcode: Opcode, limit: usize) -> Result<Self> {
        // Forms for other targets are sampled apart, so that they crowd out none for this one.
        let [present, absent] =
            [(true, limit), (false, limit / 10)].map(|(is_on_target, limit)| {
                let is_wanted = |entry: &Entry| entry.is_on_target() == is_on_target;
                forms::entries(opcode, limit, &mut Rng::with_seed(0), is_wanted)
            });
        let entries: Vec<_> = present.sample.into_iter().chain(absent.sample).collect();
        let examples: Vec<_> = entries.iter().map(example).collect();
        let theirs = ptxas_accepts(&examples)?;
        let forms =
            entries.into_par_iter().zip(examples).zip(theirs).map(|((entry, example), theirs)| {
                let ours = assemble(example).is_ok();
                Acceptance { mnemonic: entry.mnemonic, ours, theirs }
            });
        Ok(Self { opcode, is_partial: present.is_partial, forms: forms.collect() })
    }

    fn count(&self, ours: bool, theirs: bool) -> usize {
        self.forms.iter().filter(|form| (form.ours, form.theirs) == (ours, theirs)).count()
    }

    fn name(&self) -> String {
        format!("`{}`{}", self.opcode, if self.is_partial { "\\*" } else { "" })
    }

    /// The forms that only one side accepts, by the words that set them apart from those that both
    /// do, or else by their mnemonics.
    fn one_sided(&self, ours: bool) -> String {
        let words = |form: &Acceptance| -> Vec<String> {
            form.mnemonic.to_string().split('.').skip(1).map(|word| format!(".{word}")).collect()
        };
        let shared = self.forms.iter().filter(|form| form.ours && form.theirs);
        let common: BTreeSet<_> = shared.flat_map(words).collect();
        let mut groups = BTreeMap::<String, usize>::new();
        for form in self.forms.iter().filter(|form| form.ours == ours && form.theirs != ours) {
            let telling = words(form).into_iter().find(|word| !common.contains(word));
            *groups.entry(telling.unwrap_or_else(|| form.mnemonic.to_string())).or_default() += 1;
        }
        let total: usize = groups.values().sum();
        let listed: Vec<_> = groups.keys().take(MAX_LISTED).map(|key| format!("`{key}`")).collect();
        let more = if groups.len() > MAX_LISTED { ", ..." } else { "" };
        match total {
            0 => String::new(),
            _ if self.count(true, true) == 0 => format!("all {total}"),
            _ => format!("{total}: {}{more}", listed.join(", ")),
        }
    }
}

/// Names in running text, in lines of a readable length.
fn paragraph(names: impl Iterator<Item = String>) -> String {
    let names: Vec<_> = names.collect();
    names.chunks(6).map(|line| line.join(", ")).collect::<Vec<_>>().join(",\n")
}

pub fn page(opcodes: &[Opcode], limit: usize, version: &str) -> Result<String> {
    let rows: Vec<_> = opcodes.par_iter().map(|&it| Row::new(it, limit)).collect::<Result<_>>()?;
    let total = |ours, theirs| rows.iter().map(|row| row.count(ours, theirs)).sum::<usize>();
    let [both, missing, extra, neither] =
        [(true, true), (false, true), (true, false), (false, false)].map(|(a, b)| total(a, b));
    let (equal, unequal): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| row.forms.iter().all(|form| form.ours == form.theirs));
    let (whole, absent): (Vec<_>, Vec<_>) =
        equal.into_iter().partition(|row| row.count(true, true) > 0);
    let whole =
        paragraph(whole.iter().map(|row| format!("{} {}", row.name(), row.count(true, true))));
    let absent = paragraph(absent.into_iter().map(Row::name));
    let line = |row: &&Row| {
        let (name, both) = (row.name(), row.count(true, true));
        format!("| {name} | {both} | {} | {} |\n", row.one_sided(false), row.one_sided(true))
    };
    let target = target();
    let table: String = unequal.iter().map(line).collect();
    Ok(format!(
        "# PTX support

Generated by `warpsmith-tools conformance --support docs/guide/ptx-support.md`.

A form is a mnemonic with one list of operands. One example of each form in the signature table was
given to warpsmith, which had to produce machine code, and to the front end of ptxas {version}, both for
`{target}`. \\* marks an instruction with too many combinations of modifiers: from each of its lines in the
table, a random {limit} mnemonics were taken. Forms for other targets are sampled ten times as thinly.
[Conformance](../internals/testing.md#conformance) compares what the accepted forms compute.

| accepted by | forms |
| --- | --- |
| both | {both} |
| ptxas only | {missing} |
| warpsmith only | {extra} |
| neither | {neither} |

## Differences

| instruction | both accept | missing from warpsmith | refused by ptxas only |
| --- | --- | --- | --- |
{table}
## Complete

Both accept the same forms of these instructions, and this many:

{whole}.

Neither accepts any form of {absent} for this target.
"
    ))
}

#[test]
fn what_the_page_calls_complete_is_assembled() {
    let page = include_str!("../../../docs/guide/ptx-support.md");
    let (_, complete) = page.split_once("## Complete").unwrap();
    let (complete, _) = complete.split_once("Neither accepts").unwrap();
    let opcodes = Opcode::ALL.iter().filter(|opcode| complete.contains(&format!("`{opcode}`")));
    let sample =
        |&opcode| forms::entries(opcode, 1, &mut Rng::with_seed(0), Entry::is_on_target).sample;
    let examples: Vec<_> = opcodes.flat_map(sample).map(|entry| example(&entry)).collect();
    let refusals: Vec<_> =
        examples.par_iter().filter_map(|it| assemble(it.clone()).err()).collect();
    assert!(examples.len() > 300 && refusals.is_empty(), "{refusals:#?}");
}
