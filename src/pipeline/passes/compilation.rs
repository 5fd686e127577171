//! One function on its way through the pipeline: running, timing, printing and verifying each pass.

use std::fmt::{self, Display, Write};

use warpsmith_isa::RegisterFile;

use super::{Context, Pass, Position, added, table::Body};
use crate::{
    Diagnostic, PassTimes, Severity, Span,
    codegen::{Code, regalloc, select},
    ir::{self, Function},
    pipeline::Trace,
};

pub struct Compilation<'a> {
    /// That of the kernel, or of the callee that is being compiled for it.
    pub name: &'a str,
    pub function: Function,
    /// Once there is machine code, passes work on that.
    pub code: Option<Code>,
    pub context: Context<'a>,
    pub log: &'a mut Log,
    /// There is one only if a report is wanted.
    pub trace: Option<Trace>,
}

/// What is kept of the passes that ran.
#[derive(Default)]
pub struct Log {
    pub times: PassTimes,
    pub listings: String,
}

/// Why a function was not compiled.
pub enum Failure {
    /// The file that ran out, and the limit on the declared count.
    OutOfRegisters(RegisterFile, u32),
    /// The target has no machine instructions for what these PTX instructions became.
    Unsupported(Vec<Span>),
    /// A fault of the assembler's own.
    Internal {
        pass: &'static str,
        fault: String,
    },
    Errors(Vec<Diagnostic>),
}

impl Failure {
    pub fn internal(pass: &'static str, fault: impl Display) -> Self {
        Self::Internal { pass, fault: fault.to_string() }
    }
}

impl From<Diagnostic> for Failure {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Errors(vec![diagnostic])
    }
}

impl Compilation<'_> {
    /// Runs those of the passes that are enabled.
    pub fn run(&mut self, passes: &[Pass]) -> Result<(), Failure> {
        passes.iter().try_for_each(|&pass| self.changes(pass).map(drop))
    }

    /// Runs the pass if it is enabled, and says whether it may have changed the function.
    pub fn changes(&mut self, pass: Pass) -> Result<bool, Failure> {
        self.run_added(Position::Before(pass.name()))?;
        let has_changed = self.context.enables(pass) && self.apply(pass)?;
        self.run_added(Position::After(pass.name())).map(|()| has_changed)
    }

    /// The same, whether it is enabled or not.
    pub fn apply(&mut self, pass: Pass) -> Result<bool, Failure> {
        let Self { function, code, context, .. } = self;
        let has_changed = self.log.times.time(pass.name(), || {
            match pass.row().body {
                Body::Lowered | Body::PartOf(_) => {}
                Body::Plain(run) => run(function),
                Body::Ir(run) => run(function, context),
                Body::Reporting(run) => return Ok(run(function, context)),
                Body::Fallible(run) => run(function, context)?,
                Body::Emitting(run) => *code = Some(run(function, context)),
                Body::Machine(run) => {
                    run(code.as_mut().expect("the code has been emitted"), context)?
                }
            }
            Ok::<_, Failure>(true)
        })?;
        self.review(pass.name(), Some(pass)).map(|()| has_changed)
    }

    pub fn run_added(&mut self, position: Position) -> Result<(), Failure> {
        for pass in self.context.options.added_passes.iter().filter(|it| it.position == position) {
            let outcome = self.log.times.time(pass.name, || match &pass.body {
                added::Body::Ir(run) => run(&mut self.function, self.name),
                added::Body::Machine(run) => {
                    run(self.code.as_mut().expect("positions are checked"), self.name)
                }
            });
            outcome.map_err(|it| {
                Diagnostic::new(Severity::Fatal, None, format!("Pass '{}': {it}", pass.name))
            })?;
            self.review(pass.name, None)?;
        }
        Ok(())
    }

    /// Prints, traces and verifies what a pass has left, as far as the options ask.
    fn review(&mut self, name: &'static str, pass: Option<Pass>) -> Result<(), Failure> {
        if self.context.options.prints_after(name) {
            let listing = self.listing().to_string();
            _ = writeln!(self.log.listings, "// {} after {name}\n{listing}", self.name);
        }
        if let Some(trace) = self.trace.as_mut().filter(|_| self.code.is_none()) {
            trace.after_pass(pass, &self.function);
        }
        match self.context.options.verify {
            true => self.verify().map_err(|fault| Failure::internal(name, fault)),
            false => Ok(()),
        }
    }

    /// The text of the machine code, or else of the function with any registers that it was given.
    pub fn listing(&self) -> impl Display {
        fmt::from_fn(|out| match (&self.code, &self.context.allocation) {
            (Some(code), _) => code.fmt(out),
            (None, Some(allocation)) => {
                let mut function = self.function.clone();
                allocation.write_into(&mut function);
                function.fmt(out)
            }
            (None, None) => self.function.fmt(out),
        })
    }

    /// Checks all that the passes so far have made true.
    fn verify(&self) -> Result<(), String> {
        let (function, context) = (&self.function, &self.context);
        if let Some(code) = &self.code {
            return code.verify(context.target.generation);
        }
        ir::verify(function)?;
        if context.is_reconverged {
            ir::verify_convergence(function)?;
        }
        if context.is_legalized {
            select::verify_operands(function, context.target.generation)?;
        }
        context.allocation.as_ref().map_or(Ok(()), |it| regalloc::check(function, it))
    }
}
