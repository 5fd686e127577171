//! Every pass, in order.

use crate::{
    DebugLevel,
    OptimizationLevel::*,
    codegen::{self, Pace, RegisterPolicy, regalloc, select, warpgroup},
    compilation::{Compilation, CompiledUnit, Failure},
    ir::{Footprint, Function, cfg},
    opt,
    research::Position,
    target::Generation,
};

/// A pass that can be left out: its name, the least level that runs it, and what it does.
pub type OptionalPass = (&'static str, crate::OptimizationLevel, fn(&mut Function));

const SIMPLIFY: OptionalPass = ("simplify", O1, opt::simplify);
const DEAD_CODE: OptionalPass = ("dead-code", O1, opt::remove_dead_code);
const BRANCHES: OptionalPass = ("branches", O1, opt::simplify_branches);
const CONTRACT: OptionalPass = ("contract", O1, opt::contract);
const IF_CONVERSION: OptionalPass = ("if-conversion", O2, opt::convert_ifs);
const INVARIANTS: OptionalPass = ("invariants", O2, opt::hoist_invariants);
const UNROLL: OptionalPass = ("unroll", O3, opt::unroll_loops);
const RARE_PATHS: OptionalPass = ("rare-paths", O2, opt::merge_rare_paths);
const REDUNDANT_LOADS: OptionalPass = ("redundant-loads", O2, opt::remove_redundant_loads);
const WARP_ATOMICS: OptionalPass = ("warp-atomics", O2, opt::combine_atomics);
const PRODUCTS: OptionalPass = ("products", O1, select::share_products);
const TRIM: OptionalPass = ("trim", O1, select::trim_results);
const GUARDS: OptionalPass = ("guards", O1, select::fuse_guards);
const UNIFORM: OptionalPass = ("uniform", O2, select::use_uniform_datapath);
const FRAGMENTS: OptionalPass = ("fragments", O2, select::share_fragments);
const SHIFTS: OptionalPass = ("shifts", O2, warpgroup::shift_addresses);
const PIPES: OptionalPass = ("pipes", O1, select::balance_pipes);

const OPTIONAL_PASSES: &[OptionalPass] = &[
    SIMPLIFY,
    DEAD_CODE,
    BRANCHES,
    CONTRACT,
    IF_CONVERSION,
    UNROLL,
    RARE_PATHS,
    INVARIANTS,
    REDUNDANT_LOADS,
    WARP_ATOMICS,
    PRODUCTS,
    TRIM,
    GUARDS,
    FRAGMENTS,
    UNIFORM,
    SHIFTS,
    PIPES,
];

/// The passes that need nothing but the function, by name.
pub fn lone_passes() -> impl Iterator<Item = (&'static str, fn(&mut Function))> {
    let needed: [(_, fn(&mut Function)); _] = [
        ("divisions", select::expand_divisions),
        ("split", select::split_wide_values),
        ("select", |function| select::select_instructions(function, true, Generation::Sm90)),
        ("reconverge", codegen::reconverge),
    ];
    OPTIONAL_PASSES.iter().map(|&(name, _, pass)| (name, pass)).chain(needed)
}

/// The names that [`crate::Options::disabled_passes`] takes.
pub fn optional_passes() -> impl Iterator<Item = &'static str> {
    OPTIONAL_PASSES.iter().map(|pass| pass.0).chain([
        "devirtualize",
        "inline",
        "address-spaces",
        "local-arrays",
        "vectors",
        "fusion",
        "literals",
        "schedule",
        "repeat-comparisons",
        "reschedule",
        "overlap",
    ])
}

/// The registers that a second schedule gives up.
const FRUGAL_SLACK: u32 = 8;

/// What scheduling and allocation came to.
struct Placement {
    allocation: regalloc::Allocation,
    /// The slots, and the registers beyond the budget.
    excess: (u32, u32),
    /// Whether the predicates did not all fit.
    is_crowded: bool,
}

impl Compilation<'_> {
    pub fn compile(&mut self) -> Result<CompiledUnit, Failure> {
        self.optimize()?;
        self.select()?;
        self.generate()
    }

    fn optimize(&mut self) -> Result<(), Failure> {
        self.function.wanted_copies = self.options.unroll;
        self.function.awaits_contraction =
            self.options.fuse_multiply_add && self.is_enabled(CONTRACT.0, CONTRACT.1);
        self.run_optional(&[SIMPLIFY, DEAD_CODE, BRANCHES])?;
        self.simplify_memory()?;
        self.run("divisions", select::expand_divisions)?;
        if self.options.fuse_multiply_add {
            self.run_optional(&[CONTRACT])?;
        }
        if self.function.order.len() > 1 {
            self.run_optional(&[IF_CONVERSION, BRANCHES, UNROLL, SIMPLIFY, BRANCHES])?;
        }
        self.run_added(Position::Optimized)?;
        self.run_optional(&[DEAD_CODE])?;
        // Unrolling makes indices constant.
        if self.storage.local_size > 0 {
            self.simplify_memory()?;
        }
        self.run_optional(&[REDUNDANT_LOADS])?;
        if self.is_enabled("vectors", O2) {
            let given = self.storage.alignments();
            self.run("vectors", |function| opt::vectorize_accesses(function, &given))?;
        }
        // Combining takes `REDUX`.
        if self.target.generation > Generation::Sm75 {
            self.run_optional(&[WARP_ATOMICS])?;
        }
        self.run_optional(&[RARE_PATHS])
    }

    /// Accesses that turn out to be local may go to registers, and pointers with them.
    fn simplify_memory(&mut self) -> Result<(), Failure> {
        loop {
            if self.is_enabled("address-spaces", O1)
                && self.run("address-spaces", opt::infer_address_spaces)?
            {
                self.run_optional(&[SIMPLIFY, BRANCHES, DEAD_CODE])?;
            }
            let size = self.storage.local_size;
            if size == 0
                || !self.is_enabled("local-arrays", O1)
                || !self
                    .run("local-arrays", |function| opt::promote_local_arrays(function, size))?
            {
                return Ok(());
            }
            (self.storage.local_size, self.storage.local_alignment) = (0, 1);
            self.run_optional(&[SIMPLIFY, BRANCHES, DEAD_CODE])?;
        }
    }

    fn select(&mut self) -> Result<(), Failure> {
        let target = self.target;
        let block_shape = self.kernel.directives.required_threads;
        self.run("lone-lanes", |function| codegen::find_lone_lanes(function, block_shape))?;
        self.run("split", select::split_wide_values)?;
        self.run_optional(&[SIMPLIFY, DEAD_CODE, INVARIANTS, PRODUCTS])?;
        let fuses = self.is_enabled("fusion", O1);
        self.run("select", |function| {
            select::select_instructions(function, fuses, target.generation)
        })?;
        self.run_added(Position::Selected)?;
        self.run_optional(&[DEAD_CODE, TRIM])?;
        self.run("textures", |function| codegen::finish_textures(function, target))?;
        if !target.is_hopper() {
            self.run("older", |function| select::use_older_instructions(function, target))?;
            self.run_optional(&[DEAD_CODE])?;
        }
        self.run_optional(&[GUARDS, FRAGMENTS])?;
        let has_products = warpgroup::has_products(&self.function);
        if has_products {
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
        self.run("reconverge", codegen::reconverge)?;
        self.storage.barrier_count =
            self.storage.barrier_count.max(codegen::barriers_named(&self.function));
        if self.run("collectives", |function| codegen::synchronize_collectives(function, target))? {
            self.run_optional(&[DEAD_CODE])?;
        }
        self.run("serialize", |function| codegen::serialize(function, target))?;
        // A function that the linker places has no bank of its own.
        if self.is_enabled("literals", O1) && !self.options.is_relocatable {
            self.times
                .time("literals", || select::pool_literals(&mut self.function, self.literals));
        }
        self.run_optional(&[UNIFORM])?;
        if has_products {
            self.run_optional(&[SHIFTS])?;
        }
        if self.storage.highest_register_limit.is_some() {
            self.run("regions", codegen::divide_into_regions)?;
        }
        if !self.function.is_kernel() {
            let offset = self.target.bank0.global_descriptor;
            self.run("descriptor", |function| codegen::name_descriptor(function, offset))?;
        }
        self.run("legalize", select::legalize_operands)??;
        self.run_optional(&[PIPES])
    }

    fn place(&mut self, policy: &RegisterPolicy) -> Result<Placement, Failure> {
        codegen::withhold_registers(&mut self.function, policy);
        let budget = match self.is_enabled("schedule", O1) {
            true => self.run("schedule", |function| codegen::schedule(function, policy))?,
            false => policy.usable(),
        };
        self.run("conventions", codegen::apply_conventions)?;
        self.run("split-edges", cfg::split_critical_edges)?;
        codegen::withhold_registers(&mut self.function, policy);
        let repeats = self.is_enabled("repeat-comparisons", O1);
        let is_crowded = self
            .run("predicates", |function| regalloc::allocate_predicates(function, repeats))?
            .map_err(|error| self.internal("predicates", error))?;
        let has_frame = self.storage.has_frame();
        let allocation = self
            .run("allocate", |function| regalloc::allocate(function, policy, budget, has_frame))?;
        let allocation =
            allocation.map_err(|shortage| Failure::OutOfRegisters(shortage.0, policy.limit))?;

        let excess = allocation.register_count.saturating_sub(budget + u32::from(has_frame));
        Ok(Placement { excess: (allocation.slot_count, excess), allocation, is_crowded })
    }

    /// The runs of matrix products can leave so many holes that a schedule does not fit after all.
    /// Then a more frugal one is tried.
    fn place_within_budget(&mut self, policy: &mut RegisterPolicy) -> Result<Placement, Failure> {
        let may_retry =
            self.is_enabled("schedule", O1) && codegen::uses_tensor_cores(&self.function);
        let unscheduled = may_retry.then(|| self.function.clone());
        let first = self.place(policy);
        let Some(unscheduled) =
            unscheduled.filter(|_| !first.as_ref().is_ok_and(|it| it.excess == (0, 0)))
        else {
            return first;
        };
        let placed = std::mem::replace(&mut self.function, unscheduled);
        policy.slack = FRUGAL_SLACK;
        match (first, self.place(policy)) {
            (Ok(first), second)
                if !second.as_ref().is_ok_and(|second| second.excess < first.excess) =>
            {
                self.function = placed;
                Ok(first)
            }
            (_, second) => second,
        }
    }

    fn generate(&mut self) -> Result<CompiledUnit, Failure> {
        let mut policy =
            RegisterPolicy::new(self.target, self.options, &self.kernel.directives, &self.storage);
        let wanted = self.options.register_budget.unwrap_or(0).min(policy.limit);
        policy.least =
            self.least_registers.max(wanted.saturating_sub(self.target.limits.reserved_registers));
        let Placement { allocation, is_crowded, .. } = self.place_within_budget(&mut policy)?;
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
        if self.is_enabled("reschedule", O1) {
            self.times.time("reschedule", || codegen::pair_zeros(&mut code));
            self.times.time("reschedule", || codegen::schedule_code(&mut code, is_crowded));
        }
        if warpgroup::has_products(&self.function) {
            let repairs = self.times.time("protect", || warpgroup::protect_registers(&mut code));
            self.warnings.extend(warpgroup::describe_repairs(repairs, self.module));
        }
        if self.target.is_hopper() {
            codegen::pad_copies(&mut code);
        } else {
            let retarget = || codegen::retarget(&mut code, self.target, self.function.is_kernel());
            self.times.time("retarget", retarget).map_err(|span| self.unsupported(span))?;
        }
        let pace = if self.is_enabled("overlap", O1) { Pace::Overlapped } else { Pace::Serialized };
        self.times.time("control", || codegen::add_control_words(&mut code, pace));
        Ok(self.describe(code, &allocation, &frame, footprint))
    }
}
