//! The `retarget` pass: respells finished code for a generation other than the reference, and
//! refuses what that has no form for.
//!
//! It needs emitted code without control words, and leaves every instruction one of the target's.

mod collective_routines;

pub use collective_routines::RETURN_ADDRESS;

use warpsmith_isa::{
    self as isa, Feature, Generation, Instruction, Modifier::*, Opcode, Operand, Register,
    RegisterFile, Target,
};

use super::{
    code::{Code, CodeBlock, Step},
    emit::instruction,
    schedule::Ordering,
};
use crate::Span;

/// No predicate lives where this is used: at a kernel's entry, and at a call to the driver.
const SCRATCH: Register = Register::new(RegisterFile::Predicate, 0);

/// Fails with the places of the instructions that the target lacks.
pub fn retarget(code: &mut Code, target: &Target, is_kernel: bool) -> Result<(), Vec<Span>> {
    let (generation, mut lacking) = (target.generation, Vec::new());
    if !target.has(Feature::COLLECTIVE_FORM) {
        collective_routines::outline(code);
    }
    if is_kernel && target.workarounds.resets_barriers {
        reset_barriers(code);
    }
    for block in &mut code.blocks {
        expand(&mut block.steps, generation);
        for step in &mut block.steps {
            generation.respell(&mut step.instruction);
            if !isa::exists(&step.instruction) {
                lacking.push(step.span);
            }
            step.class = step.instruction.class();
        }
    }
    if lacking.is_empty() { Ok(()) } else { Err(lacking) }
}

fn fenced(instruction: Instruction, span: Span) -> Step {
    Step::new(instruction, Ordering::fence(), span)
}

/// Rewrites the instructions that take several.
fn expand(steps: &mut Vec<Step>, generation: Generation) {
    let position =
        |steps: &[Step], opcode| steps.iter().rposition(|it| it.instruction.opcode == opcode);
    // `LEPC` gives only its own address. The sum after it gets its distance when it is encoded.
    if !generation.has(Feature::LEPC_OFFSET)
        && let (Some(at), Some(call)) =
            (position(steps, Opcode::LEPC), position(steps, Opcode::CALL))
    {
        let Step { instruction: Instruction { results, sources, .. }, span, .. } = steps.remove(at);
        let [low, high] =
            [0, 1].map(|word| Register::new(results[0].file, results[0].index + word));
        let zero = Operand::from(Register::RZ);
        let sequence = [
            instruction(Opcode::LEPC, &[], &results, &[]),
            instruction(Opcode::IADD3, &[], &[low, SCRATCH], &[low.into(), sources[0]]),
            instruction(Opcode::IADD3, &[X], &[high], &[high.into(), zero, zero, SCRATCH.into()]),
        ];
        steps.splice(call - 1..call - 1, sequence.map(|it| fenced(it, span)));
    }
    if generation.has(Feature::CACHED_TENSOR_MAPS) && position(steps, Opcode::UTMACCTL).is_some() {
        for step in std::mem::take(steps) {
            let Instruction { opcode, modifiers, ref sources, .. } = step.instruction;
            // Lowering leaves it without a guard.
            if opcode == Opcode::UTMACCTL && modifiers.contains(IV) {
                let drop = instruction(Opcode::CCTL, &[E, C, LDCU, IV, DEEP], &[], sources);
                steps.push(fenced(drop, step.span));
            }
            steps.push(step);
        }
    }
    if generation.has(Feature::EXPLICIT_BARRIER_CLEARING) && position(steps, Opcode::BSSY).is_some()
    {
        for step in std::mem::take(steps) {
            if let (Opcode::BSSY, &[barrier]) =
                (step.instruction.opcode, &step.instruction.results[..])
            {
                let clear =
                    instruction(Opcode::BMOV, &[_32, CLEAR], &[Register::RZ], &[barrier.into()]);
                steps.push(fenced(
                    Instruction { guard: step.instruction.guard, ..clear },
                    step.span,
                ));
            }
            steps.push(step);
        }
    }
}

/// Orin's convergence barriers need one pass through all of them before their first use. A uniform
/// register that nothing else touches says whether it has been made.
fn reset_barriers(code: &mut Code) {
    const NEW_BLOCKS: usize = 2;
    const IS_DONE: Register = Register::new(RegisterFile::Uniform, 2);
    let mut span = Span::default();
    for block in &mut code.blocks {
        block.successors.iter_mut().for_each(|next| *next += NEW_BLOCKS);
        for step in &mut block.steps {
            span = step.span;
            for source in &mut step.instruction.sources {
                if let Operand::Target(index) = source {
                    *index += NEW_BLOCKS as u32;
                }
            }
        }
    }
    let skip = instruction(Opcode::BRA, &[], &[], &[Operand::Target(NEW_BLOCKS as u32)]);
    let test = vec![
        instruction(Opcode::ISETP, &[NE, U32], &[SCRATCH], &[Register::RZ.into(), IS_DONE.into()]),
        Instruction { guard: SCRATCH, ..skip },
    ];
    let barrier = |index| Register::new(RegisterFile::Barrier, index);
    let set = |to, lanes| instruction(Opcode::BMOV, &[_32], &[to], &[Operand::Immediate(lanes)]);
    let last = RegisterFile::Barrier.capacity() - 1;
    let mut pass = vec![set(barrier(0), u32::MAX)];
    pass.extend((0..last).map(|from| {
        instruction(Opcode::BMOV, &[_32, CLEAR], &[barrier(from + 1)], &[barrier(from).into()])
    }));
    pass.push(set(barrier(last), 0));
    pass.push(instruction(Opcode::UMOV, &[], &[IS_DONE], &[Operand::Immediate(1)]));
    let blocks =
        [(test, &[1, NEW_BLOCKS][..]), (pass, &[NEW_BLOCKS])].map(|(body, next)| CodeBlock {
            steps: body.into_iter().map(|it| fenced(it, span)).collect(),
            successors: next.into(),
            ..CodeBlock::default()
        });
    code.blocks.splice(..0, blocks);
}
