//! Pairs of instructions that the machine has one instruction for: extremes of three terms or of
//! a sum, comparisons that give 1.0 or a bound, negated multiplications, and conversions to packed
//! bytes.

use warpsmith_isa::{
    Adjust, Feature,
    Modifier::*,
    Modifiers,
    Opcode::{self, *},
};

use super::word::Selector;
use crate::ir::{Build, Machine, Operand, Operands, Type};

impl Selector<'_, '_> {
    /// One instruction for this one and for what computes its operands, if there is one.
    pub fn idiom(&mut self, machine: Machine, operands: &[Operand]) -> Option<Operand> {
        let (machine, operands) = match (machine.opcode, operands) {
            (VIMNMX, _) if !self.state.generation.has_opcode(VIMNMX3) => return None,
            (FMNMX, &[left, right, which]) if self.state.generation.has_opcode(FMNMX3) => (self
                .float_extreme(machine, left, right, which))
            .or_else(|| self.float_extreme(machine, right, left, which))?,
            (I2IP, _) if !self.state.generation.has_opcode(F2IP) => return None,
            (VIMNMX, &[left, right, which]) => (self.extreme(machine, left, right, which))
                .or_else(|| self.extreme(machine, right, left, which))?,
            (SEL, &[if_true, if_false, predicate]) => self
                .truth(if_true, if_false, predicate)
                .or_else(|| self.bound([if_true, if_false], predicate))?,
            (FADD, &[zero, term]) if zero.negated().is_zero() => self.sign_change(machine, term)?,
            (I2IP, &[high, low, rest]) => self.packed_bytes(machine, [high, low], rest)?,
            _ => return None,
        };
        Some(self.builder.value(machine, Type::Word, &operands))
    }

    /// The instruction that gives `machine`'s word, fused with its operands' if it can be.
    pub fn fused(&mut self, machine: Machine, operands: &[Operand]) -> Operand {
        (self.idiom(machine, operands))
            .unwrap_or_else(|| self.builder.value(machine, Type::Word, operands))
    }

    /// The instruction that computes `operand` for no other reader.
    fn feeder(&mut self, operand: Operand) -> Option<(Machine, Operands)> {
        if !self.is_sole_use(operand) {
            return None;
        }
        self.selected(operand).map(|(machine, operands, _)| (machine, operands))
    }

    /// The least or the greatest of three singles.
    fn float_extreme(
        &mut self,
        outer: Machine,
        term: Operand,
        other: Operand,
        which: Operand,
    ) -> Option<(Machine, Operands)> {
        let (inner, sources) = self.feeder(term).filter(|_| term.adjust.is_empty())?;
        let [first, second, same] = sources[..] else { return None };
        let constants = [first, second, other].into_iter().filter(|it| it.value().is_none());
        (inner == outer && same == which && !outer.has(XORSIGN) && constants.count() <= 1).then(
            || (Machine { opcode: FMNMX3, ..outer }, [first, second, other, which][..].into()),
        )
    }

    fn extreme(
        &mut self,
        outer: Machine,
        term: Operand,
        other: Operand,
        which: Operand,
    ) -> Option<(Machine, Operands)> {
        let (inner, sources) = self.feeder(term).filter(|_| term.adjust.is_empty())?;
        let (format, is_maximum) = (outer.modifiers.without(RELU), which == Operand::FALSE);
        let is_packed = outer.has(S16x2) || outer.has(U16x2);
        let is_signed = !outer.has(U32) && !outer.has(U16x2);
        let is_alike = inner.modifiers.without(RELU) == format;
        let three = |opcode: Opcode, machine: Machine, terms: [Operand; 3]| {
            // There is room for one operand that is no register, and only the second is negated.
            let [first, second, _] = terms;
            let is_first_fit = first.value().is_some() && first.adjust.is_empty();
            let [first, second] = if is_first_fit { [first, second] } else { [second, first] };
            let constants = terms.iter().filter(|one| one.value().is_none() && !one.is_zero());
            (constants.count() <= 1 && first.adjust.is_empty())
                .then(|| (Machine { opcode, ..machine }, [first, second, other, which][..].into()))
        };
        match (inner.opcode, &sources[..]) {
            (VIMNMX | VIMNMX3 | VIADDMNMX, _)
                if is_alike && is_signed && is_maximum && other.is_zero() =>
            {
                Some((inner.with(RELU), sources))
            }
            (VIMNMX, &[first, second, same])
                if is_alike && same == which && (is_maximum || !inner.has(RELU)) =>
            {
                let machine = if inner.has(RELU) { outer.with(RELU) } else { outer };
                three(VIMNMX3, machine, [first, second, other])
            }
            // A maximum with zero under a minimum with a bound that is not negative.
            (VIMNMX, &[value, Operand::ZERO, Operand::FALSE])
                if is_alike && format.is_empty() && other.bits().is_some_and(|it| it < 1 << 31) =>
            {
                Some((outer.with(RELU), [value, other, which][..].into()))
            }
            (IADD3, &[first, second, Operand::ZERO])
                if inner.modifiers.is_empty() && !is_packed =>
            {
                three(VIADDMNMX, outer, [first, second, other])
            }
            (VIADD, &[first, second]) if inner.has(_16x2) && is_packed => {
                three(VIADDMNMX, outer, [first, second, other])
            }
            _ => None,
        }
    }

    /// A choice of 1.0 or 0 by a comparison of singles.
    fn truth(
        &mut self,
        if_true: Operand,
        if_false: Operand,
        predicate: Operand,
    ) -> Option<(Machine, Operands)> {
        let is_truth = if_true == Operand::float(1.0) && if_false.is_zero();
        let (comparison, sources) = self.feeder(predicate).filter(|_| is_truth)?;
        let is_inverted = !self.builder.substitution.resolve(predicate).adjust.is_empty();
        (comparison.opcode == FSETP && !is_inverted)
            .then(|| (Machine { opcode: FSET, ..comparison }.with(BF), sources))
    }

    /// A choice between a single and a constant by their comparison is their minimum or maximum.
    fn bound(
        &mut self,
        mut sides: [Operand; 2],
        predicate: Operand,
    ) -> Option<(Machine, Operands)> {
        let (comparison, sources) = self.feeder(predicate)?;
        let (FSETP, &[value, limit, Operand::TRUE]) = (comparison.opcode, &sources[..]) else {
            return None;
        };
        if self.builder.substitution.resolve(predicate).is_inverted() {
            sides.reverse();
        }
        let takes_limit = sides == [limit, value];
        // The bits of an index into this list say what the relation is like.
        let relations = [LT, LTU, LE, LEU, GT, GTU, GE, GEU];
        let is = |relation| comparison.modifiers == Modifiers::new(&[relation, AND]);
        let index = relations
            .into_iter()
            .position(is)
            .filter(|_| takes_limit || sides == [value, limit])?;
        let [holds_for_nan, holds_for_equal, is_greater] = [1, 2, 4].map(|bit| index & bit != 0);
        let is_minimum = is_greater == takes_limit;
        // The zeros compare as equal, and only their maximum is sure to be `+0`.
        let is_exact = match limit.bits()? {
            0 => !is_minimum && holds_for_equal == takes_limit,
            bits => f32::from_bits(bits as u32).abs() > 0.0,
        };
        let keeps_nan = (holds_for_nan != takes_limit).then_some(NAN);
        let operands = [value, limit, Operand::TRUE.inverted_if(!is_minimum)];
        (is_exact && (keeps_nan.is_none() || self.state.generation.has(Feature::NAN_EXTREMES)))
            .then(|| (Machine::new(FMNMX, keeps_nan.into_iter().collect()), operands[..].into()))
    }

    /// A negated `FMUL` is the `FMUL` with one factor negated.
    fn sign_change(&mut self, change: Machine, term: Operand) -> Option<(Machine, Operands)> {
        let (multiply, mut factors) =
            self.feeder(term).filter(|_| term.adjust == Adjust::NEGATE)?;
        let is_plain = multiply.modifiers.without(FTZ).is_empty();
        if multiply.opcode != FMUL || !is_plain || multiply.modifiers != change.modifiers {
            return None;
        }
        factors[0] = factors[0].negated();
        Some((multiply, factors))
    }

    fn packed_bytes(
        &mut self,
        packing: Machine,
        integers: [Operand; 2],
        rest: Operand,
    ) -> Option<(Machine, Operands)> {
        let byte = [S8, U8].into_iter().find(|&byte| packing.has(byte) && packing.has(SAT))?;
        let [(conversion, high), (twin, low)] =
            [self.feeder(integers[0])?, self.feeder(integers[1])?];
        let is_of_singles = conversion.modifiers.without(TRUNC) == Modifiers::new(&[NTZ]);
        let are_plain = || high[0].adjust.is_empty() && low[0].adjust.is_empty();
        (conversion.opcode == F2I && conversion == twin && is_of_singles && are_plain()).then(
            || {
                let machine = Machine::new(F2IP, conversion.modifiers.with(byte).with(FROM_F32));
                (machine, [high[0], low[0], rest][..].into())
            },
        )
    }
}
