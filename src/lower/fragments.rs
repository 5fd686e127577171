//! Moving 8 by 8 matrices between shared memory and the registers of a warp.

use warpsmith_isa::{Modifier as M, Opcode};

use super::{Lowering, Outcome, memory::Place, operands::elements};
use crate::{
    ir::{Build, Machine, Operand, Traits, Type},
    ptx::{self, Modifier, Space},
};

impl Lowering<'_> {
    fn fragment_operation(&mut self, opcode: Opcode) -> Machine {
        self.take(Modifier::Sync);
        self.take(Modifier::Aligned);
        let layout = if self.take(Modifier::Trans) { M::MT88 } else { M::M88 };
        let count = self.choose(&[
            (Modifier::X1, None),
            (Modifier::X2, Some(M::_2)),
            (Modifier::X4, Some(M::_4)),
        ]);
        let modifiers = [M::_16, layout].into_iter().chain(count.flatten());
        Machine::new(opcode, modifiers.collect()).with_traits(Traits::ALIGNED)
    }

    fn row(&mut self, operand: &ptx::Operand) -> Outcome<Place> {
        Ok(Place { space: Some(Space::Shared), address: self.shared_address(operand)? })
    }

    pub fn load_matrices(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (data, row) = (&instruction.operands[0], self.row(&instruction.operands[1])?);
        let load = self.fragment_operation(Opcode::LDSM);
        let words =
            self.emit(load.into(), &[Type::Word; 4][..elements(data).len()], &row.bare_operands());
        self.write_packed(data, ptx::Type::B32, &words)
    }

    pub fn store_matrices(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let mut operands = self.row(&instruction.operands[0])?.bare_operands();
        operands.extend(Operand::run(self.read_packed(&instruction.operands[1], ptx::Type::B32)?));
        let store = self.fragment_operation(Opcode::STSM);
        self.emit(store.into(), &[], &operands);
        Ok(())
    }

    pub fn transpose_matrix(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [fragment] = self.sources(instruction, ptx::Type::B32)?;
        let transpose = self.fragment_operation(Opcode::MOVM);
        let transposed = self.value(transpose, Type::Word, &[fragment]);
        self.finish_with(instruction, transposed)
    }
}
