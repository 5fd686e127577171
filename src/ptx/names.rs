//! The words that make up a mnemonic, such as `ld.global.v4.f32`.
//!
//! The build script includes this file too, so it depends on nothing but `std`.

use std::{fmt, str::FromStr};

/// Defines an enum of words from their spellings, which `Display` gives and `FromStr` takes.
macro_rules! words {
    ($(#[$attribute:meta])* $name:ident: $($variant:ident = $spelling:literal,)*) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            /// Every word, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str(match self {
                    $(Self::$variant => $spelling,)*
                })
            }
        }

        impl FromStr for $name {
            type Err = ();

            fn from_str(word: &str) -> Result<Self, ()> {
                match word {
                    $($spelling => Ok(Self::$variant),)*
                    _ => Err(()),
                }
            }
        }
    };
}

words! {
    /// The first word of a mnemonic.
    Opcode:
    // Arithmetic
    Add = "add", Sub = "sub", Mul = "mul", Mad = "mad", Mul24 = "mul24", Mad24 = "mad24",
    Sad = "sad", Div = "div", Rem = "rem", Abs = "abs", Neg = "neg", Min = "min", Max = "max",
    Addc = "addc", Subc = "subc", Madc = "madc", Dp4a = "dp4a", Dp2a = "dp2a", Clmad = "clmad",
    Testp = "testp", Copysign = "copysign", Fma = "fma", Rcp = "rcp", Sqrt = "sqrt",
    Rsqrt = "rsqrt", Sin = "sin", Cos = "cos", Lg2 = "lg2", Ex2 = "ex2", Tanh = "tanh",
    // Bits, comparisons and conversions
    Popc = "popc", Clz = "clz", Bfind = "bfind", Fns = "fns", Brev = "brev", Bfe = "bfe",
    Bfi = "bfi", Szext = "szext", Bmsk = "bmsk", And = "and", Or = "or", Xor = "xor", Not = "not",
    Cnot = "cnot", Lop3 = "lop3", Shf = "shf", Shl = "shl", Shr = "shr", Prmt = "prmt",
    Set = "set", Setp = "setp", Selp = "selp", Slct = "slct", Mov = "mov", Cvt = "cvt",
    // Memory
    Ld = "ld", Ldu = "ldu", St = "st", Atom = "atom", Red = "red", Multimem = "multimem",
    Prefetch = "prefetch", Prefetchu = "prefetchu", Applypriority = "applypriority",
    Discard = "discard", Createpolicy = "createpolicy", Isspacep = "isspacep", Cvta = "cvta",
    Mapa = "mapa", Getctarank = "getctarank", Cp = "cp", Tensormap = "tensormap",
    Stacksave = "stacksave", Stackrestore = "stackrestore", Alloca = "alloca",
    Tex = "tex", Tld4 = "tld4", Txq = "txq", Istypep = "istypep", Suld = "suld", Sust = "sust",
    Sured = "sured", Suq = "suq",
    // Control and cooperation
    Bra = "bra", Brx = "brx", Call = "call", Ret = "ret", Exit = "exit", Trap = "trap",
    Brkpt = "brkpt", Nanosleep = "nanosleep", Pmevent = "pmevent", Setmaxnreg = "setmaxnreg",
    Bar = "bar", Barrier = "barrier", Membar = "membar", Fence = "fence", Shfl = "shfl",
    Vote = "vote", Match = "match", Activemask = "activemask", Redux = "redux", Elect = "elect",
    Griddepcontrol = "griddepcontrol", Mbarrier = "mbarrier",
    Clusterlaunchcontrol = "clusterlaunchcontrol", Fabric = "fabric",
    // Matrices
    Wmma = "wmma", Mma = "mma", Ldmatrix = "ldmatrix", Stmatrix = "stmatrix",
    Movmatrix = "movmatrix", Wgmma = "wgmma", Tcgen05 = "tcgen05",
    // Video
    Vadd = "vadd", Vsub = "vsub", Vabsdiff = "vabsdiff", Vmin = "vmin", Vmax = "vmax",
    Vshl = "vshl", Vshr = "vshr", Vmad = "vmad", Vset = "vset", Vadd2 = "vadd2", Vsub2 = "vsub2",
    Vavrg2 = "vavrg2", Vabsdiff2 = "vabsdiff2", Vmin2 = "vmin2", Vmax2 = "vmax2", Vset2 = "vset2",
    Vadd4 = "vadd4", Vsub4 = "vsub4", Vavrg4 = "vavrg4", Vabsdiff4 = "vabsdiff4", Vmin4 = "vmin4",
    Vmax4 = "vmax4", Vset4 = "vset4",
}

words! {
    /// The type of a value, spelled without its dot.
    Type:
    Pred = "pred", B1 = "b1", B8 = "b8", B16 = "b16", B32 = "b32", B64 = "b64", B128 = "b128",
    B1024 = "b1024",
    U2 = "u2", U4 = "u4", U8 = "u8", U16 = "u16", U32 = "u32", U64 = "u64", U16x2 = "u16x2",
    S2 = "s2", S4 = "s4", S8 = "s8", S16 = "s16", S32 = "s32", S64 = "s64", S16x2 = "s16x2",
    U8x4 = "u8x4", S8x4 = "s8x4",
    F16 = "f16", F16x2 = "f16x2", Bf16 = "bf16", Bf16x2 = "bf16x2", Tf32 = "tf32", F32 = "f32",
    F32x2 = "f32x2", F64 = "f64",
    E4m3 = "e4m3", E4m3x2 = "e4m3x2", E4m3x4 = "e4m3x4", E5m2 = "e5m2", E5m2x2 = "e5m2x2",
    E5m2x4 = "e5m2x4", E2m3 = "e2m3", E2m3x2 = "e2m3x2", E2m3x4 = "e2m3x4", E3m2 = "e3m2",
    E3m2x2 = "e3m2x2", E3m2x4 = "e3m2x4", E2m1 = "e2m1", E2m1x2 = "e2m1x2", E2m1x4 = "e2m1x4",
    E2m1p4x4 = "e2m1p4x4", Ue8m0 = "ue8m0", Ue8m0x2 = "ue8m0x2", Ue8m0x4 = "ue8m0x4",
    Ue4m3 = "ue4m3", S2f6x2 = "s2f6x2",
    B8x16 = "b8x16", B6x16P32 = "b6x16_p32", B4x16P64 = "b4x16_p64",
    Texref = "texref", Samplerref = "samplerref", Surfref = "surfref",
}

words! {
    /// A word of a mnemonic that is neither a type nor a shape, spelled without its dot.
    Modifier:
    // Rounding and arithmetic
    Rn = "rn", Rz = "rz", Rm = "rm", Rp = "rp", Rna = "rna", Rs = "rs", Rni = "rni", Rzi = "rzi",
    Rmi = "rmi", Rpi = "rpi", Ftz = "ftz", Noftz = "noftz", Sat = "sat", Satfinite = "satfinite",
    Relu = "relu", InTurns = "2pi", ScaledByPair = "scaled::n2::ue8m0",
    Approx = "approx", Full = "full", PropagateNan = "NaN", Xorsign = "xorsign",
    Abs = "abs", Oob = "oob", Lo = "lo", Hi = "hi", Wide = "wide", Cc = "cc", Shiftamt = "shiftamt",
    Clamp = "clamp", Wrap = "wrap", L = "l", R = "r", Pack = "pack", Po = "po", Shr7 = "shr7",
    Shr15 = "shr15",
    F4e = "f4e", B4e = "b4e", Rc8 = "rc8", Ecl = "ecl", Ecr = "ecr", Rc16 = "rc16",
    // Comparisons and operations; the unsigned comparisons include `Lo` and `Hi`
    Eq = "eq", Ne = "ne", Lt = "lt", Le = "le", Gt = "gt", Ge = "ge", Ls = "ls", Hs = "hs",
    Equ = "equ", Neu = "neu", Ltu = "ltu", Leu = "leu", Gtu = "gtu", Geu = "geu", Num = "num",
    Nan = "nan", Finite = "finite", Infinite = "infinite", Number = "number",
    Notanumber = "notanumber", Normal = "normal", Subnormal = "subnormal",
    And = "and", Or = "or", Xor = "xor", Add = "add", Min = "min", Max = "max", Inc = "inc",
    Dec = "dec", Cas = "cas", Exch = "exch", Popc = "popc",
    // State spaces and vectors
    Global = "global", Local = "local", Const = "const", Param = "param",
    ParamEntry = "param::entry", ParamFunc = "param::func", Shared = "shared",
    SharedCta = "shared::cta", SharedCluster = "shared::cluster", To = "to", V2 = "v2", V4 = "v4",
    V8 = "v8",
    // Memory order
    Weak = "weak", Volatile = "volatile", Mmio = "mmio", Relaxed = "relaxed", Acquire = "acquire",
    Release = "release", AcqRel = "acq_rel", Sc = "sc", Cta = "cta", Cluster = "cluster",
    Gpu = "gpu", Sys = "sys", Gl = "gl", Proxy = "proxy", Alias = "alias",
    AsyncGeneric = "async::generic", TensormapGeneric = "tensormap::generic",
    MbarrierInit = "mbarrier_init", SyncRestrictSharedCta = "sync_restrict::shared::cta",
    SyncRestrictSharedCluster = "sync_restrict::shared::cluster",
    SyncRestrictSharedRead = "sync_restrict::shared::cluster::read",
    SyncRestrictRead = "sync_restrict::read", SyncRestrictAsync = "sync_restrict::proxy::async",
    ProxyReadonly = "proxy::readonly", GenericFabric = "generic::fabric",
    FabricGeneric = "fabric::generic", FabricFabric = "fabric::fabric",
    // Caches
    Ca = "ca", Cg = "cg", Cs = "cs", Lu = "lu", Cv = "cv", Wb = "wb", Wt = "wt", Nc = "nc",
    L1 = "L1", L2 = "L2", L1EvictNormal = "L1::evict_normal",
    L1EvictUnchanged = "L1::evict_unchanged", L1EvictFirst = "L1::evict_first",
    L1EvictLast = "L1::evict_last", L1NoAllocate = "L1::no_allocate",
    L2EvictNormal = "L2::evict_normal", L2EvictUnchanged = "L2::evict_unchanged",
    L2EvictFirst = "L2::evict_first", L2EvictLast = "L2::evict_last",
    L2CacheHint = "L2::cache_hint", L2Prefetch64 = "L2::64B", L2Prefetch128 = "L2::128B",
    L2Prefetch256 = "L2::256B", Range = "range", Fractional = "fractional", Cvt = "cvt",
    L1Sector = "L1::32B", ValidAddr = "valid_addr",
    // Warps, blocks and control
    Sync = "sync", Aligned = "aligned", Uni = "uni", Up = "up", Down = "down", Bfly = "bfly",
    Idx = "idx", All = "all", Any = "any", Ballot = "ballot", Warp = "warp", Arrive = "arrive",
    Wait = "wait", Red = "red", Mask = "mask", LaunchDependents = "launch_dependents",
    // Asynchronous copies, mbarriers and tensor maps
    Async = "async", Bulk = "bulk", Tensor = "tensor", Reduce = "reduce", Prefetch = "prefetch",
    CommitGroup = "commit_group", WaitGroup = "wait_group", WaitAll = "wait_all", Read = "read",
    BulkGroup = "bulk_group", CpMask = "cp_mask", Mbarrier = "mbarrier", Noinc = "noinc",
    CompleteTxBytes = "mbarrier::complete_tx::bytes", ArriveOne = "mbarrier::arrive::one",
    MulticastCluster = "multicast::cluster", MulticastClusterAll = "multicast::cluster::all",
    MulticastCluster16b = "multicast::cluster::16b", IgnoreOob = "ignore_oob",
    LayoutV0 = "layout::v0", LayoutV1 = "layout::v1", CheckLayout = "check_layout",
    PrimaryPhase = "phase_type::primary", ConditionalPhase = "phase_type::conditional",
    Init = "init", Inval = "inval", ExpectTx = "expect_tx", CompleteTx = "complete_tx",
    ArriveDrop = "arrive_drop", NoComplete = "noComplete", TestWait = "test_wait",
    TryWait = "try_wait", Parity = "parity", PendingCount = "pending_count",
    Tile = "tile", TileGather4 = "tile::gather4", TileScatter4 = "tile::scatter4",
    Im2col = "im2col", Im2colW = "im2col::w", Im2colW128 = "im2col::w::128",
    Im2colNoOffs = "im2col_no_offs", Tensormap = "tensormap", Replace = "replace",
    CpFenceproxy = "cp_fenceproxy", GlobalAddress = "global_address", Rank = "rank",
    BoxDim = "box_dim", GlobalDim = "global_dim", GlobalStride = "global_stride",
    ElementStride = "element_stride", Elemtype = "elemtype", InterleaveLayout = "interleave_layout",
    SwizzleMode = "swizzle_mode", SwizzleAtomicity = "swizzle_atomicity", FillMode = "fill_mode",
    LdReduce = "ld_reduce", Ld = "ld", St = "st", AccF32 = "acc::f32", AccF16 = "acc::f16",
    TryCancel = "try_cancel", QueryCancel = "query_cancel", IsCanceled = "is_canceled",
    GetFirstCtaid = "get_first_ctaid", GetFirstCtaidX = "get_first_ctaid::x",
    GetFirstCtaidY = "get_first_ctaid::y", GetFirstCtaidZ = "get_first_ctaid::z",
    // The fabric
    Fabric = "fabric", Submit = "submit", TryGet = "try_get", TryPut = "try_put", TryRed = "try_red",
    TryAtom = "try_atom", TryPullred = "try_pullred", Multimem = "multimem",
    CompleteTxUnits = "mbarrier::complete_tx::16B", ReportFabric = "mbarrier::report::fabric",
    CountedBytes = "counted::bytes", OpRestrictFetching = "op_restrict::fetching",
    SyncRestrictReads = "sync_restrict::reads",
    // Textures and surfaces; the components include `R`
    Dim1 = "1d", Dim2 = "2d", Dim3 = "3d", Dim4 = "4d", Dim5 = "5d", Array1 = "a1d", Array2 = "a2d",
    Cube = "cube", ArrayCube = "acube", Dim2Ms = "2dms", Array2Ms = "a2dms", Base = "base",
    Level = "level", Grad = "grad", G = "g", B = "b", A = "a", P = "p", Trap = "trap",
    Zero = "zero",
    Width = "width", Height = "height", Depth = "depth", ChannelDataType = "channel_data_type",
    ChannelOrder = "channel_order", NormalizedCoords = "normalized_coords",
    ArraySize = "array_size", NumMipmapLevels = "num_mipmap_levels", NumSamples = "num_samples",
    ForceUnnormalizedCoords = "force_unnormalized_coords", FilterMode = "filter_mode",
    AddrMode0 = "addr_mode_0", AddrMode1 = "addr_mode_1", AddrMode2 = "addr_mode_2",
    MemoryLayout = "memory_layout",
    // Matrices; the fragments include `A` and `B`
    Load = "load", Store = "store", C = "c", D = "d", Mma = "mma", MmaAsync = "mma_async",
    Fence = "fence", Row = "row", Col = "col", Trans = "trans", Sp = "sp",
    SpOrderedMetadata = "sp::ordered_metadata", X1 = "x1", X2 = "x2", X4 = "x4", X8 = "x8",
    X16 = "x16", X32 = "x32", X64 = "x64", X128 = "x128",
    KindF16 = "kind::f16", KindTf32 = "kind::tf32", KindI8 = "kind::i8",
    KindF8f6f4 = "kind::f8f6f4", KindMxf8f6f4 = "kind::mxf8f6f4", KindMxf4 = "kind::mxf4",
    KindMxf4nvf4 = "kind::mxf4nvf4", BlockScale = "block_scale", ScaleVec1X = "scale_vec::1X",
    ScaleVec2X = "scale_vec::2X", ScaleVec4X = "scale_vec::4X", Block16 = "block16",
    Block32 = "block32",
    // Tensor memory
    Alloc = "alloc", Dealloc = "dealloc", RelinquishAllocPermit = "relinquish_alloc_permit",
    Cp = "cp", Shift = "shift", Commit = "commit", Ws = "ws", Ashift = "ashift",
    Exclusive = "exclusive",
    CtaGroup1 = "cta_group::1", CtaGroup2 = "cta_group::2", WaitLd = "wait::ld",
    WaitSt = "wait::st", FenceBeforeThreadSync = "fence::before_thread_sync",
    FenceAfterThreadSync = "fence::after_thread_sync", Pack16b = "pack::16b",
    Unpack16b = "unpack::16b",
    Tile16x64b = "16x64b", Tile16x128b = "16x128b", Tile16x256b = "16x256b", Tile32x32b = "32x32b",
    Tile16x32bx2 = "16x32bx2", Tile128x256b = "128x256b", Tile4x256b = "4x256b",
    Tile128x128b = "128x128b", Tile64x128b = "64x128b", Tile32x128b = "32x128b",
    Warpx20213 = "warpx2::02_13", Warpx20123 = "warpx2::01_23", Warpx4 = "warpx4",
    CollectorAFill = "collector::a::fill", CollectorAUse = "collector::a::use",
    CollectorALastuse = "collector::a::lastuse", CollectorADiscard = "collector::a::discard",
    CollectorB0Fill = "collector::b0::fill", CollectorB0Use = "collector::b0::use",
    CollectorB0Lastuse = "collector::b0::lastuse", CollectorB0Discard = "collector::b0::discard",
    CollectorB1Fill = "collector::b1::fill", CollectorB1Use = "collector::b1::use",
    CollectorB1Lastuse = "collector::b1::lastuse", CollectorB1Discard = "collector::b1::discard",
    CollectorB2Fill = "collector::b2::fill", CollectorB2Use = "collector::b2::use",
    CollectorB2Lastuse = "collector::b2::lastuse", CollectorB2Discard = "collector::b2::discard",
    CollectorB3Fill = "collector::b3::fill", CollectorB3Use = "collector::b3::use",
    CollectorB3Lastuse = "collector::b3::lastuse", CollectorB3Discard = "collector::b3::discard",
}

impl Type {
    /// The size of a value in bits. A predicate has one, and a texture's handle 64.
    pub const fn bits(self) -> u32 {
        use Type::*;
        match self {
            Pred | B1 => 1,
            U2 | S2 => 2,
            U4 | S4 | E2m1 => 4,
            B8 | U8 | S8 | E4m3 | E5m2 | E2m3 | E3m2 | E2m1x2 | Ue8m0 | Ue4m3 => 8,
            B16 | U16 | S16 | F16 | Bf16 => 16,
            E4m3x2 | E5m2x2 | E2m3x2 | E3m2x2 | E2m1x4 | Ue8m0x2 | S2f6x2 => 16,
            B32 | U32 | S32 | F32 | Tf32 | U16x2 | S16x2 | U8x4 | S8x4 | F16x2 | Bf16x2 => 32,
            E4m3x4 | E5m2x4 | E2m3x4 | E3m2x4 | E2m1p4x4 | Ue8m0x4 => 32,
            B64 | U64 | S64 | F64 | F32x2 | Texref | Samplerref | Surfref => 64,
            B128 | B8x16 | B6x16P32 | B4x16P64 => 128,
            B1024 => 1024,
        }
    }

    /// The size of a value in whole bytes.
    pub const fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// Whether values are signed integers, alone or packed.
    pub const fn is_signed(self) -> bool {
        use Type::*;
        matches!(self, S2 | S4 | S8 | S16 | S32 | S64 | S16x2 | S8x4)
    }

    /// Whether values are unsigned integers, alone or packed.
    pub const fn is_unsigned(self) -> bool {
        use Type::*;
        matches!(self, U2 | U4 | U8 | U16 | U32 | U64 | U16x2 | U8x4)
    }

    /// Whether values are bits with no meaning of their own.
    pub const fn is_untyped(self) -> bool {
        use Type::*;
        matches!(self, B1 | B8 | B16 | B32 | B64 | B128 | B1024 | B8x16 | B6x16P32 | B4x16P64)
    }

    /// Whether values refer to a texture, a sampler or a surface.
    pub const fn is_opaque(self) -> bool {
        matches!(self, Self::Texref | Self::Samplerref | Self::Surfref)
    }

    /// Whether values are floating-point numbers of any format, alone or packed.
    pub const fn is_float(self) -> bool {
        let is_integer = self.is_signed() || self.is_unsigned() || self.is_untyped();
        !(is_integer || self.is_opaque() || matches!(self, Self::Pred))
    }
}

/// The dimensions of a matrix operation, such as `m16n8k16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub m: u16,
    pub n: u16,
    /// Zero in the shapes of `ldmatrix` and its kin, such as `m8n8`.
    pub k: u16,
}

impl FromStr for Shape {
    type Err = ();

    fn from_str(word: &str) -> Result<Self, ()> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('0'));
        let parse = || {
            let (m, rest) = word.strip_prefix('m')?.split_once('n')?;
            let (n, k) = rest.split_once('k').map_or((rest, Some(0)), |(n, k)| (n, number(k)));
            Some(Self { m: number(m)?, n: number(n)?, k: k? })
        };
        parse().ok_or(())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self { m, n, k: 0 } => write!(formatter, "m{m}n{n}"),
            Self { m, n, k } => write!(formatter, "m{m}n{n}k{k}"),
        }
    }
}
