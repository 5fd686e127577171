//! Why a kernel has the registers, spills, occupancy and speed that it has.
//!
//! These types are the JSON report. docs/guide/reports.md describes every field.

mod advice;
mod html;
mod places;
mod registers;
mod text;

use std::collections::BTreeMap;

use serde::Serialize;
use warpsmith_analysis::{
    AssumedLaunch, OccupancyReport,
    cycles::{self, Conditions, Estimate},
    hazard,
};
use warpsmith_cubin::{Cubin, Kernel};
use warpsmith_isa::{INSTRUCTION_SIZE, Instruction, Target};

use crate::{
    Assembled, KernelReport, Options, Severity, Span,
    pipeline::{Fusion, Snapshot, Trace},
    ptx::{self, Space},
};
use advice::RegisterLimit;
use places::{LoopPlace, Place, Places};
use registers::{Pressure, Spill};

/// It grows when a field is removed or changes its meaning. New fields may come at any time.
pub const REPORT_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Explanation {
    pub version: u32,
    pub assembler: &'static str,
    pub input: String,
    pub architecture: String,
    pub kernels: Vec<KernelExplanation>,
}

#[derive(Serialize)]
pub struct KernelExplanation {
    pub name: String,
    pub registers: u32,
    pub register_limit: RegisterLimit,
    pub barriers: u32,
    pub shared_bytes: u32,
    pub stack_bytes: u32,
    pub spill_store_bytes: u32,
    pub spill_load_bytes: u32,
    pub local_bytes: u32,
    pub local_variables: Vec<LocalVariable>,
    pub occupancy: OccupancyReport,
    pub pressure: Pressure,
    pub spills: Vec<Spill>,
    pub fusions: Vec<FusionReport>,
    pub notes: Vec<Note>,
    pub conditions: Conditions,
    pub regions: Vec<Region>,
    pub advice: Vec<advice::Advice>,
    pub code: Vec<CodeLine>,
}

#[derive(Serialize)]
pub struct LocalVariable {
    pub name: String,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct FusionReport {
    /// The PTX instructions, the one that the others went into last.
    pub parts: Vec<String>,
    pub ptx_lines: Vec<usize>,
    pub into: &'static str,
    pub changes_rounding: bool,
}

#[derive(Serialize)]
pub struct Note {
    pub place: Option<Place>,
    pub message: String,
}

#[derive(Serialize)]
pub struct Region {
    #[serde(rename = "loop")]
    pub place: Option<LoopPlace>,
    #[serde(flatten)]
    pub estimate: Estimate,
}

#[derive(Serialize)]
pub struct CodeLine {
    pub address: u32,
    pub text: String,
    pub control: String,
    pub ptx_line: Option<usize>,
    pub is_spill: bool,
}

/// One assembly, whose options had it keep its traces.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub name: &'a str,
    pub ptx: &'a str,
    pub options: &'a Options,
    pub assembled: &'a Assembled,
}

type Error = Box<dyn std::error::Error>;

impl Explanation {
    pub fn new(subject: Subject, launch: AssumedLaunch) -> Result<Self, Error> {
        let architecture = subject.options.architecture;
        let mut module = ptx::check(subject.ptx, architecture)?;
        crate::pipeline::overrides::apply(subject.options, &mut module)
            .map_err(|error| error.message)?;
        let target = Target::of(architecture).ok_or("the architecture has no machine code")?;
        let places = Places::new(subject.ptx, &module);
        let explainer = Explainer { subject, launch, module: &module, target, places };
        let cubin = Cubin::read(&subject.assembled.cubin)?;
        let kernels = BTreeMap::from_iter(cubin.kernels.iter().map(|it| (it.name.as_str(), it)));
        let functions = BTreeMap::from_iter(module.functions.values().map(|it| (it.name, it)));
        let explain = |report: &KernelReport| {
            let name = report.name.as_str();
            let found = kernels.get(name).zip(functions.get(name)).zip(report.traces.first());
            let ((kernel, function), trace) = found.ok_or("no trace of the kernel was kept")?;
            explainer.kernel(report, kernel, function, trace)
        };
        Ok(Self {
            version: REPORT_VERSION,
            assembler: concat!("warpsmith ", env!("CARGO_PKG_VERSION")),
            input: subject.name.into(),
            architecture: architecture.to_string(),
            kernels: subject
                .assembled
                .report
                .kernels
                .iter()
                .map(explain)
                .collect::<Result<_, _>>()?,
        })
    }
}

struct Explainer<'a> {
    subject: Subject<'a>,
    launch: AssumedLaunch,
    module: &'a ptx::Module<'a>,
    target: &'a Target,
    places: Places<'a>,
}

impl Explainer<'_> {
    fn kernel(
        &self,
        report: &KernelReport,
        kernel: &Kernel,
        function: &ptx::Function,
        trace: &Trace,
    ) -> Result<KernelExplanation, Error> {
        let Self { target, places, .. } = self;
        let code = hazard::instructions(kernel)?;
        let spans = Vec::from_iter(report.traces.iter().flat_map(|it| &it.code).map(|it| it.1));
        let span_at = |address: u32| spans.get((address / INSTRUCTION_SIZE) as usize).copied();
        let register_limit = RegisterLimit::new(target, kernel, &function.directives);
        let room = register_limit.count.max(trace.raised_limit.unwrap_or(0))
            - target.limits.reserved_registers;
        let pressure = Pressure::new(&trace.stages[&Snapshot::Scheduled], places, room);
        let block = cycles::block_needs(kernel, self.launch.threads, self.launch.dynamic_shared);
        let conditions = Conditions::of_full_launch(target, block);
        let region = |estimate: Estimate| {
            let latch = span_at(estimate.end).filter(|_| estimate.depth > 0);
            Region { place: latch.and_then(|span| places.loop_around(span)), estimate }
        };
        let frames = || report.frames().map(|(_, frame)| frame);
        let mut explanation = KernelExplanation {
            name: report.name.clone(),
            registers: report.registers,
            register_limit,
            barriers: report.barriers,
            shared_bytes: report.shared_bytes,
            stack_bytes: report.cumulative_stack_bytes,
            spill_store_bytes: frames().map(|frame| frame.spill_store_bytes).sum(),
            spill_load_bytes: frames().map(|frame| frame.spill_load_bytes).sum(),
            local_bytes: report.traces.iter().map(|trace| trace.local_bytes).sum(),
            local_variables: self.local_variables(report, &spans),
            occupancy: OccupancyReport::new(target, kernel, self.launch),
            pressure,
            spills: report.traces.iter().flat_map(|it| Spill::all_of(it, places, room)).collect(),
            fusions: report.traces.iter().flat_map(|trace| self.fusions(trace)).collect(),
            notes: self.notes(&spans),
            conditions,
            regions: cycles::estimate(kernel, &code, conditions).into_iter().map(region).collect(),
            advice: Vec::new(),
            code: self.code_lines(&code, report),
        };
        explanation.advice = advice::advise(self, &explanation, kernel, &function.directives);
        Ok(explanation)
    }

    fn code_lines(&self, code: &[Instruction], report: &KernelReport) -> Vec<CodeLine> {
        let origins = report.traces.iter().flat_map(|trace| &trace.code);
        let lines = code.iter().zip(origins).enumerate().map(
            |(index, (instruction, &(_, span, is_spill)))| CodeLine {
                is_spill,
                address: index as u32 * INSTRUCTION_SIZE,
                text: instruction.to_string(),
                control: instruction.control.to_string(),
                ptx_line: self.places.of(span).map(|place| place.ptx_line),
            },
        );
        lines.collect()
    }

    /// The local variables of every function that has code in the kernel, if any is in memory.
    fn local_variables(&self, report: &KernelReport, spans: &[Span]) -> Vec<LocalVariable> {
        if report.traces.iter().all(|trace| trace.local_bytes == 0) {
            return Vec::new();
        }
        let owners = spans.iter().filter_map(|&span| self.places.owner(span));
        let owners = rustc_hash::FxHashSet::from_iter(owners);
        (self.module.variables.values())
            .filter(|it| {
                it.space == Space::Local && it.owner.is_some_and(|id| owners.contains(&id))
            })
            .map(|variable| LocalVariable { name: variable.name.into(), bytes: variable.size })
            .collect()
    }

    fn fusions(&self, trace: &Trace) -> Vec<FusionReport> {
        let opcodes = trace.code.iter().filter(|(.., is_spill)| !is_spill);
        let opcodes = BTreeMap::from_iter(opcodes.rev().map(|&(opcode, span, _)| (span, opcode)));
        let mut fusions = trace.fusions.clone();
        fusions.retain(|fusion| self.places.is_arithmetic(fusion.part));
        fusions.sort();
        fusions.dedup_by_key(|fusion| (fusion.into, fusion.part));
        let describe = |group: &[Fusion]| {
            let spans = || group.iter().map(|fusion| fusion.part).chain([group[0].into]);
            Some(FusionReport {
                parts: spans().map(|span| self.places.mnemonic(span)).collect::<Option<_>>()?,
                ptx_lines: spans()
                    .filter_map(|span| Some(self.places.of(span)?.ptx_line))
                    .collect(),
                into: opcodes.get(&group[0].into)?.name(),
                changes_rounding: group.iter().any(|fusion| fusion.is_contraction),
            })
        };
        fusions.chunk_by(|one, next| one.into == next.into).filter_map(describe).collect()
    }

    /// What the assembler remarked on the kernel's code, such as the waits that it had to add.
    fn notes(&self, spans: &[Span]) -> Vec<Note> {
        let remarks = self.subject.assembled.warnings.iter();
        let remarks = remarks.filter(|remark| remark.severity == Severity::Info);
        let is_own = |span| {
            let owner = self.places.owner(span);
            owner.is_some() && spans.iter().any(|&other| self.places.owner(other) == owner)
        };
        (remarks.filter_map(|remark| Some((remark.span.filter(|&span| is_own(span))?, remark))))
            .map(|(span, remark)| Note {
                place: self.places.of(span),
                message: remark.message.clone(),
            })
            .collect()
    }
}
