//! Loads, stores and atomics.
//!
//! Each thread reads and writes its own slot, at offsets and widths that overlap in every way. The
//! common slot takes only reductions, whose order does not matter.

use super::{
    Family,
    bits::{AND, OR, XOR},
    integers::{ADD, Binary, Integer, MAX, MIN, binary, braced},
    values::number,
};
use crate::fuzz::{
    generator::Generator,
    machine::{Block, Defined, Region, SLOT, TABLE, THREADS},
    program::{Class, Condition, Register, Value},
};

impl Region {
    pub fn name(self) -> &'static str {
        ["global", "shared", "local"][self as usize]
    }

    /// The lines that load a word from the slot of the thread whose number differs in `distance`.
    pub fn load_from_partner(self, target: Register, distance: Value, offset: usize) -> String {
        let (address, register) = match self {
            Self::Shared => (format!("mad.lo.u32 %offset, %offset, {SLOT}, %tile;"), "%offset"),
            _ => (format!("mad.wide.u32 %address, %offset, {SLOT}, %memory;"), "%address"),
        };
        format!(
            "xor.b32 %offset, %thread, {distance};\n{address}\n\
             ld.{}.b32 {target}, [{register}+{offset}];",
            self.name()
        )
    }

    /// The lines that put the generic address of the thread's slot in `register`.
    pub fn generic_slot(self, register: &str) -> String {
        match self.name() {
            "shared" => {
                format!(
                    "cvt.u64.u32 {register}, %shared;\ncvta.shared.u64 {register}, {register};\n"
                )
            }
            name => format!("cvta.{name}.u64 {register}, %{name};\n"),
        }
    }
}

/// An aligned place at a variable and a fixed offset from some base.
struct Place {
    /// The lines that compute the address.
    setup: String,
    /// The state space with its dot, or nothing for a generic address.
    space: String,
    /// The operand, with its brackets.
    operand: String,
    offset: Offset,
}

#[derive(Clone, Copy)]
struct Offset {
    variable: Value,
    fixed: usize,
}

impl Offset {
    fn of(self, block: &Block, thread: usize) -> Defined<usize> {
        Ok(block.read(self.variable, thread)? as usize + self.fixed)
    }

    fn in_slot(self, block: &Block, thread: usize) -> Defined<usize> {
        Ok(thread * SLOT + self.of(block, thread)?)
    }
}

/// Picks `size` bytes among the `extent` that the register `base` points to in `region`.
fn place(
    generator: &mut Generator,
    region: Region,
    base: &str,
    extent: usize,
    size: usize,
) -> Place {
    let fixed = generator.random.usize(..=extent / 2) / size * size;
    let variable = generator.masked((extent / 2 - size) as u64);
    place_at(generator, region, base, Offset { variable, fixed })
}

fn place_at(generator: &mut Generator, region: Region, base: &str, offset: Offset) -> Place {
    let Offset { variable, fixed } = offset;
    let (name, is_narrow) = (region.name(), region == Region::Shared);
    let (mut setup, mut register, displacement) = match variable {
        Value::Constant(_, bits) => (String::new(), base, fixed + bits as usize),
        _ if is_narrow => (format!("add.u32 %offset, {base}, {variable};\n"), "%offset", fixed),
        _ => (
            format!("cvt.u64.u32 %address, {variable};\nadd.u64 %address, {base}, %address;\n"),
            "%address",
            fixed,
        ),
    };
    let mut space = format!(".{name}");
    if generator.uses(Family::Generic) && generator.one_in(3) {
        if is_narrow {
            setup += &format!("cvt.u64.u32 %address, {register};\n");
            register = "%address";
        }
        setup += &format!("cvta.{name}.u64 %address, {register};\n");
        (register, space) = ("%address", String::new());
    }
    Place { setup, space, operand: format!("[{register}+{displacement}]"), offset }
}

fn place_in_slot(generator: &mut Generator, region: Region, size: usize) -> Place {
    place(generator, region, &format!("%{}", region.name()), SLOT, size)
}

/// What one load or store moves.
#[derive(Clone, Copy)]
struct Shape {
    ty: Integer,
    lanes: usize,
    /// The registers' class, which may be wider than the type.
    class: Class,
}

const WORD: Shape =
    Shape { ty: Integer { bits: 32, is_signed: false }, lanes: 1, class: Class::B32 };

impl Shape {
    fn any(generator: &mut Generator) -> Self {
        let ty = Integer::among(generator, &[8, 16, 32, 32, 32, 64]);
        let lanes = generator.pick(&[1, 1, 1, 2, 4]).min(128 / ty.bits as usize);
        Self { ty, lanes, class: Class::of_integers(ty.bits.max(generator.pick(&[8, 32, 32, 64]))) }
    }

    fn element_size(self) -> usize {
        self.ty.bits as usize / 8
    }

    fn size(self) -> usize {
        self.element_size() * self.lanes
    }

    /// The end of the mnemonic, and the data operand.
    fn text(self, data: &[impl ToString]) -> (String, String) {
        match data {
            [one] => (format!(".{}", self.ty), one.to_string()),
            _ => (format!(".v{}.{}", self.lanes, self.ty), braced(data)),
        }
    }

    /// Registers for a load, all different.
    fn targets(self, generator: &mut Generator) -> Vec<Register> {
        let mut targets = Vec::new();
        for _ in 0..self.lanes {
            let target = generator.destination(self.class);
            targets.push(if targets.contains(&target) {
                generator.temporary(self.class)
            } else {
                target
            });
        }
        targets
    }
}

/// Adds a load from `place`, where `fetch` gives a thread the element at an offset.
fn load(
    generator: &mut Generator,
    shape: Shape,
    guard: Option<Condition>,
    Place { setup, space, operand, offset }: Place,
    fetch: impl Fn(&Block, usize, usize) -> Defined<u64> + 'static,
) {
    let targets = shape.targets(generator);
    let (suffix, data) = shape.text(&targets);
    generator.action(
        guard,
        format!("{setup}ld{space}{suffix} {data}, {operand};"),
        move |block, thread| {
            let start = offset.of(block, thread)?;
            for (lane, &target) in targets.iter().enumerate() {
                let bits = fetch(block, thread, start + lane * shape.element_size())?;
                block.write(target, thread, shape.ty.number(bits) as u64);
            }
            Ok(())
        },
    );
}

/// A load from the table, or an access to the thread's slot of global memory.
pub fn global(generator: &mut Generator) {
    if !generator.is_uniform_step && generator.one_in(2) {
        return access(generator, Region::Global);
    }
    let shape = Shape::any(generator);
    let mut place = place(generator, Region::Global, "%table", TABLE, shape.size());
    if !place.space.is_empty() && generator.one_in(2) {
        place.space += ".nc";
    }
    let guard = generator.guard();
    load(generator, shape, guard, place, move |block, _, offset| {
        Ok(number(&block.table[offset..][..shape.element_size()]))
    });
}

/// Loads the word at `variable`, which is below 32, from the table or from the thread's slot.
pub fn load_word(generator: &mut Generator, variable: Value) -> Value {
    let (region, target) = (Region::Global, generator.temporary(Class::B32));
    let is_in_slot = generator.one_in(2);
    let base = if is_in_slot { "%global" } else { "%table" };
    let Place { setup, space, operand, offset } =
        place_at(generator, region, base, Offset { variable, fixed: 0 });
    let cache = if !is_in_slot && !space.is_empty() && generator.one_in(2) { ".nc" } else { "" };
    let text = format!("{setup}ld{space}{cache}.b32 {target}, {operand};");
    generator.action(None, text, move |block, thread| {
        let bits = match is_in_slot {
            true => block.load(region, offset.in_slot(block, thread)?, WORD.size())?,
            false => number(&block.table[offset.of(block, thread)?..][..WORD.size()]),
        };
        block.write(target, thread, bits);
        Ok(())
    });
    target.into()
}

pub fn access(generator: &mut Generator, region: Region) {
    if generator.one_in(4) {
        return burst(generator, region);
    } else if generator.uses(Family::Generic) && generator.one_in(4) {
        return either(generator, region);
    }
    let (shape, guard, is_load) = (Shape::any(generator), generator.guard(), generator.one_in(2));
    let place = place_in_slot(generator, region, shape.size());
    transfer(generator, move |_, _| Ok(region), shape, guard, place, is_load);
}

/// Accesses to neighbouring words from one aligned base, which may be merged or may repeat each other.
fn burst(generator: &mut Generator, region: Region) {
    const VECTOR: usize = 16;
    let (variable, common_guard) = (generator.masked(VECTOR as u64), generator.guard());
    let (base, mut is_load) = (format!("%{}", region.name()), generator.one_in(2));
    for _ in 0..generator.random.usize(2..10) {
        let shape = if generator.one_in(6) { Shape::any(generator) } else { WORD };
        let guard = if generator.one_in(6) { generator.guard() } else { common_guard };
        let fixed = generator.random.usize(..VECTOR + 8) / shape.size() * shape.size();
        let mut place = place_at(generator, region, &base, Offset { variable, fixed });
        // Nothing else tells the assembler that a slot of global memory is aligned.
        if place.operand.contains("%address") {
            place.setup += &format!("and.b64 %address, %address, -{VECTOR};\n");
        }
        is_load ^= generator.one_in(4);
        transfer(generator, move |_, _| Ok(region), shape, guard, place, is_load);
    }
}

/// An access through a generic pointer that each thread picks from two regions.
fn either(generator: &mut Generator, first: Region) {
    let is_local = generator.uses(Family::Local) && generator.one_in(2);
    let second = if is_local { Region::Local } else { Region::Global };
    let choice = generator.register(Class::Predicate);
    let setup = first.generic_slot("%address")
        + &second.generic_slot("%other")
        + &format!("selp.b64 %address, %address, %other, {choice};\n");
    through_pointer(generator, setup, String::new(), move |block, thread| {
        Ok(if block.read(choice, thread)? != 0 { first } else { second })
    });
}

/// A load or a store in the thread's slot. `setup` leaves the address of that in `%address`, for
/// the state space `space`, and `region` says which memory it is in.
pub fn through_pointer(
    generator: &mut Generator,
    setup: String,
    space: String,
    region: impl Fn(&Block, usize) -> Defined<Region> + 'static,
) {
    let shape = Shape::any(generator);
    let fixed = generator.random.usize(..SLOT) / shape.size() * shape.size();
    let offset = Offset { variable: Value::word(0), fixed };
    let place = Place { setup, space, operand: format!("[%address+{fixed}]"), offset };
    let (guard, is_load) = (generator.guard(), generator.one_in(2));
    transfer(generator, region, shape, guard, place, is_load);
}

/// Adds a load or a store, where `region` says which memory a thread's address is in.
fn transfer(
    generator: &mut Generator,
    region: impl Fn(&Block, usize) -> Defined<Region> + 'static,
    shape: Shape,
    guard: Option<Condition>,
    place: Place,
    is_load: bool,
) {
    let size = shape.element_size();
    if is_load {
        return load(generator, shape, guard, place, move |block, thread, offset| {
            block.load(region(block, thread)?, thread * SLOT + offset, size)
        });
    }
    let sources: Vec<_> = (0..shape.lanes).map(|_| generator.register(shape.class)).collect();
    let Place { setup, space, operand, offset } = place;
    let (suffix, data) = shape.text(&sources);
    generator.action(
        guard,
        format!("{setup}st{space}{suffix} {operand}, {data};"),
        move |block, thread| {
            let start = offset.in_slot(block, thread)?;
            for (lane, &source) in sources.iter().enumerate() {
                block.store(
                    region(block, thread)?,
                    start + lane * size,
                    size,
                    block.read(source, thread)?,
                );
            }
            Ok(())
        },
    );
}

/// Fills the slots in shared and local memory, which start as garbage.
pub fn initialize_memory(generator: &mut Generator) {
    for (family, region) in [(Family::Shared, Region::Shared), (Family::Local, Region::Local)] {
        if !generator.uses(family) && !generator.uses(Family::Pointers) {
            continue;
        }
        for offset in (0..SLOT).step_by(16) {
            let (name, words) = (region.name(), generator.values::<4>(Class::B32));
            let text = format!("st.{name}.v4.b32 [%{name}+{offset}], {};", braced(&words));
            generator.action(None, text, move |block, thread| {
                for (lane, word) in words.into_iter().enumerate() {
                    block.store(
                        region,
                        thread * SLOT + offset + 4 * lane,
                        4,
                        block.read(word, thread)?,
                    );
                }
                Ok(())
            });
        }
    }
}

const EXCHANGE: Binary = ("exch", |_, new| new);

/// The end of the mnemonic of an atomic or reducing `operation`, and its meaning.
pub fn update(operation: Binary, ty: Integer) -> (String, impl Fn([u64; 2]) -> u64) {
    let name = match operation.0 {
        "min" | "max" => format!("{}.{ty}", operation.0),
        "add" => format!("add.u{}", ty.bits),
        name => format!("{name}.{}", ty.class()),
    };
    (name, binary(operation, ty).1)
}

pub fn atomic(generator: &mut Generator) {
    if generator.one_in(2) {
        return reduction(generator);
    }
    let region = if generator.uses(Family::Shared) && generator.one_in(2) {
        Region::Shared
    } else {
        Region::Global
    };
    let ty = Integer::among(generator, &[32, 32, 64]);
    let (class, size) = (ty.class(), ty.bits as usize / 8);
    let Place { setup, space, operand, offset } = place_in_slot(generator, region, size);
    let ([value, expected], guard) = (generator.values(class), generator.guard());
    let target = generator.destination(class);
    let compares = generator.one_in(8);
    let (name, meaning) = update(generator.pick(&[ADD, ADD, MIN, MAX, AND, OR, XOR, EXCHANGE]), ty);
    let text = match compares {
        true => format!("{setup}atom{space}.cas.{class} {target}, {operand}, {expected}, {value};"),
        false => format!("{setup}atom{space}.{name} {target}, {operand}, {value};"),
    };
    generator.action(guard, text, move |block, thread| {
        let address = offset.in_slot(block, thread)?;
        let (old, value) = (block.load(region, address, size)?, block.read(value, thread)?);
        let new = match compares {
            true if old == block.read(expected, thread)? => value,
            true => old,
            false => meaning([old, value]),
        };
        block.store(region, address, size, new);
        block.write(target, thread, old);
        Ok(())
    });
}

/// An update of the common slot in global memory. Each operation has a word of its own.
fn reduction(generator: &mut Generator) {
    let operations = [(ADD, 32), (ADD, 64), (XOR, 32), (XOR, 64), (MIN, 32), (MAX, 32), (OR, 32)];
    let which = generator.random.usize(..operations.len());
    let (operation, bits) = operations[which];
    let ty = Integer { bits, is_signed: true };
    let (name, meaning) = update(operation, ty);
    let (address, size) = (THREADS * SLOT + 8 * which, bits as usize / 8);
    let (value, guard) = (generator.value(ty.class()), generator.guard());
    let start = match generator.one_in(2) {
        true => format!("red.global.{name}"),
        false => format!("atom.global.{name} {},", generator.temporary(ty.class())),
    };
    generator.action(
        guard,
        format!("{start} [%memory+{address}], {value};"),
        move |block, thread| {
            let new =
                meaning([block.load(Region::Global, address, size)?, block.read(value, thread)?]);
            block.store(Region::Global, address, size, new);
            Ok(())
        },
    );
}
