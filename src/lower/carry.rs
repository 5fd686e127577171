//! Arithmetic that reads or writes the carry flag.
//!
//! The flag is an ordinary predicate variable. As on the machine, a subtraction is the addition of
//! a complement, so it leaves the flag set where it does not borrow.

use smallvec::SmallVec;
use warpsmith_isa::{self as isa, Adjust, Modifier::X};

use super::{Lowering, Outcome, operands::sign_of};
use crate::{
    ir::{Binary, Build, Machine, Op, Operand, Sign, Type, ssa::Variable},
    ptx::{self, FunctionId, Modifier, Opcode, RegisterId},
};

#[derive(Default)]
pub struct Carries {
    flag: Option<Variable>,
    low_step: Option<LowStep>,
}

/// A `mad.lo.cc`. With a `mad.hi` of the same factors after it, the two are one wide instruction.
#[derive(Clone, Copy)]
struct LowStep {
    factors: [Operand; 2],
    addend: Operand,
    carry_in: Option<Operand>,
    result: Sum,
    destination: (FunctionId, RegisterId),
}

#[derive(Clone, Copy)]
struct Sum {
    value: Operand,
    carry: Operand,
}

impl Lowering<'_> {
    pub fn carry_arithmetic(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let flag =
            *self.carries.flag.get_or_insert_with(|| self.variables.declare(Type::Predicate));
        let takes_carry = matches!(instruction.opcode, Opcode::Addc | Opcode::Subc | Opcode::Madc);
        let carry = takes_carry.then(|| self.get(flag));
        // A flag that nothing has set is clear.
        let carry = carry.map(|flag| if flag.is_undefined() { Operand::FALSE } else { flag });
        let sum = match instruction.opcode {
            Opcode::Mad | Opcode::Madc => self.multiply_with_carry(instruction, carry)?,
            opcode => {
                let [left, right] = self.sources(instruction, instruction.types[0])?;
                self.chain(left, right, matches!(opcode, Opcode::Sub | Opcode::Subc), carry)
            }
        };
        if self.take(Modifier::Cc) {
            self.set(flag, sum.carry);
        }
        self.finish_with(instruction, sum.value)
    }

    /// Adds or subtracts word by word.
    fn chain(
        &mut self,
        left: Operand,
        right: Operand,
        subtracts: bool,
        mut carry: Option<Operand>,
    ) -> Sum {
        let mut words = SmallVec::<[Operand; 2]>::new();
        for (left, right) in self.words_of(left).into_iter().zip(self.words_of(right)) {
            let (modifiers, minus): (&[_], _) = match carry {
                Some(_) => (&[X], Adjust::NOT),
                None => (&[], Adjust::NEGATE),
            };
            let right = if subtracts { right.adjusted(minus) } else { right };
            let carries = carry.into_iter().flat_map(|carry| [carry, Operand::FALSE]);
            let operands: SmallVec<[Operand; 5]> =
                [left, right, Operand::ZERO].into_iter().chain(carries).collect();
            let adder = Machine::new(isa::Opcode::IADD3, isa::Modifiers::new(modifiers));
            let results = self.emit(adder.into(), &[Type::Word, Type::Predicate], &operands);
            words.push(results[0]);
            carry = Some(results[1]);
        }
        let value = if let [low, high] = words[..] { self.pack(low, high) } else { words[0] };
        Sum { value, carry: carry.expect("a value has at least one word") }
    }

    fn multiply_with_carry(
        &mut self,
        instruction: &ptx::Instruction,
        carry_in: Option<Operand>,
    ) -> Outcome<Sum> {
        let (ty, sign) = (instruction.types[0], sign_of(instruction.types[0]));
        let [left, right, addend] = self.sources(instruction, ty)?;
        let is_high = self.take_any(&[Modifier::Lo, Modifier::Hi]) == Some(Modifier::Hi);
        if left.ty == Type::Wide {
            let product = match is_high {
                true => self.multiply_high(sign, left, right),
                false => self.binary(Binary::Multiply, left, right),
            };
            return Ok(self.chain(product, addend, false, carry_in));
        }
        let factors = [left, right];
        if let Some(low) = self.carries.low_step.take()
            && is_high
            && self.continues(low, factors, carry_in)
        {
            let types = [Type::Word, Type::Word, Type::Predicate];
            let addends = [low.addend, addend];
            let results = self.wide_multiply_add(sign, factors, addends, low.carry_in, &types);
            self.write(&ptx::Operand::Register(low.destination.1), results[0])?;
            return Ok(Sum { value: results[1], carry: results[2] });
        }
        // Both halves are asked for, so that the step that needs the other one shares the multiply.
        let product =
            self.wide_multiply_add(sign, factors, [Operand::ZERO; 2], None, &[Type::Word; 2]);
        let result = self.chain(product[usize::from(is_high)], addend, false, carry_in);
        if let (false, ptx::Operand::Register(register)) = (is_high, &instruction.operands[0]) {
            let destination = (self.frame.id, *register);
            self.carries.low_step =
                Some(LowStep { factors, addend, carry_in, result, destination });
        }
        Ok(result)
    }

    /// The upper half of a product.
    pub fn multiply_high(&mut self, sign: Sign, left: Operand, right: Operand) -> Operand {
        // Algebra drops the terms of a word that is zero, but only from neutral operations.
        let is_short = |factor: Operand| {
            let words = self.function.matches::<2>(factor, Op::Pack);
            factor.bits().is_some_and(|bits| bits >> 32 == 0)
                || words.is_some_and(|it| it[1].is_zero())
        };
        match is_short(left) || is_short(right) {
            true => self.high_product(sign, left, right),
            false => self.carried_high_product(sign, left, right),
        }
    }

    /// Whether a `madc.hi` takes up where `low` left off, whose result is still in its register.
    fn continues(&mut self, low: LowStep, factors: [Operand; 2], carry: Option<Operand>) -> bool {
        (low.factors == factors || low.factors == [factors[1], factors[0]])
            && carry == Some(low.result.carry)
            && low.destination.0 == self.frame.id
            && self.register(low.destination.1) == low.result.value
    }
}
