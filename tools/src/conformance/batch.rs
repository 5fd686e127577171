//! Many probes as one kernel, with its launch.

use std::collections::HashMap;

use warpsmith_runner::{Buffer, ElementType, Launch, Role};

use super::{
    forms,
    probe::{Probe, Register, Source},
    values::{Column, Domain, THREADS, ones},
};

pub const BLOCK: usize = 256;
/// The bytes of one value in a column, in the parameters, and in a thread's own memory.
const CELL: usize = size_of::<u128>();
/// A thread's global memory: its cell, then the generic addresses of its three cells.
const SCRATCH: usize = 3 * CELL;
pub const OUTPUTS: &str = "outputs";

pub struct Batch {
    pub source: String,
    pub launch: Launch,
    columns: HashMap<Column, (usize, Vec<u128>)>,
    /// Where each probe's outputs start in their buffer.
    offsets: Vec<Vec<usize>>,
    inputs: Vec<u8>,
    uniforms: Vec<u8>,
    output_size: usize,
}

/// The bytes that a register takes in memory.
fn size(register: Register) -> usize {
    register.bits.div_ceil(8) as usize
}

impl Batch {
    pub fn new(probes: &[Probe]) -> Self {
        let mut batch = Self {
            source: String::new(),
            launch: Launch::new("probes", [(THREADS / BLOCK) as u32, 1, 1], [BLOCK as u32, 1, 1]),
            columns: HashMap::new(),
            offsets: Vec::new(),
            inputs: Vec::new(),
            uniforms: (0x79..).step_by(3).take(CELL).collect(),
            output_size: 0,
        };
        // Loads from memory that nothing may write read the first column and the first parameter.
        batch.column(Column { domain: Domain::Integer { bits: 8 }, position: 2 });
        let body: String = probes.iter().map(|probe| batch.statements(probe)).collect();
        batch.source = kernel(&body, batch.uniforms.len());
        let buffer =
            |name: &str, size, role| Buffer::new(name, ElementType::U8, size, Vec::new(), role);
        let compared = Role::Output { expected: None, tolerance: None };
        let inputs = std::mem::take(&mut batch.inputs);
        batch.launch.pass_buffer(Buffer::input("inputs", ElementType::U64, inputs));
        batch.launch.pass_buffer(buffer(OUTPUTS, batch.output_size, compared));
        batch.launch.pass_buffer(buffer("scratch", THREADS * SCRATCH, Role::Scratch));
        batch.launch.pass_bytes(batch.uniforms.clone());
        batch
    }

    /// The offset of a column in the inputs.
    fn column(&mut self, column: Column) -> usize {
        let add = || {
            let (offset, values) = (self.inputs.len(), column.values());
            self.inputs.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            (offset, values)
        };
        self.columns.entry(column).or_insert_with(add).0
    }

    fn statements(&mut self, probe: &Probe) -> String {
        let mut lines: Vec<_> = (probe.registers.iter())
            .map(|register| match register.bits {
                1 => format!(".reg .pred {register};"),
                bits => format!(".reg .b{bits} {register};"),
            })
            .collect();
        lines.extend(probe.inputs.iter().map(|&(register, source)| self.load(register, source)));
        lines.extend([&probe.around[0], &probe.instruction, &probe.around[1]].map(String::clone));
        let mut offsets = Vec::new();
        for &(register, _) in &probe.outputs {
            let place = format!("[%outputs{}+{}]", size(register), self.output_size);
            lines.push(match register.bits {
                1 => format!("selp.b32 %word, 1, 0, {register}; st.global.b8 {place}, %word;"),
                bits => format!("st.global.b{bits} {place}, {register};"),
            });
            offsets.push(self.output_size);
            self.output_size += THREADS * size(register);
        }
        self.offsets.push(offsets);
        format!("{{\n{}\n}}\n", lines.join("\n"))
    }

    fn load(&mut self, register: Register, source: Source) -> String {
        let (name, bits) = match register.bits {
            1 => ("%word".into(), 32),
            bits => (register.to_string(), bits),
        };
        let load = match source {
            Source::Lane(column) => {
                format!("ld.global.b{bits} {name}, [%lane_inputs+{}];", self.column(column))
            }
            Source::Immediate(value) if bits == 128 => {
                format!("mov.b128 {name}, {{{:#x}, {:#x}}};", value as u64, value >> 64)
            }
            Source::Immediate(value) => format!("mov.b{bits} {name}, {value:#x};"),
            Source::Parameter(value) => {
                let size = bits as usize / 8;
                let offset = self.uniforms.len().next_multiple_of(size);
                self.uniforms.resize(offset, 0);
                self.uniforms.extend(&value.to_le_bytes()[..size]);
                format!("ld.param.b{bits} {name}, [uniforms+{offset}];")
            }
        };
        match register.bits {
            1 => format!("{load} setp.ne.u32 {register}, %word, 0;"),
            _ => load,
        }
    }

    /// What a thread has in each input of a probe.
    pub fn inputs(&self, probe: &Probe, thread: usize) -> Vec<u128> {
        let value = |&(register, source): &(Register, Source)| match source {
            Source::Lane(column) => self.columns[&column].1[thread] & ones(register.bits),
            Source::Immediate(value) | Source::Parameter(value) => value,
        };
        probe.inputs.iter().map(value).collect()
    }

    /// The bytes that all the threads stored for one output of one probe.
    pub fn output<'o>(
        &self,
        outputs: &'o [u8],
        (probe, index): (usize, usize),
        register: Register,
    ) -> &'o [u8] {
        &outputs[self.offsets[probe][index]..][..THREADS * size(register)]
    }
}

/// One thread's value among those of [`Batch::output`].
pub fn element(output: &[u8], thread: usize) -> u128 {
    let size = output.len() / THREADS;
    output[thread * size..][..size].iter().rev().fold(0, |all, &byte| all << 8 | u128::from(byte))
}

fn kernel(body: &str, uniform_size: usize) -> String {
    let table: Vec<_> = (1..=16_u32).map(|at| at.wrapping_mul(0x9e37_79b9).to_string()).collect();
    let outputs = [1, 2, 4, 8, 16].map(|size| {
        format!(".reg .b64 %outputs{size}; mad.wide.u32 %outputs{size}, %thread, {size}, %base;")
    });
    let (header, table, outputs) = (forms::header(), table.join(", "), outputs.join("\n"));
    let (shared_size, local_size) = (CELL * BLOCK, CELL * 2);
    format!(
        "{header}.const .align 16 .b32 table[16] = {{{table}}};
.visible .entry probes(.param .u64 inputs, .param .u64 outputs, .param .u64 scratch,
    .param .align 16 .b8 uniforms[{uniform_size}]) {{
.shared .align 16 .b8 shared_cells[{shared_size}];
.local .align 16 .b8 local_cells[{local_size}];
.reg .b32 %word, %thread, %shared;
.reg .b64 %base, %inputs, %lane_inputs, %global, %local, %const;
mov.u32 %word, %ctaid.x; mov.u32 %thread, %tid.x;
mov.u32 %shared, shared_cells; mad.lo.u32 %shared, %thread, {CELL}, %shared;
mad.lo.u32 %thread, %word, {BLOCK}, %thread;
ld.param.u64 %inputs, [inputs]; mad.wide.u32 %lane_inputs, %thread, {CELL}, %inputs;
ld.param.u64 %global, [scratch]; mad.wide.u32 %global, %thread, {SCRATCH}, %global;
and.b32 %word, %thread, 1; mov.u64 %local, local_cells; mad.wide.u32 %local, %word, {CELL}, %local;
and.b32 %word, %thread, 3; mov.u64 %const, table; mad.wide.u32 %const, %word, {CELL}, %const;
st.global.u64 [%global+16], %global;
cvt.u64.u32 %base, %shared; cvta.shared.u64 %base, %base; st.global.u64 [%global+24], %base;
cvta.local.u64 %base, %local; st.global.u64 [%global+32], %base;
ld.param.u64 %base, [outputs];
{outputs}
{body}}}
"
    )
}
