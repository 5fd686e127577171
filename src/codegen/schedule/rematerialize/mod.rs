//! Rematerialization: frees registers in crowded blocks by computing cheap values where they are
//! used.
//!
//! Producers work out a thread's indices and addresses once, at the top of the kernel. Most of them
//! are a few operations on the thread's number, or on something that is live anyway.

pub mod within;

use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpsmith_graph::Buckets;
use warpsmith_isa::{RegisterFile, timing::Pipe};

use crate::{
    ir::{Block, Function, Homes, Inst, Liveness, Op, Operand, Source, Type, Users, Value},
    opt,
};

/// The most instructions that stand in for one value at one place.
const MAX_LENGTH: usize = 8;
/// The most blocks that a value is rematerialized in.
const MAX_PLACES: usize = 8;

/// How far to go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// As far as it helps, because the alternative is to spill.
    Any,
    /// Only if that removes all the excess, for no more than so many weighted instructions.
    Within(u64),
    /// As far as it helps, and as so many weighted instructions go.
    UpTo(u64),
}

/// How to do without one value between blocks.
#[derive(Default)]
struct Plan {
    /// The weighted instructions that it adds.
    cost: u64,
    /// The values that are computed on the way, itself included.
    rematerialized: SmallVec<[Value; 8]>,
    /// The values that it starts from, which have to stay live.
    anchors: SmallVec<[Value; 4]>,
}

/// `excess` has the blocks that need too many registers, with how many. Says if anything changed.
pub fn rematerialize(
    function: &mut Function,
    liveness: &Liveness,
    weights: &SecondaryMap<Block, u32>,
    mut excess: Vec<(Block, i16)>,
    effort: Effort,
) -> bool {
    let users = Users::new(function, |block, inst, _, index| match function[inst].op {
        Op::Phi => function[block].predecessors[index],
        _ => block,
    });
    let mut planner = Planner {
        function,
        liveness,
        weights,
        users,
        homes: function.homes(),
        chosen: EntitySet::new(),
        anchored: EntitySet::new(),
    };
    let crossing = |&(block, _): &(Block, i16)| {
        liveness.live_in[block].iter().chain(&liveness.live_out[block])
    };
    let mut candidates = EntitySet::new();
    candidates.extend(excess.iter().flat_map(crossing).copied());
    let mut queue: Vec<_> = (candidates.iter())
        .filter_map(|value| Some((planner.plan(value)?.cost, std::cmp::Reverse(value))))
        .collect();
    queue.sort_unstable();
    let exits = excess.iter().zip(0..).flat_map(|(&(block, _), index)| {
        liveness.live_out[block].iter().map(move |value| (value.as_u32(), index))
    });
    // The places in `excess` of the blocks that each value leaves.
    let exits = Buckets::<u32>::new(function.values.len(), &Vec::from_iter(exits));
    let mut total = 0;
    for (_, std::cmp::Reverse(value)) in queue {
        // Where a value is used it still needs a register, if not for as long.
        let is_relieved = |&index: &usize| {
            let (block, count) = excess[index];
            count > 0
                && (liveness.is_live_in(block, value) || !planner.users.of(value).contains(&block))
        };
        let left = exits.of(value.index()).iter().map(|&index| index as usize);
        let relieved = Vec::from_iter(left.filter(is_relieved));
        if planner.anchored.contains(value) || relieved.is_empty() {
            continue;
        }
        let Some(plan) = planner.plan(value) else { continue };
        if matches!(effort, Effort::UpTo(allowance) if total + plan.cost > allowance) {
            break;
        }
        relieved.into_iter().for_each(|index| excess[index].1 -= 1);
        total += plan.cost;
        planner.chosen.insert(value);
        planner.anchored.extend(plan.anchors);
    }
    let pays = match effort {
        Effort::Any | Effort::UpTo(_) => !planner.chosen.is_empty(),
        Effort::Within(allowance) => excess.iter().all(|entry| entry.1 == 0) && total <= allowance,
    };
    let Planner { homes, chosen, .. } = planner;
    if pays {
        let (copies, originals) = Default::default();
        Rewriter { liveness, homes, chosen, copies, originals }.run(function);
    }
    pays
}

struct Planner<'a> {
    function: &'a Function,
    liveness: &'a Liveness,
    weights: &'a SecondaryMap<Block, u32>,
    /// For a phi, the block that the operand comes from.
    users: Users<Block>,
    homes: Homes,
    chosen: EntitySet<Value>,
    anchored: EntitySet<Value>,
}

impl Planner<'_> {
    fn plan(&self, value: Value) -> Option<Plan> {
        self.definition(value)?;
        let home = self.homes[value].expand()?;
        let mut places: SmallVec<[Block; 8]> = self.users.of(value).into();
        places.sort_unstable();
        places.dedup();
        if places.len() > MAX_PLACES {
            return None;
        }
        let mut plan = Plan::default();
        for &place in places.iter().filter(|&&place| place != home) {
            plan.rematerialized.clear();
            self.extend(&mut plan, value, place)?;
            plan.cost += plan.rematerialized.len() as u64 * u64::from(self.weights[place]);
        }
        let saved = if places.contains(&home) { 0 } else { self.weights[home] };
        Some(Plan { cost: plan.cost.saturating_sub(saved.into()), ..plan })
    }

    /// Adds what it takes to compute `value` in `place`.
    fn extend(&self, plan: &mut Plan, value: Value, place: Block) -> Option<()> {
        plan.rematerialized.push(value);
        for source in self.function[self.definition(value)?].uses() {
            if self.function[source].is_uniform {
                if !self.function.outlasts_block(&self.homes, source) {
                    return None;
                }
            } else if !self.chosen.contains(source) && self.liveness.is_live_in(place, source) {
                plan.anchors.push(source);
            } else if !plan.rematerialized.contains(&source) {
                if plan.rematerialized.len() >= MAX_LENGTH {
                    return None;
                }
                self.extend(plan, source, place)?;
            }
        }
        Some(())
    }

    /// The instruction that computes the value, if it may be rematerialized in another block.
    fn definition(&self, value: Value) -> Option<Inst> {
        cheap_definition(self.function, value).filter(|&inst| {
            let instruction = &self.function[inst];
            instruction
                .uses()
                .chain(instruction.results.iter().copied())
                .all(|it| self.function[it].ty == Type::Word)
        })
    }
}

/// The instruction that computes the value, if running it again is cheap and gives the same.
fn cheap_definition(function: &Function, value: Value) -> Option<Inst> {
    let inst = function[value].definition.expand()?;
    let (instruction, class) = (&function[inst], function[inst].machine()?.class());
    let is_free = |&result: &Value| {
        let data = function[result];
        !data.is_uniform && data.fixed.is_none() && !data.is_pinned
    };
    let is_lasting = |operand: &Operand| match operand.source {
        Source::Value(value) => function[value].fixed.is_none() && !function[value].is_pinned,
        Source::Register(file, _) => file == RegisterFile::General,
        _ => true,
    };
    let is_cheap = matches!(class.pipe(), Pipe::Alu | Pipe::Fma | Pipe::Index);
    (is_cheap
        && instruction.facts().is_pure()
        && instruction.results.iter().all(is_free)
        && instruction.operands.iter().all(is_lasting))
    .then_some(inst)
}

struct Rewriter<'a> {
    liveness: &'a Liveness,
    homes: Homes,
    chosen: EntitySet<Value>,
    /// What has been rematerialized in the current block.
    copies: FxHashMap<Value, Value>,
    /// What each copy stands for, in any block.
    originals: FxHashMap<Value, Value>,
}

impl Rewriter<'_> {
    fn run(mut self, function: &mut Function) {
        for block in function.order.clone() {
            self.copies.clear();
            let mut output = Vec::with_capacity(function[block].insts.len());
            for inst in function[block].insts.clone() {
                if function[inst].op.is_terminator() {
                    for next in function[block].successors.clone() {
                        for phi in function.phis(next).to_vec() {
                            let edge = function.edge_index(block, next);
                            self.redirect(function, block, (phi, edge), &mut output);
                        }
                    }
                }
                if function[inst].op != Op::Phi {
                    for index in 0..function[inst].operands.len() {
                        self.redirect(function, block, (inst, index), &mut output);
                    }
                }
                output.push(inst);
            }
            function[block].insts = output;
        }
        opt::remove_dead_code(function);
    }

    fn redirect(
        &mut self,
        function: &mut Function,
        block: Block,
        (inst, index): (Inst, usize),
        output: &mut Vec<Inst>,
    ) {
        if let Some(value) = function[inst].operands[index].value()
            && self.chosen.contains(value)
            && self.homes[value] != block.into()
        {
            let copy = self.rematerialize(function, block, value, output);
            function[inst].operands[index].source = Source::Value(copy);
        }
    }

    /// Follows the choices of [`Planner::extend`].
    fn rematerialize(
        &mut self,
        function: &mut Function,
        block: Block,
        value: Value,
        output: &mut Vec<Inst>,
    ) -> Value {
        if let Some(&copy) = self.copies.get(&value) {
            return copy;
        }
        let original = function[value].definition.unwrap();
        let copy = function.duplicate(original);
        for index in 0..function[copy].operands.len() {
            let Some(source) = function[copy].operands[index].value() else { continue };
            let source = self.originals.get(&source).copied().unwrap_or(source);
            let is_at_hand = function[source].is_uniform
                || !self.chosen.contains(source) && self.liveness.is_live_in(block, source);
            let source = if is_at_hand {
                source
            } else {
                self.rematerialize(function, block, source, output)
            };
            function[copy].operands[index].source = Source::Value(source);
        }
        output.push(copy);
        for (&old, &new) in function[original].results.iter().zip(&function[copy].results) {
            self.copies.insert(old, new);
            self.originals.insert(new, old);
        }
        self.copies[&value]
    }
}
