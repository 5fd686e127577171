//! Moves of small matrices, whose rows of sixteen bytes a warp holds in four lanes each.

use warpsmith_isa::{
    Modifier::{self, *},
    Opcode,
};

use super::{Action, load_store::Location};
use crate::{
    Trap,
    lanes::{ALL_LANES, LANE_COUNT, Lanes, per_lane},
    operands::Operands,
    warp::Step,
};

const ROWS: usize = 8;
const ROW_BYTES: usize = 16;
const LANES_PER_ROW: usize = LANE_COUNT / ROWS;

fn transposed(matrix: Lanes) -> Lanes {
    let element = |row: usize, column: usize| {
        matrix[row * LANES_PER_ROW + column / 2] >> (column % 2 * 16) & 0xffff
    };
    per_lane(ALL_LANES, |lane| {
        let (row, column) = (lane / LANES_PER_ROW, lane % LANES_PER_ROW * 2);
        element(column + 1, row) << 16 | element(column, row)
    })
}

pub fn require_whole_warp(step: &Step) -> Result<(), Trap> {
    match step.lanes {
        ALL_LANES => Ok(()),
        lanes => Err(Trap::fault(format!("a matrix instruction in the lanes {lanes:#010x} only"))),
    }
}

/// Gives a byte to each of the sixteen elements of `bits` bits at the start of a row.
pub fn spread(row: u128, bits: usize) -> u128 {
    (0..ROW_BYTES).map(|index| (row >> (index * bits) & ((1 << bits) - 1)) << (8 * index)).sum()
}

/// `LDSM` and `STSM` of bytes.
fn transfer_bytes(it: &mut Operands, shape: Modifier, count: u8) -> Action {
    it.ignore(&[_8]);
    let bits = it.choose([(U4x16P64TO8, 4), (U6x16P32TO8, 6)]).unwrap_or(8);
    let (words, location) = (count << u8::from(shape == MT1616), Location::of(it));
    let (data, result) = (it.words(words), it.result(words));
    // The row in memory and the place in it of a byte of a register.
    let place = move |word: usize, lane: usize, byte: usize| {
        let (quad, member) = (lane / LANES_PER_ROW, lane % LANES_PER_ROW);
        match shape {
            M816 => (word * ROWS + quad, 4 * member + byte),
            MT1616 => (word / 2 * 2 * ROWS + 4 * member + byte, quad + word % 2 * ROWS),
            _ => (word * ROWS + 2 * member + byte % 2, quad + byte / 2 * ROWS),
        }
    };
    Box::new(move |step| {
        require_whole_warp(step)?;
        let (addresses, mut rows) =
            (location.addresses(step)?, vec![[0; ROW_BYTES]; usize::from(words) * ROWS]);
        let is_load = shape != MT168;
        for (lane, row) in rows.iter_mut().enumerate().filter(|_| is_load) {
            *row = spread(step.load(location.space, lane, addresses[lane], ROW_BYTES)?, bits)
                .to_le_bytes();
        }
        for word in 0..words {
            let mut registers = step.read_word(data.offset(word)).map(u32::to_le_bytes);
            for (lane, byte) in (0..LANE_COUNT).flat_map(|lane| (0..4).map(move |it| (lane, it))) {
                let (row, index) = place(word.into(), lane, byte);
                std::mem::swap(&mut registers[lane][byte], &mut rows[row][index]);
            }
            step.write(result.offset(word), &registers.map(u32::from_le_bytes));
        }
        rows.into_iter().enumerate().filter(|_| !is_load).try_for_each(|(lane, row)| {
            step.store(location.space, lane, addresses[lane], ROW_BYTES, u128::from_le_bytes(row))
        })
    })
}

/// `LDSM` and `STSM`. Each of the first lanes gives the address of one row.
pub fn transfer(it: &mut Operands) -> Action {
    let count = it.choose([(_2, 2), (_4, 4)]).unwrap_or(1);
    if let Some(shape) = it.choose([M816, MT1616, MT168].map(|shape| (shape, shape))) {
        return transfer_bytes(it, shape, count);
    }
    it.ignore(&[_16, M88]);
    let arrange = if it.has(MT88) { transposed } else { std::convert::identity };
    let (is_load, location) = (it.opcode == Opcode::LDSM, Location::of(it));
    let (data, result) = (it.words(count), it.result(count));
    Box::new(move |step| {
        require_whole_warp(step)?;
        let addresses = location.addresses(step)?;
        for index in 0..count {
            let mut matrix = arrange(step.read_word(data.offset(index)));
            for (row, words) in matrix.as_chunks_mut::<LANES_PER_ROW>().0.iter_mut().enumerate() {
                let lane = usize::from(index) * ROWS + row;
                if is_load {
                    let bits = step.load(location.space, lane, addresses[lane], ROW_BYTES)?;
                    *words = std::array::from_fn(|word| (bits >> (32 * word)) as u32);
                } else {
                    let bits =
                        words.iter().rev().fold(0, |bits, &word| bits << 32 | u128::from(word));
                    step.store(location.space, lane, addresses[lane], ROW_BYTES, bits)?;
                }
            }
            step.write(result.offset(index), &arrange(matrix));
        }
        Ok(())
    })
}

/// The half of a matrix of nibbles that starts at a column, as one of bytes.
fn widened(matrix: Lanes, half: usize) -> Lanes {
    per_lane(ALL_LANES, |lane| {
        let (first, member) = (lane - lane % LANES_PER_ROW, lane % LANES_PER_ROW);
        spread((matrix[first + 2 * half + member / 2] >> (member % 2 * 16)).into(), 4) as u32
    })
}

/// `MOVM`
pub fn rearrange(it: &mut Operands) -> Action {
    it.ignore(&[_16, MT88, M832]);
    let widens = it.has(U4TO8);
    let (source, result) = (it.words(1), it.result(1 + u8::from(widens)));
    Box::new(move |step| {
        require_whole_warp(step)?;
        let matrix = step.read_word(source);
        match widens {
            true => (0..2)
                .for_each(|half| step.write(result.offset(half), &widened(matrix, half.into()))),
            false => step.write(result, &transposed(matrix)),
        }
        Ok(())
    })
}
