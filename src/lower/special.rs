//! The special registers.

use super::{Lowering, Outcome, Refusal};
use crate::{
    ir::{Build, Operand, Type},
    ptx::Special,
    sass::{Opcode, SpecialRegister::*},
};

impl Lowering<'_> {
    pub fn special(&mut self, special: Special) -> Outcome<Operand> {
        let bank0 = &self.target.bank0;
        let triple =
            |first: u32, axis| Ok(Operand::constant(Type::Word, 0, first + 4 * axis as u32));
        let shape = self.kernel.directives.required_threads;
        let register = match special {
            Special::Ntid(axis) => match shape {
                Some(shape) => return Ok(Operand::word(shape[axis as usize])),
                None => return triple(bank0.block_shape, axis),
            },
            Special::Nctaid(axis) => return triple(bank0.grid_shape, axis),
            Special::Tid(axis) => [TID_X, TID_Y, TID_Z][axis as usize],
            Special::Ctaid(axis) => [CTAID_X, CTAID_Y, CTAID_Z][axis as usize],
            Special::Laneid => LANEID,
            Special::LanemaskEq => EQMASK,
            Special::LanemaskLt => LTMASK,
            Special::LanemaskLe => LEMASK,
            Special::LanemaskGt => GTMASK,
            Special::LanemaskGe => GEMASK,
            _ => return Err(Refusal::Unsupported),
        };
        Ok(self.word(Opcode::S2R, &[], &[Operand::special(register)]))
    }
}
