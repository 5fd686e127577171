//! The `conventions` pass: applies the calling conventions, by copying arguments, results and
//! return addresses into and out of their fixed registers.
//!
//! It needs selected code whose callees' footprints are known. It leaves each fixed value live for
//! as short a time as can be, and each switch with the byte offset that `BRX` takes.
//!
//! Words are passed from R4 up under every convention. A private function finds its return address
//! in R2, so that a small one touches only the first few registers. A standard one finds it in R20.
//! Within a section that address is an offset, and from another section it is whole, in R20 and
//! R21.

use fixedbitset::FixedBitSet;
use warpsmith_isa::{Generation, INSTRUCTION_SIZE, Modifier, Opcode, Register, RegisterFile};

use super::{
    descriptor::{DESCRIPTOR, reads_descriptor},
    regalloc::Allocation,
};
use crate::ir::{
    Build, Builder, Call, CallTarget, Calls, Convention, Flow, Footprint, Function, Inst, Op,
    Operand, Operands, Role, STACK_POINTER, Source, SystemCall, Type, Value,
};

/// Holds nothing on entry to a function and at its return. It brings the address of stack
/// arguments.
pub const SCRATCH: u8 = 0;
/// The register of the first word of arguments or of results.
const FIRST_PASSED: u8 = 4;
/// The first register of the return address, under each convention.
const PRIVATE_LINK: u8 = 2;
const STANDARD_LINK: u8 = 20;
/// A standard function preserves the uniform registers from this one on, and callees use no others.
pub const FIRST_PRESERVED_UNIFORM: u32 = 36;
/// A bit for each convergence barrier that a standard function may overwrite.
pub const SCRATCH_BARRIERS: u16 = 0x3f;

/// The pair that holds the return address.
pub fn link_register(convention: Convention) -> u8 {
    if convention == Convention::Private { PRIVATE_LINK } else { STANDARD_LINK }
}

/// How many words of that pair arrive.
pub fn link_words(is_distant: bool) -> usize {
    1 + usize::from(is_distant)
}

/// The uniform register that is kept for results which are copied out of it at once.
pub fn uniform_temporary(function: &Function, generation: Generation) -> Register {
    let end = match function.is_kernel() {
        true => generation.file_size(RegisterFile::Uniform),
        false => FIRST_PRESERVED_UNIFORM as u8,
    };
    Register::new(RegisterFile::Uniform, end - 1)
}

/// Whether a standard function must leave a general register as it found it.
pub fn is_preserved(register: u8) -> bool {
    // From R32 on, groups of four are overwritten and preserved alternately.
    matches!(register, STACK_POINTER | 2 | 16..20 | 22..32) || register >= 32 && register & 4 != 0
}

impl Footprint {
    /// That of any standard function, where registers from `end` on do not exist.
    pub fn standard(end: u32, flow: Flow) -> Self {
        Self {
            convention: Convention::Standard,
            registers: (0..end as u8).filter(|&register| !is_preserved(register)).collect(),
            predicates: u8::MAX,
            barriers: SCRATCH_BARRIERS,
            uniform_end: FIRST_PRESERVED_UNIFORM,
            uses_stack: true,
            flow,
        }
    }

    /// The driver's functions overwrite fewer registers than others may, if it `is_frugal`.
    pub fn of_system_call(call: SystemCall, is_frugal: bool, end: u32) -> Self {
        let flow = Flow::of_any([]);
        let standard = Self::standard(u32::from(link_register(Convention::Standard)) + 2, flow);
        match call {
            // The lanes that make it never come back, so only the others have anything to lose.
            SystemCall { returns: false, .. } => {
                let flow = Flow::default();
                Self { registers: Vec::new(), predicates: 0, flow, ..standard }
            }
            _ if is_frugal => standard,
            _ => Self::standard(end, flow),
        }
    }

    /// All that an allocated function overwrites, before it saves any of it.
    pub fn of(function: &Function, allocation: &Allocation, generation: Generation) -> Self {
        let (convention, flow) = (function.calls.convention, function.calls.flow);
        let mut footprint = Self { convention, flow, registers: vec![SCRATCH], ..Self::default() };
        for callee in function.footprints() {
            footprint.registers.extend(&callee.registers);
            footprint.predicates |= callee.predicates;
            footprint.barriers |= callee.barriers;
            footprint.uniform_end = footprint.uniform_end.max(callee.uniform_end);
            footprint.uses_stack |= callee.uses_stack;
        }
        for (_, inst) in function.layout() {
            for &result in &function[inst].results {
                let number = allocation.locations[result].map(|number| number as u8);
                footprint.add(function[result].file(), number.or(function[result].fixed));
            }
            for copy in allocation.copies_before(function, inst) {
                footprint.add(Some(copy.file), Some(copy.to));
            }
            if reads_descriptor(&function[inst]) {
                footprint.add(Some(DESCRIPTOR.file), Some(DESCRIPTOR.index + 1));
            }
            if matches!(function[inst].opcode(), Some(Opcode::REDUX | Opcode::ELECT)) {
                let Register { file, index, .. } = uniform_temporary(function, generation);
                footprint.add(Some(file), Some(index));
            }
            if function[inst].opcode() == Some(Opcode::BSSY)
                && let Source::Register(file, barrier) = function[inst].operands[0].source
            {
                footprint.add(Some(file), Some(barrier));
            }
        }
        let distinct = FixedBitSet::from_iter(footprint.registers.drain(..).map(usize::from));
        footprint.registers.extend(distinct.ones().map(|index| index as u8));
        footprint
    }

    fn add(&mut self, file: Option<RegisterFile>, index: Option<u8>) {
        match file.zip(index) {
            Some((RegisterFile::General, index)) => self.registers.push(index),
            Some((RegisterFile::Predicate, index)) => self.predicates |= 1 << index,
            Some((RegisterFile::Barrier, index)) => self.barriers |= 1 << index,
            Some((RegisterFile::Uniform, index)) => {
                self.uniform_end = self.uniform_end.max(u32::from(index) + 1);
            }
            // No uniform predicate lives across a call.
            Some((RegisterFile::UniformPredicate, _)) | None => {}
        }
    }
}

/// Gives calls, returns and switches the registers that they need, each for as short as can be.
pub fn apply_conventions(function: &mut Function) {
    let is_switch = |&block: &_| function[function.terminator(block)].op == Op::Switch;
    if function.is_kernel()
        && function.calls.callees.is_empty()
        && !function.order.iter().any(is_switch)
    {
        return;
    }
    let Calls { convention, is_distant, takes_stack, .. } = function.calls;
    let (link, mut return_address) = (link_register(convention), [Operand::ZERO; 2]);
    function.rewrite(|builder, inst| {
        match (builder.function[inst].op, builder.function[inst].opcode()) {
            (Op::Claim, _) => {
                let arrived = claim(builder, link, link_words(is_distant));
                let stack = if takes_stack { builder.function[inst].results.pop() } else { None };
                let stack = stack.map(|value| (value, claim(builder, SCRATCH, 1)[0]));
                receive(builder, inst);
                if let Some((value, arrived)) = stack {
                    let moved = copy(builder, arrived, None);
                    builder.substitution.insert(value, moved);
                }
                for (word, arrived) in return_address.iter_mut().zip(arrived) {
                    *word = copy(builder, arrived, None);
                }
            }
            (_, Some(Opcode::CALL)) => call(builder, inst),
            (_, Some(Opcode::RET)) => {
                let results = builder.function[inst].operands.clone();
                let results = pass(builder, &results, FIRST_PASSED);
                let address = pass(builder, &return_address, link);
                builder.function[inst].operands = results.into_iter().chain(address).collect();
                builder.keep(inst);
            }
            (Op::Switch, _) => {
                // It jumps into a row of branches.
                let distance = Operand::literal(INSTRUCTION_SIZE.ilog2());
                let sources = [builder.function[inst].operands[0], distance, Operand::ZERO];
                let low = builder.word(Opcode::SHF, &[Modifier::L, Modifier::U32], &sources);
                let high = copy(builder, Operand::ZERO, None);
                builder.function[inst].operands = Operand::run([low, high]).collect();
                builder.keep(inst);
            }
            _ => builder.keep(inst),
        }
    });
}

fn call(builder: &mut Builder, inst: Inst) {
    let Some(Call { callee, stack_top, stack_bytes, address, arguments }) =
        builder.function.call(inst)
    else {
        unreachable!("the instruction is a call")
    };
    let (target, footprint) = &builder.function.calls.callees[callee];
    let (convention, link_words) = (footprint.convention, link_words(target.is_distant()));
    let is_direct = matches!(target, CallTarget::Unit(_) | CallTarget::Symbol(_));
    let arguments = Operands::from_slice(arguments);
    let mut arguments = pass(builder, &arguments, FIRST_PASSED);
    let stack_top = match stack_top.source {
        Source::Register(..) => Operand::undefined(Type::Word),
        _ => pass(builder, &[stack_top], SCRATCH)[0],
    };
    // Anywhere else the address would have to outlast the call, in registers that are saved.
    let after_arguments = (FIRST_PASSED + arguments.len() as u8).next_multiple_of(2);
    let pair = Some(after_arguments).filter(|&first| !is_preserved(first));
    let address = match is_direct {
        true => address,
        false => {
            [0, 1].map(|half| copy(builder, address[half], pair.map(|first| first + half as u8)))
        }
    };
    arguments.extend(claim(builder, link_register(convention), link_words));
    let mut operands =
        Call { callee, stack_top, stack_bytes, address, arguments: &arguments }.operands();
    operands[Call::ADDRESS + 1].role = Role::Continued;
    builder.function[inst].operands = operands;
    receive(builder, inst);
}

/// Keeps an instruction whose results arrive in the passing registers, and moves them out.
fn receive(builder: &mut Builder, inst: Inst) {
    let function = &mut *builder.function;
    let wanted = std::mem::take(&mut function[inst].results);
    for (&value, register) in wanted.iter().zip(FIRST_PASSED..) {
        let arrived = function.add_value_like(value);
        (function[arrived].fixed, function[arrived].definition) = (Some(register), inst.into());
        function[inst].results.push(arrived);
    }
    builder.keep(inst);
    for (value, arrived) in wanted.into_iter().zip(builder.function[inst].results.clone()) {
        let moved = copy(builder, builder.function.operand(arrived), None);
        builder.substitution.insert(value, moved);
    }
}

/// The words in the registers from `first` on.
fn pass(builder: &mut Builder, words: &[Operand], first: u8) -> Operands {
    let moved = words.iter().zip(first..).map(|(&word, register)| match word.is_undefined() {
        true => word,
        false => copy(builder, word, Some(register)),
    });
    moved.map(|word| word.with_role(Role::Implicit)).collect()
}

fn copy(builder: &mut Builder, source: Operand, register: Option<u8>) -> Operand {
    let is_encoded = source.bits().is_some_and(|bits| bits != 0);
    let source = source.with_role(if is_encoded { Role::Literal } else { Role::Plain });
    let moved = builder.word(Opcode::MOV, &[], &[source]);
    builder.function[value_of(moved)].fixed = register;
    moved
}

fn claim(builder: &mut Builder, first: u8, count: usize) -> Operands {
    let words = builder.emit(Op::Claim, &[Type::Word; 2][..count], &[]);
    for (&word, register) in words.iter().zip(first..) {
        builder.function[value_of(word)].fixed = Some(register);
    }
    words.into_iter().collect()
}

fn value_of(result: Operand) -> Value {
    result.value().expect("a result is a value")
}
