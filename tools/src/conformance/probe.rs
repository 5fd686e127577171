//! One use of one form: its operands, where their values come from, and what it leaves behind.

use std::fmt;

use fastrand::Rng;
use warpsmith::ptx::{
    Modifier, Opcode, Space, Type,
    signatures::{Expected, Freedoms, Kind, Mnemonic},
};

use super::{
    forms::Entry,
    values::{Column, Domain, ones},
};

/// The special registers that read the same in any run of a launch.
const STEADY_REGISTERS: &str = "tid.x tid.y tid.z ntid.x ntid.y ntid.z ctaid.x ctaid.y ctaid.z \
    nctaid.x nctaid.y nctaid.z clusterid.x clusterid.y clusterid.z nclusterid.x nclusterid.y \
    nclusterid.z cluster_ctaid.x cluster_ctaid.y cluster_ctaid.z cluster_nctaid.x \
    cluster_nctaid.y cluster_nctaid.z cluster_ctarank cluster_nctarank laneid nwarpid nsmid \
    lanemask_eq lanemask_lt lanemask_le lanemask_gt lanemask_ge dynamic_smem_size total_smem_size \
    reserved_smem_offset_begin reserved_smem_offset_cap reserved_smem_offset_0";

pub fn is_runnable_opcode(opcode: Opcode) -> bool {
    use Opcode::*;
    (Add..=Red).contains(&opcode) || (Vadd..=Vset4).contains(&opcode) || is_warp_wide(opcode)
}

fn is_warp_wide(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Shfl | Vote | Match | Activemask | Redux | Elect | Movmatrix | Mma)
}

/// Whether the form needs nothing but its operands and a piece of memory.
pub fn is_runnable(Entry { mnemonic, .. }: &Entry) -> bool {
    use Modifier::*;
    let needs_more =
        |word: &Modifier| matches!(word, Async | Bulk | ParamFunc | Sp | SpOrderedMetadata);
    let writes_parameter = mnemonic.opcode == Opcode::St && mnemonic.space(0) == Some(Space::Param);

    let size = mnemonic.types.first().map_or(0, |ty| ty.bytes());
    let exceeds_memory = matches!(mnemonic.opcode, Opcode::Ld | Opcode::St)
        && [(V4, 8), (V8, 4)].iter().any(|it| mnemonic.modifiers.contains(&it.0) && size >= it.1);

    !mnemonic.modifiers.iter().any(needs_more) && !writes_parameter && !exceeds_memory
}

#[derive(Clone, Copy, PartialEq)]
pub struct Register {
    number: usize,
    /// One for a predicate.
    pub bits: u32,
}

impl fmt::Display for Register {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "%r{}", self.number)
    }
}

#[derive(Clone, Copy)]
pub enum Source {
    Lane(Column),
    Immediate(u128),
    Parameter(u128),
}

/// The sign and the selector of a video instruction's operand.
#[derive(Clone, Default)]
pub struct Decoration {
    pub is_negated: bool,
    /// The bits of each part, and the parts from the lowest.
    pub selector: Option<(u32, Vec<u32>)>,
}

pub struct Probe {
    pub mnemonic: Mnemonic,
    /// The instruction under test.
    pub instruction: String,
    /// What must come right before it, and right after it.
    pub around: [String; 2],
    pub registers: Vec<Register>,
    /// The instruction's sources come first, in their order.
    pub inputs: Vec<(Register, Source)>,
    pub outputs: Vec<(Register, Type)>,
    /// One for each operand of a video instruction.
    pub decorations: Vec<Decoration>,
    guard: Option<Register>,
}

impl Probe {
    /// Round 0 has every operand in a register. The others mix in parameters and immediates.
    pub fn new(entry: &Entry, round: usize, random: &mut Rng) -> Self {
        let probe = Self::bare(entry.mnemonic.clone());
        Writer { probe, mnemonic: &entry.mnemonic, round, random }.write(&entry.form.operands)
    }

    pub fn of_special_registers() -> impl Iterator<Item = Self> {
        let exists = |name: &&str| {
            let body = format!(".entry k() {{ .reg .u32 %r; mov.u32 %r, %{name}; }}");
            warpsmith::ptx::check(&(super::forms::header() + &body), super::forms::target()).is_ok()
        };
        STEADY_REGISTERS.split_whitespace().filter(exists).map(|name| {
            let mut probe = Self::bare("mov.u32".parse().expect("it is a mnemonic"));
            let register = probe.output(32, Type::U32);
            Self { instruction: format!("mov.u32 {register}, %{name};"), ..probe }
        })
    }

    /// What `register` held before, if the guard stops a thread with these `values` of the inputs.
    pub fn value_kept(&self, register: Register, values: &[u128]) -> Option<u128> {
        let value = |wanted| Some(values[self.inputs.iter().position(|input| input.0 == wanted)?]);
        value(register).filter(|_| self.guard.and_then(value) == Some(0))
    }

    pub fn bare(mnemonic: Mnemonic) -> Self {
        let (instruction, around, registers, inputs, outputs, decorations) = Default::default();
        Self { mnemonic, instruction, around, registers, inputs, outputs, decorations, guard: None }
    }

    pub fn register(&mut self, bits: u32) -> Register {
        let register = Register { number: self.registers.len(), bits };
        self.registers.push(register);
        register
    }

    pub fn output(&mut self, bits: u32, ty: Type) -> Register {
        let register = self.register(bits);
        self.outputs.push((register, ty));
        register
    }

    pub fn lane_input(&mut self, register: Register, domain: Domain, position: usize) {
        self.inputs.push((register, Source::Lane(Column { domain, position })));
    }
}

struct Writer<'w> {
    probe: Probe,
    mnemonic: &'w Mnemonic,
    round: usize,
    random: &'w mut Rng,
}

impl Writer<'_> {
    fn has(&self, modifier: Modifier) -> bool {
        self.mnemonic.modifiers.contains(&modifier)
    }

    fn sometimes(&mut self) -> bool {
        self.round > 0 && self.random.u8(..4) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn write(mut self, expected: &[Expected]) -> Probe {
        let mut operands = Vec::new();
        for (index, operand) in expected.iter().enumerate() {
            let is_last = index + 1 == expected.len();
            let mut text = match operand.kind {
                Kind::Address(_) => self.address(),
                _ if self.has(Modifier::BlockScale) && operand.ty == Type::U16 => {
                    self.scale_selectors(if is_last { 4 } else { 2 })
                }
                _ if is_last && self.has(Modifier::L2CacheHint) => self.policy(),
                _ => self.data(operand, self.domain(operand, index, is_last)),
            };
            if self.mnemonic.opcode >= Opcode::Vadd {
                text = self.decorate(text, operand, index);
            }
            operands.push(text);
        }
        let guard = self.guard();
        self.carry();
        self.probe.instruction = format!("{guard}{} {};", self.mnemonic, operands.join(", "));
        self.probe
    }

    fn domain(&self, operand: &Expected, index: usize, is_last: bool) -> Domain {
        use Opcode::*;
        match (self.mnemonic.opcode, index) {
            (Vote | Match | Redux, _) if is_last && self.round % 4 == 2 => Domain::Subgroup,
            (Shfl | Vote | Match | Redux | Elect, _) if is_last => Domain::Warp,
            (Bfe, 2..) | (Bfi, 3..) => Domain::Below(256),
            (Fns, 2) => Domain::Below(32),
            (Shl | Shr | Szext | Vshl | Vshr | Shfl, 2) | (Shf | Fns, 3) | (Bmsk, _) => {
                Domain::Distance
            }
            _ => Domain::of(operand.ty),
        }
    }

    fn data(&mut self, operand: &Expected, domain: Domain) -> String {
        let mut bits = operand.ty.bits();
        // ptxas takes no wider register in a conversion to or from `bf16`.
        let may_be_wider = operand.freedoms.contains(Freedoms::LOOSE)
            && !operand.ty.is_float()
            && !self.mnemonic.types.contains(&Type::Bf16);
        if may_be_wider && (bits == 8 || self.sometimes()) {
            bits = bits.max(self.pick(&[16, 32, 64]));
        }
        let mut element = || match operand.kind {
            Kind::Destination | Kind::Pair => self.probe.output(bits, operand.ty).to_string(),
            Kind::Constant => self.random.u8(..).to_string(),
            _ => self.source(operand, domain, bits),
        };
        let text = match operand.length {
            Some(length) => {
                format!("{{{}}}", (0..length).map(|_| element()).collect::<Vec<_>>().join(", "))
            }
            None => element(),
        };
        let may_pair = operand.freedoms.contains(Freedoms::PAIRED);
        match operand.kind == Kind::Pair || may_pair && !self.sometimes() {
            true => format!("{text}|{}", self.probe.output(1, Type::Pred)),
            false => text,
        }
    }

    fn source(&mut self, operand: &Expected, domain: Domain, bits: u32) -> String {
        use Type::*;
        let constant = domain.constant(self.random) & ones(bits);
        let lane = Source::Lane(Column { domain, position: self.probe.inputs.len() });
        let (immediate, parameter) = (Source::Immediate(constant), Source::Parameter(constant));
        let source = match self.round % 4 {
            _ if self.round == 0 || bits == 8 || domain == Domain::Subgroup => lane,
            1 => self.pick(&[parameter, parameter, parameter, immediate]),
            2 => self.pick(&[lane, immediate]),
            _ => self.pick(&[lane, parameter, immediate]),
        };
        let register = self.probe.register(bits);
        self.probe.inputs.push((register, source));
        let is_in_place = matches!(source, Source::Immediate(_))
            && operand.kind == Kind::Source
            && operand.length.is_none()
            && bits == operand.ty.bits()
            && self.mnemonic.opcode < Opcode::Wmma;
        let may_negate = matches!(self.mnemonic.opcode, Opcode::Set | Opcode::Setp | Opcode::Vote);
        match operand.ty {
            F32 if is_in_place => format!("0f{constant:08x}"),
            F64 if is_in_place => format!("0d{constant:016x}"),
            B16 | B32 | B64 | U16 | U32 | U64 | S16 | S32 | S64 if is_in_place => {
                format!("{constant:#x}")
            }
            Pred if may_negate && self.sometimes() => format!("!{register}"),
            _ => register.to_string(),
        }
    }

    fn decorate(&mut self, text: String, operand: &Expected, index: usize) -> String {
        let allows = |freedom| operand.freedoms.contains(freedom);
        let lanes = if allows(Freedoms::HALVES) { 2 } else { 4 };
        let selector = match () {
            () if allows(Freedoms::PART)
                && (index == 0 || self.round > 0 && self.random.bool()) =>
            {
                let bits = self.pick(&[8, 16]);
                Some((bits, vec![self.random.u32(..32 / bits)]))
            }
            () if !allows(Freedoms::HALVES) && !allows(Freedoms::BYTES) || !self.sometimes() => {
                None
            }
            () if index == 0 => {
                let mask = self.random.u32(1..1 << lanes);
                Some((32 / lanes, (0..lanes).filter(|lane| mask >> lane & 1 == 1).collect()))
            }
            () => Some((32 / lanes, (0..lanes).map(|_| self.random.u32(..2 * lanes)).collect())),
        };
        // ptxas reads `.b1024` as the name of a type.
        let selector = selector.filter(|(_, parts)| parts[..] != [4, 2, 0, 1]);
        // Either the product or the addend may be negated.
        let is_product_negated =
            self.probe.decorations.iter().filter(|earlier| earlier.is_negated).count() == 1;
        let is_negated =
            allows(Freedoms::NEGATABLE) && !(index == 3 && is_product_negated) && self.sometimes();
        let suffix = selector.as_ref().map(|(bits, parts)| {
            let digits: String = parts.iter().rev().map(u32::to_string).collect();
            format!(".{}{digits}", if *bits == 8 { 'b' } else { 'h' })
        });
        self.probe.decorations.push(Decoration { is_negated, selector });
        format!("{}{text}{}", if is_negated { "-" } else { "" }, suffix.unwrap_or_default())
    }

    /// A place in the thread's own 16 bytes, which are filled beforehand and read afterwards.
    fn address(&mut self) -> String {
        let (mnemonic, ty) = (self.mnemonic, self.mnemonic.types[0]);
        let lengths = [(Modifier::V2, 2), (Modifier::V4, 4), (Modifier::V8, 8)];
        let length = lengths.into_iter().find(|&(word, _)| self.has(word)).map_or(1, |one| one.1);
        let size = ty.bytes() * length;
        let offset = size * self.random.u32(..16 / size);
        let space = match mnemonic.space(0) {
            _ if mnemonic.opcode == Opcode::Ldu => return format!("[%inputs+{}]", 256 + offset),
            _ if self.has(Modifier::Nc) => return format!("[%lane_inputs+{offset}]"),
            Some(Space::Param) => return format!("[uniforms+{offset}]"),
            Some(Space::Const) => return format!("[{}+{offset}]", self.pick(&["table", "%const"])),
            Some(Space::Shared) => Modifier::Shared,
            Some(Space::Local) => Modifier::Local,
            Some(_) => Modifier::Global,
            None => {
                let mut named = mnemonic.clone();
                let space = self.pick(&[Modifier::Global, Modifier::Shared, Modifier::Local]);
                named.modifiers.push(space);
                if named.forms().is_ok() { space } else { Modifier::Global }
            }
        };
        let cell = self.probe.output(128, ty);
        self.probe.lane_input(cell, Domain::of(ty), 0);
        self.probe.around[0] += &format!("st.{space}.b128 [%{space}], {cell};");
        self.probe.around[1] += &format!("ld.{space}.b128 {cell}, [%{space}];");
        if mnemonic.space(0).is_some() {
            return format!("[%{space}+{offset}]");
        }
        // The address passes through memory, so that neither assembler can tell its space.
        let generic = self.probe.register(64);
        self.probe.around[0] += &format!(
            "ld.volatile.global.u64 {generic}, [%global+{}];",
            match space {
                Modifier::Global => 16,
                Modifier::Shared => 24,
                _ => 32,
            }
        );
        format!("[{generic}+{offset}]")
    }

    /// The byte at which a factor's scales start, and which of `holders` has them. The whole warp
    /// must agree on both.
    fn scale_selectors(&mut self, holders: u32) -> String {
        let bytes = match () {
            () if self.has(Modifier::ScaleVec4X) => 4,
            () if self.has(Modifier::KindMxf8f6f4) => 1,
            () => 2,
        };
        let numbers = [bytes * self.random.u32(..4 / bytes), self.random.u32(..holders)];
        let [byte, holder] = numbers.map(|number| {
            if !self.sometimes() {
                return number.to_string();
            }
            let register = self.probe.register(16);
            self.probe.inputs.push((register, Source::Parameter(number.into())));
            register.to_string()
        });
        format!("{{{byte}, {holder}}}")
    }

    fn policy(&mut self) -> String {
        let policy = self.probe.register(64);
        self.probe.around[0] += &format!("createpolicy.fractional.L2::evict_last.b64 {policy};");
        policy.to_string()
    }

    /// Under a guard the results need values for the lanes that it stops.
    fn guard(&mut self) -> String {
        if is_warp_wide(self.mnemonic.opcode) || !self.sometimes() {
            return String::new();
        }
        for (register, ty) in self.probe.outputs.clone() {
            if self.probe.inputs.iter().all(|input| input.0.number != register.number) {
                self.probe.lane_input(register, Domain::of(ty), 5);
            }
        }
        let guard = self.probe.register(1);
        self.probe.lane_input(guard, Domain::of(Type::Pred), 6);
        self.probe.guard = Some(guard);
        format!("@{guard} ")
    }

    fn carry(&mut self) {
        let reads = matches!(self.mnemonic.opcode, Opcode::Addc | Opcode::Subc | Opcode::Madc);
        if !reads && !self.has(Modifier::Cc) {
            return;
        }
        let carry = self.probe.output(32, Type::U32);
        self.probe.lane_input(carry, Domain::of(Type::Pred), 7);
        let operation =
            if matches!(self.mnemonic.opcode, Opcode::Sub | Opcode::Subc) { "sub" } else { "add" };
        let start = if operation == "sub" { 0 } else { -1 };
        self.probe.around = [
            format!("{operation}.cc.u32 {carry}, {start}, {carry};"),
            format!("{operation}c.u32 {carry}, 0, 0;"),
        ];
    }
}
