//! Stall counts, which are all that keeps an instruction from reading a result too early.
//!
//! Each block is timed on its own. Then the paths out of it are followed for as long as its last
//! results are in flight, and its last stall grows by whatever they lack.

use strum::VariantArray;
use warpsmith_isa::{
    Adjust, Feature, Generation, Instruction, Modifier, Modifiers, Opcode, Register, RegisterFile,
    timing::{
        Class, LONGEST_GAP, MAX_STALL, MAX_STALL_WITHOUT_YIELD, Read, SCOREBOARD_SET_TO_WAIT,
    },
};

use super::{
    Pace,
    touches::{Touched, Touches},
};
use crate::codegen::{
    code::{Code, Step, UNITS, units},
    in_flight::Phase,
    schedule::Ordering,
};

/// From this stall on, another warp may as well have the scheduler.
const YIELDING_STALL: u8 = 2;
/// Arithmetic that keeps the scheduler for longer holds up the next `wgmma` of another warp.
const FLOAT_RUN: u32 = 7;

type Cycle = u32;

#[derive(Clone, Copy)]
struct Access {
    cycle: Cycle,
    class: Class,
    /// Which word of its run the register was.
    word: u8,
}

impl Access {
    /// The clock starts late enough that this holds up nothing.
    const LONG_AGO: Self = Self { cycle: 0, class: Class::Marker, word: 0 };
}

const READ_SLOTS: usize = 4;

/// A read hides the one before it in its slot. That loses nothing among those that hold a write up
/// for two cycles at most, or among those that all hold it up alike.
fn read_slot(reader: Class) -> usize {
    match reader {
        Class::MatrixTiny | Class::UniformAlu | Class::UniformFloat | Class::UniformCounter => 1,
        Class::MatrixSmall => 2,
        Class::MatrixLarge => 3,
        _ => 0,
    }
}

/// The latest accesses to each register. The clock runs on from block to block.
struct History {
    /// A guarded write does not hide the one before it.
    writes: [[Access; 2]; UNITS],
    /// The last read in each [`read_slot`].
    reads: [[Access; READ_SLOTS]; UNITS],
    /// The last fence and the last `wgmma`.
    warpgroup: [Access; 2],
    /// When the tensor cores can take another `mma`. One that comes sooner would only wait.
    tensor_cores: Cycle,
    /// When the latest instruction issued.
    now: Cycle,
}

impl History {
    /// Those that may still hold up an instruction.
    fn recent(&self, accesses: &[Access]) -> impl Iterator<Item = Access> {
        accesses.iter().copied().filter(|it| it.cycle + Cycle::from(LONGEST_GAP) > self.now)
    }

    fn recent_writes(&self, file: RegisterFile) -> impl Iterator<Item = Access> {
        let all = units(Register { count: file.capacity(), ..Register::new(file, 0) });
        self.recent(self.writes[all].as_flattened())
    }

    /// The first cycle in which the step may issue.
    fn earliest(&self, step: &Step, touched: Touched) -> Cycle {
        let (timing, class) = (step.instruction.generation.timing(), step.class);
        let mut earliest = if step.leaves_function() { self.settled(step) } else { 0 };
        let mut after =
            |access: Access, gap: u8| earliest = earliest.max(access.cycle + Cycle::from(gap));
        for source in touched.reads {
            for it in self.recent(&self.writes[source.unit()]) {
                after(
                    it,
                    timing.read_after_write(it.class, source.file, it.word, class, source.read),
                );
            }
        }
        for result in touched.writes {
            for it in self.recent(&self.writes[result.unit()]) {
                after(it, timing.write_after_write(it.class, result.file, it.word, class, true));
            }
            for it in self.recent(&self.reads[result.unit()]) {
                after(it, timing.write_after_read(it.class, result.file, class));
            }
        }
        if Phase::of_code(&step.instruction) == Some(Phase::Fence) {
            // It declares that every result has landed.
            let file = RegisterFile::General;
            for it in self.recent_writes(file) {
                after(it, timing.read_after_write(it.class, file, it.word, Class::Alu, Read::Data));
            }
        }
        self.recent(&self.warpgroup)
            .for_each(|last| after(last, timing.min_gap(last.class, class)));
        if step.class.is_warp_mma() { earliest.max(self.tensor_cores) } else { earliest }
    }

    /// The first cycle in which `jump` may issue if any instruction at all may follow it.
    fn settled(&self, jump: &Step) -> Cycle {
        use RegisterFile::*;
        let timing = jump.instruction.generation.timing();
        let files = [General, Uniform, Predicate, UniformPredicate].into_iter();
        // Of the writes that are alike, the last one decides.
        let mut latest = rustc_hash::FxHashMap::default();
        for file in files {
            for Access { cycle, class, word } in self.recent_writes(file) {
                let known = latest.entry((file, class, word)).or_insert(cycle);
                *known = cycle.max(*known);
            }
        }
        // The driver's code gets no credit for the time that the jump takes.
        let is_foreign = jump.instruction.modifiers.contains(Modifier::ABS);
        let credit = if is_foreign { 0 } else { timing.min_stall(jump.class) };

        let done = latest.into_iter().map(|((file, class, word), cycle)| {
            let gaps = Class::VARIANTS.iter().flat_map(|&next| {
                let read = |read| timing.read_after_write(class, file, word, next, read);
                let overwritten = timing.write_after_write(class, file, word, next, true);
                [Read::Data, Read::Guard, Read::Address].map(read).into_iter().chain([overwritten])
            });
            cycle + Cycle::from(gaps.max().unwrap_or(0).saturating_sub(credit))
        });
        done.max().unwrap_or(0)
    }

    fn record(&mut self, step: &Step, touched: Touched, cycle: Cycle) {
        self.now = cycle;
        let access = |word| Access { cycle, class: step.class, word };
        if matches!(step.class, Class::WarpgroupFence | Class::MatrixAsync) {
            self.warpgroup[usize::from(step.class == Class::MatrixAsync)] = access(0);
        }
        if step.class.is_warp_mma() {
            self.tensor_cores = cycle + Cycle::from(step.cost().issue_interval);
        }
        let slot = read_slot(step.class);
        touched.reads.iter().for_each(|source| self.reads[source.unit()][slot] = access(0));
        for result in touched.writes {
            let writes = &mut self.writes[result.unit()];
            let hidden =
                if step.instruction.guard.is_null() { Access::LONG_AGO } else { writes[0] };
            *writes = [access(result.word), hidden];
        }
    }
}

pub fn assign(code: &mut Code, touches: &Touches, pace: Pace) {
    let least = if pace == Pace::Serialized { MAX_STALL } else { 1 };
    let mut history = Box::new(History {
        writes: [[Access::LONG_AGO; 2]; UNITS],
        reads: [[Access::LONG_AGO; READ_SLOTS]; UNITS],
        warpgroup: [Access::LONG_AGO; 2],
        tensor_cores: 0,
        now: 0,
    });
    let mut clock = 0;
    // In reverse, most successors have their stalls by the time that they are looked into.
    for index in (0..code.blocks.len()).rev() {
        clock += Cycle::from(LONGEST_GAP);
        let steps = &mut code.blocks[index].steps;
        for position in 0..steps.len() {
            history.record(&steps[position], touches.of(index, position), clock);
            let (step, next) = (&steps[position], steps.get(position + 1));
            let earliest = |next| history.earliest(next, touches.of(index, position + 1));
            let needed = next.map_or(0, earliest).saturating_sub(clock) as u8;
            let stall = needed.max(own_stall(step, next)).max(least);
            steps[position].instruction.control.stall = stall;
            clock += Cycle::from(stall);
        }
        if !code.blocks[index].steps.is_empty() {
            let lacking = shortfall(code, touches, index, &history, clock);
            if let Some(last) = code.blocks[index].steps.last_mut() {
                last.instruction.control.stall += lacking;
            }
        }
    }
    let has_wgmma = code.steps().any(|step| step.class == Class::MatrixAsync);
    code.blocks.iter_mut().for_each(|block| fit_into_control_words(&mut block.steps, has_wgmma));
}

/// What the step needs whatever registers the next one touches.
fn own_stall(step: &Step, next: Option<&Step>) -> u8 {
    let control = step.instruction.control;
    let sets = [control.write_scoreboard, control.read_scoreboard]
        .into_iter()
        .flatten()
        .fold(0, |mask, one| mask | 1 << one.0);
    let is_awaited = sets & next.map_or(u8::MAX, |next| next.instruction.control.wait_mask) != 0;
    let is_followed_closely = next.is_none_or(|next| next.instruction.opcode == Opcode::DEPBAR);
    // What follows a collective form depends on where the lanes came from.
    let ends_collective = next.is_some_and(|next| next.instruction.opcode == Opcode::ENDCOLLECTIVE);
    let stall = if ends_collective {
        MAX_STALL
    } else {
        step.instruction.generation.timing().min_stall(step.class)
    };
    if is_awaited || sets != 0 && is_followed_closely {
        stall.max(SCOREBOARD_SET_TO_WAIT)
    } else {
        stall
    }
}

/// The cycles that the instructions after a block, which ends at `end`, would come too early by.
fn shortfall(code: &Code, touches: &Touches, block: usize, history: &History, end: Cycle) -> u8 {
    let mut lacking = 0;
    let mut arrivals = rustc_hash::FxHashMap::default();
    let mut paths: Vec<(usize, Cycle)> =
        code.blocks[block].successors.iter().map(|&next| (next, end)).collect();
    while let Some((index, mut cycle)) = paths.pop() {
        if arrivals.get(&index).is_some_and(|&earlier| earlier <= cycle) {
            continue;
        }
        arrivals.insert(index, cycle);
        let is_in_reach = |cycle| cycle < end + Cycle::from(LONGEST_GAP);
        for (position, step) in code.blocks[index].steps.iter().enumerate() {
            if !is_in_reach(cycle) {
                break;
            }
            let earliest = history.earliest(step, touches.of(index, position));
            lacking = lacking.max(earliest.saturating_sub(cycle));
            cycle += Cycle::from(step.instruction.control.stall.max(1));
        }
        if is_in_reach(cycle) {
            paths.extend(code.blocks[index].successors.iter().map(|&next| (next, cycle)));
        }
    }
    lacking as u8
}

/// An instruction that only passes time, as ptxas writes it for the generation.
pub fn filler(generation: Generation) -> Instruction {
    let mut filler = Instruction::new(Opcode::NOP, Modifiers::NONE, [], []);
    if generation.has(Feature::UNIFORM_FILLER) {
        filler = Instruction::new(
            Opcode::UIADD3,
            Modifiers::NONE,
            [Register::URZ],
            [Register::URZ.into(); 2],
        );
        filler.guard = Register { adjust: Adjust::NOT, ..Register::UPT };
    }
    Instruction { generation, ..filler }
}

/// Sets the yield flags, and spreads stalls that are too long over `NOP`s.
fn fit_into_control_words(steps: &mut Vec<Step>, has_wgmma: bool) {
    if steps.iter().any(|step| step.instruction.control.stall > MAX_STALL) {
        for mut step in std::mem::take(steps) {
            let (mut excess, span) =
                (step.instruction.control.stall.saturating_sub(MAX_STALL), step.span);
            step.instruction.control.stall -= excess;
            let generation = step.instruction.generation;
            let position = steps.len() + usize::from(step.class != Class::Branch);
            steps.push(step);
            // A branch is taken before anything after it could wait, and it has no results.
            while excess > 0 {
                let mut filler = filler(generation);
                filler.control.stall = excess.min(MAX_STALL);
                excess -= filler.control.stall;
                steps.insert(position, Step::new(filler, Ordering::default(), span));
            }
        }
    }
    let mut unbroken = 0;
    for step in steps {
        // An `mma` keeps the scheduler while it keeps the tensor cores, so that the next can reuse.
        let kept =
            if step.class.is_warp_mma() { step.cost().issue_interval + 1 } else { YIELDING_STALL };
        let control = &mut step.instruction.control;
        control.yields = control.stall > MAX_STALL_WITHOUT_YIELD
            || control.stall >= kept && step.class.has_fixed_latency();
        control.yields |= has_wgmma && unbroken >= FLOAT_RUN && step.class == Class::Float;
        unbroken = if control.yields { 0 } else { unbroken + 1 };
        // A stall of zero is a pause until the pipeline is empty, which ptxas always makes after
        // these.
        let Instruction { opcode, modifiers, control, .. } = &mut step.instruction;
        if *opcode == Opcode::ERRBAR || modifiers.contains(Modifier::DEALLOC) {
            (control.stall, control.yields) = (0, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_that_share_the_first_slot_are_short() {
        use RegisterFile::*;
        let classes = || Class::VARIANTS.iter().copied();
        let files = [General, Uniform, Predicate, UniformPredicate];
        for generation in Generation::VARIANTS.iter().filter(|it| **it != Generation::Unknown) {
            for reader in classes().filter(|&class| read_slot(class) == 0) {
                for (writer, file) in classes().flat_map(|class| files.map(|file| (class, file))) {
                    let gap = generation.timing().write_after_read(reader, file, writer);
                    assert!(gap <= 2, "{generation:?}: {reader:?} holds up {writer:?} for {gap}");
                }
            }
        }
    }
}
