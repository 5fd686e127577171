# wmma, whose `.aligned` is implied before PTX 6.3

let layout = row|col
let square = m16n16k16|m8n32k16|m32n8k16
let byte = s8|u8
let nibble = s4|u4
let fetch = sync aligned? $layout global|$own_shared?
let load_a = out A*a, [0], u32?
let load_b = out A*b, [0], u32?
let load_c = out A*c, [0], u32?
let store_d = [0], A*c, u32?
wmma load a $fetch $square f16|bf16|$byte : $load_a
wmma load a $fetch m16n16k8 tf32 : $load_a
wmma load a $fetch m8n8k4 f64 : $load_a
wmma load a $fetch m8n8k32 $nibble : $load_a
wmma load a $fetch m8n8k128 b1 : $load_a
wmma load b $fetch $square f16|bf16|$byte : $load_b
wmma load b $fetch m16n16k8 tf32 : $load_b
wmma load b $fetch m8n8k4 f64 : $load_b
wmma load b $fetch m8n8k32 $nibble : $load_b
wmma load b $fetch m8n8k128 b1 : $load_b
wmma load c $fetch $square f16|f32|s32 : $load_c
wmma load c $fetch m16n16k8 f32 : $load_c @ 7.0 sm_80
wmma load c $fetch m8n8k4 f64 : $load_c
wmma load c $fetch m8n8k32|m8n8k128 s32 : $load_c @ 6.3 sm_75
wmma store d $fetch $square f16|f32|s32 : $store_d
wmma store d $fetch m16n16k8 f32 : $store_d @ 7.0 sm_80
wmma store d $fetch m8n8k4 f64 : $store_d
wmma store d $fetch m8n8k32|m8n8k128 s32 : $store_d @ 6.3 sm_75
never wmma load a col $nibble|b1
never wmma load b row $nibble|b1

let fragments = out A*c, B*a, C*b, D*c
let multiply = mma sync aligned? $layout $layout
wmma $multiply $square f16|f32 f16|f32 : out A*c, f16*a, f16*b, B*c
wmma $multiply satfinite? $square s32 s8 s8 s32 : $fragments
wmma $multiply satfinite? $square s32 u8 u8 s32 : $fragments
wmma $multiply $square f32 bf16 bf16 f32 : $fragments
wmma $multiply m16n16k8 f32 tf32 tf32 f32 : $fragments
wmma $multiply $round? m8n8k4 f64 f64 f64 f64 : $fragments
wmma mma sync aligned? row col satfinite? m8n8k32 s32 s4 s4 s32 : $fragments
wmma mma sync aligned? row col satfinite? m8n8k32 s32 u4 u4 s32 : $fragments
wmma mma xor|and popc sync aligned? row col m8n8k128 s32 b1 b1 s32 : $fragments
need wmma @ 6.0 sm_70
need wmma !aligned @ implied_alignment
need wmma s32|$byte @ 6.3 sm_72
need wmma $nibble|b1 @ 6.3 sm_75
need wmma|mma bf16|tf32|f64 @ 7.0 sm_80
need wmma|mma and @ 7.1 sm_80

# mma

let dense = sync aligned row col
let float8 = e4m3|e5m2
let tiny = $float8|e3m2|e2m3|e2m1
let scales = braced b32, u16*2, braced b32, u16*2
mma sync aligned $layout $layout m8n8k4 f16|f32 f16 f16 f16 : $fragments @ 6.4 sm_70
mma sync aligned $layout $layout m8n8k4 f32 f16 f16 f32 : $fragments @ 6.4 sm_70
mma $dense m16n8k8 f16 f16 f16 f16 : $fragments @ 6.5 sm_75
mma $dense m16n8k8 f32 f16 f16 f32 : $fragments @ 6.5 sm_75
mma $dense m16n8k16 f16 f16 f16 f16 : $fragments @ 7.0 sm_80
mma $dense m16n8k16 f32 f16 f16 f32 : $fragments @ 7.0 sm_80
mma $dense m16n8k8|m16n8k16 f32 bf16 bf16 f32 : $fragments
mma $dense m16n8k4|m16n8k8 f32 tf32 tf32 f32 : $fragments
mma $dense $round? m8n8k4 f64 f64 f64 f64 : $fragments
mma $dense $round? m16n8k4|m16n8k8|m16n8k16 f64 f64 f64 f64 : $fragments @ 7.8 sm_90
mma $dense m16n8k32 f32 $float8 $float8 f32 : $fragments @ 8.4 sm_89
mma $dense m16n8k16 f32 $float8 $float8 f32 : $fragments @ 8.7 sm_89
mma $dense m16n8k16|m16n8k32 f16 $float8 $float8 f16 : $fragments @ 8.7 sm_89
mma $dense satfinite? m8n8k16 s32 $byte $byte s32 : $fragments @ 6.5 sm_75
mma $dense satfinite? m16n8k16|m16n8k32 s32 $byte $byte s32 : $fragments @ 7.0 sm_80
mma $dense satfinite? m8n8k32 s32 $nibble $nibble s32 : $fragments @ 6.5 sm_75
mma $dense satfinite? m16n8k32|m16n8k64 s32 $nibble $nibble s32 : $fragments @ 7.0 sm_80
mma $dense xor|and popc m8n8k128 s32 b1 b1 s32 : $fragments @ 7.0 sm_75
mma $dense xor|and popc m16n8k128|m16n8k256 s32 b1 b1 s32 : $fragments @ 7.0 sm_80

let mx8 = kind::mxf8f6f4 block_scale scale_vec::1X?
let mx4 = kind::mxf4 block_scale scale_vec::2X?
let nv4 = kind::mxf4nvf4 block_scale
mma $dense kind::f8f6f4 m16n8k32 f16 $tiny $tiny f16 : $fragments
mma $dense kind::f8f6f4 m16n8k32 f32 $tiny $tiny f32 : $fragments
mma $dense $mx8 m16n8k32 f32 $tiny $tiny f32 ue8m0 : $fragments, $scales
mma $dense $mx4 m16n8k64 f32 e2m1 e2m1 f32 ue8m0 : $fragments, $scales
mma $dense $nv4 scale_vec::2X m16n8k64 f32 e2m1 e2m1 f32 ue8m0 : $fragments, $scales
mma $dense $nv4 scale_vec::4X m16n8k64 f32 e2m1 e2m1 f32 ue4m3 : $fragments, $scales
mma $dense $nv4 scale_vec::4X m16n8k64 f32 e2m1 e2m1 f32 ue8m0 : $fragments, $scales @ 9.1
need mma kind::f8f6f4|block_scale @ 8.7 sm_120f

let sparse = sp|sp::ordered_metadata $dense
let ordered = sp::ordered_metadata $dense
let selected = $fragments, braced b32, const u32 0..3
mma $sparse m16n8k16|m16n8k32 f16 f16 f16 f16 : $selected
mma $sparse m16n8k16|m16n8k32 f32 f16 f16 f32 : $selected
mma $sparse m16n8k16|m16n8k32 f32 bf16 bf16 f32 : $selected
mma $sparse m16n8k8|m16n8k16 f32 tf32 tf32 f32 : $selected
mma $sparse m16n8k64 f32 $float8 $float8 f32 : $selected @ 8.4 sm_89
mma $sparse satfinite? m16n8k32|m16n8k64 s32 $byte $byte s32 : $selected
mma $sparse satfinite? m16n8k64|m16n8k128 s32 $nibble $nibble s32 : $selected
mma $ordered kind::f8f6f4 m16n8k64 f16 $tiny $tiny f16 : $selected
mma $ordered kind::f8f6f4 m16n8k64 f32 $tiny $tiny f32 : $selected
mma $ordered $mx8 m16n8k64 f32 $tiny $tiny f32 ue8m0 : $selected, $scales
mma $ordered $mx4 m16n8k128 f32 e2m1 e2m1 f32 ue8m0 : $selected, $scales
mma $ordered $nv4 scale_vec::2X m16n8k128 f32 e2m1 e2m1 f32 ue8m0 : $selected, $scales
mma $ordered $nv4 scale_vec::4X m16n8k128 f32 e2m1 e2m1 f32 ue4m3 : $selected, $scales
mma $ordered $nv4 scale_vec::4X m16n8k128 f32 e2m1 e2m1 f32 ue8m0 : $selected, $scales @ 9.1
need mma sp @ 7.1 sm_80
need mma sp::ordered_metadata @ 8.5 sm_80
need mma sp::ordered_metadata kind::mxf4|kind::mxf4nvf4 @ sm_120a sm_121a

# Moving matrices

let padded = b8x16 b6x16_p32|b4x16_p64
let matrices = b32*matrices
ldmatrix sync aligned x1|x2|x4 trans? $own_shared? m8n8 b16 : out $matrices, [0] @ 6.5 sm_75
ldmatrix sync aligned x1|x2 trans $own_shared? m16n16 b8 : out $matrices, [0]
ldmatrix sync aligned x1|x2 trans $own_shared? m16n16 $padded : out $matrices, [0]
ldmatrix sync aligned x1|x2|x4 $own_shared? m8n16 $padded : out $matrices, [0]
ldmatrix sync aligned x1|x2|x4 $own_shared? m8n16 s8 s4 : out $matrices, [0] @ 9.4 sm_90a $any_blackwell
stmatrix sync aligned x1|x2|x4 trans? $own_shared? m8n8 b16 : [0], $matrices @ 7.8 sm_90
stmatrix sync aligned x1|x2|x4 trans $own_shared? m16n8 b8 : [0], $matrices
need ldmatrix|stmatrix b8|b8x16 @ 8.6 $any_blackwell
movmatrix sync aligned trans m8n8 b16 : out b32, b32 @ 7.8 sm_75

# wgmma; `nN` stands for each multiple of 8 up to 256, and `nI` for those that integers allow

let issue = mma_async sync aligned
let issue_sparse = mma_async sp sync aligned
let from_shared = inout A*c, b64, b64
let from_registers = inout A*c, B*a, b64
let metadata = b32, const u32 0..3
let sign = const s32 -1..1/2
let scaled = pred, $sign, $sign
let flag = const u32 0..1
wgmma $issue m64nNk16 f16|f32 f16 f16 : $from_shared, $scaled, $flag, $flag
wgmma $issue m64nNk16 f16|f32 f16 f16 : $from_registers, $scaled, $flag
wgmma $issue m64nNk16 f32 bf16 bf16 : $from_shared, $scaled, $flag, $flag
wgmma $issue m64nNk16 f32 bf16 bf16 : $from_registers, $scaled, $flag
wgmma $issue m64nNk8 f32 tf32 tf32 : $from_shared, $scaled
wgmma $issue m64nNk8 f32 tf32 tf32 : $from_registers, $scaled
wgmma $issue m64nNk32 f16|f32 $float8 $float8 : $from_shared, $scaled
wgmma $issue m64nNk32 f16|f32 $float8 $float8 : $from_registers, $scaled
wgmma $issue satfinite? m64nIk32 s32 $byte $byte : $from_shared, pred
wgmma $issue satfinite? m64nIk32 s32 $byte $byte : $from_registers, pred
wgmma $issue and popc m64nIk256 s32 b1 b1 : $from_shared, pred
wgmma $issue and popc m64nIk256 s32 b1 b1 : $from_registers, pred
wgmma $issue_sparse m64nNk32 f16|f32 f16 f16 : $from_shared, $metadata, $scaled, $flag, $flag
wgmma $issue_sparse m64nNk32 f16|f32 f16 f16 : $from_registers, $metadata, $scaled, $flag
wgmma $issue_sparse m64nNk32 f32 bf16 bf16 : $from_shared, $metadata, $scaled, $flag, $flag
wgmma $issue_sparse m64nNk32 f32 bf16 bf16 : $from_registers, $metadata, $scaled, $flag
wgmma $issue_sparse m64nNk16 f32 tf32 tf32 : $from_shared, $metadata, $scaled
wgmma $issue_sparse m64nNk16 f32 tf32 tf32 : $from_registers, $metadata, $scaled
wgmma $issue_sparse m64nNk64 f16|f32 $float8 $float8 : $from_shared, $metadata, $scaled
wgmma $issue_sparse m64nNk64 f16|f32 $float8 $float8 : $from_registers, $metadata, $scaled
wgmma $issue_sparse satfinite? m64nIk64 s32 $byte $byte : $from_shared, $metadata, pred
wgmma $issue_sparse satfinite? m64nIk64 s32 $byte $byte : $from_registers, $metadata, pred
wgmma fence|commit_group sync aligned
wgmma wait_group sync aligned : const u32
need wgmma @ 8.0 sm_90a
need wgmma sp @ 8.2
need wgmma s8 u8 @ 8.4

# Tensor memory

let tile = 16x64b|16x128b|16x256b|32x32b|16x32bx2
let repeat = x2|x4|x8|x16|x32|x64|x128
let split = const u32 if 16x32bx2
tcgen05 alloc $cta_group sync aligned shared::cta? b32 : [0], u32 32..512/x2
tcgen05 dealloc $cta_group sync aligned b32 : A, u32 32..512/x2
tcgen05 alloc exclusive $cta_group sync aligned shared::cta? b32 : [0], u32 32..512/32 @ 9.4
tcgen05 dealloc exclusive $cta_group sync aligned b32 : A, u32 32..512/32 @ 9.4
tcgen05 relinquish_alloc_permit $cta_group sync aligned
tcgen05 ld sync aligned $tile x1|$repeat pack::16b? b32 : out $matrices, [0], $split
tcgen05 ld red sync aligned 32x32b|16x32bx2 $repeat min|max abs? NaN? f32
    : out $matrices, out A, [0], $split
tcgen05 ld red sync aligned 32x32b|16x32bx2 $repeat min|max $word : out $matrices, out A, [0], $split
tcgen05 st sync aligned $tile x1|$repeat unpack::16b? b32 : [0], $split, $matrices
tcgen05 wait::ld|wait::st sync aligned
tcgen05 cp $cta_group 128x256b|4x256b|128x128b : [0], b64
tcgen05 cp $cta_group 128x256b|4x256b|128x128b $padded : [0], b64
tcgen05 cp $cta_group 64x128b warpx2::02_13|warpx2::01_23 : [0], b64
tcgen05 cp $cta_group 64x128b warpx2::02_13|warpx2::01_23 $padded : [0], b64
tcgen05 cp $cta_group 32x128b warpx4 : [0], b64
tcgen05 cp $cta_group 32x128b warpx4 $padded : [0], b64
tcgen05 shift $cta_group down : [0] @ sm_100a sm_103a sm_110a
tcgen05 fence::before_thread_sync|fence::after_thread_sync
tcgen05 commit $cta_group mbarrier::arrive::one shared::cluster? $multicasting? b64
    : [0], $multicast
never tcgen05 16x128b|16x256b x128
never tcgen05 16x256b x64

let collect_a = collector::a::fill|collector::a::use|collector::a::lastuse|collector::a::discard
let collect_b0 = collector::b0::fill|collector::b0::use|collector::b0::lastuse|collector::b0::discard
let collect_b1 = collector::b1::fill|collector::b1::use|collector::b1::lastuse|collector::b1::discard
let collect_b2 = collector::b2::fill|collector::b2::use|collector::b2::lastuse|collector::b2::discard
let collect_b3 = collector::b3::fill|collector::b3::use|collector::b3::lastuse|collector::b3::discard
let kind = kind::f16|kind::tf32|kind::f8f6f4|kind::i8
let block_scaled = kind::mxf8f6f4|kind::mxf4|kind::mxf4nvf4 block_scale
    scale_vec::1X|scale_vec::2X|scale_vec::4X|block16|block32?
let stationary = mma ws sp? cta_group::1 $kind $collect_b0|$collect_b1|$collect_b2|$collect_b3?
let described = b64, [0] if sp, b32
let accumulated = b32*lanes?, pred, const u32 0..15? if kind::f16|kind::tf32
tcgen05 mma sp? $cta_group $kind $collect_a? : [0], b64, $described, $accumulated
tcgen05 mma sp? $cta_group $kind ashift? $collect_a? : [0], [0], $described, $accumulated
tcgen05 mma sp? $cta_group $block_scaled $collect_a? : [0], b64, $described, [0], [0], pred
tcgen05 mma sp? $cta_group $block_scaled $collect_a? : [0], [0], $described, [0], [0], pred
tcgen05 $stationary : [0], b64, $described, pred, b64?
tcgen05 $stationary : [0], [0], $described, pred, b64?
never tcgen05 ashift collector::a::fill|collector::a::use
need tcgen05 @ 8.6 $datacenter_blackwell
need tcgen05 red @ 8.8 sm_103f sm_110f
need tcgen05 kind::i8 @ sm_100a sm_110a
need tcgen05 kind::mxf4nvf4 @ 8.7
need tcgen05 block16|block32 @ 8.8
