//! The `if-conversion` pass: replaces short branches by straight code.
//!
//! Instructions that are not pure are predicated, pure ones are speculated, and phis become
//! selections. It needs each arm to be one block, as `branches` leaves it, with nothing in it that
//! depends on which lanes run together. It leaves the head of each such diamond or triangle jumping
//! to its join, or merged with it.

use warpsmith_isa::Opcode;

use super::branches::absorb_successor;
use crate::ir::{
    Block, Build, Builder, Function, Instruction, Lockstep, Op, Operand, Spaces, Substitution,
    Type, cfg,
};

/// The most instructions that both arms may have together. A divergent branch would run both
/// arms anyway, and would need a convergence barrier too.
const DIVERGENT_LIMIT: usize = 24;
const UNIFORM_LIMIT: usize = 12;
/// In straight code, the loads of several such branches can be in flight together.
const LOADING_LIMIT: usize = 32;
/// The most instructions of a join that is merged into its head.
const MAX_JOIN_LENGTH: usize = 2 * DIVERGENT_LIMIT;
/// How many instructions of the arms are priced one by one.
const MAX_PRICED: usize = 4 * DIVERGENT_LIMIT;
/// However cheap their instructions are, the arms cost one for each so many.
const MAX_LENGTH_PER_COST: usize = 3;

pub fn convert_ifs(function: &mut Function) {
    if function.order.iter().all(|&head| Diamond::find(function, head).is_none()) {
        return;
    }
    let lockstep = Lockstep::new(function);
    let mut substitution = Substitution::default();
    for head in function.order.clone().into_iter().rev() {
        let limit = if lockstep.diverges(head) { DIVERGENT_LIMIT } else { UNIFORM_LIMIT };
        let pays = |function: &Function, diamond: &Diamond| {
            diamond.cost(function) <= if diamond.loads(function) { LOADING_LIMIT } else { limit }
        };
        while let Some(diamond) = Diamond::find(function, head).filter(|it| pays(function, it)) {
            diamond.flatten(function);
            // A short join becomes part of the head, which may then be an arm in its turn.
            if function[diamond.join].insts.len() > MAX_JOIN_LENGTH
                || !absorb_successor(function, head, &mut substitution)
            {
                break;
            }
        }
    }
    cfg::reorder(function);
    substitution.apply(function);
}

/// A branch whose two ways meet again after at most one block each.
struct Diamond {
    head: Block,
    /// For a true condition and for a false one. An edge that goes straight to the join has none.
    arms: [Option<Block>; 2],
    join: Block,
}

impl Diamond {
    fn find(function: &Function, head: Block) -> Option<Self> {
        let [first, second] = function[head].successors[..] else { return None };
        let beyond =
            |arm: Block| match (&function[arm].predecessors[..], &function[arm].successors[..]) {
                ([_], &[next]) if function.phi_count(arm) == 0 && !function[arm].is_cold => {
                    Some(next)
                }
                _ => None,
            };
        let (arms, join) = match (beyond(first), beyond(second)) {
            (Some(join), Some(other)) if join == other => ([Some(first), Some(second)], join),
            (Some(join), _) if join == second => ([Some(first), None], join),
            (_, Some(join)) if join == first => ([None, Some(second)], join),
            _ => return None,
        };
        let is_branch = function[function.terminator(head)].op == Op::Branch;
        // Lanes that only end leave by a guarded exit, which is cheaper still.
        let is_early_exit = function.only_exits(join) && arms.contains(&None);
        (is_branch && join != head && !is_early_exit).then_some(Self { head, arms, join })
    }

    fn priced<'f>(&self, function: &'f Function) -> impl Iterator<Item = &'f Instruction> {
        let insts = self.arms.iter().flatten().flat_map(|&arm| function.body(arm));
        insts.take(MAX_PRICED).map(|&inst| &function[inst])
    }

    /// Whether the arms load from global memory, and store nothing there.
    fn loads(&self, function: &Function) -> bool {
        self.priced(function).any(|it| it.opcode() == Some(Opcode::LDG))
            && self.priced(function).all(|it| !it.facts().writes.contains(Spaces::GLOBAL))
    }

    fn cost(&self, function: &Function) -> usize {
        let costs = self.priced(function).map(cost);
        let length: usize = self.arms.iter().flatten().map(|&arm| function[arm].insts.len()).sum();
        costs.fold(0, usize::saturating_add).max(length / MAX_LENGTH_PER_COST)
    }

    fn flatten(&self, function: &mut Function) {
        let Self { head, arms, join } = *self;
        let branch = function.terminator(head);
        function[head].insts.pop();
        let (condition, span) = (function[branch].operands[0], function[branch].span);
        let mut builder = Builder::new(function);
        (builder.block, builder.span) = (head, span);
        for (arm, taken) in arms.into_iter().zip([condition, condition.inverted()]) {
            if let Some(arm) = arm {
                predicate_arm(&mut builder, arm, taken);
            }
        }
        let sources = arms.map(|arm| arm.unwrap_or(head));
        let edges = sources.map(|source| builder.function.edge_index(source, join));
        let mut merged: Vec<(_, Operand)> = Vec::new();
        for phi in builder.function.phis(join).to_vec() {
            let [if_true, if_false] = edges.map(|edge| builder.function[phi].operands[edge]);
            let operand = if if_true == if_false {
                if_true
            } else {
                builder.select(condition, if_true, if_false)
            };
            merged.push((phi, operand));
        }
        cfg::swap_remove_edges(function, join, edges);
        function[head].successors.clear();
        function.add_jump(head, join, span);
        merged.into_iter().for_each(|(phi, operand)| function[phi].operands.push(operand));
        arms.into_iter().flatten().for_each(|arm| function[arm].successors.clear());
    }
}

/// Moves the arm's instructions to the builder's block, where those that are not pure run only if
/// the arm is `taken`.
fn predicate_arm(builder: &mut Builder, arm: Block, taken: Operand) {
    // The latest guard that an instruction had of its own, and its conjunction with `taken`.
    let mut combined = None;
    for inst in builder.function.body(arm).to_vec() {
        if !builder.function[inst].facts().is_pure() {
            let guard = match (builder.function[inst].guard(), combined) {
                (None, _) => taken,
                (Some(own), Some((same, both))) if own == same => both,
                (Some(own), _) => {
                    let both = builder.and(taken, own);
                    combined = Some((own, both));
                    both
                }
            };
            builder.function[inst].set_guard(guard);
        }
        builder.keep(inst);
    }
}

/// Roughly the machine instructions that it becomes, and too many if it cannot be guarded.
fn cost(instruction: &Instruction) -> usize {
    let facts = instruction.facts();
    match instruction.op {
        _ if facts.is_convergent || facts.is_fence => usize::MAX,
        Op::Pack | Op::Low | Op::High | Op::Copy | Op::Generic(_) | Op::FromGeneric => 0,
        Op::Machine(_) => 1,
        _ if instruction.operands.iter().any(|operand| operand.ty == Type::Wide) => 2,
        _ => 1,
    }
}
