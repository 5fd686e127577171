//! The `collectives` pass: makes the lanes that a `.sync` instruction or a barrier names arrive
//! before it runs.
//!
//! Where the warp is converged they have. Elsewhere `WARPSYNC` reconverges the lanes that come to
//! the same instruction. Lanes may also synchronize at different instructions of one kind, and that
//! takes the collective form. It is slow, so it comes after a test of whether they are all here.
//!
//! It needs the blocks' flags from `reconverge`. It leaves no operand with the role `Members`, and
//! the fields of shuffles and barriers as they are encoded.

mod collective_form;
mod fields;

use std::cell::LazyCell;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use warpsmith_isa::{Modifier, Opcode, Target};

use self::collective_form::Stretch;
use crate::ir::{
    Block, Build, Builder, Convergence, Function, Inst, Op, Operand, Role, Substitution, cfg, ssa,
};

pub use self::fields::barriers_named;

const WHOLE_WARP: Operand = Operand::word(u32::MAX);

/// What a block knows of the lanes that its instructions name.
#[derive(Clone, Copy, Default)]
enum Members {
    /// They will come to the same instruction.
    #[default]
    Coming,
    /// They are among these lanes, which run the block together.
    Among(Operand),
    /// They may come to another instruction.
    Anywhere,
}

/// Returns whether it dropped an instruction whose results nothing reads.
pub fn synchronize_collectives(function: &mut Function, target: &Target) -> bool {
    let is_concerned =
        |inst| mask_of(function, inst).is_some() || function[inst].opcode() == Some(Opcode::BAR);
    if !function.layout().any(|(_, inst)| is_concerned(inst)) {
        return false;
    }
    let needs = Needs::of(function);
    let knowledge = add_tests(function, &needs);
    let (use_counts, mut has_dropped) = (function.use_counts(), false);
    function.rewrite(|builder, inst| {
        let Some(position) = builder.function[inst].position(Role::Members) else {
            return fields::keep_encodable(builder, inst);
        };
        let is_converged = builder.function[builder.block].is_converged;
        let members =
            if is_converged { Members::Among(WHOLE_WARP) } else { knowledge[builder.block] };
        let instruction = &mut builder.function[inst];
        let mask = instruction.operands.remove(position).plain();
        let (is_warp_barrier, is_block_barrier) = (
            instruction.opcode() == Some(Opcode::WARPSYNC),
            instruction.opcode() == Some(Opcode::BAR),
        );
        if is_warp_barrier {
            // It still orders memory.
            instruction.op = Op::machine(Opcode::NOP, &[]);
        }
        let is_dead = !instruction.results.is_empty()
            && instruction.results.iter().all(|&result| use_counts[result] == 0);
        match members {
            Members::Anywhere => collective_form::make_collective(builder, inst, mask, target),
            Members::Coming if is_warp_barrier => synchronize(builder, mask),
            Members::Coming => {
                synchronize(builder, mask);
                fields::keep_encodable(builder, inst);
            }
            Members::Among(_) if is_dead && !is_block_barrier => has_dropped = true,
            Members::Among(present) if needs.exclusive.contains(inst) => {
                builder.effect(Opcode::WARPSYNC, &[Modifier::EXCLUSIVE], &[mask]);
                builder.keep(inst);
                synchronize(builder, present);
            }
            Members::Among(_) => {
                if is_converged && mask == WHOLE_WARP {
                    keep_result_uniform(builder.function, inst);
                }
                fields::keep_encodable(builder, inst);
            }
        }
    });
    merge_repeats(function);
    has_dropped
}

/// Where the whole warp runs a block together, a second election, or a second shuffle of the same
/// word, gives nothing new.
fn merge_repeats(function: &mut Function) {
    let (mut earlier, mut substitution) = (FxHashMap::default(), Substitution::default());
    for block in function.order.clone() {
        if !function[block].is_converged {
            continue;
        }
        earlier.clear();
        let mut insts = std::mem::take(&mut function[block].insts);
        insts.retain(|&inst| {
            let repeat = &function[inst];
            if !matches!(repeat.opcode(), Some(Opcode::SHFL | Opcode::ELECT))
                || repeat.guard().is_some()
                || !repeat.facts().is_removable()
            {
                return true;
            }
            let key = (repeat.op, repeat.operands.clone(), repeat.results.len());
            let first = *earlier.entry(key).or_insert(inst);
            if first == inst {
                return true;
            }
            for (&old, &new) in repeat.results.iter().zip(&function[first].results) {
                substitution.insert(old, function.operand(new));
            }
            false
        });
        function[block].insts = insts;
    }
    substitution.apply(function);
}

fn mask_of(function: &Function, inst: Inst) -> Option<Operand> {
    function[inst].position(Role::Members).map(|position| function[inst].operands[position].plain())
}

fn synchronize(builder: &mut Builder, mask: Operand) {
    match mask {
        WHOLE_WARP => builder.effect(Opcode::WARPSYNC, &[Modifier::ALL], &[]),
        _ => builder.effect(Opcode::WARPSYNC, &[], &[mask]),
    }
}

/// These write a uniform register, which need not be copied if the whole warp takes part.
fn keep_result_uniform(function: &mut Function, inst: Inst) {
    if matches!(function[inst].opcode(), Some(Opcode::REDUX | Opcode::ELECT)) {
        let word = function[inst].results[0];
        function[word].is_uniform = true;
    }
}

/// The instructions that take more than a `WARPSYNC`.
#[derive(Default)]
struct Needs {
    /// Lanes that run them together may have different masks.
    groups: EntitySet<Inst>,
    /// They combine all the lanes that run them, and their masks may name several groups, which
    /// must run them one after another. Of the others, each lane can pick its own group's part.
    exclusive: EntitySet<Inst>,
    /// Their lanes may not all be there, and need the collective form if so.
    test: EntitySet<Inst>,
}

impl Needs {
    fn of(function: &Function) -> Self {
        let (mut needs, convergence) =
            (Self::default(), LazyCell::new(|| Convergence::new(function)));
        let use_counts = LazyCell::new(|| function.use_counts());
        for (block, inst) in function.layout() {
            let Some((mask, machine)) = mask_of(function, inst).zip(function[inst].machine())
            else {
                continue;
            };
            let combines = match machine.opcode {
                Opcode::REDUX | Opcode::ELECT => true,
                opcode => opcode == Opcode::MATCH && machine.has(Modifier::ALL),
            };
            let has_groups = mask.value().is_some_and(|it| !convergence.is_uniform_at(inst, it));
            if has_groups {
                needs.groups.insert(inst);
            }
            if combines
                && has_groups
                && function[inst].results.iter().any(|&result| use_counts[result] > 0)
            {
                needs.exclusive.insert(inst);
            }
            if !function[block].is_converged && convergence.may_sync_elsewhere(function, inst) {
                needs.test.insert(inst);
            }
        }
        needs
    }
}

/// Puts a test in front of each stretch of instructions that share a mask, if `WARPSYNC` will not
/// do for them.
fn add_tests(function: &mut Function, needs: &Needs) -> SecondaryMap<Block, Members> {
    let (mut knowledge, mut copied) = (SecondaryMap::new(), Vec::new());
    if needs.exclusive.is_empty() && needs.test.is_empty() {
        return knowledge;
    }
    for block in function.order.clone() {
        if function[block].is_converged {
            // The warp is diverged while its groups run one after another.
            for index in (0..function[block].insts.len()).rev() {
                if needs.exclusive.contains(function[block].insts[index]) {
                    cfg::split_block(function, block, index + 1);
                    let exclusive = cfg::split_block(function, block, index);
                    function[exclusive].is_converged = false;
                    knowledge[exclusive] = Members::Among(WHOLE_WARP);
                }
            }
            continue;
        }
        for stretch in stretches(function, block, needs).into_iter().rev() {
            let paths = collective_form::add_test(function, block, stretch, &mut copied);
            knowledge[paths.together] = Members::Among(paths.present);
            knowledge[paths.diverged] = Members::Anywhere;
        }
    }
    cfg::reorder(function);
    if !copied.is_empty() {
        ssa::repair(function, copied);
    }
    knowledge
}

fn stretches(function: &Function, block: Block, needs: &Needs) -> Vec<Stretch> {
    let (mut stretches, mut open) = (Vec::<Stretch>::new(), None);
    for (index, &inst) in function[block].insts.iter().enumerate() {
        match (mask_of(function, inst), stretches.last_mut()) {
            (Some(mask), Some(last)) if open == Some(mask) => last.range.end = index + 1,
            (Some(mask), _) if needs.test.contains(inst) || needs.exclusive.contains(inst) => {
                let has_groups = needs.groups.contains(inst);
                stretches.push(Stretch { range: index..index + 1, mask, has_groups });
                open = Some(mask);
            }
            (None, _) if !function[inst].facts().is_fence => {}
            _ => open = None,
        }
    }
    stretches
}
