//! Asserts what the assembler claims about an instruction, as it is about to run.

use warpsmith_isa::{Claims, Opcode};

use crate::{
    Trap,
    lanes::{first_lane, lanes_where},
    operands::Condition,
    program::Program,
    warp::Step,
};

pub fn check(claims: Claims, step: &Step, program: &Program, address: u32) -> Result<(), Trap> {
    if claims.is_converged {
        // Lanes that have been sent to a trap end the whole kernel, so nothing waits for them.
        let traps = |next| program.decode(next).is_some_and(|it| it.opcode == Opcode::BPT);
        if let Some(path) = step.warp.paths.parked.iter().find(|path| !traps(path.next)) {
            let lanes = path.lanes;
            return Err(Trap::fault(format!(
                "the warp is claimed to be converged, but lanes {lanes:#010x} are elsewhere"
            )));
        }
    }
    if let Some(source) = claims.uniform_source
        && let values = &step.warp.general[usize::from(source)]
        && lanes_where(step.lanes, |lane| values[lane] != values[first_lane(step.lanes)]) != 0
        && let Some(instruction) = program.decode(address)
    {
        let lanes = step.lanes & step.test(Condition::of(instruction.guard));
        let differing = lanes_where(lanes, |lane| values[lane] != values[first_lane(lanes)]);
        if differing != 0 {
            return Err(Trap::fault(format!(
                "R{source} is claimed to be uniform, but differs in lanes {differing:#010x}"
            )));
        }
    }
    Ok(())
}
