//! Every pass, in order.

use warpsmith_isa::Generation;

use crate::{
    DebugLevel,
    codegen::{self, Pace, RegisterPolicy, regalloc, select, warpgroup},
    ir::{self, Footprint},
    opt,
    pipeline::{
        compilation::{Compilation, CompiledUnit, Failure},
        optional::Optional::*,
        placement::Placement,
    },
    research::Position,
};

impl Compilation<'_> {
    pub fn compile(&mut self) -> Result<CompiledUnit, Failure> {
        self.optimize()?;
        self.select()?;
        self.generate()
    }

    fn optimize(&mut self) -> Result<(), Failure> {
        self.function.wanted_copies = self.options.unroll;
        self.function.awaits_contraction =
            self.options.fuse_multiply_add && self.options.enables(Contract);
        self.run_optional(&[Simplify, DeadCode, Branches])?;
        self.simplify_memory()?;
        self.run("divisions", select::expand_divisions)?;
        if self.options.fuse_multiply_add {
            self.run_optional(&[Contract])?;
        }
        if self.function.order.len() > 1 {
            self.run_optional(&[IfConversion, Branches, Unroll, Simplify, Branches])?;
        }
        self.run_added(Position::Optimized)?;
        self.run_optional(&[DeadCode])?;
        // Unrolling makes indices constant.
        if self.storage.local_size > 0 {
            self.simplify_memory()?;
        }
        self.run_optional(&[RedundantLoads])?;
        if self.options.enables(Vectors) {
            let given = self.storage.alignments();
            self.run(Vectors.name(), |function| opt::vectorize_accesses(function, &given))?;
        }
        // Combining takes `REDUX`.
        if self.target.generation > Generation::Sm75 {
            self.run_optional(&[WarpAtomics])?;
        }
        self.run_optional(&[RarePaths])
    }

    /// Accesses that turn out to be local may go to registers, and pointers with them.
    fn simplify_memory(&mut self) -> Result<(), Failure> {
        loop {
            if self.options.enables(AddressSpaces)
                && self.run(AddressSpaces.name(), opt::infer_address_spaces)?
            {
                self.run_optional(&[Simplify, Branches, DeadCode])?;
            }
            let size = self.storage.local_size;
            if size == 0
                || !self.options.enables(LocalArrays)
                || !self
                    .run(LocalArrays.name(), |function| opt::promote_local_arrays(function, size))?
            {
                return Ok(());
            }
            (self.storage.local_size, self.storage.local_alignment) = (0, 1);
            self.run_optional(&[Simplify, Branches, DeadCode])?;
        }
    }

    fn select(&mut self) -> Result<(), Failure> {
        let target = self.target;
        let block_shape = self.kernel.directives.required_threads;
        self.run("lone-lanes", |function| codegen::find_lone_lanes(function, block_shape))?;
        self.run("compact", ir::compact)?;
        self.run("split", select::split_wide_values)?;
        self.run_optional(&[Simplify, DeadCode, Invariants, Products])?;
        let fuses = self.options.enables(Fusion);
        self.run("select", |function| {
            select::select_instructions(function, fuses, target.generation)
        })?;
        self.run_added(Position::Selected)?;
        self.run_optional(&[DeadCode, Trim])?;
        self.run("compact", ir::compact)?;
        self.run("define", select::define_operands)?;
        self.run("textures", |function| codegen::finish_textures(function, target))?;
        if self.options.is_tools_patch {
            let offset = target.bank0.global_descriptor;
            self.run("descriptor", |function| codegen::drop_descriptor(function, offset))?;
        }
        if !target.is_hopper() {
            self.run("older", |function| select::use_older_instructions(function, target))?;
            self.run_optional(&[DeadCode])?;
        }
        self.run_optional(&[Guards, Fragments])?;
        let has_products = warpgroup::has_products(&self.function);
        if has_products {
            if !self.options.enables(Flights) {
                let repairs = self.run(Flights.name(), warpgroup::wait_after_each_product)?;
                self.warnings.extend(warpgroup::describe_repairs(repairs, self.module));
            }
            let limit = RegisterPolicy::new(
                self.target,
                self.options,
                &self.kernel.directives,
                &self.storage,
            )
            .usable();
            let repairs = self.run("pin", |function| warpgroup::pin_registers(function, limit))?;
            self.warnings.extend(warpgroup::describe_repairs(repairs, self.module));
        }
        self.is_reconverged = true;
        self.run("reconverge", codegen::reconverge)?;
        if self.options.verify {
            ir::claim_uniform_values(&mut self.function);
        }
        self.storage.barrier_count =
            self.storage.barrier_count.max(codegen::barriers_named(&self.function));
        if self.run("collectives", |function| codegen::synchronize_collectives(function, target))? {
            self.run_optional(&[DeadCode])?;
        }
        self.run("serialize", |function| codegen::serialize(function, target))?;
        // A function that the linker places has no bank of its own.
        if self.options.enables(Literals) && !self.options.is_relocatable {
            self.times
                .time(Literals.name(), || select::pool_literals(&mut self.function, self.literals));
        }
        self.run_optional(&[Uniform])?;
        if has_products {
            self.run_optional(&[Shifts])?;
        }
        if self.storage.highest_register_limit.is_some() {
            self.run("regions", codegen::divide_into_regions)?;
        }
        if !self.function.is_kernel() {
            let offset = self.target.bank0.global_descriptor;
            self.run("descriptor", |function| codegen::name_descriptor(function, offset))?;
        }
        self.run("legalize", select::legalize_operands)??;
        self.run_optional(&[Pipes])
    }

    fn generate(&mut self) -> Result<CompiledUnit, Failure> {
        let mut policy =
            RegisterPolicy::new(self.target, self.options, &self.kernel.directives, &self.storage);
        let wanted = self.options.register_budget.unwrap_or(0).min(policy.limit);
        policy.least =
            self.least_registers.max(wanted.saturating_sub(self.target.limits.reserved_registers));
        let Placement { allocation, is_crowded, .. } = self.place(&mut policy)?;
        if self.options.verify {
            regalloc::check(&self.function, &allocation)
                .map_err(|fault| self.internal("allocate", fault))?;
        }
        let footprint = Footprint::of(&self.function, &allocation);
        let (calls, is_described) =
            (&self.function.calls, self.options.debug == DebugLevel::Frames);
        let frame =
            codegen::Frame::new(&self.storage, &allocation, &footprint, calls, is_described);
        let mut code = self
            .times
            .time("emit", || codegen::emit(&self.function, &allocation, &frame, self.target));
        if self.options.enables(Reschedule) {
            self.times.time(Reschedule.name(), || codegen::pair_zeros(&mut code));
            self.times.time(Reschedule.name(), || codegen::schedule_code(&mut code, is_crowded));
        }
        if warpgroup::has_products(&self.function) {
            let repairs = self.times.time("protect", || warpgroup::protect_registers(&mut code));
            self.warnings.extend(warpgroup::describe_repairs(repairs, self.module));
        }
        codegen::pad_copies(&mut code, self.target);
        if !self.target.is_hopper() {
            let retarget = || codegen::retarget(&mut code, self.target, self.function.is_kernel());
            self.times.time("retarget", retarget).map_err(|span| self.unsupported(span))?;
        }
        let pace = if self.options.enables(Overlap) { Pace::Overlapped } else { Pace::Serialized };
        self.times.time("control", || codegen::add_control_words(&mut code, pace));
        Ok(self.describe(code, &allocation, &frame, footprint))
    }
}
