//! A kernel's instructions, and what has to follow them when an edit moves them.

use std::collections::{BTreeMap, BTreeSet};

use warpsmith_cubin::Kernel;
use warpsmith_isa::{
    self as isa, INSTRUCTION_SIZE, Instruction, Modifier, Modifiers, Opcode, Operand,
};

use super::TextError;

/// The code of a kernel is a multiple of this many instructions.
const CODE_GRAIN: usize = 8;

/// A kernel whose code is not encoded yet. Targets and directives agree with the order of `lines`.
pub struct Listing {
    pub kernel: Kernel,
    pub lines: Vec<Line>,
    /// The line of its `.kernel`.
    pub number: usize,
}

#[derive(Clone)]
pub struct Line {
    pub number: usize,
    /// The address that it had, and that the directives know it by. A new instruction has none.
    pub origin: Option<u32>,
    pub body: Body,
    /// Whether it moves the address of a label into a register.
    pub holds_address: bool,
}

#[derive(Clone)]
pub enum Body {
    Known(Instruction),
    Unknown(u128),
}

pub fn address_of(index: usize) -> u32 {
    index as u32 * INSTRUCTION_SIZE
}

pub fn label_of(address: u32) -> String {
    format!(".L_{address:04x}")
}

/// The immediate of an instruction that does nothing but move one.
pub fn return_address_mut(instruction: &mut Instruction) -> Option<&mut u32> {
    let is_zero = |source: &Operand| matches!(source, Operand::Register(it) if it.is_null());
    match (instruction.opcode, &mut instruction.sources[..]) {
        (Opcode::MOV | Opcode::UMOV, [Operand::Immediate(bits), ..]) => Some(bits),
        (Opcode::IMAD, [left, _, Operand::Immediate(bits), ..]) if is_zero(left) => Some(bits),
        _ => None,
    }
}

impl Line {
    pub fn instruction(&self) -> Option<&Instruction> {
        match &self.body {
            Body::Known(instruction) => Some(instruction),
            Body::Unknown(_) => None,
        }
    }

    /// The places in the code that it names.
    pub fn places_mut(&mut self) -> Vec<&mut u32> {
        let Body::Known(instruction) = &mut self.body else { return Vec::new() };
        if self.holds_address {
            return Vec::from_iter(return_address_mut(instruction));
        }
        let targets = instruction.sources.iter_mut().filter_map(|source| match source {
            Operand::Target(target) => Some(target),
            _ => None,
        });
        targets.collect()
    }
}

impl Listing {
    /// Brings the directives up to date with where the instructions are now. `entry` says where
    /// each of the kernel's entry points has gone.
    pub fn follow_moves(&mut self, entry: impl Fn(u32) -> u32) -> Result<(), TextError> {
        let mut places = BTreeMap::new();
        for (index, line) in self.lines.iter().enumerate().rev() {
            places.extend(line.origin.map(|origin| (origin, address_of(index))));
        }
        let stays = |(index, line): (usize, &Line)| line.origin == Some(address_of(index));
        if !self.kernel.relocations.is_empty() && !self.lines.iter().enumerate().all(stays) {
            return Err(TextError::new(self.number, "code that has relocations cannot move"));
        }
        self.check_calls(&entry)?;
        let shifts =
            self.move_jump_tables(&entry).map_err(|error| TextError::new(self.number, error))?;
        // What was said of a deleted instruction goes to the next one.
        let end = address_of(self.lines.len() - 1);
        let place = |address: u32| places.range(address..).next().map_or(end, |(_, &new)| new);
        let old_end =
            places.last_key_value().map_or(0, |(old, _)| old.saturating_add(INSTRUCTION_SIZE));
        let starts = BTreeSet::from_iter(self.kernel.entry_points());
        for function in &mut self.kernel.functions {
            let last = match function.offset.saturating_add(function.size) {
                last if last >= old_end => end + INSTRUCTION_SIZE,
                last if starts.contains(&last) => entry(last),
                last => place(last),
            };
            function.size = last.saturating_sub(entry(function.offset));
        }
        self.kernel.move_places(entry, place);

        for (index, line) in self.lines.iter_mut().enumerate() {
            let origin = line.origin.replace(address_of(index));
            if let Body::Known(Instruction { opcode: Opcode::BRX | Opcode::BRXU, sources, .. }) =
                &mut line.body
                && let (Some(Operand::Immediate(distance)), Some(origin)) =
                    (sources.last_mut(), origin)
            {
                // It counts from the branch, and must keep leading to the same place.
                let moved = origin.wrapping_add(shifts.get(&origin).copied().unwrap_or(0));
                *distance = distance.wrapping_add(moved).wrapping_sub(address_of(index));
            }
        }
        Ok(())
    }

    /// Refuses the moves that would leave an address behind in data or in an unlabelled move.
    fn check_calls(&mut self, entry: &impl Fn(u32) -> u32) -> Result<(), TextError> {
        let named = self.lines.iter_mut().filter(|line| {
            line.holds_address || line.instruction().is_some_and(|it| it.opcode == Opcode::LEPC)
        });
        let named = BTreeSet::from_iter(named.flat_map(Line::places_mut).map(|place| *place));
        let functions = &self.kernel.functions;
        let starts = BTreeSet::from_iter(functions.iter().map(|function| entry(function.offset)));
        let functions_move = functions.iter().any(|it| entry(it.offset) != it.offset);
        for (index, line) in self.lines.iter().enumerate() {
            let Some(call) = line.instruction().filter(|it| it.opcode == Opcode::CALL) else {
                continue;
            };
            let is_own = !call.modifiers.contains(Modifier::ABS);
            let is_indirect = call.reads().any(|register| !register.file.is_predicate());
            let returns = is_indirect
                || call
                    .sources
                    .iter()
                    .any(|it| matches!(it, Operand::Target(at) if starts.contains(at)));
            let complaint = if is_own && is_indirect && functions_move {
                "functions cannot move in a kernel that calls through pointers"
            } else if returns
                && line.origin != Some(address_of(index))
                && !named.contains(&address_of(index + 1))
            {
                "the call has moved, and no instruction names a label just after it to return to"
            } else {
                continue;
            };
            return Err(TextError::new(line.number, complaint));
        }
        Ok(())
    }

    /// An indirect branch reads its target from a table of literals, or else computes it. Then its
    /// targets must move together, and the branch's origin is listed with how far they have moved.
    fn move_jump_tables(
        &mut self,
        entry: &impl Fn(u32) -> u32,
    ) -> Result<BTreeMap<u32, u32>, String> {
        let words = self.kernel.literals.as_chunks_mut().0;
        let stored = BTreeSet::from_iter(words.iter().map(|word| u32::from_le_bytes(*word)));
        let (mut tabled, mut shifts) = (BTreeSet::new(), BTreeMap::new());
        for (origin, targets) in &self.kernel.indirect_branches {
            let shift = |target: &u32| entry(*target).wrapping_sub(*target);
            if targets.iter().all(|target| stored.contains(target)) {
                tabled.extend(targets.iter().copied());
            } else if let Some(&stray) = targets.iter().find(|it| shift(it) != shift(&targets[0])) {
                return Err(format!(
                    "{} must keep its distance from {}",
                    label_of(stray),
                    label_of(targets[0])
                ));
            } else {
                shifts.insert(*origin, shift(&targets[0]));
            }
        }
        for word in words.iter_mut().filter(|word| tabled.contains(&u32::from_le_bytes(**word))) {
            *word = entry(u32::from_le_bytes(*word)).to_le_bytes();
        }
        Ok(shifts)
    }

    pub fn encode(mut self) -> Result<Self, TextError> {
        for (index, line) in self.lines.iter().enumerate() {
            let address = address_of(index);
            self.kernel.code.push(match &line.body {
                &Body::Unknown(word) => word,
                Body::Known(instruction) => {
                    self.kernel
                        .exits
                        .extend((instruction.opcode == Opcode::EXIT).then_some(address));
                    isa::encode(instruction, address)
                        .map_err(|error| TextError::new(line.number, error))?
                }
            });
        }
        let mut filler = Instruction::new(Opcode::NOP, Modifiers::NONE, [], []);
        filler.control.yields = true;
        let filler = isa::encode(&filler, 0).expect("the padding has an encoding");
        self.kernel.code.resize(self.lines.len().next_multiple_of(CODE_GRAIN), filler);
        Ok(self)
    }
}
