//! Tracks instructions of variable latency with the six scoreboards.
//!
//! Once each such instruction has its scoreboards, a dataflow pass finds what is pending on each,
//! across branches and round loops, and makes the first instruction that touches a pending register
//! wait.

use std::collections::BTreeSet;

use warpsmith_isa::{
    Modifier, Opcode, Register, RegisterFile, Scoreboard,
    timing::{Class, Read},
};

use super::{
    Pace, bookings,
    touches::{Touch, Touched, Touches},
};
use crate::codegen::{
    code::{Code, Step, UNITS, units},
    in_flight::Phase,
};

pub fn assign(code: &mut Code, touches: &Touches, pace: Pace) {
    let steps = || code.blocks.iter().flat_map(|block| &block.steps);
    let counts_groups = |step: &Step| {
        matches!(step.instruction.opcode, Opcode::LDGDEPBAR | Opcode::UTMACMDFLUSH | Opcode::DEPBAR)
    };
    let first = if steps().any(counts_groups) { Scoreboard::COPIES.0 + 1 } else { 0 };
    match pace {
        Pace::Serialized => {
            let blocks = code.blocks.iter_mut().enumerate();
            let steps = blocks.flat_map(|(block, it)| {
                it.steps.iter_mut().zip((0..).map(move |step| touches.of(block, step)))
            });
            for (step, touched) in steps {
                let writes =
                    awaited_results(step, touched).next().is_some() || has_late_effect(step);
                let reads = late_sources(step, touched).next().is_some() || is_late_fence(step);
                let control = &mut step.instruction.control;
                control.write_scoreboard = writes.then_some(Scoreboard(first));
                control.read_scoreboard = reads.then_some(Scoreboard(first + 1));
                control.wait_mask = 1 << first | 1 << (first + 1);
            }
        }
        Pace::Overlapped => {
            bookings::choose(code, touches, first);
            add_waits(code, touches);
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

/// The units whose writes need a scoreboard.
pub fn awaited_results(step: &Step, touched: Touched) -> impl Iterator<Item = usize> {
    let writes = if step.is_scoreboarded() { touched.writes } else { &[] };
    // The write of a convergence barrier is never reported done.
    writes.iter().filter(|write| write.file != RegisterFile::Barrier).map(|write| write.unit())
}

/// The units that it reads some time after it issues.
pub fn late_sources(step: &Step, touched: Touched) -> impl Iterator<Item = usize> {
    let reads = if step.has_fixed_latency() { &[] } else { touched.reads };
    let is_late = |source: &&Touch| source.read != Read::Guard && step.reads_late(source.file);
    reads.iter().filter(is_late).map(|source| source.unit())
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
        Opcode::CCTL => has(Modifier::LDCU),
        opcode => matches!(opcode, Opcode::FENCE | Opcode::USETMAXREG),
    }
}

/// Whether another subwarp may run next. It would overwrite scratch uniform registers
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
#[derive(Clone)]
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

    /// What a warpgroup's fence must wait for, on behalf of the `wgmma`s that follow it.
    fn before_mma(&self, later: &[Step]) -> u8 {
        let phases = later
            .iter()
            .filter_map(|step| Some((Phase::of_code(&step.instruction)?, &step.instruction)));
        let mut waits = 0;
        for (_, wgmma) in phases.take_while(|(phase, _)| *phase == Phase::Start) {
            let fragments = wgmma.reads().filter(|run| run.file == RegisterFile::General);
            for unit in fragments.flat_map(units) {
                waits |= self.writes[unit];
            }
            for unit in wgmma.writes().flat_map(units) {
                waits |= self.writes[unit] | self.reads[unit];
            }
        }
        waits
    }

    fn step(&mut self, step: &mut Step, touched: Touched, later: &[Step]) {
        let mut waits = if step.has_fixed_latency() { 0 } else { std::mem::take(&mut self.fences) };
        if step.ordering.drains() {
            waits = self.writes.iter().chain(&self.reads).fold(waits, |all, one| all | one);
        }
        if hands_over(step) {
            let file = RegisterFile::Uniform;
            let all = Register { count: file.capacity(), ..Register::new(file, 0) };
            waits = units(all).fold(waits, |waits, unit| waits | self.reads[unit]);
        }
        if Phase::of_code(&step.instruction) == Some(Phase::Fence) {
            waits |= self.before_mma(later);
        }
        touched.reads.iter().for_each(|source| waits |= self.writes[source.unit()]);
        touched.writes.iter().for_each(|result| waits |= self.writes[result.unit()]);
        for unit in touched.writes.iter().map(|result| result.unit()) {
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
        if !step.has_fixed_latency() {
            self.start(step, touched);
        }
    }

    /// Notes what a step of variable latency leaves pending.
    fn start(&mut self, step: &Step, touched: Touched) {
        let control = step.instruction.control;
        let [write, read] = [control.write_scoreboard, control.read_scoreboard]
            .map(|one| one.map(|Scoreboard(index)| 1 << index));
        self.fences |= read.filter(|_| is_late_fence(step)).unwrap_or(0);
        self.fences |= write.filter(|_| has_late_effect(step)).unwrap_or(0);
        awaited_results(step, touched).for_each(|unit| self.writes[unit] |= write.unwrap_or(0));
        for unit in late_sources(step, touched) {
            let pending = read.or(write).unwrap_or(0);
            self.reads[unit] |= pending;
            self.other_reads[unit] |= if step.class == Class::Shared { 0 } else { pending };
            self.implied_by[unit] |= write.unwrap_or(Self::NEVER);
        }
    }

    /// Adds what is pending on another path, and says whether that was news.
    fn include(&mut self, other: &Self) -> bool {
        let mut news = other.fences & !self.fences;
        self.fences |= other.fences;
        for (own, other) in [
            (&mut self.writes, &other.writes),
            (&mut self.reads, &other.reads),
            (&mut self.other_reads, &other.other_reads),
            (&mut self.implied_by, &other.implied_by),
        ] {
            for (own, other) in own.iter_mut().zip(other) {
                news |= other & !*own;
                *own |= other;
            }
        }
        news != 0
    }
}

fn add_waits(code: &mut Code, touches: &Touches) {
    let mut on_entry = vec![Pending::NOTHING; code.blocks.len()];
    let mut stale: BTreeSet<usize> = (0..code.blocks.len()).collect();
    let mut last = 0;
    // Going round in order settles all the loops together.
    while let Some(&index) = stale.range(last..).next().or(stale.first()) {
        stale.remove(&index);
        last = index;
        let (block, mut pending) = (&mut code.blocks[index], on_entry[index].clone());
        for position in 0..block.steps.len() {
            let (steps, later) = block.steps.split_at_mut(position + 1);
            pending.step(&mut steps[position], touches.of(index, position), later);
        }
        for &next in &block.successors {
            if on_entry[next].include(&pending) {
                stale.insert(next);
            }
        }
    }
}
