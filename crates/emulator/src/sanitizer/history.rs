//! The recent accesses to one place in memory, and the rules by which a new one races with them.

use super::{
    clock::{Agent, Epoch, Time},
    order::{Past, Scope},
    sites::SiteIndex,
};
use crate::lanes::{Mask, first_lane};

/// An instruction, whether it wrote, and the scope in which it is strong. It is packed because
/// there are three for each word of memory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Deed(u32);

impl Deed {
    pub fn new(site: SiteIndex, writes: bool, scope: Option<Scope>) -> Self {
        Self(site.0 << 3 | u32::from(writes) << 2 | scope.map_or(0, |scope| 1 + scope as u32))
    }

    pub fn site(self) -> SiteIndex {
        SiteIndex(self.0 >> 3)
    }

    pub fn writes(self) -> bool {
        self.0 & 4 != 0
    }

    #[inline(always)]
    pub fn scope(self) -> Option<Scope> {
        [None, Some(Scope::Block), Some(Scope::Device), None][self.0 as usize & 3]
    }
}

/// An access. Where it is a write, all its lanes wrote the same value.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub epoch: Epoch,
    pub deed: Deed,
}

impl Stamp {
    #[inline(always)]
    fn is_same_instruction(&self, other: &Self) -> bool {
        self.deed == other.deed
            && self.epoch.agent == other.epoch.agent
            && self.epoch.time == other.epoch.time
    }

    /// Whether both are strong, in scopes that include each other.
    #[inline(always)]
    fn is_coherent_with(&self, other: &Self) -> bool {
        match (self.deed.scope(), other.deed.scope()) {
            (Some(Scope::Device), Some(Scope::Device)) => true,
            (Some(_), Some(_)) => self.epoch.agent.group() == other.epoch.agent.group(),
            _ => false,
        }
    }
}

/// A new access, with what happens before it.
pub struct Accessor<'a> {
    pub stamp: Stamp,
    /// The warp that `past` is of.
    pub warp: Agent,
    pub past: &'a Past,
}

impl Accessor<'_> {
    /// Its lanes that come after those of `earlier` in program order.
    #[inline(always)]
    fn successors(&self, earlier: Epoch) -> Mask {
        let is_own = earlier.agent == self.warp && earlier.time <= self.past.own;
        if is_own { earlier.lanes & self.stamp.epoch.lanes } else { 0 }
    }

    /// The lanes of `earlier` that no synchronization orders before it.
    #[inline(always)]
    fn unsynchronized(&self, mut earlier: Epoch) -> Mask {
        let meeting = self.past.meeting;
        if earlier.agent == meeting.agent && earlier.time <= meeting.time {
            earlier.lanes &= !meeting.lanes;
        }
        if earlier.lanes == 0 { 0 } else { self.past.clock.misses(earlier) }
    }

    /// The lanes of `earlier` that happen before none of its own.
    #[inline(always)]
    fn concurrent(&self, earlier: Epoch) -> Mask {
        self.unsynchronized(Epoch { lanes: earlier.lanes & !self.successors(earlier), ..earlier })
    }

    /// Its lanes that come after no lane of a write. Any one of those would have left the value.
    #[inline(always)]
    fn ahead_of(&self, write: Epoch) -> Mask {
        let lanes = self.stamp.epoch.lanes & !self.successors(write);
        let is_ahead =
            lanes != 0 && write.time != Time::NEVER && self.unsynchronized(write) == write.lanes;
        if is_ahead { lanes } else { 0 }
    }
}

/// Two accesses that race, each narrowed to one lane, in the order in which they ran.
pub type Race = [Stamp; 2];

fn race(accesses: [(Stamp, Mask); 2]) -> Race {
    accesses.map(|(mut stamp, lanes)| {
        stamp.epoch.lanes = 1 << first_lane(lanes);
        stamp
    })
}

/// Forgetting an access can hide a race, but never makes one up.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// The write that gave the place its value.
    write: Stamp,
    /// Accesses that only a change of that value can race with.
    others: [Stamp; 2],
}

impl History {
    #[inline(always)]
    pub fn read(&mut self, by: &Accessor, mut report: impl FnMut(Race)) {
        let lanes = by.ahead_of(self.write.epoch);
        if lanes != 0 && self.write.is_coherent_with(&by.stamp) {
            // Having observed the write, the reader and all that follow it come after it.
            self.write = Stamp::default();
        } else if lanes != 0 {
            report(race([(self.write, self.write.epoch.lanes), (by.stamp, lanes)]));
        }
        self.remember(by.stamp, by);
    }

    /// A write of the value that is there already.
    pub fn rewrite(&mut self, by: &Accessor) {
        if self.write.is_same_instruction(&by.stamp) {
            self.write.epoch.lanes |= by.stamp.epoch.lanes;
            return;
        } else if by.ahead_of(self.write.epoch) != 0 {
            // A read that follows either write gets the value, so neither can race with reads.
            let write = std::mem::take(&mut self.write);
            self.remember(write, by);
        }
        self.remember(by.stamp, by);
    }

    #[inline(always)]
    pub fn write(&mut self, by: &Accessor, mut report: impl FnMut(Race)) {
        for earlier in [&self.write, &self.others[0], &self.others[1]] {
            let lanes = by.concurrent(earlier.epoch);
            if lanes != 0 && !earlier.is_coherent_with(&by.stamp) {
                report(race([(*earlier, lanes), (by.stamp, by.stamp.epoch.lanes)]));
            }
        }
        let replaced = std::mem::replace(&mut self.write, by.stamp);
        if by.stamp.deed.scope().is_none() {
            self.others = Default::default();
        } else if replaced.deed.scope().is_none() && replaced.epoch.time != Time::NEVER {
            // The next atomic will not race with this one, but may with what set the counter up.
            self.remember(replaced, by);
        }
    }

    /// Keeps an access in place of one that happens before it. Failing that it replaces the nearer
    /// one, which is the more likely to be ordered by the same barriers.
    #[inline(always)]
    fn remember(&mut self, stamp: Stamp, by: &Accessor) {
        let [first, second] = &mut self.others;
        let distance = |other: &Stamp| {
            let (theirs, ours) = (other.epoch.agent, stamp.epoch.agent);
            u8::from(theirs != ours) + u8::from(theirs.group() != ours.group())
        };
        if first.is_same_instruction(&stamp) {
            first.epoch.lanes |= stamp.epoch.lanes;
        } else if second.is_same_instruction(&stamp) {
            second.epoch.lanes |= stamp.epoch.lanes;
        } else if by.concurrent(first.epoch) == 0
            || distance(first) < distance(second) && by.concurrent(second.epoch) != 0
        {
            *first = stamp;
        } else {
            *second = stamp;
        }
    }
}
