//! Work that goes on beside the thread which issued it, and the mbarriers that report its end.
//!
//! The emulator does such work as late as it may. It is checked then, against what happened before
//! its issue, so that it races with every access in between.

use std::rc::Rc;

use super::{
    checks::Performer,
    clock::{Agent, Epoch, Time},
    order::{Knowledge, View},
    sites::Site,
};
use crate::{
    lanes::{ALL_LANES, Mask, first_lane},
    warp::Step,
};

/// What does the work. No barrier of the block waits for it, so it is a group of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unit {
    /// The copies that signal the mbarrier at this address.
    Signalling(u32),
    /// The bulk groups of this warp.
    BulkGroups(usize),
    /// The `wgmma` of this warpgroup.
    Warpgroup(usize),
    /// The products and copies that work in tensor memory.
    TensorCores,
}

/// The moment at which work was issued. It is empty without the sanitizer.
#[derive(Clone, Default)]
pub struct Issue(Option<Rc<Issued>>);

struct Issued {
    site: Site,
    warp: Agent,
    views: Vec<View>,
    /// The unit that does the work for all the lanes at once, with what those knew.
    delegate: Option<Delegate>,
}

struct Delegate {
    agent: Agent,
    lanes: Mask,
    knowledge: Knowledge,
}

/// What an mbarrier or the cluster's barrier carries.
#[derive(Default)]
pub struct Phases {
    arrived: Knowledge,
    completed: Knowledge,
}

impl Phases {
    pub fn complete(&mut self) {
        self.completed.clone_from(&self.arrived);
    }
}

/// A barrier at which arriving and waiting are separate.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SplitBarrier {
    Cluster,
    /// The mbarrier at this address in the cluster's shared memory.
    At(u32),
}

impl Step<'_, '_> {
    /// For copies that each lane makes and awaits by itself.
    pub fn issue_per_lane(&mut self) -> Issue {
        let (Some(sanitizer), Some(watch)) = (&mut self.device.sanitizer, &self.warp.watch) else {
            return Issue::default();
        };
        let (time, mut views) = (sanitizer.now.tick(), watch.order.views.clone());
        views.iter_mut().for_each(|view| view.seen.own = time);
        let issued = Issued { site: sanitizer.site, warp: watch.order.warp, views, delegate: None };
        Issue(Some(Rc::new(issued)))
    }

    /// For work that `unit` does once for these lanes.
    pub fn issue_to(&mut self, unit: Unit, lanes: Mask) -> Issue {
        let (Some(sanitizer), Some(watch)) = (&mut self.device.sanitizer, &self.warp.watch) else {
            return Issue::default();
        };
        let units = &mut self.block.watch.units;
        let group = *units.entry(unit).or_insert_with(|| sanitizer.add_group(self.block.id));
        let knowledge = watch.order.publish(lanes, sanitizer.now.tick());
        let mut view = View::new(ALL_LANES, knowledge.clone());
        view.seen.own = Time::NEVER;
        Issue(Some(Rc::new(Issued {
            site: sanitizer.site,
            warp: watch.order.warp,
            views: vec![view],
            delegate: Some(Delegate { agent: group.warp(self.warp.index), lanes, knowledge }),
        })))
    }

    /// Does work whose accesses are those of an earlier instruction, and maybe of another warp.
    pub fn on_behalf_of<T>(&mut self, issue: &Issue, work: impl FnOnce(&mut Self) -> T) -> T {
        let Some(issued) = &issue.0 else { return work(self) };
        self.check_own_accesses();
        let delegate = issued.delegate.as_ref();
        let sanitizer = self.device.sanitizer.as_mut().expect("it made the issue");
        let interrupted = std::mem::replace(&mut sanitizer.site, issued.site);
        sanitizer.issuer = delegate.map(|it| first_lane(it.lanes));
        let outcome = work(self);
        self.check_accesses(&Performer {
            site: issued.site,
            warp: issued.warp,
            agent: delegate.map_or(issued.warp, |it| it.agent),
            views: Some(&issued.views),
        });
        let sanitizer = self.device.sanitizer.as_mut().expect("it made the issue");
        (sanitizer.site, sanitizer.issuer) = (interrupted, None);
        outcome
    }

    /// Does work whose accesses are the emulator's own.
    pub fn unobserved<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let sanitizer = self.device.sanitizer.take();
        let outcome = work(self);
        self.device.sanitizer = sanitizer;
        outcome
    }

    /// The warp has waited for what one of its block's units has done so far.
    pub fn await_unit(&mut self, unit: Unit) {
        if let (Some(sanitizer), Some(watch)) = (&mut self.device.sanitizer, &mut self.warp.watch)
            && let Some(&group) = self.block.watch.units.get(&unit)
        {
            let mut done = Knowledge::default();
            done.seen.add(Epoch::of_group(group, sanitizer.now.tick()));
            watch.order.learn(ALL_LANES, &done);
        }
    }

    /// Work that has been done is about to signal its mbarrier.
    pub fn note_delivery(&mut self, issue: &Issue, barrier: u32) {
        if let (Some(sanitizer), Some(issued)) = (&mut self.device.sanitizer, &issue.0)
            && let Some(Delegate { agent, knowledge, .. }) = &issued.delegate
        {
            let phases = self.cluster.watch.barriers.entry(SplitBarrier::At(barrier)).or_default();
            phases.arrived.join(knowledge);
            phases.arrived.seen.add(Epoch::of_group(agent.group(), sanitizer.now.tick()));
        }
    }

    pub fn note_arrival(&mut self, barrier: SplitBarrier, lanes: Mask) {
        if let (Some(sanitizer), Some(watch)) = (&mut self.device.sanitizer, &self.warp.watch) {
            let knowledge = watch.order.publish(lanes, sanitizer.now.tick());
            self.cluster.watch.barriers.entry(barrier).or_default().arrived.join(&knowledge);
        }
    }

    /// These lanes have found the barrier's phase complete.
    pub fn note_passage(&mut self, barrier: SplitBarrier, lanes: Mask) {
        if let Some(watch) = &mut self.warp.watch
            && let Some(phases) = self.cluster.watch.barriers.get(&barrier)
        {
            watch.order.learn(lanes, &phases.completed);
        }
    }
}
