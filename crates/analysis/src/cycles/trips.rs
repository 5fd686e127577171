//! How often a loop goes round, as far as its code tells.
//!
//! A loop that counts to a constant shows its trips. For any other there is only a guess, which
//! serves to rank loops and for nothing else.

use std::collections::BTreeMap;

use warpsmith_isa::{
    Adjust, INSTRUCTION_SIZE, Instruction, Modifier, Opcode, Operand, Register, RegisterFile,
};

/// The trips of a loop whose count is known only at run time.
const USUAL_TRIPS: u32 = 32;
/// How many instructions before a loop are searched for its counter's first value.
const PREHEADER: usize = 256;

type Name = (RegisterFile, u8);

/// A constant, perhaps added to what a register held at the start.
#[derive(Clone, Copy)]
struct Sum {
    base: Option<Name>,
    constant: i32,
}

/// The registers that straight code has written, with their values where those are sums.
#[derive(Default)]
struct Sums(BTreeMap<Name, Option<Sum>>);

/// `trip` has the indices of a loop's instructions, from its header to its branch back.
pub fn trips(code: &[Instruction], trip: &[usize]) -> u32 {
    let is_wait = |&index: &usize| matches!(code[index].opcode, Opcode::SYNCS | Opcode::NANOSLEEP);
    let polls = trip.iter().any(is_wait) && super::Work::of(code, trip).is_none();
    if polls { 1 } else { counted_trips(code, trip).unwrap_or(USUAL_TRIPS) }
}

fn counted_trips(code: &[Instruction], trip: &[usize]) -> Option<u32> {
    let (header, latch) = (*trip.first()?, *trip.last()?);
    let decides = |&index: &usize| {
        let leads_out =
            |target: u32| !(header + 1..=latch).contains(&((target / INSTRUCTION_SIZE) as usize));
        !code[index].guard.is_null()
            && matches!(code[index].sources.last(), Some(&Operand::Target(it)) if leads_out(it))
    };
    let branch = trip.iter().rposition(decides)?;
    let guard = name(code[trip[branch]].guard);
    let sets_guard = |&index: &usize| code[index].writes().any(|it| name(it) == guard);
    let test = trip[..branch].iter().rposition(sets_guard)?;
    let comparison = Some(&code[trip[test]]).filter(|it| it.opcode == Opcode::ISETP)?;

    let mut sums = Sums::default();
    trip[..test].iter().for_each(|&index| sums.run(&code[index]));
    let [left, right] = [sums.of(comparison.sources[0])?, sums.of(comparison.sources[1])?];
    trip[test..].iter().for_each(|&index| sums.run(&code[index]));
    let (counter, limit) = if right.base.is_none() { (left, right) } else { (right, left) };
    let base = counter.base.filter(|_| limit.base.is_none())?;
    let step = (*sums.0.get(&base)?).filter(|it| it.base == Some(base))?.constant;

    let mut before = Sums::default();
    code[header.saturating_sub(PREHEADER)..header].iter().for_each(|it| before.run(it));
    let first = before.0.get(&base).copied().flatten().filter(|it| it.base.is_none());
    // A counter that rises to a bound is taken to start near zero, as a thread's index does.
    let is_equality =
        [Modifier::EQ, Modifier::NE].iter().any(|&it| comparison.modifiers.contains(it));
    let rises = step > 0 && (!is_equality || limit.constant != 0);
    let first = first.map(|it| it.constant).or(rises.then_some(0))?;
    let distance = i64::from(limit.constant) - i64::from(counter.constant) - i64::from(first);
    Some(u32::try_from(distance.checked_div(step.into())?).unwrap_or(0).saturating_add(1))
}

fn name(register: Register) -> Name {
    (register.file, register.index)
}

impl Sums {
    fn of(&self, operand: Operand) -> Option<Sum> {
        match operand {
            Operand::Immediate(bits) => Some(Sum { base: None, constant: bits as i32 }),
            Operand::Register(it) if it.is_null() => Some(Sum { base: None, constant: 0 }),
            Operand::Register(it) if it.adjust == Adjust::empty() => {
                let untouched = Sum { base: Some(name(it)), constant: 0 };
                self.0.get(&name(it)).copied().unwrap_or(Some(untouched))
            }
            _ => None,
        }
    }

    fn run(&mut self, instruction: &Instruction) {
        let result = self.result(instruction).filter(|_| instruction.guard == Register::PT);
        for written in instruction.writes() {
            let sum = result.filter(|_| written.count == 1 && !written.file.is_predicate());
            self.0.extend(written.indices().map(|index| ((written.file, index as u8), sum)));
        }
    }

    fn result(&self, instruction: &Instruction) -> Option<Sum> {
        use Opcode::*;
        let is_zero = |operand: &Operand| matches!(operand, Operand::Register(it) if it.is_null());
        let terms = match (instruction.opcode, &instruction.sources[..]) {
            _ if instruction.modifiers.contains(Modifier::X) => return None,
            (MOV | UMOV, [only, ..]) => vec![*only],
            (VIADD, [left, right, ..]) => vec![*left, *right],
            (IADD3 | UIADD3, [left, middle, right, ..]) => vec![*left, *middle, *right],
            (IMAD, [left, right, addend, ..]) if is_zero(left) || is_zero(right) => vec![*addend],
            (IMAD, [left, Operand::Immediate(1), addend, ..]) => vec![*left, *addend],
            _ => return None,
        };
        terms.into_iter().try_fold(Sum { base: None, constant: 0 }, |sum, term| {
            let term = self.of(term).filter(|term| term.base.is_none() || sum.base.is_none())?;
            let constant = sum.constant.wrapping_add(term.constant);
            Some(Sum { base: sum.base.or(term.base), constant })
        })
    }
}
