//! What to change. A limit is advised only after the kernel has been assembled with it.

use serde::Serialize;
use warpsmith_cubin::Kernel;
use warpsmith_isa::{BlockNeeds, Target, WARP_SIZE};

use super::{Explainer, KernelExplanation, registers::Role};
use crate::{KernelReport, Options, assemble, ptx::Directives};

/// The most registers that a kernel may declare, and what says so.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct RegisterLimit {
    pub count: u32,
    pub set_by: LimitSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum LimitSource {
    #[strum(to_string = "the hardware")]
    Hardware,
    #[strum(to_string = "-maxrregcount")]
    Option,
    #[strum(to_string = ".maxnreg")]
    Directive,
    #[strum(to_string = "the launch bounds")]
    LaunchBounds,
    /// It records a limit, but not where that came from.
    #[strum(to_string = "the cubin")]
    Cubin,
}

impl RegisterLimit {
    pub fn of_code(target: &Target, kernel: &Kernel) -> Self {
        let most = target.limits.max_registers;
        let count = kernel.register_limit.unwrap_or(most);
        Self {
            count,
            set_by: if count < most { LimitSource::Cubin } else { LimitSource::Hardware },
        }
    }

    pub fn new(target: &Target, kernel: &Kernel, directives: &Directives) -> Self {
        let count = kernel.register_limit.unwrap_or(target.limits.max_registers);
        let has_bounds = directives.required_threads.or(directives.max_threads).is_some();
        let set_by = match () {
            () if kernel.register_limit.is_none() => LimitSource::Hardware,
            () if directives.max_registers.is_some_and(|most| most <= count) => {
                LimitSource::Directive
            }
            () if has_bounds => LimitSource::LaunchBounds,
            () => LimitSource::Option,
        };
        Self { count, set_by }
    }
}

#[derive(Serialize)]
pub struct Advice {
    pub message: String,
    /// Options that follow it without an edit of the source, in place of those of the same names.
    pub options: Vec<String>,
}

pub(super) fn advise(
    explainer: &Explainer,
    explanation: &KernelExplanation,
    kernel: &Kernel,
    directives: &Directives,
) -> Vec<Advice> {
    let adviser = Adviser { explainer, explanation, kernel, directives };
    let plain = |message| Advice { message, options: Vec::new() };
    let mut advice = Vec::new();
    if !explanation.spills.is_empty() {
        advice.extend(adviser.raise_limit());
        advice.extend(adviser.shed_values().map(plain));
    } else {
        advice.extend(adviser.lower_limit());
    }
    if explanation.local_bytes > 0 {
        advice.push(plain(format!(
            "{} bytes of local variables stay in memory whatever the register limit. An array \
             moves into registers once every index is a constant and its address is not passed on.",
            explanation.local_bytes
        )));
    }
    advice
}

struct Adviser<'a> {
    explainer: &'a Explainer<'a>,
    explanation: &'a KernelExplanation,
    kernel: &'a Kernel,
    directives: &'a Directives,
}

impl Adviser<'_> {
    /// The kernel under changed options, if it then has no spills.
    fn trial(&self, change: impl FnOnce(&mut Options)) -> Option<KernelReport> {
        if !self.explainer.request.tries_limits {
            return None;
        }
        let mut options = self.explainer.subject.options.clone();
        (options.keeps_traces, options.verify) = (false, false);
        options.print_after.clear();
        options.overrides.entries = vec![self.kernel.name.clone()];
        change(&mut options);
        let report = assemble(self.explainer.subject.ptx, &options).ok()?.report.kernels.pop()?;
        let is_clean = report.frames().all(|(_, frame)| frame.spill_load_bytes == 0);
        is_clean.then_some(report)
    }

    fn with_limit(&self, count: u32) -> Option<KernelReport> {
        self.trial(|options| {
            options.max_registers = Some(count);
            options.overrides.replaces_directives |= self.states_limit();
        })
    }

    /// Whether the kernel's own directives take precedence over `-maxrregcount`.
    fn states_limit(&self) -> bool {
        let Directives { max_registers, max_threads, required_threads, .. } = self.directives;
        max_registers.is_some() || max_threads.or(*required_threads).is_some()
    }

    fn limit_options(&self, count: u32) -> Vec<String> {
        let overrides = self.states_limit().then(|| "--override-directive-values".into());
        [format!("-maxrregcount={count}")].into_iter().chain(overrides).collect()
    }

    fn outcome(&self, registers: u32, threads: u32) -> String {
        let occupancy = &self.explanation.occupancy;
        let block = BlockNeeds { threads, registers, shared_bytes: occupancy.shared_bytes };
        let warps =
            self.explainer.target.occupancy_with_barriers(block, self.explanation.barriers).warps;
        let [now, then] =
            [occupancy.warps, warps].map(|warps| format!("{:.0}%", occupancy.percent(warps)));
        let change = if now == then {
            format!("stays at {now}")
        } else {
            format!("goes from {now} to {then}")
        };
        format!(
            "Assembled that way, the kernel takes {registers} registers and does not spill; occupancy {change}."
        )
    }

    fn raise_limit(&self) -> Option<Advice> {
        let RegisterLimit { count, set_by } = self.explanation.register_limit;
        match set_by {
            LimitSource::Hardware | LimitSource::Cubin => return None,
            LimitSource::LaunchBounds => return self.loosen_bounds(),
            LimitSource::Option | LimitSource::Directive => {}
        }
        // Only the last count of each step of occupancy is worth a try.
        let steps = self.explanation.occupancy.warps_by_registers.iter().map(|step| step.0);
        let mut counts = steps.filter(|&step| step > count);
        let (enough, report) = counts.find_map(|count| Some((count, self.with_limit(count)?)))?;
        // For other block sizes, a lower count may make a difference.
        let snug =
            report.registers.next_multiple_of(self.explainer.target.multiprocessor.register_step);
        let snug = (snug < enough).then(|| Some((snug, self.with_limit(snug)?))).flatten();
        let (enough, report) = snug.unwrap_or((enough, report));
        let outcome = self.outcome(report.registers, self.explanation.occupancy.block_size);
        let message = format!("Raise {set_by} from {count} to {enough}. {outcome}");
        Some(Advice { message, options: self.limit_options(enough) })
    }

    fn loosen_bounds(&self) -> Option<Advice> {
        let (target, directives) = (self.explainer.target, self.directives);
        let shape = directives.required_threads.or(directives.max_threads)?;
        let threads =
            shape.into_iter().fold(1, u32::saturating_mul).min(target.limits.threads_per_block);
        let blocks = directives.min_blocks.unwrap_or(1).min(target.multiprocessor.blocks);
        let fewer_blocks = (1..blocks).rev().map(|blocks| (threads, blocks));
        let halves = std::iter::successors(Some(threads / 2), |threads| Some(threads / 2));
        let smaller_blocks =
            halves.take_while(|&threads| threads >= 4 * WARP_SIZE).map(|threads| (threads, 1));
        fewer_blocks.chain(smaller_blocks).find_map(|(new_threads, new_blocks)| {
            let mut words = vec![format!("--minnctapersm={new_blocks}"), "--override-directive-values".into()];
            let report = self.trial(|options| {
                options.max_registers = None;
                options.overrides.replaces_directives = true;
                options.overrides.min_blocks = Some(new_blocks);
                if new_threads != threads {
                    options.overrides.max_threads = Some([new_threads, 1, 1]);
                    words.push(format!("--maxntid={new_threads}"));
                }
            })?;
            let message = format!(
                "Loosen the launch bounds from ({threads}, {blocks}) to ({new_threads}, {new_blocks}). {}",
                self.outcome(report.registers, new_threads)
            );
            Some(Advice { message, options: words })
        })
    }

    fn shed_values(&self) -> Option<String> {
        let pressure = &self.explanation.pressure;
        let excess = (pressure.peak + 1).checked_sub(pressure.room).filter(|&excess| excess > 0)?;
        let total = |role| {
            pressure.live.iter().filter(|it| it.role == role).map(|it| it.registers).sum::<u32>()
        };
        let remedies = [
            (Role::PassesThrough, "compute or load them after the loop"),
            (Role::Invariant, "keep them in shared memory, or work on a smaller tile"),
            (Role::Carried, "give each thread fewer accumulators"),
            (Role::Temporary, "unroll less, or finish one result before starting the next"),
            (Role::OutsideLoops, "give each thread fewer elements"),
        ];
        let (role, remedy) =
            remedies.into_iter().min_by_key(|(role, _)| excess.saturating_sub(total(*role)))?;
        Some(format!(
            "To keep the limit, about {excess} fewer registers must be live at the peak. {} are {role}: {remedy}.",
            total(role)
        ))
    }

    /// A step of occupancy that is to be had without spills.
    fn lower_limit(&self) -> Option<Advice> {
        let occupancy = &self.explanation.occupancy;
        let step = occupancy.next_step.filter(|step| step.shared_bytes_less == 0)?;
        let count = self.explanation.registers - step.registers_less;
        let report = self.with_limit(count).filter(|report| report.registers <= count)?;
        let message = format!(
            "A limit of {count} registers fits {} blocks. {} `warpsmith tune` tells whether that is faster.",
            step.blocks,
            self.outcome(report.registers, occupancy.block_size)
        );
        Some(Advice { message, options: self.limit_options(count) })
    }
}
