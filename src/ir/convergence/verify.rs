//! Checks what the code claims about convergence, from the instructions that are really there.
//!
//! It knows nothing of how the regions were planned. A flagged block must follow from flagged ones
//! or from an instruction that reconverges the warp, and every uniform register must survive
//! whatever other lanes do while it is live.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;
use warpsmith_isa::{Modifier, Opcode, RegisterFile};

use super::{Convergence, Propagation, spread::causes_divergence};
use crate::ir::{Block, Function, Inst, Op, Source, Value};

/// Says what the first false claim is. The function must have been through `reconverge`.
pub fn verify(function: &Function) -> Result<(), String> {
    verify_uniform_lives(function)?;
    // Once values have claimed their registers, nothing tells where a branch's condition comes
    // from.
    let names_register = |(_, inst): (Block, Inst)| {
        let mut sources = function[inst].operands.iter().map(|operand| operand.source);
        function[inst].op == Op::Claim
            || sources.any(|it| matches!(it, Source::Register(file, _) if file.is_predicate()))
    };
    if function.layout().any(names_register) { Ok(()) } else { verify_flags(function) }
}

/// Flags the values that the analysis takes for uniform, which only a run can refute.
pub fn claim_uniform_values(function: &mut Function) {
    let mut propagation = Propagation::new(function);
    // What comes from an unwritten register may differ in bits that nothing depends on.
    let reads_garbage = |&inst: &Inst| {
        let instruction = &function[inst];
        instruction.operands.iter().any(|operand| operand.is_undefined())
            || instruction.guard().is_some() && instruction.tied().is_empty()
    };
    propagation.add_divergent(function.layout().map(|(_, inst)| inst).filter(reads_garbage));
    let (defined, convergence) = (propagation.lockstep, Convergence::new(function));
    for (value, data) in &mut function.values {
        data.is_same_in_warp = convergence.is_uniform(value) && defined.is_uniform(value);
    }
}

fn verify_flags(function: &Function) -> Result<(), String> {
    let lockstep = Convergence::new(function).lockstep;
    let mut openings = SecondaryMap::<Block, Option<(Block, Inst)>>::new();
    for (block, inst) in function.layout() {
        if function[inst].opcode() == Some(Opcode::BSSY)
            && let Source::Block(join) = function[inst].operands[1].source
        {
            openings[join] = Some((block, inst));
        }
    }
    for &block in &function.order {
        let is_flagged = function[block].is_converged;
        let mut successors = function.living_successors(block);
        let flagged_successor = successors.find(|&next| function[next].is_converged);
        if !is_flagged && flagged_successor.is_none() {
            continue;
        }
        let mut is_converged = is_flagged;
        for &inst in function.body(block) {
            let instruction = &function[inst];
            if instruction.op == Op::machine(Opcode::WARPSYNC, &[Modifier::ALL]) {
                is_converged = true;
            } else if instruction.opcode() == Some(Opcode::BSYNC) {
                is_converged |= openings[block].is_some_and(|(opening, set)| {
                    function[opening].is_converged
                        && barrier_of(function, set) == barrier_of(function, inst)
                        && is_sealed(function, opening, set, block)
                });
            } else if causes_divergence(function, &lockstep, inst) {
                is_converged = false;
            }
            if is_flagged && !is_converged {
                return Err(format!("{block} is not converged after {}", function.display(inst)));
            }
        }
        if let Some(next) = flagged_successor
            && (!is_converged || lockstep.diverges(block))
        {
            return Err(format!("{next} is not converged when it is entered from {block}"));
        }
    }
    Ok(())
}

fn barrier_of(function: &Function, inst: Inst) -> Option<u8> {
    match function[inst].operands.first()?.source {
        Source::Register(RegisterFile::Barrier, barrier) => Some(barrier),
        _ => None,
    }
}

/// Whether every lane that runs `set` comes to `join` or ends, and nothing on the way can open the
/// barrier early.
fn is_sealed(function: &Function, opening: Block, set: Inst, join: Block) -> bool {
    let barrier = barrier_of(function, set);
    let is_harmless = |&inst: &Inst| {
        let overwritten = function.footprint(inst).map_or(0, |callee| callee.barriers);
        !function.may_yield(inst)
            && barrier_of(function, inst) != barrier
            && barrier.is_some_and(|barrier| overwritten >> barrier & 1 == 0)
    };
    let (mut members, mut pending) = (FxHashSet::default(), function[opening].successors.to_vec());
    while let Some(block) = pending.pop() {
        if block != join && members.insert(block) {
            if !function.body(block).iter().all(is_harmless) {
                return false;
            }
            pending.extend(&function[block].successors);
        }
    }
    function[opening].insts.iter().rev().take_while(|&&inst| inst != set).all(is_harmless)
        && function[join].predecessors.iter().all(|from| *from == opening || members.contains(from))
}

/// A warp has one copy of each uniform register, and lanes on another path may overwrite it
/// whenever they run. Only a word that the converged warp wrote has a register that they leave
/// alone.
fn verify_uniform_lives(function: &Function) -> Result<(), String> {
    let homes = function.homes();
    let is_lasting = |value: Value| function.outlasts_block(&homes, value);
    for &block in &function.order {
        let (is_converged, mut intact) = (function[block].is_converged, FxHashSet::default());
        for &inst in &function[block].insts {
            let instruction = &function[inst];
            let fail = |rule: String| Err(format!("{block}: {}: {rule}", function.display(inst)));
            if let Some(lost) =
                instruction.uses().find(|&it| !is_lasting(it) && !intact.contains(&it))
            {
                return fail(format!("other lanes may have overwritten {lost}"));
            }
            let is_uniform = |&result: &Value| function[result].is_uniform;
            if instruction.op == Op::Phi
                && instruction.results.iter().any(is_uniform)
                && !function[block].predecessors.iter().all(|&from| function[from].is_converged)
            {
                return fail("part of the warp would copy a uniform register".into());
            }
            if function.call(inst).is_some() || !is_converged && instruction.facts().lets_others_run
            {
                intact.clear();
            }
            intact.extend(instruction.results.iter().copied().filter(is_uniform));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sealed region. Tests change its `ARM`, or some other part.
    const DIAMOND: &str = "block0 converged:
        v0: word = S2R #SR_TID_X
        v1: predicate = ISETP.U32.LT.AND v0, 0x10, true
        BSSY #barrier#0, #block2
        branch v1 to block1, block2
    block1:
        ARM
        jump to block2
    block2:
        BSYNC #barrier#0
        jump to block3
    block3 converged:
        STS base:v0, offset:0x4, v0
        exit";
    const STORE: &str = "STS base:v0, offset:0x0, v0";

    fn verdict(text: &str, arm: &str) -> String {
        verify(&text.replace("ARM", arm).parse().unwrap()).err().unwrap_or_default()
    }

    #[test]
    fn only_a_sealed_region_ends_converged() {
        assert_eq!(verdict(DIAMOND, STORE), "");
        let false_claim = "block3 is not converged when it is entered from block2";
        for arm in ["NANOSLEEP 0x1", "YIELD", "BREAK #barrier#1", "BSYNC #barrier#0"] {
            assert_eq!(verdict(DIAMOND, arm), false_claim, "{arm}");
        }
        assert_eq!(verdict(&DIAMOND.replace("BSYNC #barrier#0", STORE), STORE), false_claim);
        assert_eq!(verdict(&DIAMOND.replace("BSYNC #barrier#0", "WARPSYNC.ALL"), "YIELD"), "");
    }

    #[test]
    fn an_arm_is_not_converged() {
        let complaint = verdict(&DIAMOND.replace("block1:", "block1 converged:"), STORE);
        assert_eq!(complaint, "block1 is not converged when it is entered from block0");
    }

    #[test]
    fn a_scratch_register_does_not_survive_a_yield() {
        let text = DIAMOND.replace("block3 converged", "block3");
        let arm =
            |pause| format!("v2: uniform word = R2UR v0\n{pause}\nSTS base:v0, offset:0x0, v2");
        assert_eq!(verdict(&text, &arm(STORE)), "");
        assert!(verdict(&text, &arm("YIELD")).ends_with("other lanes may have overwritten v2"));
    }

    #[test]
    fn a_uniform_predicate_does_not_survive_a_sibling() {
        let define = "v2: uniform predicate = UISETP.U32.LT.AND 0x1, 0x2, true\nBSSY";
        let complaint = verdict(&DIAMOND.replace("BSSY", define), "v3: word = SEL v0, 0x1, v2");
        assert!(complaint.ends_with("other lanes may have overwritten v2"), "{complaint}");
    }
}
