//! The named differences between generations that the table of forms cannot show.

bitflags::bitflags! {
    /// Something that a generation has, or demands.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Feature: u64 {
        /// Blocks form clusters, and reach each other's shared memory.
        const CLUSTERS = 1;
        /// `WARPSYNC.COLLECTIVE`: lanes meet although they wait at different instructions, and groups
        /// that run one instruction at the same time are kept apart.
        const COLLECTIVE_FORM = 1 << 1;
        /// A branch can ask all the lanes of its warp, as `BRA.U.ANY` does.
        const VOTING_BRANCH = 1 << 2;
        /// `LEPC` adds a distance to its own address.
        const LEPC_OFFSET = 1 << 3;
        /// `BSSY` needs a barrier that has been cleared.
        const EXPLICIT_BARRIER_CLEARING = 1 << 4;
        /// `BAR.DEFER_BLOCKING`, where all the lanes of the warp come to it.
        const DEFERRED_BARRIERS = 1 << 5;
        /// The same where they may not.
        const DEFERRED_DIVERGENT_BARRIERS = 1 << 6;

        /// The low word of a generic address of shared memory is its shared address, and a special
        /// register has the high word. Otherwise bank 0 has the window's address.
        const ALIGNED_SHARED_WINDOW = 1 << 7;
        /// The system's bytes of shared memory come before the kernel's own, and not after them.
        const LEADING_RESERVED_SHARED = 1 << 8;
        /// Bank 0 has the generic addresses of the parameters' two ends. Otherwise it has that of the
        /// bank, and the offset of their end.
        const PARAMETER_POINTERS = 1 << 9;
        /// Global accesses name a descriptor.
        const MEMORY_DESCRIPTORS = 1 << 10;
        /// An access must say when its descriptor is a cache policy.
        const POLICY_FLAG = 1 << 11;
        /// `ATOMS.POPC.INC`, which counts the lanes that run it.
        const COUNTING_ATOMICS = 1 << 12;
        /// A compare-and-swap of global memory may read the null register.
        const NULL_SWAP_OPERANDS = 1 << 13;
        /// A texture's handle is in a uniform register, and not in a general one.
        const UNIFORM_TEXTURE_HANDLES = 1 << 14;
        /// Some fetches with gradients are calls to the driver.
        const GRADIENT_CALLS = 1 << 15;
        /// A special register has the number of a multiprocessor's warps.
        const WARP_COUNT_REGISTER = 1 << 16;

        /// `FMNMX.NAN`
        const NAN_EXTREMES = 1 << 17;
        /// Sums and multiplications of `bf16`, and not only the fused one.
        const BFLOAT_ARITHMETIC = 1 << 18;
        /// `mma` of `f16` and of bytes at twice Turing's depth.
        const DEEP_MMA = 1 << 19;
        /// `mma` of every type that is narrower than `f16` and that PTX gives the target.
        const NARROW_MMA = 1 << 20;

        /// Accesses to shared memory keep their order against later loads and barriers.
        const ORDERED_MEMORY_PIPE = 1 << 21;
        /// A call takes longer than its stall says, and ptxas counts on that.
        const SLOW_CALLS = 1 << 22;
        /// The reuse flags of a texture instruction mark the ends of a batch instead.
        const TEXTURE_BATCH_FLAGS = 1 << 23;
        /// ptxas passes time with a uniform instruction that never runs, and not with `NOP`.
        const UNIFORM_FILLER = 1 << 24;

        /// The driver may need to be told of a kernel's control flow, its frame and its use of
        /// `%ctaid.z`. Hopper's is known to do without.
        const CONTROL_RECORDS = 1 << 25;
        /// From CUDA 12.6, the driver's functions leave the general registers above R21 alone.
        const FRUGAL_DRIVER = 1 << 26;
        /// nvdisasm's text shows every operand, so each instruction can be parsed again.
        const EDITABLE_TEXT = 1 << 27;

        /// Arithmetic reads constant banks. Otherwise only loads do.
        const CONSTANT_OPERANDS = 1 << 28;
        /// Moves and sums may go to the multiplier, as left shifts always may.
        const MULTIPLIED_SUMS = 1 << 29;
        /// `HFMA2.MMA`, which runs beside the usual pipe for halves.
        const SECOND_HALF_PIPE = 1 << 30;
        /// `ATOMS.CAST.SPIN` gives a predicate, and not a word.
        const PREDICATE_SWAPS = 1 << 31;
        /// `mma` of eight rows of integers, and of doubles in more than one shape.
        const ALL_MMA_SHAPES = 1 << 32;
        /// A sparse `mma` takes the positions of its elements in any order.
        const UNORDERED_SPARSE_MMA = 1 << 33;
        /// A bulk copy from global memory can go to another block of the cluster.
        const REMOTE_BULK_COPIES = 1 << 34;
        /// Tensor maps are also cached as constants, which a fence must drop.
        const CACHED_TENSOR_MAPS = 1 << 35;
        /// `R2UR` takes a value that differs between lanes only from an elected one.
        const ELECTED_BROADCASTS = 1 << 36;
        /// Bulk copies reach the endpoints of the fabric.
        const FABRIC_COPIES = 1 << 37;
        /// A tensor map may have elements of four and six bits.
        const PACKED_TENSORS = 1 << 38;
        /// It may swizzle spans of 96 bytes.
        const SWIZZLE_OF_96 = 1 << 39;
        /// The chip is two dies, each with memory of its own.
        const TWO_DIES = 1 << 40;
    }
}

bitflags::bitflags! {
    /// Where a generation's encoding, or nvdisasm's text for it, departs from the reference's.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Syntax: u16 {
        /// The distance of a branch lies in one run of bits.
        const UNSPLIT_TARGETS = 1;
        /// `[RZ.U32+UR4]` has no encoding of its own.
        const NARROW_BASE_REQUIRED = 1 << 1;
        /// `REDG` is called `RED`, and the shape `8x8x4` is `884`.
        const SHORT_NAMES = 1 << 2;
        /// An address hides its descriptor unless that is a cache policy, and a null base's width.
        const TERSE_ADDRESSES = 1 << 3;
        /// The mask of `P2R` is signed.
        const SIGNED_MASKS = 1 << 4;
        /// `F2FP` hides the types `F16` and `F32`.
        const IMPLIED_PACK_TYPES = 1 << 5;
        /// A lone half that `HADD2` adds is written as a pair.
        const PAIRED_HALVES = 1 << 6;
        /// `ISETP` hides a last predicate that is true.
        const OPTIONAL_CARRY = 1 << 7;
        /// The offset of an `LDSM` without a base is unsigned.
        const UNSIGNED_MATRIX_OFFSETS = 1 << 8;
        /// The number of a uniform register takes eight bits.
        const WIDE_UNIFORM_FIELDS = 1 << 9;
        /// `IADD3` shows its carries even when they are discarded.
        const SHOWN_CARRIES = 1 << 10;
        /// `UTCOMMA.4X` is called `UTCOMMA.BLOCK16`.
        const BLOCK_SIZES = 1 << 11;
        /// `F32ADD` is called `HPADD`.
        const PRECISE_SUMS = 1 << 12;
    }
}
