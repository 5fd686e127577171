//! Moves of 8 by 8 matrices of 16-bit elements, which a warp holds two elements to a lane.

use warpsmith_isa::{Modifier::*, Opcode};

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

/// `LDSM` and `STSM`. Each of the first lanes gives the address of one row.
pub fn transfer(it: &mut Operands) -> Action {
    it.ignore(&[_16, M88]);
    let arrange = if it.has(MT88) { transposed } else { std::convert::identity };
    let count = it.choose([(_2, 2), (_4, 4)]).unwrap_or(1);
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

/// `MOVM`
pub fn transpose(it: &mut Operands) -> Action {
    it.ignore(&[_16, MT88]);
    let (source, result) = (it.words(1), it.result(1));
    Box::new(move |step| {
        require_whole_warp(step)?;
        step.write(result, &transposed(step.read_word(source)));
        Ok(())
    })
}
