//! Moving 8 by 8 matrices between shared memory and the registers of a warp.

use warpsmith_isa::{Modifier as M, Opcode};

use super::{Lowering, Outcome, memory::Place, operands::elements};
use crate::{
    ir::{Build, Machine, Operand, Traits, Type},
    ptx::{self, Modifier, Space},
};

impl Lowering<'_> {
    fn fragment_operation(&mut self, opcode: Opcode, instruction: &ptx::Instruction) -> Machine {
        self.take(Modifier::Sync);
        self.take(Modifier::Aligned);
        let layout = match (instruction.shape.map(|it| (it.m, it.n)), self.take(Modifier::Trans)) {
            (Some((16, 16)), _) => M::MT1616,
            (Some((16, 8)), _) => M::MT168,
            (Some((8, 16)), _) => M::M816,
            (_, true) => M::MT88,
            (_, false) => M::M88,
        };
        let element = match instruction.types.last() {
            Some(ptx::Type::B8) => M::_8,
            Some(ptx::Type::B6x16P32) => M::U6x16P32TO8,
            Some(ptx::Type::B4x16P64) => M::U4x16P64TO8,
            _ => M::_16,
        };
        let count = self.choose(&[
            (Modifier::X1, None),
            (Modifier::X2, Some(M::_2)),
            (Modifier::X4, Some(M::_4)),
        ]);
        let modifiers = [element, layout].into_iter().chain(count.flatten());
        Machine::new(opcode, modifiers.collect()).with_traits(Traits::ALIGNED)
    }

    fn row(&mut self, operand: &ptx::Operand) -> Outcome<Place> {
        Ok(Place { space: Some(Space::Shared), address: self.shared_address(operand)? })
    }

    pub fn load_matrices(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (data, row) = (&instruction.operands[0], self.row(&instruction.operands[1])?);
        let load = self.fragment_operation(Opcode::LDSM, instruction);
        let words =
            self.emit(load.into(), &[Type::Word; 4][..elements(data).len()], &row.bare_operands());
        self.write_packed(data, ptx::Type::B32, &words)
    }

    pub fn store_matrices(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let mut operands = self.row(&instruction.operands[0])?.bare_operands();
        operands.extend(Operand::run(self.read_packed(&instruction.operands[1], ptx::Type::B32)?));
        let store = self.fragment_operation(Opcode::STSM, instruction);
        self.emit(store.into(), &[], &operands);
        Ok(())
    }

    pub fn transpose_matrix(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [fragment] = self.sources(instruction, ptx::Type::B32)?;
        let transpose = self.fragment_operation(Opcode::MOVM, instruction);
        let transposed = self.value(transpose, Type::Word, &[fragment]);
        self.finish_with(instruction, transposed)
    }
}
