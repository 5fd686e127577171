//! The call graph, and the `inline` pass, which decides from it what is inlined in each kernel.
//!
//! A function is inlined if it is small or its copies add little, and never if it closes a cycle.
//! That needs only the checked module. It leaves the functions that are still called, each with its
//! convention, and lowering expands the others where they are called.

use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use warpsmith_graph::post_order;

use super::asynchronous::RemoteCopy;
use crate::{
    ir::Convention,
    ptx::{self, FunctionId, Linkage, Opcode, Operand, Space, Statement, Symbol, VariableId},
};

/// A function of no more statements than this, with what is inlined in it, is always inlined.
const SMALL: usize = 32;
/// The most statements that the further copies of a larger function may add to a kernel.
const MAX_GROWTH: usize = 400;

/// What the functions of a module do with each other.
#[derive(Default)]
pub struct CallGraph {
    pub summaries: SecondaryMap<FunctionId, Summary>,
    /// The functions whose addresses are taken. A pointer numbers them from one.
    pub pointed_to: Vec<FunctionId>,
    numbers: FxHashMap<FunctionId, usize>,
    /// The kernels of the module whose addresses are taken.
    pub named_kernels: BTreeSet<FunctionId>,
    /// The functions of the driver that `tex.grad` needs.
    pub gradient_functions: BTreeSet<String>,
    pub remote_copies: BTreeSet<RemoteCopy>,
    /// Whether there is a barrier of the cluster.
    joins_cluster: bool,
    /// The parameters of functions that live in local memory, as their addresses are taken.
    pub addressed: FxHashSet<VariableId>,
    /// Whether there is a `mapa`, after which a word can hold the distance to another block's
    /// memory.
    pub maps_addresses: bool,
    /// In a relocatable module, the functions that get sections of their own, and whether calls go
    /// there. If not, each caller has a copy.
    separate: Option<FxHashMap<FunctionId, bool>>,
}

#[derive(Clone, Default)]
pub struct Summary {
    /// One for each direct call.
    pub callees: Vec<FunctionId>,
    pub calls_pointers: bool,
    /// Whether it moves the top of the stack.
    pub allocates: bool,
}

/// The functions that one kernel calls for real. All others are inlined.
#[derive(Default)]
pub struct Outlined(pub FxHashMap<FunctionId, Convention>);

impl CallGraph {
    pub fn new(module: &ptx::Module) -> Self {
        let mut graph = Self::default();
        let initializers = module.variables.values().filter_map(|one| one.initializer.as_ref());
        for fixup in initializers.flat_map(|initializer| &initializer.fixups) {
            if let Symbol::Function(id) = fixup.symbol {
                graph.point_to(module, id);
            }
        }
        for (id, function) in &module.functions {
            for statement in function.body.iter().flat_map(|body| &body.statements) {
                if let Statement::Instruction(instruction) = statement {
                    graph.add(module, id, instruction);
                }
            }
        }
        graph
    }

    /// Gives sections of their own to the functions that need them for linking, or to all.
    pub fn separate(&mut self, module: &ptx::Module, takes_all: bool) {
        let mut separate = FxHashMap::default();
        let mut finished = FxHashSet::default();
        let aliased = FxHashSet::from_iter(
            module.functions.values().filter_map(ptx::Function::exported_alias_of),
        );
        for id in post_order(module.functions.keys(), |id| self.callees(id)) {
            // One function of each cycle is enough to break it.
            let recursive = self.callees(id).filter(|callee| !finished.contains(callee));
            separate.extend(recursive.map(|callee| (callee, true)));
            finished.insert(id);
            let ptx::Function { body: Some(body), is_kernel: false, linkage, .. } =
                &module.functions[id]
            else {
                continue;
            };
            if takes_all {
                separate.insert(id, true);
            } else if *linkage != Linkage::Internal
                || self.number(id).is_some()
                || aliased.contains(&id)
            {
                // The linker may prefer another module's definition to a weak one.
                let is_called = *linkage == Linkage::Weak
                    || body.statements.len() > SMALL
                    || self.callees(id).next().is_some();
                separate.entry(id).or_insert(is_called);
            }
        }
        self.separate = Some(separate);
    }

    pub fn callees(&self, id: FunctionId) -> impl Iterator<Item = FunctionId> {
        self.summaries[id].callees.iter().copied()
    }

    /// Whether a function that is not a kernel has a section of its own.
    pub fn is_separate(&self, id: FunctionId) -> bool {
        self.separate.as_ref().is_some_and(|separate| separate.contains_key(&id))
    }

    /// Whether a block can know where another's shared memory is, or that it is ready for a copy.
    pub fn may_meet_other_blocks(&self) -> bool {
        let is_linked = self.separate.is_some();
        let multicasts = self.remote_copies.iter().any(|copy| copy.multicasts());
        self.maps_addresses || self.joins_cluster || is_linked || multicasts
    }

    fn add(&mut self, module: &ptx::Module, id: FunctionId, instruction: &ptx::Instruction) {
        match (instruction.opcode, &instruction.operands[..]) {
            (Opcode::Call, &[_, Operand::Function(callee), ..]) => {
                self.summaries[id].callees.push(callee);
            }
            (Opcode::Call, _) => self.summaries[id].calls_pointers = true,
            (Opcode::Tex, _) => {
                self.gradient_functions.extend(super::gradients::driver_function(instruction))
            }
            (Opcode::Mapa, _) => self.maps_addresses = true,
            (Opcode::Barrier, _) => self.joins_cluster |= instruction.has(ptx::Modifier::Cluster),
            (Opcode::Cp, _) => self.remote_copies.extend(RemoteCopy::of(instruction)),
            (Opcode::Alloca | Opcode::Stackrestore, _) => self.summaries[id].allocates = true,
            (_, operands) => {
                for operand in operands {
                    match *operand {
                        Operand::Function(pointee) => self.point_to(module, pointee),
                        Operand::Variable(variable, _)
                            if module.variables[variable].space == Space::Param
                                && !module.functions[id].is_kernel =>
                        {
                            self.addressed.insert(variable);
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    fn point_to(&mut self, module: &ptx::Module, id: FunctionId) {
        let function = &module.functions[id];
        if function.is_kernel && function.body.is_some() {
            self.named_kernels.insert(id);
        } else if function.body.is_some() {
            self.numbers.entry(id).or_insert_with(|| {
                self.pointed_to.push(id);
                self.pointed_to.len()
            });
        }
    }

    /// The number of a function whose address is taken, if the module defines it.
    pub fn number(&self, id: FunctionId) -> Option<usize> {
        self.numbers.get(&id).copied()
    }

    /// Decides what is inlined in `kernel`. Each function adds a bounded number of statements for
    /// itself and for each call to it, so the kernel's size stays linear in the module's.
    pub fn outline(&self, module: &ptx::Module, kernel: FunctionId, inlines: bool) -> Outlined {
        let is_distant =
            |id: &FunctionId| self.separate.as_ref().is_some_and(|all| all.get(id) == Some(&true));
        let is_here = |id: &FunctionId| module.functions[*id].body.is_some() && !is_distant(id);
        let callees = |id: FunctionId| self.callees(id).filter(is_here);
        let mut order = post_order([kernel], callees);
        let mut pointed_to = &[][..];
        if self.separate.is_none() && order.iter().any(|&id| self.summaries[id].calls_pointers) {
            pointed_to = &self.pointed_to;
            order = post_order([kernel].iter().chain(pointed_to).copied(), callees);
        }
        let mut copies = FxHashMap::<FunctionId, usize>::default();
        for id in order.iter().flat_map(|&id| callees(id)).chain(pointed_to.iter().copied()) {
            *copies.entry(id).or_default() += 1;
        }
        let (mut outlined, mut sizes) = (Outlined::default(), FxHashMap::default());
        for id in order {
            let function = &module.functions[id];
            let mut size = function.body.as_ref().map_or(0, |body| body.statements.len());
            let distant = self.callees(id).filter(is_distant);
            outlined.0.extend(distant.map(|callee| (callee, Convention::Standard)));
            for callee in callees(id) {
                match sizes.get(&callee) {
                    Some(inlined) => size += inlined,
                    // It closes a cycle, so it cannot be compiled before all of its callers.
                    None => {
                        outlined.0.insert(callee, Convention::Standard);
                    }
                }
            }
            let growth = size.saturating_mul(copies.get(&id).map_or(0, |count| count - 1));
            let pays = inlines && (size <= SMALL || growth <= MAX_GROWTH);
            if !pays && id != kernel {
                let is_pointed_to = !pointed_to.is_empty() && self.number(id).is_some();
                let convention =
                    if is_pointed_to { Convention::Standard } else { Convention::Private };
                outlined.0.entry(id).or_insert(convention);
            }
            sizes.insert(id, if outlined.0.contains_key(&id) { 0 } else { size });
        }
        outlined
    }
}
