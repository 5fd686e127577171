//! Brings the number of live general values under a limit, after Braun and Hack.
//!
//! A walk down the layout keeps the set of values that are in registers, and when it is too large
//! gives up the one whose next use is furthest. That one is rematerialized if it is cheap enough, and
//! otherwise reloaded a little before that use. Next uses are read off the layout, where leaving a
//! loop counts as a long way.

mod distances;
mod transfers;

use crate::codegen::heuristics::{Eviction, Heuristics, Resident};
use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpsmith_isa::{Opcode, RegisterFile, timing::Class};

use self::distances::{Distances, LOOP_EXIT};
use crate::ir::{
    Block, Function, Homes, Inst, Instruction, Liveness, Loop, Machine, Op, Operand, Role, Source,
    Type, Value,
};

/// How many times further away a use seems if the value can be rematerialized.
const REMATERIALIZATION_BONUS: u64 = 8;
/// The same if giving it up takes no store here: it has a slot, or comes from outside the loop.
const CLEAN_BONUS: u64 = 2;
/// How many instructions before its use a reload starts, at least and at most, and how many
/// registers there must be for each of those.
const MIN_LEAD: usize = 3;
const MAX_LEAD: usize = 16;
const REGISTERS_PER_LEAD: usize = 8;
/// An instruction that reads more words than this has them reloaded only when it is due.
const MAX_EARLY_WORDS: usize = 16;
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

/// Fails if the limit cannot be met, and then leaves the function half done.
pub fn spill(
    function: &mut Function,
    limit: u32,
    means: Means,
    heuristics: &Heuristics,
) -> Option<()> {
    let mut spiller = Spiller::new(function, RegisterFile::General, limit, means);
    spiller.eviction.clone_from(&heuristics.eviction);
    for block in spiller.function.order.clone() {
        spiller.limit = limit.saturating_sub(spiller.function[block].withheld) as usize;
        spiller.walk(block)?;
    }
    spiller.finish();
    Some(())
}

/// The same for predicates, of which comparisons are rematerialized: that costs no more than a reload
/// would, and many of them share an operand. Fixed predicates may leave it above the limit.
pub fn spill_predicates(function: &mut Function, limit: u32) {
    let mut spiller = Spiller::new(function, RegisterFile::Predicate, limit, Means::Memory);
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
    eviction: Option<Eviction>,
    is_last_resort: bool,
    liveness: Liveness,
    distances: Distances,
    /// The definitions as they were before any was rematerialized.
    definitions: SecondaryMap<Value, Option<Inst>>,
    rematerializable: EntitySet<Value>,
    /// The values in registers, with the positions of their next uses.
    resident: Vec<(Value, u64)>,
    on_entry: SecondaryMap<Block, Vec<Value>>,
    on_exit: SecondaryMap<Block, Option<Vec<Value>>>,
    slots: FxHashMap<Value, Value>,
    restored: Vec<Value>,
    /// A store for each place where a value loses its register, with that place's block. They stay
    /// only for the values that are cheaper to store there than where they are defined.
    evictions: FxHashMap<Value, Vec<(Block, Inst)>>,
    /// The block that is being walked, and its instructions so far.
    block: Block,
    output: Vec<Inst>,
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
            liveness: Liveness::new(function, |value| function[value].file() == Some(file)),
            distances: Distances::new(function),
            definitions,
            block: function.entry(),
            output: Vec::new(),
            evictions: FxHashMap::default(),
            function,
            file,
            limit: limit as usize,
            is_last_resort: means == Means::Memory && limit == NO_ROOM,
            means,
            eviction: None,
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
            (is_rematerializable, means) if let Some(eviction) = &self.eviction => {
                let (function, is_clean) = (&*self.function, self.is_clean(value));
                let rank = eviction(&Resident {
                    function,
                    value,
                    distance,
                    is_rematerializable,
                    is_clean,
                });
                // Any rank goes before a pinned value.
                (is_rematerializable || means == Means::Memory)
                    .then_some(rank.abs_diff(i64::MIN).max(1))
            }
            (true, _) => Some(distance.saturating_mul(REMATERIALIZATION_BONUS)),
            (false, Means::Memory) if self.is_clean(value) => {
                Some(distance.saturating_mul(CLEAN_BONUS))
            }
            (false, Means::Memory) => Some(distance),
            (false, Means::Rematerialization) => None,
        }
    }

    fn is_clean(&self, value: Value) -> bool {
        self.slots.contains_key(&value) || self.distances.is_invariant(value, self.block)
    }

    /// The resident value other than `needed` that is easiest to give up: how easy, and its index.
    fn victim(&self, position: u32, needed: &[Value]) -> Option<(u64, usize)> {
        let candidates = self
            .resident
            .iter()
            .enumerate()
            .filter(|(_, entry)| needed.binary_search(&entry.0).is_err());
        // Of equals, the words of one run go together.
        let scores = candidates.filter_map(|(index, &(value, next))| {
            Some((self.dispensability(value, next, position)?, value, index))
        });
        scores.max().map(|(score, _, index)| (score, index))
    }

    /// Gives up values other than `needed` until no more than `room` are left.
    fn evict(&mut self, room: usize, position: u32, needed: &[Value]) -> Option<()> {
        while self.resident.len() > room {
            let Some((_, index)) = self.victim(position, needed) else { return self.give_up() };
            let (value, _) = self.resident.swap_remove(index);
            let store = self.store_on_eviction(value, self.block);
            self.output.extend(store);
        }
        Some(())
    }

    fn walk(&mut self, block: Block) -> Option<()> {
        self.block = block;
        self.enter(block)?;
        let (start, _) = self.distances.extents[block];
        let insts = std::mem::take(&mut self.function[block].insts);
        let has_call = insts.iter().any(|&inst| self.function.footprint(inst).is_some());
        let lead = (self.means == Means::Memory && !has_call)
            .then(|| (self.limit / REGISTERS_PER_LEAD).clamp(MIN_LEAD, MAX_LEAD));
        for ((index, &inst), position) in insts.iter().enumerate().zip(start..) {
            if self.function[inst].op != Op::Phi {
                if let Some(lead) = lead
                    && let Some(&later) = insts.get(index + lead)
                {
                    self.reload_early(later, position, lead as u32)?;
                }
                self.visit(inst, position)?;
            }
            self.output.push(inst);
        }
        self.function[block].insts = std::mem::take(&mut self.output);
        let mut on_exit: Vec<Value> = self.resident.iter().map(|entry| entry.0).collect();
        on_exit.sort_unstable();
        self.on_exit[block] = Some(on_exit);
        Some(())
    }

    /// The instruction's sources that are ours, in order and without repeats.
    fn sources(&self, inst: Inst) -> SmallVec<[Value; 4]> {
        let mut sources =
            SmallVec::from_iter(self.function[inst].uses().filter(|&value| self.is_ours(value)));
        sources.sort_unstable();
        sources.dedup();
        sources
    }

    fn is_resident(&self, value: Value) -> bool {
        self.resident.iter().any(|entry| entry.0 == value)
    }

    /// Reloads what an instruction `lead` places ahead will read, where that only displaces values
    /// that are needed much later. A reload that is issued at its use is waited for in full.
    fn reload_early(&mut self, later: Inst, position: u32, lead: u32) -> Option<()> {
        let mut missing = self.sources(later);
        if missing.len() > MAX_EARLY_WORDS {
            return Some(());
        }
        missing.retain(|&mut value| {
            self.distances.is_defined_before(value, position)
                && !self.rematerializable.contains(value)
                && !self.is_resident(value)
        });
        let is_far = |&(value, next): &(Value, u64)| {
            next > u64::from(position + 2 * lead)
                && self.dispensability(value, next, position) > Some(0)
        };
        if missing.is_empty()
            || missing.len() > self.limit
            || self.resident.len() + missing.len()
                > self.limit + self.resident.iter().filter(|it| is_far(it)).count()
        {
            return Some(());
        }
        self.evict(self.limit - missing.len(), position, &[])?;
        for value in missing {
            let reload = self.restore(value, later);
            self.output.push(reload);
            self.admit(&[value], position);
        }
        Some(())
    }

    /// Brings the instruction's sources into registers, and makes room for its results.
    fn visit(&mut self, inst: Inst, position: u32) -> Option<()> {
        let needed = self.sources(inst);
        // A predicate that nothing reads is not written.
        let is_written = |&value: &Value| {
            self.is_ours(value)
                && (self.file == RegisterFile::General || self.is_live(value, position + 1))
        };
        let results: SmallVec<[Value; 4]> =
            self.function[inst].results.iter().copied().filter(is_written).collect();
        let missing = SmallVec::<[_; 4]>::from_iter(
            needed.iter().copied().filter(|&value| !self.is_resident(value)),
        );
        self.resident.extend(missing.iter().map(|&value| (value, 0)));
        self.evict(self.limit.saturating_sub(self.copies_for(inst, position)), position, &needed)?;
        for value in missing {
            let restoration = self.restore(value, inst);
            self.output.push(restoration);
        }
        self.resident.retain(|entry| needed.binary_search(&entry.0).is_err());
        self.admit(&needed, position + 1);
        let room = match self.function.footprint(inst) {
            Some(callee) if self.file == RegisterFile::General => {
                self.limit.saturating_sub(callee.registers.len().max(results.len()))
            }
            _ => self.limit.checked_sub(results.len()).or(self.is_last_resort.then_some(0))?,
        };
        self.evict(room, position, &[])?;
        self.admit(&results, position + 1);
        Some(())
    }

    /// How many of the instruction's operands need a second register: those that stand in several
    /// places of its runs, and those that it overwrites although they live on.
    fn copies_for(&self, inst: Inst, position: u32) -> usize {
        let instruction = &self.function[inst];
        if !instruction.binds_operands() {
            return 0;
        }
        let bound =
            instruction.runs().filter(|run| run.len() > 1 || run[0].role == Role::Tied).flatten();
        let mut words =
            Vec::from_iter(bound.filter_map(|word| word.value()).filter(|&it| self.is_ours(it)));
        let count = words.len();
        words.sort_unstable();
        words.dedup();
        let tied = instruction.tied().iter().filter_map(|word| word.value());
        count - words.len()
            + tied.filter(|&it| self.is_ours(it) && self.is_live(it, position + 1)).count()
    }

    fn is_live(&self, value: Value, position: u32) -> bool {
        let (_, end) = self.distances.extents[self.block];
        self.distances.first_use(value, position).is_some_and(|next| next < end)
            || self.liveness.is_live_out(self.block, value)
    }

    /// Makes resident those of `values` that are still live at `position`.
    fn admit(&mut self, values: &[Value], position: u32) {
        for &value in values {
            if self.is_live(value, position) {
                self.resident.push((value, self.distances.next_use(value, self.block, position)));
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
}
