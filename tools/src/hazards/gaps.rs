//! The gaps between dependent instructions in straight code, and the file of the least ones.
//!
//! Nothing here asks the timing table for a figure, or the hazard checker for a verdict.

use std::{collections::BTreeMap, fmt, str::FromStr};

use anyhow::{Context, Result, bail};
use warpsmith_analysis::hazard::{Access, Role, are_exclusive};
use warpsmith_isa::{
    Generation, Instruction, RegisterFile,
    timing::{Class, LONGEST_GAP, Read},
};

const FILES: [(RegisterFile, &str); 4] = [
    (RegisterFile::General, "R"),
    (RegisterFile::Uniform, "UR"),
    (RegisterFile::Predicate, "P"),
    (RegisterFile::UniformPredicate, "UP"),
];

/// A kind of dependence: everything that a figure of the timing table depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    pub file: RegisterFile,
    pub first: Class,
    /// Whether it is about the high word of an `IMAD.WIDE`.
    pub is_high_word: bool,
    pub order: Order,
    pub second: Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    ReadAfterWrite(Read),
    WriteAfterWrite { is_guarded: bool },
    WriteAfterRead,
}

/// Two dependent instructions, by their indices.
pub struct Gap {
    pub pair: Pair,
    pub first: usize,
    pub second: usize,
    pub cycles: u8,
}

/// Every dependence on an instruction of fixed latency that no branch separates.
pub fn gaps(code: &[Instruction]) -> Vec<Gap> {
    let accesses: Vec<_> = code.iter().map(Access::all_of).collect();
    let mut gaps = Vec::new();
    let is_timed = |&index: &usize| code[index].generation.timing().is_timed(class(&code[index]));
    for first in (0..code.len()).filter(is_timed) {
        for &earlier in &accesses[first] {
            let (mut words, mut cycles) = (earlier.words(), 0);
            for second in first + 1..code.len() {
                let stall = code[second - 1].control.stall;
                cycles += stall;
                if stall == 0 || cycles > LONGEST_GAP || class(&code[second - 1]) == Class::Branch {
                    break;
                }
                if are_exclusive(code[first].guard, code[second].guard) {
                    continue;
                }
                for &later in &accesses[second] {
                    let shared = words & earlier.shared_with(later);
                    let pair = Pair::new((&code[first], earlier), (&code[second], later), shared);
                    gaps.extend(pair.map(|pair| Gap { pair, first, second, cycles }));
                    // An access after a write is ordered through it.
                    if later.role == Role::Write {
                        words &= !shared;
                    }
                }
            }
        }
    }
    gaps
}

pub fn class(instruction: &Instruction) -> Class {
    instruction.class()
}

impl Pair {
    fn new(
        (first, earlier): (&Instruction, Access),
        (second, later): (&Instruction, Access),
        shared_words: u128,
    ) -> Option<Self> {
        let file = earlier.registers.file;
        let order = match (earlier.role, later.role) {
            // A general register is read at the same time as data and as an address.
            (Role::Write, Role::Read(Read::Address)) if file == RegisterFile::General => {
                Order::ReadAfterWrite(Read::Data)
            }
            (Role::Write, Role::Read(read)) => Order::ReadAfterWrite(read),
            (Role::Write, Role::Write) => {
                Order::WriteAfterWrite { is_guarded: !first.guard.is_null() }
            }
            (Role::Read(Read::Guard), _) | (Role::Read(_), Role::Read(_)) => return None,
            (Role::Read(_), Role::Write) => Order::WriteAfterRead,
        };
        let (first, second) = (class(first), class(second));
        let is_high_word =
            first == Class::MultiplyWide && earlier.role == Role::Write && shared_words > 1;
        (shared_words != 0).then_some(Self { file, first, is_high_word, order, second })
    }
}

impl Order {
    const OVERWRITES: [(Self, &str); 3] = [
        (Self::WriteAfterWrite { is_guarded: false }, "Rewrite"),
        (Self::WriteAfterWrite { is_guarded: true }, "GuardedRewrite"),
        (Self::WriteAfterRead, "Overwrite"),
    ];
}

impl fmt::Display for Order {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ReadAfterWrite(read) => read.fmt(out),
            _ => out.write_str(name_in(&Self::OVERWRITES, *self)),
        }
    }
}

fn name_in<T: PartialEq>(names: &[(T, &'static str)], wanted: T) -> &'static str {
    names.iter().find(|(value, _)| *value == wanted).map_or("?", |(_, name)| name)
}

fn value_in<T: Copy>(names: &[(T, &str)], wanted: &str) -> Option<T> {
    names.iter().find(|(_, name)| *name == wanted).map(|(value, _)| *value)
}

/// The least gap of each pair. As text, the pairs that differ only in the second class share a line.
#[derive(Default)]
pub struct LeastGaps(pub BTreeMap<Pair, u8>);

impl LeastGaps {
    /// What `mine-latencies` last wrote.
    pub fn committed(machine: Generation) -> Result<Self> {
        let text = match machine {
            Generation::Sm75 => include_str!("../../data/least-gaps-sm_75.txt"),
            Generation::Sm80 => include_str!("../../data/least-gaps-sm_80.txt"),
            Generation::Sm86 => include_str!("../../data/least-gaps-sm_86.txt"),
            Generation::Sm89 => include_str!("../../data/least-gaps-sm_89.txt"),
            Generation::Sm90 => include_str!("../../data/least-gaps.txt"),
            Generation::Sm100 => include_str!("../../data/least-gaps-sm_100.txt"),
            Generation::Sm103 => include_str!("../../data/least-gaps-sm_103.txt"),
            Generation::Sm120 => include_str!("../../data/least-gaps-sm_120.txt"),
            Generation::Unknown => anyhow::bail!("no gaps have been mined for {machine:?}"),
        };
        text.parse()
    }
}

impl fmt::Display for LeastGaps {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let all: Vec<_> = self.0.iter().collect();
        let row = |pair: &Pair| (pair.file, pair.first, pair.is_high_word, pair.order);
        for line in all.chunk_by(|one, other| row(one.0) == row(other.0)) {
            let (file, first, is_high_word, order) = row(line[0].0);
            let high = if is_high_word { ".high" } else { "" };
            write!(out, "{} {first}{high} {order}", name_in(&FILES, file))?;
            line.iter().try_for_each(|(pair, cycles)| write!(out, " {}={cycles}", pair.second))?;
            writeln!(out)?;
        }
        Ok(())
    }
}

impl FromStr for LeastGaps {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut least = Self::default();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let [file, first, order, ref cells @ ..] = line.split(' ').collect::<Vec<_>>()[..]
            else {
                bail!("too short a line: {line}");
            };
            let file = value_in(&FILES, file).context("unknown register file")?;
            let is_high_word = first.ends_with(".high");
            let first = first.trim_end_matches(".high").parse()?;
            let order = match value_in(&Order::OVERWRITES, order) {
                Some(order) => order,
                None => Order::ReadAfterWrite(order.parse()?),
            };
            for cell in cells {
                let (second, cycles) = cell.split_once('=').context("a cell without a gap")?;
                let pair = Pair { file, first, is_high_word, order, second: second.parse()? };
                least.0.insert(pair, cycles.parse()?);
            }
        }
        Ok(least)
    }
}
