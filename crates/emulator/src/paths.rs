//! Divergence: the parts into which a warp has split, and the rules by which they meet again.
//!
//! These are the rules of docs/internals/convergence.md. One part runs until it waits for other lanes, yields
//! or exits. Whatever the rules leave open is left to chance: which part runs next, whether a
//! convergence barrier opens without lanes that have stepped aside, and whether those merge with
//! others at the same instruction.

use warpsmith_isa::RegisterFile;

use crate::{
    Noise,
    lanes::{LANE_COUNT, Lanes, Mask, groups, lanes_in},
};

const BARRIER_COUNT: usize = RegisterFile::Barrier.capacity() as usize;

/// Lanes that execute together.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub lanes: Mask,
    /// The byte offset of their next instruction.
    pub next: u32,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    /// Ready, and content for others to pass a convergence barrier without it.
    Yielded,
    /// At a `BSYNC` on this convergence barrier.
    Converging(usize),
    /// At a `WARPSYNC`.
    Meeting(Meeting),
}

/// What lanes at a `WARPSYNC` wait for. They meet only those that wait for the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meeting {
    pub mask: Mask,
    pub manner: Manner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// They meet at this address. Groups with different masks may go on together.
    Plain(u32),
    /// They meet at this address, and each group goes on by itself.
    Exclusive(u32),
    /// They meet anywhere, and all run the instructions of one party up to an `ENDCOLLECTIVE`.
    /// They meet only those whose mask is in the same register, or who have none either.
    Collective { mask_register: Option<u8> },
}

impl Path {
    fn is_runnable(&self) -> bool {
        matches!(self.state, State::Ready | State::Yielded)
    }

    /// The convergence barrier that it waits at.
    fn barrier(&self) -> Option<usize> {
        match self.state {
            State::Converging(barrier) => Some(barrier),
            _ => None,
        }
    }
}

pub struct Paths {
    /// The running part. It is empty once its lanes have all stopped.
    pub running: Path,
    pub parked: Vec<Path>,
    /// The lanes that have not exited.
    pub live: Mask,
    /// The lanes that each convergence barrier expects. The parts of the warp share them.
    pub barriers: [Mask; BARRIER_COUNT],
    /// Where each lane of a collective goes on from, and with which others.
    collective_ends: Lanes<(u32, Mask)>,
    /// The lanes of which one runs next, if any can: those that the last `BSYNC` waits for.
    awaited: Mask,
    /// For the sanitizer, if there is one: the sets of lanes that have met at a `WARPSYNC`.
    pub meetings: Option<Vec<Mask>>,
    noise: Noise,
}

impl Paths {
    pub fn new(live: Mask, noise: Noise) -> Self {
        Self {
            running: Path { lanes: live, next: 0, state: State::Ready },
            parked: Vec::new(),
            live,
            barriers: [0; BARRIER_COUNT],
            collective_ends: [(0, 0); LANE_COUNT],
            awaited: 0,
            meetings: None,
            noise,
        }
    }

    /// Sends some of the running lanes to `target`.
    pub fn branch(&mut self, lanes: Mask, target: u32) {
        self.send(lanes, std::iter::once((lanes, target)));
    }

    /// Sends each of some running lanes to a target of its own.
    pub fn scatter(&mut self, lanes: Mask, targets: Lanes) {
        self.send(lanes, groups(lanes, targets));
    }

    /// Makes a part of each group of the running `lanes`, which goes on at its own address.
    fn send(&mut self, lanes: Mask, groups: impl Iterator<Item = (Mask, u32)>) {
        self.running.lanes &= !lanes;
        groups.for_each(|(lanes, next)| self.split_off(Path { lanes, next, state: State::Ready }));
    }

    /// Either the new part or the rest of the running one goes on.
    fn split_off(&mut self, mut part: Path) {
        if self.running.lanes == 0 || self.noise.below(2) == 0 {
            std::mem::swap(&mut self.running, &mut part);
        }
        self.parked.extend((part.lanes != 0).then_some(part));
    }

    /// Stops some of the running lanes, to go on later from the next instruction.
    pub fn park(&mut self, lanes: Mask, state: State) {
        self.running.lanes &= !lanes;
        self.parked.push(Path { lanes, next: self.running.next, state });
    }

    pub fn exit(&mut self, lanes: Mask) {
        self.running.lanes &= !lanes;
        self.live &= !lanes;
    }

    /// `BSYNC`
    pub fn converge(&mut self, barrier: usize, lanes: Mask) {
        self.park(lanes, State::Converging(barrier));
        self.awaited = self.barriers[barrier] | lanes;
    }

    /// `BREAK`. Those that were waiting for just these lanes go on, but an outer barrier may open
    /// without them.
    pub fn escape(&mut self, barrier: usize, lanes: Mask) {
        self.barriers[barrier] &= !lanes;
        if self.lanes_in(State::Converging(barrier)) != 0 && self.missing_at(barrier) == 0 {
            self.open(barrier, State::Yielded);
        }
    }

    /// `WARPSYNC`, with the mask of each lane. A collective's lanes go on from `end` afterwards.
    pub fn meet(&mut self, lanes: Mask, masks: Lanes, manner: Manner, end: u32) {
        let live = self.live;
        let is_complete = |(lanes, mask): (Mask, Mask)| mask & live & !lanes == 0;
        if matches!(manner, Manner::Plain(_)) && groups(lanes, masks).all(is_complete) {
            if let Some(meetings) = &mut self.meetings {
                meetings.extend(groups(lanes, masks).map(|(lanes, _)| lanes));
            }
            return;
        }
        self.awaited = 0;
        for (group, mask) in groups(lanes, masks) {
            lanes_in(group).for_each(|lane| self.collective_ends[lane] = (end, group));
            self.park(group, State::Meeting(Meeting { mask, manner }));
            // Lanes that find all their partners there have no reason to let others run.
            if is_complete((group, mask))
                && let Some(joined) = self.complete(Meeting { mask, manner })
            {
                self.awaited |= joined;
            }
        }
    }

    /// The registers in which the lanes that wait at collectives have their masks.
    pub fn mask_registers(&self) -> impl Iterator<Item = u8> {
        self.parked.iter().filter_map(|path| match path.state {
            State::Meeting(Meeting { manner: Manner::Collective { mask_register }, .. }) => {
                mask_register
            }
            _ => None,
        })
    }

    /// `ENDCOLLECTIVE`: the parties go back to where they came from, each by itself.
    pub fn end_collective(&mut self, lanes: Mask) {
        let parties = groups(lanes, self.collective_ends);
        self.send(lanes, parties.map(|(lanes, (end, _))| (lanes, end)));
    }

    /// Finds a part to run, once the running one has stopped. There may be none.
    pub fn resume(&mut self) -> bool {
        // Lanes that have just come to a `WARPSYNC` count as waiting, even if they complete it.
        while self.open_one_complete() || self.open_one_early() || self.end_one_meeting() {}
        if !self.parked.iter().any(Path::is_runnable) {
            return false;
        }
        let awaited = std::mem::take(&mut self.awaited);
        let is_awaited = |path: &Path| path.state == State::Ready && path.lanes & awaited != 0;
        let index = self.pick(is_awaited).or_else(|| self.pick(Path::is_runnable));
        let mut path = self.parked.swap_remove(index.expect("some part can run"));
        if path.state == State::Yielded && self.noise.below(2) == 0 {
            let is_here = |other: &mut Path| other.state == path.state && other.next == path.next;
            path.lanes |= self.parked.extract_if(.., is_here).fold(0, |all, it| all | it.lanes);
        }
        self.running = Path { state: State::Ready, ..path };
        true
    }

    /// The index of any parked part that passes the test.
    fn pick(&mut self, test: impl Fn(&Path) -> bool) -> Option<usize> {
        let mut indices = (0..self.parked.len()).filter(|&index| test(&self.parked[index]));
        let count = indices.clone().count();
        indices.nth(self.noise.below(count.max(1)))
    }

    fn lanes_that(&self, test: impl Fn(&Path) -> bool) -> Mask {
        self.parked.iter().filter(|path| test(path)).fold(0, |mask, path| mask | path.lanes)
    }

    fn lanes_in(&self, state: State) -> Mask {
        self.lanes_that(|path| path.state == state)
    }

    fn missing_at(&self, barrier: usize) -> Mask {
        self.barriers[barrier] & self.live & !self.lanes_in(State::Converging(barrier))
    }

    fn open_one_complete(&mut self) -> bool {
        let is_complete = |&barrier: &usize| self.missing_at(barrier) == 0;
        let complete = self.parked.iter().filter_map(Path::barrier).find(is_complete);
        complete.inspect(|&barrier| self.open(barrier, State::Ready)).is_some()
    }

    fn end_one_meeting(&mut self) -> bool {
        (0..self.parked.len()).any(|index| match self.parked[index].state {
            State::Meeting(meeting) => self.complete(meeting).is_some(),
            _ => false,
        })
    }

    /// A convergence barrier may open when none of its missing lanes is ready. If nothing else can
    /// run, one does.
    fn open_one_early(&mut self) -> bool {
        let ready = self.lanes_in(State::Ready);
        let may_open = |&barrier: &usize| self.missing_at(barrier) & ready == 0;
        let barriers =
            Vec::from_iter(self.parked.iter().filter_map(Path::barrier).filter(may_open));
        let opens = !barriers.is_empty()
            && (!self.parked.iter().any(Path::is_runnable) || self.noise.below(4) != 0);
        if opens {
            let barrier = barriers[self.noise.below(barriers.len())];
            self.open(barrier, State::Ready);
        }
        opens
    }

    /// Lets the lanes at a convergence barrier go, which empties it. Any that come later pass it.
    fn open(&mut self, barrier: usize, state: State) {
        self.barriers[barrier] = 0;
        while let Some(&Path { next, .. }) =
            self.parked.iter().find(|path| path.state == State::Converging(barrier))
        {
            self.join(|path| path.state == State::Converging(barrier) && path.next == next, state);
        }
    }

    /// Ends a meeting whose lanes have all come, and returns them.
    fn complete(&mut self, meeting: Meeting) -> Option<Mask> {
        let is_party = |path: &Path| path.state == State::Meeting(meeting);
        let lanes = (meeting.mask & self.live & !self.lanes_that(is_party) == 0)
            .then(|| self.join(is_party, State::Ready))?;
        self.meetings.iter_mut().for_each(|meetings| meetings.push(lanes));
        Some(lanes)
    }

    /// Makes one part of those that pass the test, at the place of any of them.
    fn join(&mut self, test: impl Fn(&Path) -> bool, state: State) -> Mask {
        let (lanes, index) = (self.lanes_that(&test), self.pick(&test));
        let next = self.parked[index.expect("some part passes the test")].next;
        self.parked.retain(|path| !test(path));
        self.parked.push(Path { lanes, next, state });
        lanes
    }
}
