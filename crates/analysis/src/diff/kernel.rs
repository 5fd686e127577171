//! One kernel of one side, and the figures that are compared.

use std::collections::BTreeMap;

use serde::Serialize;
use warpsmith_cubin as cubin;
use warpsmith_isa::{
    Architecture, BlockNeeds, Disassembly, INSTRUCTION_SIZE, Instruction, Opcode, Operand,
    RegisterFile, Target,
};

use crate::{build_tree::TritonLaunch, spilled_bytes};

/// What a cubin or a listing says about a kernel.
pub struct Kernel {
    pub name: String,
    pub architecture: Architecture,
    pub target: &'static Target,
    /// Without the closing branch and the padding.
    pub code: Vec<u128>,
    pub resources: Option<Resources>,
    /// The block size that its launch bounds name.
    pub threads: Option<u32>,
    /// What it is launched with, where Triton has recorded that.
    pub dynamic_shared_bytes: Option<u32>,
}

/// What a kernel declares. A listing may lack it.
#[derive(Clone, Copy)]
pub struct Resources {
    pub registers: u32,
    pub stack_bytes: u32,
    /// Without the bytes that the system reserves.
    pub shared_bytes: u32,
}

/// What is compared. A figure that the input does not give is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Figures {
    pub registers: u32,
    pub spill_store_bytes: u32,
    pub spill_load_bytes: u32,
    pub stack_bytes: Option<u32>,
    pub shared_bytes: Option<u32>,
    /// What the occupancy counts besides.
    pub dynamic_shared_bytes: u32,
    pub occupancy: Option<Residency>,
    pub instructions: u32,
    /// How many instructions have each opcode.
    pub mix: BTreeMap<&'static str, u32>,
}

/// What fits on one multiprocessor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Residency {
    pub threads_per_block: u32,
    pub blocks: u32,
    pub warps: u32,
    pub limited_by: String,
}

/// What the mix calls a word that is no known instruction.
pub const UNKNOWN: &str = "UNKNOWN";

impl Kernel {
    pub fn new(
        name: &str,
        architecture: Architecture,
        target: &'static Target,
        mut code: Vec<u128>,
    ) -> Self {
        while let Some(&word) = code.last()
            && is_padding(target, word, (code.len() as u32 - 1) * INSTRUCTION_SIZE)
        {
            code.pop();
        }
        let (resources, threads, dynamic_shared_bytes) = (None, None, None);
        Self {
            name: name.into(),
            architecture,
            target,
            code,
            resources,
            threads,
            dynamic_shared_bytes,
        }
    }

    pub fn all_of(cubin: &cubin::Cubin, launch: Option<TritonLaunch>) -> Vec<Self> {
        let Some(target) = Target::of(cubin.architecture) else { return Vec::new() };
        let read = |kernel: &cubin::Kernel| Self {
            resources: Some(Resources::of(kernel)),
            threads: block_size(kernel, launch),
            dynamic_shared_bytes: launch.map(|it| it.dynamic_shared_bytes),
            ..Self::new(&kernel.name, cubin.architecture, target, kernel.code.clone())
        };
        cubin.kernels.iter().map(read).collect()
    }

    pub fn disassembly(&self) -> Disassembly<'_> {
        Disassembly::new(self.target.generation, &self.code, [], &mut 0)
    }

    pub fn figures(&self, code: &Disassembly, threads: u32, dynamic_shared_bytes: u32) -> Figures {
        let known = || code.instructions().filter_map(|(_, instruction)| instruction.as_ref().ok());
        let mut mix = BTreeMap::new();
        for (_, instruction) in code.instructions() {
            *mix.entry(instruction.as_ref().map_or(UNKNOWN, |it| it.opcode.name())).or_default() +=
                1;
        }
        let registers = self.resources.map_or_else(
            || {
                known().map(registers_needed).max().unwrap_or(0)
                    + self.target.limits.reserved_registers
            },
            |resources| resources.registers,
        );
        let occupancy = self.resources.map(|resources| {
            let shared_bytes = resources.shared_bytes.saturating_add(dynamic_shared_bytes);
            let resident = self.target.occupancy(BlockNeeds { threads, registers, shared_bytes });
            Residency {
                threads_per_block: threads,
                blocks: resident.blocks,
                warps: resident.warps,
                limited_by: resident.limiter.to_string(),
            }
        });
        let spilled = |opcode| known().filter(|it| it.opcode == opcode).map(spilled_bytes).sum();
        Figures {
            registers,
            spill_store_bytes: spilled(Opcode::STL),
            spill_load_bytes: spilled(Opcode::LDL),
            stack_bytes: self.resources.map(|resources| resources.stack_bytes),
            shared_bytes: self.resources.map(|resources| resources.shared_bytes),
            dynamic_shared_bytes,
            occupancy,
            instructions: self.code.len() as u32,
            mix,
        }
    }
}

impl Resources {
    pub fn of(kernel: &cubin::Kernel) -> Self {
        Self {
            registers: kernel.register_count,
            stack_bytes: kernel.stack_size,
            shared_bytes: kernel.shared_size.unwrap_or(0),
        }
    }
}

impl Figures {
    /// Whether the resources that both declare are the same. The rest follows from the code.
    pub(super) fn agree_with(&self, other: &Self) -> bool {
        let declared = |figures: &Self| {
            let occupancy = figures.occupancy.clone()?;
            let shared = (figures.shared_bytes, figures.dynamic_shared_bytes);
            Some((figures.registers, figures.stack_bytes, shared, occupancy))
        };
        declared(self).zip(declared(other)).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// What the launch bounds name, or else what Triton launches the kernel with.
pub fn block_size(kernel: &cubin::Kernel, launch: Option<TritonLaunch>) -> Option<u32> {
    let shape = kernel.required_threads.or(kernel.max_threads);
    let declared = shape.map(|shape| shape.into_iter().fold(1, u32::saturating_mul));
    declared.or(launch.map(TritonLaunch::threads))
}

/// Whether `code` goes on to a kernel's end.
pub fn has_closing_branch(target: &Target, code: &[u128]) -> bool {
    let placed =
        code.iter().enumerate().map(|(index, &word)| (word, index as u32 * INSTRUCTION_SIZE));
    let mut padding = placed.rev().take_while(|&(word, address)| is_padding(target, word, address));
    padding.any(|(word, address)| {
        target.generation.decode(word, address).is_ok_and(|it| it.opcode == Opcode::BRA)
    })
}

/// A kernel ends with a branch to itself, and `NOP`s up to its alignment.
fn is_padding(target: &Target, word: u128, address: u32) -> bool {
    target.generation.decode(word, address).is_ok_and(|instruction| match instruction.opcode {
        Opcode::NOP => true,
        Opcode::BRA => instruction.sources.last() == Some(&Operand::Target(address)),
        _ => false,
    })
}

fn registers_needed(instruction: &Instruction) -> u32 {
    let touched = instruction.reads().chain(instruction.writes());
    let general = touched.filter(|register| register.file == RegisterFile::General);
    general.map(|register| register.indices().end as u32).max().unwrap_or(0)
}
