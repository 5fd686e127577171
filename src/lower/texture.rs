//! Textures, named by bindless handles.
//!
//! A fetch is given its coordinates, its other parameters if it has any, and its handle, and gives
//! all four components. Code generation drops the unused ones and makes the handle uniform.

use warpsmith_cubin as cubin;
use warpsmith_isa::{Modifier as M, Opcode};

use super::{
    Lowering, Outcome, Refusal, gradients,
    operands::{Words, elements, sides},
    units::Surroundings,
};
use crate::{
    ir::{Binary, Build, Machine, Op, Operand, Operands, Sign, Type},
    ptx::{self, Modifier},
};

/// A level of detail so low that no bias lifts it above the base level.
const BASE_LEVEL: Operand = Operand::float(-32.0);
const LAST_LAYER: u64 = 0xffff;
/// The textures and the surfaces that one kernel can have bound.
const MAX_REFERENCES: usize = 256 + 32;

/// The high word of a reference's handle has a bit for each kind.
fn kind_flag(ty: ptx::Type) -> u32 {
    match ty {
        ptx::Type::Texref => 1 << 29,
        ptx::Type::Samplerref => 1 << 30,
        _ => 1 << 31,
    }
}

#[derive(Clone, Copy)]
struct Geometry {
    shape: M,
    axes: usize,
    is_array: bool,
    is_multisampled: bool,
}

const fn geometry(shape: M, axes: usize, is_array: bool, is_multisampled: bool) -> Geometry {
    Geometry { shape, axes, is_array, is_multisampled }
}

const GEOMETRIES: [(Modifier, Geometry); 9] = [
    (Modifier::Dim1, geometry(M::_1D, 1, false, false)),
    (Modifier::Dim2, geometry(M::_2D, 2, false, false)),
    (Modifier::Dim3, geometry(M::_3D, 3, false, false)),
    (Modifier::Array1, geometry(M::ARRAY_1D, 1, true, false)),
    (Modifier::Array2, geometry(M::ARRAY_2D, 2, true, false)),
    (Modifier::Cube, geometry(M::CUBE, 3, false, false)),
    (Modifier::ArrayCube, geometry(M::ARRAY_CUBE, 3, true, false)),
    (Modifier::Dim2Ms, geometry(M::_2D, 2, false, true)),
    (Modifier::Array2Ms, geometry(M::ARRAY_2D, 2, true, true)),
];

/// What a fetch has been told, in no particular order.
#[derive(Default)]
struct Fetch {
    point: Words,
    layer: Option<Operand>,
    sample: Option<Operand>,
    level: Option<Operand>,
    gradients: Option<[Words; 2]>,
    offsets: Option<Words>,
    depth: Option<Operand>,
}

impl Lowering<'_> {
    /// The handle of a reference, whose low word the driver writes after the kernel's parameters.
    pub fn bound_handle(&mut self, id: ptx::VariableId) -> Outcome<Operand> {
        let Surroundings { module, layout, target, .. } = self.surroundings;
        let ptx::Variable { name, element, .. } = module.variables[id];
        let Some(&index) = layout.reference_indices.get(&id) else {
            return Err(Refusal::Because(format!(
                "The reference '{name}' is not supported: only a whole program can have a \
                 .global .texref or .surfref, in texmode_unified"
            )));
        };
        let storage = &mut self.placement.storage;
        let slot =
            storage.references.iter().position(|&known| known == index).unwrap_or_else(|| {
                storage.references.push(index);
                storage.references.len() - 1
            });
        if slot >= MAX_REFERENCES {
            return Err(Refusal::Because(format!(
                "Kernel uses more than {MAX_REFERENCES} texture and surface references"
            )));
        }
        let size = storage.parameters.last().map_or(0, |last| last.offset + last.size);
        let offset = target.first_parameter(size) + cubin::handle_offset(size, slot);
        Ok(self.pack(Operand::constant(Type::Word, 0, offset), Operand::word(kind_flag(element))))
    }

    /// The handle and the coordinates of `[handle, {x, y}]`.
    pub fn whole_texel(&mut self, operand: &ptx::Operand) -> Outcome<(Operand, Words)> {
        let ptx::Operand::Indexed(parts) = operand else { return Err(Refusal::Unsupported) };
        let [handle, coordinates] = &parts[..] else {
            return Err(Refusal::Because("A separate sampler is not supported".into()));
        };
        Ok((self.read(handle, ptx::Type::U64)?, self.read_packed(coordinates, ptx::Type::B32)?))
    }

    /// The same, with only the word of the handle that the hardware reads.
    pub fn texel(&mut self, operand: &ptx::Operand) -> Outcome<(Operand, Words)> {
        let (handle, coordinates) = self.whole_texel(operand)?;
        Ok((self.low(handle), coordinates))
    }

    /// `tex` and `tld4`
    pub fn fetch_texture(&mut self, instruction: &ptx::Instruction) -> Outcome {
        if instruction.opcode == ptx::Opcode::Tex
            && let Some(name) = gradients::driver_function(instruction)
        {
            return self.fetch_by_driver(instruction, &name);
        }
        let mut geometry = self.choose(&GEOMETRIES).ok_or(Refusal::Unsupported)?;
        self.take_any(&[Modifier::V2, Modifier::V4]);
        let (handle, coordinates) = self.texel(&instruction.operands[1])?;
        let mut fetch = self.read_fetch(instruction, geometry, &coordinates)?;
        let is_filtered = instruction.types[1].is_float();
        // An array of one dimension is laid out as one row of two.
        if geometry.shape == M::_1D && is_filtered {
            geometry.shape = M::_2D;
            for vector in fetch.gradients.iter_mut().flatten().chain([&mut fetch.point]) {
                vector.push(Operand::ZERO);
            }
        }
        if matches!(geometry.shape, M::CUBE | M::ARRAY_CUBE) {
            self.project_onto_cube(&mut fetch.point);
        }
        let component = self.choose(&[
            (Modifier::R, M::R),
            (Modifier::G, M::G),
            (Modifier::B, M::B),
            (Modifier::A, M::A),
        ]);
        let (machine, runs) = match fetch.gradients.take() {
            Some(gradients) => self.with_gradients(fetch, gradients),
            None => self.with_level(fetch, component, is_filtered),
        };
        let mut operands: Operands = runs.into_iter().flat_map(Operand::run).collect();
        operands.push(handle);
        let [data, is_resident] = sides(&instruction.operands[0]);
        let mut types = vec![Type::Word; 4];
        if *is_resident != ptx::Operand::Sink {
            types.push(Type::Predicate);
        }
        let results = self.emit(machine.with(geometry.shape).into(), &types, &operands);
        if let Some(has_faulted) = results.get(4) {
            self.write(is_resident, has_faulted.inverted())?;
        }
        let ty = instruction.types[0];
        let words: Words = match ty {
            ptx::Type::F16 | ptx::Type::F16x2 => (results[..4].chunks(2))
                .map(|pair| {
                    self.word(Opcode::F2FP, &[M::F16, M::FROM_F32, M::PACK_AB], &[pair[1], pair[0]])
                })
                .collect(),
            _ => Words::from_slice(&results[..4]),
        };
        self.write_packed(data, ty, &words)
    }

    fn read_fetch(
        &mut self,
        instruction: &ptx::Instruction,
        geometry: Geometry,
        coordinates: &[Operand],
    ) -> Outcome<Fetch> {
        let (mut fetch, mut coordinates) = (Fetch::default(), coordinates.iter().copied());
        if geometry.is_multisampled {
            fetch.sample = coordinates.next();
        }
        if geometry.is_array
            && let Some(layer) = coordinates.next()
        {
            fetch.layer =
                Some(self.binary_with(Binary::Minimum(Sign::Unsigned), layer, LAST_LAYER));
        }
        fetch.point = coordinates.take(geometry.axes).collect();
        let mode = self.take_any(&[Modifier::Base, Modifier::Level, Modifier::Grad]);
        let mut vector = |operand| -> Outcome<Words> {
            Ok(self.read_packed(operand, ptx::Type::B32)?.into_iter().take(geometry.axes).collect())
        };
        let rest = match (mode, &instruction.operands[2..]) {
            (Some(Modifier::Level), [level, rest @ ..]) => {
                fetch.level = Some(vector(level)?[0]);
                rest
            }
            (Some(Modifier::Grad), [across, down, rest @ ..]) => {
                fetch.gradients = Some([vector(across)?, vector(down)?]);
                rest
            }
            (_, rest) => rest,
        };
        for operand in rest {
            match operand {
                ptx::Operand::Vector(_) => fetch.offsets = Some(vector(operand)?),
                _ => fetch.depth = Some(vector(operand)?[0]),
            }
        }
        Ok(fetch)
    }

    /// Scales a direction so that its longest component is one.
    fn project_onto_cube(&mut self, direction: &mut Words) {
        let longest = direction[1..].iter().fold(direction[0].absolute(), |longest, next| {
            self.word(Opcode::FMNMX, &[], &[longest, next.absolute(), Operand::FALSE])
        });
        let scale = self.word(Opcode::MUFU, &[M::RCP], &[longest]);
        for component in direction {
            *component = self.word(Opcode::FMUL, &[], &[*component, scale]);
        }
    }

    /// The low `bits` of each offset, every `stride` bits from bit `first` on.
    fn offset_fields(&mut self, offsets: Words, first: u64, stride: u64, bits: u32) -> Operand {
        offsets.into_iter().zip(0..).fold(Operand::ZERO, |packed, (offset, index)| {
            let field = self.binary_with(Binary::And, offset, (1 << bits) - 1);
            let field = self.binary_with(Binary::ShiftLeft, field, first + index * stride);
            self.or(packed, field)
        })
    }

    fn with_gradients(
        &mut self,
        mut fetch: Fetch,
        [across, down]: [Words; 2],
    ) -> (Machine, [Words; 2]) {
        let offsets = fetch.offsets.map(|offsets| self.offset_fields(offsets, 16, 4, 4));
        fetch.point.extend(
            fetch.layer.into_iter().chain(offsets).reduce(|layer, offsets| self.or(layer, offsets)),
        );
        let gradients = across.into_iter().zip(down).flat_map(<[Operand; 2]>::from).collect();
        (
            Machine::new(Opcode::TXD, offsets.map(|_| M::AOFFI).into_iter().collect()),
            [fetch.point, gradients],
        )
    }

    fn with_level(
        &mut self,
        fetch: Fetch,
        component: Option<M>,
        is_filtered: bool,
    ) -> (Machine, [Words; 2]) {
        let (opcode, modifiers, level): (_, &[M], _) = match (component, fetch.level) {
            (Some(component), _) => (Opcode::TLD4, &[component], None),
            (None, level) if is_filtered => (Opcode::TEX, &[M::LL], level.or(Some(BASE_LEVEL))),
            (None, None) => (Opcode::TLD, &[M::LZ], None),
            (None, level) => (Opcode::TLD, &[M::LL, M::CL], level),
        };
        let (stride, bits) = if component.is_some() { (8, 6) } else { (4, 4) };
        let offsets = fetch.offsets.map(|offsets| self.offset_fields(offsets, 0, stride, bits));
        let extras = [(offsets, M::AOFFI), (fetch.sample, M::MS), (fetch.depth, M::DC)];
        let present = extras.iter().filter_map(|&(operand, modifier)| operand.map(|_| modifier));
        let machine = Machine::new(opcode, present.chain(modifiers.iter().copied()).collect());
        let parameters =
            level.into_iter().chain(extras.iter().filter_map(|extra| extra.0)).collect();
        (machine, [fetch.layer.into_iter().chain(fetch.point).collect(), parameters])
    }

    /// `txq` and `suq`. All but the extents are in tables that CUDA's driver does not have.
    pub fn query_texture(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let extents = [(Modifier::Width, 0), (Modifier::Height, 1), (Modifier::Depth, 2)];
        let Some(axis) = self.choose::<usize>(&extents) else {
            let reason = "CUDA answers only for the width, height and depth";
            return Err(Refusal::Because(format!(
                "Instruction '{instruction}' is not supported: {reason}"
            )));
        };
        let level = match instruction.operands.get(2).filter(|_| self.take(Modifier::Level)) {
            Some(level) => self.read(level, ptx::Type::S32)?,
            None => Operand::ZERO,
        };
        let handle = self.read(&elements(&instruction.operands[1])[0], ptx::Type::U64)?;
        let handle = self.low(handle);
        let query = Op::machine(Opcode::TXQ, &[M::TEX_HEADER_DIMENSION]);
        let extent = self.emit(query, &[Type::Word; 3], &[level, handle])[axis];
        self.finish_with(instruction, extent)
    }

    /// `istypep`
    pub fn test_handle(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let handle = self.read(&instruction.operands[1], ptx::Type::U64)?;
        let high = self.high(handle);
        let flag = self.binary_with(Binary::And, high, kind_flag(instruction.types[0]).into());
        let is_of_kind = self.is_nonzero(flag);
        self.finish_with(instruction, is_of_kind)
    }
}
