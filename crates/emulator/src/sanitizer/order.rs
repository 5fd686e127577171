//! What happens before each lane of a warp, and how synchronization passes that on.

use super::clock::{Agent, Clock, Epoch, Joiner, Time};
use crate::lanes::{ALL_LANES, Mask};

/// The threads among which a strong access or a fence holds. Hardware treats a cluster as the
/// device, and there is only one of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Block,
    Device,
}

/// A clock, with two more epochs that change too often to be kept in it.
#[derive(Clone, Default)]
pub struct Past {
    pub clock: Clock,
    /// The last time that lanes of this warp synchronized.
    pub meeting: Epoch,
    /// Up to when it has each lane's own accesses, for that lane alone.
    pub own: Time,
}

impl Past {
    /// Makes the lanes of `meeting` known to each other.
    fn meet(&mut self, meeting: Epoch) {
        if self.meeting.lanes & !meeting.lanes != 0 {
            self.clock.add(self.meeting);
        }
        self.meeting = meeting;
    }
}

/// What a barrier carries from those that arrive to those that wait.
#[derive(Clone, Default)]
pub struct Knowledge {
    pub seen: Clock,
    /// The part that a fence has made visible to the device. Any thread that knows of it can
    /// release it, as in `__threadfence(); __syncthreads();` and then one thread's atomic.
    pub fenced: Clock,
}

impl Knowledge {
    pub fn join(&mut self, other: &Self) {
        self.seen.join(&other.seen);
        self.fenced.join(&other.fenced);
    }
}

/// Lanes that have the same past, apart from their own accesses.
#[derive(Clone)]
pub struct View {
    pub lanes: Mask,
    pub seen: Past,
    /// What a strong write releases to each [`Scope`]. The block gets both.
    fenced: [Clock; 2],
    /// The last clock that was acquired, which a spinning thread acquires over and over.
    acquired: Clock,
}

impl View {
    pub fn new(lanes: Mask, Knowledge { seen, fenced }: Knowledge) -> Self {
        Self {
            lanes,
            seen: Past { clock: seen, own: Time::END, ..Past::default() },
            fenced: [Clock::default(), fenced],
            acquired: Clock::default(),
        }
    }

    fn knows(&mut self, Knowledge { seen, fenced }: &Knowledge) -> bool {
        if self.acquired.is_copy_of(seen) {
            return true;
        }
        let knows =
            self.seen.clock.covers(seen) && self.fenced[Scope::Device as usize].covers(fenced);
        if knows {
            self.acquired.clone_from(seen);
        }
        knows
    }
}

/// The views of a warp. Each lane is in one.
pub struct Order {
    pub warp: Agent,
    pub views: Vec<View>,
}

impl Order {
    pub fn new(warp: Agent) -> Self {
        Self { warp, views: vec![View::new(ALL_LANES, Knowledge::default())] }
    }

    /// The views of just these lanes, which are split off where they share one with others.
    fn views_of(&mut self, lanes: Mask) -> impl Iterator<Item = &mut View> {
        for index in 0..self.views.len() {
            let view = &mut self.views[index];
            if view.lanes & lanes != 0 && view.lanes & !lanes != 0 {
                let rest = View { lanes: view.lanes & !lanes, ..view.clone() };
                view.lanes &= lanes;
                self.views.push(rest);
            }
        }
        self.views.iter_mut().filter(move |view| view.lanes & lanes != 0)
    }

    fn overlapping(&self, lanes: Mask) -> impl Iterator<Item = &View> {
        self.views.iter().filter(move |view| view.lanes & lanes != 0)
    }

    /// All that happens before any of these lanes at `time`.
    fn seen(&self, lanes: Mask, time: Time) -> Clock {
        let mut clock = Clock::default();
        self.overlapping(lanes).for_each(|view| clock.join(&view.seen.clock));
        clock.add(Epoch { agent: self.warp, lanes, time });
        self.overlapping(lanes).for_each(|view| clock.add(view.seen.meeting));
        clock
    }

    /// What a strong write by these lanes releases.
    pub fn fenced(&self, lanes: Mask, scope: Scope) -> Clock {
        let mut clock = Clock::default();
        self.overlapping(lanes).for_each(|view| clock.join(&view.fenced[scope as usize]));
        clock
    }

    /// What these lanes bring to a barrier at `time`.
    pub fn publish(&self, lanes: Mask, time: Time) -> Knowledge {
        Knowledge { seen: self.seen(lanes, time), fenced: self.fenced(lanes, Scope::Device) }
    }

    /// Adds what it brings to a barrier of its whole block, which covers its own accesses.
    pub fn pool(&self, pool: &mut Knowledge) {
        self.views.iter().for_each(|view| pool.seen.join(&view.seen.clock));
        pool.fenced.join(&self.fenced(ALL_LANES, Scope::Device));
    }

    /// Leaves a barrier of its whole block, after which no lane knows more than another.
    pub fn restart(&mut self, knowledge: &Knowledge) {
        self.views.clear();
        self.views.push(View::new(ALL_LANES, knowledge.clone()));
    }

    pub fn learn(&mut self, lanes: Mask, knowledge: &Knowledge) {
        // Lanes that learn nothing new stay in one view with the others.
        let mut views = self.views.iter_mut().filter(|view| view.lanes & lanes != 0);
        if views.all(|view| view.knows(knowledge)) {
            return;
        }
        let [mut seen, mut fenced] = [&knowledge.seen, &knowledge.fenced].map(Joiner::new);
        for view in self.views_of(lanes) {
            seen.join_into(&mut view.seen.clock);
            fenced.join_into(&mut view.fenced[Scope::Device as usize]);
            view.acquired.clone_from(&knowledge.seen);
        }
    }

    /// Lanes that come to a fence together share it. An assembler relies on that when it has one of
    /// them do the atomic that follows for all.
    pub fn fence(&mut self, lanes: Mask, scope: Scope, time: Time) {
        let seen = self.seen(lanes, time);
        for view in self.views_of(lanes) {
            view.fenced[Scope::Block as usize] = Clock::default();
            view.fenced[scope as usize].clone_from(&seen);
        }
    }

    /// Orders what these lanes did up to `time` before all that any of them does later.
    pub fn synchronize(&mut self, lanes: Mask, time: Time) {
        let now = Epoch { agent: self.warp, lanes, time };
        if self.views.iter().any(|view| lanes & !view.lanes == 0) {
            self.views_of(lanes).for_each(|view| view.seen.meet(now));
            return;
        }
        let mut joined = View::new(lanes, self.publish(lanes, time));
        joined.fenced[Scope::Block as usize] = self.fenced(lanes, Scope::Block);
        self.views.retain_mut(|view| {
            view.lanes &= !lanes;
            view.lanes != 0
        });
        self.views.push(joined);
    }
}
