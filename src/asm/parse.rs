//! Reads the text.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use warpsmith_cubin::{Cubin, Kernel};
use warpsmith_isa::{self as isa, Control, Generation, Scoreboard, Target, timing::MAX_STALL};

use super::{
    Controls, TextError, VERSION,
    layout::{Body, Line, Listing, address_of, label_of, return_address_mut},
    metadata::{self, Directive},
};

/// The most instructions of one kernel, which keeps every address within 31 bits.
const MAX_INSTRUCTIONS: usize = 1 << 24;

/// The lines from one `.kernel` to the next, or those before the first.
#[derive(Default)]
struct Section<'a> {
    line: usize,
    name: String,
    directives: Vec<Directive<'a>>,
    /// The index of the instruction after each label.
    labels: FxHashMap<&'a str, usize>,
    instructions: Vec<(usize, &'a str)>,
}

/// The module without its kernels, and those.
pub fn parse(text: &str, controls: Controls) -> Result<(Cubin, Vec<Listing>), TextError> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let mut lines = lines.filter(|(_, text)| !text.is_empty() && !text.starts_with("//"));
    let mut header = |name: &str| {
        let (line, text) = lines.next().unwrap_or((1, ""));
        let missing = format!("expected {name}, as `warpsmith dis --editable` writes it");
        Ok((line, text.strip_prefix(name).ok_or_else(|| TextError::new(line, missing))?.trim()))
    };
    let (line, version) = header(".sass")?;
    if version.parse() != Ok(VERSION) {
        return Err(TextError::new(
            line,
            format!("version {version} cannot be read, only {VERSION}"),
        ));
    }
    let (line, name) = header(".target")?;
    let architecture = name.parse().map_err(|error| TextError::new(line, error))?;
    let target = Target::of(architecture)
        .ok_or_else(|| TextError::new(line, format!("code for {name} is not supported")))?;

    let sections = split(lines)?;
    if let Some(&(line, _)) = sections[0].instructions.first() {
        return Err(TextError::new(line, "an instruction must follow a .kernel"));
    }
    let cubin = metadata::read(&Cubin::new(architecture), &sections[0].directives)?;
    metadata::check_module(&cubin, target).map_err(|error| TextError::new(line, error))?;
    let listings = sections[1..].iter().map(|section| section.listing(&cubin, target, controls));
    let listings = listings.collect::<Result<_, _>>()?;
    Ok((cubin, listings))
}

fn split<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Result<Vec<Section<'a>>, TextError> {
    let (mut sections, mut current) = (Vec::new(), Section::default());
    let mut names = FxHashMap::default();
    for (line, whole) in lines {
        let text = whole.split_once("//").map_or(whole, |(code, _)| code.trim_end());
        let (word, rest) = whole.split_once(char::is_whitespace).unwrap_or((whole, ""));
        if let Some(label) = text.strip_suffix(':').filter(|it| !it.contains(char::is_whitespace)) {
            match current.labels.entry(label) {
                Entry::Vacant(entry) => _ = entry.insert(current.instructions.len()),
                Entry::Occupied(_) => {
                    return Err(TextError::new(line, format!("{label} is defined twice")));
                }
            }
        } else if word == ".kernel" {
            let name: String = serde_json::from_str(rest)
                .map_err(|_| TextError::new(line, "expected a name in double quotes"))?;
            if let Some(first) = names.insert(name.clone(), line) {
                return Err(TextError::new(
                    line,
                    format!("line {first} has a kernel of this name"),
                ));
            }
            sections.push(std::mem::replace(
                &mut current,
                Section { line, name, ..Section::default() },
            ));
        } else if let Some(name) = word.strip_prefix('.').filter(|&name| name != "word") {
            current.directives.push((line, name, rest));
        } else {
            current.instructions.push((line, text));
        }
    }
    sections.push(current);
    Ok(sections)
}

impl Section<'_> {
    fn listing(
        &self,
        module: &Cubin,
        target: &Target,
        controls: Controls,
    ) -> Result<Listing, TextError> {
        let here = |message: String| TextError::new(self.line, message);
        if !(1..=MAX_INSTRUCTIONS).contains(&self.instructions.len()) {
            return Err(here(format!("a kernel needs 1 to {MAX_INSTRUCTIONS} instructions")));
        }
        let kernel = metadata::read(&Kernel::default(), &self.directives)?;
        let kernel = Kernel { name: self.name.clone(), generation: target.generation, ..kernel };
        metadata::check_kernel(&kernel, module, target).map_err(here)?;
        let lines = self.instructions.iter().enumerate().map(|(index, &(number, text))| {
            self.line(index, number, text, target.generation, controls)
                .map_err(|error| TextError::new(number, error))
        });
        let mut listing =
            Listing { kernel, lines: lines.collect::<Result<_, _>>()?, number: self.line };

        let mut entries = FxHashMap::default();
        for address in listing.kernel.entry_points() {
            let label = label_of(address);
            let index = self.labels.get(label.as_str());
            let index =
                index.ok_or_else(|| here(format!("the directives need the label {label}")))?;
            entries.insert(address, address_of(*index));
        }
        listing.follow_moves(|address| entries[&address])?;
        Ok(listing)
    }

    fn line(
        &self,
        index: usize,
        number: usize,
        text: &str,
        generation: Generation,
        controls: Controls,
    ) -> Result<Line, String> {
        let (origin, text) = match text.strip_prefix("/*").and_then(|rest| rest.split_once("*/")) {
            Some((digits, rest)) => (u32::from_str_radix(digits, 16).ok(), rest.trim_start()),
            None => (None, text),
        };
        let line = |body| Line { number, origin, body, holds_address: false };
        if let Some(digits) = text.strip_prefix(".word") {
            let digits = digits.trim().strip_prefix("0x");
            let word = digits.and_then(|digits| u128::from_str_radix(digits, 16).ok());
            let word = word.ok_or("expected 128 bits in hexadecimal")?;
            let decoded = generation.decode(word, address_of(index));
            return Ok(line(decoded.map_or(Body::Unknown(word), Body::Known)));
        }
        let (text, control) = text.split_once(';').unwrap_or((text, ""));
        let label = text.split_once("`(").and_then(|(_, rest)| Some(rest.split_once(')')?.0));
        let place = label.map(|label| {
            self.labels
                .get(label)
                .map(|&index| address_of(index))
                .ok_or(format!("there is no label {label}"))
        });
        let place = place.transpose()?;
        let (mut instruction, holds_address) =
            match (isa::parse(text, generation, &|_| place), label.zip(place)) {
                (Ok(instruction), _) => (instruction, false),
                (Err(error), None) => return Err(error.to_string()),
                (Err(error), Some((label, place))) => {
                    let numbered = text.replace(&format!("`({label})"), &format!("{place:#x}"));
                    let mut moved = isa::parse(&numbered, generation, &|_| None)
                        .map_err(|_| error.to_string())?;
                    return_address_mut(&mut moved)
                        .ok_or("only a branch or a move can name a label")?;
                    (moved, true)
                }
            };
        if controls == Controls::AsWritten && control.trim().is_empty() {
            return Err("the control word is missing: add `; stall N`, or use --recompute".into());
        }
        let reuse_mask = instruction.control.reuse_mask;
        instruction.control = Control { reuse_mask, ..parse_control(control)? };
        Ok(Line { holds_address, ..line(Body::Known(instruction)) })
    }
}

/// The reverse of [`Control`]'s `Display`.
fn parse_control(text: &str) -> Result<Control, String> {
    let number = |word: Option<&str>, end: usize, what: &str| {
        let number = word.and_then(|word| word.parse::<u8>().ok());
        number
            .filter(|&it| usize::from(it) < end)
            .ok_or(format!("{what} needs a number below {end}"))
    };
    let scoreboard = |word, what| number(word, Scoreboard::COUNT, what).map(Scoreboard);
    let (mut control, mut words) = (Control::default(), text.split_whitespace());
    while let Some(word) = words.next() {
        match word {
            "wait" => {
                for one in words.next().unwrap_or("").split(',') {
                    control.wait_mask |= 1 << scoreboard(Some(one), word)?.0;
                }
            }
            "read" => control.read_scoreboard = Some(scoreboard(words.next(), word)?),
            "write" => control.write_scoreboard = Some(scoreboard(words.next(), word)?),
            "stall" => control.stall = number(words.next(), usize::from(MAX_STALL) + 1, word)?,
            "yield" => control.yields = true,
            _ => return Err(format!("`{word}` is not wait, read, write, stall or yield")),
        }
    }
    Ok(control)
}
