//! `tcgen05`: the loads, stores and copies of tensor memory, and the products that work in it.

use warpsmith_cubin::CtaGroup;
use warpsmith_isa::{Modifier as M, Modifiers, Opcode};

use super::uniform_run;
use crate::{
    ir::{Binary, Build, Machine, Operand, Operands, Role, Sign, Traits, Type},
    lower::{Lowering, Outcome, Refusal, operands::elements},
    ptx::{self, Base, Modifier, Modifier::*},
};

const TILES: [(Modifier, Option<M>); 5] = [
    (Tile32x32b, None),
    (Tile16x64b, Some(M::_16dp64bit)),
    (Tile16x128b, Some(M::_16dp128bit)),
    (Tile16x256b, Some(M::_16dp256bit)),
    (Tile16x32bx2, Some(M::_16dp32bit_t0_t15)),
];
const REPEATS: [(Modifier, M); 7] = [
    (X2, M::x2),
    (X4, M::x4),
    (X8, M::x8),
    (X16, M::x16),
    (X32, M::x32),
    (X64, M::x64),
    (X128, M::x128),
];
/// The shapes of a copy. Those for several warps are told by how they are dealt out.
const COPIES: [(Modifier, M); 5] = [
    (Tile4x256b, M::_4dp256bit),
    (Tile128x128b, M::_128dp128bit),
    (Warpx20213, M::_2x64dp128bit_lw02_lw13),
    (Warpx20123, M::_2x64dp128bit_lw01_lw23),
    (Warpx4, M::_4x32dp128bit),
];
const KINDS: [(Modifier, Opcode); 7] = [
    (KindF16, Opcode::UTCHMMA),
    (KindTf32, Opcode::UTCHMMA),
    (KindI8, Opcode::UTCIMMA),
    (KindF8f6f4, Opcode::UTCQMMA),
    (KindMxf8f6f4, Opcode::UTCQMMA),
    (KindMxf4, Opcode::UTCOMMA),
    (KindMxf4nvf4, Opcode::UTCOMMA),
];
/// For each buffer that keeps a factor between products: its fill, use, last use and discard.
const COLLECTORS: [([Modifier; 4], [M; 2], Option<M>); 5] = {
    const A: [M; 2] = [M::A_REUSE, M::A_KEEP];
    const B: [M; 2] = [M::B_REUSE, M::B_KEEP];
    [
        ([CollectorAFill, CollectorAUse, CollectorALastuse, CollectorADiscard], A, None),
        ([CollectorB0Fill, CollectorB0Use, CollectorB0Lastuse, CollectorB0Discard], B, None),
        (
            [CollectorB1Fill, CollectorB1Use, CollectorB1Lastuse, CollectorB1Discard],
            B,
            Some(M::BUFFER1),
        ),
        (
            [CollectorB2Fill, CollectorB2Use, CollectorB2Lastuse, CollectorB2Discard],
            B,
            Some(M::BUFFER2),
        ),
        (
            [CollectorB3Fill, CollectorB3Use, CollectorB3Lastuse, CollectorB3Discard],
            B,
            Some(M::BUFFER3),
        ),
    ]
};

impl Lowering<'_> {
    pub(super) fn tensor_memory(&mut self, instruction: &ptx::Instruction) -> Outcome {
        if self.take_any(&[FenceBeforeThreadSync, FenceAfterThreadSync]).is_some() {
            // The hardware keeps the order that the code has.
            self.effect(Opcode::NOP, &[], &[]);
            return Ok(());
        }
        let pair = self.take_cta_group()?;
        if self.take(Aligned) {
            self.take(Sync);
            // These are often left to the first warp by a test of `%tid`. All its lanes are promised
            // to pass alike, and a vote shows that the warp stays together.
            if instruction.find(&[Alloc, Dealloc, RelinquishAllocPermit]).is_some() {
                self.guard = self.guard.take().map(|it| self.test(Opcode::VOTE, &[M::ANY], &[it]));
            }
            self.unguard();
        }
        let actions =
            [Alloc, Dealloc, RelinquishAllocPermit, Ld, St, WaitLd, WaitSt, Mma, Cp, Shift, Commit];
        let action = self.take_any(&actions).ok_or(Refusal::Unsupported)?;
        self.placement.storage.tensor_memory.is_used |= action != RelinquishAllocPermit;
        match action {
            Alloc => self.allocate_columns(instruction, pair.is_some()),
            Dealloc => self.free_columns(instruction),
            RelinquishAllocPermit => self.relinquish_permit(),
            Ld => self.load_tile(instruction),
            St => self.store_tile(instruction),
            WaitLd => {
                let wait = Machine::new(Opcode::NOP, Modifiers::NONE).with_traits(Traits::DRAINS);
                self.emit(wait.into(), &[], &[]);
                Ok(())
            }
            WaitSt => {
                self.effect(Opcode::FENCE, &[M::VIEW, M::ASYNC, M::T], &[]);
                Ok(())
            }
            Mma => self.multiply_in_tensor_memory(instruction, pair),
            Cp => self.copy_to_tensor_memory(instruction, pair),
            Shift => {
                self.take(Down);
                let address = self.tile_address(&instruction.operands[0], 0)?;
                self.start_operation(Opcode::UTCSHIFT, pair.into_iter().chain([M::DOWN]), &address)
            }
            _ => self.commit_operations(instruction, pair),
        }
    }

    /// `.2CTA`, if two blocks work as one. All of a kernel's instructions must agree on that.
    fn take_cta_group(&mut self) -> Outcome<Option<M>> {
        let groups = [(CtaGroup1, CtaGroup::Single), (CtaGroup2, CtaGroup::Pair)];
        let Some(group) = self.choose(&groups) else { return Ok(None) };
        if *self.placement.storage.tensor_memory.group.get_or_insert(group) != group {
            let message = "A kernel cannot use both '.cta_group::1' and '.cta_group::2'";
            return Err(Refusal::Because(message.into()));
        }
        Ok((group == CtaGroup::Pair).then_some(M::_2CTA))
    }

    fn start_operation(
        &mut self,
        opcode: Opcode,
        modifiers: impl IntoIterator<Item = M>,
        operands: &[Operand],
    ) -> Outcome {
        self.emit(Machine::new(opcode, Modifiers::from_iter(modifiers)).into(), &[], operands);
        Ok(())
    }

    /// The register part of an address in tensor memory, and its offset.
    fn split_address(&mut self, operand: &ptx::Operand) -> Outcome<(Operand, u32)> {
        let base = match *operand {
            ptx::Operand::Address(ptx::Address { base: Base::Register(register), offset }) => {
                (self.register(register), offset)
            }
            ptx::Operand::Address(ptx::Address { base: Base::Absolute, offset }) => {
                (Operand::ZERO, offset)
            }
            _ => return Err(Refusal::Unsupported),
        };
        Ok((self.resize(base.0, Type::Word, Sign::Unsigned), base.1 as u32))
    }

    fn whole_address(&mut self, operand: &ptx::Operand) -> Outcome<Operand> {
        let (base, offset) = self.split_address(operand)?;
        Ok(self.binary_with(Binary::Add, base, offset.into()))
    }

    /// The operands of an address, `further` columns on.
    fn tile_address(&mut self, operand: &ptx::Operand, further: u32) -> Outcome<Operands> {
        let (base, offset) = self.split_address(operand)?;
        let offset = Operand::word(offset.wrapping_add(further));
        Ok([base.with_role(Role::UniformBase), offset.with_role(Role::Offset)][..].into())
    }

    /// The accesses that move a tile, each with how many columns on it starts. The halves of a warp
    /// that has its tile in two parts take one each.
    fn tile_accesses(
        &mut self,
        opcode: Opcode,
        split: Option<&ptx::Operand>,
    ) -> Vec<(Machine, u32)> {
        self.take(X1);
        let packing = self.choose(&[(Pack16b, M::PACK16BIT), (Unpack16b, M::EXPAND16BIT)]);
        let modifiers = [self.choose(&TILES).flatten(), self.choose(&REPEATS), packing];
        let first = Machine::new(opcode, modifiers.into_iter().flatten().collect())
            .with_traits(Traits::ALIGNED);
        match split {
            Some(&ptx::Operand::Immediate(columns)) => {
                let second = first.without(M::_16dp32bit_t0_t15).with(M::_16dp32bit_t16_t31);
                vec![(first, 0), (second, columns as u32)]
            }
            _ => vec![(first, 0)],
        }
    }

    fn load_tile(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let reduces = self.take(Red);
        let (data, rest) =
            (&instruction.operands[0], &instruction.operands[1 + usize::from(reduces)..]);
        let types = vec![Type::Word; elements(data).len()];
        let mut words = Vec::new();
        for (load, further) in self.tile_accesses(Opcode::LDTM, rest.get(1)) {
            let mut operands = self.tile_address(&rest[0], further)?;
            operands.extend(words.iter().map(|word: &Operand| word.with_role(Role::Tied)));
            words = self.emit(load.into(), &types, &operands).into_vec();
        }
        if reduces {
            let extreme = self.extreme_of_tile(instruction.types[0], &words);
            self.write(&instruction.operands[1], extreme)?;
        }
        self.write_packed(data, ptx::Type::B32, &words)
    }

    /// The reduction of `tcgen05.ld.red`, as a tree.
    fn extreme_of_tile(&mut self, ty: ptx::Type, words: &[Operand]) -> Operand {
        let (is_minimum, by_magnitude) = (self.take_any(&[Min, Max]) == Some(Min), self.take(Abs));
        let machine = Machine::new(Opcode::FMNMX, self.take_flags(&[(PropagateNan, M::NAN)]));
        let which = if is_minimum { Binary::Minimum } else { Binary::Maximum };
        let read = |word: &Operand| if by_magnitude { word.absolute() } else { *word };
        let mut level = Vec::from_iter(words.iter().map(read));
        while level.len() > 1 {
            level = Vec::from_iter(level.chunks(2).map(|pair| match ty {
                ptx::Type::F32 => {
                    let operands = [pair[0], pair[1], Operand::TRUE.inverted_if(!is_minimum)];
                    self.value(machine, Type::Word, &operands)
                }
                _ => self.binary(which(Sign::of(ty.is_signed())), pair[0], pair[1]),
            }));
        }
        level[0]
    }

    fn store_tile(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [address, split @ .., data] = &instruction.operands[..] else {
            return Err(Refusal::Unsupported);
        };
        let words = self.read_packed(data, ptx::Type::B32)?;
        for (store, further) in self.tile_accesses(Opcode::STTM, split.first()) {
            let mut operands = self.tile_address(address, further)?;
            operands.extend(Operand::run(words.iter().copied()));
            self.emit(store.into(), &[], &operands);
        }
        Ok(())
    }

    fn copy_to_tensor_memory(
        &mut self,
        instruction: &ptx::Instruction,
        pair: Option<M>,
    ) -> Outcome {
        self.take_any(&[Tile128x256b, Tile64x128b, Tile32x128b]);
        let padding = instruction.types.last().map(|&ty| match ty {
            ptx::Type::B6x16P32 => M::U6x16P32,
            _ => M::U4x16P64,
        });
        let modifiers = [Some(M::T), Some(M::S), pair, self.choose(&COPIES), padding];
        let mut operands = self.tile_address(&instruction.operands[0], 0)?;
        operands.extend(Operand::run(self.read_packed(&instruction.operands[1], ptx::Type::B64)?));
        self.start_operation(Opcode::UTCCP, modifiers.into_iter().flatten(), &operands)
    }

    fn commit_operations(&mut self, instruction: &ptx::Instruction, pair: Option<M>) -> Outcome {
        self.take(ArriveOne);
        let mut operands = uniform_run([self.shared_address(&instruction.operands[0])?]);
        let multicast = self.take_multicast().then_some(M::MULTICAST);
        if let Some(mask) = instruction.operands.get(1) {
            operands.push(self.read_extended(mask, ptx::Type::U16)?);
        }
        self.start_operation(Opcode::UTCBAR, pair.into_iter().chain(multicast), &operands)
    }

    fn multiply_in_tensor_memory(
        &mut self,
        instruction: &ptx::Instruction,
        pair: Option<M>,
    ) -> Outcome {
        let opcode = self.choose(&KINDS).ok_or(Refusal::Unsupported)?;
        let is_scaled = self.take(BlockScale);
        let mut modifiers = Vec::from_iter(pair);
        modifiers.extend(self.take_flags(&[(Ws, M::WS), (Ashift, M::ASHIFT)]).iter());
        modifiers.extend(self.take_collector());
        modifiers.extend(if is_scaled { self.take_scale_size(instruction)? } else { None });

        let [sum, a, b, rest @ ..] = &instruction.operands[..] else {
            return Err(Refusal::Unsupported);
        };
        let mut operands = match a {
            ptx::Operand::Address(_) => uniform_run([self.whole_address(a)?]),
            _ => Operand::run(self.read_packed(a, ptx::Type::B64)?).collect(),
        };
        operands.extend(Operand::run(self.read_packed(b, ptx::Type::B64)?));
        operands.push(self.whole_address(sum)?);
        let (metadata, rest) = match self.take(Sp) {
            true => (self.whole_address(&rest[0])?, &rest[1..]),
            false => (Operand::ZERO, rest),
        };
        if instruction.has(Sp) {
            self.placement.storage.sparse_tensor_products.push(opcode);
        }
        // The pair is never the null register.
        let description = self.read(&rest[0], ptx::Type::B32)?;
        if description.is_zero() {
            return Err(Refusal::Because("An instruction descriptor of zero is not valid".into()));
        }
        operands.extend(Operand::run([metadata, description]));

        let (masks, accumulates, halvings) = match &rest[1..] {
            [of_a, of_b, accumulates] if is_scaled => {
                (vec![self.whole_address(of_a)?, self.whole_address(of_b)?], accumulates, None)
            }
            [accumulates, zeros] if instruction.has(Ws) => {
                (self.read_packed(zeros, ptx::Type::B64)?.into_vec(), accumulates, None)
            }
            [lanes @ ptx::Operand::Vector(_), accumulates, halvings @ ..] => {
                (self.read_packed(lanes, ptx::Type::B32)?.into_vec(), accumulates, halvings.first())
            }
            [accumulates, halvings @ ..] => (Vec::new(), accumulates, halvings.first()),
            [] => return Err(Refusal::Unsupported),
        };
        if is_scaled || !masks.iter().all(|word| word.is_zero()) {
            operands.extend(Operand::run(masks));
        }
        operands.push(self.read(accumulates, ptx::Type::Pred)?);
        if let Some(&ptx::Operand::Immediate(count @ 1..)) = halvings {
            operands.push(Operand::literal(count as u32));
        }
        self.start_operation(opcode, modifiers, &operands)
    }

    fn take_collector(&mut self) -> Vec<M> {
        let taken = COLLECTORS.into_iter().find_map(|(uses, [reuse, keep], buffer)| {
            let [fills, reuses, ends, discards] = uses;
            let choices = [
                (fills, [None, Some(keep)]),
                (reuses, [Some(reuse), Some(keep)]),
                (ends, [Some(reuse), None]),
                (discards, [None; 2]),
            ];
            Some(self.choose(&choices)?.into_iter().chain([buffer]).flatten().collect())
        });
        taken.unwrap_or_default()
    }

    /// What says how many elements share a scale: 32, unless they are nibbles in blocks of 16.
    fn take_scale_size(&mut self, instruction: &ptx::Instruction) -> Outcome<Option<M>> {
        let size = self.take_any(&[ScaleVec1X, ScaleVec2X, ScaleVec4X, Block16, Block32]);
        match (instruction.find(&[KindMxf8f6f4, KindMxf4, KindMxf4nvf4]), size) {
            (Some(KindMxf8f6f4), None | Some(ScaleVec1X | Block32)) => Ok(Some(M::SF)),
            (Some(KindMxf4), None)
            | (Some(KindMxf4 | KindMxf4nvf4), Some(ScaleVec2X | Block32)) => Ok(None),
            (Some(KindMxf4nvf4), Some(ScaleVec4X | Block16)) => Ok(Some(M::_4X)),
            _ => Err(Refusal::Because(format!(
                "The size of the scales does not suit '{instruction}'"
            ))),
        }
    }
}
