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
    Vote,
    /// `CS2R`
    PairMove,
    /// `FADD`, `FMUL` and `FFMA`
    Float,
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
    /// `UMOV` and `ULDC`
    UniformMove,
    /// `VOTEU`
    UniformVote,
    /// `R2UR`
    ToUniform,

    /// `MUFU`, most conversions, and bit counts.
    Transcendental,
    /// `DMMA`
    MatrixDouble,
    /// `wgmma`. Its results and register operands are tracked by `WARPGROUP.DEPBAR`.
    MatrixAsync,
    /// `LDC`
    Constant,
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
            BMSK | ELECT | F2FP | F2IP | FMNMX | FSEL | FSET | FSETP | I2FP | I2I | I2IP | IABS
            | IADD3 | IMNMX | ISETP | LEA | LOP3 | MOV | PLOP3 | PRMT | SEL | SGXT | SHF
            | VABSDIFF | VABSDIFF4 | VIADDMNMX | VIMNMX | VIMNMX3 => Alu,
            LEPC | P2R | R2P | RPCMOV => RareAlu,
            VOTE => Vote,
            CS2R => PairMove,
            FADD | FFMA | FMUL | FSWZADD => Float,
            IMAD if has(Modifier::WIDE) => MultiplyWide,
            IMAD if has(Modifier::HI) => MultiplyHigh,
            IDP | IMAD | VIADD => Multiply,
            HFMA2 if has(Modifier::MMA) => Double,
            HADD2 | HFMA2 | HMUL2 if has(Modifier::F32) => HalfToFloat,
            HADD2 | HFMA2 | HMUL2 => Half,
            HMNMX2 | HSET2 | HSETP2 => HalfCompare,
            DADD | DFMA | DMUL | DSETP => Double,
            BMMA | HMMA | IMMA | QMMA => Self::of_matrix(opcode, modifiers),

            UBMSK | UBREV | UCLEA | UF2FP | UFLO | UIADD3 | UIMAD | UISETP | ULEA | ULEPC
            | ULOP3 | UP2UR | UPLOP3 | UPOPC | UPRMT | UR2UP | USEL | USGXT | USHF => UniformAlu,
            ULDC | UMOV => UniformMove,
            VOTEU => UniformVote,
            R2UR => ToUniform,

            BREV | F2F | F2I | FCHK | FLO | FRND | I2F | MUFU | POPC => Transcendental,
            DMMA => MatrixDouble,
            BGMMA | HGMMA | IGMMA | QGMMA => MatrixAsync,
            LDC => Constant,
            B2R | S2R | S2UR => Special,
            ARRIVES | ATOMS | LDS | LDSM | MOVM | REDAS | SHFL | STAS | STS | STSM => Shared,
            ATOM | ATOMG | LD | LDG | LDGMC | LDGSTS | LDL | QSPC | REDG | ST | STG | STL => Global,
            SUATOM | SULD | SUQUERY | SURED | SUST | TEX | TLD | TLD4 | TMML | TXD | TXQ => Texture,
            MATCH | REDUX => Reduce,
            SYNCS if has(Modifier::EXCH) => UniformTransaction,
            SYNCS => Transaction,
            UBLKCP | UBLKPF | UBLKRED | UTMACCTL | UTMACMDFLUSH | UTMALDG | UTMAPF | UTMAREDG
            | UTMASTG => Bulk,
            BMOV => BarrierMove,

            BRA | BREAK | BRX | BRXU | BSYNC | CALL | EXIT | JMP | JMX | JMXU | KILL
            | NANOSLEEP | RET | WARPSYNC | YIELD => Branch,
            BAR | R2B => BlockBarrier,
            ERRBAR | MEMBAR => Fence,
            CGAERRBAR => ClusterFence,
            UCGABAR_ARV => ClusterArrival,
            UCGABAR_WAIT => ClusterWait,
            CCTL | CCTLL | CCTLT => CacheControl,
            DEPBAR => ScoreboardWait,
            WARPGROUP if has(Modifier::DEPBAR) => WarpgroupWait,
            WARPGROUP => WarpgroupFence,
            FENCE | LDGDEPBAR | USETMAXREG => Signal,
            ACQBULK | BPT | BSSY | ENDCOLLECTIVE | NOP | PMTRIG | PREEXIT => Marker,
        }
    }

    fn of_matrix(opcode: Opcode, modifiers: Modifiers) -> Self {
        use Modifier::*;
        let has = |modifier| modifiers.contains(modifier);
        // A sparse product takes as long as the dense one of half its depth.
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

    /// Its pipe, its issue interval and its typical latency.
    const fn costs(self) -> (Pipe, u8, u16) {
        match self {
            Alu | Vote => (Pipe::Alu, 2, 4),
            RareAlu => (Pipe::Alu, 2, 8),
            PairMove => (Pipe::Alu, 2, 6),
            Float => (Pipe::Fma, 1, 4),
            Multiply | Half | HalfCompare | HalfToFloat => (Pipe::Fma, 2, 4),
            MultiplyWide | MultiplyHigh => (Pipe::Fma, 4, 5),
            Double => (Pipe::Double, 2, 8),
            MatrixTiny => (Pipe::Tensor, 2, 13),
            MatrixSmall => (Pipe::Tensor, 4, 16),
            MatrixLarge => (Pipe::Tensor, 6, 24),
            MatrixDouble => (Pipe::Tensor, 16, 48),
            MatrixAsync => (Pipe::Tensor, 4, 128),
            UniformAlu => (Pipe::Uniform, 2, 6),
            UniformMove | UniformVote => (Pipe::Uniform, 1, 2),
            ToUniform => (Pipe::Alu, 2, 13),
            Transcendental => (Pipe::Transcendental, 8, 18),
            Constant => (Pipe::Index, 6, 26),
            Special => (Pipe::Index, 4, 22),
            Reduce => (Pipe::Index, 8, 30),
            Shared => (Pipe::Memory, 4, 24),
            Global => (Pipe::Memory, 4, 400),
            Texture => (Pipe::Texture, 2, 400),
            Transaction | UniformTransaction | Bulk | CacheControl => (Pipe::Memory, 4, 30),
            Fence | ClusterFence => (Pipe::Control, 1, 270),
            BarrierMove | BlockBarrier | Signal => (Pipe::Control, 1, 20),
            Branch | ScoreboardWait | WarpgroupFence | WarpgroupWait | ClusterArrival
            | ClusterWait | Marker => (Pipe::Control, 1, 1),
        }
    }

    pub const fn pipe(self) -> Pipe {
        self.costs().0
    }

    /// The cycles for which it keeps its pipe busy. An estimate for scheduling, and not a hazard.
    pub const fn issue_interval(self) -> u8 {
        self.costs().1
    }

    /// The usual cycles until its result can be used. An estimate for scheduling.
    pub const fn typical_latency(self) -> u16 {
        self.costs().2
    }

    /// The stall that is enough whatever comes next.
    pub const fn min_stall(self) -> u8 {
        match self {
            ClusterFence => 8,
            BlockBarrier | Fence | ClusterArrival => 6,
            Branch | BarrierMove => 5,
            ScoreboardWait | CacheControl => 4,
            WarpgroupWait => 2,
            _ => 1,
        }
    }

    /// The least gap to any later instruction of class `next`. Only those between a warpgroup's
    /// instructions are above [`Self::min_stall`].
    pub const fn min_gap_to(self, next: Self) -> u8 {
        match (self, next) {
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
            _ => self.min_stall(),
        }
    }

    /// Whether it is an `mma` of fixed latency.
    pub const fn is_warp_product(self) -> bool {
        matches!(self, MatrixTiny | MatrixSmall | MatrixLarge)
    }

    /// Whether its results are ready after a known number of cycles, so that stalls cover them.
    pub const fn has_fixed_latency(self) -> bool {
        self as u8 <= ToUniform as u8
    }

    /// Whether a use of its results, in any file but the barriers, must wait on a write scoreboard.
    pub const fn is_scoreboarded(self) -> bool {
        !self.has_fixed_latency()
            && !matches!(
                self,
                MatrixAsync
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
            RegisterFile::General => self.is_scoreboarded(),
            RegisterFile::Uniform => matches!(self, Bulk | UniformTransaction),
            _ => false,
        }
    }
}
