//! Bulk copies from global memory to another block, where the hardware copies only to the block that
//! asks. The driver has a function for each kind.

use warpsmith_cubin::copy_function;

use super::{MULTICASTS, bulk::DIMENSIONS};
use crate::{
    ir::{Binary, Build, Condition, Operand, Sign, Traits},
    lower::{
        Lowering, Outcome, Refusal, call::address_in_table, generic::RANK_SHIFT, operands::Words,
        passing::Shape,
    },
    ptx::{self, Modifier},
};

const ADDRESS: Shape = Shape { words: 2, alignment: 8, is_unsized: false };
const WORD: Shape = Shape { words: 1, alignment: 4, is_unsized: false };
/// These have room for the most dimensions, and offsets have 16 bits.
const COORDINATES: Shape = Shape { words: 5, ..WORD };
const OFFSETS: Shape = Shape { words: 2, ..WORD };

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RemoteCopy {
    /// Those of its tensor, if it copies from one.
    dimensions: Option<usize>,
    is_im2col: bool,
    multicasts: bool,
}

impl RemoteCopy {
    /// The kind of a `cp`, if it may be such a copy.
    pub fn of(instruction: &ptx::Instruction) -> Option<Self> {
        let has = |modifier| instruction.has(modifier);
        (has(Modifier::SharedCluster) && has(Modifier::Global)).then(|| Self {
            dimensions: DIMENSIONS.iter().position(|it| has(it.0)).map(|index| index + 1),
            is_im2col: has(Modifier::Im2col),
            multicasts: instruction.find(&MULTICASTS).is_some(),
        })
    }

    pub fn multicasts(self) -> bool {
        self.multicasts
    }

    pub fn driver_function(self) -> String {
        copy_function(self.dimensions, self.is_im2col, self.multicasts)
    }

    /// What the linker knows that function by.
    pub fn signature(self) -> String {
        let extent = if self.dimensions.is_some() { "b20" } else { "i" };
        let offsets = if self.is_im2col { "b6" } else { "" };
        let mask = if self.multicasts { "i" } else { "" };
        format!("#vll{extent}l{offsets}{mask}l")
    }
}

impl Lowering<'_> {
    /// Leaves the rest of the instruction to the lanes that copy to their own block.
    ///
    /// A module that so much as names a function for the others costs gigabytes of device memory. So
    /// one that cannot meet another block has none, and traps instead.
    pub(super) fn divert_remote_copy(
        &mut self,
        instruction: &ptx::Instruction,
        copy: RemoteCopy,
    ) -> Outcome {
        if instruction.has(Modifier::Relaxed) {
            return Err(Refusal::Unsupported);
        }
        let Some(callee) = self.surroundings.layout.implied_call(&copy.driver_function()) else {
            let is_remote = self.is_in_other_block(&instruction.operands[0])?;
            self.trap_if(is_remote);
            return Ok(());
        };
        self.unguard();
        let is_remote = match copy.multicasts {
            true => self.may_multicast(instruction)?,
            false => self.is_in_other_block(&instruction.operands[0])?,
        };
        self.divert(is_remote, |this| {
            let (shapes, arguments): (Vec<_>, Vec<_>) =
                this.copy_arguments(instruction, copy)?.into_iter().unzip();
            let target = (callee, address_in_table(callee));
            this.call_out(target, Traits::empty(), &arguments, [&shapes, &[]]);
            Ok(())
        })
    }

    fn is_in_other_block(&mut self, place: &ptx::Operand) -> Outcome<Operand> {
        let (address, window) = (self.shared_address(place)?, self.shared_window());
        let difference = self.binary(Binary::Xor, address, window);
        let rank =
            self.binary_with(Binary::ShiftRight(Sign::Unsigned), difference, RANK_SHIFT.into());
        Ok(self.is_nonzero(rank))
    }

    /// As with ptxas, only a block outside any cluster serves itself.
    fn may_multicast(&mut self, instruction: &ptx::Instruction) -> Outcome<Operand> {
        let mask = self.receivers(instruction)?;
        let names_others =
            self.compare(Condition::NotEqual, Sign::Unsigned, mask, Operand::word(1));
        let is_in_cluster = self.is_in_cluster();
        Ok(self.or(names_others, is_in_cluster))
    }

    /// The mask of a multicast, which only the cache policy follows.
    fn receivers(&mut self, instruction: &ptx::Instruction) -> Outcome<Operand> {
        let skipped = usize::from(instruction.has(Modifier::L2CacheHint));
        let mask = instruction.operands.iter().nth_back(skipped).ok_or(Refusal::Unsupported)?;
        let mask = self.read(mask, ptx::Type::B16)?;
        Ok(self.extend_narrow(Sign::Unsigned, 16, mask))
    }

    fn copy_arguments(
        &mut self,
        instruction: &ptx::Instruction,
        copy: RemoteCopy,
    ) -> Outcome<Vec<(Shape, Words)>> {
        let (source, extent, rest) = match &instruction.operands[1..] {
            [ptx::Operand::Indexed(tensor), rest @ ..] => {
                (&tensor[0], (COORDINATES, self.read_packed(&tensor[1], ptx::Type::S32)?), rest)
            }
            [source, size, rest @ ..] => {
                (source, (WORD, self.read_packed(size, ptx::Type::U32)?), rest)
            }
            _ => return Err(Refusal::Unsupported),
        };
        let mut arguments = vec![
            (ADDRESS, self.wide_shared_address(&instruction.operands[0])?),
            (ADDRESS, self.far_address(source)?),
            extent,
            (ADDRESS, self.wide_shared_address(&rest[0])?),
        ];
        if copy.is_im2col {
            arguments.push((OFFSETS, self.read_packed(&rest[1], ptx::Type::U16)?));
        }
        if copy.multicasts {
            arguments.push((WORD, Words::from_slice(&[self.receivers(instruction)?])));
        }
        let policy = match rest.last().filter(|_| instruction.has(Modifier::L2CacheHint)) {
            Some(policy) => self.read_packed(policy, ptx::Type::B64)?,
            None => Words::from_slice(&[Operand::ZERO; 2]),
        };
        arguments.push((ADDRESS, policy));
        Ok(arguments)
    }

    fn wide_shared_address(&mut self, place: &ptx::Operand) -> Outcome<Words> {
        Ok(Words::from_slice(&[self.shared_address(place)?, Operand::ZERO]))
    }
}
