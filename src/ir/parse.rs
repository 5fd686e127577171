//! Reads the text form of a function.
//!
//! The names of operations, types and roles are those of their variants, so a new one needs no
//! work here. What a function knows of its callees has no text.

use std::str::FromStr;

use cranelift_entity::EntityRef;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use strum::VariantArray;
use warpsmith_isa::{Adjust, Modifier, Modifiers, Opcode, SpecialRegister};

use super::{
    Block, CallTarget, Footprint, Function, Instruction, Machine, Op, Operand, Packed, Role,
    Source, Spaces, Traits, Type, Value,
    print::{PREFIXES, spelling},
    verify,
};
use crate::Span;

/// Blocks, values and callees have numbers below this.
const MAX_NUMBER: usize = 1 << 22;
/// The rank of a block whose number the text has skipped so far.
const UNDECLARED: u32 = u32::MAX;

/// Why a text is not a function.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ParseError {
    /// Counted from 1.
    pub line: usize,
    pub message: String,
}

type Parsed<T> = Result<T, String>;

impl FromStr for Function {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lines = text.lines().map(|line| line.split("//").next().unwrap_or_default().trim());
        let lines = Vec::from_iter((1..).zip(lines).filter(|(_, line)| !line.is_empty()));
        let at = |line: usize| move |message: String| ParseError { line, message };
        let mut function = Function::default();
        // A phi reads what a later line defines, so everything is declared first.
        for &(number, line) in &lines {
            function.declare(line).map_err(at(number))?;
        }
        let mut block = None;
        for &(number, line) in &lines {
            function.read_line(line, &mut block).map_err(at(number))?;
        }
        function
            .join_blocks()
            .and_then(|()| verify(&function))
            .map_err(at(lines.first().map_or(1, |it| it.0)))?;
        Ok(function)
    }
}

impl Function {
    fn declare(&mut self, line: &str) -> Parsed<()> {
        if let Some(head) = line.strip_suffix(':') {
            let block = numbered::<Block>(first_word(head).0, "block")?;
            while self.blocks.len() <= block.index() {
                self.add_block(UNDECLARED);
            }
            if self.blocks[block].rank != UNDECLARED {
                return Err(format!("{block} is defined twice"));
            }
            self.blocks[block].rank = self.order.len() as u32;
            self.order.push(block);
            return Ok(());
        }
        for declaration in split_results(line).0 {
            let (name, words) = declaration.split_once(':').ok_or("a result needs a type")?;
            let value = numbered::<Value>(name, "v")?;
            while self.values.len() <= value.index() {
                self.add_value(Type::Word);
            }
            let mut words = words.split_whitespace();
            while let Some(word) = words.next() {
                match word {
                    "uniform" => self[value].is_uniform = true,
                    "pinned" => self[value].is_pinned = true,
                    "in" => self[value].fixed = Some(number(words.next().unwrap_or_default())?),
                    _ => self[value].ty = variant(word, "a type")?,
                }
            }
        }
        Ok(())
    }

    fn read_block_head(&mut self, head: &str) -> Parsed<Block> {
        let mut words = head.split([' ', ',']).filter(|word| !word.is_empty());
        let block = self.block(words.next().unwrap_or_default())?;
        while let Some(word) = words.next() {
            match word {
                "from" => {}
                "withholds" => self[block].withheld = number(words.next().unwrap_or_default())?,
                "cold" => self[block].is_cold = true,
                "converged" => self[block].is_converged = true,
                "rolled" => self[block].keeps_rolled = true,
                _ => {
                    let from = self.block(word)?;
                    self.add_predecessor(block, from);
                }
            }
        }
        Ok(block)
    }

    fn read_line(&mut self, line: &str, current: &mut Option<Block>) -> Parsed<()> {
        if let Some(head) = line.strip_suffix(':') {
            *current = Some(self.read_block_head(head)?);
            return Ok(());
        }
        let block = current.ok_or("an instruction must follow a block's name")?;
        let (declarations, rest) = split_results(line);
        let (rest, successors) = rest.split_once(" to ").unwrap_or((rest, ""));
        for name in listed(successors) {
            let next = self.block(name)?;
            self[block].successors.push(next);
        }
        let (guard, rest) = rest
            .strip_prefix('@')
            .map(first_word)
            .map_or((None, rest), |(guard, rest)| (Some(guard), rest));
        let (name, operands) = first_word(rest);
        let results =
            declarations.map(|it| numbered(it.split(':').next().unwrap_or_default(), "v"));
        let mut instruction = Instruction {
            op: name.parse()?,
            results: results.collect::<Parsed<_>>()?,
            operands: listed(operands)
                .map(|text| self.read_operand(text))
                .collect::<Parsed<_>>()?,
            span: Span::default(),
        };
        if let Some(guard) = guard {
            instruction.set_guard(self.read_operand(guard)?);
        }
        let inst = self.add_instruction(instruction);
        self[block].insts.push(inst);
        if let Some(callee) = self.call(inst).map(|call| call.callee.index().min(MAX_NUMBER)) {
            while self.calls.callees.len() <= callee {
                self.calls.callees.push((CallTarget::Pointer, Footprint::default()));
            }
        }
        Ok(())
    }

    /// Gives each block that has no `from` its predecessors, in the order of the text.
    fn join_blocks(&mut self) -> Parsed<()> {
        let is_open = Vec::from_iter(self.blocks.values().map(|data| data.predecessors.is_empty()));
        for block in self.order.clone() {
            for next in self[block].successors.clone().into_iter().filter(|it| is_open[it.index()])
            {
                self.add_predecessor(next, block);
            }
        }
        match self.order.first() {
            Some(&entry) if self[entry].predecessors.is_empty() => Ok(()),
            _ => Err("a function starts with a block that nothing leads to".into()),
        }
    }

    fn block(&self, name: &str) -> Parsed<Block> {
        let block = numbered(name, "block")?;
        let is_defined = self.blocks.get(block).is_some_and(|data| data.rank != UNDECLARED);
        is_defined.then_some(block).ok_or_else(|| format!("there is no {block}"))
    }

    fn read_operand(&self, whole: &str) -> Parsed<Operand> {
        let (role, mut text) = match whole.split_once(':') {
            Some((role, rest)) => (variant(role, "a role")?, rest),
            None if whole.starts_with('+') => (Role::Continued, &whole[1..]),
            None if whole.starts_with('#') => (Role::Literal, &whole[1..]),
            None => (Role::Plain, whole),
        };
        let mut adjust = Adjust::empty();
        for (flag, prefix) in PREFIXES {
            if let Some(rest) = text.strip_prefix(prefix) {
                (adjust, text) = (adjust | flag, rest);
            }
        }
        let mut parts = text.split('.');
        let mut operand = self.read_source(parts.next().unwrap_or_default())?;
        for suffix in parts {
            match Adjust::from_name(suffix) {
                Some(flag) => adjust |= flag,
                None => operand.ty = variant(suffix, "a type or an adjustment")?,
            }
        }
        match operand.source {
            Source::Immediate(bits) if bits.0 > operand.ty.mask() => {
                Err(format!("`{whole}` does not fit its type"))
            }
            _ => Ok(Operand { role, adjust, ..operand }),
        }
    }

    fn read_source(&self, text: &str) -> Parsed<Operand> {
        let source = if let Ok(truth) = text.parse::<bool>() {
            return Ok(if truth { Operand::TRUE } else { Operand::FALSE });
        } else if text == "undefined" {
            Source::Undefined
        } else if text.starts_with('v') {
            let value = Some(numbered(text, "v")?).filter(|&value| self.values.is_valid(value));
            return value
                .map(|value| self.operand(value))
                .ok_or_else(|| format!("there is no {text}"));
        } else if let Some((file, index)) = text.split_once('#') {
            Source::Register(variant(file, "a register file")?, number(index)?)
        } else if let Some((symbol, part)) = text.split_once('/') {
            Source::Symbol(numbered(symbol, "symbol")?, variant(part, "a part of an address")?)
        } else if text.starts_with("block") {
            Source::Block(self.block(text)?)
        } else if let Some(name) = text.strip_prefix("SR_") {
            let register = SpecialRegister::VARIANTS.iter().find(|&it| <&str>::from(it) == name);
            Source::Special(*register.ok_or_else(|| format!("there is no {text}"))?)
        } else if let Some((bank, offset)) =
            text.strip_prefix("c[").and_then(|it| it.strip_suffix(']')?.split_once("]["))
        {
            Source::Constant { bank: number(bank)?, offset: number(offset)? }
        } else {
            Source::Immediate(Packed(number(text)?))
        };
        Ok(Operand::new(source, Type::Word))
    }
}

impl FromStr for Op {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let mut words = text.split('.');
        let name = words.next().unwrap_or_default();
        if let Ok(opcode) = name.parse::<Opcode>() {
            return words
                .try_fold(Machine::new(opcode, Modifiers::NONE), with_suffix)
                .map(Self::from);
        }
        if name == "generic" {
            let spaces = words.map(|word| Spaces::from_name(&word.to_uppercase()));
            let spaces =
                Option::from_iter(spaces).ok_or_else(|| format!("`{text}` names no space"));
            return spaces.map(Self::Generic);
        }
        let (name, details) = (camel_case(name), Vec::from_iter(words.map(camel_case)));
        let own = match &details[..] {
            [] => json!(name),
            [only] => json!({ &name: only }),
            several => json!({ &name: several }),
        };
        let comparison = Vec::from_iter(std::iter::once(&name).chain(&details));
        let readings = [json!({ "Binary": own }), json!({ "Compare": comparison }), own];
        let op = readings.into_iter().find_map(|reading| serde_json::from_value(reading).ok());
        op.ok_or_else(|| format!("`{text}` is not an operation"))
    }
}

fn with_suffix(machine: Machine, word: &str) -> Parsed<Machine> {
    let modifier = Modifier::VARIANTS.iter().find(|&&modifier| spelling(modifier) == word);
    match (modifier, Traits::from_name(&word.to_uppercase())) {
        (Some(&modifier), _) if machine.modifiers.len() < Modifiers::CAPACITY => {
            Ok(machine.with(modifier))
        }
        (None, Some(traits)) => Ok(machine.with_traits(traits)),
        _ => Err(format!("`{word}` is not a modifier that fits")),
    }
}

/// The declarations of a line's results, and the rest of it.
fn split_results(line: &str) -> (impl Iterator<Item = &str>, &str) {
    let (results, rest) = line.split_once(" = ").unwrap_or(("", line));
    (listed(results), rest)
}

fn listed(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

fn number<T: TryFrom<u64>>(text: &str) -> Parsed<T> {
    let wide =
        text.strip_prefix("0x").map_or(text.parse(), |digits| u64::from_str_radix(digits, 16));
    wide.ok()
        .and_then(|wide| wide.try_into().ok())
        .ok_or_else(|| format!("`{text}` is not a number that fits"))
}

/// Such as `v3`.
fn numbered<T: EntityRef>(text: &str, prefix: &str) -> Parsed<T> {
    let index = text.strip_prefix(prefix).and_then(|digits| digits.parse().ok());
    let index = index.filter(|&index| index < MAX_NUMBER);
    index
        .map(T::new)
        .ok_or_else(|| format!("`{text}` is not {prefix} and a number below {MAX_NUMBER}"))
}

fn variant<T: DeserializeOwned>(name: &str, what: &str) -> Parsed<T> {
    serde_json::from_value(Json::from(camel_case(name)))
        .map_err(|_| format!("`{name}` is not {what}"))
}

fn camel_case(name: &str) -> String {
    let capitalized = |word: &str| {
        let mut letters = word.chars();
        String::from_iter(
            letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters),
        )
    };
    name.split('_').map(capitalized).collect()
}
