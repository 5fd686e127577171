//! A kernel's code. Each instruction is decoded and turned into a closure when first reached.

use std::cell::OnceCell;

use warpsmith_cubin::{Kernel, LineTables, SourceLine};
use warpsmith_isa::{Generation, INSTRUCTION_SIZE, Instruction, Opcode, Register, RegisterFile};

use crate::{
    Trap,
    device::Device,
    flights::Touches,
    instructions::{Action, translate},
    loader::Loader,
    operands::{Condition, Operands},
    warp::Step,
};

pub struct Program<'a> {
    code: &'a [u128],
    generation: Generation,
    loader: &'a Loader<'a>,
    lines: &'a LineTables,
    operations: Vec<OnceCell<Operation>>,
}

struct Operation {
    guard: Condition,
    /// A bit for each scoreboard that it waits on.
    wait_mask: u8,
    touches: Touches,
    /// The least register count that covers the general registers which it names.
    register_count: u32,
    /// An instruction that cannot be executed is an error only if some lane passes its guard.
    action: Result<Action, Trap>,
}

impl Operation {
    /// One that stops any warp which comes to it.
    fn unmodelled(what: &str) -> Self {
        Self {
            guard: Condition::TRUE,
            wait_mask: 0,
            register_count: 0,
            touches: Touches::default(),
            action: Err(Trap::Unmodelled(what.into())),
        }
    }
}

impl<'a> Program<'a> {
    pub fn new(
        code: &'a [u128],
        generation: Generation,
        loader: &'a Loader,
        lines: &'a LineTables,
    ) -> Self {
        let operations = code.iter().map(|_| OnceCell::new()).collect();
        Self { code, generation, loader, lines, operations }
    }

    /// Executes the instruction at `address` for those of the step's lanes that pass its guard.
    #[inline(always)]
    pub fn execute(&self, address: u32, step: &mut Step) -> Result<(), Trap> {
        let operation = (self.operations.get((address / INSTRUCTION_SIZE) as usize))
            .filter(|_| address.is_multiple_of(INSTRUCTION_SIZE))
            .ok_or_else(|| Trap::fault("control left the kernel's code"))?
            .get_or_init(|| self.prepare(address, step.device));
        if operation.wait_mask & step.warp.copies.scoreboards != 0 {
            step.finish_copies(0)?;
        }
        if operation.wait_mask & step.warp.bulk_groups.scoreboards != 0 {
            step.finish_bulk_groups(0)?;
        }
        step.lanes &= step.test(operation.guard);
        match &operation.action {
            _ if step.lanes == 0 => Ok(()),
            Ok(_) if operation.register_count > step.warp.register_limit => {
                let limit = step.warp.register_limit;
                Err(Trap::fault(format!("it names a register beyond the warp's count of {limit}")))
            }
            Ok(action) => step.warp.flights.admit(&operation.touches).and_then(|()| action(step)),
            Err(trap) => Err(trap.clone()),
        }
    }

    fn prepare(&self, address: u32, device: &Device) -> Operation {
        let Some(instruction) = self.decode(address) else {
            return Operation::unmodelled("a word that cannot be decoded");
        };
        if matches!(instruction.opcode, Opcode::STAS | Opcode::REDAS)
            && instruction.guard != Register::PT
        {
            return Operation::unmodelled("a guard that does not keep hardware from faulting");
        }
        let mut operands = Operands::new(&instruction, address, device);
        let action = translate(&mut operands);
        let runs = instruction.reads().chain(instruction.writes());
        let end =
            runs.filter(|run| run.file == RegisterFile::General).map(|run| run.indices().end).max();
        Operation {
            register_count: end.unwrap_or(0) as u32 + device.target.limits.reserved_registers,
            guard: Condition::of(instruction.guard),
            wait_mask: instruction.control.wait_mask,
            touches: operands.touches,
            action: operands.finish(action),
        }
    }

    pub fn decode(&self, address: u32) -> Option<Instruction> {
        self.generation.decode(*self.code.get((address / INSTRUCTION_SIZE) as usize)?, address).ok()
    }

    /// The section that has this address, and the offset in it.
    pub fn section_at(&self, address: u32) -> (&'a Kernel, u32) {
        self.loader.section_at(address)
    }

    /// The line of PTX that an instruction stands for. It is empty where that is not known.
    pub fn ptx_at(&self, address: u32) -> &str {
        let (section, offset) = self.section_at(address);
        self.lines.ptx(&section.name, offset).map_or("", |(_, text)| text)
    }

    /// Where an instruction comes from: in the source, or else in the PTX.
    pub fn source_at(&self, address: u32) -> Option<String> {
        let (section, offset) = self.section_at(address);
        Some(match self.lines.source(&section.name, offset) {
            Some(SourceLine { place, inlined_at: None }) => place.to_string(),
            Some(SourceLine { place, inlined_at: Some(call) }) => format!("{call} (in {place})"),
            None => format!("PTX line {}", self.lines.ptx(&section.name, offset)?.0),
        })
    }

    /// An instruction's source where that is known, its address and its text.
    pub fn describe(&self, address: u32) -> String {
        let source = self.source_at(address).map(|source| source + " ");
        source.unwrap_or_default() + &self.disassemble(address)
    }

    fn disassemble(&self, address: u32) -> String {
        match (self.decode(address), self.code.get((address / INSTRUCTION_SIZE) as usize)) {
            (Some(instruction), _) => format!("/*{address:04x}*/ {instruction}"),
            (None, Some(word)) => format!("/*{address:04x}*/ {word:#034x}"),
            (None, None) => format!("/*{address:04x}*/"),
        }
    }
}
