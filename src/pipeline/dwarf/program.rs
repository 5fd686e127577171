//! Where the labels, variables and registers of the PTX have gone in the compiled program.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use warpsmith_cubin::{self as cubin, DebugSection, FunctionHomes, RegisterHome, RegisterType};
use warpsmith_isa::{INSTRUCTION_SIZE, Target};

use super::{Label, vacancies::Vacancies};
use crate::{
    codegen::Code,
    lower::{FrameLayout, ModuleLayout},
    ptx::{self, FunctionId, RegisterId, Space, Type, VariableId},
};

/// What compiling one section of code has placed.
pub struct SectionPlaces {
    pub functions: Vec<FunctionCopy>,
    /// Those of its kernel's parameters and shared variables.
    pub addresses: FxHashMap<VariableId, u32>,
}

/// A function within one section. A whole program has a copy for each kernel that calls it.
pub struct FunctionCopy {
    id: FunctionId,
    code: Range<u32>,
    frame: FrameLayout,
    frame_size: u32,
    /// For each instruction, the furthest offset in the PTX that the code has come to with it.
    progress: Vec<u32>,
    /// Each register by its name, with the index of its home.
    homes: FxHashMap<String, (RegisterId, usize)>,
    vacancies: Vacancies,
}

impl FunctionCopy {
    /// `code` lies in the order of the PTX.
    pub fn new(
        module: &ptx::Module,
        frame: FrameLayout,
        unwinding: &cubin::Unwinding,
        code: &Code,
    ) -> Option<Self> {
        let id = frame.function?;
        let body = module.functions[id].body.as_ref()?;
        let progress = code.steps().scan(0, |furthest, step| {
            *furthest = step.span.start.max(*furthest);
            Some(*furthest)
        });
        let names = frame.registers.keys().map(|&register| body.registers[register].name.into());
        let last_words = frame.registers.values().map(|&(offset, words)| offset + 4 * (words - 1));
        Some(Self {
            id,
            code: unwinding.code.clone(),
            frame_size: unwinding.frame_size,
            progress: progress.collect(),
            homes: names.zip(frame.registers.keys().copied().zip(0..)).collect(),
            vacancies: Vacancies::new(code, &last_words.zip(0..).collect()),
            frame,
        })
    }
}

/// A copy of a function, and the index of its section.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub section: usize,
    copy: &'a FunctionCopy,
}

impl Site<'_> {
    /// The offset of a label in the section, if it is one of this function.
    pub fn offset(self, label: Label) -> Option<u32> {
        let FunctionCopy { id, code, progress, .. } = self.copy;
        let before = progress.partition_point(|&furthest| furthest < label.position);
        (*id == label.function).then_some(code.start + before as u32 * INSTRUCTION_SIZE)
    }

    /// Where a register is kept.
    pub fn home(self, register: &str) -> Option<Address> {
        let (offset, _) = self.copy.frame.registers[&self.copy.homes.get(register)?.0];
        Some(self.in_frame(offset))
    }

    fn in_frame(self, offset: u32) -> Address {
        Address::InFrame(i64::from(offset) - i64::from(self.copy.frame_size))
    }

    /// The parts of a range of the section in which all the `registers` have values.
    pub fn parts_with(self, registers: &[String], code: Range<u32>) -> Vec<Range<u32>> {
        let (FunctionCopy { homes, vacancies, .. }, start) = (self.copy, self.copy.code.start);
        let homes: Option<Vec<usize>> = registers.iter().map(|it| Some(homes.get(it)?.1)).collect();
        let parts =
            homes.map(|it| vacancies.filled_parts(code.start - start..code.end - start, &it));
        parts.into_iter().flatten().map(|part| start + part.start..start + part.end).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Address {
    /// From the stack pointer that the function was entered with.
    InFrame(i64),
    Fixed(u32),
    /// An offset into the variable of the cubin that has this index.
    Linked(usize, cubin::Storage, u32),
}

pub struct Program<'a> {
    module: &'a ptx::Module<'a>,
    layout: &'a ModuleLayout,
    target: &'a Target,
    kernels: &'a [cubin::Kernel],
    sections: &'a [SectionPlaces],
    sites: SecondaryMap<FunctionId, Vec<Site<'a>>>,
    /// Each variable by its name: alone, and with the function that declares it.
    variables: FxHashMap<(&'a str, Option<FunctionId>), VariableId>,
}

impl<'a> Program<'a> {
    pub fn new(
        module: &'a ptx::Module,
        layout: &'a ModuleLayout,
        target: &'a Target,
        kernels: &'a [cubin::Kernel],
        sections: &'a [SectionPlaces],
    ) -> Self {
        let mut sites = SecondaryMap::<_, Vec<_>>::new();
        for (section, places) in sections.iter().enumerate() {
            places.functions.iter().for_each(|copy| sites[copy.id].push(Site { section, copy }));
        }
        let mut variables = FxHashMap::default();
        for (id, variable) in &module.variables {
            variables.entry((variable.name, None)).or_insert(id);
            variables.insert((variable.name, variable.owner), id);
        }
        Self { module, layout, target, kernels, sections, sites, variables }
    }

    pub(super) fn sites(&self, function: FunctionId) -> &[Site<'a>] {
        &self.sites[function]
    }

    pub(super) fn section_sizes(&self) -> impl Iterator<Item = u32> {
        self.kernels.iter().map(|kernel| kernel.code.len() as u32 * INSTRUCTION_SIZE)
    }

    /// Where a variable is, as seen from a site, or else from a section.
    pub(super) fn address(
        &self,
        name: &str,
        site: Option<Site>,
        section: Option<usize>,
    ) -> Option<Address> {
        let find = |owner| self.variables.get(&(name, owner)).copied();
        let id = find(site.map(|it| it.copy.id)).or_else(|| find(None))?;
        if let Some(index) = self.layout.indices[id] {
            let is_shared = self.module.variables[id].space == Space::Shared;
            let offset = if is_shared { self.target.reserved_shared_bytes } else { 0 };
            return Some(Address::Linked(index, self.layout.variables[index].storage, offset));
        }
        if let Some(site) = site
            && let Some(&offset) = site.copy.frame.variables.get(&id)
        {
            return Some(site.in_frame(offset));
        }
        self.sections[section?].addresses.get(&id).copied().map(Address::Fixed)
    }

    /// The map knows a function by its name, and so only one whose copies agree.
    pub(super) fn register_map(&self) -> [DebugSection; 2] {
        let functions = self.sites.iter().filter_map(|(id, sites)| {
            let (function, registers) =
                (&self.module.functions[id], &sites.first()?.copy.frame.registers);
            let body = function.body.as_ref()?;
            let homes = registers.iter().map(|(&register, &(offset, words))| {
                let ptx::Register { name, ty } = body.registers[register];
                RegisterHome { name, ty: register_type(ty), offset, words }
            });
            let agree = sites.iter().all(|site| site.copy.frame.registers == *registers);
            agree.then(|| FunctionHomes { name: function.name, homes: homes.collect() })
        });
        cubin::register_map(&Vec::from_iter(functions), self.section_sizes().max().unwrap_or(0))
    }
}

fn register_type(ty: Type) -> RegisterType {
    match ty {
        Type::Pred => RegisterType::Predicate,
        Type::F32 => RegisterType::F32,
        Type::F64 => RegisterType::F64,
        _ if ty.bits() <= 16 => RegisterType::B16,
        _ if ty.bits() <= 32 => RegisterType::B32,
        _ => RegisterType::B64,
    }
}
