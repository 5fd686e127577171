//! The state of one warp, and the view of the machine that an instruction gets.

use warpsmith_isa::{INSTRUCTION_SIZE, RegisterFile};

use crate::{
    Noise, Trap,
    block::{Arrival, Common},
    cluster::{Job, Neighbourhood},
    device::Device,
    flights::Flights,
    lanes::{ALL_LANES, LANE_COUNT, Lanes, Mask, first_lane, has_lane, lanes_in, per_lane},
    memory::Space,
    operands::{Condition, Destination, Flag, Pair, Source, Word},
    paths::Paths,
    sanitizer::{Issue, Unit, WarpWatch},
};

const UNIFORM_COUNT: usize = RegisterFile::Uniform.capacity() as usize;
/// The predicates of one file, with the one that is always true.
pub const PREDICATE_COUNT: usize = RegisterFile::Predicate.capacity() as usize + 1;

pub struct Warp {
    /// Its number in the block.
    pub index: usize,
    pub paths: Paths,
    pub general: Vec<Lanes>,
    /// One copy, shared by the diverged parts.
    pub uniform: [u32; UNIFORM_COUNT],
    /// The lanes in which each predicate is true. The uniform ones follow the others.
    pub predicates: [Mask; 2 * PREDICATE_COUNT],
    /// The stacks of all lanes, one after another. They are made when first used.
    pub local: Vec<u8>,
    /// The block barrier that it has reached and not yet been counted at.
    pub arrival: Option<Arrival>,
    /// Whether it waits for a block barrier to open.
    pub is_at_barrier: bool,
    /// The lanes that it has been counted at a block barrier without.
    pub missed_barrier: Mask,
    /// Whether it waits for another warp, which should have a turn first.
    pub ends_turn: bool,
    /// What its last reducing block barrier gave.
    pub barrier_result: u32,
    /// The two words of each lane's `Rpc`, which ptxas borrows when it has no free register.
    pub spare: [Lanes; 2],
    pub copies: PendingCopies,
    pub flights: Flights,
    pub bulk_groups: BulkGroups,
    /// The lanes that have arrived at the cluster's barrier since it last opened.
    pub at_cluster_barrier: Mask,
    /// The register count that it owns now.
    pub register_limit: u32,
    pub watch: Option<Box<WarpWatch>>,
}

/// Asynchronous copies to shared memory. They land as late as is allowed.
#[derive(Default)]
pub struct PendingCopies {
    /// Oldest first.
    pub writes: Vec<PendingCopy>,
    /// Where in `writes` each committed group ends.
    pub group_ends: Vec<usize>,
    /// A bit for the scoreboard that counts the groups.
    pub scoreboards: u8,
}

/// What one `LDGSTS` has read.
pub struct PendingCopy {
    pub issue: Issue,
    pub lanes: Mask,
    pub size: usize,
    pub addresses: Lanes<u64>,
    pub values: Lanes<u128>,
}

/// Bulk copies and reductions to global memory. They too happen as late as is allowed.
#[derive(Default)]
pub struct BulkGroups {
    pub jobs: Vec<Job>,
    /// Where in `jobs` each committed group ends.
    pub ends: Vec<usize>,
    /// A bit for the scoreboard that counts the groups.
    pub scoreboards: u8,
}

impl Warp {
    pub fn new(
        index: usize,
        live: Mask,
        watch: Option<Box<WarpWatch>>,
        device: &mut Device,
    ) -> Self {
        let step = device.target.multiprocessor.register_step;
        let register_limit =
            device.kernel.register_count.min(device.register_count).next_multiple_of(step);
        let (register_count, noise) = (device.register_count as usize, &mut device.noise);
        let garbage: [u32; 2 * LANE_COUNT + 1] = std::array::from_fn(|_| noise.next());
        let rows = garbage.windows(LANE_COUNT).filter_map(|row| Lanes::try_from(row).ok());
        let mut predicates = std::array::from_fn(|index| match index < PREDICATE_COUNT {
            true => noise.next(),
            false => (noise.next() & 1).wrapping_neg(),
        });
        predicates[PREDICATE_COUNT - 1] = ALL_LANES;
        predicates[2 * PREDICATE_COUNT - 1] = ALL_LANES;
        let mut paths = Paths::new(live, Noise(noise.next().into()));
        paths.meetings = watch.is_some().then(Vec::new);
        Self {
            index,
            paths,
            general: rows.cycle().take(register_count).collect(),
            uniform: std::array::from_fn(|_| noise.next()),
            predicates,
            local: Vec::new(),
            arrival: None,
            is_at_barrier: false,
            missed_barrier: 0,
            ends_turn: false,
            barrier_result: noise.next(),
            spare: Default::default(),
            copies: PendingCopies::default(),
            flights: Flights::default(),
            bulk_groups: BulkGroups::default(),
            at_cluster_barrier: 0,
            register_limit,
            watch,
        }
    }

    /// Runs the current instruction again on its next turn. No other part of it runs meanwhile.
    pub fn stall(&mut self) {
        self.paths.running.next -= INSTRUCTION_SIZE;
        self.ends_turn = true;
    }
}

/// The coordinates of a lane's thread in a block of this shape.
pub fn thread_id(warp: usize, lane: usize, [width, height, _]: [u32; 3]) -> [u32; 3] {
    let linear = (warp * LANE_COUNT + lane) as u32;
    [linear % width, linear / width % height, linear / width / height]
}

/// Everything that one execution of an instruction can reach.
pub struct Step<'a, 'launch> {
    /// The lanes that execute it: those of the running path that pass the guard. Never none.
    pub lanes: Mask,
    pub warp: &'a mut Warp,
    pub block: &'a mut Common,
    pub cluster: &'a mut Neighbourhood,
    pub device: &'a mut Device<'launch>,
}

impl Step<'_, '_> {
    pub fn read_word(&self, word: Word) -> Lanes {
        self.read(word.into())
    }

    pub fn read(&self, source: Source) -> Lanes {
        let Word::General(index) = source.word else {
            return match self.read_first(source) {
                0 => [0; LANE_COUNT],
                value => [value; LANE_COUNT],
            };
        };
        let register = &self.warp.general[usize::from(index)];
        match source.is_adjusted() {
            true => per_lane(ALL_LANES, |lane| source.adjust(register[lane])),
            false => *register,
        }
    }

    pub fn read_pair(&self, pair: Pair) -> Lanes<u64> {
        let (low, high) = (self.read(pair.low), self.read(pair.high));
        self.each(|lane| {
            (u64::from(high[lane]) << 32 | u64::from(low[lane])).wrapping_add(pair.increment.into())
        })
    }

    pub fn read_lane(&self, word: Word, lane: usize) -> u32 {
        match word {
            Word::General(index) => self.warp.general[usize::from(index)][lane],
            _ => self.read_first(word.into()),
        }
    }

    /// The value of a source in the first executing lane.
    #[inline(always)]
    pub fn read_first(&self, source: Source) -> u32 {
        source.adjust(match source.word {
            Word::General(index) => self.warp.general[usize::from(index)][first_lane(self.lanes)],
            Word::Uniform(index) => self.warp.uniform[usize::from(index)],
            Word::Fixed(value) => value,
        })
    }

    #[inline(always)]
    pub fn test(&self, condition: Condition) -> Mask {
        self.warp.predicates[usize::from(condition.index)] ^ condition.flip
    }

    /// Computes a value for each executing lane.
    #[inline(always)]
    pub fn each<T: Copy + Default>(&self, compute: impl FnMut(usize) -> T) -> Lanes<T> {
        per_lane(self.lanes, compute)
    }

    /// A uniform register takes the value of the first executing lane.
    pub fn write(&mut self, destination: Destination, values: &Lanes) {
        match destination {
            Destination::General(index) if self.lanes == ALL_LANES => {
                self.warp.general[usize::from(index)] = *values;
            }
            Destination::General(index) => {
                let register = &mut self.warp.general[usize::from(index)];
                lanes_in(self.lanes).for_each(|lane| register[lane] = values[lane]);
            }
            Destination::Uniform(index) => {
                self.warp.uniform[usize::from(index)] = values[first_lane(self.lanes)];
            }
            Destination::Nowhere => {}
        }
    }

    #[inline(always)]
    pub fn write_each(&mut self, destination: Destination, compute: impl FnMut(usize) -> u32) {
        let lanes = match destination {
            Destination::Uniform(_) => 1 << first_lane(self.lanes),
            _ => self.lanes,
        };
        self.write(destination, &per_lane(lanes, compute));
    }

    /// Writes the low `words` words of each value.
    pub fn write_words(&mut self, destination: Destination, words: u8, values: &Lanes<u128>) {
        for word in 0..words {
            let shift = 32 * u32::from(word % 2);
            let half = |value: u128| (if word < 2 { value } else { value >> 64 }) as u64;
            self.write_each(destination.offset(word), |lane| (half(values[lane]) >> shift) as u32);
        }
    }

    pub fn write_pair(&mut self, destination: Destination, values: &Lanes<u64>) {
        self.write_each(destination, |lane| values[lane] as u32);
        self.write_each(destination.offset(1), |lane| (values[lane] >> 32) as u32);
    }

    pub fn set(&mut self, flag: Flag, values: Mask) {
        let Flag(Some(index)) = flag else { return };
        let predicate = &mut self.warp.predicates[usize::from(index)];
        *predicate = match usize::from(index) < PREDICATE_COUNT {
            true => *predicate & !self.lanes | values & self.lanes,
            false => Mask::from(has_lane(values, first_lane(self.lanes))).wrapping_neg(),
        };
    }

    /// Lets the committed groups of copies land, all but the `pending` newest.
    pub fn finish_copies(&mut self, pending: usize) -> Result<(), Trap> {
        let copies = &mut self.warp.copies;
        let finished = copies.group_ends.len().saturating_sub(pending);
        let Some(end) = copies.group_ends.drain(..finished).next_back() else { return Ok(()) };
        copies.group_ends.iter_mut().for_each(|later| *later -= end);
        for copy in Vec::from_iter(copies.writes.drain(..end)) {
            self.on_behalf_of(&copy.issue, |step| {
                lanes_in(copy.lanes).try_for_each(|lane| {
                    let (address, value) = (copy.addresses[lane], copy.values[lane]);
                    step.store(Space::Shared, lane, address, copy.size, value)
                })
            })?;
        }
        Ok(())
    }

    /// Does the work of the committed bulk groups, all but the `pending` newest.
    pub fn finish_bulk_groups(&mut self, pending: usize) -> Result<(), Trap> {
        let groups = &mut self.warp.bulk_groups;
        let finished = groups.ends.len().saturating_sub(pending);
        let end = groups.ends.drain(..finished).next_back().unwrap_or(0);
        groups.ends.iter_mut().for_each(|later| *later -= end);
        let jobs = Vec::from_iter(groups.jobs.drain(..end));
        jobs.into_iter().try_for_each(|job| job(self)).map_err(Trap::of_awaited_work)?;
        if end > 0 {
            self.await_unit(Unit::BulkGroups(self.warp.index));
        }
        Ok(())
    }
}
