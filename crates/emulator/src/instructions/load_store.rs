//! Loads, stores and copies. Every access takes effect at once, so ordering needs no model.

use warpsmith_isa::{
    Adjust,
    Modifier::{self, *},
    Opcode, Operand, Register,
};

use super::{Action, Integer, infallible};
use crate::{
    Trap,
    device::GLOBAL_DESCRIPTOR,
    lanes::{LANE_COUNT, Lanes, first_lane, has_lane, lanes_in, lanes_where},
    memory::{Access, Space, from_bytes},
    operands::{Condition, Operands, Pair, Source, Word},
    warp::{PendingCopy, Step},
};

/// What only caches and the order among threads care for.
#[rustfmt::skip]
pub const HINTS: &[Modifier] = &[
    E, EF, EL, LU, EU, NA, LTC64B, LTC128B, LTC256B, CONSTANT, STRONG, MMIO, PRIVATE, CTA, SM, GPU,
    SYS, VC, BYPASS, U, POLICY, ENL2, EFL2, ELL2,
];

/// An address operand.
#[derive(Clone, Copy)]
pub struct Location {
    pub space: Space,
    descriptor: Option<Pair>,
    base: Pair,
    scale: u64,
    uniform: Pair,
    offset: i32,
}

impl Location {
    /// Takes the next address, in the space that the opcode names.
    pub fn of(it: &mut Operands) -> Self {
        use Opcode::*;
        let space = match it.opcode {
            LDG | STG | ATOMG | REDG | LDGMC | LDGSTS | USTGR | UREDGR => Space::Global,
            LDS | STS | ATOMS | LDSM | STSM | UMEMSETS => Space::Shared,
            LDL | STL => Space::Local,
            _ => Space::Generic,
        };
        Self::in_space(it, space)
    }

    pub fn in_space(it: &mut Operands, space: Space) -> Self {
        it.ignore(HINTS);
        let address =
            it.take(|source| if let Operand::Address(it) = source { Some(it) } else { None });
        let mut part = |register: Option<Register>| {
            let register = register.unwrap_or(Register::RZ);
            let low = it.run(register, register.count);
            let high = if register.count > 1 { low.offset(1) } else { Word::Fixed(0) };
            Pair { high: high.into(), ..Source::from(low).into() }
        };
        Self {
            space,
            descriptor: address.and_then(|it| it.descriptor).map(|register| part(Some(register))),
            base: part(address.map(|it| it.base)),
            scale: match [Adjust::TIMES_4, Adjust::TIMES_8]
                .map(|scale| address.is_some_and(|it| it.base.adjust.contains(scale)))
            {
                [false, false] => 1,
                [true, false] => 4,
                [false, true] => 8,
                [true, true] => 16,
            },
            uniform: part(address.and_then(|it| it.uniform)),
            offset: address.map_or(0, |it| it.offset),
        }
    }

    pub fn addresses(&self, step: &Step) -> Result<Lanes<u64>, Trap> {
        let uniform = |pair: Pair| {
            u64::from(step.read_first(pair.high)) << 32 | u64::from(step.read_first(pair.low))
        };
        // Cache policies differ from the plain descriptor only in the bits that are ignored here.
        const POLICY_BITS: u64 = 0x0fff_ffff_ffff_0000;
        if let Some(descriptor) = self.descriptor.map(uniform)
            && (descriptor ^ GLOBAL_DESCRIPTOR) & !POLICY_BITS != 0
        {
            return Err(Trap::fault(format!("{descriptor:#x} is not a memory descriptor")));
        }
        let common = uniform(self.uniform).wrapping_add_signed(self.offset.into());
        let (low, high) = (step.read(self.base.low), step.read(self.base.high));
        let base = |lane: usize| u64::from(high[lane]) << 32 | u64::from(low[lane]);
        Ok(step.each(|lane| (base(lane) * self.scale).wrapping_add(common)))
    }
}

/// How much an instruction moves for each lane.
#[derive(Clone, Copy)]
pub struct Width {
    pub bytes: usize,
    is_signed: bool,
}

impl Width {
    pub fn of(it: &mut Operands) -> Self {
        let named = Integer::named(it).unwrap_or(Integer::U32);
        let bits = it.choose([(_32, 32), (_64, 64), (_128, 128)]).unwrap_or(named.bits);
        Self { bytes: bits as usize / 8, is_signed: named.is_signed }
    }

    pub fn words(self) -> u8 {
        self.bytes.div_ceil(4) as u8
    }

    #[inline(always)]
    pub fn extend(self, value: u128) -> u128 {
        let unused = 128 - 8 * self.bytes;
        if self.is_signed { ((value << unused) as i128 >> unused) as u128 } else { value }
    }
}

/// The values of a run of up to four registers.
pub fn read_run(step: &Step, first: Word, words: u8) -> Lanes<u128> {
    let mut values = [0; LANE_COUNT];
    for word in 0..words {
        for (value, part) in values.iter_mut().zip(step.read_word(first.offset(word))) {
            *value |= u128::from(part) << (32 * word);
        }
    }
    values
}

/// `LD`, `LDG`, `LDS` and `LDL`
pub fn load(it: &mut Operands) -> Action {
    let (location, width) = (Location::of(it), Width::of(it));
    // Where this predicate is false, the result is zero and memory is not touched.
    let (condition, result) = (it.condition(Condition::TRUE), it.result(width.words()));
    Box::new(move |step| {
        let (addresses, mut values) = (location.addresses(step)?, [0; LANE_COUNT]);
        for lane in lanes_in(step.lanes & step.test(condition)) {
            values[lane] =
                width.extend(step.load(location.space, lane, addresses[lane], width.bytes)?);
        }
        step.write_words(result, width.words(), &values);
        Ok(())
    })
}

/// `ST`, `STG`, `STS` and `STL`
pub fn store(it: &mut Operands) -> Action {
    let (location, width) = (Location::of(it), Width::of(it));
    let data = it.words(width.words());
    Box::new(move |step| {
        let (addresses, values) = (location.addresses(step)?, read_run(step, data, width.words()));
        lanes_in(step.lanes).try_for_each(|lane| {
            step.store(location.space, lane, addresses[lane], width.bytes, values[lane])
        })
    })
}

/// `LDG.256` and `STG.256`. The words that a mask picks of each half are in a run of registers.
pub fn move_sector(it: &mut Operands) -> Action {
    const BYTES: u64 = 32;
    it.ignore(&[_256]);
    let (is_load, location) = (it.opcode == Opcode::LDG, Location::of(it));
    let mask = it.take(|source| if let Operand::Immediate(it) = source { Some(it) } else { None });
    let mask = mask.unwrap_or(0xff);
    let counts = [mask & 0xf, mask >> 4].map(|half| half.count_ones() as u8);
    let data = counts.map(|count| it.words(count.max(1)));
    let [high, low] = [counts[1], counts[0]].map(|count| it.result(count));
    let runs = (0..2).flat_map(|half| (0..counts[half]).map(move |index| (half, index)));
    let registers = runs.map(|(half, at)| (data[half].offset(at), [low, high][half].offset(at)));
    let words = Vec::from_iter(lanes_in(mask).zip(registers));
    let condition = it.condition(Condition::TRUE);
    Box::new(move |step| {
        let (addresses, lanes) = (location.addresses(step)?, step.lanes & step.test(condition));
        if let Some(lane) = lanes_in(lanes).find(|&lane| addresses[lane] % BYTES != 0) {
            return Err(Trap::in_lane(lane, format!("misaligned access of {BYTES} bytes")));
        }
        for &(index, (source, result)) in &words {
            let mut values = step.read_word(source);
            for lane in lanes_in(lanes) {
                let address = addresses[lane] + 4 * index as u64;
                match is_load {
                    true => values[lane] = step.load(location.space, lane, address, 4)? as u32,
                    false => step.store(location.space, lane, address, 4, values[lane].into())?,
                }
            }
            step.write(result, &values);
        }
        Ok(())
    })
}

/// `UMEMSETS`
pub fn clear(it: &mut Operands) -> Action {
    let (location, size, count) = (Location::of(it), Width::of(it).bytes, it.integer());
    Box::new(move |step| {
        let lane = first_lane(step.lanes);
        let (start, count) = (location.addresses(step)?[lane], u64::from(step.read_first(count)));
        (0..count).try_for_each(|index| {
            step.store(location.space, lane, start + index * size as u64, size, 0)
        })
    })
}

/// `LDC`, `ULDC` and `LDCU`
pub fn load_constant(it: &mut Operands) -> Action {
    let constant =
        it.take(|source| if let Operand::Constant(it) = source { Some(it) } else { None });
    let Some(constant) = constant else { return it.refuse("this form of the instruction") };
    let (index, width) = (it.run(constant.index.unwrap_or(Register::RZ), 1), Width::of(it));
    let result = it.result(width.words());
    Box::new(move |step| {
        let indices = step.read_word(index);
        let fetch = |lane: usize| {
            let offset = i64::from((indices[lane] as i32).wrapping_add(constant.offset));
            let bytes = step.device.constant(constant.bank, offset, width.bytes);
            Ok(width.extend(from_bytes(bytes.map_err(|message| Trap::in_lane(lane, message))?)))
        };
        let mut values = [fetch(first_lane(step.lanes))?; LANE_COUNT];
        if matches!(index, Word::General(_)) {
            for lane in lanes_in(step.lanes) {
                values[lane] = fetch(lane)?;
            }
        }
        step.write_words(result, width.words(), &values);
        Ok(())
    })
}

/// `QSPC`: whether a generic address lies in a space.
pub fn query_space(it: &mut Operands) -> Action {
    let spaces = [(G, Space::Global), (L, Space::Local), (D, Space::Shared)];
    let is_own_block = it.has(S);
    let (space, location, flag) =
        (it.choose(spaces).unwrap_or(Space::Shared), Location::of(it), it.flag());
    Box::new(move |step| {
        let addresses = location.addresses(step)?;
        let is_inside = |lane: usize| {
            Space::Generic.resolve(addresses[lane]).0 == space
                && !(is_own_block && step.is_remote(addresses[lane]))
        };
        step.set(flag, lanes_where(step.lanes, is_inside));
        Ok(())
    })
}

/// `LDGSTS`. It copies zeros where its predicate is false. With `.ZFILL`, the low bits of the
/// source address count the zeros that end the copy.
pub fn start_copy(it: &mut Operands) -> Action {
    let (to, from) = (Location::in_space(it, Space::Shared), Location::of(it));
    let (size, pads, condition) =
        (Width::of(it).bytes, it.has(ZFILL), it.condition(Condition::TRUE));
    Box::new(move |step| {
        let (targets, sources) = (to.addresses(step)?, from.addresses(step)?);
        let mut values = [0; LANE_COUNT];
        for lane in lanes_in(step.lanes) {
            let value = &mut values[lane];
            let zeros = if pads { sources[lane] % size as u64 } else { 0 };
            if has_lane(step.test(condition), lane) && zeros == 0 {
                *value = step.load(from.space, lane, sources[lane], size)?;
            } else if has_lane(step.test(condition), lane) {
                for byte in 0..size as u64 - zeros {
                    *value |=
                        step.load(from.space, lane, sources[lane] - zeros + byte, 1)? << (8 * byte);
                }
            }
            step.memory(to.space, lane, targets[lane], size, Access::Write)?;
        }
        let (issue, lanes) = (step.issue_per_lane(), step.lanes);
        step.warp.copies.writes.push(PendingCopy {
            issue,
            lanes,
            size,
            addresses: targets,
            values,
        });
        Ok(())
    })
}

/// `LDGDEPBAR`: closes a group of copies, which its scoreboard then counts.
pub fn commit_copies(it: &mut Operands) -> Action {
    let scoreboards = it.control.write_scoreboard.map_or(0, |scoreboard| 1 << scoreboard.0);
    infallible(move |step| {
        let copies = &mut step.warp.copies;
        copies.group_ends.push(copies.writes.len());
        copies.scoreboards = scoreboards;
    })
}

/// `DEPBAR`: waits until one scoreboard is down to a count, and others to zero.
pub fn wait_for_copies(it: &mut Operands) -> Action {
    let limit = it.has(LE).then(|| (it.immediate(), it.immediate()));
    let drained = it.immediate();
    Box::new(move |step| {
        let pending = |counting: u8| match limit {
            _ if u32::from(counting) & drained != 0 => 0,
            Some((scoreboard, count)) if counting.unbounded_shr(scoreboard) & 1 != 0 => {
                count as usize
            }
            _ => usize::MAX,
        };
        step.finish_copies(pending(step.warp.copies.scoreboards))?;
        step.finish_bulk_groups(pending(step.warp.bulk_groups.scoreboards))
    })
}

/// Fences, and instructions that only manage caches.
pub fn order(it: &mut Operands) -> Action {
    it.ignore(&[
        SC, ALL, VIEW, ASYNC, G, S, D, C, I, U, PF, PF1, PF2, WB, IV, IVALL, IVALLP, WBALL, WBALLP,
        RML2, PML2, DML2, T, LDCU, DEEP,
    ]);
    Location::of(it);
    infallible(|_| ())
}
