//! Building SSA form for variables that are written more than once.
//!
//! The caller goes through each block in order and reports reads and writes. A read that its
//! block cannot answer gets a placeholder, and [`Variables::finish`] resolves those, making phis
//! only where one is reached.

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Block, Dominators, Function, Inst, Op, Operand, Operands, Substitution, Type, Value};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variable(u32);
entity_impl!(Variable, "variable");

struct History {
    ty: Type,
    is_uniform: bool,
    /// What it holds in the block where it was last touched.
    current: Option<(Block, Operand)>,
    /// The last write of each block that has one.
    writes: SmallVec<[(Block, Operand); 1]>,
    /// The placeholders for what it holds on entry to blocks.
    reads: SmallVec<[(Block, Value); 2]>,
}

/// A set of variables. Once a block has been left for another, it must not be returned to.
#[derive(Default)]
pub struct Variables(PrimaryMap<Variable, History>);

impl Variables {
    pub fn declare(&mut self, ty: Type) -> Variable {
        self.declare_in(ty, false)
    }

    /// A variable whose phis are on the uniform datapath or not.
    pub fn declare_in(&mut self, ty: Type, is_uniform: bool) -> Variable {
        let (writes, reads) = Default::default();
        self.0.push(History { ty, is_uniform, current: None, writes, reads })
    }

    pub fn write(&mut self, block: Block, variable: Variable, operand: Operand) {
        let history = &mut self.0[variable];
        history.current = Some((block, operand));
        match history.writes.last_mut() {
            Some(last) if last.0 == block => last.1 = operand,
            _ => history.writes.push((block, operand)),
        }
    }

    pub fn read(&mut self, function: &mut Function, block: Block, variable: Variable) -> Operand {
        let history = &mut self.0[variable];
        if let Some((_, operand)) = history.current.filter(|current| current.0 == block) {
            return operand;
        }
        let placeholder = function.add_value(history.ty);
        history.reads.push((block, placeholder));
        history.current = Some((block, function.operand(placeholder)));
        function.operand(placeholder)
    }

    /// Replaces every placeholder. The function's layout must be up to date.
    pub fn finish(self, function: &mut Function) {
        let dominators = Dominators::new(function);
        let mut solver = Solver {
            frontiers: frontiers(function, &dominators),
            dominators,
            joins: EntitySet::new(),
            on_entry: FxHashMap::default(),
            on_exit: FxHashMap::default(),
            unfilled: Vec::new(),
            phis: SecondaryMap::new(),
            substitution: Substitution::default(),
        };
        for history in self.0.values().filter(|history| !history.reads.is_empty()) {
            solver.solve(function, history);
        }
        for (block, phis) in solver.phis.iter().filter(|(_, phis)| !phis.is_empty()) {
            function[block].insts.splice(0..0, phis.iter().copied());
        }
        solver.substitution.apply(function);
    }
}

/// Restores SSA form where each of `values` is now the result of several instructions.
pub fn repair(function: &mut Function, values: impl IntoIterator<Item = Value>) {
    let mut variables = Variables::default();
    let mut variable_of = function.value_map(None);
    for value in values {
        variable_of[value].get_or_insert_with(|| {
            variables.declare_in(function[value].ty, function[value].is_uniform)
        });
    }
    let rename = |variables: &mut Variables, function: &mut Function, block, inst: Inst, index| {
        let operand: Operand = function[inst].operands[index];
        if let Some(variable) = operand.value().and_then(|value| variable_of[value]) {
            let current = variables.read(function, block, variable);
            function[inst].operands[index] = operand.reading(current);
        }
    };
    for block in function.order.clone() {
        for inst in function[block].insts.clone() {
            if function[inst].op != Op::Phi {
                for index in 0..function[inst].operands.len() {
                    rename(&mut variables, function, block, inst, index);
                }
            }
            for index in 0..function[inst].results.len() {
                let old = function[inst].results[index];
                if let Some(variable) = variable_of[old] {
                    let new = function.add_value_like(old);
                    function[new].definition = inst.into();
                    function[inst].results[index] = new;
                    variables.write(block, variable, function.operand(new));
                }
            }
        }
        for next in function[block].successors.clone() {
            let phis = function.phis(next).to_vec();
            if !phis.is_empty() {
                let index = function.edge_index(block, next);
                phis.into_iter()
                    .for_each(|phi| rename(&mut variables, function, block, phi, index));
            }
        }
    }
    variables.finish(function);
}

type Frontiers = SecondaryMap<Block, SmallVec<[Block; 2]>>;

/// For each block, the joins where its dominance ends.
fn frontiers(function: &Function, dominators: &Dominators) -> Frontiers {
    let mut frontiers = Frontiers::new();
    for &join in &function.order {
        for &from in &function[join].predecessors {
            let mut runner = Some(from);
            while let Some(block) = runner.filter(|_| runner != dominators.parent(join)) {
                if frontiers[block].last() == Some(&join) {
                    break;
                }
                frontiers[block].push(join);
                runner = dominators.parent(block);
            }
        }
    }
    frontiers
}

struct Solver {
    dominators: Dominators,
    frontiers: Frontiers,
    /// Where different writes of the current variable may meet.
    joins: EntitySet<Block>,
    on_entry: FxHashMap<Block, Operand>,
    on_exit: FxHashMap<Block, Operand>,
    /// The phis that have no operands yet.
    unfilled: Vec<(Block, Inst)>,
    phis: SecondaryMap<Block, Vec<Inst>>,
    substitution: Substitution,
}

impl Solver {
    fn solve(&mut self, function: &mut Function, history: &History) {
        let dominators = &self.dominators;
        let reads: SmallVec<[_; 4]> =
            history.reads.iter().copied().filter(|read| dominators.contains(read.0)).collect();
        // Compilers write most registers once, above every read.
        if let [(home, operand)] = history.writes[..]
            && reads.iter().all(|&(block, _)| block != home && dominators.dominates(home, block))
        {
            reads.iter().for_each(|read| self.substitution.insert(read.1, operand));
            return;
        }
        self.on_entry = FxHashMap::default();
        self.on_exit = history.writes.iter().copied().collect();
        let mut reached: Vec<Block> = history.writes.iter().map(|write| write.0).collect();
        let mut next = 0;
        while let Some(&block) = reached.get(next) {
            reached.extend(self.frontiers[block].iter().filter(|&&join| self.joins.insert(join)));
            next += 1;
        }
        for (block, placeholder) in reads {
            let operand = self.entering(function, history, block);
            self.substitution.insert(placeholder, operand);
        }
        while let Some((block, phi)) = self.unfilled.pop() {
            for from in function[block].predecessors.clone() {
                let written = self.on_exit.get(&from).copied();
                let operand = written.unwrap_or_else(|| self.entering(function, history, from));
                function[phi].operands.push(operand);
            }
        }
        for block in reached {
            self.joins.remove(block);
        }
    }

    /// What the variable holds on entry to `block`.
    fn entering(
        &mut self,
        function: &mut Function,
        history: &History,
        mut block: Block,
    ) -> Operand {
        let mut passed = SmallVec::<[Block; 8]>::new();
        let operand = loop {
            if let Some(&known) = self.on_entry.get(&block) {
                break known;
            }
            passed.push(block);
            if self.joins.contains(block) {
                let span = function[function[block].insts[0]].span;
                let phi = function.create(Op::Phi, &[history.ty], Operands::new(), span);
                let result = function[phi].results[0];
                function[result].is_uniform = history.is_uniform;
                self.phis[block].push(phi);
                self.unfilled.push((block, phi));
                break function.operand(result);
            }
            match self.dominators.parent(block) {
                None => break Operand::undefined(history.ty),
                Some(parent) if self.on_exit.contains_key(&parent) => break self.on_exit[&parent],
                Some(parent) => block = parent,
            }
        };
        self.on_entry.extend(passed.into_iter().map(|block| (block, operand)));
        operand
    }
}
