//! What instructions are taken to cost: the gaps that ptxas leaves, and otherwise Hopper's figures.

use super::timing::Chip;
use crate::{
    generation::hopper,
    timing::{
        Class::{self, *},
        Cost, Estimates,
    },
};

pub static B200: Estimates = Estimates {
    costs: changed(&[(MatrixSmall, 8, 19), (MatrixLarge, 8, 19), (MatrixTiny, 8, 19)]),
    fixed_latency: |writer, file, word, reader, read| {
        Chip::Sm100.regular_latency(writer, file, word, reader, read)
    },
};

pub static B300: Estimates = Estimates {
    costs: changed(&[
        (MatrixSmall, 8, 19),
        (MatrixLarge, 8, 19),
        (MatrixTiny, 8, 19),
        SLOW_DOUBLE,
        SLOW_PRODUCT,
    ]),
    fixed_latency: |writer, file, word, reader, read| match writer {
        Double => SLOW_DOUBLE.1,
        _ => Chip::Sm103.regular_latency(writer, file, word, reader, read),
    },
};

pub static CONSUMER: Estimates = Estimates {
    costs: changed(&[
        (MatrixSmall, 16, 28),
        (MatrixLarge, 16, 28),
        (MatrixTiny, 16, 26),
        SLOW_DOUBLE,
        SLOW_PRODUCT,
    ]),
    fixed_latency: |writer, file, word, reader, read| match writer {
        Double => SLOW_DOUBLE.1,
        _ => Chip::Sm120.regular_latency(writer, file, word, reader, read),
    },
};

/// A class, its issue interval and its latency.
type Change = (Class, u8, u16);

const SLOW_DOUBLE: Change = (Double, 64, 64);
const SLOW_PRODUCT: Change = (MatrixDouble, 64, 64);

const fn changed(mut changes: &[Change]) -> [Cost; hopper::COSTS.len()] {
    let mut costs = hopper::COSTS;
    while let [(class, issue_interval, latency), rest @ ..] = changes {
        costs[*class as usize] = Cost { issue_interval: *issue_interval, latency: *latency };
        changes = rest;
    }
    costs
}
