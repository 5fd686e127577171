//! Barriers in shared memory, and the stores that signal them.
//!
//! Work that signals a barrier stays undone until a test of that barrier has failed.

use warpsmith_isa::{Modifier::*, Opcode};

use super::{
    Action,
    atomic::{Contents, reduction},
    load_store::{Location, Width, read_run},
};
use crate::{
    Trap,
    lanes::{Mask, first_lane, groups, lanes_in},
    memory::{RANK_SHIFT, Space, in_cluster},
    operands::Operands,
    sanitizer::{Issue, SplitBarrier, Unit},
    warp::Step,
};

const COUNT_MASK: u32 = (1 << 20) - 1;
const LAYOUT_BIT: u64 = 1;
const BYTES_MASK: u32 = (1 << 21) - 1;

/// The fields of a barrier. It holds both numbers of arrivals negated.
struct Barrier {
    expected: u32,
    bytes: u32,
    pending: u32,
    parity: bool,
}

impl Barrier {
    fn unpack(bits: u64) -> Self {
        let count = |shift: u32| ((bits >> shift) as u32).wrapping_neg() & COUNT_MASK;
        let bytes = (bits >> 21) as u32 & BYTES_MASK;
        Self { expected: count(1), bytes, pending: count(43), parity: bits >> 63 != 0 }
    }

    fn pack(&self) -> u64 {
        let count = |count: u32| u64::from(count.wrapping_neg() & COUNT_MASK);
        count(self.expected) << 1
            | u64::from(self.bytes) << 21
            | count(self.pending) << 43
            | u64::from(self.parity) << 63
    }
}

/// A barrier in its first phase.
pub fn fresh_barrier(arrivals: u32) -> u64 {
    Barrier { expected: arrivals, bytes: 0, pending: arrivals, parity: false }.pack()
}

/// What one lane does to a barrier.
#[derive(Clone, Copy, Default)]
pub struct Change {
    arrivals: u32,
    /// Whether the arrivals are not expected again.
    leaves: bool,
    /// The bytes that are expected, or negated those that have come.
    bytes: u32,
}

impl Change {
    pub const ARRIVAL: Self = Self { arrivals: 1, leaves: false, bytes: 0 };

    pub fn delivery(bytes: u32) -> Self {
        Self { bytes: bytes.wrapping_neg(), ..Self::default() }
    }

    /// Gives the barrier's earlier state.
    pub fn apply(self, step: &mut Step, address: u32) -> Result<u64, Trap> {
        let lane = first_lane(step.lanes);
        let old = step.load(Space::Generic, lane, in_cluster(address), 8)? as u64;
        let mut barrier = Barrier::unpack(old);
        barrier.pending = barrier.pending.checked_sub(self.arrivals).ok_or_else(|| {
            Trap::fault(format!("more arrivals than the mbarrier at {address:#x} awaits"))
        })?;
        barrier.expected = barrier.expected.saturating_sub(u32::from(self.leaves) * self.arrivals);
        barrier.bytes = barrier.bytes.wrapping_add(self.bytes) & BYTES_MASK;
        if barrier.pending == 0 && barrier.bytes == 0 {
            (barrier.pending, barrier.parity) = (barrier.expected, !barrier.parity);
            step.cluster.watch.complete_phase(SplitBarrier::At(address));
        }
        step.store(
            Space::Generic,
            lane,
            in_cluster(address),
            8,
            (barrier.pack() | old & LAYOUT_BIT).into(),
        )?;
        Ok(old)
    }
}

/// Starts work for some lanes, whose end makes a change to a barrier.
pub fn signal_later(
    step: &mut Step,
    lanes: Mask,
    barrier: u32,
    change: Change,
    work: impl FnOnce(&mut Step) -> Result<(), Trap> + 'static,
) {
    let issue = step.issue_to(Unit::Signalling(barrier), lanes);
    signal_after(step, issue.clone(), barrier, change, move |step| step.on_behalf_of(&issue, work));
}

/// The same for work that says itself on whose behalf it is done.
pub fn signal_after(
    step: &mut Step,
    issue: Issue,
    barrier: u32,
    change: Change,
    work: impl FnOnce(&mut Step) -> Result<(), Trap> + 'static,
) {
    let job = move |step: &mut Step| {
        work(step)?;
        step.note_delivery(&issue, barrier);
        step.unobserved(|step| change.apply(step, barrier).map(drop))
    };
    step.cluster.signalling.push((barrier, Box::new(job)));
}

/// A copy signals a barrier of the block that it goes to.
pub fn check_neighbours(place: u32, barrier: u32) -> Result<(), Trap> {
    match (place ^ barrier) >> RANK_SHIFT {
        0 => Ok(()),
        _ => Err(Trap::fault(format!("{place:#x} is in another block than its mbarrier"))),
    }
}

/// `SYNCS`
pub fn operate(it: &mut Operands) -> Action {
    it.ignore(&[TRANS64, _64]);
    let location = Location::in_space(it, Space::Shared);
    if it.has(ARRIVE) {
        arrive(it, location)
    } else if it.has(PHASECHK) {
        test_phase(it, location)
    } else if it.has(LD) {
        let result = it.result(2);
        Box::new(move |step| {
            let (addresses, mut states) = (location.addresses(step)?, step.each(|_| 0));
            for lane in lanes_in(step.lanes) {
                states[lane] = step.load(Space::Shared, lane, addresses[lane], 8)? as u64;
            }
            step.write_pair(result, &states);
            Ok(())
        })
    } else if it.has(EXCH) {
        let state = it.words(2);
        Box::new(move |step| {
            let lane = first_lane(step.lanes);
            let (address, state) =
                (location.addresses(step)?[lane], read_run(step, state, 2)[lane]);
            step.store(Space::Shared, lane, address, 8, state)
        })
    } else {
        it.ignore(&[CCTL, IV, WB, IVALL, WBALL]);
        Box::new(|_| Ok(()))
    }
}

fn arrive(it: &mut Operands, location: Location) -> Action {
    let (may_be_remote, leaves, gives_mask) = (it.has(RED), it.has(OPTOUT), it.has(TMASK));
    let kind = it.choose([A1T0, ART0, A0T1, A0TR, A0TX].map(|kind| (kind, kind)));
    let (amount, result) = (it.words(1), it.result(2));
    Box::new(move |step| {
        let (addresses, amounts) = (location.addresses(step)?, step.read_word(amount));
        let mut states = step.each(|_| 0);
        for (lanes, address) in groups(step.lanes, addresses) {
            step.note_arrival(SplitBarrier::At(address as u32), lanes);
        }
        for lane in lanes_in(step.lanes) {
            let (arrivals, bytes) = match kind {
                Some(A1T0) => (1, 0),
                Some(ART0) => (amounts[lane], 0),
                Some(A0T1) => (0, 1),
                Some(A0TR) => (0, amounts[lane]),
                Some(_) => (0, amounts[lane].wrapping_neg()),
                None => (1, amounts[lane]),
            };
            if !may_be_remote {
                step.load(Space::Shared, lane, addresses[lane], 8)?;
            }
            states[lane] =
                Change { arrivals, leaves, bytes }.apply(step, addresses[lane] as u32)?;
        }
        // The lanes that arrive at one barrier together all find it as it was before.
        for (lanes, _) in groups(step.lanes, addresses) {
            let first = states[first_lane(lanes)];
            let state = if gives_mask { first >> 32 << 32 | u64::from(lanes) } else { first };
            lanes_in(lanes).for_each(|lane| states[lane] = state);
        }
        step.write_pair(result, &states);
        Ok(())
    })
}

fn test_phase(it: &mut Operands, location: Location) -> Action {
    it.ignore(&[TRYWAIT]);
    let (phase, flag) = (it.words(1), it.flag());
    Box::new(move |step| {
        let (addresses, phases, mut over) = (location.addresses(step)?, step.read_word(phase), 0);
        for lane in lanes_in(step.lanes) {
            let barrier =
                Barrier::unpack(step.load(Space::Shared, lane, addresses[lane], 8)? as u64);
            over |= u32::from(barrier.parity != (phases[lane] >> 31 != 0)) << lane;
        }
        step.set(flag, over);
        for (lanes, address) in groups(over, addresses) {
            step.note_passage(SplitBarrier::At(address as u32), lanes);
        }
        for (_, address) in groups(step.lanes & !over, addresses) {
            let in_flight = &mut step.cluster.signalling;
            if let Some(oldest) = in_flight.iter().position(|job| job.0 == address as u32) {
                in_flight.remove(oldest).1(step).map_err(Trap::of_awaited_work)?;
            }
        }
        step.warp.ends_turn = over != step.lanes;
        Ok(())
    })
}

/// `ARRIVES`: each lane signals a barrier once its earlier copies have landed.
pub fn arrive_after_copies(it: &mut Operands) -> Action {
    it.ignore(&[LDGSTSBAR, _64]);
    let changes = [(ARVCNT, Change::ARRIVAL), (TRANSCNT, Change::delivery(1))];
    let (change, location) = (it.choose(changes), Location::in_space(it, Space::Shared));
    Box::new(move |step| {
        let (addresses, copies) = (location.addresses(step)?, &mut step.warp.copies);
        copies.group_ends.push(copies.writes.len());
        step.finish_copies(0)?;
        for lane in lanes_in(step.lanes) {
            match change {
                Some(change) => {
                    signal_later(step, 1 << lane, addresses[lane] as u32, change, |_| Ok(()))
                }
                None => _ = count_one(step, lane, addresses[lane])?,
            }
        }
        Ok(())
    })
}

/// `ATOM.ARRIVE` and `ATOMS.ARRIVE`, on one of Ampere's barriers.
pub fn count_arrival(it: &mut Operands) -> Action {
    it.ignore(&[ARRIVE, _64]);
    let (location, result, flag) = (Location::of(it), it.result(2), it.flag());
    Box::new(move |step| {
        let mut states = location.addresses(step)?;
        for lane in lanes_in(step.lanes) {
            let (Space::Shared, barrier) = step.resolve(location.space, states[lane]) else {
                return Err(Trap::in_lane(lane, "a barrier outside shared memory"));
            };
            states[lane] = count_one(step, lane, barrier)?;
        }
        step.set(flag, step.lanes);
        step.write_pair(result, &states);
        Ok(())
    })
}

/// The high word counts up to the parity in its top bit, and is then reloaded from the low one.
/// Returns the old state.
fn count_one(step: &mut Step, lane: usize, barrier: u64) -> Result<u64, Trap> {
    let old = step.load(Space::Shared, lane, barrier, size_of::<u64>())? as u64;
    let counted = ((old >> 32) as u32).wrapping_add(1);
    let reload = if counted << 1 == 0 { (old as u32).wrapping_add(1 << 30) } else { 0 };
    step.store(Space::Shared, lane, barrier + 4, 4, counted.wrapping_add(reload).into())?;
    Ok(old)
}

/// `STAS` and `REDAS`, whose address is a pair: the place, and its barrier.
pub fn store_and_signal(it: &mut Operands) -> Action {
    let location = Location::in_space(it, Space::Shared);
    let update = (it.opcode == Opcode::REDAS).then(|| (reduction(it), Contents::of(it)));
    let size = update.map_or_else(|| Width::of(it).bytes, |(_, contents)| contents.bytes());
    let data = it.words(size as u8 / 4);
    Box::new(move |step| {
        let (pairs, values) = (location.addresses(step)?, read_run(step, data, size as u8 / 4));
        for lane in lanes_in(step.lanes) {
            let (place, barrier, value) =
                (pairs[lane] as u32, (pairs[lane] >> 32) as u32, values[lane]);
            check_neighbours(place, barrier)?;
            signal_later(step, 1 << lane, barrier, Change::delivery(size as u32), move |step| {
                let mut new = value;
                if let Some((operation, contents)) = update {
                    let old = step.load(Space::Generic, lane, in_cluster(place), size)?;
                    new = contents.apply(operation, old, value, 0);
                }
                step.store(Space::Generic, lane, in_cluster(place), size, new)
            });
        }
        Ok(())
    })
}
