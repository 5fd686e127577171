//! One kernel on its way through the pipeline: timing, printing and verifying each pass.

use std::fmt::{Display, Write};

use crate::{
    Diagnostic, Frame, FunctionReport, KernelReport, OptimizationLevel, Options, PassTimes,
    Severity,
    codegen::{self, RegisterPolicy, regalloc::Allocation},
    container,
    ir::{self, Function, Op},
    lower::Storage,
    pipeline::OptionalPass,
    ptx,
    sass::RegisterFile,
    target::Target,
};

pub struct Compilation<'a> {
    pub module: &'a ptx::Module<'a>,
    pub kernel: &'a ptx::Function<'a>,
    pub options: &'a Options,
    pub target: &'a Target,
    pub function: Function,
    pub storage: Storage,
    pub times: PassTimes,
    pub listings: String,
    pub warnings: Vec<Diagnostic>,
}

pub struct CompiledKernel {
    pub kernel: container::Kernel,
    pub report: KernelReport,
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
    pub fn is_enabled(&self, pass: &str, least: OptimizationLevel) -> bool {
        self.options.level >= least && !self.options.disables(pass)
    }

    pub fn run<T>(
        &mut self,
        name: &'static str,
        pass: impl FnOnce(&mut Function) -> T,
    ) -> Result<T, Failure> {
        let outcome = self.times.time(name, || pass(&mut self.function));
        if self.options.prints_after(name) {
            _ = writeln!(self.listings, "// {} after {name}\n{}", self.kernel.name, self.function);
        }
        if self.options.verify {
            ir::verify(&self.function).map_err(|fault| self.internal(name, fault))?;
        }
        Ok(outcome)
    }

    pub fn run_optional(&mut self, passes: &[OptionalPass]) -> Result<(), Failure> {
        for &(name, least, pass) in passes {
            if self.is_enabled(name, least) {
                self.run(name, pass)?;
            }
        }
        Ok(())
    }

    /// A fault of the assembler's own.
    pub fn internal(&self, pass: &str, fault: impl Display) -> Failure {
        let message =
            format!("Internal error in pass '{pass}' of kernel '{}': {fault}", self.kernel.name);
        Diagnostic::new(Severity::Fatal, None, message + &self.listings).into()
    }

    /// Everything about the kernel but its code.
    pub fn describe(&self, allocation: &Allocation, policy: &RegisterPolicy) -> CompiledKernel {
        let (storage, directives, name) =
            (&self.storage, &self.kernel.directives, self.kernel.name);
        let register_count =
            allocation.register_count.max(2) + self.target.limits.reserved_registers;
        let frame_size = codegen::frame_size(storage, allocation);
        let stack_size = frame_size + codegen::realignment(storage);
        let bytes = |op| {
            4 * self.function.layout().filter(|&(_, inst)| self.function[inst].op == op).count()
                as u32
        };
        let callee = |&id| FunctionReport {
            name: self.module.functions[id].name.into(),
            frame: Frame::default(),
        };
        let report = KernelReport {
            name: name.into(),
            registers: register_count,
            barriers: storage.barrier_count.into(),
            frame: Frame {
                bytes: frame_size,
                spill_store_bytes: bytes(Op::Spill),
                spill_load_bytes: bytes(Op::Reload),
            },
            cumulative_stack_bytes: stack_size,
            shared_bytes: storage.shared_size.unwrap_or(0),
            compile_time: Default::default(),
            functions: storage.callees.iter().map(callee).collect(),
        };
        let kernel = container::Kernel {
            name: name.into(),
            linkage: match self.kernel.linkage {
                ptx::Linkage::Weak => container::Linkage::Weak,
                ptx::Linkage::Internal => container::Linkage::Local,
                _ => container::Linkage::Visible,
            },
            register_count,
            register_limit: Some(policy.limit)
                .filter(|&limit| limit < self.target.limits.max_registers),
            frame_size: stack_size,
            stack_size,
            shared_size: storage.shared_size,
            shared_alignment: storage.shared_alignment,
            barrier_count: storage.barrier_count,
            parameters: storage.parameters.clone(),
            max_threads: directives.max_threads,
            required_threads: directives.required_threads,
            cluster_shape: directives.required_cluster,
            is_explicit_cluster: directives.explicit_cluster
                || directives.required_cluster.is_some(),
            max_cluster_rank: directives.max_cluster_rank,
            ..container::Kernel::default()
        };
        CompiledKernel { kernel, report }
    }
}
