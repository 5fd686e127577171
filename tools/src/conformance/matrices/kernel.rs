//! Kernels that use every sm_90 shape and type of `mma`, `wmma` and `wgmma`.
//!
//! The elements have so few bits that every sum is exact, so the emulator must agree with the
//! hardware too.

use std::fmt::Write;

use warpsmith_runner::{Buffer, ElementType, Launch, Role};

pub const OUTPUT: &str = "output";
const THREADS: u32 = 128;
/// Where the elements of each operand lie, in shared memory and in a global copy of it.
const STARTS: [u32; 3] = [0, 0x4000, 0xf000];
const MEMORY_SIZE: u32 = 0x1_2000;

#[derive(Clone, Copy, PartialEq)]
struct Element {
    name: &'static str,
    bits: u32,
    /// The bits of a word that are random, and those that are set.
    mask: u32,
    fixed: u32,
}

const fn integer(name: &'static str, bits: u32) -> Element {
    Element { name, bits, mask: u32::MAX, fixed: 0 }
}

const F16: Element = Element { name: "f16", bits: 16, mask: 0x8600_8600, fixed: 0x3800_3800 };
const BF16: Element = Element { name: "bf16", bits: 16, mask: 0x80c0_80c0, fixed: 0x3f00_3f00 };
const F32: Element = Element { name: "f32", bits: 32, mask: 0x80c0_0000, fixed: 0x3f00_0000 };
const TF32: Element = Element { name: "tf32", ..F32 };
const F64: Element = Element { name: "f64", bits: 64, mask: 0x8018_0000, fixed: 0x3fe0_0000 };
const E4M3: Element = Element { name: "e4m3", bits: 8, mask: 0x8c8c_8c8c, fixed: 0x3030_3030 };
const E5M2: Element = Element { name: "e5m2", bits: 8, mask: 0x8686_8686, fixed: 0x3838_3838 };
const S32: Element = integer("s32", 32);

/// The types of `A`, `B` and the addend.
type Types = [Element; 3];

fn all_types() -> Vec<Types> {
    let bit = integer("b1", 1);
    let mut all = vec![[F16; 3], [F16, F16, F32], [BF16, BF16, F32], [TF32, TF32, F32], [F64; 3]];
    all.push([bit, bit, S32]);
    let [bytes, nibbles] = [("s8", "u8", 8), ("s4", "u4", 4)]
        .map(|(signed, unsigned, bits)| [integer(signed, bits), integer(unsigned, bits)]);
    for (pair, sum) in [([E4M3, E5M2], F16), ([E4M3, E5M2], F32), (bytes, S32), (nibbles, S32)] {
        all.extend(pair.into_iter().flat_map(|a| pair.map(|b| [a, b, sum])));
    }
    all
}

/// A kernel that computes one product after another, each into a part of the output of its own.
pub struct Kernel {
    pub name: String,
    /// Each product, and the byte of the output at which its results start.
    pub products: Vec<(String, usize)>,
    types: Types,
    body: String,
    output_size: u32,
    count: u32,
}

/// `{a0, a1}`, or `{ad0, ad1}` for doubles.
fn registers(prefix: char, element: Element, words: u32) -> Vec<String> {
    let (suffix, count) = if element == F64 { ("d", words / 2) } else { ("", words) };
    (0..count).map(|index| format!("{prefix}{suffix}{index}")).collect()
}

fn list(registers: &[String]) -> String {
    format!("{{{}}}", registers.join(","))
}

impl Kernel {
    fn line(&mut self, text: impl std::fmt::Display) {
        _ = writeln!(self.body, "{text};");
    }

    fn product(&mut self, text: impl std::fmt::Display) {
        self.count += 1;
        self.products.push((text.to_string(), self.output_size as usize));
        self.line(text);
    }

    /// Loads each thread's own registers of operand number `which`.
    fn fragment(&mut self, which: usize, words: u32) -> String {
        let element = self.types[which];
        let (names, width) =
            (registers(['a', 'b', 'c'][which], element, words), element.bits.max(32));
        for (name, index) in names.iter().zip(0..) {
            let offset = STARTS[which] + 8 * ((self.count + 37 * index) % 1024);
            self.line(format_args!("ld.shared.b{width} {name}, [own+{offset}]"));
        }
        list(&names)
    }

    fn store(&mut self, prefix: char, element: Element, words: u32) {
        let width = element.bits.max(32);
        for name in registers(prefix, element, words) {
            let offset = self.output_size;
            self.line(format_args!("st.global.b{width} [out{width}+{offset}], {name}"));
            self.output_size += THREADS * width / 8;
        }
    }

    /// The ways to saturate, round or count.
    fn manners(&self) -> &'static [&'static str] {
        match self.types {
            [Element { bits: 1, .. }, ..] => &[".and.popc", ".xor.popc"],
            [.., S32] => &["", ".satfinite"],
            [F64, ..] => &["", ".rn", ".rz", ".rm", ".rp"],
            _ => &[""],
        }
    }

    fn warp_products(&mut self) {
        let [a, b, c] = self.types;
        let unit = 128 / a.bits;
        let mut shapes = vec![(16, unit, false), (16, 2 * unit, false)];
        match a {
            F64 => shapes = vec![(8, 4, false), (16, 4, false), (16, 8, false), (16, 16, false)],
            E4M3 | E5M2 => shapes.extend((c == F32).then_some((16, 64, true))),
            Element { bits: 1, .. } => {}
            _ => shapes.extend([(16, 2 * unit, true), (16, 4 * unit, true)]),
        }
        shapes.extend((c == S32).then_some((8, unit, false)));
        for (m, k, is_sparse) in shapes {
            let selectors =
                if is_sparse { (if a.bits < 16 { 4 } else { 8 }) * unit / k } else { 1 };
            for (manner, selector) in
                self.manners().iter().flat_map(|it| (0..selectors).map(move |at| (it, at)))
            {
                let words = m * c.bits / 128;
                let sizes =
                    [(m * k * a.bits / 1024) >> u32::from(is_sparse), k * b.bits / 128, words];
                let sources = [0, 1, 2].map(|which| self.fragment(which, sizes[which])).join(", ");
                let (kind, sparsity) = match is_sparse {
                    true => (".sp::ordered_metadata", format!(", metadata, {selector}")),
                    false => ("", String::new()),
                };
                let (types, sum) =
                    ([c, a, b, c].map(|it| it.name).join("."), list(&registers('d', c, words)));
                self.product(format_args!(
                    "mma{kind}.sync.aligned.m{m}n8k{k}.row.col.{types}{manner} {sum}, {sources}{sparsity}"
                ));
                self.store('d', c, words);
            }
        }
        for sum in [F32, F16].into_iter().filter(|sum| a == F16 && sum.bits >= c.bits) {
            for layouts in ["row.row", "row.col", "col.row", "col.col"] {
                let sizes = [2, 2, c.bits / 4];
                let sources = [0, 1, 2].map(|which| self.fragment(which, sizes[which])).join(", ");
                let (types, result) = (
                    [sum, a, b, c].map(|it| it.name).join("."),
                    list(&registers('d', sum, sum.bits / 4)),
                );
                self.product(format_args!(
                    "mma.sync.aligned.m8n8k4.{layouts}.{types} {result}, {sources}"
                ));
                self.store('d', sum, sum.bits / 4);
            }
        }
    }

    fn tiled_products(&mut self) {
        let [a, b, c] = self.types;
        let shapes = match a {
            _ if a != b || [E4M3, E5M2].contains(&a) => vec![],
            TF32 => vec![[16, 16, 8]],
            F64 => vec![[8, 8, 4]],
            Element { bits: ..8, .. } => vec![[8, 8, 128 / a.bits]],
            _ => vec![[16, 16, 16], [8, 32, 16], [32, 8, 16]],
        };
        for shape in shapes {
            for variant in 0..12 {
                let layout = |bit: usize| ["row", "col"][variant >> bit & 1];
                let factors = if a.bits < 8 { ["row", "col"] } else { [layout(0), layout(1)] };
                let sum = if a == F16 && variant % 5 == 4 {
                    [F16, F32][usize::from(c == F16)]
                } else {
                    c
                };
                self.tiled_product(
                    shape,
                    [factors[0], factors[1], layout(0), layout(1)],
                    sum,
                    variant,
                );
            }
        }
    }

    fn tiled_product(
        &mut self,
        [m, n, k]: [u32; 3],
        layouts: [&str; 4],
        sum: Element,
        variant: usize,
    ) {
        let ([a, b, c], shape) = (self.types, format!("m{m}n{n}k{k}"));
        let (space, base) =
            [(".shared", "shared"), (".global", "copy"), ("", "generic")][variant / 4];
        let stride = |element: Element| match variant % 3 {
            0 => String::new(),
            _ => format!(", {}", 1280 / element.bits),
        };
        let sources = [('a', m * k), ('b', n * k), ('c', m * n)].into_iter().enumerate().map(|(which, (name, size))| {
            let (element, start) = (self.types[which], STARTS[which]);
            let words = if element == F16 && which < 2 { 8 } else { size * element.bits / 1024 };
            let (names, layout, stride) = (list(&registers(name, element, words)), layouts[which], stride(element));
            let ty = element.name;
            self.line(format_args!("wmma.load.{name}.sync.aligned.{layout}.{shape}{space}.{ty} {names}, [{base}+{start}]{stride}"));
            names
        });
        let sources = sources.collect::<Vec<_>>().join(", ");
        let types =
            if a == F16 { vec![sum.name, c.name] } else { vec![sum.name, a.name, b.name, c.name] };
        let manner = self.manners()[variant % self.manners().len()];
        let (early, late) = if a.bits == 1 { (manner, "") } else { ("", manner) };
        let (types, result) =
            (types.join("."), list(&registers('d', sum, m * n * sum.bits / 1024)));
        let ([left, right, _, layout], ty, offset) = (layouts, sum.name, self.output_size);
        self.product(format_args!(
            "wmma.mma{early}.sync.aligned.{left}.{right}.{shape}{late}.{types} {result}, {sources}"
        ));
        self.line(format_args!(
            "wmma.store.d.sync.aligned.{layout}.{shape}.global.{ty} [out+{offset}], {result}{}",
            stride(sum)
        ));
        self.output_size += 32 * 160;
    }

    fn warpgroup_products(&mut self) {
        let [a, _, c] = self.types;
        let is_allowed =
            |n: &u32| a != F64 && a.bits != 4 && (c != S32 || *n <= 24 || n.is_multiple_of(16));
        for n in (8..=256).step_by(8).filter(is_allowed) {
            // Each width has both kinds of `A`, one of them sparse.
            for is_described in [true, false] {
                self.warpgroup_product(
                    n,
                    is_described,
                    a.bits != 1 && (n / 8 % 2 == 0) == is_described,
                );
            }
        }
    }

    fn warpgroup_product(&mut self, n: u32, is_described: bool, is_sparse: bool) {
        let [a, b, c] = self.types;
        let choice = self.count.wrapping_mul(0x9e37_79b9) >> 16;
        let flag = |bit: u32| choice >> bit & 1;
        for (name, start, swizzle) in
            [("left", STARTS[0], choice & 3), ("right", STARTS[1], choice >> 2 & 3)]
        {
            let layout = u64::from(swizzle) << 62 | 64 << 32 | 128 << 16;
            self.line(format_args!(
                "add.u64 {name}, described, {:#x}",
                layout + u64::from(start / 16)
            ));
        }
        let (words, k) = (n * c.bits / 64, (256 / a.bits) << u32::from(is_sparse));
        let mut operands = vec![self.fragment(2, words)];
        operands.extend([
            if is_described { "left".into() } else { self.fragment(0, 4) },
            "right".into(),
        ]);
        operands
            .extend(is_sparse.then(|| format!("metadata, {}", flag(4) * u32::from(a.bits > 8))));
        operands.push(["1", "0", "yes", "no"][choice as usize >> 5 & 3].into());
        let scales =
            [7, 8].into_iter().filter(|_| c != S32).map(|bit| ["1", "-1"][flag(bit) as usize]);
        operands.extend(scales.map(String::from));
        let transposed = [9, 10].into_iter().filter(|_| a.bits == 16).skip((!is_described).into());
        operands.extend(transposed.map(|bit| flag(bit).to_string()));
        let manner = self.manners()[usize::from(a.bits == 8 && c == S32 && flag(11) == 1)];
        let (kind, types) =
            (if is_sparse { ".sp" } else { "" }, [c, a, b].map(|it| it.name).join("."));
        self.line("wgmma.fence.sync.aligned");
        self.product(format_args!(
            "wgmma.mma_async{kind}.sync.aligned.m64n{n}k{k}.{types}{manner} {}",
            operands.join(", ")
        ));
        self.line("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0");
        self.store('c', c, words);
    }

    pub fn module(&self) -> String {
        let mut filling = String::new();
        let ends = [STARTS[1], STARTS[2], MEMORY_SIZE];
        for (which, Element { bits, mask, fixed, .. }) in self.types.into_iter().enumerate() {
            let (start, end) = (STARTS[which], ends[which]);
            let low = if bits == 64 { "mov.b32 a0, 0;" } else { "" };
            _ = write!(
                filling,
                "mad.lo.u32 place, thread, 8, {start};
fill{which}:
cvt.u64.u32 left, place; add.u64 left, left, copy; ld.global.v2.b32 {{a0, a1}}, [left];
lop3.b32 a0, a0, {mask:#x}, {fixed:#x}, 0xea; lop3.b32 a1, a1, {mask:#x}, {fixed:#x}, 0xea; {low}
add.u32 b0, shared, place; st.shared.v2.b32 [b0], {{a0, a1}}; st.global.v2.b32 [left], {{a0, a1}};
add.u32 place, place, 1024; setp.lt.u32 no, place, {end}; @no bra fill{which};
"
            );
        }
        // Singles are picked by one of two codes, and the others by two ascending indices.
        let (random, spread, fixed) = if self.types[0] == TF32 { (2, 5, 4) } else { (5, 1, 8) };
        let [random, fixed] = [random, fixed].map(|digit| digit * 0x1111_1111_u32);
        format!(
            ".version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 memory[];
.visible .entry products(.param .u64 input, .param .u64 output) .reqntid {THREADS} {{
.reg .b32 a<8>, b<8>, c<128>, d<8>, thread, place, shared, own, metadata;
.reg .b64 copy, generic, out, out32, out64, described, left, right;
.reg .f64 ad<8>, bd<4>, cd<4>, dd<4>;
.reg .pred yes, no;
ld.param.u64 copy, [input]; ld.param.u64 out, [output]; mov.u32 thread, %tid.x;
mad.wide.u32 out32, thread, 4, out; mad.wide.u32 out64, thread, 8, out;
mov.u32 shared, memory; cvta.shared.u64 generic, memory; mad.lo.u32 own, thread, 8, shared;
bfe.u32 place, shared, 4, 14; cvt.u64.u32 described, place;
mul.lo.u32 metadata, thread, 0x9e3779b9; and.b32 metadata, metadata, {random:#x};
mad.lo.u32 metadata, metadata, {spread}, {fixed:#x};
{filling}setp.ne.u64 yes, out, 0; setp.eq.u64 no, out, 0;
fence.proxy.async; bar.sync 0;
{}ret;
}}
",
            self.body
        )
    }

    pub fn launch(&self) -> Launch {
        let mut launch = Launch::new("products", [1; 3], [THREADS, 1, 1]);
        launch.steps[0].shared = MEMORY_SIZE;
        let mut random = fastrand::Rng::with_seed(1);
        let noise = (0..MEMORY_SIZE).map(|_| random.u8(..)).collect();
        let output = Role::Output { expected: None, tolerance: None };
        for (name, size, pattern, role) in [
            ("input", MEMORY_SIZE, noise, Role::Scratch),
            (OUTPUT, self.output_size, vec![], output),
        ] {
            let (name, element, size) = (name, ElementType::U32, size as usize);
            launch.pass_buffer(Buffer::new(name, element, size, pattern, role));
        }
        launch
    }

    /// A kernel for each family and each combination of types.
    pub fn all() -> Vec<Self> {
        let mut kernels = Vec::new();
        for (family, types) in ["mma", "wmma", "wgmma"]
            .into_iter()
            .flat_map(|family| all_types().into_iter().map(move |types| (family, types)))
        {
            let name = format!("{family}-{}", types.map(|it| it.name).join("-"));
            let mut kernel = Self {
                name,
                types,
                body: String::new(),
                output_size: 0,
                count: 0,
                products: Vec::new(),
            };
            match family {
                "mma" => kernel.warp_products(),
                "wmma" => kernel.tiled_products(),
                _ => kernel.warpgroup_products(),
            }
            kernels.extend((kernel.count > 0).then_some(kernel));
        }
        kernels
    }
}
