//! Building SSA form for variables that are written more than once.
//!
//! The caller goes through each block in order and reports reads and writes. A read that its
//! block cannot answer gets a placeholder, and [`Variables::finish`] resolves those, making phis
//! only where one is reached.

use std::sync::Arc;

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};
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
        let mut solver = Solver {
            dominators: function.dominators(),
            frontiers: None,
            joins: EntitySet::new(),
            sites: Vec::new(),
            scopes: Vec::new(),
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
                for phi in phis {
                    rename(&mut variables, function, block, phi, index);
                }
            }
        }
    }
    variables.finish(function);
}

type Frontiers = SecondaryMap<Block, SmallVec<[Block; 2]>>;

/// For each block, the joins where its dominance ends, less those that follow from the header of a
/// loop around it. With them, nested loops would make the lists quadratic.
fn frontiers(function: &Function, dominators: &Dominators) -> Frontiers {
    let mut frontiers = Frontiers::new();
    let mut headers = SecondaryMap::<Block, Option<Block>>::new();
    for &join in dominators.order.iter().rev() {
        let top = dominators.parent(join);
        for &from in &function[join].predecessors {
            let is_back_edge = dominators.dominates(join, from);
            let mut runner = Some(from);
            while let Some(mut block) = runner.filter(|_| runner != top) {
                let is_below_top =
                    |&header: &Block| top.is_some_and(|top| !dominators.dominates(header, top));
                while let Some(header) = headers[block].filter(is_below_top) {
                    block = header;
                }
                if frontiers[block].last() == Some(&join) {
                    break;
                }
                frontiers[block].push(join);
                if is_back_edge && block != join {
                    headers[block] = Some(join);
                }
                runner = dominators.parent(block);
            }
        }
    }
    frontiers
}

/// A block that gives the current variable a new value, by a write or a phi or both.
#[derive(Clone, Copy)]
struct Site {
    block: Block,
    written: Option<Operand>,
    phi: Option<Operand>,
}

struct Solver {
    dominators: Arc<Dominators>,
    /// Found only if some variable needs them.
    frontiers: Option<Frontiers>,
    /// Where different writes of the current variable may meet.
    joins: EntitySet<Block>,
    /// In the preorder of the dominator tree.
    sites: Vec<Site>,
    /// The nearest site that dominates the blocks from each preorder number on.
    scopes: Vec<(u32, Option<usize>)>,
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
        self.find_sites(function, history);
        self.find_scopes();
        for (block, placeholder) in reads {
            let operand = match self.joins.contains(block) {
                true => self.nearest_site(block).map(|site| self.phi(function, history, site)),
                false => self
                    .dominators
                    .parent(block)
                    .map(|above| self.leaving(function, history, above)),
            };
            self.substitution
                .insert(placeholder, operand.unwrap_or(Operand::undefined(history.ty)));
        }
        while let Some((block, phi)) = self.unfilled.pop() {
            for from in function[block].predecessors.clone() {
                let operand = self.leaving(function, history, from);
                function[phi].operands.push(operand);
            }
        }
        for site in self.sites.drain(..) {
            self.joins.remove(site.block);
        }
    }

    fn find_sites(&mut self, function: &Function, history: &History) {
        let (dominators, sites) = (&self.dominators, &mut self.sites);
        let frontiers = self.frontiers.get_or_insert_with(|| frontiers(function, dominators));
        let writes = history.writes.iter().rev().filter(|write| dominators.contains(write.0));
        sites.extend(writes.map(|&(block, operand)| Site {
            block,
            written: Some(operand),
            phi: None,
        }));
        let mut next = 0;
        while let Some(&Site { block, .. }) = sites.get(next) {
            for &join in &frontiers[block] {
                if self.joins.insert(join) {
                    sites.push(Site { block: join, written: None, phi: None });
                }
            }
            next += 1;
        }
        sites.sort_by_key(|site| dominators.subtree(site.block).start);
        sites.dedup_by_key(|site| site.block);
    }

    fn find_scopes(&mut self) {
        let subtree = |site: usize| self.dominators.subtree(self.sites[site].block);
        let mut open = SmallVec::<[usize; 8]>::new();
        self.scopes.clear();
        self.scopes.push((0, None));
        for site in (0..self.sites.len()).map(Some).chain([None]) {
            let start = site.map_or(u32::MAX, |site| subtree(site).start);
            while let Some(end) =
                open.last().map(|&last| subtree(last).end).filter(|&end| end <= start)
            {
                open.pop();
                self.scopes.push((end, open.last().copied()));
            }
            open.extend(site);
            self.scopes.push((start, site));
        }
    }

    fn nearest_site(&self, block: Block) -> Option<usize> {
        let number = self.dominators.subtree(block).start;
        self.scopes[self.scopes.partition_point(|scope| scope.0 <= number) - 1].1
    }

    /// What the variable holds at the end of `block`.
    fn leaving(&mut self, function: &mut Function, history: &History, block: Block) -> Operand {
        let Some(site) = self.nearest_site(block) else { return Operand::undefined(history.ty) };
        self.sites[site].written.unwrap_or_else(|| self.phi(function, history, site))
    }

    fn phi(&mut self, function: &mut Function, history: &History, site: usize) -> Operand {
        let Site { block, phi, .. } = &mut self.sites[site];
        *phi.get_or_insert_with(|| {
            let span = function[function[*block].insts[0]].span;
            let phi = function.create(Op::Phi, &[history.ty], Operands::new(), span);
            let result = function[phi].results[0];
            function[result].is_uniform = history.is_uniform;
            self.phis[*block].push(phi);
            self.unfilled.push((*block, phi));
            function.operand(result)
        })
    }
}
