//! Why a kernel has the registers, spills, occupancy and speed that it has.
//!
//! These types are the JSON report. docs/guide/reports.md describes every field.

mod advice;
mod html;
mod machine_code;
mod places;
mod registers;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use serde::Serialize;
use warpsmith_analysis::{
    AssumedLaunch, OccupancyReport,
    cycles::{Conditions, Estimate},
};
use warpsmith_cubin::{Cubin, Kernel};
use warpsmith_hints::choose_kernels;
use warpsmith_isa::{INSTRUCTION_SIZE, Opcode, Target};

use crate::{
    Assembled, KernelReport, Options, Severity, Span,
    pipeline::{Fusion, Snapshot, Trace},
    ptx::{self, Space},
};
use advice::RegisterLimit;
use places::{LoopPlace, Place, Places, SourceLine};
use registers::{Pressure, Spill};

pub use html::{index_page, is_index_page};

/// It grows when a field is removed or changes its meaning. New fields may come at any time.
pub const REPORT_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Explanation {
    pub version: u32,
    pub assembler: &'static str,
    pub input: String,
    pub architecture: String,
    pub kernels: Vec<KernelExplanation>,
    /// The file whose kernels are set beside these.
    pub beside: Option<String>,
    #[serde(skip)]
    pub modules: Vec<ModuleText>,
}

/// The PTX of some of the kernels. A cubin without line tables has an empty one.
#[derive(Default)]
pub struct ModuleText {
    pub ptx: String,
    /// Those of its instructions.
    pub places: BTreeSet<Place>,
}

#[derive(Serialize)]
pub struct KernelExplanation {
    pub name: String,
    pub demangled: String,
    /// Which of the input's modules it is in.
    pub module: usize,
    /// Whether only its finished code was seen, which does not say what its values are.
    pub is_from_cubin: bool,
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
    /// The index of the region in which most time goes.
    pub hot_region: Option<usize>,
    pub advice: Vec<advice::Advice>,
    pub code: Vec<CodeLine>,
    /// The same kernel from another assembler.
    pub beside: Option<Box<Self>>,
}

#[derive(Serialize)]
pub struct LocalVariable {
    pub name: String,
    pub bytes: u64,
    /// The lines that load or store the local memory of its function.
    pub used_at: BTreeSet<SourceLine>,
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

/// What is to be explained, and how.
#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    pub launch: AssumedLaunch,
    /// A name, or a part of those that are wanted.
    pub kernel: Option<&'a str>,
    /// Whether to assemble each kernel again under other limits, for advice on those.
    pub tries_limits: bool,
}

type Error = Box<dyn std::error::Error + Send + Sync>;

impl Explanation {
    pub fn new(subject: Subject, request: Request) -> Result<Self, Error> {
        let Options { architecture, ref later_starts, .. } = *subject.options;
        let mut module = ptx::check_joined(subject.ptx, later_starts, architecture)?;
        crate::pipeline::overrides::apply(subject.options, &mut module)
            .map_err(|error| error.message)?;
        let target = Target::of(architecture).ok_or("the architecture has no machine code")?;
        let places = Places::new(subject.ptx, &module);
        let text = ModuleText { ptx: subject.ptx.into(), places: places.all().collect() };
        let explainer = Explainer { subject, request, module: &module, target, places };
        let cubin = Cubin::read(&subject.assembled.cubin)?;
        let kernels = BTreeMap::from_iter(cubin.kernels.iter().map(|it| (it.name.as_str(), it)));
        let functions = BTreeMap::from_iter(module.functions.values().map(|it| (it.name, it)));
        let explain = |report: &&KernelReport| {
            let name = report.name.as_str();
            let found = kernels.get(name).zip(functions.get(name)).zip(report.traces.first());
            let ((kernel, function), trace) = found.ok_or("no trace of the kernel was kept")?;
            explainer.kernel(report, kernel, function, trace)
        };
        let mut reports = Vec::from_iter(&subject.assembled.report.kernels);
        if let Some(wanted) = request.kernel {
            let chosen = choose_kernels(wanted, reports.iter().map(|it| it.name.as_str()))?;
            reports.retain(|report| chosen.contains(&report.name.as_str()));
        }
        let kernels = reports.par_iter().map(explain).collect::<Result<_, _>>()?;
        Ok(Self::of_kernels(subject.name, architecture, kernels, vec![text]))
    }

    fn of_kernels(
        input: &str,
        architecture: crate::Architecture,
        kernels: Vec<KernelExplanation>,
        modules: Vec<ModuleText>,
    ) -> Self {
        Self {
            version: REPORT_VERSION,
            assembler: concat!("warpsmith ", env!("CARGO_PKG_VERSION")),
            input: input.into(),
            architecture: architecture.to_string(),
            kernels,
            beside: None,
            modules,
        }
    }
}

impl KernelExplanation {
    pub fn hot_region(&self) -> Option<&Region> {
        self.hot_region.map(|index| &self.regions[index])
    }
}

struct Explainer<'a> {
    subject: Subject<'a>,
    request: Request<'a>,
    module: &'a ptx::Module<'a>,
    target: &'a Target,
    places: Places<'a>,
}

impl Explainer<'_> {
    /// Adds to what the finished code shows all that only its assembly can.
    fn kernel(
        &self,
        report: &KernelReport,
        kernel: &Kernel,
        function: &ptx::Function,
        trace: &Trace,
    ) -> Result<KernelExplanation, Error> {
        let Self { target, places, .. } = self;
        let origins = Vec::from_iter(report.traces.iter().flat_map(|it| &it.code).copied());
        let spans = Vec::from_iter(origins.iter().map(|origin| origin.1));
        let register_limit = RegisterLimit::new(target, kernel, &function.directives);
        let room = register_limit.count.max(trace.raised_limit.unwrap_or(0))
            - target.limits.reserved_registers;
        let frames = || report.frames().map(|(_, frame)| frame);
        let mut explanation = KernelExplanation {
            is_from_cubin: false,
            register_limit,
            spill_store_bytes: frames().map(|frame| frame.spill_store_bytes).sum(),
            spill_load_bytes: frames().map(|frame| frame.spill_load_bytes).sum(),
            local_bytes: report.traces.iter().map(|trace| trace.local_bytes).sum(),
            local_variables: self.local_variables(report, &origins),
            pressure: Pressure::new(&trace.stages[&Snapshot::Scheduled], places, room),
            spills: report.traces.iter().flat_map(|it| Spill::all_of(it, places, room)).collect(),
            fusions: report.traces.iter().flat_map(|trace| self.fusions(trace)).collect(),
            notes: self.notes(&spans),
            ..KernelExplanation::of_code(kernel, target, &Default::default(), self.request.launch)?
        };
        explanation.code.truncate(origins.len());
        for (line, &(_, span, is_spill)) in explanation.code.iter_mut().zip(&origins) {
            (line.ptx_line, line.is_spill) = (places.of(span).map(|it| it.ptx_line), is_spill);
        }
        for Region { place, estimate } in &mut explanation.regions {
            let latch = spans.get((estimate.end / INSTRUCTION_SIZE) as usize);
            *place = latch.filter(|_| estimate.depth > 0).and_then(|&it| places.loop_around(it));
        }
        explanation.advice = advice::advise(self, &explanation, kernel, &function.directives);
        Ok(explanation)
    }

    /// The local variables of every function that has code in the kernel, if any is in memory.
    fn local_variables(
        &self,
        report: &KernelReport,
        origins: &[(Opcode, Span, bool)],
    ) -> Vec<LocalVariable> {
        if report.traces.iter().all(|trace| trace.local_bytes == 0) {
            return Vec::new();
        }
        let mut uses = BTreeMap::<_, BTreeSet<SourceLine>>::new();
        for &(opcode, span, is_spill) in origins {
            let Some(owner) = self.places.owner(span) else { continue };
            let is_use = matches!(opcode, Opcode::LDL | Opcode::STL) && !is_spill;
            let line = is_use.then(|| self.places.of(span)?.source).flatten();
            uses.entry(owner).or_default().extend(line);
        }
        let locals = self.module.variables.values().filter(|it| it.space == Space::Local);
        let describe = |variable: &ptx::Variable| {
            let used_at = uses.get(&variable.owner?)?.clone();
            Some(LocalVariable { name: variable.name.into(), bytes: variable.size, used_at })
        };
        locals.filter_map(describe).collect()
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
