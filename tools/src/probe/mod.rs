//! Holds the instruction table to nvdisasm, and explores words that the table lacks.

mod nvdisasm;
mod sample;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, ensure};
use warpsmith::Architecture;
use warpsmith_isa::{Generation, INSTRUCTION_SIZE, Opcode, Target, listing, table};

/// Check the instruction table against nvdisasm
#[derive(clap::Args)]
pub struct Arguments {
    /// Sweep only the forms of these opcodes
    opcodes: Vec<Opcode>,
    #[arg(long, default_value = "sm_90a")]
    arch: Architecture,
    /// How many random instructions to make for each value of each field in each layout
    #[arg(long, default_value_t = 2)]
    rounds: usize,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// List what nvdisasm knows one bit away from each form, and the table does not
    #[arg(long)]
    gaps: bool,
    /// Check the instructions of these listings, from `cuobjdump -sass` or `nvdisasm -hex`
    #[arg(long, num_args = 1.., value_name = "FILE", conflicts_with = "opcodes")]
    listings: Vec<PathBuf>,
    /// Show what flipping each bit of a word does, given in hexadecimal
    #[arg(long, value_name = "WORD", value_parser = parse_word, conflicts_with_all = ["opcodes", "listings"])]
    explore: Option<u128>,
}

fn parse_word(text: &str) -> Result<u128> {
    Ok(u128::from_str_radix(&text.trim_start_matches("0x").replace('_', ""), 16)?)
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut findings = Findings::default();
    if let Some(word) = arguments.explore {
        return explore(word, arguments.arch);
    } else if arguments.gaps {
        return list_gaps(&arguments.samples()?, arguments.arch);
    } else if arguments.listings.is_empty() {
        sweep(&arguments.samples()?.concat(), arguments.arch, &mut findings)?;
    }
    for path in &arguments.listings {
        let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
        for function in listing::read(&text).with_context(|| path.display().to_string())?.functions
        {
            for listed in &function.instructions {
                findings.add(listed.word, listed.text, function.disagreement(listed));
            }
        }
    }
    findings.report()
}

impl Arguments {
    /// For each form that was asked for, its words.
    fn samples(&self) -> Result<Vec<Vec<u128>>> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let generation = generation_of(self.arch)?;
        let is_wanted = |opcode| self.opcodes.is_empty() || self.opcodes.contains(&opcode);
        let mut samples = Vec::new();
        for form in table::FORMS.iter().filter(|form| is_wanted(form.opcode)) {
            let words = sample::sweep(form, generation, self.rounds, &mut random);
            let must_exist = generation == Generation::REFERENCE && form.is_reference();
            ensure!(
                !words.is_empty() || !must_exist,
                "a form of {:?} has no instruction",
                form.opcode
            );
            samples.extend((!words.is_empty()).then_some(words));
        }
        Ok(samples)
    }
}

fn generation_of(arch: Architecture) -> Result<Generation> {
    Ok(Target::of(arch).with_context(|| format!("the table lacks {arch}"))?.generation)
}

fn sweep(words: &[u128], arch: Architecture, findings: &mut Findings) -> Result<()> {
    let name = arch.to_string();
    let function = listing::ListedFunction { architecture: Some(&name), ..Default::default() };
    for (word, printed) in words.iter().zip(nvdisasm::disassemble(words, arch)?) {
        match printed {
            Some((address, text)) => {
                let listed = listing::ListedInstruction { address, text: &text, word: *word };
                findings.add(*word, &text, function.disagreement(&listed));
            }
            None => {
                let text = generation_of(arch)?.decode(*word, 0)?.to_string();
                findings.add(*word, &text, Some("nvdisasm refuses it".into()));
            }
        }
    }
    Ok(())
}

/// nvdisasm's listing of a few instructions of every form.
pub fn list_samples() -> Result<String> {
    const EVERY: usize = 5;
    let mut random = fastrand::Rng::with_seed(0);
    let words: Vec<u128> = (table::FORMS.iter())
        .flat_map(|form| {
            sample::sweep(form, Generation::Sm90, 1, &mut random).into_iter().step_by(EVERY)
        })
        .collect();
    let mut text = String::new();
    for (word, printed) in words.iter().zip(nvdisasm::disassemble(&words, Architecture::SM_90A)?) {
        let (address, instruction) = printed.with_context(|| format!("{word:032x} is refused"))?;
        let (low, high) = (*word as u64, word >> 64);
        text +=
            &format!("/*{address:04x}*/ {instruction} ; /* {low:#018x} */\n/* {high:#018x} */\n");
    }
    Ok(text)
}

fn explore(word: u128, arch: Architecture) -> Result<()> {
    let flipped = (0..u128::BITS).map(|bit| word ^ 1 << bit);
    let words: Vec<u128> = std::iter::once(word).chain(flipped).collect();
    let (generation, printed) = (generation_of(arch)?, nvdisasm::disassemble(&words, arch)?);
    let text = |index: usize| printed[index].as_ref().map_or("(refused)", |(_, text)| text);
    println!("     {}", text(0));
    for (index, &word) in words.iter().enumerate().skip(1) {
        if text(index) != text(0) {
            let is_known = generation.decode(word, index as u32 * INSTRUCTION_SIZE).is_ok();
            let is_new = !is_known && printed[index].is_some();
            println!(
                "{:3}  {}{}",
                index - 1,
                text(index),
                if is_new { "  (not in the table)" } else { "" }
            );
        }
    }
    Ok(())
}

fn list_gaps(samples: &[Vec<u128>], arch: Architecture) -> Result<()> {
    const BITS: std::ops::Range<u32> = 16..92;
    let neighbours = |word: u128| BITS.map(move |bit| word ^ 1 << bit).chain([word]);
    let words: Vec<u128> = samples.iter().flat_map(|words| neighbours(words[0])).collect();
    let (generation, printed) = (generation_of(arch)?, nvdisasm::disassemble(&words, arch)?);
    for (words, printed) in words.chunks(BITS.len() + 1).zip(printed.chunks(BITS.len() + 1)) {
        let Some((_, original)) = &printed[BITS.len()] else { continue };
        for (bit, (word, printed)) in BITS.zip(words.iter().zip(printed)) {
            let Some((address, text)) = printed else { continue };
            // A target changes with the address, whatever the bit does.
            let is_new = text.split("0x").next() != original.split("0x").next();
            let is_valid = !text.contains("INVALID") && !text.contains("???");
            if is_valid && is_new && generation.decode(*word, *address).is_err() {
                println!("{word:032x}  bit {bit}  {text}");
            }
        }
    }
    Ok(())
}

/// The disagreements, by opcode.
#[derive(Default)]
struct Findings {
    checked: usize,
    by_code: BTreeMap<u16, Vec<String>>,
}

impl Findings {
    const SHOWN: usize = 3;

    fn add(&mut self, word: u128, text: &str, disagreement: Option<String>) {
        self.checked += 1;
        if let Some(disagreement) = disagreement {
            let finding = format!("{word:032x}  {text}\n    {disagreement}");
            self.by_code.entry(word as u16 % 0x200).or_default().push(finding);
        }
    }

    fn report(self) -> Result<()> {
        for findings in self.by_code.values() {
            let step = findings.len().div_ceil(Self::SHOWN);
            findings.iter().step_by(step).for_each(|finding| println!("{finding}"));
            if step > 1 {
                println!("    ({} with this opcode)", findings.len());
            }
        }
        let count: usize = self.by_code.values().map(Vec::len).sum();
        ensure!(count == 0, "{count} of {} instructions disagree", self.checked);
        println!("all {} instructions agree", self.checked);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_prints_as_in_nvdisasm() {
        let Some(_) = crate::outside::tool("nvdisasm") else { return };
        for arch in ["sm_75", "sm_80", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120a"] {
            let (arch, opcodes, listings) = (arch.parse().unwrap(), Vec::new(), Vec::new());
            let (rounds, seed, gaps, explore) = (1, 0, false, None);
            run(Arguments { opcodes, arch, rounds, seed, gaps, listings, explore }).unwrap();
        }
    }
}
