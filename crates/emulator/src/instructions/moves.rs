//! Copies, selections, and reads of the machine's own state.

use warpsmith_isa::{Modifier::*, Opcode, Operand, SpecialRegister};

use super::{Action, infallible};
use crate::{
    Trap,
    device::CLUSTER_COPY,
    lanes::{ALL_LANES, LANE_COUNT, has_lane, lanes_in, lanes_where},
    memory::{LOCAL_WINDOW, SHARED_WINDOW_HIGH, STACK_TOP},
    operands::{Condition, Flag, Operands},
    rounding::Format,
    warp::{PREDICATE_COUNT, Step, thread_id},
};

/// `MOV`
pub fn copy(it: &mut Operands) -> Action {
    const WHOLE_QUAD: u32 = 0xf;
    it.ignore(&[SPILL]);
    let (source, result) = (it.words(1), it.result(1));
    if it.value_count() > 0 && it.immediate() != WHOLE_QUAD {
        return it.refuse("a move in some lanes of each quad");
    }
    infallible(move |step| step.write(result, &step.read_word(source)))
}

/// `SEL` and `FSEL`
pub fn select(it: &mut Operands) -> Action {
    let flushes = it.has(FTZ);
    let (yes, no) = (it.float(), it.float());
    let (condition, result) = (it.condition(Condition::TRUE), it.result(1));
    infallible(move |step| {
        let (yes, no, condition) = (step.read(yes), step.read(no), step.test(condition));
        step.write_each(result, |lane| {
            let word = if has_lane(condition, lane) { yes[lane] } else { no[lane] };
            if flushes { Format::F32.flush(word.into()) as u32 } else { word }
        });
    })
}

/// `MOV.64` and `SEL.64`
pub fn select_pair(it: &mut Operands) -> Action {
    it.ignore(&[_64]);
    let (yes, no) = (it.long_literal(), it.long_literal());
    let (condition, result) = (it.condition(Condition::TRUE), it.result(2));
    infallible(move |step| {
        let (yes, no, condition) = (step.read_pair(yes), step.read_pair(no), step.test(condition));
        let pick = |lane| if has_lane(condition, lane) { yes[lane] } else { no[lane] };
        step.write_pair(result, &step.each(pick));
    })
}

/// The places of the predicates of the instruction's own file, with their bit numbers.
fn predicates(it: &Operands) -> impl Iterator<Item = (u8, u32)> + Clone + use<> {
    let is_uniform = matches!(it.opcode, Opcode::UP2UR | Opcode::UR2UP);
    (u8::from(is_uniform) * PREDICATE_COUNT as u8..).zip(0..PREDICATE_COUNT as u32 - 1)
}

/// `P2R`: puts the predicates that a mask names into one byte of a word.
pub fn pack_predicates(it: &mut Operands) -> Action {
    let shift = it.choose([(B1, 8), (B2, 16), (B3, 24)]).unwrap_or(0);
    let (predicates, base, mask, result) =
        (predicates(it), it.integer(), it.integer(), it.result(1));
    infallible(move |step| {
        let (base, mask, values) = (step.read(base), step.read(mask), step.warp.predicates);
        step.write_each(result, |lane| {
            let bits = predicates
                .clone()
                .map(|(index, bit)| u32::from(has_lane(values[usize::from(index)], lane)) << bit);
            let mask = (mask[lane] & 0xff) << shift;
            base[lane] & !mask | bits.sum::<u32>() << shift & mask
        });
    })
}

/// `R2P`: sets the predicates that a mask names from one byte of a word.
pub fn unpack_predicates(it: &mut Operands) -> Action {
    let (predicates, source, mask) = (predicates(it), it.integer(), it.integer());
    infallible(move |step| {
        let (source, mask) = (step.read(source), step.read(mask));
        for (index, bit) in predicates.clone() {
            let named = lanes_where(step.lanes, |lane| mask[lane] >> bit & 1 != 0);
            let values = lanes_where(named, |lane| source[lane] >> bit & 1 != 0);
            step.set(Flag(Some(index)), values | step.warp.predicates[usize::from(index)] & !named);
        }
    })
}

/// `RPCMOV`
pub fn move_spare(it: &mut Operands) -> Action {
    it.ignore(&[_32, Rpc, LO]);
    let (word, source) = (usize::from(it.has(HI)), (it.value_count() > 0).then(|| it.words(1)));
    let result = it.result(1);
    infallible(move |step| {
        let old = step.warp.spare[word];
        let new = source.map_or(old, |source| step.read_word(source));
        lanes_in(step.lanes).for_each(|lane| step.warp.spare[word][lane] = new[lane]);
        step.write(result, &old);
    })
}

/// `LEPC`. Code addresses count from the start of the kernel.
pub fn code_address(it: &mut Operands) -> Action {
    let (target, result) = (it.target().unwrap_or(it.address), it.result(2));
    infallible(move |step| step.write_pair(result, &[target.into(); LANE_COUNT]))
}

/// `S2R`, `S2UR`, `CS2R` and `CS2UR`
pub fn read_special(it: &mut Operands) -> Action {
    let special =
        it.take(|source| if let Operand::Special(name) = source { Some(name) } else { None });
    let special = special.unwrap_or(SpecialRegister::Z);
    let words =
        if matches!(it.opcode, Opcode::CS2R | Opcode::CS2UR) && !it.has(_32) { 2 } else { 1 };
    let result = it.result(words);
    Box::new(move |step| {
        step.device.clock += 1;
        special_value(step, special, 0).ok_or_else(|| Trap::Unmodelled(special.to_string()))?;
        let values = step.each(|lane| special_value(step, special, lane).unwrap_or(0).into());
        step.write_words(result, words, &values);
        Ok(())
    })
}

fn special_value(step: &Step, special: SpecialRegister, lane: usize) -> Option<u64> {
    use SpecialRegister::*;
    // Coarse enough that a kernel which waits for a clock does not wait long.
    const TICKS_PER_READ: u64 = 100;
    let (device, block) = (&step.device, step.block.id);
    let thread = || thread_id(step.warp.index, lane, device.step.block);
    let word = match special {
        Z => 0,
        CgaCtaId => step.block.rank,
        CgaSize if device.target.bank0.cluster_copies.is_some() => CLUSTER_COPY,
        LANEID => lane as u32,
        TID_X => thread()[0],
        TID_Y => thread()[1],
        TID_Z => thread()[2],
        CTAID_X => block[0],
        CTAID_Y => block[1],
        CTAID_Z => block[2],
        VIRTID => {
            let (_, place) = device.residence(block);
            (place >> 4) << 29 | (place & 0xf) << 16 | (step.warp.index << 8 | lane) as u32
        }
        VIRTCFG => device.target.multiprocessor.warps << 8,
        VIRTUALSMID => device.residence(block).0,
        EQMASK => 1 << lane,
        LTMASK => !(ALL_LANES << lane),
        LEMASK => !(ALL_LANES << lane << 1),
        GTMASK => ALL_LANES << lane << 1,
        GEMASK => ALL_LANES << lane,
        SWINLO => 0,
        SWINHI => SHARED_WINDOW_HIGH,
        SMEMSZ => device.allocated_shared_size(),
        LWINLO => LOCAL_WINDOW as u32,
        LWINHI => (LOCAL_WINDOW >> 32) as u32,
        LMEMHIOFF => STACK_TOP - device.stack_size() as u32,
        CLOCKLO | GLOBALTIMERLO => return Some(device.clock * TICKS_PER_READ),
        CLOCKHI | GLOBALTIMERHI => return Some((device.clock * TICKS_PER_READ) >> 32),
        _ => return None,
    };
    Some(word.into())
}
