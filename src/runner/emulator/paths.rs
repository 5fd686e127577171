//! Divergence: the parts into which a warp has split, and the rules by which they meet again.
//!
//! One part runs until it waits, yields or exits, as on hardware; ptxas's use of uniform registers
//! in divergent code relies on that. Which part runs next is left to chance. Parts that happen to
//! be at the same place stay apart, so that code which forgets to reconverge goes wrong.

use super::Noise;
use super::lanes::{LANE_COUNT, Lanes, Mask, groups, lanes_in};
use crate::sass::RegisterFile;

const BARRIER_COUNT: usize = RegisterFile::Barrier.null_index() as usize;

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
    /// Ready, but it has found that it must wait for others.
    Polling,
    /// At a `BSYNC` on this convergence barrier.
    Converging(usize),
    /// At a `WARPSYNC`, for these lanes.
    Meeting(Mask, Meeting),
    /// At a `BAR`.
    AtBlockBarrier,
}

/// What lanes do once they have met at a `WARPSYNC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meeting {
    /// Those at the same place go on together.
    Plain,
    /// Those at the same place with the same mask go on together.
    Exclusive,
    /// All run one party's instructions together, up to an `ENDCOLLECTIVE`.
    Collective,
}

pub struct Paths {
    /// The running part. It is empty once its lanes have all stopped.
    pub running: Path,
    pub parked: Vec<Path>,
    /// The lanes that have not exited.
    pub live: Mask,
    /// For each convergence barrier, the lanes that each lane expects at it.
    pub barriers: [Lanes<Mask>; BARRIER_COUNT],
    /// Where each lane of a collective goes on from.
    pub collective_ends: Lanes,
    noise: Noise,
}

impl Paths {
    pub fn new(live: Mask, noise: Noise) -> Self {
        Self {
            running: Path { lanes: live, next: 0, state: State::Ready },
            parked: Vec::new(),
            live,
            barriers: [[0; LANE_COUNT]; BARRIER_COUNT],
            collective_ends: [0; LANE_COUNT],
            noise,
        }
    }

    /// Sends some of the running lanes to `target`.
    pub fn branch(&mut self, lanes: Mask, target: u32) {
        let mut leaving = Path { lanes, next: target, state: State::Ready };
        if lanes == self.running.lanes {
            self.running = leaving;
            return;
        }
        self.running.lanes &= !lanes;
        if self.noise.below(2) == 0 {
            std::mem::swap(&mut self.running, &mut leaving);
        }
        self.parked.push(leaving);
    }

    /// Sends each of some running lanes to a target of its own.
    pub fn scatter(&mut self, lanes: Mask, targets: Lanes) {
        for (lanes, next) in groups(lanes, targets) {
            self.running.lanes &= !lanes;
            match self.running.lanes {
                0 => self.running = Path { lanes, next, state: State::Ready },
                _ => self.parked.push(Path { lanes, next, state: State::Ready }),
            }
        }
    }

    /// Stops some of the running lanes, to go on later from the next instruction.
    pub fn park(&mut self, lanes: Mask, state: State) {
        self.running.lanes &= !lanes;
        self.parked.push(Path { lanes, next: self.running.next, state });
    }

    /// Lets others run before the running lanes try again.
    pub fn poll(&mut self) {
        self.park(self.running.lanes, State::Polling);
    }

    pub fn exit(&mut self, lanes: Mask) {
        self.running.lanes &= !lanes;
        self.live &= !lanes;
    }

    /// The lanes that any of `lanes` expects at a convergence barrier.
    fn expected_by(&self, barrier: usize, lanes: Mask) -> Mask {
        lanes_in(lanes).fold(lanes, |all, lane| all | self.barriers[barrier][lane])
    }

    /// Tells their partners that `lanes` will not come to a convergence barrier.
    pub fn leave(&mut self, barrier: usize, lanes: Mask) {
        for partner in lanes_in(self.expected_by(barrier, lanes)) {
            self.barriers[barrier][partner] &= !lanes;
        }
        lanes_in(lanes).for_each(|lane| self.barriers[barrier][lane] = 0);
    }

    /// `BREAK`. Those that were waiting for just these lanes go on, but as on an H100 an outer
    /// barrier may open without them.
    pub fn escape(&mut self, barrier: usize, lanes: Mask) {
        self.leave(barrier, lanes);
        let waiting = self.lanes_that(|path| path.state == State::Converging(barrier));
        while self.release_one() {}
        let is_freed = |path: &&mut Path| path.lanes & waiting != 0 && path.state == State::Ready;
        self.parked.iter_mut().filter(is_freed).for_each(|path| path.state = State::Yielded);
    }

    /// Finds a part to run, once the running one has stopped. There may be none.
    pub fn resume(&mut self) -> bool {
        while self.release_one() {}
        let is_runnable =
            |path: &&Path| matches!(path.state, State::Ready | State::Yielded | State::Polling);
        let count = self.parked.iter().filter(is_runnable).count();
        if count == 0 {
            return false;
        }
        let mut runnable = self.parked.iter().enumerate().filter(|(_, path)| is_runnable(path));
        let Some((index, _)) = runnable.nth(self.noise.below(count)) else { return false };
        self.running = Path { state: State::Ready, ..self.parked.swap_remove(index) };
        true
    }

    pub fn lanes_that(&self, test: impl Fn(&Path) -> bool) -> Mask {
        self.parked.iter().filter(|path| test(path)).fold(0, |mask, path| mask | path.lanes)
    }

    /// Ends one wait whose lanes have all come, if there is one.
    fn release_one(&mut self) -> bool {
        (0..self.parked.len()).any(|index| match self.parked[index] {
            path @ Path { state: State::Converging(barrier), .. } => self.converge(path, barrier),
            path @ Path { state: State::Meeting(mask, kind), .. } => self.meet(path, mask, kind),
            _ => false,
        })
    }

    fn converge(&mut self, path: Path, barrier: usize) -> bool {
        let expected = self.expected_by(barrier, path.lanes) & self.live;
        // Lanes that have saved the barrier and set it again, deeper in a recursion, are not here yet.
        let arrived = self.lanes_that(|other| {
            other.state == path.state
                && other.lanes & expected != 0
                && self.expected_by(barrier, other.lanes) & path.lanes != 0
        });
        if expected & !arrived & !self.lanes_that(|other| other.state == State::Yielded) != 0 {
            return false;
        }
        self.leave(barrier, arrived);
        self.release(arrived);
        true
    }

    fn meet(&mut self, path: Path, mask: Mask, kind: Meeting) -> bool {
        let arrived = self.lanes_that(|other| other.state == path.state);
        if mask & self.live & !arrived != 0 {
            return false;
        }
        match kind {
            Meeting::Collective => {
                self.parked.retain(|other| other.state != path.state);
                self.parked.push(Path { lanes: arrived, state: State::Ready, ..path });
            }
            Meeting::Exclusive => self.release(arrived),
            Meeting::Plain => {
                // Tiles with masks of their own that came together leave together.
                let is_complete = |other: &Path| match other.state {
                    State::Meeting(mask, Meeting::Plain) => {
                        mask & self.live & !self.lanes_that(|it| it.state == other.state) == 0
                    }
                    _ => false,
                };
                self.release(self.lanes_that(is_complete));
            }
        }
        true
    }

    /// Makes the parked parts with these lanes ready, and joins those that are at the same place.
    pub fn release(&mut self, lanes: Mask) {
        let mut remaining = lanes;
        while let Some(&Path { next, .. }) = self.parked.iter().find(|it| it.lanes & remaining != 0)
        {
            let joined = self.lanes_that(|path| path.lanes & remaining != 0 && path.next == next);
            self.parked.retain(|path| path.lanes & joined == 0);
            self.parked.push(Path { lanes: joined, next, state: State::Ready });
            remaining &= !joined;
        }
    }
}
