//! Brings the number of live general values under a limit, after Braun and Hack.
//!
//! A walk down the layout keeps the set of values that are in registers, and when it is too large
//! gives up the one whose next use is furthest. A value is stored once, where it is defined, unless
//! it is cheap enough to rematerialize. Next uses are read off the layout, where leaving a
//! loop counts as a long way.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpsmith_isa::{Opcode, RegisterFile, timing::Class};

use super::{
    distances::{Distances, LOOP_EXIT},
    long_runs::LongRuns,
};
use crate::ir::{
    Block, Function, Homes, Inst, Instruction, Liveness, Loop, Machine, Op, Operand, Source, Type,
    Value, ssa,
};

/// How many times further away a use seems if the value can be rematerialized.
const REMATERIALIZATION_BONUS: u64 = 8;
/// How many uses suggest that the operand of a comparison is live anyway, or serves several.
const MIN_SHARED_USES: u32 = 3;
/// How many of a loop's blocks are looked at to estimate its pressure.
const MAX_LOOP_BLOCKS: usize = 256;

/// A limit that is always met: only what an instruction reads or writes is in registers. It is the
/// last resort where a call's fixed registers leave no room for any value that lives longer.
pub const NO_ROOM: u32 = 0;

/// What may be done with a value that loses its register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Means {
    Rematerialization,
    Memory,
}

/// Says whether the limit was met. If it was not, the function is left half done.
pub fn spill(function: &mut Function, limit: u32, means: Means) -> bool {
    let mut spiller = Spiller::new(function, RegisterFile::General, limit, means);
    if means == Means::Memory {
        spiller.long_runs = LongRuns::new(spiller.function, limit);
    }
    let is_met = spiller.function.order.clone().into_iter().all(|block| {
        spiller.limit = limit.saturating_sub(spiller.function[block].withheld) as usize;
        spiller.walk(block).is_some()
    });
    if is_met {
        spiller.finish();
    }
    is_met
}

/// Rematerializes comparisons where there are too many predicates. That costs no more than a reload
/// would, and many of them share an operand. What is still too many is left for regalloc2 to spill.
pub fn rematerialize_comparisons(function: &mut Function, limit: u32) {
    let mut spiller =
        Spiller::new(function, RegisterFile::Predicate, limit, Means::Rematerialization);
    for block in spiller.function.order.clone() {
        spiller.walk(block);
    }
    spiller.finish();
}

struct Spiller<'f> {
    function: &'f mut Function,
    file: RegisterFile,
    limit: usize,
    means: Means,
    is_last_resort: bool,
    liveness: Liveness,
    distances: Distances,
    /// The definitions as they were before any was rematerialized.
    definitions: SecondaryMap<Value, Option<Inst>>,
    rematerializable: EntitySet<Value>,
    long_runs: LongRuns,
    /// The values in registers, with the positions of their next uses.
    resident: Vec<(Value, u64)>,
    on_entry: SecondaryMap<Block, Vec<Value>>,
    on_exit: SecondaryMap<Block, Option<Vec<Value>>>,
    slots: FxHashMap<Value, Value>,
    restored: Vec<Value>,
}

/// Whether the instruction is a comparison that keeps at most one word alive until it is
/// rematerialized.
fn is_cheap_test(function: &Function, homes: &Homes, instruction: &Instruction) -> bool {
    let lasts = |value: Value| {
        let data = function[value];
        data.ty == Type::Word
            && data.fixed.is_none()
            && !data.is_pinned
            && function.outlasts_block(homes, value)
    };
    let mut words = instruction.uses().filter(|&value| !function[value].is_uniform);
    let first = words.next();
    matches!(instruction.opcode(), Some(Opcode::ISETP | Opcode::FSETP | Opcode::LOP3))
        && matches!(instruction.results[..], [only] if function[only].ty == Type::Predicate)
        && instruction.uses().all(lasts)
        && words.all(|word| Some(word) == first)
}

/// Whether the instruction needs no register, and gives the same one word anywhere.
pub fn is_rematerializable(instruction: &Instruction) -> bool {
    let is_fixed = |operand: &Operand| match operand.source {
        Source::Value(_) => false,
        Source::Register(file, _) => file == RegisterFile::General,
        _ => true,
    };
    let is_cheap = |machine: Machine| machine.class() != Class::Transcendental;
    instruction.results.len() == 1
        && instruction.operands.iter().all(is_fixed)
        && instruction.machine().is_some_and(is_cheap)
        && instruction.facts().is_pure()
}

impl<'f> Spiller<'f> {
    fn new(function: &'f mut Function, file: RegisterFile, limit: u32, means: Means) -> Self {
        let mut definitions = function.value_map(None);
        for (value, data) in &function.values {
            definitions[value] = data.definition.expand();
        }
        let mut rematerializable = EntitySet::new();
        let instructions = function.layout().map(|(_, inst)| &function[inst]);
        let homes =
            (file == RegisterFile::Predicate).then(|| (function.homes(), function.use_counts()));
        let may_rematerialize = |one: &&Instruction| match &homes {
            Some((homes, use_counts)) => {
                is_cheap_test(function, homes, one)
                    && one.uses().all(|value| {
                        use_counts[value] >= MIN_SHARED_USES || function[value].is_uniform
                    })
            }
            None => is_rematerializable(one),
        };
        rematerializable.extend(instructions.filter(may_rematerialize).map(|one| one.results[0]));
        Self {
            rematerializable,
            long_runs: LongRuns::default(),
            liveness: Liveness::new(function, |value| function[value].file() == Some(file)),
            distances: Distances::new(function),
            definitions,
            function,
            file,
            limit: limit as usize,
            is_last_resort: means == Means::Memory && limit == NO_ROOM,
            means,
            resident: Vec::new(),
            on_entry: SecondaryMap::new(),
            on_exit: SecondaryMap::new(),
            slots: FxHashMap::default(),
            restored: Vec::new(),
        }
    }

    fn is_ours(&self, value: Value) -> bool {
        self.function[value].file() == Some(self.file)
    }

    /// What becomes of the walk when the limit cannot be met.
    fn give_up(&self) -> Option<()> {
        (self.file == RegisterFile::Predicate || self.is_last_resort).then_some(())
    }

    fn rematerializable(&self, value: Value) -> Option<&Instruction> {
        self.definitions[value]
            .filter(|_| self.rematerializable.contains(value))
            .map(|inst| &self.function[inst])
    }

    /// How little it hurts to give the value up, at `position`.
    fn dispensability(&self, value: Value, next_use: u64, position: u32) -> Option<u64> {
        let distance = next_use.saturating_sub(position.into());
        match (self.rematerializable.contains(value), self.means) {
            _ if self.function[value].fixed.is_some() => None,
            // Giving it up means waiting for the `wgmma` that is using it.
            (_, means) if self.function[value].is_pinned => (means == Means::Memory).then_some(0),
            (true, _) => Some(distance.saturating_mul(REMATERIALIZATION_BONUS)),
            (false, Means::Memory) => Some(distance),
            (false, Means::Rematerialization) => None,
        }
    }

    /// Gives up values other than `needed` until no more than `room` are left.
    fn evict(&mut self, room: usize, position: u32, needed: &[Value]) -> Option<()> {
        while self.resident.len() > room {
            let candidates =
                self.resident.iter().enumerate().filter(|(_, entry)| !needed.contains(&entry.0));
            let scores = candidates.filter_map(|(index, &(value, next))| {
                Some((self.dispensability(value, next, position)?, index))
            });
            let Some((_, index)) = scores.max() else { return self.give_up() };
            self.resident.swap_remove(index);
        }
        Some(())
    }

    fn walk(&mut self, block: Block) -> Option<()> {
        self.enter(block)?;
        let (start, _) = self.distances.extents[block];
        let insts = std::mem::take(&mut self.function[block].insts);
        let mut output = Vec::with_capacity(insts.len());
        for (inst, position) in insts.into_iter().zip(start..) {
            if self.function[inst].op != Op::Phi {
                self.visit(block, inst, position, &mut output)?;
            }
            output.push(inst);
        }
        self.function[block].insts = output;
        let mut on_exit: Vec<Value> = self.resident.iter().map(|entry| entry.0).collect();
        on_exit.sort_unstable();
        self.on_exit[block] = Some(on_exit);
        Some(())
    }

    /// Brings the instruction's sources into registers, by adding to `output`, and makes room for
    /// its results.
    fn visit(
        &mut self,
        block: Block,
        inst: Inst,
        position: u32,
        output: &mut Vec<Inst>,
    ) -> Option<()> {
        let (instruction, (_, end)) = (&self.function[inst], self.distances.extents[block]);
        let mut needed: SmallVec<[Value; 4]> =
            instruction.uses().filter(|&value| self.is_ours(value)).collect();
        needed.sort_unstable();
        needed.dedup();
        let results: SmallVec<[Value; 4]> =
            instruction.results.iter().copied().filter(|&value| self.is_ours(value)).collect();
        if self.long_runs.starts(instruction) {
            let long_runs = &self.long_runs;
            self.resident.retain(|(value, _)| !long_runs.has(*value) || needed.contains(value));
        }
        for &value in &needed {
            if self.resident.iter().all(|entry| entry.0 != value) {
                output.push(self.restore(value, inst));
                self.resident.push((value, 0));
            }
        }
        self.evict(self.limit, position, &needed)?;
        self.resident.retain(|entry| !needed.contains(&entry.0));
        self.admit(&needed, block, position + 1, end);
        let room = match self.function.footprint(inst) {
            Some(callee) if self.file == RegisterFile::General => {
                self.limit.saturating_sub(callee.registers.len().max(results.len()))
            }
            _ => self.limit.checked_sub(results.len()).or(self.is_last_resort.then_some(0))?,
        };
        self.evict(room, position, &[])?;
        self.admit(&results, block, position + 1, end);
        Some(())
    }

    /// Makes resident those of `values` that are still live at `position`.
    fn admit(&mut self, values: &[Value], block: Block, position: u32, end: u32) {
        for &value in values {
            if self.distances.first_use(value, position).is_some_and(|next| next < end)
                || self.liveness.is_live_out(block, value)
            {
                self.resident.push((value, self.distances.next_use(value, block, position)));
            }
        }
    }

    /// Chooses the values that are in registers when the block starts.
    fn enter(&mut self, block: Block) -> Option<()> {
        let mut resident = self.wanted_on_entry(block);
        let (start, _) = self.distances.extents[block];
        let header_of = self.distances.loops.headed_by(block);
        // What only passes through a loop must leave room for what happens in it, or it would be
        // reloaded for every trip.
        let passing = resident.iter().filter(|entry| entry.1 >= LOOP_EXIT).count();
        let all_passing = || {
            self.liveness.live_in[block]
                .iter()
                .filter(|&&value| self.distances.next_use(value, block, start) >= LOOP_EXIT)
                .count()
        };
        let excess = header_of.map_or(0, |this| {
            (self.loop_pressure(this) + passing).saturating_sub(all_passing() + self.limit)
        });
        let room = self.limit.min(resident.len() - excess.min(passing));
        resident.sort_by_cached_key(|&(value, next)| self.dispensability(value, next, start));
        while resident.len() > room
            && resident
                .last()
                .is_some_and(|last| self.dispensability(last.0, last.1, start).is_some())
        {
            resident.pop();
        }
        self.on_entry[block] = resident.iter().map(|entry| entry.0).collect();
        self.on_entry[block].sort_unstable();
        self.resident = resident;
        if self.resident.len() <= self.limit { Some(()) } else { self.give_up() }
    }

    /// The values that the block would like to start with in registers, with their next uses.
    fn wanted_on_entry(&self, block: Block) -> Vec<(Value, u64)> {
        let function = &*self.function;
        let (start, sources) = (self.distances.extents[block].0, &function[block].predecessors);
        let header_of = self.distances.loops.headed_by(block);
        let is_resident_after = |from: Block, value| {
            self.on_exit[from].as_ref().is_some_and(|exit| exit.binary_search(&value).is_ok())
        };
        let mut resident = Vec::new();
        for &value in &self.liveness.live_in[block] {
            let next_use = self.distances.next_use(value, block, start);
            let is_used_in_loop = header_of.is_some() && next_use < LOOP_EXIT;
            let is_everywhere = sources
                .iter()
                .all(|&from| self.on_exit[from].is_none() || is_resident_after(from, value));
            let is_due = next_use < LOOP_EXIT
                && sources
                    .iter()
                    .any(|&from| !function[from].is_cold && is_resident_after(from, value));
            let is_stuck = self.dispensability(value, next_use, start).is_none();
            if is_used_in_loop || is_everywhere || is_due || is_stuck {
                resident.push((value, next_use));
            }
        }
        let phis = function
            .phis(block)
            .iter()
            .map(|&phi| function[phi].results[0])
            .filter(|&value| self.is_ours(value));
        resident.extend(phis.map(|value| (value, self.distances.next_use(value, block, start))));
        // Of the accumulators that cannot lie side by side, only the one that is needed first
        // stays.
        let first = resident.iter().filter(|it| self.long_runs.has(it.0)).map(|it| it.1).min();
        resident.retain(|&(value, next_use)| !self.long_runs.has(value) || Some(next_use) == first);
        resident
    }

    /// The most values that are live at once in a loop which has not been walked yet.
    fn loop_pressure(&self, this: Loop) -> usize {
        let function = &*self.function;
        let blocks = &function.order[self.distances.blocks[this].clone()];
        let peak = |&block: &Block| {
            let mut live =
                rustc_hash::FxHashSet::from_iter(self.liveness.live_out[block].iter().copied());
            let counts = function.body(block).iter().rev().map(|&inst| {
                let before = live.len();
                for result in &function[inst].results {
                    live.remove(result);
                }
                live.extend(function[inst].uses().filter(|&value| self.is_ours(value)));
                before.max(live.len())
            });
            counts.max().unwrap_or(0)
        };
        blocks.iter().take(MAX_LOOP_BLOCKS).map(peak).max().unwrap_or(0)
    }

    fn slot(&mut self, value: Value) -> Operand {
        let slot = *self.slots.entry(value).or_insert_with(|| self.function.add_value(Type::Slot));
        self.function.operand(slot)
    }

    /// A rematerialization or a reload of `value`, for the sake of `user`.
    fn restore(&mut self, value: Value, user: Inst) -> Inst {
        self.restored.push(value);
        let instruction = self.rematerializable(value).cloned().unwrap_or_else(|| {
            let operands = [self.slot(value)][..].into();
            Instruction {
                op: Op::Reload,
                results: [value][..].into(),
                operands,
                span: self.function[user].span,
            }
        });
        self.function.insts.push(instruction)
    }

    fn finish(mut self) {
        for block in self.function.order.clone() {
            self.join_edges(block);
        }
        let (function, slots) = (self.function, self.slots);
        for block in function.order.clone() {
            let (mut output, mut stores) = (Vec::new(), Vec::new());
            for inst in std::mem::take(&mut function[block].insts) {
                if function[inst].op != Op::Phi {
                    output.append(&mut stores);
                }
                output.push(inst);
                for value in function[inst].results.clone() {
                    if let Some(&slot) =
                        slots.get(&value).filter(|_| self.definitions[value] == Some(inst))
                    {
                        let (results, operands) =
                            ([slot][..].into(), [function.operand(value)][..].into());
                        stores.push(function.add_instruction(Instruction {
                            op: Op::Spill,
                            results,
                            operands,
                            span: function[inst].span,
                        }));
                    }
                }
            }
            function[block].insts = output;
        }
        ssa::repair(function, self.restored);
    }

    /// Makes each edge into the block deliver what the block expects to find in registers.
    fn join_edges(&mut self, block: Block) {
        let on_entry = std::mem::take(&mut self.on_entry[block]);
        let mut register_phis = Vec::new();
        for phi in self.function.phis(block).to_vec() {
            let result = self.function[phi].results[0];
            if on_entry.binary_search(&result).is_ok() {
                register_phis.push(phi);
            } else if self.is_ours(result) {
                let slot = self.slot(result).value().expect("a slot is a value");
                self.function[slot].definition = phi.into();
                self.function[phi].results[0] = slot;
                for edge in 0..self.function[phi].operands.len() {
                    let incoming = self.function[phi].operands[edge].value();
                    self.function[phi].operands[edge] =
                        incoming.map_or(Operand::undefined(Type::Slot), |value| self.slot(value));
                }
            }
        }
        for (edge, from) in self.function[block].predecessors.clone().into_iter().enumerate() {
            let incoming =
                register_phis.iter().filter_map(|&phi| self.function[phi].operands[edge].value());
            let carried =
                on_entry.iter().copied().filter(|&value| self.liveness.is_live_in(block, value));
            let on_exit = self.on_exit[from].as_deref().unwrap_or_default();
            let mut missing: Vec<Value> = carried
                .chain(incoming)
                .filter(|value| on_exit.binary_search(value).is_err())
                .collect();
            missing.sort_unstable();
            missing.dedup();
            let jump = self.function.terminator(from);
            let restores: Vec<Inst> =
                missing.into_iter().map(|value| self.restore(value, jump)).collect();
            self.function.append(from, restores);
        }
    }
}
