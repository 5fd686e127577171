//! Tracks instructions of variable latency with the six scoreboards.
//!
//! Once each such instruction has its scoreboards, a dataflow pass finds what is pending on each,
//! across branches and round loops, and makes the first instruction that touches a pending register
//! wait.

use std::collections::BTreeSet;

use super::{Pace, bookings};
use crate::{
    codegen::{
        code::{Code, Step, UNITS, reads, units},
        warpgroup::Part,
    },
    sass::{
        Modifier, Opcode, Register, RegisterFile, Scoreboard,
        timing::{Class, Read},
    },
};

pub fn assign(code: &mut Code, pace: Pace) {
    let steps = || code.blocks.iter().flat_map(|block| &block.steps);
    let counts_groups = |step: &Step| {
        matches!(step.instruction.opcode, Opcode::LDGDEPBAR | Opcode::UTMACMDFLUSH | Opcode::DEPBAR)
    };
    let first = if steps().any(counts_groups) { Scoreboard::COPIES.0 + 1 } else { 0 };
    match pace {
        Pace::Serialized => {
            for step in code.blocks.iter_mut().flat_map(|block| &mut block.steps) {
                let (writes, reads) = (
                    awaited_results(step).next().is_some() || has_late_effect(step),
                    has_late_sources(step) || is_late_fence(step),
                );
                let control = &mut step.instruction.control;
                control.write_scoreboard = writes.then_some(Scoreboard(first));
                control.read_scoreboard = reads.then_some(Scoreboard(first + 1));
                control.wait_mask = 0b11 << first;
            }
        }
        Pace::Overlapped => {
            bookings::choose(code, first);
            add_waits(code);
        }
    }
    for step in code.blocks.iter_mut().flat_map(|block| &mut block.steps) {
        let control = &mut step.instruction.control;
        match step.instruction.opcode {
            Opcode::LDGDEPBAR => control.write_scoreboard = Some(Scoreboard::COPIES),
            Opcode::UTMACMDFLUSH => control.read_scoreboard = Some(Scoreboard::COPIES),
            _ => {}
        }
    }
}

pub fn awaited_results(step: &Step) -> impl Iterator<Item = Register> {
    // The write of a convergence barrier is never reported done.
    let is_reported = |register: &Register| register.file != RegisterFile::Barrier;
    step.instruction.writes().filter(is_reported).filter(|_| step.is_scoreboarded())
}

pub fn late_sources(step: &Step, mut visit: impl FnMut(Register)) {
    if !step.has_fixed_latency() {
        reads(&step.instruction, |register, read| {
            if read != Read::Guard && !register.is_null() && step.reads_late(register.file) {
                visit(register);
            }
        });
    }
}

fn has_late_sources(step: &Step) -> bool {
    let mut has_any = false;
    late_sources(step, |_| has_any = true);
    has_any
}

/// Whether it is a fence that lets later accesses overtake it unless they wait on its read
/// scoreboard. Those of wider scopes hold up the warp themselves.
pub fn is_late_fence(step: &Step) -> bool {
    step.instruction.opcode == Opcode::MEMBAR && step.instruction.modifiers.contains(Modifier::CTA)
}

/// Whether later accesses may overtake it unless they wait on its write scoreboard.
pub fn has_late_effect(step: &Step) -> bool {
    let has = |modifier| step.instruction.modifiers.contains(modifier);
    match step.instruction.opcode {
        Opcode::SYNCS => has(Modifier::EXCH) || has(Modifier::CCTL),
        opcode => matches!(opcode, Opcode::FENCE | Opcode::USETMAXREG),
    }
}

/// Whether another part of the warp may run next. It would overwrite scratch uniform registers
/// without knowing what still has to read them.
fn hands_over(step: &Step) -> bool {
    use Opcode::*;
    matches!(step.instruction.opcode, BSYNC | WARPSYNC | YIELD | NANOSLEEP | EXIT)
        || step.instruction.modifiers.contains(Modifier::TRYWAIT)
}

/// Whether its results come after every earlier access to shared memory has read its sources.
pub fn writes_behind_shared_reads(step: &Step) -> bool {
    step.class == Class::Shared && step.instruction.guard == Register::PT
}

/// For each register, a bit for each scoreboard that its write, or a read of it, is pending on.
#[derive(Clone, PartialEq)]
struct Pending {
    writes: [u8; UNITS],
    reads: [u8; UNITS],
    /// Those of the reads that are not by accesses to shared memory.
    other_reads: [u8; UNITS],
    /// For a pending read, the write scoreboard that would do as well as its own. It has no bit,
    /// or several, where there is no such one for every read.
    implied_by: [u8; UNITS],
    /// The scoreboards of fences, which whatever is not arithmetic waits for.
    fences: u8,
}

impl Pending {
    const NOTHING: Self = Self {
        writes: [0; UNITS],
        reads: [0; UNITS],
        other_reads: [0; UNITS],
        implied_by: [0; UNITS],
        fences: 0,
    };
    /// In `implied_by`, for a read that has no write scoreboard.
    const NEVER: u8 = 0x80;

    /// What a warpgroup's fence must wait for, on behalf of the products that follow it.
    fn before_products(&self, later: &[Step]) -> u8 {
        let parts = later
            .iter()
            .filter_map(|step| Some((Part::of_code(&step.instruction)?, &step.instruction)));
        let mut waits = 0;
        for (_, product) in parts.take_while(|(part, _)| *part == Part::Product) {
            let fragments = product.reads().filter(|run| run.file == RegisterFile::General);
            fragments.flat_map(units).for_each(|unit| waits |= self.writes[unit]);
            product
                .writes()
                .flat_map(units)
                .for_each(|unit| waits |= self.writes[unit] | self.reads[unit]);
        }
        waits
    }

    fn step(&mut self, step: &mut Step, later: &[Step]) {
        let mut waits = if step.has_fixed_latency() { 0 } else { std::mem::take(&mut self.fences) };
        if step.ordering.drains() {
            waits = self.writes.iter().chain(&self.reads).fold(waits, |all, one| all | one);
        }
        if hands_over(step) {
            let file = RegisterFile::Uniform;
            let all = Register { count: file.null_index(), ..Register::new(file, 0) };
            waits = units(all).fold(waits, |waits, unit| waits | self.reads[unit]);
        }
        if Part::of_code(&step.instruction) == Some(Part::Fence) {
            waits |= self.before_products(later);
        }
        reads(&step.instruction, |register, _| {
            units(register).for_each(|unit| waits |= self.writes[unit])
        });
        step.instruction.writes().flat_map(units).for_each(|unit| waits |= self.writes[unit]);
        for unit in step.instruction.writes().flat_map(units) {
            if writes_behind_shared_reads(step) {
                self.reads[unit] &= self.other_reads[unit];
            }
            waits |= if self.implied_by[unit] & !waits == 0 { 0 } else { self.reads[unit] };
        }
        if step.leaves_function() {
            waits = self.writes.iter().chain(&self.reads).fold(waits, |all, one| all | one);
        }
        step.instruction.control.wait_mask = waits;
        if waits != 0 {
            for unit in 0..UNITS {
                self.writes[unit] &= !waits;
                self.reads[unit] &= if self.implied_by[unit] & !waits == 0 { 0 } else { !waits };
                self.other_reads[unit] &= self.reads[unit];
                self.implied_by[unit] &= if self.reads[unit] == 0 { 0 } else { !waits };
            }
        }
        let control = step.instruction.control;
        let [write, read] = [control.write_scoreboard, control.read_scoreboard]
            .map(|one| one.map(|Scoreboard(index)| 1 << index));
        self.fences |= read.filter(|_| is_late_fence(step)).unwrap_or(0);
        self.fences |= write.filter(|_| has_late_effect(step)).unwrap_or(0);
        awaited_results(step)
            .flat_map(units)
            .for_each(|unit| self.writes[unit] |= write.unwrap_or(0));
        late_sources(step, |register| {
            for unit in units(register) {
                let pending = read.or(write).unwrap_or(0);
                self.reads[unit] |= pending;
                self.other_reads[unit] |= if step.class == Class::Shared { 0 } else { pending };
                self.implied_by[unit] |= write.unwrap_or(Self::NEVER);
            }
        });
    }

    /// Adds what is pending on another path, and says whether that was news.
    fn include(&mut self, other: &Self) -> bool {
        let before = self.clone();
        self.fences |= other.fences;
        for (own, other) in [
            (&mut self.writes, &other.writes),
            (&mut self.reads, &other.reads),
            (&mut self.other_reads, &other.other_reads),
            (&mut self.implied_by, &other.implied_by),
        ] {
            own.iter_mut().zip(other).for_each(|(own, other)| *own |= other);
        }
        *self != before
    }
}

fn add_waits(code: &mut Code) {
    let mut on_entry = vec![Pending::NOTHING; code.blocks.len()];
    let mut stale: BTreeSet<usize> = (0..code.blocks.len()).collect();
    let mut last = 0;
    // Going round in order settles all the loops together.
    while let Some(&index) = stale.range(last..).next().or(stale.first()) {
        stale.remove(&index);
        last = index;
        let (block, mut pending) = (&mut code.blocks[index], on_entry[index].clone());
        let mut steps = &mut block.steps[..];
        while let [step, later @ ..] = steps {
            pending.step(step, later);
            steps = later;
        }
        stale.extend(block.successors.iter().filter(|&&next| on_entry[next].include(&pending)));
    }
}
