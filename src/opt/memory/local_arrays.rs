//! The `local-arrays` pass: scalar replacement. It keeps a function's local variables in registers,
//! if they are only ever accessed at fixed places.
//!
//! Producers put all their variables into one array, and constants move freely between a pointer
//! and its offset, so one address that is computed or passed on may reach any of them.
//!
//! It needs constant indices to have been folded into offsets from the stack pointer. It leaves an
//! SSA value for each word and no access to the variables, or else the function as it was.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpsmith_isa::Opcode;

use super::access::Access;
use crate::ir::{
    Binary, Build, Builder, FRAME, Function, Inst, Instruction, Operand, Sign, Type,
    ssa::{Variable, Variables},
};

/// Any more would only be spilled again.
const MAX_BYTES: u32 = 4096;

/// The instruction as a load or store at a fixed place among the variables.
fn fixed_access(instruction: &Instruction, local_size: u32) -> Option<Access> {
    Access::of(instruction).filter(|access| {
        access.origin.load == Opcode::LDL
            && is_stack_pointer(&access.origin.base)
            && access.offset >= 0
            && access.end() <= local_size as i32
            && access.offset % access.bytes.min(4) == 0
    })
}

fn is_stack_pointer(operand: &Operand) -> bool {
    operand.source == FRAME.source
}

/// Returns whether the `local_size` bytes at the stack pointer are now unused.
pub fn promote_local_arrays(function: &mut Function, local_size: u32) -> bool {
    let is_harmless = |instruction: &Instruction| {
        let allowed = usize::from(fixed_access(instruction, local_size).is_some());
        !instruction.operands[allowed..].iter().any(is_stack_pointer)
    };
    if local_size > MAX_BYTES || !function.layout().all(|(_, inst)| is_harmless(&function[inst])) {
        return false;
    }
    let mut promoter = Promoter::default();
    function.rewrite(|builder, inst| match fixed_access(&builder.function[inst], local_size) {
        Some(access) if access.is_store() => promoter.store(builder, inst, access),
        Some(access) => promoter.load(builder, inst, access),
        None => builder.keep(inst),
    });
    promoter.variables.finish(function);
    true
}

#[derive(Default)]
struct Promoter {
    variables: Variables,
    /// By their offsets, in words.
    words: FxHashMap<i32, Variable>,
}

impl Promoter {
    fn variable(&mut self, index: i32) -> Variable {
        *self.words.entry(index).or_insert_with(|| self.variables.declare(Type::Word))
    }

    fn read(&mut self, builder: &mut Builder, index: i32) -> Operand {
        let variable = self.variable(index);
        self.variables.read(builder.function, builder.block, variable)
    }

    fn load(&mut self, builder: &mut Builder, inst: Inst, access: Access) {
        let mut indices = access.offset / 4..;
        let mut next = |builder: &mut Builder| self.read(builder, indices.next().unwrap_or(0));
        let mut loaded = SmallVec::<[Operand; 4]>::new();
        for result in builder.function[inst].results.clone() {
            let word = next(builder);
            loaded.push(match (builder.function[result].ty, access.bytes) {
                (Type::Wide, _) => {
                    let high = next(builder);
                    builder.pack(word, high)
                }
                (_, 4..) => word,
                (_, bytes) => {
                    let distance = 8 * (access.offset % 4) as u64;
                    let part =
                        builder.binary_with(Binary::ShiftRight(Sign::Unsigned), word, distance);
                    builder.extend_narrow(access.sign, 8 * bytes as u32, part)
                }
            });
        }
        builder.replace(inst, &loaded);
    }

    fn store(&mut self, builder: &mut Builder, inst: Inst, access: Access) {
        let instruction = builder.function[inst].clone();
        let mut words = SmallVec::<[Operand; 4]>::new();
        for operand in access.data(&instruction) {
            // The variables outlast this rewrite's substitution.
            match builder.substitution.resolve(operand.plain()) {
                wide if wide.ty == Type::Wide => {
                    words.extend([builder.low(wide), builder.high(wide)])
                }
                word => words.push(word),
            }
        }
        for (mut word, index) in words.into_iter().zip(access.offset / 4..) {
            if access.bytes < 4 {
                let old = self.read(builder, index);
                word =
                    builder.insert_bytes(old, word, access.offset as u32 % 4, access.bytes as u32);
            }
            if let Some(guard) = instruction.guard() {
                let old = self.read(builder, index);
                word = builder.select(guard, word, old);
            }
            let variable = self.variable(index);
            self.variables.write(builder.block, variable, word);
        }
    }
}
