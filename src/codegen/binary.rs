//! Lays the functions of a kernel out, gives the instructions their addresses and encodes them.

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use warpsmith_cubin as cubin;
use warpsmith_isa::{
    self as isa, Feature, INSTRUCTION_SIZE, Instruction, Modifier, Modifiers, Opcode, Operand,
    SpecialRegister,
};

use super::code::{Code, CodeBlock};
use crate::{
    Diagnostic,
    ir::{CallTarget, Unit},
};

/// The processor fetches ahead, so at least this many instructions follow the last real one.
const PADDING: usize = 8;

/// Fills in the kernel's code, and its records of where certain instructions are. Returns where
/// each function starts.
pub fn encode(
    units: PrimaryMap<Unit, Code>,
    address_table: &[cubin::Symbol],
    kernel: &mut cubin::Kernel,
) -> Result<PrimaryMap<Unit, u32>, Diagnostic> {
    let mut end = 0;
    let mut place = |block: &CodeBlock| {
        let next = end + block.steps.len() as u32 * INSTRUCTION_SIZE;
        std::mem::replace(&mut end, next)
    };
    let mut addresses: PrimaryMap<Unit, Vec<u32>> =
        units.values().map(|code| code.blocks.iter().map(&mut place).collect()).collect();
    share_collective_routines(&units, &mut addresses);
    let starts: PrimaryMap<Unit, u32> = addresses.values().map(|blocks| blocks[0]).collect();
    for (unit, code) in units {
        for block in code.blocks {
            encode_block(block, &addresses[unit], &starts, address_table, kernel)?;
        }
    }
    let generation = kernel.generation;
    let filler = |opcode, sources: &[Operand]| {
        let mut instruction =
            Instruction::new(opcode, Modifiers::NONE, [], sources.iter().copied());
        instruction.control.yields = true;
        Instruction { generation, ..instruction }
    };
    let length = kernel.code.len();
    let trap = filler(Opcode::BRA, &[Operand::Target(end)]);
    let padding = (length + 1 + PADDING).next_multiple_of(PADDING) - length - 1;
    for instruction in
        std::iter::once(trap).chain(std::iter::repeat_n(filler(Opcode::NOP, &[]), padding))
    {
        push(&instruction, kernel).expect("the padding has encodings");
    }
    Ok(starts)
}

/// Sends all the calls to one kind of collective routine, from whichever function, to its first
/// copy.
fn share_collective_routines(
    units: &PrimaryMap<Unit, Code>,
    addresses: &mut PrimaryMap<Unit, Vec<u32>>,
) {
    let mut firsts = FxHashMap::default();
    for (unit, code) in units {
        let blocks = code.blocks.iter().zip(&mut addresses[unit]);
        for (block, address) in blocks.filter(|(block, _)| block.is_collective_routine) {
            let Instruction { opcode, modifiers, .. } = &block.steps[1].instruction;
            *address = *firsts.entry((opcode, modifiers)).or_insert(*address);
        }
    }
}

fn encode_block(
    block: CodeBlock,
    addresses: &[u32],
    starts: &PrimaryMap<Unit, u32>,
    address_table: &[cubin::Symbol],
    kernel: &mut cubin::Kernel,
) -> Result<(), Diagnostic> {
    for mut step in block.steps {
        let (opcode, address) = (step.instruction.opcode, next_address(kernel));
        for source in &mut step.instruction.sources {
            let Operand::Target(index) = *source else { continue };
            *source = match (opcode, block.callee) {
                _ if step.symbol.is_some() => Operand::Immediate(0),
                (Opcode::CALL, Some(CallTarget::Unit(unit))) => Operand::Target(starts[unit]),
                (Opcode::CALL, Some(_)) | (Opcode::RET, _) => Operand::Target(starts[Unit::KERNEL]),
                // This is added to the address of the `LEPC` before it.
                (Opcode::IADD3, _) => {
                    Operand::Immediate(addresses[index as usize] - address + INSTRUCTION_SIZE)
                }
                (Opcode::MOV, _) => Operand::Immediate(addresses[index as usize]),
                _ => Operand::Target(addresses[index as usize]),
            };
        }
        match (opcode, block.callee) {
            (Opcode::EXIT, _) => kernel.exits.push(address),
            (Opcode::CALL, Some(CallTarget::System(call))) => {
                if let cubin::Symbol::Function(name) = &address_table[call.slot as usize] {
                    kernel.system_calls.push((address, name.clone()));
                }
            }
            (Opcode::CALL, Some(CallTarget::Address)) => kernel.indirect_calls.push(address),
            (Opcode::BRX, _) => {
                let targets = block.successors.iter().map(|&next| addresses[next]);
                kernel.indirect_branches.push((address, targets.collect()));
            }
            _ => {}
        }
        note_requirements(&step.instruction, kernel);
        push(&step.instruction, kernel).map_err(|error| {
            let message = format!("Internal error: cannot encode {:?}: {error}", step.instruction);
            Diagnostic::error(step.span, message)
        })?;
    }
    Ok(())
}

fn next_address(kernel: &cubin::Kernel) -> u32 {
    kernel.code.len() as u32 * INSTRUCTION_SIZE
}

fn push(instruction: &Instruction, kernel: &mut cubin::Kernel) -> Result<(), isa::EncodeError> {
    kernel.code.push(isa::encode(instruction, next_address(kernel))?);
    Ok(())
}

fn note_requirements(instruction: &Instruction, kernel: &mut cubin::Kernel) {
    use {Opcode::*, cubin::InstructionClass};
    if instruction.modifiers.contains(Modifier::SP) {
        kernel.sparse_mma_kinds |= sparse_mma_kind(instruction.opcode);
    }
    let class = match instruction.opcode {
        S2R | S2UR if instruction.sources[..] == [Operand::Special(SpecialRegister::CTAID_Z)] => {
            kernel.reads_block_depth |= instruction.generation.has(Feature::CONTROL_RECORDS);
            return;
        }
        USETMAXREG => {
            kernel.changes_register_limit = true;
            InstructionClass::Asynchronous
        }
        UTMALDG | UTMASTG | UTMAREDG | UTMAPF => {
            kernel.requirements.uses_tensor_maps = true;
            InstructionClass::Asynchronous
        }
        UBLKCP | UBLKRED | UBLKPF | UTMACCTL | UGETNEXTWORKID => InstructionClass::Asynchronous,
        UTCIMMA => InstructionClass::IntegerTensor,
        LDTM | STTM | UTCATOMSWS | UTCBAR | UTCCP | UTCSHIFT | UTCHMMA | UTCQMMA | UTCOMMA
        | UVIRTCOUNT => InstructionClass::Asynchronous,
        TEX | TLD | TLD4 | TMML | TXD | TXQ | SULD | SUST | SURED | SUATOM | SUQUERY => {
            InstructionClass::Asynchronous
        }
        HGMMA | IGMMA | QGMMA | BGMMA | BMMA => InstructionClass::Warpgroup,
        IMMA if instruction.modifiers.contains(Modifier::_8816) => InstructionClass::Warpgroup,
        DMMA if !instruction.modifiers.contains(Modifier::_8x8x4) => InstructionClass::Warpgroup,
        _ => return,
    };
    kernel.requirements.class = kernel.requirements.class.max(class);
}

/// The bit by which a cubin says that its kernel has sparse instructions with this opcode.
pub fn sparse_mma_kind(opcode: Opcode) -> u16 {
    match opcode {
        Opcode::QGMMA => 0x1,
        Opcode::HGMMA => 0x2,
        Opcode::IGMMA => 0x4,
        Opcode::QMMA => 0x8,
        Opcode::HMMA => 0x10,
        Opcode::IMMA => 0x20,
        Opcode::UTCHMMA | Opcode::UTCIMMA | Opcode::UTCQMMA | Opcode::UTCOMMA => 0x40,
        Opcode::OMMA => 0x80,
        _ => 0,
    }
}
