//! Allocating tensor memory, moving tiles of it, and committing the work that is done in it.

use warpsmith_isa::{
    Modifier::{self, *},
    Opcode,
    tensor_memory::{COLUMN_SHIFT, COLUMNS},
};

use super::{
    Action,
    bulk::Run,
    infallible,
    load_store::Location,
    matrix::{require_whole_warp, spread},
    mbarrier::{Change, signal_after},
    mma::described::Descriptor,
};
use crate::{
    Trap,
    flights::WARPGROUP_SIZE,
    lanes::{ALL_LANES, LANE_COUNT, first_lane, lanes_in},
    memory::{Space, with_rank},
    operands::{Operands, Word},
    sanitizer::Unit,
    tensor_memory::Cell,
    warp::Step,
};

/// `UTCATOMSWS`
pub fn allocate(it: &mut Operands) -> Action {
    let (is_pair, operand) = (it.has(_2CTA), it.integer());
    if it.has(AND) {
        return Box::new(move |step| {
            let kept = step.read_first(operand);
            step.tensor_memory(step.block.rank)?.allocated &= kept;
            Ok(())
        });
    }
    it.ignore(&[FIND_AND_SET, ALIGN]);
    let (result, flag) = (it.result(1), it.flag());
    Box::new(move |step| {
        let count = step.read_first(operand);
        if !count.is_power_of_two() || count > COLUMNS >> COLUMN_SHIFT {
            return Err(Trap::fault(format!("{count} units of columns cannot be allocated")));
        }
        let first = step.tensor_memory(step.block.rank)?.find_free(count);
        for (rank, first) in step.cta_group(is_pair).filter_map(|rank| Some((rank, first?))) {
            step.tensor_memory(rank)?;
            step.cluster.tensor_memories[rank as usize].allocate(
                first,
                count,
                &mut step.device.noise,
            );
        }
        step.write(result, &[first.unwrap_or(0); LANE_COUNT]);
        step.set(flag, if first.is_some() { ALL_LANES } else { 0 });
        Ok(())
    })
}

/// `UVIRTCOUNT`. No other block waits for the columns.
pub fn relinquish(it: &mut Operands) -> Action {
    it.ignore(&[DEALLOC, SMPOOL]);
    it.immediate();
    infallible(|_| ())
}

fn cell(step: &Step, location: &Location) -> Result<Cell, Trap> {
    Ok(Cell::at(location.addresses(step)?[first_lane(step.lanes)] as u32))
}

/// The lane and the column of a tile that a thread has in one of its registers.
fn place_in_tile(shape: Option<Modifier>, thread: usize, index: usize) -> Option<(usize, usize)> {
    let (quad, member) = (thread / 4, thread % 4);
    match shape {
        Some(_16dp64bit) => Some((quad + member % 2 * 8, 2 * index + member / 2)),
        Some(_16dp128bit) => Some((quad + index % 2 * 8, index / 2 * 4 + member)),
        Some(_16dp256bit) => {
            Some((quad + index / 2 % 2 * 8, index / 4 * 8 + 2 * member + index % 2))
        }
        Some(half) => {
            ((thread < 16) == (half == _16dp32bit_t0_t15)).then_some((thread % 16, index))
        }
        None => Some((thread, index)),
    }
}

/// `LDTM` and `STTM`. A warp reaches its own quarter of the lanes, whichever the address names.
pub fn transfer(it: &mut Operands) -> Action {
    let shapes = [_16dp64bit, _16dp128bit, _16dp256bit, _16dp32bit_t0_t15, _16dp32bit_t16_t31];
    let shape = it.choose(shapes.map(|shape| (shape, shape)));
    let doublings = it.choose([x2, x4, x8, x16, x32, x64, x128].into_iter().zip(1..)).unwrap_or(0);
    let count = match shape {
        Some(_16dp128bit) => 2,
        Some(_16dp256bit) => 4,
        _ => 1,
    } << doublings;
    // Each half of a register then has a column to itself.
    let parts = 1 + usize::from(it.has(PACK16BIT) || it.has(EXPAND16BIT));
    let mask = u32::MAX >> (32 - 32 / parts);
    let (is_load, location) = (it.opcode == Opcode::LDTM, Location::in_space(it, Space::Shared));
    let (data, result) = (it.words(count), it.result(count));
    Box::new(move |step| {
        require_whole_warp(step)?;
        let mut corner = cell(step, &location)?;
        corner.lane %= LANE_COUNT as u32;
        let corner = corner.plus(step.warp.index % WARPGROUP_SIZE * LANE_COUNT, 0);
        for index in 0..count {
            let (mut words, mut threads) = (step.read_word(data.offset(index)), 0);
            let memory = step.tensor_memory(step.block.rank)?;
            for (thread, register) in words.iter_mut().enumerate() {
                let Some((lane, column)) = place_in_tile(shape, thread, index.into()) else {
                    continue;
                };
                threads |= 1 << thread;
                for part in 0..parts {
                    let word = memory.word(corner.plus(lane, parts * column + part))?;
                    match is_load {
                        true => *register |= (*word & mask) << (16 * part),
                        false => *word = *register >> (16 * part) & mask,
                    }
                }
            }
            step.lanes = threads;
            step.write(result.offset(index), &words);
            step.lanes = ALL_LANES;
        }
        Ok(())
    })
}

/// Queues work for the tensor cores of this block.
pub fn start(
    step: &mut Step,
    work: impl FnOnce(&mut Step) -> Result<(), Trap> + 'static,
) -> Result<(), Trap> {
    let issue = step.issue_to(Unit::TensorCores, step.lanes);
    let job = move |step: &mut Step| step.on_behalf_of(&issue, work);
    step.tensor_memory(step.block.rank)?.start(Box::new(job));
    Ok(())
}

/// `UTCCP`
pub fn copy(it: &mut Operands) -> Action {
    it.ignore(&[T, S]);
    // The chunks of a row, and which 32 rows each quarter of the lanes gets.
    let shapes = [
        (_128dp128bit, (1, [0, 1, 2, 3])),
        (_2x64dp128bit_lw02_lw13, (1, [0, 1, 0, 1])),
        (_2x64dp128bit_lw01_lw23, (1, [0, 0, 1, 1])),
        (_4x32dp128bit, (1, [0; 4])),
    ];
    let (chunks, bands) = it.choose(shapes).unwrap_or((2, [0, 1, 2, 3]));
    let (is_pair, packed) = (it.has(_2CTA), it.choose([(U4x16P64, 4), (U6x16P32, 6)]));
    let (location, descriptor) = (Location::in_space(it, Space::Shared), it.wide_integer());
    Box::new(move |step| {
        let (corner, ranks) = (cell(step, &location)?, step.cta_group(is_pair));
        let source =
            Descriptor::of_tensor_cores(step.read_pair(descriptor)[first_lane(step.lanes)])?;
        start(step, move |step| {
            for (rank, lane) in
                ranks.flat_map(|rank| (0..bands.len() * LANE_COUNT).map(move |it| (rank, it)))
            {
                let row = bands[lane / LANE_COUNT] * LANE_COUNT + lane % LANE_COUNT;
                for chunk in 0..chunks {
                    let (_, bytes) = source.in_block(rank).load(step, row, chunk, false)?;
                    let bytes = packed.map_or(bytes, |bits| spread(bytes, bits) << (6 - bits));
                    for word in 0..4 {
                        *step.tensor_memory(rank)?.word(corner.plus(lane, 4 * chunk + word))? =
                            (bytes >> (32 * word)) as u32;
                    }
                }
            }
            Ok(())
        })
    })
}

/// `UTCBAR`
pub fn commit(it: &mut Operands) -> Action {
    it.ignore(&[_2CTA]);
    let barrier = Run::of(it);
    let mask: Option<Word> = it.has(MULTICAST).then(|| it.words(1));
    Box::new(move |step| {
        let (barrier, own) = (barrier.words(step)[0], step.block.rank);
        let barriers = match mask.map(|mask| step.read_first(mask.into()) & 0xffff) {
            Some(ranks) => lanes_in(ranks).map(|rank| with_rank(barrier, rank as u32)).collect(),
            None => vec![barrier],
        };
        let count = step.tensor_memory(own)?.started();
        for barrier in barriers {
            let issue = step.issue_to(Unit::TensorCores, step.lanes);
            let work = move |step: &mut Step| step.finish_tensor_operations(own, count);
            signal_after(step, issue, barrier, Change::ARRIVAL, work);
        }
        Ok(())
    })
}
