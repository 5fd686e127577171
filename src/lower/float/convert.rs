//! Conversions to, from and between floating-point formats.

use warpsmith_isa::{
    Modifier as M, Modifiers,
    Opcode::{self, *},
};

use super::{PLAIN, ROUNDINGS, minus_zero, pair_format, spread};
use crate::ir::Sign;
use crate::{
    ir::{Binary, Build, Machine, Operand, Type},
    lower::{
        Lowering, Outcome, Refusal,
        operands::{held_in, sign_of},
    },
    ptx::{self, Modifier, Type::*},
};

const INTEGER_ROUNDINGS: [(Modifier, Option<M>); 4] = [
    (Modifier::Rni, None),
    (Modifier::Rzi, Some(M::TRUNC)),
    (Modifier::Rmi, Some(M::FLOOR)),
    (Modifier::Rpi, Some(M::CEIL)),
];

const CLAMPS: [(Modifier, M); 2] = [(Modifier::Relu, M::RELU), (Modifier::Satfinite, M::SATFINITE)];

/// The last place of a `tf32`, among the bits of a single.
const TF32_UNIT: u64 = 1 << 13;

/// Two `ue8m0` that are one.
const UNIT_SCALES: Operand = Operand::word(0x7f7f);

/// How an instruction names the elements of a type: as its result's, and as its source's.
fn names(ty: ptx::Type) -> Outcome<[M; 2]> {
    Ok(match ty {
        U8 => [M::U8, M::FROM_U8],
        S8 => [M::S8, M::FROM_S8],
        U16 => [M::U16, M::FROM_U16],
        S16 => [M::S16, M::FROM_S16],
        U32 => [M::U32, M::FROM_U32],
        S32 => [M::S32, M::FROM_S32],
        U64 => [M::U64, M::FROM_U64],
        S64 => [M::S64, M::FROM_S64],
        E4m3x2 | E4m3x4 => [M::E4M3, M::FROM_E4M3],
        E5m2x2 | E5m2x4 => [M::E5M2, M::FROM_E5M2],
        E2m3x2 | E2m3x4 => [M::E2M3, M::FROM_E2M3],
        E3m2x2 | E3m2x4 => [M::E3M2, M::FROM_E3M2],
        E2m1x2 | E2m1x4 => [M::E2M1, M::FROM_E2M1],
        S2f6x2 => [M::S2_6, M::FROM_S2_6],
        Ue8m0x2 => [M::E8, M::FROM_E8],
        F16 | F16x2 => [M::F16, M::FROM_F16],
        Bf16 | Bf16x2 => [M::BF16, M::FROM_BF16],
        Tf32 => [M::TF32, M::FROM_F32],
        F32 => [M::F32, M::FROM_F32],
        F64 => [M::F64, M::FROM_F64],
        _ => return Err(Refusal::Unsupported),
    })
}

/// Whether it is two numbers of eight bits or fewer.
fn is_narrow_pair(ty: ptx::Type) -> bool {
    matches!(ty, E4m3x2 | E5m2x2 | E2m3x2 | E3m2x2 | E2m1x2 | Ue8m0x2 | S2f6x2)
}

/// One `cvt`.
#[derive(Clone, Copy)]
struct Conversion {
    to: ptx::Type,
    from: ptx::Type,
    /// The rounding and the clamps.
    mode: Modifiers,
    flushes: bool,
    source: Operand,
    /// What each of a pair is multiplied by on its way from a narrow type, or divided by.
    scales: Operand,
}

impl Conversion {
    fn exact(to: ptx::Type, from: ptx::Type, source: Operand) -> Self {
        Self { to, from, mode: PLAIN, flushes: false, source, scales: UNIT_SCALES }
    }

    /// The conversion as `opcode` spells it. Most leave out `F32` and `S32`, their defaults.
    fn machine(self, opcode: Opcode) -> Outcome<Machine> {
        let is_spelled = |ty| matches!(opcode, F2F | F2FP | I2FP) || !matches!(ty, F32 | S32);
        let to = is_spelled(self.to).then_some(names(self.to)?[0]);
        let from = (is_spelled(self.from) && opcode != FRND).then_some(names(self.from)?[1]);
        Ok(Machine::new(opcode, self.mode.iter().chain(to).chain(from).collect()))
    }

    fn flushing(self) -> Self {
        Self { mode: if self.flushes { self.mode.with(M::FTZ) } else { self.mode }, ..self }
    }

    /// Whether it rounds toward an infinity, which the quick instructions cannot.
    fn is_directed(self) -> bool {
        [M::RM, M::RP, M::FLOOR, M::CEIL].into_iter().any(|one| self.mode.contains(one))
    }
}

impl Lowering<'_> {
    pub fn convert_float(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [to, from] = instruction.types[..] else { return Err(Refusal::Unsupported) };
        let integral = self.choose(&INTEGER_ROUNDINGS);
        let rounding = self.choose(&ROUNDINGS).or(integral).flatten();
        let mode = self.take_flags(&CLAMPS).iter().chain(rounding).collect();
        let (flushes, saturates) = (self.take(Modifier::Ftz), self.take(Modifier::Sat));
        let mut conversion =
            Conversion { mode, flushes, ..Conversion::exact(to, from, Operand::ZERO) };
        if self.take(Modifier::Rs) {
            return self.round_stochastically(instruction, conversion);
        }
        let [source, second] = self.sources(instruction, from)?;
        conversion.source = source;
        if let Some(last) =
            instruction.operands.last().filter(|_| self.take(Modifier::ScaledByPair))
        {
            conversion.scales = self.read(last, B16)?;
        }
        let mut result = match (to, from) {
            (Tf32, _) if self.take(Modifier::Rna) => self.round_away_to_tf32(conversion),
            _ if matches!(to, Tf32 | F16x2 | Bf16x2) || is_narrow_pair(to) => {
                self.packed(conversion, second)?
            }
            _ if !from.is_float() => self.integer_to_float(conversion)?,
            _ if !to.is_float() => self.float_to_integer(conversion)?,
            _ if to != from => self.change_format(conversion)?,
            _ if integral.is_some() => self.converted(FRND, conversion.flushing())?,
            (F32, _) if flushes && saturates => {
                let clamped = self.plus(PLAIN.with(M::FTZ).with(M::SAT), Operand::ZERO, source);
                return self.finish_with(instruction, clamped);
            }
            (F32, _) if flushes => self.flushed(source),
            (F16 | Bf16, _) if !saturates => {
                let addition = Machine::new(HADD2, pair_format(to).into_iter().collect());
                self.value(addition, Type::Word, &[minus_zero(Type::Word), spread(source, to)])
            }
            _ => source,
        };
        // Integer results are clamped to their range in any case.
        if saturates && to.is_float() {
            result = self.saturated(result, to);
        }
        let destination = &instruction.operands[0];
        if let &ptx::Operand::Register(register) = destination
            && self.register_type(register).bits() > to.bits()
        {
            result = self.extend_narrow(sign_of(to), to.bits(), result);
        }
        self.write_extended(destination, result, sign_of(to))
    }

    fn converted(&mut self, opcode: Opcode, conversion: Conversion) -> Outcome<Operand> {
        Ok(self.value(conversion.machine(opcode)?, held_in(conversion.to), &[conversion.source]))
    }

    /// No integer gives a subnormal single, so there is nothing to flush.
    fn integer_to_float(&mut self, conversion: Conversion) -> Outcome<Operand> {
        let Conversion { to, from, source, .. } = conversion;
        if to != F32 || from.bits() > 32 || conversion.is_directed() {
            return self.converted(I2F, conversion);
        }
        // Two instructions on the integer pipe cost less than one on the conversion unit.
        let source = self.extend_narrow(sign_of(from), from.bits(), source);
        let from = if from.is_signed() { S32 } else { U32 };
        self.converted(I2FP, Conversion { from, source, ..conversion })
    }

    fn float_to_integer(&mut self, mut conversion: Conversion) -> Outcome<Operand> {
        let packs = self.surroundings.target.has_opcode(F2IP);
        if packs && conversion.to.bits() == 8 && conversion.from == F32 && !conversion.is_directed()
        {
            // The instruction that packs two bytes is quicker than the conversion unit.
            let machine = conversion.machine(F2IP)?.with(M::FROM_F32).with(M::NTZ);
            return Ok(self.value(
                machine,
                Type::Word,
                &[Operand::ZERO, conversion.source, Operand::ZERO],
            ));
        }
        if conversion.to.bits() < 64 && conversion.from != F64 {
            conversion.mode = conversion.flushing().mode.with(M::NTZ);
        } else if conversion.flushes && conversion.is_directed() {
            conversion.source = self.flushed(conversion.source);
        }
        self.converted(F2I, conversion)
    }

    fn change_format(&mut self, mut conversion: Conversion) -> Outcome<Operand> {
        let Conversion { to, from, flushes, source, .. } = conversion;
        Ok(match (to, from) {
            (F32, F16) => {
                self.word(HADD2, &[M::F32], &[minus_zero(Type::Word), spread(source, F16)])
            }
            (F32, Bf16) if !flushes => self.binary_with(Binary::ShiftLeft, source, 16),
            (F32, Bf16) => {
                self.converted(F2F, Conversion { mode: PLAIN, ..conversion }.flushing())?
            }
            (Bf16, F32) if flushes => self.converted(F2F, conversion.flushing())?,
            (F16 | Bf16, F32) if !conversion.is_directed() => {
                self.packed(Conversion { source: Operand::ZERO, ..conversion }, source)?
            }
            (F32, _) if flushes => {
                let single = self.converted(F2F, conversion)?;
                self.flushed(single)
            }
            _ => {
                // As with ptxas, a subnormal single may round away from zero to the least `f16`.
                if flushes && to != F16 {
                    conversion.source = self.flushed(source);
                }
                self.converted(F2F, conversion)?
            }
        })
    }

    /// The conversions of `F2FP`. Of two singles, the `second` goes to the lower place.
    fn packed(&mut self, conversion: Conversion, second: Operand) -> Outcome<Operand> {
        let Conversion { to, from, source: first, scales, .. } = conversion;
        let above = match to {
            S2f6x2 => self.binary_with(Binary::ShiftLeft, scales, 16),
            _ => Operand::ZERO,
        };
        let (layout, operands): (_, &[Operand]) = match (to, from) {
            (Tf32, _) => (M::PACK_B, &[first]),
            (to, F32) if is_narrow_pair(to) => (M::PACK_AB_MERGE_C, &[first, second, above]),
            (to, _) if is_narrow_pair(to) => (M::UNPACK_B_MERGE_C, &[first, above]),
            (_, F32) => (M::PACK_AB, &[first, second]),
            (Bf16x2, from) if from != Ue8m0x2 => (M::UNPACK_B, &[first, scales]),
            _ => (M::UNPACK_B, &[first]),
        };
        Ok(self.value(conversion.machine(F2FP)?.with(layout), Type::Word, operands))
    }

    /// The low and the high element of a pair of narrow floats.
    pub(super) fn as_singles(&mut self, ty: ptx::Type, pair: Operand) -> Outcome<[Operand; 2]> {
        let [halves, half] = if ty == Ue8m0x2 { [Bf16x2, Bf16] } else { [F16x2, F16] };
        let pair = self.packed(Conversion::exact(halves, ty, pair), Operand::ZERO)?;
        let high = self.binary_with(Binary::ShiftRight(Sign::Unsigned), pair, 16);
        let mut widen = |source| self.change_format(Conversion::exact(F32, half, source));
        Ok([widen(pair)?, widen(high)?])
    }

    /// `cvt.rs`. Of four singles, the first two leave the random bits that the others need in the
    /// word that they are merged with.
    fn round_stochastically(
        &mut self,
        instruction: &ptx::Instruction,
        conversion: Conversion,
    ) -> Outcome {
        let [_, sources @ .., random] = &instruction.operands[..] else {
            return Err(Refusal::Unsupported);
        };
        let mut singles = Vec::new();
        for source in sources {
            singles.extend(self.read_packed(source, F32)?);
        }
        let layout = if singles.len() == 2 { M::PACK_AB } else { M::PACK_AB_MERGE_C };
        let machine = conversion.machine(F2FP)?.with(layout).with(M::RS);
        let random = self.read(random, B32)?;
        let result = (singles.chunks(2))
            .fold(random, |rest, pair| self.value(machine, Type::Word, &[pair[0], pair[1], rest]));
        self.finish_with(instruction, result)
    }

    /// `cvt.rna`, which the hardware lacks: a tie goes away from zero.
    fn round_away_to_tf32(&mut self, Conversion { mode, source, .. }: Conversion) -> Operand {
        let infinity = Operand::float(f32::INFINITY);
        let is_finite = self.holds(source.absolute(), M::LT, infinity);
        let raised = self.binary_with(Binary::Add, source, TF32_UNIT / 2);
        let raised = self.select(is_finite, raised, source);
        let rounded = self.binary_with(Binary::And, raised, TF32_UNIT.wrapping_neg());
        if !mode.contains(M::SATFINITE) {
            return rounded;
        }
        let is_finite = self.holds(rounded.absolute(), M::LT, infinity);
        let lowered = self.binary_with(Binary::Subtract, rounded, TF32_UNIT);
        self.select(is_finite, rounded, lowered)
    }
}
