//! Keeps an instruction from the unit for matrices and doubles while that is busy, on the machines
//! for which ptxas does. It is not known whether they would hold the instruction back by themselves.

use warpsmith_isa::{
    Control,
    timing::{Class, MAX_STALL, MAX_STALL_WITHOUT_YIELD},
};

use super::stalls::filler;
use crate::codegen::{
    code::{Code, Step},
    schedule::Ordering,
};

fn occupancy(step: &Step) -> Option<u16> {
    let instruction = &step.instruction;
    instruction.generation.timing().occupancy(instruction.opcode, instruction.modifiers)
}

/// The cycles that a step must be put off by, if the unit is `busy` for that many more. They are
/// then counted on to the next step.
fn pass(step: &Step, busy: &mut u16) -> u16 {
    // Unknown code takes the unit to be free.
    let taken = occupancy(step).or(step.leaves_function().then_some(0));
    let delay = taken.map_or(0, |cycles| std::mem::replace(busy, cycles));
    *busy = busy.saturating_sub(step.instruction.control.stall.into());
    delay
}

pub fn pad(code: &mut Code) {
    if code.blocks.iter().flat_map(|block| &block.steps).all(|step| occupancy(step).is_none()) {
        return;
    }
    let mut on_entry = vec![0; code.blocks.len()];
    let mut waiting = Vec::from_iter((0..code.blocks.len()).rev());
    while let Some(index) = waiting.pop() {
        let (block, mut busy) = (&code.blocks[index], on_entry[index]);
        block.steps.iter().for_each(|step| _ = pass(step, &mut busy));
        for &next in &block.successors {
            if on_entry[next] < busy {
                on_entry[next] = busy;
                waiting.push(next);
            }
        }
    }
    for (block, mut busy) in code.blocks.iter_mut().zip(on_entry) {
        for step in std::mem::take(&mut block.steps) {
            put_off(&mut block.steps, &step, pass(&step, &mut busy));
            block.steps.push(step);
        }
    }
}

/// Lengthens the last stall as far as it goes, and adds `NOP`s for the rest.
fn put_off(steps: &mut Vec<Step>, next: &Step, mut delay: u16) {
    // A stall of zero has a meaning of its own.
    let can_grow =
        |step: &&mut Step| step.instruction.control.stall > 0 && step.class != Class::Branch;
    if let Some(last) = steps.last_mut().filter(can_grow) {
        lengthen(&mut last.instruction.control, &mut delay);
    }
    while delay > 0 {
        let mut filler = filler(next.instruction.generation);
        filler.control.stall = 0;
        lengthen(&mut filler.control, &mut delay);
        steps.push(Step::new(filler, Ordering::default(), next.span));
    }
}

fn lengthen(control: &mut Control, delay: &mut u16) {
    let added = (*delay).min((MAX_STALL - control.stall).into());
    *delay -= added;
    control.stall += added as u8;
    control.yields |= control.stall > MAX_STALL_WITHOUT_YIELD;
}
