//! The accesses that may still be under way at one point, and what an instruction does to them.

use warpsmith_isa::{
    Feature, Modifier, Opcode, Operand, Register, RegisterFile, Scoreboard,
    timing::{self, Class, Pair, Read},
};

use super::{
    Dependence, Fault, Hazard, Release, Step,
    access::{Access, Role, Words, are_exclusive},
    flow, order,
};

/// The counter of committed `wgmma` groups, which comes after the scoreboards.
const WARPGROUP: usize = Scoreboard::COUNT;
const COUNTERS: usize = WARPGROUP + 1;

/// No wait lets more than this stay pending.
const MAX_COUNT: u8 = 64;

/// What may be under way, on any path to one point.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct State {
    accesses: Vec<Pending>,
    /// The instructions whose stall or whose shadow has not ended, with their ages.
    recent: Vec<(u32, u8)>,
    /// The fences and their like that may not have taken effect, with their scoreboards' numbers.
    effects: Vec<(u32, u8)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Pending {
    instruction: u32,
    access: Access,
    /// Those of its registers that nothing has superseded.
    words: Words,
    /// Whether it ends with a wait, and not with time.
    is_awaited: bool,
    /// The fewest cycles since it issued, unless it is awaited.
    age: u8,
    /// For each counter, how many of its increments can be released only after this access ends.
    behind: [u8; COUNTERS],
    /// Whether the predicate of its guard is unchanged.
    guard_holds: bool,
    /// Whether it issued before the current function was called.
    is_inherited: bool,
}

impl Pending {
    fn identity(&self) -> impl Ord + use<> {
        let Access { registers, role } = self.access;
        (self.instruction, registers.file, registers.index, registers.count, role)
    }

    /// Paths that agree on this are merged. The others may be retired by different waits.
    fn key(&self) -> impl Ord + use<> {
        (
            self.identity(),
            self.is_awaited,
            self.behind.map(|count| count > 0),
            self.guard_holds,
            self.is_inherited,
        )
    }

    fn release(&self) -> Release {
        match self.behind.iter().position(|&count| count > 0) {
            Some(WARPGROUP) => Release::Warpgroup,
            Some(counter) => Release::Scoreboard(Scoreboard(counter as u8)),
            None => Release::Nothing,
        }
    }

    /// Counts the increments of `step`, which is its own instruction or a later one.
    fn count(&mut self, own: &Step, step: &Step, is_own: bool) {
        // A generic atomic decides its predicate when it reads its address.
        let is_read = self.access.role != Role::Write
            || own.instruction.opcode == Opcode::ATOM && self.access.registers.file.is_predicate();
        let follows_reads = is_read && (is_own || order::reads_in_order(own, step));
        let follows_writes = is_own || order::writes_in_order(own, step);
        let control = step.instruction.control;
        let number = |scoreboard: Scoreboard| usize::from(scoreboard.0);
        let counters = if own.class == Class::MatrixAsync {
            [commits_group(step).then_some(WARPGROUP), None]
        } else {
            [
                control.write_scoreboard.map(number).filter(|_| follows_reads || follows_writes),
                control.read_scoreboard.map(number).filter(|_| follows_reads),
            ]
        };
        for counter in counters.into_iter().flatten() {
            self.behind[counter] = MAX_COUNT.min(self.behind[counter] + 1);
        }
    }

    /// The fault of `step`'s `access`, if it comes too soon after this one by `own`.
    fn conflict(&self, own: &Step, step: &Step, access: Access) -> Option<Fault> {
        let shared = self.words & self.access.shared_with(access);
        let guards = (own.instruction.guard, step.instruction.guard);
        if shared == 0 || self.guard_holds && are_exclusive(guards.0, guards.1) {
            return None;
        }
        // The last word of a result is never ready before the first.
        let word = shared.ilog2() as u8;
        let (register, file) = (self.access.register(word), access.registers.file);
        let (first, second, machine) = (own.class, step.class, step.instruction.generation);
        let (dependence, needed, is_ordered) = match (self.access.role, access.role) {
            (Role::Read(_), Role::Read(_)) => return None,
            (Role::Write, Role::Read(read)) => (
                Dependence::ReadAfterWrite,
                machine.timing().latency(first, file, word, second, read),
                first == Class::MatrixAsync && accumulates(step, access),
            ),
            (Role::Write, Role::Write) => {
                let is_guarded = !guards.0.is_null();
                let needed =
                    machine.timing().rewrite_latency(first, file, word, second, is_guarded);
                (Dependence::WriteAfterWrite, needed, order::writes_in_order(own, step))
            }
            (Role::Read(_), Role::Write) => (
                Dependence::WriteAfterRead,
                machine.timing().write_after_read(first, file, second),
                order::reads_in_order(own, step),
            ),
        };
        if self.is_awaited {
            (!is_ordered).then(|| Fault::NoWait { register, dependence, release: self.release() })
        } else {
            let pair = Pair {
                dependence,
                file: access.registers.file,
                earlier: own.instruction,
                classes: [first, second],
                word,
                read: match access.role {
                    Role::Read(read) => Some(read),
                    Role::Write => None,
                },
            };
            let (gap, seen) = (self.age, machine.timing().observed_gap(&pair));
            let needed = seen.map_or(needed, |seen| seen.min(needed));
            (gap < needed).then_some(Fault::ShortGap { register, dependence, gap, needed })
        }
    }

    /// Whether judging later instructions against `step`'s `access` is enough.
    fn is_superseded(&self, own: &Step, step: &Step, access: Access) -> bool {
        let (guard, own_guard) = (step.instruction.guard, own.instruction.guard);
        let always_follows = is_always(guard) || self.guard_holds && guard == own_guard;
        always_follows
            && match (self.access.role, access.role) {
                (_, Role::Write) => true,
                (Role::Read(_), Role::Read(_)) => {
                    self.is_awaited && is_awaited(step, access) && order::reads_in_order(own, step)
                }
                (Role::Write, Role::Read(_)) => false,
            }
    }
}

impl State {
    /// Moves past one instruction, and notes its `hazards` if they are wanted.
    pub fn advance(&mut self, steps: &[Step], index: usize, hazards: Option<&mut Vec<Hazard>>) {
        let step = &steps[index];
        let control = step.instruction.control;
        self.wait_for_all(control.wait_mask);
        if let Some(hazards) = hazards {
            self.judge(steps, step, |earlier, fault| {
                hazards.push(Hazard { at: index, earlier: Some(earlier as usize), fault });
            });
        }
        self.wait_by_operands(step);
        self.issue(steps, index);
        // A stall of zero is a long pause.
        self.pass_time(steps, if control.stall == 0 { timing::LONGEST_GAP } else { control.stall });
    }

    fn wait_for_all(&mut self, scoreboards: u8) {
        for counter in (0..Scoreboard::COUNT).filter(|counter| scoreboards >> counter & 1 == 1) {
            self.wait(counter, 0);
        }
    }

    /// Waits until `counter` is at most `allowed`.
    fn wait(&mut self, counter: usize, allowed: u32) {
        self.accesses.retain(|pending| u32::from(pending.behind[counter]) <= allowed);
        self.effects.retain(|effect| allowed > 0 || usize::from(effect.1) != counter);
    }

    fn wait_by_operands(&mut self, step: &Step) {
        match (step.class, &step.instruction.sources[..]) {
            (Class::ScoreboardWait, &[.., Operand::Immediate(set)]) => {
                self.wait_for_all(set as u8);
                if let [Operand::Immediate(counter), Operand::Immediate(allowed), _] =
                    step.instruction.sources[..]
                    && step.instruction.modifiers.contains(Modifier::LE)
                    && (counter as usize) < Scoreboard::COUNT
                {
                    self.wait(counter as usize, allowed);
                }
            }
            (Class::WarpgroupWait, &[.., Operand::Immediate(allowed)]) => {
                self.wait(WARPGROUP, allowed);
            }
            _ => {}
        }
    }

    fn judge(&self, steps: &[Step], step: &Step, mut report: impl FnMut(u32, Fault)) {
        let foreign = flow::is_foreign_call(step.instruction).then(foreign_accesses);
        let counts_call = step.instruction.generation.has(Feature::SLOW_CALLS);
        let credit = if counts_call { step.instruction.control.stall } else { 0 };
        for pending in &self.accesses {
            let own = &steps[pending.instruction as usize];
            let in_callee = || {
                let later = Pending { age: pending.age + credit, ..*pending };
                foreign.iter().flatten().find_map(|&access| later.conflict(own, step, access))
            };
            let direct =
                step.accesses.iter().find_map(|&access| pending.conflict(own, step, access));
            if let Some(fault) = direct.or_else(in_callee) {
                report(pending.instruction, fault);
            }
        }
        if step.instruction.is_collective_edge() {
            for pending in
                self.accesses.iter().filter(|it| it.is_awaited && it.release() != Release::Nothing)
            {
                let (register, release) = (pending.access.registers, pending.release());
                report(pending.instruction, Fault::PendingInCollective { register, release });
            }
        }
        for &(earlier, scoreboard) in &self.effects {
            if order::needs_effect(&steps[earlier as usize], step) {
                report(earlier, Fault::Overtakes(Scoreboard(scoreboard)));
            }
        }
        for &(earlier, gap) in &self.recent {
            let own @ &Step { class, instruction, .. } = &steps[earlier as usize];
            let needed = instruction.generation.timing().min_gap(class, step.class);
            if gap < needed && !order::may_follow_at_once(own, step) {
                report(earlier, Fault::ShortStall { gap, needed });
            }
            let set = [instruction.control.write_scoreboard, instruction.control.read_scoreboard];
            let is_waited_on = |&one: &Scoreboard| step.instruction.control.waits_on(one);
            if gap < timing::SCOREBOARD_SET_TO_WAIT
                && let Some(scoreboard) = set.into_iter().flatten().find(is_waited_on)
            {
                report(earlier, Fault::EarlyWait(scoreboard));
            }
        }
    }

    fn issue(&mut self, steps: &[Step], index: usize) {
        let step = &steps[index];
        for pending in &mut self.accesses {
            let own = &steps[pending.instruction as usize];
            if pending.is_awaited {
                if pending.access.role != Role::Write && order::waits_for_reads(own, step) {
                    pending.words = 0;
                }
                pending.count(own, step, false);
            }
            for &access in &step.accesses {
                let shared = pending.words & pending.access.shared_with(access);
                if shared != 0 && pending.is_superseded(own, step, access) {
                    pending.words &= !shared;
                }
            }
            pending.guard_holds &= !changes(step, own.instruction.guard);
        }
        let guard = step.instruction.guard;
        let runs = !guard.is_null() || is_always(guard);
        for &access in
            step.accesses.iter().filter(|one| runs && one.role != Role::Read(Read::Guard))
        {
            let mut pending = Pending {
                instruction: index as u32,
                access,
                words: access.words(),
                is_awaited: is_awaited(step, access),
                age: 0,
                behind: [0; COUNTERS],
                guard_holds: !guard.is_null() && !changes(step, guard),
                is_inherited: false,
            };
            if pending.is_awaited {
                if step.instruction.generation.timing().is_timed(step.class) {
                    self.accesses.push(Pending { is_awaited: false, ..pending });
                }
                pending.count(step, step, true);
            }
            self.accesses.push(pending);
        }
        self.recent.push((index as u32, 0));
        self.effects.extend(order::effect_scoreboard(step).map(|it| (index as u32, it.0)));
    }

    fn pass_time(&mut self, steps: &[Step], cycles: u8) {
        self.accesses.retain_mut(|pending| {
            pending.age += if pending.is_awaited { 0 } else { cycles };
            pending.words != 0 && pending.age < timing::LONGEST_GAP
        });
        self.recent.retain_mut(|(index, age)| {
            *age += cycles;
            let class = steps[*index as usize].class;
            let timing = steps[0].instruction.generation.timing();
            let longest = timing.min_stall(class).max(timing.min_gap(class, Class::MatrixAsync));
            *age < longest.max(timing::SCOREBOARD_SET_TO_WAIT)
        });
    }

    /// Adds the paths of `other`, and tells whether that changed anything.
    pub fn merge(&mut self, others: impl IntoIterator<Item = Self>) -> bool {
        let before = self.clone();
        for other in others {
            self.accesses.extend(other.accesses);
            self.recent.extend(other.recent);
            self.effects.extend(other.effects);
        }
        self.accesses.sort_by_cached_key(Pending::key);
        self.accesses.dedup_by(|one, kept| {
            let is_same = one.key() == kept.key();
            if is_same {
                kept.words |= one.words;
                kept.age = kept.age.min(one.age);
                kept.behind = std::array::from_fn(|at| kept.behind[at].min(one.behind[at]));
            }
            is_same
        });
        self.recent.sort_unstable();
        self.recent.dedup_by_key(|(index, _)| *index);
        self.effects.sort_unstable();
        self.effects.dedup();
        *self != before
    }

    /// The state on entry to a function that is called in this one.
    pub fn called(&self, steps: &[Step]) -> Self {
        let mut state = self.clone();
        // Such a call may have a stall of one.
        if steps[0].instruction.generation.has(Feature::SLOW_CALLS) {
            state.pass_time(steps, 1);
        }
        state.accesses.iter_mut().for_each(|pending| pending.is_inherited = true);
        state
    }

    /// The state after returning to a call that was made in state `at_call`. What the function
    /// inherited from its other callers is left out.
    pub fn returned(&self, at_call: &Self) -> Self {
        let (recent, effects) = (self.recent.clone(), self.effects.clone());
        let mut state = Self { accesses: Vec::new(), recent, effects };
        for pending in &self.accesses {
            if !pending.is_inherited {
                state.accesses.push(*pending);
                continue;
            }
            let origins = (at_call.accesses.iter()).filter(|one| {
                one.identity() == pending.identity() && one.is_awaited == pending.is_awaited
            });
            state.accesses.extend(
                origins.map(|origin| Pending { is_inherited: origin.is_inherited, ..*pending }),
            );
        }
        state
    }
}

fn is_always(guard: Register) -> bool {
    guard == Register::PT || guard == Register::UPT
}

fn is_awaited(step: &Step, access: Access) -> bool {
    let (class, machine, file) = (step.class, step.instruction.generation, access.registers.file);
    match access.role {
        _ if class == Class::MatrixAsync => file == RegisterFile::General,
        // It shares the timing of doubles, but every chip that has it runs it at full rate.
        _ if step.instruction.opcode == warpsmith_isa::Opcode::HFMA2 => false,
        Role::Write => machine.timing().is_scoreboarded(class),
        Role::Read(read) => read != Read::Guard && machine.timing().reads_late(class, file),
    }
}

fn changes(step: &Step, guard: Register) -> bool {
    let guard = Access { registers: guard, role: Role::Read(Read::Guard) };
    step.accesses.iter().any(|access| access.role == Role::Write && access.shared_with(guard) != 0)
}

/// Whether `access` is the accumulator that a `wgmma` updates in place.
fn accumulates(step: &Step, access: Access) -> bool {
    step.class == Class::MatrixAsync && step.instruction.results.contains(&access.registers)
}

fn commits_group(step: &Step) -> bool {
    step.class == Class::MatrixAsync && step.instruction.modifiers.contains(Modifier::gsb0)
}

/// Unknown code may read and write every general register.
fn foreign_accesses() -> [Access; 4] {
    let run = |index| Register { count: 127, ..Register::new(RegisterFile::General, index) };
    let (read, write) = (Role::Read(Read::Data), Role::Write);
    [(0, read), (127, read), (0, write), (127, write)]
        .map(|(index, role)| Access { registers: run(index), role })
}
