//! The registers, constants and addresses that an allocated instruction names.

use warpsmith_isa::{
    Address, Adjust, Constant, Instruction, Modifier, Opcode, Operand, Register, RegisterFile,
};

use crate::{
    codegen::{in_flight::Phase, regalloc::Allocation, select::can_discard_word},
    ir::{Block, Function, Inst, Machine, Packed, Role, Source, Type},
};

pub struct Translator<'a> {
    pub function: &'a Function,
    pub allocation: &'a Allocation,
    pub inst: Inst,
}

impl Translator<'_> {
    /// The block that the instruction names, which [`Self::instruction`] leaves out.
    pub fn label(&self) -> Option<Block> {
        self.function[self.inst].operands.iter().find_map(|operand| match operand.source {
            Source::Block(block) => Some(block),
            _ => None,
        })
    }

    pub fn instruction(&self, machine: Machine) -> Instruction {
        let mut translated =
            Instruction::new(machine.opcode, machine.modifiers, self.results(), []);
        let empty = Address { descriptor: None, base: Register::RZ, uniform: None, offset: 0 };
        let (mut address, mut position) = (empty, 0);
        for run in self.function[self.inst].runs() {
            let (first, start) = (run[0], position);
            position += run.len();
            let register = || self.run(start, run.len());
            match (first.role, first.source) {
                (Role::Tied | Role::Implicit, _) | (_, Source::Block(_)) => {}
                (Role::Guard, _) => translated.guard = register(),
                (Role::Descriptor, _) => {
                    address.descriptor = Some(Register { count: 2, ..register() })
                }
                (Role::UniformBase, _) => address.uniform = Some(register()),
                (Role::Base, _) => match register() {
                    base if base.file == RegisterFile::Uniform => address.uniform = Some(base),
                    base => address.base = base,
                },
                (_, Source::Constant { bank, offset }) => {
                    let index =
                        address.uniform.or((machine.opcode == Opcode::LDC).then_some(address.base));
                    translated.sources.push(Operand::Constant(Constant {
                        bank,
                        offset: offset as i32,
                        index,
                        adjust: first.adjust,
                    }));
                }
                (Role::Offset, _) => {
                    address.offset = first.bits().unwrap_or(0) as i32;
                    if machine.opcode == Opcode::SYNCS
                        || machine.opcode == Opcode::ATOMS && machine.has(Modifier::POPC)
                    {
                        address.uniform.get_or_insert(Register::URZ);
                    }
                    translated
                        .sources
                        .push(Operand::Address(std::mem::replace(&mut address, empty)));
                }
                (Role::Literal, Source::Immediate(Packed(bits))) => {
                    translated.sources.push(Operand::Immediate(bits as u32))
                }
                (_, Source::Symbol(..)) => translated.sources.push(Operand::Target(0)),
                (_, Source::Special(special)) => translated.sources.push(Operand::Special(special)),
                _ => translated.sources.push(register().into()),
            }
        }
        self.adapt_results(&mut translated);
        translated
    }

    /// `wgmma`, textures and accesses of 256 bits do not encode their results as the IR lists them.
    fn adapt_results(&self, translated: &mut Instruction) {
        match Phase::of(&self.function[self.inst]) {
            Some(Phase::Fence | Phase::Wait) => translated.results.clear(),
            Some(Phase::Start) => name_addend(translated),
            Some(Phase::Commit) => translated.results.push(Register::RZ),
            None => {}
        }
        if matches!(
            translated.opcode,
            Opcode::TEX | Opcode::TLD | Opcode::TLD4 | Opcode::TXD | Opcode::TXQ
        ) {
            split_components(translated);
        }
        if translated.modifiers.contains(Modifier::_256) {
            split_halves(translated);
        }
    }

    /// The run of words, and then the predicates.
    fn results(&self) -> impl Iterator<Item = Register> {
        let (function, results) = (self.function, &self.function[self.inst].results);
        let count =
            results.iter().take_while(|&&result| function[result].ty != Type::Predicate).count();
        let register = move |&result: &_| {
            let data = &function.values[result];
            let file = data.file().expect("a machine instruction gives no slot");
            let index = self.allocation.locations[result].map(|number| number as u8).or(data.fixed);
            index.map_or(Register::null(file), |index| Register::new(file, index))
        };
        let words = results[..count]
            .first()
            .map(register)
            .map(|first| Register { count: count as u8, ..first });
        let discarded = function[self.inst].opcode().filter(|&opcode| can_discard_word(opcode));
        let null = discarded
            .map(|opcode| if opcode.row().is_uniform { Register::URZ } else { Register::RZ });
        words.or(null).into_iter().chain(results[count..].iter().map(register))
    }

    pub fn register(&self, position: usize) -> Register {
        self.run(position, 1)
    }

    fn run(&self, position: usize, count: usize) -> Register {
        let (function, instruction) = (self.function, &self.function[self.inst]);
        let first = instruction.operands[position];
        let is_uniform = first.role == Role::Descriptor
            || first.role == Role::UniformBase
            || instruction.opcode().is_some_and(|it| it.row().is_uniform);
        let home = match (first.ty, is_uniform) {
            (Type::Predicate, true) => RegisterFile::UniformPredicate,
            (Type::Predicate, false) => RegisterFile::Predicate,
            (_, true) => RegisterFile::Uniform,
            (_, false) => RegisterFile::General,
        };
        let mut words = instruction.operands[position..position + count].iter();
        let file = words.find_map(|word| function[word.value()?].file()).unwrap_or(home);
        let (register, adjust) =
            match (first.source, self.allocation.source(function, self.inst, position)) {
                (Source::Register(file, index), _) => (Register::new(file, index), first.adjust),
                (_, Some(index)) => (Register::new(file, index as u8), first.adjust),
                (Source::Immediate(Packed(0)), _) if first.ty == Type::Predicate => {
                    (Register::null(file), Adjust::NOT)
                }
                _ => (Register::null(file), first.adjust),
            };
        Register { count: count as u8, adjust, ..register }
    }
}

/// Puts a `wgmma`'s accumulator in place of the `RZ` that stands in for it, unless it is never
/// added.
fn name_addend(wgmma: &mut Instruction) {
    let never = Operand::Register(Register { adjust: Adjust::NOT, ..Register::UPT });
    if !wgmma.sources.contains(&never)
        && let Some(addend) = wgmma.sources.iter_mut().find(|it| **it == Register::RZ.into())
    {
        *addend = wgmma.results[0].into();
    }
}

/// A texture's components go to two runs, the later pair first.
fn split_components(fetch: &mut Instruction) {
    let run = fetch.results[0];
    let rest = match run.count {
        ..=2 => Register::RZ,
        count => Register { index: run.index + 2, count: count - 2, ..run },
    };
    fetch.results[0].count = run.count.min(2);
    fetch.results.insert(0, rest);
}

/// An access of 256 bits names the halves of its run apart, and a load the upper one first.
fn split_halves(access: &mut Instruction) {
    let halves =
        |run: Register| [0, 4].map(|word| Register { index: run.index + word, count: 4, ..run });
    if let Some(run) = access.results.pop() {
        access.results.extend(halves(run).into_iter().rev());
    } else if let Some(Operand::Register(run)) = access.sources.pop() {
        access.sources.extend(halves(run).map(Operand::from));
    }
}
