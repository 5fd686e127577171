//! The timing classes, and what is known about each one alone.

use crate::{Modifier, Modifiers, Opcode, RegisterFile};

/// Instructions that have the same timing.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::EnumCount,
    strum::EnumString,
    strum::VariantArray,
)]
pub enum Class {
    /// Integer and logical operations, comparisons, selections and packing conversions.
    Alu,
    /// `P2R`, `R2P` and `LEPC`, which are too rare for their least gaps to be known.
    RareAlu,
    /// `IADD`, `ISETP`, `IMNMX`, `MOV` and `SEL` on 64 bits.
    WideAlu,
    Vote,
    /// `CS2R`
    PairMove,
    /// `FADD`, `FMUL` and `FFMA`
    Float,
    /// `FADD2`, `FMUL2` and `FFMA2`
    FloatPair,
    /// `IMAD`, `IDP` and `VIADD`
    Multiply,
    /// `IMAD.WIDE`
    MultiplyWide,
    /// `IMAD.HI`
    MultiplyHigh,
    Half,
    HalfCompare,
    /// `HADD2.F32`
    HalfToFloat,
    /// FP64 arithmetic and comparisons, and `HFMA2.MMA`.
    Double,
    /// `mma` of 13, 16 and 24 cycles.
    MatrixTiny,
    MatrixSmall,
    MatrixLarge,

    UniformAlu,
    /// Floating point on the uniform datapath, and what shares its unit.
    UniformFloat,
    /// `UMOV` and `ULDC`
    UniformMove,
    /// `VOTEU`
    UniformVote,
    /// `R2UR`
    ToUniform,
    /// `CREDUX`
    UniformReduce,
    /// `CS2UR`
    UniformCounter,

    /// `MUFU`, most conversions, and bit counts.
    Transcendental,
    /// `DMMA`
    MatrixDouble,
    /// `wgmma`. Its results and register operands are tracked by `WARPGROUP.DEPBAR`.
    MatrixAsync,
    /// `LDC`
    Constant,
    /// `LDCU`
    UniformConstant,
    /// `S2R`, `S2UR` and `B2R`
    Special,
    /// Shared memory, and shuffles, which use its crossbar.
    Shared,
    /// Global, local and generic memory.
    Global,
    Texture,
    /// `MATCH` and `REDUX`
    Reduce,
    /// `SYNCS` on an mbarrier.
    Transaction,
    /// `SYNCS.EXCH`, which runs on the uniform datapath.
    UniformTransaction,
    /// The tensor memory accelerator.
    Bulk,
    /// `LDTM` and `STTM`
    TensorMemory,
    /// The products and copies that work in tensor memory, and their commits.
    TensorAsync,
    /// `UTCATOMSWS`
    TensorAllocation,
    /// `UGETNEXTWORKID` and `UTCSHIFT`, which read their sources as they issue.
    UniformRequest,
    /// `BMOV`
    BarrierMove,

    Branch,
    /// `BAR`
    BlockBarrier,
    /// `MEMBAR` and `ERRBAR`
    Fence,
    /// `CGAERRBAR`
    ClusterFence,
    ClusterArrival,
    ClusterWait,
    /// `CCTL`
    CacheControl,
    /// `DEPBAR`
    ScoreboardWait,
    /// `WARPGROUP.ARRIVE`
    WarpgroupFence,
    /// `WARPGROUP.DEPBAR`
    WarpgroupWait,
    /// Instructions that only signal something, which may release a scoreboard.
    Signal,
    /// `NOP`, `BSSY` and others that neither read nor compute data.
    Marker,
}

/// An execution unit. An instruction for a busy one is held back, which costs only time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumCount)]
pub enum Pipe {
    Alu,
    Fma,
    Double,
    Tensor,
    Uniform,
    Transcendental,
    Memory,
    Texture,
    /// Constant loads with an index, and special registers.
    Index,
    Control,
}

use Class::*;

impl Class {
    pub fn of(opcode: Opcode, modifiers: Modifiers) -> Self {
        use Opcode::*;
        let has = |modifier| modifiers.contains(modifier);
        match opcode {
            IMAD if has(Modifier::WIDE) => MultiplyWide,
            IMAD if has(Modifier::HI) => MultiplyHigh,
            IADD | MOV | SEL if has(Modifier::_64) => WideAlu,
            ISETP | IMNMX if has(Modifier::U64) || has(Modifier::S64) => WideAlu,
            HFMA2 if has(Modifier::MMA) => Double,
            HADD2 | HFMA2 | HMUL2 if has(Modifier::F32) => HalfToFloat,
            BMMA | HMMA | IMMA | QMMA => Self::of_matrix(opcode, modifiers),
            SYNCS if has(Modifier::EXCH) => UniformTransaction,
            WARPGROUP if has(Modifier::DEPBAR) => WarpgroupWait,
            _ => opcode.row().class,
        }
    }

    fn of_matrix(opcode: Opcode, modifiers: Modifiers) -> Self {
        use Modifier::*;
        let has = |modifier| modifiers.contains(modifier);
        // A sparse `mma` takes as long as the dense one of half its depth.
        let (shallow, deep) = match (opcode, has(TF32)) {
            (Opcode::HMMA, true) => (_1684, _1688),
            (Opcode::HMMA, false) => (_1688, _16816),
            (Opcode::IMMA, _) if has(U4) || has(S4) => (_16832, _16864),
            (Opcode::IMMA | Opcode::QMMA, _) => (_16816, _16832),
            _ => (_168128, _168256),
        };
        if has(_8816) || has(_8832) || has(_88128) {
            MatrixTiny
        } else if has(if has(SP) { deep } else { shallow }) {
            MatrixSmall
        } else {
            MatrixLarge
        }
    }

    pub const fn pipe(self) -> Pipe {
        match self {
            Alu | WideAlu | Vote | RareAlu | PairMove | ToUniform | UniformReduce => Pipe::Alu,
            Float | FloatPair | Multiply | Half | HalfCompare | HalfToFloat | MultiplyWide
            | MultiplyHigh => Pipe::Fma,
            Double => Pipe::Double,
            MatrixTiny | MatrixSmall | MatrixLarge | MatrixDouble | MatrixAsync => Pipe::Tensor,
            UniformAlu | UniformFloat | UniformMove | UniformVote | UniformCounter
            | UniformConstant => Pipe::Uniform,
            Transcendental => Pipe::Transcendental,
            Constant | Special | Reduce => Pipe::Index,
            Shared | Global | Transaction | UniformTransaction | Bulk | CacheControl
            | TensorMemory | TensorAsync | TensorAllocation | UniformRequest => Pipe::Memory,
            Texture => Pipe::Texture,
            Fence | ClusterFence | BarrierMove | BlockBarrier | Signal | Branch
            | ScoreboardWait | WarpgroupFence | WarpgroupWait | ClusterArrival | ClusterWait
            | Marker => Pipe::Control,
        }
    }

    /// Whether it is any `mma` of one warp, whose factors and sum are all in registers.
    pub const fn is_mma_in_registers(self) -> bool {
        self.is_warp_mma() || matches!(self, MatrixDouble)
    }

    /// Whether it is an `mma` of fixed latency.
    pub const fn is_warp_mma(self) -> bool {
        matches!(self, MatrixTiny | MatrixSmall | MatrixLarge)
    }

    /// Whether its results are usually ready after a known number of cycles, so that stalls cover
    /// them. A generation's [`Timing`](super::Timing) has the exceptions.
    pub const fn has_fixed_latency(self) -> bool {
        matches!(
            self,
            Alu | RareAlu
                | WideAlu
                | FloatPair
                | UniformFloat
                | UniformReduce
                | UniformCounter
                | Vote
                | PairMove
                | Float
                | Multiply
                | MultiplyWide
                | MultiplyHigh
                | Half
                | HalfCompare
                | HalfToFloat
                | Double
                | MatrixTiny
                | MatrixSmall
                | MatrixLarge
                | UniformAlu
                | UniformMove
                | UniformVote
                | ToUniform
        )
    }

    /// Whether a use of its results, in any file but the barriers, usually waits on a write scoreboard.
    pub const fn has_variable_latency(self) -> bool {
        !self.has_fixed_latency()
            && !matches!(
                self,
                MatrixAsync
                    | UniformRequest
                    | WarpgroupFence
                    | WarpgroupWait
                    | ClusterArrival
                    | ClusterWait
                    | Branch
                    | Marker
            )
    }

    /// Whether it reads its sources in `file` some time after it issues. Overwriting one must then
    /// wait on its read or write scoreboard. A guard is always read at issue.
    pub const fn reads_late(self, file: RegisterFile) -> bool {
        match file {
            RegisterFile::General => self.has_variable_latency(),
            RegisterFile::Uniform => {
                matches!(self, Bulk | UniformTransaction | TensorAsync | TensorAllocation)
            }
            _ => false,
        }
    }
}
