//! What one instruction asks of its scheduler's units.

use serde::Serialize;
use warpsmith_isa::{
    Control, Instruction, Modifier, Opcode, Operand, Register, RegisterFile,
    timing::{Class, Pipe},
};

/// What the warps of a scheduler compete for.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    strum::Display,
    strum::EnumCount,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Unit {
    /// The scheduler itself: one instruction a cycle.
    Issue,
    Alu,
    /// The half of the FMA pipe that does nothing but single precision.
    Float,
    /// The other half, which also multiplies integers and halves.
    Multiply,
    Double,
    Tensor,
    Uniform,
    Transcendental,
    /// The path to shared memory and L1, of which a scheduler has a quarter.
    Memory,
    Texture,
    Index,
    Barrier,
    /// The two banks of the register file, which give one register a cycle each.
    Banks,
}

/// The cycles that a branch costs beyond its stall, if it is taken.
const TAKEN_BRANCH: u32 = 5;
/// A warp that yields cannot issue in the next cycle, even if no other wants to.
const YIELD_PAUSE: u8 = 2;
const L1_LATENCY: u32 = 32;
/// From the end of a warpgroup product's turn on the tensor core until a wait sees it.
const PRODUCT_LATENCY: u32 = 60;

/// A wait that is not in the control word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Closes a group of asynchronous work.
    Commit(Groups),
    /// Waits until at most so many groups are unfinished.
    Await(Groups, usize),
    Barrier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Groups {
    Copies,
    Products,
}

#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub unit: Option<Unit>,
    /// Another unit that must be free too, and the cycles for which it is then taken.
    pub also: Option<(Unit, u32)>,
    /// The cycles for which it keeps its unit busy.
    pub interval: u32,
    /// The cycles from its start on the unit until its result is there.
    pub latency: u32,
    /// Whether it can wait for its unit in a queue, while the warp goes on.
    pub is_queued: bool,
    /// The cycles until the warp can issue again.
    pub pause: u32,
    pub control: Control,
    pub event: Option<Event>,
    /// The registers that it reads from each bank: those that the reuse cache lacks, and all.
    pub bank_reads: [u8; 2],
    pub uncached_bank_reads: [u8; 2],
}

impl Demand {
    pub fn of_trip(code: &[Instruction], trip: &[usize], memory_latency: u32) -> Vec<Self> {
        let mut cache = ReuseCache::default();
        let following = trip.iter().cycle().skip(1);
        let demands = trip.iter().zip(following).map(|(&index, &next)| {
            let instruction = &code[index];
            let mut demand = Self::of(instruction, memory_latency);
            demand.pause += TAKEN_BRANCH * u32::from(next != index + 1);
            if !demand.is_queued {
                cache.read(instruction, &mut demand);
            }
            demand
        });
        demands.collect()
    }

    fn of(instruction: &Instruction, memory_latency: u32) -> Self {
        let class = instruction.class();
        let cost = instruction.generation.estimates().cost(class);
        let (interval, latency) = (cost.issue_interval.into(), cost.latency.into());
        let (interval, latency) = match class {
            Class::Float => (2, latency),
            Class::Constant | Class::Special | Class::BlockBarrier => (8, latency),
            Class::MatrixDouble => {
                let shapes = [(Modifier::_16x8x16, 64), (Modifier::_16x8x8, 32)];
                let shape =
                    shapes.into_iter().find(|shape| instruction.modifiers.contains(shape.0));
                let interval = shape.map_or(interval, |shape| shape.1);
                (interval, interval + 18)
            }
            Class::MatrixAsync => {
                let interval = product_cycles(instruction);
                (interval, interval + PRODUCT_LATENCY)
            }
            Class::Shared => {
                let words = words_moved(instruction);
                let turns = if is_broadcast(instruction) { words.div_ceil(2) } else { words };
                (interval * turns, latency + 2 * words.saturating_sub(1))
            }
            Class::Global if matches!(instruction.opcode, Opcode::LDL | Opcode::STL) => {
                (interval * words_moved(instruction), L1_LATENCY)
            }
            Class::Global => (interval * words_moved(instruction), memory_latency),
            Class::Texture => (interval, memory_latency),
            _ => (interval, latency),
        };
        Self {
            unit: unit_of(class),
            also: match class {
                Class::Half => Some((Unit::Float, interval)),
                Class::MultiplyWide | Class::MultiplyHigh => Some((Unit::Issue, 3)),
                Class::MatrixTiny | Class::MatrixSmall | Class::MatrixLarge => {
                    Some((Unit::Double, interval))
                }
                _ => None,
            },
            interval,
            latency,
            is_queued: !class.has_fixed_latency(),
            pause: u32::from(instruction.control.stall.max(if instruction.control.yields {
                YIELD_PAUSE
            } else {
                1
            })),
            control: instruction.control,
            event: event_of(instruction, class),
            bank_reads: [0; 2],
            uncached_bank_reads: [0; 2],
        }
    }

    pub fn busy(&self, unit: Unit) -> u32 {
        let uses = self.unit.map(|own| (own, self.interval)).into_iter().chain(self.also);
        uses.filter(|used| used.0 == unit).map(|used| used.1).sum()
    }
}

fn unit_of(class: Class) -> Option<Unit> {
    Some(match class.pipe() {
        Pipe::Alu => Unit::Alu,
        Pipe::Fma if class == Class::HalfCompare => Unit::Alu,
        Pipe::Fma if class == Class::Float => Unit::Float,
        Pipe::Fma => Unit::Multiply,
        Pipe::Double => Unit::Double,
        Pipe::Tensor => Unit::Tensor,
        Pipe::Uniform => Unit::Uniform,
        Pipe::Transcendental => Unit::Transcendental,
        Pipe::Memory => Unit::Memory,
        Pipe::Texture => Unit::Texture,
        Pipe::Index => Unit::Index,
        Pipe::Control if class == Class::BlockBarrier => Unit::Barrier,
        Pipe::Control => return None,
    })
}

fn event_of(instruction: &Instruction, class: Class) -> Option<Event> {
    let has = |modifier| instruction.modifiers.contains(modifier);
    let count = |position: usize| match instruction.sources.get(position) {
        Some(&Operand::Immediate(count)) => count as usize,
        _ => 0,
    };
    match class {
        Class::MatrixAsync if has(Modifier::gsb0) => Some(Event::Commit(Groups::Products)),
        Class::WarpgroupWait => Some(Event::Await(Groups::Products, count(0))),
        Class::Signal if instruction.opcode == Opcode::LDGDEPBAR => {
            Some(Event::Commit(Groups::Copies))
        }
        Class::ScoreboardWait if has(Modifier::LE) => Some(Event::Await(Groups::Copies, count(1))),
        Class::BlockBarrier if !has(Modifier::ARV) => Some(Event::Barrier),
        _ => None,
    }
}

/// A product whose left factor is in shared memory cannot be faster than both factors are read.
fn product_cycles(instruction: &Instruction) -> u32 {
    let shape = instruction.modifiers.iter().find_map(Modifier::warpgroup_shape);
    let columns = shape.map_or(8, |(columns, _)| columns);
    let left = instruction.sources.first().and_then(|source| source.registers().next());
    let is_described = left.is_some_and(|left| left.file == RegisterFile::Uniform);
    (columns / 2).max(columns / 4 + if is_described { 16 } else { 0 })
}

/// The words that an access moves for each lane. Lanes are taken to neither conflict nor share.
fn words_moved(instruction: &Instruction) -> u32 {
    let has = |modifier| instruction.modifiers.contains(modifier);
    match () {
        () if instruction.guard.is_null() && instruction.guard != Register::PT => 0,
        () if has(Modifier::_128) || has(Modifier::_4) => 4,
        () if has(Modifier::_64) || has(Modifier::_2) => 2,
        () => 1,
    }
}

/// Whether it is a load whose address is plainly the same in every lane.
fn is_broadcast(instruction: &Instruction) -> bool {
    let is_uniform = |source: &Operand| matches!(source, Operand::Address(it) if it.base.is_null());
    instruction.opcode == Opcode::LDS && instruction.sources.iter().any(is_uniform)
}

/// For each source slot and bank, the register that was kept.
#[derive(Default)]
struct ReuseCache([[Option<usize>; 2]; 4]);

impl ReuseCache {
    fn read(&mut self, instruction: &Instruction, demand: &mut Demand) {
        let mut seen = Vec::new();
        for (position, source) in instruction.sources.iter().enumerate() {
            let &Operand::Register(run) = source else { continue };
            if run.file != RegisterFile::General {
                continue;
            }
            let slot = instruction.reuse_slot(position);
            for index in run.indices() {
                let is_kept = slot.is_some_and(|slot| {
                    let keeps = instruction.control.reuse_mask >> slot & 1 != 0;
                    let entry = &mut self.0[usize::from(slot)][index % 2];
                    std::mem::replace(entry, keeps.then_some(index)) == Some(index)
                });
                if !seen.contains(&index) {
                    seen.push(index);
                    demand.bank_reads[index % 2] += u8::from(!is_kept);
                    demand.uncached_bank_reads[index % 2] += 1;
                }
            }
        }
    }
}
