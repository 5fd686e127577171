//! Moving 8 by 8 matrices between shared memory and the registers of a warp.

use warpsmith_isa::{Modifier as M, Opcode, SpecialRegister};

use super::{Lowering, Outcome, memory::Place, operands::elements};
use crate::{
    ir::{Binary, Build, Machine, Operand, Traits, Type},
    ptx::{self, Modifier},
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
        Ok(Place::shared(self.shared_address(operand)?))
    }

    pub fn load_matrices(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (data, row) = (&instruction.operands[0], self.row(&instruction.operands[1])?);
        if instruction.types[..] == [ptx::Type::S8, ptx::Type::S4] {
            return self.load_nibbles(data, row);
        }
        let load = self.fragment_operation(Opcode::LDSM, instruction);
        let words =
            self.emit(load.into(), &[Type::Word; 4][..elements(data).len()], &row.bare_operands());
        self.write_packed(data, ptx::Type::B32, &words)
    }

    /// Matrices whose rows are sixteen signed nibbles. Each lane loads its four, and widens them.
    fn load_nibbles(&mut self, data: &ptx::Operand, row: Place) -> Outcome {
        use Modifier::*;
        while self.take_any(&[Sync, Aligned, X1, X2, X4]).is_some() {}
        self.unguard();
        let lane = self.word(Opcode::S2R, &[], &[Operand::special(SpecialRegister::LANEID)]);
        let (own_row, member) = (self.masked(lane, 2, 7), self.masked(lane, 0, 3));
        let offset = self.add(member, member);
        let mut words = Vec::new();
        for matrix in 0..elements(data).len() as u64 {
            let holder = self.binary_with(Binary::Add, own_row, 8 * matrix);
            let start = self.fetch(row.address, holder);
            let place = Place { address: self.add(start, offset), ..row };
            let nibbles = self.value(place.load(2, false), Type::Word, &place.bare_operands());
            let odd = self.masked(nibbles, 4, 0x0f0f);
            let even = self.masked(nibbles, 0, 0x0f0f);
            let bytes = self.permute(even, odd, 0x5140);
            // A sign of 0x08 becomes 0xf0.
            let signs = self.binary_with(Binary::And, bytes, 0x0808_0808);
            let extensions = self.binary_with(Binary::Multiply, signs, 0x1e);
            words.push(self.or(bytes, extensions));
        }
        // No lane may overwrite a row before all have read it.
        self.gather_warp();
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
