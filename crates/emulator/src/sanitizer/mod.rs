//! Finds races, reads of uninitialized memory and misuse of barriers. See docs/guide/sanitizer.md.
//!
//! Two accesses race if neither happens before the other, whatever order they ran in. Each part of
//! the machine keeps what the sanitizer knows of it in a watch, which ends with that part.

mod accesses;
mod asynchronous;
mod barriers;
mod checks;
mod clock;
mod divergence;
mod findings;
mod history;
mod order;
mod shadow;
mod sites;

use rustc_hash::FxHashMap;
use warpsmith_runner::{Failure, Step as KernelStep};

use crate::{block::BARRIER_COUNT, lanes::Mask, program::Program, warp::Step};
pub use accesses::Effect;
use accesses::Touch;
use asynchronous::Phases;
pub use asynchronous::{Issue, SplitBarrier, Unit};
use barriers::BarrierWatch;
use checks::Performer;
use clock::{Group, Time};
use divergence::Absences;
use findings::{Findings, Party};
use order::Order;
pub use shadow::Shadow;
use sites::{Role, Site, SiteIndex};

/// The sanitizer's state during one kernel.
pub struct Sanitizer {
    now: Time,
    /// The block of each [`Group`].
    blocks: Vec<[u32; 3]>,
    /// Those of the instructions that have run.
    sites: Vec<Option<Site>>,
    /// The instruction whose accesses are being noted, and those so far.
    site: Site,
    touches: Vec<Touch>,
    /// While a unit does asynchronous work, the lane that issued it.
    issuer: Option<usize>,
    findings: Findings,
}

pub struct WarpWatch {
    order: Order,
    stacks: Shadow,
    absences: Absences,
}

#[derive(Default)]
pub struct BlockWatch {
    pub barriers: [BarrierWatch; BARRIER_COUNT],
    units: FxHashMap<Unit, Group>,
}

pub struct ClusterWatch {
    /// By rank.
    shared: Vec<Shadow>,
    barriers: FxHashMap<SplitBarrier, Phases>,
}

impl ClusterWatch {
    pub fn new(block_count: usize) -> Self {
        let shared = (0..block_count).map(|_| Shadow::default()).collect();
        Self { shared, barriers: FxHashMap::default() }
    }

    pub fn complete_phase(&mut self, barrier: SplitBarrier) {
        if let Some(phases) = self.barriers.get_mut(&barrier) {
            phases.complete();
        }
    }
}

impl Sanitizer {
    pub fn new(instruction_count: usize) -> Self {
        Self {
            now: Time::START,
            blocks: Vec::new(),
            sites: vec![None; instruction_count],
            site: Site::default(),
            touches: Vec::new(),
            issuer: None,
            findings: Findings::default(),
        }
    }

    fn add_group(&mut self, block: [u32; 3]) -> Group {
        self.blocks.push(block);
        Group(self.blocks.len() as u32 - 1)
    }

    /// Gives the watches for the warps of a new block, in turn.
    pub fn add_block(&mut self, id: [u32; 3]) -> impl Iterator<Item = Box<WarpWatch>> + use<> {
        let group = self.add_group(id);
        (0..).map(move |index| {
            let order = Order::new(group.warp(index));
            Box::new(WarpWatch { order, stacks: Shadow::default(), absences: Absences::default() })
        })
    }

    pub fn check_limits(&self) -> Result<(), Failure> {
        match self.now.is_running_out() || self.blocks.len() > Group::MAX {
            true => Err(Failure::Unsupported("the kernel is too long for the sanitizer".into())),
            false => Ok(()),
        }
    }

    /// The `outcome` of a kernel, with the findings before any fault that they may have led to.
    pub fn judge(
        &self,
        outcome: Result<(), Failure>,
        step: &KernelStep,
        program: &Program,
    ) -> Result<(), Failure> {
        match (self.findings.describe(&step.kernel, program, &self.blocks, step.block), outcome) {
            (None, outcome) => outcome,
            (Some(text), Ok(())) => Err(Failure::Fault(text)),
            (Some(text), Err(failure)) => {
                Err(Failure::Fault(format!("{text}\n     then {failure}")))
            }
        }
    }

    /// These lanes, at the current instruction.
    fn party(&self, action: &'static str, warp: &WarpWatch, lanes: Mask) -> Party {
        Party { action, warp: warp.order.warp, lanes, site: self.site.index }
    }
}

impl Step<'_, '_> {
    /// Comes before each instruction, under the sanitizer.
    #[inline(always)]
    pub fn begin_watching(&mut self, program: &Program, address: u32) {
        let (Some(sanitizer), Some(watch)) = (&mut self.device.sanitizer, &mut self.warp.watch)
        else {
            return;
        };
        while let Some(lanes) = self.warp.paths.meetings.as_mut().and_then(Vec::pop) {
            watch.order.synchronize(lanes, sanitizer.now.tick());
        }
        if let Some(site) = sanitizer.sites.get_mut(SiteIndex::at(address).0 as usize) {
            sanitizer.site = *site.get_or_insert_with(|| Site::of(program, address));
        }
    }

    /// Comes after each instruction, under the sanitizer.
    pub fn end_watching(&mut self) {
        let (Some(sanitizer), Some(watch)) = (&mut self.device.sanitizer, &mut self.warp.watch)
        else {
            return;
        };
        let (role, has_accessed) = (sanitizer.site.role, !sanitizer.touches.is_empty());
        let lanes = self.lanes;
        if lanes == 0 || role == Role::None && !has_accessed {
            return;
        } else if has_accessed || matches!(role, Role::BlockBarrier | Role::Exit) {
            let party = sanitizer.party("going past", watch, lanes);
            watch.absences.follow(party, role, &self.warp.paths, &mut sanitizer.findings);
        }
        match role {
            Role::Collective => watch.order.synchronize(lanes, sanitizer.now.tick()),
            Role::Fence(scope) => {
                watch.order.fence(self.warp.paths.running.lanes, scope, sanitizer.now.tick())
            }
            Role::None | Role::BlockBarrier | Role::Exit | Role::Mbarrier => {}
        }
        self.check_own_accesses();
        // The rows of `LDSM` and `STSM` belong to the whole warp, whichever lane names them.
        if role == Role::Collective
            && has_accessed
            && let (Some(sanitizer), Some(watch)) =
                (&mut self.device.sanitizer, &mut self.warp.watch)
        {
            watch.order.synchronize(lanes, sanitizer.now.tick());
        }
    }

    fn check_own_accesses(&mut self) {
        if let (Some(sanitizer), Some(watch)) = (&self.device.sanitizer, &self.warp.watch)
            && !sanitizer.touches.is_empty()
        {
            let (site, warp) = (sanitizer.site, watch.order.warp);
            self.check_accesses(&Performer { site, warp, agent: warp, views: None });
        }
    }
}
