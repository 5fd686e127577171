//! The `warp-atomics` pass: warp aggregation. One lane does the atomics that a warp's lanes all aim
//! at the same address, which memory would otherwise take one after another.
//!
//! It needs a target with `REDUX`, and a 32-bit integer atomic whose address is uniform among the
//! active lanes. It leaves a count or a reduction of their operands, one guarded atomic, and for a
//! count the shuffle that gives each lane its old value.

use warpsmith_isa::{Modifier, Opcode, SpecialRegister};

use crate::ir::{
    Binary, Block, Build, Builder, Condition, Convergence, Function, Inst, Machine, Op, Operand,
    Role, Sign, Type, WHOLE_WARP_BOUNDS, cfg,
};

/// How many branches above an atomic are searched for one that lets a single lane through.
const MAX_BRANCHES: usize = 4;
/// How many steps of arithmetic may lie between a thread's number and that branch's test.
const MAX_STEPS: u32 = 4;

/// How the lanes' operands make one.
#[derive(Clone, Copy)]
enum Combination {
    /// They add the same number, so each can work out what it would have seen.
    Count,
    /// Nobody looks at the old value. A lane whose guard is false gives `neutral`.
    Reduce { reduction: Machine, neutral: u32 },
}

pub fn combine_atomics(function: &mut Function) {
    if !function.layout().any(|(_, inst)| reduction_for(function, inst).is_some()) {
        return;
    }
    cfg::normalize_loops(function);
    let (convergence, use_counts) = (Convergence::new(function), function.use_counts());
    let choose = |(block, inst): (Block, Inst)| {
        let is_uniform = |operand: &Operand| {
            operand.value().is_none_or(|it| convergence.is_uniform_at(inst, it))
        };
        let (instruction, reduce) = (&function[inst], reduction_for(function, inst)?);
        let (machine, (operand, address)) =
            (instruction.machine()?, instruction.sources().split_last()?);
        let is_used = use_counts[instruction.results[0]] > 0;
        let combination = match machine.has(Modifier::ADD) && is_uniform(operand) {
            _ if !address.iter().all(is_uniform)
                || is_for_one_lane(function, &convergence, block, inst) =>
            {
                return None;
            }
            // Shared memory counts lanes by itself.
            true if machine.opcode == Opcode::ATOMS && operand.bits() == Some(1) && !is_used => {
                return None;
            }
            true => Combination::Count,
            false if is_used => return None,
            false => reduce,
        };
        Some((inst, combination))
    };
    let chosen: rustc_hash::FxHashMap<Inst, Combination> =
        function.layout().filter_map(choose).collect();
    if !chosen.is_empty() {
        function.rewrite(|builder, inst| match chosen.get(&inst) {
            Some(&combination) => combine(builder, inst, combination),
            None => builder.keep(inst),
        });
    }
}

/// What combines the operands of an atomic on a 32-bit integer.
fn reduction_for(function: &Function, inst: Inst) -> Option<Combination> {
    use Modifier::*;
    let machine = function[inst]
        .machine()
        .filter(|one| matches!(one.opcode, Opcode::ATOMG | Opcode::ATOMS))?;
    if machine.has(RN) || machine.has(_64) || machine.has(S64) {
        return None;
    }
    let is_signed = machine.has(S32);
    let reductions: [(_, &[Modifier], _); 8] = [
        (machine.has(ADD), &[SUM], 0),
        (machine.has(AND), &[], u32::MAX),
        (machine.has(OR), &[OR], 0),
        (machine.has(XOR), &[XOR], 0),
        (machine.has(MIN) && is_signed, &[MIN, S32], i32::MAX as u32),
        (machine.has(MAX) && is_signed, &[MAX, S32], i32::MIN as u32),
        (machine.has(MIN), &[MIN], u32::MAX),
        (machine.has(MAX), &[MAX], 0),
    ];
    let (_, modifiers, neutral) = reductions.into_iter().find(|reduction| reduction.0)?;
    let reduction = Machine::new(Opcode::REDUX, modifiers.iter().copied().collect());
    Some(Combination::Reduce { reduction, neutral })
}

/// Whether the operand comes from a special register by a few `steps` of arithmetic.
fn is_thread_number(function: &Function, operand: Operand, steps: u32) -> bool {
    let from = function
        .definition(operand)
        .filter(|from| steps > 0 && from.op != Op::Phi && from.facts().is_pure());
    from.is_some_and(|from| {
        from.opcode() == Some(Opcode::S2R)
            || from.operands.iter().any(|&source| is_thread_number(function, source, steps - 1))
    })
}

/// Whether the instruction depends on a test such as `lane == 0`, so that there is nothing to gain.
fn is_for_one_lane(
    function: &Function,
    convergence: &Convergence,
    block: Block,
    inst: Inst,
) -> bool {
    let picks_one = |condition: Operand| {
        let wanted = if condition.is_inverted() { Condition::NotEqual } else { Condition::Equal };
        function.definition(condition).is_some_and(|test| {
            matches!(test.op, Op::Compare(condition, _) if condition == wanted)
                && test.operands.iter().any(|&side| is_thread_number(function, side, MAX_STEPS))
                && !convergence.is_uniform(test.results[0])
        })
    };
    let above = |&block: &Block| {
        function[block]
            .predecessors
            .first()
            .copied()
            .filter(|_| function[block].predecessors.len() == 1)
    };
    let branches =
        std::iter::successors(Some(block), above).take(MAX_BRANCHES).filter_map(|block| {
            let from = above(&block)?;
            let branch =
                Some(&function[function.terminator(from)]).filter(|one| one.op == Op::Branch)?;
            Some(branch.operands[0].inverted_if(function[from].successors[1] == block))
        });
    function[inst].guard().into_iter().chain(branches).any(picks_one)
}

fn combine(builder: &mut Builder, inst: Inst, combination: Combination) {
    let special = |builder: &mut Builder, register| {
        builder.word(Opcode::S2R, &[], &[Operand::special(register)])
    };
    let guard = builder.function[inst].guard().unwrap_or(Operand::TRUE);
    let position = builder.function[inst].sources().len() - 1;
    let operand = builder.function[inst].operands[position].with_role(Role::Plain);
    let takers = builder.word(Opcode::VOTE, &[Modifier::ANY], &[guard]);
    // With no takers there is no such lane.
    let leader = builder.word(Opcode::FLO, &[Modifier::U32], &[takers]);
    let lane = special(builder, SpecialRegister::LANEID);
    let is_leader = builder.compare(Condition::Equal, Sign::Unsigned, lane, leader);
    let sum_over = |builder: &mut Builder, lanes| {
        let count = builder.word(Opcode::POPC, &[], &[lanes]);
        builder.binary(Binary::Multiply, count, operand)
    };
    let total = match combination {
        Combination::Count => sum_over(builder, takers),
        Combination::Reduce { reduction, neutral } => {
            let own = builder.select(guard, operand, Operand::word(neutral));
            builder.value(reduction, Type::Word, &[own])
        }
    };
    let combined = builder.function.duplicate(inst);
    builder.function[combined].operands[position] = total;
    builder.function[combined].set_guard(is_leader);
    builder.keep(combined);
    if let Combination::Count = combination {
        let old = builder.function.result(combined);
        let first = builder.word(
            Opcode::SHFL,
            &[Modifier::IDX],
            &[old, leader, Operand::word(WHOLE_WARP_BOUNDS)],
        );
        let below = special(builder, SpecialRegister::LTMASK);
        let earlier = builder.and(takers, below);
        let ahead = sum_over(builder, earlier);
        let seen = builder.add(first, ahead);
        builder.replace(inst, &[seen]);
    }
}
