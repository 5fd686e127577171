//! What finished code shows of a kernel, whichever assembler made it.

use std::collections::BTreeMap;

use rayon::prelude::*;
use warpsmith_analysis::{
    AssumedLaunch, OccupancyReport,
    cycles::{self, Conditions, Estimate},
    hazard, live_registers, spilled_bytes,
};
use warpsmith_cubin::{FoundCubin, Kernel, LineTables};
use warpsmith_hints::{lasting_name, readable};
use warpsmith_isa::{INSTRUCTION_SIZE, Instruction, Opcode, Target};

use super::{
    CodeLine, Error, Explanation, KernelExplanation, ModuleText, Region,
    advice::RegisterLimit,
    places::{LoopPlace, Place, SourceLine},
    registers::Pressure,
};

/// Where each instruction of a kernel comes from, as far as its cubin says.
#[derive(Default)]
pub(super) struct Origins(Vec<Option<Place>>);

impl Origins {
    fn new(kernel: &Kernel, lines: &LineTables) -> Self {
        let place = |index: usize| {
            let address = index as u32 * INSTRUCTION_SIZE;
            let source = lines.source(&kernel.name, address).map(|it| &it.place);
            Some(Place {
                ptx_line: lines.ptx(&kernel.name, address)?.0 as usize,
                source: source.map(|it| SourceLine { file: it.file.to_string(), line: it.line }),
            })
        };
        Self((0..kernel.code.len()).map(place).collect())
    }

    fn at(&self, address: u32) -> Option<&Place> {
        self.0.get((address / INSTRUCTION_SIZE) as usize)?.as_ref()
    }

    fn of_loop(&self, estimate: &Estimate) -> Option<LoopPlace> {
        let last = self.at(estimate.end).filter(|_| estimate.depth > 0)?;
        Some(LoopPlace {
            first_line: self.at(estimate.start)?.ptx_line.min(last.ptx_line),
            last_line: last.ptx_line,
            label: format!("at {:#06x}", estimate.start),
            source: last.source.clone(),
        })
    }
}

impl Explanation {
    /// The `cubins` are for one architecture, and there is at least one.
    pub fn of_cubins(
        input: &str,
        cubins: &[FoundCubin],
        launch: AssumedLaunch,
    ) -> Result<Self, Error> {
        let architecture = cubins[0].cubin.architecture;
        let target = Target::of(architecture).ok_or("the architecture has no machine code")?;
        let (mut kernels, mut modules) = (Vec::new(), Vec::new());
        for FoundCubin { cubin, bytes, .. } in cubins {
            let lines = LineTables::read(bytes)?;
            // A linked cubin has the PTX of each of its objects.
            let mut indices = BTreeMap::new();
            for kernel in cubin.kernels.iter().filter(|kernel| !kernel.is_function) {
                let text = lines.ptx_text(&kernel.name).unwrap_or_default();
                let module = *indices.entry(text.as_ptr()).or_insert_with(|| {
                    modules.push(ModuleText { ptx: text.join("\n"), ..ModuleText::default() });
                    modules.len() - 1
                });
                let origins = Origins::new(kernel, &lines);
                modules[module].places.extend(origins.0.iter().flatten().cloned());
                kernels.push((kernel, module, origins));
            }
        }
        let kernels = kernels.into_par_iter().map(|(kernel, module, origins)| {
            let explanation = KernelExplanation::of_code(kernel, target, &origins, launch)?;
            Ok(KernelExplanation { module, ..explanation })
        });
        Ok(Self::of_kernels(input, architecture, kernels.collect::<Result<_, Error>>()?, modules))
    }

    /// Gives each kernel its namesake in `other`. Lines of PTX are kept where they mean the same.
    pub fn set_beside(&mut self, other: Self) -> Result<(), Error> {
        let words = |module: &ModuleText| {
            let lines = module.ptx.lines().map(|it| String::from_iter(it.split_whitespace()));
            Vec::from_iter(lines)
        };
        let [ours, theirs] =
            [&*self, &other].map(|it| Vec::from_iter(it.modules.iter().map(words)));
        let named = other.kernels.into_iter().map(|kernel| (lasting_name(&kernel.name), kernel));
        let mut named = BTreeMap::from_iter(named);
        for kernel in &mut self.kernels {
            let Some(mut namesake) = named.remove(&lasting_name(&kernel.name)) else { continue };
            let (ours, theirs) = (&ours[kernel.module], &theirs[namesake.module]);
            for line in &mut namesake.code {
                line.ptx_line.take_if(|&mut number| ours.get(number - 1) != theirs.get(number - 1));
            }
            kernel.beside = Some(Box::new(namesake));
        }
        if self.kernels.iter().all(|kernel| kernel.beside.is_none()) {
            return Err(format!("{} has none of the kernels of {}", other.input, self.input).into());
        }
        self.beside = Some(other.input);
        Ok(())
    }
}

impl KernelExplanation {
    pub(super) fn of_code(
        kernel: &Kernel,
        target: &Target,
        origins: &Origins,
        launch: AssumedLaunch,
    ) -> Result<Self, Error> {
        let demangled = readable(&kernel.name);
        let code = hazard::instructions(kernel).map_err(|error| format!("{demangled}: {error}"))?;
        let block = cycles::block_needs(kernel, launch.threads, launch.dynamic_shared);
        let conditions = Conditions::of_full_launch(target, block);
        let estimates = cycles::estimate(kernel, &code, conditions);
        let hot_region = cycles::hottest(&estimates);
        let region = |estimate| Region { place: origins.of_loop(&estimate), estimate };
        let regions = Vec::from_iter(estimates.into_iter().map(region));
        let spilled =
            |opcode| code.iter().filter(|it| it.opcode == opcode).map(spilled_bytes).sum();
        // A branch to itself and padding close the code.
        let length = code.iter().rposition(|it| it.opcode != Opcode::NOP).unwrap_or(0);
        let lines = (0..).step_by(INSTRUCTION_SIZE as usize).zip(&code[..length]);
        let line = |(address, instruction): (u32, &Instruction)| CodeLine {
            address,
            text: instruction.to_string(),
            control: instruction.control.to_string(),
            ptx_line: origins.at(address).map(|place| place.ptx_line),
            is_spill: spilled_bytes(instruction) > 0,
        };
        let register_limit = RegisterLimit::of_code(target, kernel);
        let room = register_limit.count.saturating_sub(target.limits.reserved_registers);
        Ok(Self {
            name: kernel.name.clone(),
            demangled,
            module: 0,
            is_from_cubin: true,
            registers: kernel.register_count,
            register_limit,
            barriers: kernel.barrier_count.into(),
            shared_bytes: kernel.shared_size.unwrap_or(0),
            stack_bytes: kernel.stack_size,
            spill_store_bytes: spilled(Opcode::STL),
            spill_load_bytes: spilled(Opcode::LDL),
            local_bytes: 0,
            local_variables: Vec::new(),
            occupancy: OccupancyReport::new(target, kernel, launch),
            pressure: pressure(&live_registers(kernel, &code)[..length], origins, &regions, room),
            spills: Vec::new(),
            fusions: Vec::new(),
            notes: Vec::new(),
            conditions,
            regions,
            hot_region,
            advice: Vec::new(),
            code: lines.map(line).collect(),
            beside: None,
        })
    }
}

/// The pressure that is left after spilling.
fn pressure(live: &[u32], origins: &Origins, regions: &[Region], room: u32) -> Pressure {
    let mut innermost = vec![None::<&Region>; live.len()];
    let mut outer_first = Vec::from_iter(regions);
    outer_first.sort_by_key(|region| region.estimate.depth);
    for region in outer_first {
        let Estimate { start, end, .. } = region.estimate;
        let indices = (start / INSTRUCTION_SIZE) as usize..=(end / INSTRUCTION_SIZE) as usize;
        innermost.get_mut(indices).unwrap_or_default().fill(Some(region));
    }
    let place = |index: usize| origins.at(index as u32 * INSTRUCTION_SIZE);
    let depth = |index: usize| innermost[index].map_or(0, |region| region.estimate.depth);
    let peak = (0..live.len()).rev().max_by_key(|&index| (live[index], depth(index)));
    let point = |index| (live[index], place(index).map_or(0, |it| it.ptx_line), depth(index));
    Pressure {
        room,
        peak: peak.map_or(0, |index| live[index]),
        place: peak.and_then(place).cloned(),
        in_loop: peak.and_then(|index| innermost[index]?.place.clone()),
        live: Vec::new(),
        curve: (0..live.len()).map(point).collect(),
    }
}
