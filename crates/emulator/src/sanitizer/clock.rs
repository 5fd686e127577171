//! Vector clocks: which accesses of other threads happen before a point in one thread.
//!
//! The emulator runs one instruction at a time, so one counter is the time of all threads. A clock
//! then needs no entry for each thread: after a block barrier, one entry covers the whole block.

use std::rc::Rc;

use crate::lanes::{ALL_LANES, Mask};

/// It advances whenever threads make their past known to others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u32);

impl Time {
    /// Before any access.
    pub const NEVER: Self = Self(0);
    pub const START: Self = Self(1);
    /// After every access.
    pub const END: Self = Self(u32::MAX);

    /// Gives the time of the accesses so far. Those from now on have a later one.
    pub fn tick(&mut self) -> Self {
        std::mem::replace(self, Self(self.0 + 1))
    }

    /// Whether it is too near its end to last for another turn of a cluster.
    pub fn is_running_out(self) -> bool {
        self.0 > u32::MAX - (1 << 28)
    }
}

/// A block, or a unit that works asynchronously for one. They are numbered as they appear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Group(pub u32);

/// One warp of a group, or all of them. The whole sorts just before its warps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Agent(u32);

const WARP_BITS: u32 = 6;

impl Group {
    pub const MAX: usize = 1 << (u32::BITS - WARP_BITS - 1);

    #[inline(always)]
    pub fn whole(self) -> Agent {
        Agent(self.0 << WARP_BITS)
    }

    pub fn warp(self, index: usize) -> Agent {
        Agent(self.whole().0 + 1 + index as u32)
    }
}

impl Agent {
    #[inline(always)]
    pub fn group(self) -> Group {
        Group(self.0 >> WARP_BITS)
    }

    pub fn warp_index(self) -> usize {
        (self.0 - self.group().warp(0).0) as usize
    }
}

/// All that some lanes of an agent did up to a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch {
    pub agent: Agent,
    pub lanes: Mask,
    pub time: Time,
}

impl Epoch {
    pub fn of_group(group: Group, time: Time) -> Self {
        Self { agent: group.whole(), lanes: ALL_LANES, time }
    }

    /// Its place in a clock.
    #[inline(always)]
    fn rank(&self) -> u64 {
        u64::from(self.agent.0) << u32::BITS | u64::from(!self.time.0)
    }
}

/// Epochs by agent and then from the latest, none of which covers a part of another. Copies share
/// them.
#[derive(Clone, Default)]
pub struct Clock(Option<Rc<[Epoch]>>);

impl Clock {
    fn epochs(&self) -> &[Epoch] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether one is a copy of the other. Equal clocks need not be.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    /// The lanes of `epoch` that it does not cover.
    #[inline(always)]
    pub fn misses(&self, epoch: Epoch) -> Mask {
        // Most threads know of nothing but their block's last barrier.
        match &self.0 {
            None => epoch.lanes,
            Some(all)
                if all[0].agent == epoch.agent.group().whole() && all[0].time >= epoch.time =>
            {
                0
            }
            Some(all) if all.len() == 1 && all[0].agent != epoch.agent => epoch.lanes,
            Some(_) => self.search(epoch),
        }
    }

    fn search(&self, Epoch { agent, lanes, time }: Epoch) -> Mask {
        let (epochs, whole) = (self.epochs(), agent.group().whole());
        let mut missed = lanes;
        for epoch in &epochs[epochs.partition_point(|it| it.agent < whole)..] {
            if epoch.agent > agent {
                break;
            } else if (epoch.agent == agent || epoch.agent == whole) && epoch.time >= time {
                missed &= !epoch.lanes;
            }
        }
        missed
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.is_copy_of(other) || other.epochs().iter().all(|&epoch| self.misses(epoch) == 0)
    }

    pub fn join(&mut self, other: &Self) {
        if self.is_empty() {
            self.clone_from(other);
        } else if !other.is_empty() && !self.is_copy_of(other) {
            // Clocks that stay copies of each other are joined for nothing the next time.
            match merge(self.epochs(), other.epochs()) {
                merged if merged == other.epochs() => self.clone_from(other),
                merged if merged == self.epochs() => {}
                merged => self.0 = Some(merged.into()),
            }
        }
    }

    pub fn add(&mut self, epoch: Epoch) {
        if epoch.time != Time::NEVER && self.misses(epoch) != 0 {
            self.0 = Some(merge(self.epochs(), &[epoch]).into());
        }
    }
}

/// Joins one clock into many. The lanes that spin on a lock, like the bins of a histogram, mostly
/// hold copies of one clock, and so can share the result.
pub struct Joiner<'a> {
    news: &'a Clock,
    before: Clock,
    after: Clock,
}

impl<'a> Joiner<'a> {
    pub fn new(news: &'a Clock) -> Self {
        Self { news, before: Clock::default(), after: news.clone() }
    }

    pub fn join_into(&mut self, clock: &mut Clock) {
        if clock.is_copy_of(&self.before) {
            clock.clone_from(&self.after);
        } else if !clock.is_copy_of(&self.after) {
            self.before.clone_from(clock);
            clock.join(self.news);
            self.after.clone_from(clock);
        }
    }
}

fn merge<'a>(mut left: &'a [Epoch], mut right: &'a [Epoch]) -> Vec<Epoch> {
    let mut merged: Vec<Epoch> = Vec::with_capacity(left.len() + right.len());
    // The latest epoch of a whole group, and the lanes of the current agent that have one.
    let (mut whole, mut covered) = (Epoch::default(), Epoch::default());
    loop {
        let side = match (left, right) {
            ([], []) => return merged,
            ([first, ..], [second, ..]) if second.rank() < first.rank() => &mut right,
            ([], _) => &mut right,
            _ => &mut left,
        };
        let mut epoch = side[0];
        *side = &side[1..];
        if epoch.agent.group().whole() == whole.agent && epoch.time <= whole.time {
            continue;
        } else if epoch.agent == epoch.agent.group().whole() {
            whole = epoch;
        }
        if epoch.agent != covered.agent {
            covered = Epoch { lanes: 0, ..epoch };
        }
        epoch.lanes &= !covered.lanes;
        covered.lanes |= epoch.lanes;
        match merged.last_mut() {
            Some(last) if last.rank() == epoch.rank() => last.lanes |= epoch.lanes,
            _ if epoch.lanes != 0 => merged.push(epoch),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epoch(group: u32, warp: usize, lanes: Mask, time: u32) -> Epoch {
        Epoch { agent: Group(group).warp(warp), lanes, time: Time(time) }
    }

    #[test]
    fn a_join_keeps_the_latest_time_of_each_lane() {
        let (mut left, mut right) = (Clock::default(), Clock::default());
        left.add(epoch(0, 1, 0b0011, 5));
        right.add(epoch(0, 1, 0b0110, 9));
        left.join(&right);
        assert_eq!(left.misses(epoch(0, 1, 0b1111, 5)), 0b1000);
        assert_eq!(left.misses(epoch(0, 1, 0b1111, 6)), 0b1001);
        assert_eq!(left.misses(epoch(0, 2, 0b1111, 1)), 0b1111);
    }

    #[test]
    fn a_group_replaces_what_it_covers_of_its_own_warps() {
        let mut clock = Clock::default();
        let [earlier, later, foreign] = [epoch(1, 0, 1, 3), epoch(1, 31, 1, 8), epoch(2, 0, 1, 3)];
        [earlier, later, foreign].into_iter().for_each(|it| clock.add(it));
        clock.add(Epoch::of_group(Group(1), Time(7)));
        assert_eq!(clock.epochs(), [Epoch::of_group(Group(1), Time(7)), later, foreign]);
    }
}
