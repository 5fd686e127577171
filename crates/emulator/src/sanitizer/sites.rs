//! What an instruction means for the order among threads.
//!
//! Machine code has lost some of that. The cubin's annotations say which `NOP` is a `__syncwarp`,
//! and only its copy of the PTX says which access to shared memory is strong.

use warpsmith_isa::{INSTRUCTION_SIZE, Instruction, Modifier, Opcode::*, Operand, Register};

use super::order::Scope;
use crate::program::Program;

/// The number of an instruction in the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteIndex(pub u32);

impl SiteIndex {
    pub fn at(address: u32) -> Self {
        Self(address / INSTRUCTION_SIZE)
    }

    pub fn address(self) -> u32 {
        self.0 * INSTRUCTION_SIZE
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    None,
    /// Its lanes synchronize.
    Collective,
    Fence(Scope),
    BlockBarrier,
    Exit,
    /// It works on one of Hopper's mbarriers, whose phases carry the order and not their bytes.
    Mbarrier,
}

#[derive(Clone, Copy, Default)]
pub struct Site {
    pub index: SiteIndex,
    pub role: Role,
    /// A weak access has none.
    pub scope: Option<Scope>,
    /// Whether it reads and writes in one step.
    pub is_atomic: bool,
    pub is_swap: bool,
    /// Whether its thread learns what it read, as that of a reduction does not.
    pub has_result: bool,
    /// Whether it loads a value only to store it again, as a copy of a struct does with padding.
    pub is_copied: bool,
    /// A bit for each byte that is used, of a load that is wider than the program's.
    pub used_bytes: Option<u32>,
    /// The register with the address of the half, where an access to a word stands for one.
    pub half_address: Option<u8>,
}

/// How many instructions after a load are searched for what it is for.
const HORIZON: u32 = 48;

impl Site {
    pub fn of(program: &Program, address: u32) -> Self {
        let index = SiteIndex::at(address);
        let Some(instruction) = program.decode(address) else {
            return Self { index, ..Self::default() };
        };
        let (section, offset) = program.section_at(address);
        let has = |modifier| instruction.modifiers.contains(modifier);
        let named =
            if has(Modifier::CTA) || has(Modifier::SM) { Scope::Block } else { Scope::Device };
        let role = match instruction.opcode {
            // Those that the assembler adds count too: with them, one lane does an atomic for all.
            SHFL | VOTE | VOTEU | MATCH | REDUX | ELECT | LDSM | STSM | MOVM | HMMA | QMMA
            | IMMA | BMMA | DMMA | WARPGROUP => Role::Collective,
            NOP if section.warp_synchronizations.iter().any(|it| it.offset == offset) => {
                Role::Collective
            }
            // The lanes of `tensormap.cp_fenceproxy` each copy a word.
            LDS | ATOMG if program.ptx_at(address).contains("cp_fenceproxy") => Role::Collective,
            MEMBAR => Role::Fence(named),
            // It releases the copies that it waits for.
            ARRIVES => Role::Fence(Scope::Block),
            BAR => Role::BlockBarrier,
            EXIT => Role::Exit,
            SYNCS => Role::Mbarrier,
            _ => Role::None,
        };
        let is_atomic = match instruction.opcode {
            ATOM | ATOMG | ATOMS | REDG | REDAS | UBLKRED | UTMAREDG | SURED | ARRIVES => true,
            SYNCS => !has(Modifier::EXCH),
            _ => false,
        };
        let is_strong = match instruction.opcode {
            LD | LDG | LDS if is_guess(program, address) => true,
            LD | LDG | LDGMC | ST | STG => has(Modifier::STRONG) || has(Modifier::MMIO),
            LDS | STS => {
                section.mbarrier_accesses.iter().any(|it| it.offset == offset)
                    && instruction.opcode == LDS
                    || is_strong_statement(program.ptx_at(address))
            }
            _ => is_atomic,
        };
        Self {
            index,
            role,
            scope: is_strong.then_some(named),
            is_atomic,
            is_swap: is_swap(&instruction),
            has_result: instruction
                .results
                .iter()
                .any(|it| !it.is_null() && !it.file.is_predicate()),
            is_copied: matches!(instruction.opcode, LD | LDL)
                && is_copied(&instruction, program, address),
            used_bytes: section.used_bytes.iter().find(|it| it.0 == offset).map(|it| it.1),
            half_address: section.half_atomics.iter().find(|it| it.0 == offset).map(|it| it.1),
        }
    }
}

fn is_strong_statement(ptx: &str) -> bool {
    const MARKS: [&str; 6] = [".volatile", ".relaxed", ".acquire", ".release", "atom.", "_wait"];
    let mut words = ptx.split([' ', '\t', ';', '{']).filter(|word| word.contains('.'));
    words.any(|word| MARKS.iter().any(|mark| word.contains(mark)))
}

/// Whether it is a compare-and-swap.
fn is_swap(instruction: &Instruction) -> bool {
    [Modifier::CAS, Modifier::CAST].into_iter().any(|it| instruction.modifiers.contains(it))
}

fn following(program: &Program, address: u32) -> impl Iterator<Item = Instruction> {
    (1..=HORIZON).map_while(move |distance| program.decode(address + distance * INSTRUCTION_SIZE))
}

fn is_copied(load: &Instruction, program: &Program, address: u32) -> bool {
    let Some(&loaded) = load.results.first() else { return false };
    let overlaps = |run: Register| {
        run.file == loaded.file && run.indices().any(|index| loaded.indices().contains(&index))
    };
    let user = following(program, address).find(|it| it.reads().any(overlaps));
    user.is_some_and(|it| {
        let is_data = |source: &Operand| matches!(*source, Operand::Register(run) if overlaps(run));
        matches!(it.opcode, ST | STL) && it.sources.iter().any(is_data)
    })
}

/// Whether the next access after a load is a compare-and-swap. The loops that stand for other
/// atomics start with a weak load, and a stale value there costs only another trip.
fn is_guess(program: &Program, address: u32) -> bool {
    let ends_search = |it: &Instruction| {
        matches!(it.opcode, LD | LDG | LDS | ST | STG | STS | ATOM | ATOMG | ATOMS | REDG | BAR)
    };
    let next = following(program, address).find(ends_search);
    next.is_some_and(|it| is_swap(&it))
}
