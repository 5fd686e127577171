//! One function on its way through the pipeline: timing, printing and verifying each pass.

use std::fmt::{Display, Write};

use warpsmith_cubin::Unwinding;
use warpsmith_isa::{RegisterFile, Target};

use crate::{
    Diagnostic, Frame, Options, PassTimes, Severity, Span,
    codegen::{self, Code, regalloc::Allocation, select::Literals},
    ir::{self, Convention, Footprint, Function, Op},
    lower::Storage,
    pipeline::optional::Optional,
    ptx,
    report::Trace,
    research::Position,
};

pub struct Compilation<'a> {
    pub module: &'a ptx::Module<'a>,
    pub kernel: &'a ptx::Function<'a>,
    /// That of the kernel, or of the callee that is being compiled for it.
    pub name: &'a str,
    pub options: &'a Options,
    pub target: &'a Target,
    pub function: Function,
    pub storage: Storage,
    /// The registers that the kernel needs for its callees.
    pub least_registers: u32,
    /// Whether the function makes claims about convergence by now, which verification checks too.
    pub is_reconverged: bool,
    pub literals: &'a mut Literals,
    pub times: &'a mut PassTimes,
    pub listings: &'a mut String,
    pub warnings: &'a mut Vec<Diagnostic>,
    /// There is one only if a report is wanted.
    pub trace: Option<Trace>,
}

pub struct CompiledUnit {
    pub name: String,
    pub is_routine: bool,
    pub code: Code,
    pub footprint: Footprint,
    /// One more than its highest general register.
    pub registers: u32,
    pub frame: Frame,
    /// The most bytes that it takes from the stack, without its callees.
    pub stack_bytes: u32,
    pub unwinding: Option<Unwinding>,
    pub trace: Option<Trace>,
}

pub enum Failure {
    /// The file that ran out, and the limit on the declared count.
    OutOfRegisters(RegisterFile, u32),
    Errors(Vec<Diagnostic>),
}

impl From<Diagnostic> for Failure {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Errors(vec![diagnostic])
    }
}

impl Compilation<'_> {
    pub fn run<T>(
        &mut self,
        name: &'static str,
        pass: impl FnOnce(&mut Function) -> T,
    ) -> Result<T, Failure> {
        let outcome = self.times.time(name, || pass(&mut self.function));
        if self.options.prints_after(name) {
            _ = writeln!(self.listings, "// {} after {name}\n{}", self.name, self.function);
        }
        if let Some(trace) = &mut self.trace {
            trace.after_pass(name, &self.function);
        }
        if self.options.verify {
            ir::verify(&self.function).map_err(|fault| self.internal(name, fault))?;
            if self.is_reconverged {
                ir::verify_convergence(&self.function)
                    .map_err(|fault| self.internal(name, fault))?;
            }
        }
        Ok(outcome)
    }

    pub fn run_optional(&mut self, passes: &[Optional]) -> Result<(), Failure> {
        let options = self.options;
        passes.iter().filter(|&&pass| options.enables(pass)).try_for_each(|pass| {
            self.run(pass.name(), pass.lone_pass().expect("it needs nothing but the function"))
        })
    }

    pub fn run_added(&mut self, position: Position) -> Result<(), Failure> {
        let mut passes = self.options.added_passes.iter().filter(|pass| pass.position == position);
        passes.try_for_each(|pass| self.run(pass.name, pass.run))
    }

    /// The target has no machine instruction for what this PTX instruction became.
    pub fn unsupported(&self, span: Span) -> Failure {
        let bodies = self.module.functions.values().filter_map(|function| function.body.as_ref());
        let name = bodies.flat_map(|body| &body.statements).find_map(|statement| match statement {
            ptx::Statement::Instruction(found) if found.span == span => Some(found.to_string()),
            _ => None,
        });
        let (name, architecture) = (name.unwrap_or_default(), self.options.architecture);
        Diagnostic::error(span, format!("Instruction '{name}' is not supported on {architecture}"))
            .into()
    }

    pub fn internal(&self, pass: &str, fault: impl Display) -> Failure {
        internal_error(self.kernel, pass, format_args!("{fault}{}", self.listings)).into()
    }

    pub fn describe(
        &mut self,
        code: Code,
        allocation: &Allocation,
        frame: &codegen::Frame,
        mut footprint: Footprint,
    ) -> CompiledUnit {
        let function = &self.function;
        let bytes = |op| {
            let count = function.layout().filter(|&(_, inst)| function[inst].op == op).count();
            4 * count as u32 + frame.saved_bytes()
        };
        // The standard convention takes a certain number of registers for granted.
        let limits = &self.target.limits;
        let is_standard = function
            .footprints()
            .chain([&footprint])
            .any(|one| one.convention == Convention::Standard);
        let least = if is_standard { limits.min_registers - limits.reserved_registers } else { 0 };
        footprint.uses_stack |= frame.size() > 0 || self.storage.allocates;
        CompiledUnit {
            name: self.name.into(),
            is_routine: false,
            trace: self
                .trace
                .take()
                .map(|it| it.finish(self.name, allocation, &code, &self.storage)),
            code,
            footprint,
            registers: allocation.register_count.max(least),
            frame: Frame {
                bytes: frame.size(),
                spill_store_bytes: bytes(Op::Spill),
                spill_load_bytes: bytes(Op::Reload),
            },
            stack_bytes: frame.extent(),
            unwinding: frame.unwinding(&function.calls),
        }
    }
}

/// A fault of the assembler's own.
pub fn internal_error(kernel: &ptx::Function, pass: &str, fault: impl Display) -> Diagnostic {
    let message = format!("Internal error in pass '{pass}' of kernel '{}': {fault}", kernel.name);
    Diagnostic::new(Severity::Fatal, None, message)
}
