//! The rules that need no dataflow: control words, reuse flags, operands and branch targets.

use warpsmith_cubin::Kernel;
use warpsmith_isa::{
    Adjust, Constant, Feature, Instruction, Modifier, Opcode, Operand, Register, RegisterFile,
    timing::{self, Class},
};

use super::{Fault, Hazard, flow::Exits};

/// A declared count covers two registers more than the code may name.
const RESERVED_REGISTERS: u32 = 2;

const REUSE_SLOTS: u8 = 4;
/// ptxas sets this reuse flag on sparse products, and nvdisasm shows it on none of their operands.
const SPARSE_FLAG: u8 = 1 << 3;

pub struct Rules<'a> {
    kernel: &'a Kernel,
    code: &'a [Instruction],
    /// For each instruction, the least register count that any path reaches it with.
    register_counts: Vec<u32>,
}

/// Follows the declared count through the code, and what `USETMAXREG` makes of it.
fn register_counts(kernel: &Kernel, code: &[Instruction]) -> Vec<u32> {
    if code.iter().all(|instruction| instruction.opcode != Opcode::USETMAXREG) {
        return vec![kernel.register_count; code.len()];
    }
    let (mut counts, mut pending) = (vec![u32::MAX; code.len()], vec![(0, kernel.register_count)]);
    while let Some((index, count)) = pending.pop() {
        let Some(instruction) = code.get(index).filter(|_| count < counts[index]) else { continue };
        counts[index] = count;
        let after = match (instruction.opcode, instruction.sources.last()) {
            (Opcode::USETMAXREG, Some(&Operand::Immediate(new))) => new,
            _ => count,
        };
        let exits = Exits::of(kernel, index, instruction);
        let next = (exits.falls_through || instruction.opcode == Opcode::CALL).then_some(index + 1);
        pending.extend(exits.targets.into_iter().chain(next).map(|target| (target, after)));
    }
    counts
}

impl<'a> Rules<'a> {
    pub fn new(kernel: &'a Kernel, code: &'a [Instruction]) -> Self {
        Self { kernel, code, register_counts: register_counts(kernel, code) }
    }

    pub fn check(&self, index: usize, hazards: &mut Vec<Hazard>) {
        let instruction = &self.code[index];
        let mut control = instruction.control;
        // Before Hopper, the same bits of a texture instruction mark the ends of a batch. ptxas also
        // sets them on a `DEPBAR`, which has no operand to cache.
        match instruction.class() {
            Class::Texture if instruction.generation.has(Feature::TEXTURE_BATCH_FLAGS) => {
                control.reuse_mask = 0
            }
            Class::ScoreboardWait => control.reuse_mask = 0,
            class if class.is_warp_mma() && instruction.modifiers.contains(Modifier::SP) => {
                control.reuse_mask &= !SPARSE_FLAG;
            }
            _ => {}
        }
        let mut report = |fault| hazards.push(Hazard { at: index, earlier: None, fault });

        if !control.yields && !(1..=timing::MAX_STALL_WITHOUT_YIELD).contains(&control.stall) {
            report(Fault::StallWithoutYield(control.stall));
        }
        if control.yields && control.reuse_mask != 0 {
            report(Fault::ReuseWithYield);
        }
        let sets_barrier =
            instruction.writes().any(|register| register.file == RegisterFile::Barrier);
        if sets_barrier && control.write_scoreboard.is_some() {
            report(Fault::UnreleasedScoreboard);
        }
        if negates_twice(instruction) {
            report(Fault::TwoNegations);
        }
        let runs = instruction.reads().chain(instruction.writes());
        runs.filter_map(|run| Self::judge_run(instruction, run, self.register_counts[index]))
            .take(1)
            .for_each(&mut report);

        let exits = Exits::of(self.kernel, index, instruction);
        let next = exits.falls_through.then_some(index + 1);
        if exits.targets.into_iter().chain(next).any(|target| target >= self.code.len()) {
            report(Fault::LeavesCode);
        }
        for slot in (0..REUSE_SLOTS).filter(|slot| control.reuse_mask >> slot & 1 == 1) {
            hazards.extend(self.judge_reuse(index, slot));
        }
    }

    fn judge_run(instruction: &Instruction, register: Register, declared: u32) -> Option<Fault> {
        let alignment = match instruction.opcode {
            Opcode::DMMA => register.count,
            _ => register.file.alignment(register.count),
        };
        let end = register.indices().end as u32;
        let needed = end + RESERVED_REGISTERS;
        if !register.index.is_multiple_of(alignment) {
            Some(Fault::Misaligned { register, alignment })
        } else if end > instruction.generation.file_size(register.file).into() {
            Some(Fault::BeyondFile(register))
        } else if register.file == RegisterFile::General && needed > declared {
            Some(Fault::BeyondCount { register, needed, declared })
        } else {
            None
        }
    }

    /// Follows a cached register to the next instruction that reads its slot.
    fn judge_reuse(&self, index: usize, slot: u8) -> Option<Hazard> {
        let Some(cached) = register_in_slot(&self.code[index], slot) else {
            return Some(Hazard { at: index, earlier: None, fault: Fault::ReuseOfNothing(slot) });
        };
        let overlaps = |run: Register| {
            run.file == cached.file && run.indices().any(|one| cached.indices().contains(&one))
        };
        let mut is_stale = false;
        for (at, instruction) in self.code.iter().enumerate().skip(index) {
            if at > index
                && let Some(register) = register_in_slot(instruction, slot)
            {
                let fault = Fault::StaleReuse(cached);
                let is_hit = register.index == cached.index;
                return (is_hit && is_stale).then_some(Hazard { at, earlier: Some(index), fault });
            }
            is_stale |= instruction.writes().any(overlaps);
            let class = instruction.class();
            if instruction.control.yields || class == Class::Branch {
                break;
            }
        }
        None
    }
}

/// nvdisasm prints such an instruction, but the hardware calls it illegal.
fn negates_twice(instruction: &Instruction) -> bool {
    use Opcode::{IADD3, LEA, UIADD3, ULEA};
    let is_negated = |source: &Operand| match *source {
        Operand::Register(Register { adjust, .. }) | Operand::Constant(Constant { adjust, .. }) => {
            adjust.intersects(Adjust::NEGATE | Adjust::NOT)
        }
        _ => false,
    };
    matches!(instruction.opcode, IADD3 | UIADD3 | LEA | ULEA)
        && instruction.sources.iter().take(2).all(is_negated)
}

fn register_in_slot(instruction: &Instruction, slot: u8) -> Option<Register> {
    instruction.sources.iter().enumerate().find_map(|(position, source)| match *source {
        Operand::Register(register) if instruction.reuse_slot(position) == Some(slot) => {
            Some(register)
        }
        _ => None,
    })
}
