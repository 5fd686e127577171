//! Lanes that wait at different instructions, on machines that have no collective form.
//!
//! There they synchronize only at one address. So each kind of collective becomes a subroutine,
//! which all its uses call. Their operands are already in the same registers.

use warpsmith_isa::{Modifier::*, Opcode, Operand, Register, RegisterFile};

use super::fenced;
use crate::codegen::{
    code::{Code, CodeBlock},
    emit::instruction,
};

/// The pair that a subroutine returns through. Each collective keeps it free, and zero.
pub const RETURN_ADDRESS: Register = Register::new(RegisterFile::General, 10);

pub fn outline(code: &mut Code) {
    for index in 0..code.blocks.len() {
        let (subroutine, steps) = (code.blocks.len() as u32, &mut code.blocks[index].steps);
        if steps.last().is_none_or(|last| last.instruction.opcode != Opcode::ENDCOLLECTIVE) {
            continue;
        }
        let start = steps.iter().rposition(|it| it.instruction.modifiers.contains(COLLECTIVE));
        let mut body = steps.split_off(start.expect("a collective has both its brackets"));
        let (span, last) = (body[0].span, body.len() - 1);
        let [mask, after] = body[0].instruction.sources[..] else {
            unreachable!("a collective names its mask and its end")
        };
        let call = instruction(Opcode::CALL, &[REL, NOINC], &[], &[Operand::Target(subroutine)]);
        steps.push(fenced(instruction(Opcode::MOV, &[], &[RETURN_ADDRESS], &[after]), span));
        steps.push(fenced(call, span));

        // A reduction combines all the lanes that run it, so groups must run it one after another.
        let combines = body[1].instruction.opcode == Opcode::REDUX;
        let manner = if combines { &[EXCLUSIVE][..] } else { &[] };
        let link = [Register { count: 2, ..RETURN_ADDRESS }.into(), Operand::Target(0)];
        body[0] = fenced(instruction(Opcode::WARPSYNC, manner, &[], &[mask]), span);
        body[last] = fenced(instruction(Opcode::RET, &[REL, NODEC], &[], &link), span);
        code.blocks.push(CodeBlock {
            steps: body,
            is_collective_routine: true,
            ..CodeBlock::default()
        });
    }
}
