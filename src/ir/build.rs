//! Making instructions, and rewriting a function one instruction at a time.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;
use warpsmith_isa::{Modifier, Opcode};

use super::{
    Binary, Block, Condition, Function, Inst, Machine, Op, Operand, Operands, Role, Sign, Type,
    Value,
};
use crate::Span;

/// The selectors of `PRMT` that extend the sign of a word's low byte, and of its low half.
const SIGN_EXTEND_BYTE: u32 = 0x8880;
const SIGN_EXTEND_HALF: u32 = 0x9910;
/// A substitution's table grows by this many entries at a time.
const GROWTH_STEP: usize = 256;

pub type Results = SmallVec<[Operand; 2]>;

/// Somewhere to put new instructions, with shorthand for the common ones.
pub trait Build {
    /// Adds an instruction with results of the given types, and returns them.
    fn emit(&mut self, op: Op, types: &[Type], operands: &[Operand]) -> Results;

    fn value(&mut self, op: impl Into<Op>, ty: Type, operands: &[Operand]) -> Operand {
        self.emit(op.into(), &[ty], operands)[0]
    }

    /// A machine instruction that gives one word.
    fn word(&mut self, opcode: Opcode, modifiers: &[Modifier], operands: &[Operand]) -> Operand {
        self.value(Op::machine(opcode, modifiers), Type::Word, operands)
    }

    /// A machine instruction that gives one predicate.
    fn test(&mut self, opcode: Opcode, modifiers: &[Modifier], operands: &[Operand]) -> Operand {
        self.value(Op::machine(opcode, modifiers), Type::Predicate, operands)
    }

    /// A machine instruction that gives nothing.
    fn effect(&mut self, opcode: Opcode, modifiers: &[Modifier], operands: &[Operand]) {
        self.emit(Op::machine(opcode, modifiers), &[], operands);
    }

    fn binary(&mut self, binary: Binary, left: Operand, right: Operand) -> Operand {
        self.value(Op::Binary(binary), binary.result_type(left.ty), &[left, right])
    }

    /// A binary operation whose right operand is an immediate.
    fn binary_with(&mut self, binary: Binary, left: Operand, bits: u64) -> Operand {
        let is_shift = matches!(binary, Binary::ShiftLeft | Binary::ShiftRight(_));
        let ty = if is_shift { Type::Word } else { left.ty };
        self.binary(binary, left, Operand::immediate(ty, bits))
    }

    fn add(&mut self, left: Operand, right: Operand) -> Operand {
        self.binary(Binary::Add, left, right)
    }

    fn subtract(&mut self, left: Operand, right: Operand) -> Operand {
        self.binary(Binary::Subtract, left, right)
    }

    fn and(&mut self, left: Operand, right: Operand) -> Operand {
        self.binary(Binary::And, left, right)
    }

    fn or(&mut self, left: Operand, right: Operand) -> Operand {
        self.binary(Binary::Or, left, right)
    }

    fn not(&mut self, operand: Operand) -> Operand {
        match operand.ty {
            Type::Predicate => operand.inverted(),
            _ => self.binary_with(Binary::Xor, operand, u64::MAX),
        }
    }

    fn negate(&mut self, operand: Operand) -> Operand {
        self.subtract(Operand::immediate(operand.ty, 0), operand)
    }

    fn compare(
        &mut self,
        condition: Condition,
        sign: Sign,
        left: Operand,
        right: Operand,
    ) -> Operand {
        self.value(Op::Compare(condition, sign), Type::Predicate, &[left, right])
    }

    fn is_nonzero(&mut self, operand: Operand) -> Operand {
        self.compare(
            Condition::NotEqual,
            Sign::Unsigned,
            operand,
            Operand::immediate(operand.ty, 0),
        )
    }

    fn is_negative(&mut self, operand: Operand) -> Operand {
        self.compare(Condition::Less, Sign::Signed, operand, Operand::immediate(operand.ty, 0))
    }

    fn magnitude(&mut self, value: Operand) -> Operand {
        if value.ty == Type::Word {
            return self.word(Opcode::IABS, &[], &[value]);
        }
        let (is_negative, negated) = (self.is_negative(value), self.negate(value));
        self.select(is_negative, negated, value)
    }

    /// The upper half of the product of two words or of two wide values.
    fn high_product(&mut self, sign: Sign, left: Operand, right: Operand) -> Operand {
        if left.ty == Type::Word {
            let product = self.binary(Binary::MultiplyWide(sign), left, right);
            return self.high(product);
        }
        let [lefts, rights] = [left, right].map(|factor| [self.low(factor), self.high(factor)]);
        let step = |this: &mut Self, left: usize, right: usize, carry: Operand| {
            let product =
                this.binary(Binary::MultiplyWide(Sign::Unsigned), lefts[left], rights[right]);
            let carry = this.extend(Sign::Unsigned, carry);
            let sum = this.add(product, carry);
            (sum, this.low(sum), this.high(sum))
        };
        let (_, _, carry) = step(self, 0, 0, Operand::ZERO);
        let (_, middle, first_carry) = step(self, 0, 1, carry);
        let (_, _, second_carry) = step(self, 1, 0, middle);
        let (top, ..) = step(self, 1, 1, first_carry);
        let second_carry = self.extend(Sign::Unsigned, second_carry);
        let high = self.add(top, second_carry);
        self.with_signs(sign, high, left, right)
    }

    /// The same in fewer instructions, which algebra cannot look into.
    fn carried_high_product(&mut self, sign: Sign, left: Operand, right: Operand) -> Operand {
        if left.ty == Type::Word {
            return self.high_product(sign, left, right);
        }
        let [lefts, rights] = [left, right].map(|factor| [self.low(factor), self.high(factor)]);
        let (unsigned, types) = (Sign::Unsigned, [Type::Word, Type::Word, Type::Predicate]);
        let [least, cross] = lefts.map(|word| {
            let product = self.binary(Binary::MultiplyWide(unsigned), word, rights[0]);
            [self.low(product), self.high(product)]
        });
        let middle = self.wide_multiply_add(unsigned, [lefts[0], rights[1]], cross, None, &types);
        let terms = [least[1], middle[0], Operand::ZERO];
        let carry = self.emit(Op::machine(Opcode::IADD3, &[]), &types[1..], &terms)[1];
        let addend = [middle[1], self.select(middle[2], Operand::word(1), Operand::ZERO)];
        let top = self.wide_multiply_add(
            unsigned,
            [lefts[1], rights[1]],
            addend,
            Some(carry),
            &types[..2],
        );
        let top = self.pack(top[0], top[1]);
        self.with_signs(sign, top, left, right)
    }

    /// The two words of a product plus a wide addend, and the carry out if `types` asks for it.
    fn wide_multiply_add(
        &mut self,
        sign: Sign,
        [left, right]: [Operand; 2],
        [low, high]: [Operand; 2],
        carry: Option<Operand>,
        types: &[Type],
    ) -> Results {
        let modifiers = [
            Some(Modifier::WIDE),
            (sign == Sign::Unsigned).then_some(Modifier::U32),
            carry.map(|_| Modifier::X),
        ];
        let operands: Operands =
            [left, right, low, high.with_role(Role::Continued)].into_iter().chain(carry).collect();
        let machine = Machine::new(Opcode::IMAD, modifiers.into_iter().flatten().collect());
        self.emit(machine.into(), types, &operands)
    }

    /// The upper half of a wide product, from that of its factors read as unsigned.
    fn with_signs(
        &mut self,
        sign: Sign,
        mut high: Operand,
        left: Operand,
        right: Operand,
    ) -> Operand {
        if sign == Sign::Signed {
            // Read as unsigned, a negative factor is 2^64 too large.
            for (factor, other) in [(left, right), (right, left)] {
                let if_negative = self.binary_with(Binary::ShiftRight(Sign::Signed), factor, 63);
                let excess = self.and(if_negative, other);
                high = self.subtract(high, excess);
            }
        }
        high
    }

    fn select(&mut self, predicate: Operand, if_true: Operand, if_false: Operand) -> Operand {
        self.value(Op::Select, if_true.ty, &[predicate, if_true, if_false])
    }

    fn pack(&mut self, low: Operand, high: Operand) -> Operand {
        self.value(Op::Pack, Type::Wide, &[low, high])
    }

    fn low(&mut self, wide: Operand) -> Operand {
        self.value(Op::Low, Type::Word, &[wide])
    }

    fn high(&mut self, wide: Operand) -> Operand {
        self.value(Op::High, Type::Word, &[wide])
    }

    /// A word as a wide value.
    fn extend(&mut self, sign: Sign, word: Operand) -> Operand {
        let high = match sign {
            Sign::Unsigned => Operand::ZERO,
            Sign::Signed => self.binary_with(Binary::ShiftRight(sign), word, 31),
        };
        self.pack(word, high)
    }

    /// The low 8, 16 or 32 `bits` of a word, as a word.
    fn extend_narrow(&mut self, sign: Sign, bits: u32, word: Operand) -> Operand {
        match (sign, bits) {
            (_, 32..) => word,
            (Sign::Unsigned, _) => self.binary_with(Binary::And, word, (1 << bits) - 1),
            (Sign::Signed, 8) => self.permute(word, Operand::ZERO, SIGN_EXTEND_BYTE),
            (Sign::Signed, _) => self.permute(word, Operand::ZERO, SIGN_EXTEND_HALF),
        }
    }

    /// `word` with `count` of its bytes, from number `first` on, taken from the low end of `part`.
    fn insert_bytes(&mut self, word: Operand, part: Operand, first: u32, count: u32) -> Operand {
        let source =
            |byte: u32| if byte.wrapping_sub(first) < count { 4 + byte - first } else { byte };
        self.permute(word, part, (0..4).map(|byte| source(byte) << (4 * byte)).sum())
    }

    /// The bytes of `low` (0 to 3) and `high` (4 to 7) that the digits of `selector` pick.
    fn permute(&mut self, low: Operand, high: Operand, selector: u32) -> Operand {
        self.word(Opcode::PRMT, &[], &[low, Operand::word(selector), high])
    }
}

/// Values that are to be read as something else.
#[derive(Default)]
pub struct Substitution {
    replacements: SecondaryMap<Value, Option<Operand>>,
    is_used: bool,
}

impl Substitution {
    pub fn insert(&mut self, value: Value, replacement: Operand) {
        if self.replacements.get(value).is_none() {
            self.replacements.resize((value.as_u32() as usize + 1).next_multiple_of(GROWTH_STEP));
        }
        self.replacements[value] = Some(replacement);
        self.is_used = true;
    }

    pub fn contains(&self, value: Value) -> bool {
        self.replacements[value].is_some()
    }

    /// What `operand` reads once every replacement has been made.
    pub fn resolve(&mut self, operand: Operand) -> Operand {
        let Some(first) = operand.value().filter(|&value| self.contains(value)) else {
            return operand;
        };
        let mut end = operand.bare();
        while let Some(replacement) = end.value().and_then(|value| self.replacements[value]) {
            end = end.reading(replacement);
        }
        self.replacements[first] = Some(end);
        operand.reading(end)
    }

    pub fn apply_to(&mut self, operands: &mut [Operand]) {
        for operand in operands {
            if operand.value().is_some_and(|value| self.contains(value)) {
                *operand = self.resolve(*operand);
            }
        }
    }

    pub fn apply(&mut self, function: &mut Function) {
        if self.is_used {
            for &inst in function.order.iter().flat_map(|&block| &function.blocks[block].insts) {
                self.apply_to(&mut function.insts[inst].operands);
            }
        }
    }
}

/// Fills one block after another with instructions, old and new.
pub struct Builder<'f> {
    pub function: &'f mut Function,
    pub block: Block,
    /// The span that new instructions get.
    pub span: Span,
    pub substitution: Substitution,
}

impl<'f> Builder<'f> {
    pub fn new(function: &'f mut Function) -> Self {
        let block = function.entry();
        Self { function, block, span: Span::default(), substitution: Substitution::default() }
    }

    /// Empties `block` to fill it again, and returns what it held.
    pub fn open(&mut self, block: Block) -> Vec<Inst> {
        self.block = block;
        let insts = &mut self.function[block].insts;
        std::mem::replace(insts, Vec::with_capacity(insts.len()))
    }

    pub fn keep(&mut self, inst: Inst) {
        self.function[self.block].insts.push(inst);
    }

    /// Has every reader of the results of `inst` read `replacements` once the rewrite ends.
    pub fn replace(&mut self, inst: Inst, replacements: &[Operand]) {
        for (&result, &replacement) in self.function[inst].results.iter().zip(replacements) {
            self.substitution.insert(result, replacement);
        }
    }

    /// Puts the result of a uniform instruction in the uniform registers.
    pub fn make_uniform(&mut self, result: Operand) -> Operand {
        if let Some(value) = result.value() {
            self.function[value].is_uniform = true;
        }
        result
    }

    /// [`Self::finish`], where each instruction was brought up to date as it was reached. Only phis
    /// read what comes after them.
    pub fn finish_phis(mut self) {
        let Function { blocks, insts, order, .. } = self.function;
        for &block in order.iter() {
            for &inst in &blocks[block].insts {
                if insts[inst].op != Op::Phi {
                    break;
                }
                self.substitution.apply_to(&mut insts[inst].operands);
            }
        }
    }

    pub fn finish(mut self) {
        self.substitution.apply(self.function);
    }
}

impl Build for Builder<'_> {
    fn emit(&mut self, op: Op, types: &[Type], operands: &[Operand]) -> Results {
        let inst = self.function.create(op, types, Operands::from_slice(operands), self.span);
        self.keep(inst);
        self.function[inst].results.iter().map(|&result| self.function.operand(result)).collect()
    }
}

impl Function {
    /// Offers each instruction to `visit` in layout order. What it does not keep is dropped.
    pub fn rewrite(&mut self, mut visit: impl FnMut(&mut Builder, Inst)) {
        let mut builder = Builder::new(self);
        for position in 0..builder.function.order.len() {
            for inst in builder.open(builder.function.order[position]) {
                builder.span = builder.function[inst].span;
                visit(&mut builder, inst);
            }
        }
        builder.finish();
    }
}
