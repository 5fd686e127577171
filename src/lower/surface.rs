//! Loads, stores and reductions on surfaces. Their operands are coordinates, any data, and a
//! handle.

use warpsmith_isa::{Modifier as M, Opcode};

use super::{
    Lowering, Outcome, Refusal, atomic::OPERATIONS, memory::size_modifier, operands::elements,
    order::Scope,
};
use crate::{
    ir::{Build, Machine, Operand, Operands, Type},
    ptx::{self, Modifier},
};

/// The shape, how many coordinates it has, and whether the first of them is a layer.
const GEOMETRIES: [(Modifier, (M, usize, bool)); 5] = [
    (Modifier::Dim1, (M::_1D, 1, false)),
    (Modifier::Dim2, (M::_2D, 2, false)),
    (Modifier::Dim3, (M::_3D, 3, false)),
    (Modifier::Array1, (M::_1D_ARRAY, 2, true)),
    (Modifier::Array2, (M::_2D_ARRAY, 3, true)),
];

const EDGES: [(Modifier, Option<M>); 3] =
    [(Modifier::Trap, Some(M::TRAP)), (Modifier::Zero, Some(M::IGN)), (Modifier::Clamp, None)];

impl Lowering<'_> {
    /// `suld`, `sust` and `sured`
    pub fn access_surface(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (ty, is_load) = (instruction.types[0], instruction.opcode == ptx::Opcode::Suld);
        let (first, second) = (&instruction.operands[0], &instruction.operands[1]);
        let (data, texel) = if is_load { (first, second) } else { (second, first) };
        let (shape, count, is_array) = self.choose(&GEOMETRIES).ok_or(Refusal::Unsupported)?;
        let (handle, mut coordinates) = self.texel(texel)?;
        coordinates.truncate(count);
        coordinates.rotate_left(is_array.into());
        self.take_any(&[Modifier::V2, Modifier::V4]);
        let bytes = elements(data).len() as u32 * ty.bytes();
        let is_raw = self.take_any(&[Modifier::B, Modifier::P]) == Some(Modifier::B);
        let mut modifiers = vec![shape];
        modifiers.extend(self.choose(&EDGES).flatten());
        let operation = self.choose(&OPERATIONS);
        let is_coherent = operation.is_some() || self.take_cache_level() > Some(Scope::Block);
        modifiers.extend(if is_coherent { Scope::System } else { Scope::Block }.strong());
        modifiers.extend(self.take_cache_hints().iter());
        modifiers.extend(is_raw.then_some(M::BA));
        match operation {
            Some(operation) => {
                modifiers.extend([M::D, operation]);
                modifiers.extend(reduced_type(operation, ty, is_raw));
            }
            None if is_raw => {
                modifiers.extend(size_modifier(bytes, false).into_iter().chain([M::D]))
            }
            None => {
                match bytes {
                    4 => modifiers.push(M::R),
                    8 => modifiers.push(M::RG),
                    _ => {}
                }
                modifiers.push(M::P);
            }
        }
        let mut operands: Operands = Operand::run(coordinates).collect();
        if !is_load {
            operands.extend(Operand::run(self.read_packed(data, ty)?));
        }
        operands.push(handle);
        let (opcode, words) = match operation {
            Some(_) => (Opcode::SURED, 0),
            None if is_load => (Opcode::SULD, bytes.div_ceil(4) as usize),
            None => (Opcode::SUST, 0),
        };
        let machine = Machine::new(opcode, modifiers.into_iter().collect());
        let loaded = self.emit(machine.into(), &[Type::Word; 4][..words], &operands);
        if is_load { self.write_packed(data, ty, &loaded) } else { Ok(()) }
    }
}

/// With pixels, the surface's format says whether they are signed.
fn reduced_type(operation: M, ty: ptx::Type, is_raw: bool) -> Option<M> {
    match (ty.bits() == 64, matches!(operation, M::MIN | M::MAX)) {
        (is_wide, true) if !is_raw => Some(if is_wide { M::SD64 } else { M::SD32 }),
        (is_wide, true) if ty.is_signed() => Some(if is_wide { M::S64 } else { M::S32 }),
        (is_wide, _) => is_wide.then_some(M::U64),
    }
}
