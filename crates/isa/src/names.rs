//! The modifiers and special registers of SASS, spelled as nvdisasm spells them.
#![allow(non_camel_case_types, clippy::upper_case_acronyms)]

use strum::{EnumCount, FromRepr, IntoStaticStr, VariantArray};

/// A dotted suffix of a mnemonic. One that starts with a digit has an underscore before it.
///
/// What nvdisasm hides as a default is absent. Where an instruction names two types, the second
/// is a `FROM_` variant: `F2F.F32.F64` has `F32` and `FROM_F64`, `IMMA.S8.U8` has `S8` and
/// `FROM_U8`. A conversion's source is always one: `I2F.U32` has `FROM_U32`. The factors' type
/// in `HMMA.16816.F32.BF16` is a plain `BF16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(EnumCount, IntoStaticStr, VariantArray)]
#[rustfmt::skip]
pub enum Modifier {
    // Types and sizes
    U2, S2,
    U4, S4, U8, S8, U16, S16, U32, S32, U64, S64, F16, BF16, TF32, F32, F64, E4M3, E5M2, BF16_V2,
    _16x2, U16x2, S16x2, F16x2, F16x4, F16x8, BF16x2, BF16x4, BF16x8, F32x2, F32x4, _16, _32, _64,
    _128,
    // The second type of an instruction that names two
    FROM_U4, FROM_S4, FROM_U8, FROM_S8, FROM_U16, FROM_S16, FROM_U32, FROM_S32, FROM_U64, FROM_S64,
    FROM_F16, FROM_BF16, FROM_F32, FROM_F64, FROM_E4M3, FROM_E5M2,
    // Rounding and clamping
    RN, RM, RP, RZ, FLOOR, CEIL, TRUNC, FTZ, FMZ, NTZ, SAT, SATFINITE, SATRELU, RELU, D2, D4, D8,
    M2, M4, M8,
    // Comparisons and logic
    F, LT, EQ, LE, GT, NE, GE, T, NUM, NAN, LTU, EQU, LEU, GTU, NEU, GEU, MIN, MAX, AND, OR, XOR,
    EX, BF, XORSIGN, H_AND, LUT, PAND,
    // Integer arithmetic
    X, WIDE, HI, LO, SX32, L, R, W, SH, ACC, _2A, _4A, F4E, B4E, RC8, RC16, ECL, ECR,
    // Floating-point arithmetic
    COS, SIN, EX2, LG2, RCP, RSQ, RCP64H, RSQ64H, SQRT, TANH, MMA, PACK_AB, PACK_B, UNPACK_B,
    MERGE_C, PACK_AB_MERGE_C, UNPACK_B_MERGE_C,
    // Caches, ordering and scopes
    E, EF, EL, LU, EU, NA, LTC64B, LTC128B, LTC256B, CONSTANT, STRONG, MMIO, PRIVATE, CTA, SM, GPU,
    SYS, VC, SC, ALL, BYPASS, ZFILL, IL, IS, ISL, PF, PF1, PF2, WB, IV, IVALL, IVALLP, WBALL,
    WBALLP, RS, RML2, VIEW, ASYNC, G, S, D, C, I, U,
    // Atomics and reductions
    ADD, INC, DEC, EXCH, CAS, CAST, SPIN, SAFEADD, POPC, SUM, RED,
    // Asynchronous copies and transaction barriers
    ARRIVE, TRANS64, A1T0, A0T1, A0TR, A0TX, ART0, OPTOUT, TMASK, PHASECHK, TRYWAIT, CCTL, LD,
    LDGSTSBAR, ARVCNT, TRANSCNT, MULTICAST, IM2COL, FROM_G, FROM_S,
    L2, PML2, DML2, F32ADD, OOB, B1, B2, B3, RG, CUBE, ARRAY_1D, ARRAY_2D, ARRAY_CUBE,
    // Words that are printed among the operands
    gsb0, Rpc, POLICY, BINDLESS, TEX_HEADER_DIMENSION, TEX_HEADER_TEXTURE_TYPE, TEX_HEADER_SAMPLER_POS,
    // Lanes
    ANY, IDX, UP, DOWN, BFLY,
    // Control flow and barriers
    ABS, REL, NOINC, NODEC, DIV, CONV, COLLECTIVE, EXCLUSIVE, CLEAR, TRAP, INT, SYNC, SYNCALL, ARV,
    SCAN, DEFER_BLOCKING, RESULT, WARP, SYNCS, RAND, KEEPREFCOUNT, PREEMPTED, NO_ATEXIT, DEALLOC,
    TRY_ALLOC, CTAPOOL, DEPBAR,
    // Textures and surfaces
    _1D, _2D, _3D, _4D, _5D, _1D_ARRAY, _2D_ARRAY, _1D_BUFFER, BA, P, IGN, LZ, LB, LL, LC, AOFFI,
    SD32, SD64, PTP, DC, MS, CL, NDV, NODEP, SCR, A, B,
    // Since Blackwell: narrow types, wide accesses, and the ways to reconverge
    E2M1, E2M3, E3M2, E8, UE4M3, ISAT, SCALE_REUSE, FROM_E2M1, FROM_E2M3, FROM_E3M2, FROM_E8, U8x4,
    S8x4, _8, _256, S2_6, FROM_S2_6, E4M3x4, E4M3x8, E4M3x16, E5M2x4, E5M2x8, E5M2x16,
    EFL2, ENL2, ELL2, LDCU, DEEP, MAXABS, MINABS, RECONVERGENT, RELIABLE, BROADCAST, SELFCAST, SF,
    _4X, U4TO8, U4x16P64TO8, U6x16P32TO8, MT168, MT1616, GATHER4, SCATTER4, W128, DST_G_BYTE_MASK,
    COUNTED,
    SPILL, FILL,
    // Tensor memory
    _2CTA, x2, x4, x8, x16, x32, x64, x128, _16dp64bit, _16dp128bit, _16dp256bit, _16dp32bit_t0_t15,
    _16dp32bit_t16_t31, _4dp256bit, _128dp128bit, _2x64dp128bit_lw02_lw13, _2x64dp128bit_lw01_lw23,
    _4x32dp128bit, U4x16P64, U6x16P32, PACK16BIT, EXPAND16BIT, STAT, WS, ASHIFT, A_KEEP, A_REUSE,
    B_KEEP, B_REUSE, BUFFER1, BUFFER2, BUFFER3, FIND_AND_SET, ALIGN, SMPOOL,
    // Matrices
    M88, MT88, M816, M832, _2, _4, SP, _1684, _1688, _16816, _16832, _16864, _168128, _168256,
    _8816, _8832, _88128, _8x8x4, _16x8x4, _16x8x8, _16x8x16, _64x8x8, _64x16x8, _64x24x8, _64x32x8,
    _64x40x8, _64x48x8, _64x56x8, _64x64x8, _64x72x8, _64x80x8, _64x88x8, _64x96x8, _64x104x8,
    _64x112x8, _64x120x8, _64x128x8, _64x136x8, _64x144x8, _64x152x8, _64x160x8, _64x168x8,
    _64x176x8, _64x184x8, _64x192x8, _64x200x8, _64x208x8, _64x216x8, _64x224x8, _64x232x8,
    _64x240x8, _64x248x8, _64x256x8, _64x8x16, _64x16x16, _64x24x16, _64x32x16, _64x40x16,
    _64x48x16, _64x56x16, _64x64x16, _64x72x16, _64x80x16, _64x88x16, _64x96x16, _64x104x16,
    _64x112x16, _64x120x16, _64x128x16, _64x136x16, _64x144x16, _64x152x16, _64x160x16, _64x168x16,
    _64x176x16, _64x184x16, _64x192x16, _64x200x16, _64x208x16, _64x216x16, _64x224x16, _64x232x16,
    _64x240x16, _64x248x16, _64x256x16, _64x8x32, _64x16x32, _64x24x32, _64x32x32, _64x40x32,
    _64x48x32, _64x56x32, _64x64x32, _64x72x32, _64x80x32, _64x88x32, _64x96x32, _64x104x32,
    _64x112x32, _64x120x32, _64x128x32, _64x136x32, _64x144x32, _64x152x32, _64x160x32, _64x168x32,
    _64x176x32, _64x184x32, _64x192x32, _64x200x32, _64x208x32, _64x216x32, _64x224x32, _64x232x32,
    _64x240x32, _64x248x32, _64x256x32, _64x8x64, _64x16x64, _64x24x64, _64x32x64, _64x40x64,
    _64x48x64, _64x56x64, _64x64x64, _64x72x64, _64x80x64, _64x88x64, _64x96x64, _64x104x64,
    _64x112x64, _64x120x64, _64x128x64, _64x136x64, _64x144x64, _64x152x64, _64x160x64, _64x168x64,
    _64x176x64, _64x184x64, _64x192x64, _64x200x64, _64x208x64, _64x216x64, _64x224x64, _64x232x64,
    _64x240x64, _64x248x64, _64x256x64, _64x8x256, _64x16x256, _64x24x256, _64x32x256, _64x40x256,
    _64x48x256, _64x56x256, _64x64x256, _64x72x256, _64x80x256, _64x88x256, _64x96x256, _64x104x256,
    _64x112x256, _64x120x256, _64x128x256, _64x136x256, _64x144x256, _64x152x256, _64x160x256,
    _64x168x256, _64x176x256, _64x184x256, _64x192x256, _64x200x256, _64x208x256, _64x216x256,
    _64x224x256, _64x232x256, _64x240x256, _64x248x256, _64x256x256,
}

impl Modifier {
    /// The text after the dot.
    pub fn name(self) -> &'static str {
        <&str>::from(self).trim_start_matches("FROM").trim_start_matches('_')
    }

    /// The columns and the depth of a `wgmma`, if this is its shape.
    pub fn warpgroup_shape(self) -> Option<(u32, u32)> {
        let index = (self as usize).checked_sub(Self::_64x8x8 as usize)?;
        Some((8 * (index as u32 % 32 + 1), *[8, 16, 32, 64, 256].get(index / 32)?))
    }

    /// The reverse of [`Self::warpgroup_shape`].
    pub fn of_warpgroup_shape(columns: u32, depth: u32) -> Option<Self> {
        let mut shapes = <Self as VariantArray>::VARIANTS[Self::_64x8x8 as usize..].iter().copied();
        shapes.find(|shape| shape.warpgroup_shape() == Some((columns, depth)))
    }
}

/// What `S2R`, `S2UR` and `CS2R` read. `SR_TID.X` is `TID_X`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(FromRepr, IntoStaticStr, VariantArray)]
#[repr(u8)]
#[rustfmt::skip]
pub enum SpecialRegister {
    // Coordinates
    LANEID = 0, VIRTCFG = 2, VIRTID = 3, TID = 32, TID_X = 33, TID_Y = 34, TID_Z = 35,
    CTAID_X = 37, CTAID_Y = 38, CTAID_Z = 39, NTID = 40, VIRTUALSMID = 67,
    WARPGROUPID = 135, CgaCtaId = 136, GpcLocalCgaId = 137, CgaSize = 138,
    // Memory windows
    LWINHI = 46, SWINHI = 47, SWINLO = 48, SWINSZ = 49, SMEMSZ = 50,
    LWINLO = 52, LWINSZ = 53, LMEMLOSZ = 54, LMEMHIOFF = 55,
    // Lane masks
    EQMASK = 56, LTMASK = 57, LEMASK = 58, GTMASK = 59, GEMASK = 60,
    // Counters
    CLOCKLO = 80, CLOCKHI = 81, GLOBALTIMERLO = 82, GLOBALTIMERHI = 83,
    PM0 = 100, PM1 = 102, PM2 = 104, PM3 = 106, PM4 = 108, PM5 = 110, PM6 = 112, PM7 = 114,
    // `SRZ`, which reads as zero
    Z = 255,
}
