//! The `protect` pass: adds the fences and waits for `wgmma` that the machine code lacks, whether
//! the PTX or the allocator is to blame.
//!
//! `wgmma`s come in batches that a fence opens and the end of a group closes, within one block.
//! Closing more groups than the PTX does only makes its waits stricter.
//!
//! It needs emitted code in its final order, and no earlier pass has to be right about what is in
//! flight. It leaves code that touches no register in flight, and a list of repairs for the user.

use std::collections::BTreeSet;

use warpsmith_isa::{Instruction, Modifier, Modifiers, Opcode, Operand, Register, RegisterFile};

use super::{
    Age, OLDEST, Phase,
    repair::{Remedy, Repair, Word},
};
use crate::codegen::{
    code::{Code, Step},
    schedule::Ordering,
};

/// What the empty `wgmma` of a commit writes.
const NULL: usize = Register::NULL as usize;
const REGISTERS: usize = NULL + 1;

#[derive(Clone, PartialEq)]
struct State {
    /// For each register, its least age and its use, by a `wgmma` that reads it and one that writes
    /// it.
    flights: [[Option<(Age, Word)>; 2]; REGISTERS],
    /// Whether other instructions have read it, and written it, since the last fence.
    touched: [[bool; 2]; REGISTERS],
}

pub fn protect_registers(code: &mut Code) -> Vec<Repair> {
    let idle = State { flights: [[None; 2]; REGISTERS], touched: [[false; 2]; REGISTERS] };
    let mut on_entry = vec![idle; code.blocks.len()];
    let mut stale: BTreeSet<usize> = (0..code.blocks.len()).collect();
    while let Some(index) = stale.pop_first() {
        let block = &code.blocks[index];
        let state = Walk::new(on_entry[index].clone(), &block.steps).state;
        for &next in &block.successors {
            if on_entry[next].include(&state) {
                stale.insert(next);
            }
        }
    }
    let mut repairs = Vec::new();
    for (block, state) in code.blocks.iter_mut().zip(on_entry) {
        let walk = Walk::new(state, &block.steps);
        repairs.extend(walk.repairs);
        for (position, edit) in walk.edits.into_iter().rev() {
            edit.apply(&mut block.steps, position);
        }
    }
    repairs
}

impl State {
    fn is_busy(&self) -> bool {
        self.flights.iter().flatten().any(Option::is_some)
    }

    /// Adds another path, and says whether that was news.
    fn include(&mut self, other: &Self) -> bool {
        let before = self.clone();
        for (own, other) in self.flights.iter_mut().flatten().zip(other.flights.iter().flatten()) {
            *own = own.iter().chain(other).min().copied();
        }
        let touches = self.touched.iter_mut().flatten().zip(other.touched.iter().flatten());
        touches.for_each(|(own, other)| *own |= other);
        *self != before
    }
}

#[derive(Clone, Copy)]
enum Edit {
    InsertFence,
    InsertWait(Age),
    CloseGroup,
    Remove,
}

impl Edit {
    fn apply(self, steps: &mut Vec<Step>, position: usize) {
        use Modifier::*;
        let (modifiers, pending): (&[Modifier], _) = match self {
            Self::InsertFence => (&[ARRIVE], None),
            Self::InsertWait(age) => (&[DEPBAR, LE, gsb0], Some(Operand::Immediate(age.into()))),
            Self::Remove => {
                steps.remove(position);
                return;
            }
            Self::CloseGroup => {
                let wgmma = &mut steps[position].instruction;
                wgmma.modifiers = wgmma.modifiers.with(gsb0);
                return;
            }
        };
        let added = Instruction::new(Opcode::WARPGROUP, Modifiers::new(modifiers), [], pending);
        steps.insert(position, Step::new(added, Ordering::fence(), steps[position].span));
    }
}

/// One pass down a block.
struct Walk {
    state: State,
    /// Whether anything is in flight.
    is_busy: bool,
    /// Whether a fence has opened a batch, and the position of the last `wgmma` in it.
    is_open: bool,
    last_wgmma: Option<usize>,
    /// By position. Those at one position apply last first.
    edits: Vec<(usize, Edit)>,
    repairs: Vec<Repair>,
}

/// The general registers that an instruction reads and writes, as if it were a `wgmma`.
fn words(step: &Step) -> impl Iterator<Item = (usize, Word)> {
    let instruction = &step.instruction;
    let runs = instruction
        .reads()
        .filter(|run| !instruction.results.contains(run))
        .map(|run| (run, false));
    let runs = instruction.writes().map(|run| (run, true)).chain(runs);
    runs.filter(|(run, _)| run.file == RegisterFile::General).flat_map(
        move |(run @ Register { count, .. }, is_written)| {
            let word = move |index| Word { wgmma: step.span, is_written, index, count };
            run.indices().zip((0..).map(word))
        },
    )
}

impl Walk {
    fn new(state: State, steps: &[Step]) -> Self {
        let (edits, repairs) = Default::default();
        let is_busy = state.is_busy();
        let mut walk = Self { state, is_busy, is_open: false, last_wgmma: None, edits, repairs };
        for (position, step) in steps.iter().enumerate() {
            match Phase::of_code(&step.instruction) {
                Some(Phase::Fence) => walk.open_batch(),
                Some(Phase::Start) => walk.start_wgmma(step, position),
                Some(Phase::Commit) => walk.commit(step, position),
                Some(Phase::Wait) => {
                    let [Operand::Immediate(pending)] = step.instruction.sources[..] else {
                        continue;
                    };
                    walk.retire(pending as Age);
                }
                None => walk.touch(step, position),
            }
        }
        walk.close_batch();
        walk.edits.sort_by_key(|edit| edit.0);
        walk
    }

    fn open_batch(&mut self) {
        (self.is_open, self.state.touched) = (true, [[false; 2]; REGISTERS]);
    }

    fn close_batch(&mut self) {
        if let Some(position) = self.last_wgmma.take() {
            self.edits.push((position, Edit::CloseGroup));
            self.count_group();
        }
    }

    fn count_group(&mut self) {
        let flights = self.state.flights.iter_mut().flatten().flatten();
        flights.for_each(|(age, _)| *age = OLDEST.min(*age + 1));
        self.is_open = false;
    }

    fn commit(&mut self, step: &Step, position: usize) {
        if self.last_wgmma.is_some() {
            self.close_batch();
            self.edits.push((position, Edit::Remove));
        } else {
            if !self.is_open {
                self.edits.push((position, Edit::InsertFence));
            }
            let nothing = Word { wgmma: step.span, is_written: true, index: 0, count: 0 };
            self.state.flights[NULL][1] = Some((0, nothing));
            self.is_busy = true;
            self.count_group();
        }
    }

    fn retire(&mut self, pending: Age) {
        self.close_batch();
        self.is_open = false;
        let flights = self.state.flights.iter_mut().flatten();
        flights.for_each(|flight| *flight = flight.filter(|&(age, _)| age <= pending));
        self.is_busy = self.state.is_busy();
    }

    /// Waits for the `wgmma`s that are using the step's registers in a way that `clashes` with it.
    fn wait_for_conflicts(
        &mut self,
        step: &Step,
        position: usize,
        clashes: impl Fn(Word, Word) -> bool,
    ) {
        let flights = words(step).flat_map(|(register, own)| {
            self.state.flights[register].into_iter().flatten().map(move |other| (other, own))
        });
        let clashing = flights.filter(|&((_, other), own)| clashes(other, own));
        let Some(((age, cause), _)) = clashing.min() else { return };
        let pending = age.saturating_sub(1);
        self.retire(pending);
        self.edits.push((position, Edit::InsertWait(pending)));
        self.repairs.push(Repair { remedy: Remedy::Wait, span: step.span, cause });
    }

    fn touch(&mut self, step: &Step, position: usize) {
        if self.is_busy {
            self.wait_for_conflicts(step, position, |other, own| {
                other.is_written || own.is_written
            });
        }
        // Other code may use any register, and a warp that ends gives its registers away.
        use Opcode::*;
        let leaves = matches!(step.instruction.opcode, EXIT | CALL | RET | USETMAXREG);
        if leaves && self.is_busy {
            self.retire(0);
            self.edits.push((position, Edit::InsertWait(0)));
        }
        self.is_open &= !leaves;
        for (register, word) in words(step) {
            self.state.touched[register][usize::from(word.is_written)] = true;
        }
    }

    fn start_wgmma(&mut self, step: &Step, position: usize) {
        // `wgmma`s of one shape update an accumulator in their order.
        self.wait_for_conflicts(step, position, |other, own| {
            let is_same_word = Word { wgmma: own.wgmma, ..other } == own;
            (other.is_written || own.is_written) && !is_same_word
        });
        let stale = words(step).find(|&(register, word)| {
            let [was_read, was_written] = self.state.touched[register];
            was_written || was_read && word.is_written
        });
        if stale.is_some() || !self.is_open {
            self.open_batch();
            self.edits.push((position, Edit::InsertFence));
            self.repairs.extend(stale.map(|(_, cause)| Repair {
                remedy: Remedy::Fence,
                span: step.span,
                cause,
            }));
        }
        for (register, word) in words(step) {
            self.state.flights[register][usize::from(word.is_written)] = Some((0, word));
        }
        (self.last_wgmma, self.is_busy) = (Some(position), true);
    }
}
