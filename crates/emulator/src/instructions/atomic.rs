//! Atomic updates of memory. The lanes of a warp take their turns from the lowest.

use warpsmith_isa::{
    Modifier::{self, *},
    Opcode,
};
use warpsmith_runner::ElementType;

use super::{
    Action, Integer,
    float::Mode,
    load_store::{Location, read_run},
};
use crate::{
    Trap,
    lanes::{LANE_COUNT, lanes_in, lanes_where},
    memory::Space,
    operands::{Operands, Word},
    rounding::Format,
};

/// What the updated bytes hold.
#[derive(Clone, Copy)]
pub enum Contents {
    Integer(Integer),
    Bits128,
    Floats(Mode, u32),
}

impl Contents {
    pub fn of(it: &mut Operands) -> Self {
        let vectors = [
            (F16, (Format::F16, 1)),
            (BF16, (Format::BF16, 1)),
            (F16x2, (Format::F16, 2)),
            (F16x4, (Format::F16, 4)),
            (F16x8, (Format::F16, 8)),
            (BF16x2, (Format::BF16, 2)),
            (BF16x4, (Format::BF16, 4)),
            (BF16x8, (Format::BF16, 8)),
            (E4M3x4, (Format::E4M3, 4)),
            (E4M3x8, (Format::E4M3, 8)),
            (E4M3x16, (Format::E4M3, 16)),
            (E5M2x4, (Format::E5M2, 4)),
            (E5M2x8, (Format::E5M2, 8)),
            (E5M2x16, (Format::E5M2, 16)),
            (F32, (Format::F32, 1)),
            (F32x2, (Format::F32, 2)),
            (F32x4, (Format::F32, 4)),
            (F64, (Format::F64, 1)),
        ];
        if let Some((format, count)) = it.choose(vectors) {
            return Self::Floats(Mode::of(it, format), count);
        } else if it.has(_128) {
            return Self::Bits128;
        }
        let plain = it.choose([(_32, Integer::U32), (_64, Integer::unsigned(64))]);
        Self::Integer(plain.or(Integer::named(it)).unwrap_or(Integer::U32))
    }

    pub fn of_element(element: ElementType, flushes: bool) -> Self {
        use ElementType as E;
        let format = match element {
            E::F16 => Format::F16,
            E::Bf16 => Format::BF16,
            E::F32 => Format::F32,
            E::F64 => Format::F64,
            _ => {
                let is_signed = matches!(element, E::S8 | E::S16 | E::S32 | E::S64);
                return Self::Integer(Integer { bits: 8 * element.size() as u32, is_signed });
            }
        };
        let mut mode = Mode::plain(format);
        mode.flushes = flushes;
        Self::Floats(mode, 1)
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Integer(integer) => integer.bits as usize / 8,
            Self::Bits128 => 16,
            Self::Floats(mode, count) => (mode.format.bits() * count) as usize / 8,
        }
    }

    /// What replaces `old`. Only a compare-and-swap has a second operand.
    pub fn apply(self, operation: Modifier, old: u128, operand: u128, second: u128) -> u128 {
        match (self, operation) {
            (_, EXCH) => operand,
            (_, CAS | CAST) => {
                if old == operand {
                    second
                } else {
                    old
                }
            }
            (_, AND) => old & operand,
            (_, OR) => old | operand,
            (_, XOR) => old ^ operand,
            (Self::Floats(mode, count), _) => {
                let shifts = (0..count).map(|index| index * mode.format.bits());
                let element = |shift: u32| {
                    let [a, b] = [old, operand].map(|bits| mode.decode((bits >> shift) as u64));
                    u128::from(combine_floats(mode, operation, a, b)) << shift
                };
                shifts.map(element).sum()
            }
            (Self::Integer(integer), MIN | MAX) => {
                let is_less = integer.value(old as u64) < integer.value(operand as u64);
                if is_less == (operation == MIN) { old } else { operand }
            }
            (_, INC) => {
                if old >= operand {
                    0
                } else {
                    old + 1
                }
            }
            (_, DEC) => {
                if old == 0 || old > operand {
                    operand
                } else {
                    old - 1
                }
            }
            _ => old.wrapping_add(operand),
        }
    }
}

fn combine_floats(mode: Mode, operation: Modifier, a: f64, b: f64) -> u64 {
    match operation {
        MIN | MAX if a.is_nan() || b.is_nan() => mode.encode(a.min(b)),
        MIN | MAX => mode.encode(if a.total_cmp(&b).is_le() == (operation == MIN) { a } else { b }),
        _ if mode.format == Format::F64 => (a + b).to_bits(),
        _ => mode.multiply_add(a, 1.0, b),
    }
}

/// The operation that an instruction names.
pub fn reduction(it: &mut Operands) -> Modifier {
    let operations = [ADD, MIN, MAX, INC, DEC, AND, OR, XOR, EXCH, CAS, CAST];
    it.choose(operations.map(|name| (name, name))).unwrap_or(ADD)
}

/// `LDGMC`. There is one device, so a multicast address stands for one value and nothing is combined.
pub fn load_reduced(it: &mut Operands) -> Action {
    it.ignore(&[ADD, F32ADD, MIN, MAX, AND, OR, XOR]);
    let (location, size) = (Location::of(it), Contents::of(it).bytes());
    let words = size.div_ceil(4) as u8;
    let result = it.result(words);
    Box::new(move |step| {
        let (addresses, mut values) = (location.addresses(step)?, [0; LANE_COUNT]);
        for lane in lanes_in(step.lanes) {
            values[lane] = step.load(location.space, lane, addresses[lane], size)?;
        }
        step.write_words(result, words, &values);
        Ok(())
    })
}

/// `ATOM`, `ATOMG`, `ATOMS` and `REDG`. `.CAST` gives 1 for success in place of the old value.
///
/// A generic atomic that its space cannot do natively does nothing and clears its predicate, and
/// the code must then fall back on a loop.
pub fn update(it: &mut Operands) -> Action {
    it.ignore(&[SPIN]);
    let counts_lanes = it.has(POPC) && it.has(INC);
    let operation = reduction(it);
    let (location, contents) = (Location::of(it), Contents::of(it));
    let (size, words) = (contents.bytes(), contents.bytes().div_ceil(4) as u8);
    let operand = if counts_lanes { Word::Fixed(1) } else { it.words(words) };
    let second = it.words(words);
    let (result, flag) = (it.result(words), it.flag());
    let is_native_in_shared = matches!(operation, EXCH | CAS | CAST)
        || matches!(contents, Contents::Integer(Integer { bits: 32, .. }));
    let is_generic = it.opcode == Opcode::ATOM;
    let (is_uniform, flags_success) = (it.opcode == Opcode::UREDGR, it.opcode == Opcode::ATOMS);
    Box::new(move |step| {
        if is_uniform {
            step.lanes &= step.lanes.wrapping_neg();
        }
        let addresses = location.addresses(step)?;
        let (operands, seconds) = (read_run(step, operand, words), read_run(step, second, words));
        let done =
            lanes_where(step.lanes, |lane| match location.space.resolve(addresses[lane]).0 {
                Space::Local => false,
                Space::Shared => is_native_in_shared || !is_generic,
                _ => true,
            });
        if let Some(lane) = lanes_in(step.lanes & !done).next().filter(|_| flag.0.is_none()) {
            return Err(Trap::in_lane(lane, "an atomic that its address space cannot do"));
        }
        let mut results = [0; LANE_COUNT];
        for lane in lanes_in(done) {
            let old = step.load(location.space, lane, addresses[lane], size)?;
            let new = contents.apply(operation, old, operands[lane], seconds[lane]);
            step.store(location.space, lane, addresses[lane], size, new)?;
            results[lane] = if operation == CAST { (old == operands[lane]).into() } else { old };
        }
        step.write_words(result, words, &results);
        step.set(
            flag,
            if flags_success { lanes_where(done, |lane| results[lane] != 0) } else { done },
        );
        Ok(())
    })
}
