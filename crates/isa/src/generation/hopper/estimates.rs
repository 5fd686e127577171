//! What instructions cost on Hopper. The older generations have no estimates of their own.

use strum::{EnumCount, VariantArray};

use super::gaps;
use crate::timing::{
    Class::{self, *},
    Cost, Estimates,
};

pub static ESTIMATES: Estimates = Estimates { costs: COSTS, fixed_latency: gaps::read_after_write };

pub const COSTS: [Cost; Class::COUNT] = {
    let (mut costs, mut index) = ([cost(Marker); Class::COUNT], 0);
    while index < Class::COUNT {
        costs[index] = cost(Class::VARIANTS[index]);
        index += 1;
    }
    costs
};

const fn cost(class: Class) -> Cost {
    let (issue_interval, latency) = match class {
        Alu | Vote => (2, 4),
        WideAlu => (2, 5),
        RareAlu => (2, 8),
        PairMove => (2, 6),
        Float => (1, 4),
        FloatPair | Multiply | Half | HalfCompare | HalfToFloat => (2, 4),
        MultiplyWide | MultiplyHigh => (4, 5),
        Double => (2, 8),
        MatrixTiny => (2, 13),
        MatrixSmall => (4, 16),
        MatrixLarge => (6, 24),
        MatrixDouble => (16, 48),
        MatrixAsync => (4, 128),
        UniformAlu | UniformFloat => (2, 6),
        UniformMove | UniformVote => (1, 2),
        ToUniform | UniformReduce | UniformCounter => (2, 13),
        Transcendental => (8, 18),
        Constant => (6, 26),
        UniformConstant => (1, 16),
        Special => (4, 22),
        Reduce => (8, 30),
        Shared => (4, 24),
        Global => (4, 400),
        Texture => (2, 400),
        Transaction | UniformTransaction | Bulk | CacheControl => (4, 30),
        TensorMemory | TensorAllocation => (4, 40),
        TensorAsync | UniformRequest => (4, 30),
        Fence | ClusterFence => (1, 270),
        BarrierMove | BlockBarrier | Signal => (1, 20),
        Branch | ScoreboardWait | WarpgroupFence | WarpgroupWait | ClusterArrival | ClusterWait
        | Marker => (1, 1),
    };
    Cost { issue_interval, latency }
}
