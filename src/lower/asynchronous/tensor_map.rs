//! Editing tensor maps on the device, and handing them to the unit that reads them.

use warpsmith_isa::{
    Feature, Modifier as M, Opcode, SpecialRegister,
    tensor_map::{self as layout, Field},
};

use crate::{
    ir::{Binary, Build, Op, Operand, Sign, Type},
    lower::{Lowering, Outcome, Refusal, memory::Place, order::Scope},
    ptx::{self, Modifier},
};

impl Lowering<'_> {
    pub(super) fn replace_in_tensor_map(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        self.take_all(&[Replace, Tile]);
        self.placement.storage.edits_tensor_maps = true;
        let map = self.place(&instruction.operands[0])?;
        let (axis, new) = match &instruction.operands[1..] {
            [ptx::Operand::Immediate(axis), new] => (*axis as u32, new),
            [new] => (0, new),
            _ => return Err(Refusal::Unsupported),
        };
        let new = self.read(new, instruction.types[1])?;
        let less_one = |this: &mut Self| this.binary_with(Binary::Subtract, new, 1);
        let halves = |this: &mut Self, [low, high]: [Field; 2], wide| {
            vec![(low, this.low(wide)), (high, this.high(wide))]
        };
        let name = self.take_any(&[
            GlobalAddress,
            Rank,
            BoxDim,
            GlobalDim,
            GlobalStride,
            ElementStride,
            Elemtype,
            InterleaveLayout,
            SwizzleMode,
            SwizzleAtomicity,
            FillMode,
        ]);
        let target = self.surroundings.target;
        let packs = target.has(Feature::PACKED_TENSORS);
        let changes = match (name.ok_or(Refusal::Unsupported)?, new.bits()) {
            (GlobalAddress, _) => halves(self, layout::ADDRESS, new),
            (Rank, _) => vec![(layout::LAST_AXIS, new)],
            (BoxDim, _) => vec![(layout::box_size(axis), less_one(self))],
            (GlobalDim, _) => vec![(layout::size(axis), less_one(self))],
            (ElementStride, _) => vec![(layout::step(axis), less_one(self))],
            // No axis follows the last one, so its stride has no place and no use.
            (GlobalStride, _) if axis + 1 == layout::MAX_RANK => Vec::new(),
            (GlobalStride, _) => {
                let shift = layout::STRIDE_SHIFT.into();
                let units = self.binary_with(Binary::ShiftRight(Sign::Unsigned), new, shift);
                halves(self, layout::stride(axis), units)
            }
            (Elemtype, Some(number @ layout::FIRST_PACKED_TYPE..)) if !packs => {
                return Err(Refusal::Because(format!(
                    "Tensor element type {number} is not supported"
                )));
            }
            (Elemtype, Some(number)) => {
                let (element, is_tf32) = layout::element_code(number as u32);
                let flag = Operand::word(is_tf32.into());
                vec![(layout::ELEMENT, Operand::word(element)), (layout::ROUNDS_TO_TF32, flag)]
            }
            (SwizzleMode, Some(mode)) if target.has(Feature::SWIZZLE_OF_96) => {
                let flag = Operand::word((mode == 4).into());
                vec![(layout::SWIZZLE, new), (layout::SWIZZLES_96, flag)]
            }
            (SwizzleMode, Some(mode @ 4..)) => {
                return Err(Refusal::Because(format!("Swizzle mode {mode} is not supported")));
            }
            (SwizzleMode, _) => vec![(layout::SWIZZLE, new)],
            (SwizzleAtomicity, _) => vec![(layout::SWIZZLE_ATOMICITY, new)],
            (InterleaveLayout, _) => vec![(layout::INTERLEAVE, new)],
            (FillMode, _) => vec![(layout::FILLS_WITH_NAN, new)],
            _ => return Err(Refusal::Unsupported),
        };
        changes.into_iter().for_each(|(field, value)| self.replace_field(map, field, value));
        Ok(())
    }

    fn replace_field(&mut self, map: Place, field: Field, mut value: Operand) {
        let address = self.binary_with(Binary::Add, map.address, (4 * field.word).into());
        let mut operands = self.address_operands(Place { address, ..map });
        if field.mask() != u32::MAX {
            let old = self.value(map.load(4, false), Type::Word, &operands);
            let kept = self.and(old, Operand::word(!field.mask()));
            let moved = self.binary_with(Binary::ShiftLeft, value, field.shift.into());
            let placed = self.and(moved, Operand::word(field.mask()));
            value = self.or(kept, placed);
        }
        operands.push(value);
        self.emit(map.store(4).into(), &[], &operands);
    }

    /// `tensormap.cp_fenceproxy`: each lane copies a word, past the multiprocessor's cache.
    pub(super) fn publish_tensor_map(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        self.take_all(&[CpFenceproxy, TensormapGeneric, Release, Sync, Aligned]);
        let scope = self.take_scope().map_or(Scope::Device, |scope| scope.max(Scope::Device));
        let lane = self.word(Opcode::S2R, &[], &[Operand::special(SpecialRegister::LANEID)]);
        let offset = self.binary_with(Binary::ShiftLeft, lane, 2);
        let mut own_word = |operand| {
            let map = self.place(operand)?;
            let offset = self.resize(offset, map.address.ty, Sign::Unsigned);
            let address = self.add(map.address, offset);
            Ok(self.address_operands(Place { address, ..map }))
        };
        let (mut to, from) =
            (own_word(&instruction.operands[0])?, own_word(&instruction.operands[1])?);
        to.push(self.word(Opcode::LDS, &[], &from));
        let exchange = [[M::E, M::EXCH], scope.strong()].concat();
        self.value(Op::machine(Opcode::ATOMG, &exchange), Type::Word, &to);
        Ok(())
    }
}
