//! Reading and writing the operands of PTX instructions.

use cranelift_entity::EntityRef;
use smallvec::{SmallVec, smallvec};

use super::{Lowering, Outcome, Refusal};
use crate::{
    ir::{Binary, Build, Operand, Sign, Type, ssa::Variable},
    ptx::{self, RegisterId},
};

pub type Words = SmallVec<[Operand; 4]>;

/// The type of the IR value that holds a PTX value, or half of a 128-bit one.
pub fn held_in(ty: ptx::Type) -> Type {
    match ty.bits() {
        _ if ty == ptx::Type::Pred => Type::Predicate,
        ..=32 => Type::Word,
        _ => Type::Wide,
    }
}

pub fn sign_of(ty: ptx::Type) -> Sign {
    Sign::of(ty.is_signed())
}

/// The parts of a vector, or else the operand alone.
pub fn elements(operand: &ptx::Operand) -> &[ptx::Operand] {
    match operand {
        ptx::Operand::Vector(parts) => parts,
        scalar => std::slice::from_ref(scalar),
    }
}

/// The two sides of `d|p`, or else the operand and a sink.
pub fn sides(operand: &ptx::Operand) -> [&ptx::Operand; 2] {
    match operand {
        ptx::Operand::Pair(pair) => [&pair[0], &pair[1]],
        single => [single, &ptx::Operand::Sink],
    }
}

impl Lowering<'_> {
    pub fn register_type(&self, register: RegisterId) -> ptx::Type {
        self.frame.body.registers[register].ty
    }

    /// The variable of a register, or of the upper `half` of a 128-bit one.
    fn variable(&mut self, register: RegisterId, half: usize) -> Variable {
        let ty = self.register_type(register);
        let first = self.frame.registers[register].unwrap_or_else(|| {
            let mut declare = || {
                let variable = self.variables.declare(held_in(ty));
                self.consider_home(variable, register, held_in(ty));
                variable
            };
            let first = declare();
            if ty.bits() > 64 {
                declare();
            }
            first
        });
        self.frame.registers[register] = Some(first);
        Variable::new(first.index() + half)
    }

    pub fn get(&mut self, variable: Variable) -> Operand {
        match self.placement.homes.get(variable) {
            Some(home) => self.load_home(&home),
            None => self.variables.read(&mut self.function, self.block, variable),
        }
    }

    /// Writes a variable in the lanes that the guard lets through.
    pub fn set(&mut self, variable: Variable, mut value: Operand) {
        if let Some(home) = self.placement.homes.get(variable) {
            return self.store_home(&home, value);
        }
        if let Some(guard) = self.guard {
            let old = self.get(variable);
            value = self.select(guard, value, old);
        }
        self.variables.write(self.block, variable, value);
    }

    pub fn register(&mut self, register: RegisterId) -> Operand {
        let variable = self.variable(register, 0);
        self.get(variable)
    }

    /// A scalar of up to 64 bits. The bits above a narrow type's are unspecified.
    pub fn read(&mut self, operand: &ptx::Operand, ty: ptx::Type) -> Outcome<Operand> {
        let value = match *operand {
            ptx::Operand::Register(register) => self.register(register),
            ptx::Operand::Not(register) => self.register(register).inverted(),
            ptx::Operand::Immediate(bits) => Operand::immediate(held_in(ty), bits),
            ptx::Operand::Special(special) => self.special(special)?,
            ptx::Operand::Function(id) => self.address_of_function(id)?,
            ptx::Operand::Variable(variable, offset) => {
                let address = self.pointer_to(variable)?;
                self.binary_with(Binary::Add, address, offset as u64)
            }
            _ => return Err(Refusal::Unsupported),
        };
        Ok(self.resize(value, held_in(ty), Sign::Unsigned))
    }

    /// A scalar, extended by the sign of its type if that is narrower than a word.
    pub fn read_extended(&mut self, operand: &ptx::Operand, ty: ptx::Type) -> Outcome<Operand> {
        let value = self.read(operand, ty)?;
        Ok(self.extend_narrow(sign_of(ty), ty.bits(), value))
    }

    /// The first `N` operands after the destination, all of type `ty`.
    pub fn sources<const N: usize>(
        &mut self,
        instruction: &ptx::Instruction,
        ty: ptx::Type,
    ) -> Outcome<[Operand; N]> {
        let mut values = [Operand::ZERO; N];
        for (value, operand) in values.iter_mut().zip(&instruction.operands[1..]) {
            *value = self.read(operand, ty)?;
        }
        Ok(values)
    }

    /// Writes a register or a sink. A wider register gets the value extended by `sign`.
    pub fn write_extended(
        &mut self,
        operand: &ptx::Operand,
        value: Operand,
        sign: Sign,
    ) -> Outcome {
        match *operand {
            ptx::Operand::Sink => {}
            ptx::Operand::Register(register) if self.register_type(register).bits() <= 64 => {
                let value = self.resize(value, held_in(self.register_type(register)), sign);
                let variable = self.variable(register, 0);
                self.set(variable, value);
            }
            _ => return Err(Refusal::Unsupported),
        }
        Ok(())
    }

    pub fn write(&mut self, operand: &ptx::Operand, value: Operand) -> Outcome {
        self.write_extended(operand, value, Sign::Unsigned)
    }

    /// Writes the instruction's first operand.
    pub fn finish_with(&mut self, instruction: &ptx::Instruction, value: Operand) -> Outcome {
        self.write(&instruction.operands[0], value)
    }

    /// A word as a wide value, or the other way round, or the value as it is.
    pub fn resize(&mut self, value: Operand, ty: Type, sign: Sign) -> Operand {
        match (value.ty, ty) {
            (Type::Word, Type::Wide) => self.extend(sign, value),
            (Type::Wide, Type::Word) => self.low(value),
            _ => value,
        }
    }

    pub fn words_of(&mut self, value: Operand) -> Words {
        match value.ty {
            Type::Wide => smallvec![self.low(value), self.high(value)],
            _ => smallvec![value],
        }
    }

    /// A scalar or vector with elements of type `ty` as it lies in memory, narrow ones packed.
    pub fn read_packed(&mut self, operand: &ptx::Operand, ty: ptx::Type) -> Outcome<Words> {
        let mut words = Words::new();
        for (element, index) in elements(operand).iter().zip(0..) {
            if let (128, &ptx::Operand::Register(register)) = (ty.bits(), element) {
                for half in 0..2 {
                    let variable = self.variable(register, half);
                    let value = self.get(variable);
                    words.extend(self.words_of(value));
                }
                continue;
            }
            let value = match element {
                ptx::Operand::Sink => Operand::undefined(held_in(ty)),
                element => self.read(element, ty)?,
            };
            match (index * ty.bytes() % 4, words.last_mut()) {
                (0, _) | (_, None) => words.extend(self.words_of(value)),
                (byte, Some(word)) => *word = self.insert_bytes(*word, value, byte, ty.bytes()),
            }
        }
        Ok(words)
    }

    /// The reverse of [`Self::read_packed`]. Narrow elements are extended by their type's sign.
    pub fn write_packed(
        &mut self,
        operand: &ptx::Operand,
        ty: ptx::Type,
        words: &[Operand],
    ) -> Outcome {
        for (element, index) in elements(operand).iter().zip(0..) {
            let byte = index * ty.bytes();
            let words = &words[byte as usize / 4..];
            let value = match (ty.bits(), element) {
                (_, ptx::Operand::Sink) => continue,
                (128, &ptx::Operand::Register(register)) => {
                    for half in 0..2 {
                        let value = self.pack(words[2 * half], words[2 * half + 1]);
                        let variable = self.variable(register, half);
                        self.set(variable, value);
                    }
                    continue;
                }
                (64, _) => self.pack(words[0], words[1]),
                (32, _) => words[0],
                (bits, &ptx::Operand::Register(register))
                    if byte.is_multiple_of(4) && self.register_type(register).bits() == bits =>
                {
                    words[0]
                }
                _ => self.extract_bytes(words[0], byte % 4, ty.bytes(), sign_of(ty)),
            };
            self.write_extended(element, value, sign_of(ty))?;
        }
        Ok(())
    }

    /// `count` bytes of `word` from number `first` on, extended by `sign`.
    pub fn extract_bytes(&mut self, word: Operand, first: u32, count: u32, sign: Sign) -> Operand {
        // A selector's digit 4 is a byte of the zero word, and adding 8 asks for a byte's sign.
        let filler = if sign == Sign::Signed { 8 + first + count - 1 } else { 4 };
        let source = |byte| if byte < count { first + byte } else { filler };
        self.permute(word, Operand::ZERO, (0..4).map(|byte| source(byte) << (4 * byte)).sum())
    }

    /// `mov`, which also packs and unpacks vectors.
    pub fn move_value(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (ty, [destination, source]) = (instruction.types[0], &instruction.operands[..]) else {
            return Err(Refusal::Unsupported);
        };
        let is_vector = self.take_any(&[ptx::Modifier::V2, ptx::Modifier::V4]).is_some();
        let [destinations, sources] = [destination, source].map(elements);
        if destinations.len() == sources.len()
            && ty.bits() <= 64
            && (is_vector || sources.len() == 1)
        {
            let values: Outcome<Words> = sources.iter().map(|one| self.read(one, ty)).collect();
            return destinations
                .iter()
                .zip(values?)
                .try_for_each(|(to, value)| self.write(to, value));
        }
        let part = |count: usize| match ty.bits() as usize / count {
            8 => ptx::Type::B8,
            16 => ptx::Type::B16,
            32 => ptx::Type::B32,
            64 => ptx::Type::B64,
            _ => ptx::Type::B128,
        };
        let words = self.read_packed(source, part(sources.len()))?;
        self.write_packed(destination, part(destinations.len()), &words)
    }
}
