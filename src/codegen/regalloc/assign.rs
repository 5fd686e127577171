//! Gives each set the lowest registers that are free wherever it is live.

use rustc_hash::FxHashMap;

use super::{
    banks::BankConflicts,
    coalesce::{Place, Set, Sets},
    occupancy::Occupancy,
    ranges::{Point, Stretches},
    register_set::RegisterSet,
};
use crate::ir::{Function, Loops};

/// For how many points after a late read its register is better left alone.
const LINGERING: Point = 64;
/// How many registers above its needs even a small kernel may spend on preferences.
const LEAST_SPARE: u32 = 3;
/// A larger kernel may spend one more for each so many that it needs.
const REGISTERS_PER_SPARE: u32 = 8;

/// The orders to try, each with its most rounds. Those that usually gain more from rounds get more.
const ROUNDS: [(Order, u32); 3] = [(Order::Widest, 6), (Order::Longest, 2), (Order::Earliest, 1)];
/// Runs are sorted by how many times they hold this many words before any order has a say.
const LONG_RUN: u32 = 8;

/// An order that has stopped gaining is tried on only if it misses by no more registers than this.
const NEAR_MISS: u32 = 2;

/// Loops that are deeper than this count as no hotter.
const MAX_DEPTH: u32 = 8;

/// The base of a set that found no room.
const NOWHERE: u32 = 256;

pub struct Assignment {
    /// The register of each set's first lane.
    bases: Vec<u32>,
    /// One more than the highest register. It counts on from [`NOWHERE`] for sets without room.
    pub end: u32,
}

impl Assignment {
    /// How many sets have found no room.
    pub fn left_over(&self) -> u32 {
        self.end.saturating_sub(NOWHERE)
    }

    pub fn is_whole(&self) -> bool {
        self.left_over() == 0
    }

    pub fn base(&self, set: usize) -> Option<u32> {
        Some(self.bases[set]).filter(|&base| base != NOWHERE)
    }

    pub fn register(&self, place: Place) -> u32 {
        self.bases[place.set as usize] + place.lane
    }
}

/// The orders in which sets are placed. None is always best, so each is tried.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    /// Runs first, so that single words fill the holes between them.
    Widest,
    /// Down the layout, which is the best order where there are no runs.
    Earliest,
    /// What lives longest first, so that what comes and goes has the rest in one piece.
    Longest,
}

/// Some spare registers, and what they are spent on.
#[derive(Clone, Copy)]
struct Preferences<'r> {
    spare: RegisterSet,
    /// The sources of an instruction are kept in different banks.
    conflicts: &'r BankConflicts,
    /// Whether an instruction is spared the wait for a late read of its result's register.
    spares_late_reads: bool,
}

impl Preferences<'_> {
    /// The spare registers of the bank in which the set has fewer conflicts, if one has.
    fn quieter_registers(
        self,
        set: u32,
        base_of: impl Fn(u32) -> Option<u32>,
    ) -> Option<RegisterSet> {
        let even = RegisterSet::multiples(2);
        let is_even = self.conflicts.quieter_bank(set, base_of)? == 0;
        Some(self.spare & if is_even { even } else { !even })
    }
}

/// The first assignment that ends within `goal`, or else the one with the fewest registers, or with
/// the fewest sets left over. Without `conflicts` it is thrifty, and spends none on preferences.
pub fn assign(
    sets: &Sets,
    available: RegisterSet,
    goal: u32,
    conflicts: Option<&BankConflicts>,
) -> Assignment {
    let assigner = Assigner { sets, available, hints: sets.hints().collect() };
    let spare = available
        & RegisterSet::range(
            0..goal.min(sets.pressure + sets.pressure / REGISTERS_PER_SPARE + LEAST_SPARE),
        );
    let preferences = |spares_late_reads| {
        conflicts.map(|conflicts| Preferences { spare, conflicts, spares_late_reads })
    };
    let may_fit = sets.pressure <= goal;
    let mut urgencies = vec![0; sets.sets.len()];
    let mut queue = queue_of(Order::Widest, sets, &urgencies);
    let mut best = None::<Assignment>;
    if let Some(preferences) = preferences(true) {
        // Where the goal is within reach, a miss is of no use.
        let attempt =
            assigner.run(&queue, Some(preferences), if may_fit { goal } else { u32::MAX });
        if attempt.end <= goal {
            return attempt;
        }
        best = (!may_fit).then_some(attempt);
    }
    for (order, rounds) in ROUNDS {
        urgencies.fill(0);
        let mut least = u32::MAX;
        for round in 0..if may_fit { rounds } else { 1 } {
            let is_first = (order, round) == (Order::Widest, 0);
            if !is_first {
                queue = queue_of(order, sets, &urgencies);
            }
            let attempt =
                assigner.run(&queue, preferences(false).filter(|_| is_first && may_fit), u32::MAX);
            let end = attempt.end;
            if end <= goal {
                return attempt;
            }
            // What did not fit goes earlier next time.
            for ((set, base), urgency) in sets.sets.iter().zip(&attempt.bases).zip(&mut urgencies) {
                *urgency += u32::from(base + set.lanes.len() as u32 > goal);
            }
            if best.as_ref().is_none_or(|best| end < best.end) {
                best = Some(attempt);
            }
            if end >= least && end > goal + NEAR_MISS {
                break;
            }
            least = least.min(end);
        }
    }
    best.expect("some order has been tried")
}

/// Assignments for a function that may not fit, in which the sets that find no room are mostly in
/// cold code, where splitting them costs least.
pub fn hottest_first<'s>(
    sets: &'s Sets,
    function: &Function,
    loops: &Loops,
    available: RegisterSet,
    conflicts: Option<&'s BankConflicts>,
) -> impl Iterator<Item = Assignment> + use<'s> {
    let assigner = Assigner { sets, available, hints: sets.hints().collect() };
    let depths = depths(sets, function, loops);
    let preferences = conflicts.map(|conflicts| Preferences {
        spare: available,
        conflicts,
        spares_late_reads: false,
    });
    [(Order::Widest, preferences), (Order::Longest, None), (Order::Earliest, None)].into_iter().map(
        move |(order, preferences)| {
            assigner.run(&queue_of(order, sets, &depths), preferences, u32::MAX)
        },
    )
}

/// For each set, the depth of the deepest loop that it is live in.
fn depths(sets: &Sets, function: &Function, loops: &Loops) -> Vec<u32> {
    let level = |depth| {
        Stretches::of(function, |block| !function[block].is_cold && loops.depth(block) >= depth)
    };
    let levels = Vec::from_iter((1..=MAX_DEPTH).map(level).take_while(|level| !level.is_empty()));
    let depth = |set: &Set| {
        levels.iter().take_while(|level| level.meets(set.lanes.iter().flatten())).count()
    };
    sets.sets.iter().map(|set| depth(set) as u32).collect()
}

/// The sets that were not merged, with their keys, in the order in which they are placed.
fn queue_of(order: Order, sets: &Sets, urgencies: &[u32]) -> Vec<(u64, u32)> {
    let unmerged = sets.sets.iter().zip(urgencies).zip(0..).filter(|it| !it.0.0.lanes.is_empty());
    let mut queue = Vec::with_capacity(urgencies.len());
    queue.extend(
        unmerged.map(|((set, &urgency), index)| (sort_key(order, sets, set, urgency), index)),
    );
    // Most are in their order already, which a stable sort makes use of.
    queue.sort_by_key(|entry| entry.0);
    queue
}

/// When a set is placed: the least goes first. It is one number, as that is much quicker to sort
/// by.
fn sort_key(order: Order, sets: &Sets, set: &Set, urgency: u32) -> u64 {
    let ranges = || set.lanes.iter().flatten();
    let start = set.lanes.iter().filter_map(|lane| lane.first()).map(|range| range.start).min();
    let width = set.lanes.len() as u32;
    let rank = match order {
        // Among sets of one width, those with more ranges than lanes are harder to place.
        Order::Widest => 2 * width + u32::from(ranges().nth(set.lanes.len()).is_some()),
        Order::Earliest => 0,
        Order::Longest => {
            ranges().map(|range| range.end - range.start).sum::<u32>().max(1).ilog2() / 2
        }
    };
    // The claims to go early, the strongest first, each with the bits that it gets in the key.
    let claims = [
        (set.fixed.is_some().into(), 1),
        (sets.withheld_from(set), 8),
        (width / LONG_RUN, 6),
        (urgency, 6),
        (rank, 10),
    ];
    let precedence = claims
        .into_iter()
        .fold(0, |key, (claim, bits): (u32, u32)| key << bits | claim.min((1 << bits) - 1));
    u64::from(!precedence) << u32::BITS | u64::from(start.unwrap_or(0))
}

struct Assigner<'s> {
    sets: &'s Sets,
    available: RegisterSet,
    hints: FxHashMap<u32, u32>,
}

impl Assigner<'_> {
    /// Places the sets in the queue's order, and gives up once one ends above `limit`.
    fn run(
        &self,
        queue: &[(u64, u32)],
        preferences: Option<Preferences>,
        limit: u32,
    ) -> Assignment {
        let Self { sets, available, .. } = *self;
        let mut exact = Occupancy::new(sets.point_count, 0);
        let mut roomy = (preferences.filter(|preferences| preferences.spares_late_reads))
            .map(|_| Occupancy::new(sets.point_count, LINGERING));
        let mut assignment = Assignment { bases: vec![NOWHERE; sets.sets.len()], end: 0 };
        let mut clobbers = &sets.clobbers[..];
        for &(_, index) in queue {
            if assignment.end > limit {
                break;
            }
            let set = &sets.sets[index as usize];
            // The fixed sets come first, and they are what a call overwrites its registers with.
            if set.fixed.is_none() {
                for &(point, registers) in std::mem::take(&mut clobbers) {
                    exact.block(point, registers);
                    if let Some(roomy) = &mut roomy {
                        roomy.block(point, registers);
                    }
                }
            }
            let (wanted, owned) = sets.choices(set, available);
            let base_of = |set: u32| assignment.base(set as usize);
            let bank = preferences
                .filter(|_| set.lanes.len() == 1)
                .and_then(|it| it.quieter_registers(index, base_of));
            let first_free = |occupancy: &Occupancy, wanted, among| {
                let free = occupancy.candidates(set, wanted, among & owned);
                let quiet = bank.unwrap_or_default();
                (occupancy.first_fit(set, free & quiet))
                    .or_else(|| occupancy.first_fit(set, free & !quiet))
            };
            let base = (self.hints.get(&index))
                .and_then(|&hint| first_free(&exact, wanted & RegisterSet::single(hint), available))
                .or_else(|| first_free(roomy.as_ref()?, wanted, preferences?.spare))
                .or_else(|| first_free(&exact, wanted, available));
            let Some(base) = base else {
                assignment.end = assignment.end.max(NOWHERE) + 1;
                continue;
            };
            exact.occupy_set(set, base);
            if let Some(roomy) = &mut roomy {
                roomy.occupy_set(set, base);
            }
            assignment.bases[index as usize] = base;
            assignment.end = assignment.end.max(base + set.lanes.len() as u32);
        }
        assignment
    }
}
