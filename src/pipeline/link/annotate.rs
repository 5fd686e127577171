//! What a cubin tells sanitizers and debuggers about single instructions.
//!
//! The driver needs none of it. Without it, compute-sanitizer takes an mbarrier for ordinary
//! memory, misses the order that `bar.warp.sync` gives, and blames bytes that a load only passes over.

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use warpsmith_cubin::{
    Kernel, MbarrierAccess, MbarrierOperand, MbarrierOperation, Unwinding, WarpSynchronization,
};
use warpsmith_isa::{
    Address, Feature, INSTRUCTION_SIZE, Instruction, Modifier,
    Opcode::{self, *},
    Operand, Register, RegisterFile,
};

use super::CompiledUnit;
use crate::{
    Span,
    codegen::Step,
    ir::{Annotation, Function, Role, STACK_POINTER, Storage, Unit},
};

pub struct Annotator {
    /// The statements at which lanes meet, and what each was lowered to.
    meetings: FxHashMap<Span, Opcode>,
}

impl Annotator {
    /// Takes the functions as they were lowered.
    pub fn new<'a>(functions: impl Iterator<Item = &'a Function>) -> Self {
        let instructions = functions.flat_map(|function| function.insts.values());
        let meetings = instructions.filter(|it| it.position(Role::Members).is_some());
        Self { meetings: meetings.filter_map(|it| Some((it.span, it.opcode()?))).collect() }
    }

    pub fn annotate(
        &self,
        kernel: &mut Kernel,
        units: &PrimaryMap<Unit, CompiledUnit>,
        storage: &Storage,
    ) {
        let mut offsets = (0..).step_by(INSTRUCTION_SIZE as usize);
        for block in units.values().flat_map(|unit| &unit.code.blocks) {
            // The register that the latest `WARPSYNC` read, while it still holds that mask.
            let mut gathered: Option<(Span, Register)> = None;
            for (step, offset) in block.steps.iter().zip(&mut offsets) {
                if step.instruction.opcode == WARPSYNC {
                    gathered = mask_register(&step.instruction).map(|mask| (step.span, mask));
                }
                let mask = gathered.filter(|it| it.0 == step.span).map(|it| it.1.index);
                self.add_meeting(kernel, step, offset, mask);
                gathered.take_if(|&mut (_, mask)| writes(&step.instruction, mask));
                add_used_bytes(kernel, step, offset, storage);
                if let Some(witness) = step.notes.witness
                    && let Some(&annotation) = storage.annotations.get(&step.span)
                {
                    add_annotation(kernel, &step.instruction, offset, annotation, witness);
                }
            }
        }
        if kernel.generation.has(Feature::CONTROL_RECORDS) {
            describe_control(kernel, units);
        }
    }

    fn add_meeting(&self, kernel: &mut Kernel, step: &Step, offset: u32, mask: Option<u8>) {
        let Instruction { opcode, modifiers, .. } = step.instruction;
        if !matches!(opcode, SHFL | VOTE | VOTEU | MATCH | REDUX | CREDUX | WARPSYNC | NOP | BAR) {
            return;
        }
        let is_meeting = match (self.meetings.get(&step.span), opcode) {
            (Some(WARPSYNC), WARPSYNC) => !modifiers.contains(Modifier::COLLECTIVE),
            // `barrier.sync` without `.aligned`, at which synccheck must allow lanes to be missing.
            (Some(_), BAR) => {
                !modifiers.contains(Modifier::ARV) && !modifiers.contains(Modifier::RED)
            }
            (Some(WARPSYNC), NOP) | (Some(VOTE | MATCH), VOTE | VOTEU | MATCH) => true,
            (lowered, _) => lowered == Some(&opcode),
        };
        if is_meeting {
            kernel.warp_synchronizations.push(WarpSynchronization { offset, mask_register: mask });
        } else if !matches!(opcode, WARPSYNC | NOP | BAR) {
            kernel.warp_wide_instructions.push(offset);
        }
    }
}

fn mask_register(gathering: &Instruction) -> Option<Register> {
    gathering.sources.iter().find_map(|source| match *source {
        Operand::Register(mask) if mask.file == RegisterFile::General => Some(mask),
        _ => None,
    })
}

fn writes(instruction: &Instruction, register: Register) -> bool {
    let covers = |run: Register| run.indices().contains(&register.index.into());
    instruction.writes().any(|run| run.file == register.file && covers(run))
}

fn add_used_bytes(kernel: &mut Kernel, step: &Step, offset: u32, storage: &Storage) {
    if !matches!(step.instruction.opcode, LD | LDG | LDS) {
        return;
    }
    let Some(&Register { count: words, .. }) = step.instruction.results.first() else { return };
    let is_used = |word: &u8| step.notes.unused_words >> word & 1 == 0;
    let used = (0..words).filter(is_used).fold(0, |mask, word| mask | 0xf << (4 * word));
    // A pragma's mask does not fit a load that has been narrowed or merged.
    let promised = storage.used_bytes.get(&step.span).filter(|it| it.0 == words).map(|it| it.1);
    if promised.is_some() || step.notes.unused_words != 0 {
        kernel.used_bytes.push((offset, used & promised.unwrap_or(u32::MAX)));
    }
}

fn add_annotation(
    kernel: &mut Kernel,
    instruction: &Instruction,
    offset: u32,
    annotation: Annotation,
    witness: Register,
) {
    use MbarrierOperation::*;
    let Annotation::Mbarrier(operation) = annotation else {
        return kernel.half_atomics.push((offset, witness.index));
    };
    let own_address = instruction.sources.iter().find_map(|source| match *source {
        Operand::Address(address) => Some(address),
        _ => None,
    });
    // A `NOP` stands for an operation that has no one instruction, and its witness is the address.
    let (base, uniform, displacement) = match own_address {
        Some(Address { base, uniform, offset, .. }) => (base, uniform, offset),
        None if witness.file == RegisterFile::Uniform => (Register::RZ, Some(witness), 0),
        None => (witness, None, 0),
    };
    kernel.mbarrier_accesses.push(MbarrierAccess {
        offset,
        operation,
        base: base.index,
        uniform_base: uniform
            .filter(|it| !it.is_null())
            .map_or(kernel.generation.file_size(RegisterFile::Uniform), |it| it.index),
        scale: 0,
        displacement,
    });
    let is_phase = match (operation, instruction.opcode) {
        (TestWait | TestWaitParity, LDS) => true,
        (ArriveNoComplete | ArriveDropNoComplete, SYNCS) => false,
        (Init, _) => return kernel.mbarrier_count = kernel.mbarrier_count.saturating_add(1),
        _ => return,
    };
    kernel.mbarrier_operands.push(MbarrierOperand { offset, register: witness.index, is_phase });
}

fn describe_control(kernel: &mut Kernel, units: &PrimaryMap<Unit, CompiledUnit>) {
    let mut steps = units.values().flat_map(|unit| unit.code.steps());
    kernel.is_straight = !steps.any(|it| matches!(it.instruction.opcode, BSSY | BRA | BRX | CALL));
    if !kernel.is_function && kernel.unwinding.is_empty() {
        kernel.unwinding.push(describe_frame(&units[Unit::KERNEL]));
    }
}

/// A kernel's own frame. Those of its callees can be described only with `-g`, which keeps their
/// return addresses in one place.
fn describe_frame(unit: &CompiledUnit) -> Unwinding {
    let stack = Register::new(RegisterFile::General, STACK_POINTER);
    let opens = |step: &Step| {
        step.instruction.opcode == IADD3 && step.instruction.results.first() == Some(&stack)
    };
    let frame_size = unit.frame.bytes;
    let opening = unit.code.steps().position(opens).filter(|_| frame_size > 0);
    Unwinding {
        code: 0..unit.code.steps().count() as u32 * INSTRUCTION_SIZE,
        opened_at: opening.map_or(0, |index| index as u32 + 1) * INSTRUCTION_SIZE,
        frame_size,
        ..Unwinding::default()
    }
}
