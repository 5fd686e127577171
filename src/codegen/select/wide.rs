//! The `split` pass: type legalization. It splits 64-bit values into pairs of words.
//!
//! What needs a carry or a pair of registers is selected here, while whole values can still be
//! matched. The rest becomes neutral operations on words, which folding then gets another look at.
//!
//! It needs divisions to have been expanded, and leaves no value of type `Wide`.

use cranelift_entity::SecondaryMap;
use warpsmith_isa::{Adjust, Modifier::*, Opcode::*};

use super::with_sign;
use crate::ir::{
    Binary, Build, Builder, Condition, Function, Inst, Op, Operand, Operands, Role, Sign, Type,
    Value,
};

type Pair = [Operand; 2];

pub fn split_wide_values(function: &mut Function) {
    let use_counts = function.use_counts();
    let mut pairs = function.value_map(None);
    let mut phis = Vec::new();
    function.rewrite(|builder, inst| {
        Splitter { builder, pairs: &mut pairs, use_counts: &use_counts }.split(inst, &mut phis);
    });
    // What comes round a loop is split after the phi that takes it.
    let mut builder = Builder::new(function);
    let splitter = Splitter { builder: &mut builder, pairs: &mut pairs, use_counts: &use_counts };
    let halves: Vec<(Inst, Operands)> = (phis.iter())
        .flat_map(|&(old, new): &(Inst, [Inst; 2])| [(old, new[0], 0), (old, new[1], 1)])
        .map(|(old, new, half)| {
            let incoming = splitter.builder.function[old].operands.iter();
            (new, incoming.map(|&operand| splitter.pair(operand)[half]).collect())
        })
        .collect();
    halves.into_iter().for_each(|(phi, operands)| function[phi].operands = operands);
}

struct Splitter<'s, 'f> {
    builder: &'s mut Builder<'f>,
    pairs: &'s mut SecondaryMap<Value, Option<Pair>>,
    use_counts: &'s SecondaryMap<Value, u32>,
}

impl Splitter<'_, '_> {
    fn pair(&self, wide: Operand) -> Pair {
        let words = wide.value().map_or(wide.fixed_words(), |value| self.pairs[value]);
        words.expect("a definition is split before its uses")
    }

    fn split(&mut self, inst: Inst, phis: &mut Vec<(Inst, [Inst; 2])>) {
        let function = &*self.builder.function;
        let instruction = &function[inst];
        let has_wide_result = instruction.results.iter().any(|&one| function[one].ty == Type::Wide);
        if !has_wide_result && instruction.operands.iter().all(|operand| operand.ty != Type::Wide) {
            return self.builder.keep(inst);
        }
        let pair = match (instruction.op, &instruction.operands[..]) {
            (Op::Machine(_), _) => return self.split_machine(inst),
            (Op::Low, &[wide]) => return self.builder.replace(inst, &self.pair(wide)[..1]),
            (Op::High, &[wide]) => return self.builder.replace(inst, &self.pair(wide)[1..]),
            (Op::Compare(condition, sign), &[left, right]) => {
                let holds = self.compare(condition, sign, self.pair(left), self.pair(right));
                return self.builder.replace(inst, &[holds]);
            }
            (Op::Phi, _) => {
                let span = instruction.span;
                let halves = [(); 2].map(|()| {
                    self.builder.function.create(Op::Phi, &[Type::Word], Operands::new(), span)
                });
                halves.iter().for_each(|&half| self.builder.keep(half));
                phis.push((inst, halves));
                halves.map(|half| self.builder.function.result(half))
            }
            (Op::Copy | Op::Generic(_) | Op::FromGeneric, &[wide, ..]) => self.pair(wide),
            (Op::Pack, &[low, high]) => [low, high],
            (Op::Select, &[predicate, left, right]) => {
                self.select(predicate, self.pair(left), self.pair(right))
            }
            (Op::Binary(binary), &[left, right]) => self.binary(binary, left, right),
            _ => unreachable!("no other operation takes or gives a wide value"),
        };
        // The phis are filled in after the substitution, so they need the words' final names.
        let pair = pair.map(|word| self.builder.substitution.resolve(word));
        self.pairs[self.builder.function[inst].results[0]] = Some(pair);
    }

    fn split_machine(&mut self, inst: Inst) {
        let mut operands = Operands::new();
        for &operand in &self.builder.function[inst].operands {
            if operand.ty == Type::Wide {
                let [low, high] = self.pair(operand);
                operands.extend([operand.reading(low), high.with_role(Role::Continued)]);
            } else {
                operands.push(operand);
            }
        }
        let function = &mut *self.builder.function;
        function[inst].operands = operands;
        for result in std::mem::take(&mut function[inst].results) {
            if function[result].ty != Type::Wide {
                function[inst].results.push(result);
                continue;
            }
            let words = [(); 2].map(|()| function.values.push(function[result]));
            words.iter().for_each(|&word| function[word].ty = Type::Word);
            function[inst].results.extend(words);
            self.pairs[result] = Some(words.map(|word| function.operand(word)));
        }
        self.builder.keep(inst);
    }

    fn select(&mut self, predicate: Operand, left: Pair, right: Pair) -> Pair {
        [0, 1].map(|half| self.builder.select(predicate, left[half], right[half]))
    }

    fn compare(&mut self, condition: Condition, sign: Sign, left: Pair, right: Pair) -> Operand {
        if condition == Condition::Less && right[0].is_zero() {
            return self.builder.compare(condition, sign, left[1], right[1]);
        }
        let low = with_sign(ISETP, &[condition.modifier(), AND], Sign::Unsigned);
        let low = self.builder.value(low, Type::Predicate, &[left[0], right[0], Operand::TRUE]);
        let high = with_sign(ISETP, &[condition.modifier(), AND, EX], sign);
        self.builder.value(high, Type::Predicate, &[left[1], right[1], Operand::TRUE, low])
    }

    fn binary(&mut self, binary: Binary, left: Operand, right: Operand) -> Pair {
        match binary {
            Binary::Add => self.add(left, right),
            Binary::Subtract => self.subtract(self.pair(left), self.pair(right)),
            Binary::Multiply => {
                self.multiply(self.pair(left), self.pair(right), [Operand::ZERO; 2])
            }
            Binary::MultiplyWide(sign) => {
                self.multiply_words(sign, left, right, [Operand::ZERO; 2])
            }
            Binary::And | Binary::Or | Binary::Xor => {
                let (left, right) = (self.pair(left), self.pair(right));
                [0, 1].map(|half| self.builder.binary(binary, left[half], right[half]))
            }
            Binary::ShiftLeft | Binary::ShiftRight(_) => self.shift(binary, self.pair(left), right),
            Binary::Divide(_) | Binary::Remainder(_) => {
                unreachable!("divisions are expanded first")
            }
            Binary::Minimum(sign) | Binary::Maximum(sign) => {
                let (left, right) = (self.pair(left), self.pair(right));
                let is_less = self.compare(Condition::Less, sign, left, right);
                self.select(is_less.inverted_if(binary == Binary::Maximum(sign)), left, right)
            }
        }
    }

    /// The operands of `binary`, if that computes `wide` for this one use.
    fn sole(&self, wide: Operand, binary: Binary) -> Option<Pair> {
        self.builder
            .function
            .matches(wide, Op::Binary(binary))
            .filter(|_| wide.value().is_some_and(|value| self.use_counts[value] == 1))
    }

    /// A wide value as the product of two words. An extension is a product with one.
    fn factors(&self, wide: Operand) -> Option<(Sign, Pair)> {
        let function = &*self.builder.function;
        let multiplied =
            |sign| Some((sign, function.matches(wide, Op::Binary(Binary::MultiplyWide(sign)))?));
        multiplied(Sign::Signed).or_else(|| multiplied(Sign::Unsigned)).or_else(|| {
            let [low, high] = function.matches(wide, Op::Pack)?;
            let sign_word = function.matches(high, Op::Binary(Binary::ShiftRight(Sign::Signed)));
            (sign_word == Some([low, Operand::word(31)]))
                .then_some((Sign::Signed, [low, Operand::word(1)]))
        })
    }

    fn add(&mut self, left: Operand, right: Operand) -> Pair {
        let orders = [(right, left), (left, right)];
        for (term, other) in orders.into_iter().filter(|(_, other)| other.bits().is_none()) {
            if let Some((sign, [first, second])) = self.factors(term) {
                return self.multiply_words(sign, first, second, self.pair(other));
            }
        }
        for (term, other) in orders {
            let other = self.pair(other);
            if let Some([first, second]) = self.sole(term, Binary::Multiply) {
                return self.multiply(self.pair(first), self.pair(second), other);
            }
            let shift = self.builder.function.matches(term, Op::Binary(Binary::ShiftLeft));
            if let Some([shifted, distance]) = shift
                && let Some(distance @ 1..32) = distance.bits()
            {
                let ([low, high], distance) =
                    (self.pair(shifted), Operand::literal(distance as u32));
                let sum = self.builder.emit(
                    Op::machine(LEA, &[]),
                    &[Type::Word, Type::Predicate],
                    &[low, other[0], distance],
                );
                return [
                    sum[0],
                    self.builder.word(LEA, &[HI, X], &[low, other[1], high, distance, sum[1]]),
                ];
            }
        }
        let three = orders.into_iter().find_map(|(sum, other)| self.add_three(sum, other));
        three.unwrap_or_else(|| self.add_pairs(self.pair(left), self.pair(right)))
    }

    /// The adder takes three terms, and then has two carries.
    fn add_three(&mut self, sum: Operand, third: Operand) -> Option<Pair> {
        let [first, second] = self.sole(sum, Binary::Add)?;
        let terms = [first, second, third].map(|term| self.pair(term));
        // A sum that went into a multiplication, a shift or an earlier three is as short already.
        let low = self.builder.function.definition(self.pair(sum)[0])?;
        let is_plain = low.opcode() == Some(IADD3) && low.results.len() == 2;
        if !is_plain || terms.iter().any(|term| term[0].value().is_none()) {
            return None;
        }
        let types = [Type::Word, Type::Predicate, Type::Predicate];
        let low = self.builder.emit(Op::machine(IADD3, &[]), &types, &terms.map(|term| term[0]));
        let [a, b, c] = terms.map(|term| term[1]);
        Some([low[0], self.builder.word(IADD3, &[X], &[a, b, c, low[1], low[2]])])
    }

    fn add_pairs(&mut self, left: Pair, right: Pair) -> Pair {
        if left[0].is_zero() || right[0].is_zero() {
            return [0, 1].map(|half| self.builder.add(left[half], right[half]));
        }
        self.chain(left, right)
    }

    fn subtract(&mut self, left: Pair, right: Pair) -> Pair {
        if right[0].is_zero() {
            return [left[0], self.builder.subtract(left[1], right[1])];
        }
        self.chain(left, [right[0].negated(), right[1].adjusted(Adjust::NOT)])
    }

    fn chain(&mut self, left: Pair, right: Pair) -> Pair {
        let types = [Type::Word, Type::Predicate];
        let low =
            self.builder.emit(Op::machine(IADD3, &[]), &types, &[left[0], right[0], Operand::ZERO]);
        [
            low[0],
            self.builder.word(
                IADD3,
                &[X],
                &[left[1], right[1], Operand::ZERO, low[1], Operand::FALSE],
            ),
        ]
    }

    fn multiply_words(&mut self, sign: Sign, left: Operand, right: Operand, addend: Pair) -> Pair {
        let operands = [left, right, addend[0], addend[1].with_role(Role::Continued)];
        let product =
            self.builder.emit(with_sign(IMAD, &[WIDE], sign).into(), &[Type::Word; 2], &operands);
        [product[0], product[1]]
    }

    fn multiply(&mut self, left: Pair, right: Pair, addend: Pair) -> Pair {
        let [low, high] = self.multiply_words(Sign::Unsigned, left[0], right[0], addend);
        let crossed =
            [0, 1].map(|half| self.builder.binary(Binary::Multiply, left[half], right[1 - half]));
        let crossed = self.builder.add(crossed[0], crossed[1]);
        [low, self.builder.add(high, crossed)]
    }

    fn shift(&mut self, binary: Binary, [low, high]: Pair, distance: Operand) -> Pair {
        let builder = &mut *self.builder;
        let beyond_word = distance.bits().and_then(|bits| bits.checked_sub(32));
        match (binary, beyond_word) {
            (Binary::ShiftLeft, Some(rest)) => {
                [Operand::ZERO, builder.binary_with(binary, low, rest)]
            }
            (Binary::ShiftLeft, None) => [
                builder.binary(binary, low, distance),
                builder.word(SHF, &[L, U64, HI], &[low, distance, high]),
            ],
            (_, Some(rest)) => {
                [builder.binary_with(binary, high, rest), builder.binary_with(binary, high, 32)]
            }
            (_, None) => {
                let width = if binary == Binary::ShiftRight(Sign::Signed) { S64 } else { U64 };
                [
                    builder.word(SHF, &[R, width], &[low, distance, high]),
                    builder.binary(binary, high, distance),
                ]
            }
        }
    }
}
