//! Checks the accesses that have been noted against the shadows of their memory.

use std::ops::Range;

use super::{
    accesses::{Effect, Memory, Touch},
    clock::{Agent, Clock, Epoch, Group, Joiner, Time},
    findings::{Findings, Kind, Party},
    history::{Accessor, Deed, Race, Stamp},
    order::{Knowledge, Order, Scope, View},
    shadow::{MAX_ACCESS, Shadow},
    sites::{Role, Site},
};
use crate::{lanes::Mask, memory::Contents, warp::Step};

/// Who made the accesses that are checked.
pub struct Performer<'a> {
    pub site: Site,
    /// The warp that the views are of.
    pub warp: Agent,
    /// The same, or the unit that works for it.
    pub agent: Agent,
    /// Those of an earlier time, if not the running warp's own.
    pub views: Option<&'a [View]>,
}

/// One memory, as a finding names a place in it.
enum Name<'a> {
    /// With the kernel's own bytes, and the block's rank if it is another's.
    Shared(&'a Range<usize>, Option<u32>),
    /// With the distance from one lane's stack to the next.
    Local(usize),
    Global(&'a str),
}

impl Name<'_> {
    fn place(&self, offset: usize) -> String {
        match *self {
            Self::Shared(own, rank) => {
                let owner = rank.map_or(String::new(), |rank| format!(" of rank {rank}"));
                format!("byte {} of shared memory{owner}", offset as i64 - own.start as i64)
            }
            Self::Local(size) => {
                format!("local memory, {} bytes below the top of the stack", size - offset % size)
            }
            Self::Global(name) => format!("byte {offset} of {name}"),
        }
    }
}

/// The check of one instruction's accesses to one memory.
struct Check<'a> {
    performer: &'a Performer<'a>,
    views: &'a [View],
    now: Time,
    name: Name<'a>,
    contents: &'a mut Contents,
    shadow: &'a mut Shadow,
    findings: &'a mut Findings,
}

impl Check<'_> {
    #[inline(always)]
    fn stamp(&self, lanes: Mask, writes: bool) -> Stamp {
        let Performer { site, agent, .. } = self.performer;
        let epoch = Epoch { agent: *agent, lanes, time: self.now };
        Stamp { epoch, deed: Deed::new(site.index, writes, site.scope) }
    }

    #[inline(always)]
    fn run(&mut self, touch: &Touch) {
        let (offset, size, mut effect) = (touch.offset, usize::from(touch.size), touch.effect);
        let (stamp, warp) = (self.stamp(0, effect != Effect::Read), self.performer.warp);
        let page = self.shadow.page(offset);
        let unwritten =
            page.first_unwritten(offset, size).filter(|_| *self.contents != Contents::Given);
        if unwritten.is_some() && effect != Effect::Read {
            page.mark_written(offset, size);
            effect = Effect::Write;
        }
        let histories =
            if touch.memory == Memory::Local { &mut [] } else { page.histories(offset, size) };
        let count = histories.len();
        for view in self.views {
            let epoch = Epoch { lanes: view.lanes & touch.lanes, ..stamp.epoch };
            if epoch.lanes == 0 {
                continue;
            }
            let by = Accessor { stamp: Stamp { epoch, ..stamp }, warp, past: &view.seen };
            for (index, history) in histories.iter_mut().enumerate() {
                let report = |race: Race| {
                    let place = || self.name.place(offset + index * size / count);
                    self.findings.add(Kind::Race, &race.map(Party::from), place);
                };
                match effect {
                    Effect::Read => history.read(&by, report),
                    Effect::Rewrite => history.rewrite(&by),
                    Effect::Write | Effect::Update | Effect::FailedSwap => {
                        history.write(&by, report)
                    }
                }
            }
        }
        if let Some(offset) = unwritten.filter(|_| touch.reads()) {
            self.read_unwritten(touch, offset);
        }
    }

    #[cold]
    fn read_unwritten(&mut self, touch: &Touch, offset: usize) {
        let site = self.performer.site;
        match self.name {
            // Cooperative groups clear their reserved bytes bit by bit, with atomics.
            Name::Shared(own, _) if !own.contains(&offset) => {}
            Name::Local(_) if site.is_copied => {}
            // A buffer with counters, flags or sums is meant to start as its zeros.
            Name::Global(_) if *self.contents == Contents::Zeros && site.scope.is_some() => {
                *self.contents = Contents::Given;
            }
            _ => {
                let reader = Party::from(self.stamp(touch.lanes, false));
                self.findings.add(Kind::Uninitialized, &[reader], || self.name.place(offset));
            }
        }
    }
}

impl Step<'_, '_> {
    pub(super) fn check_accesses(&mut self, performer: &Performer) {
        let stack_size = self.device.stack_size().next_multiple_of(MAX_ACCESS);
        let (own_shared, device) = (self.device.own_shared(), &mut *self.device);
        let (Some(sanitizer), Some(warp)) = (&mut device.sanitizer, &mut self.warp.watch) else {
            return;
        };
        let (site, sanitizer, mut garbage) = (performer.site, &mut **sanitizer, Contents::Garbage);
        let synchronizes =
            site.scope.is_some() && site.role != Role::Mbarrier && performer.views.is_none();
        for touches in sanitizer.touches.chunk_by(|left, right| left.memory == right.memory) {
            let (shadow, contents, name) = match touches[0].memory {
                Memory::Shared(rank) => {
                    let name = Name::Shared(&own_shared, (rank != self.block.rank).then_some(rank));
                    (&mut self.cluster.watch.shared[rank as usize], &mut garbage, name)
                }
                Memory::Local => (&mut warp.stacks, &mut garbage, Name::Local(stack_size)),
                Memory::Global(index) => {
                    let it = &mut device.global.allocations[index as usize];
                    (&mut it.shadow, &mut it.contents, Name::Global(&it.name))
                }
            };
            let views = performer.views.unwrap_or(&warp.order.views);
            let (now, findings) = (sanitizer.now, &mut sanitizer.findings);
            let mut check = Check { performer, views, now, name, contents, shadow, findings };
            for touch in touches {
                check.run(touch);
            }
            if synchronizes {
                release(touches, shadow, &warp.order);
            }
            if synchronizes && site.has_result {
                acquire(touches, shadow, &mut warp.order);
            }
        }
        sanitizer.touches.clear();
    }
}

/// The offsets by which releases are kept.
fn words(touch: &Touch) -> impl Iterator<Item = usize> + use<> {
    (touch.offset..touch.offset + usize::from(touch.size)).step_by(size_of::<u32>())
}

fn audience(scope: Scope, order: &Order) -> Option<Group> {
    (scope == Scope::Block).then(|| order.warp.group())
}

/// Strong writes release what their lanes have fenced.
fn release(touches: &[Touch], shadow: &mut Shadow, order: &Order) {
    let writes =
        touches.iter().filter(|it| !matches!(it.effect, Effect::Read | Effect::FailedSwap));
    let lanes = writes.clone().fold(0, |lanes, touch| lanes | touch.lanes);
    for scope in [Scope::Block, Scope::Device] {
        let (clocks, audience) = (&mut shadow.released[scope as usize], audience(scope, order));
        let fenced = order.fenced(lanes, scope);
        if fenced.is_empty() && (clocks.is_empty() || touches[0].effect == Effect::Update) {
            continue;
        }
        let mut joiner = Joiner::new(&fenced);
        for touch in writes.clone() {
            for word in words(touch) {
                let released = clocks.entry((word, audience)).or_default();
                // Only an atomic continues a release sequence.
                if touch.effect == Effect::Write {
                    released.clone_from(&fenced);
                } else {
                    joiner.join_into(released);
                }
            }
        }
    }
}

/// Every strong read acquires, since an acquire within a block leaves no trace in the code. Lanes
/// that do so together all get what any of them does, as they would on hardware.
fn acquire(touches: &[Touch], shadow: &Shadow, order: &mut Order) {
    let lanes = touches.iter().fold(0, |lanes, touch| lanes | touch.lanes);
    for scope in [Scope::Block, Scope::Device] {
        let (released, audience) = (&shadow.released[scope as usize], audience(scope, order));
        if released.is_empty() {
            continue;
        }
        let (mut seen, mut last) = (Clock::default(), &Clock::default());
        for touch in touches {
            for word in words(touch) {
                if let Some(clock) = released.get(&(word, audience))
                    && !clock.is_copy_of(last)
                {
                    seen.join(clock);
                    last = clock;
                }
            }
        }
        let fenced = if scope == Scope::Device { seen.clone() } else { Clock::default() };
        order.learn(lanes, &Knowledge { seen, fenced });
    }
}
