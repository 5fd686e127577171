//! The gaps that code for Hopper must leave.

use super::{gaps, observed};
use crate::{
    RegisterFile,
    timing::{
        Class::{self, *},
        Pair, Pipe, Read, Timing,
    },
};

pub struct Hopper;

impl Timing for Hopper {
    fn is_timed(&self, class: Class) -> bool {
        class.has_fixed_latency()
    }

    fn is_scoreboarded(&self, class: Class) -> bool {
        class.has_variable_latency()
    }

    fn min_stall(&self, class: Class) -> u8 {
        match class {
            ClusterFence => 8,
            BlockBarrier | Fence | ClusterArrival => 6,
            Branch | BarrierMove => 5,
            ScoreboardWait | CacheControl => 4,
            WarpgroupWait => 2,
            _ => 1,
        }
    }

    fn min_gap(&self, first: Class, next: Class) -> u8 {
        match (first, next) {
            // A wait that comes sooner misses the warp's own arrival, and lets it through.
            (ClusterArrival, ClusterWait) => 6,
            (ClusterArrival, _) => 1,
            (ClusterFence, ClusterArrival) => 8,
            (ClusterFence, _) => 6,
            (WarpgroupFence, MatrixAsync) => 6,
            (MatrixAsync, MatrixAsync) => 4,
            (MatrixAsync, WarpgroupWait) => 3,
            (BlockBarrier, Transcendental | Special | Constant | Marker) => 1,
            (BlockBarrier, _) if next.has_fixed_latency() => 1,
            (CacheControl, _) if !matches!(next.pipe(), Pipe::Memory | Pipe::Texture) => 1,
            _ => self.min_stall(first),
        }
    }

    fn latency(
        &self,
        writer: Class,
        file: RegisterFile,
        word: u8,
        reader: Class,
        read: Read,
    ) -> u8 {
        gaps::read_after_write(writer, file, word, reader, read)
    }

    fn rewrite_latency(
        &self,
        first: Class,
        file: RegisterFile,
        word: u8,
        second: Class,
        is_guarded: bool,
    ) -> u8 {
        gaps::write_after_write(first, file, word, second, is_guarded)
    }

    fn write_after_read(&self, reader: Class, file: RegisterFile, writer: Class) -> u8 {
        gaps::write_after_read(reader, file, writer)
    }

    fn observed_gap(&self, pair: &Pair) -> Option<u8> {
        observed::observed_since_ampere(pair).or_else(|| observed::observed_on_hopper(pair))
    }
}
