# mbarriers

let arrive = arrive|arrive_drop
let releasing = release|relaxed? cta|cluster?
let acquiring = acquire|relaxed? cta|cluster?
mbarrier check_layout layout::v0|layout::v1 shared::cta? b64 : out pred, [0]
mbarrier init layout::v0|layout::v1? $own_shared? b64 : [0], u32
mbarrier inval $own_shared? b64 : [0]
mbarrier expect_tx|complete_tx relaxed? cta|cluster? $any_shared? b64 : [0], u32 @ 8.0 sm_90
mbarrier $arrive $releasing $own_shared? b64 : out sink A, [0]
mbarrier $arrive $releasing $own_shared? b64 : out sink A, [0], u32 @ 7.8 sm_90
mbarrier $arrive $releasing shared::cluster b64 : discard, [0], u32? @ 8.0 sm_90
mbarrier $arrive expect_tx $releasing $own_shared? b64 : out sink A, [0], u32 @ 8.0 sm_90
mbarrier $arrive expect_tx $releasing shared::cluster b64 : discard, [0], u32 @ 8.0 sm_90
mbarrier $arrive noComplete release? cta? $own_shared? b64 : out sink A, [0], u32
let primary = phase_type::primary
let phase = $primary|phase_type::conditional
let waiting = $acquiring $own_shared? b64
let reported = pair pred, out b8
mbarrier test_wait $waiting : out pred, [0], A
mbarrier test_wait $primary $waiting : out paired pred, [0], A
mbarrier test_wait $primary $waiting : $reported, [0], A
mbarrier test_wait parity phase_type::conditional? $waiting : out pred, [0], u32 @ 7.1
mbarrier test_wait parity $primary $waiting : out paired pred, [0], u32
mbarrier test_wait parity $primary $waiting : $reported, [0], u32
mbarrier try_wait $waiting : out pred, [0], A, u32? @ 7.8 sm_90
mbarrier try_wait $primary $waiting : out paired pred, [0], A, u32?
mbarrier try_wait $primary $waiting : $reported, [0], A, u32?
mbarrier try_wait parity phase_type::conditional? $waiting : out pred, [0], u32, u32? @ 7.8 sm_90
mbarrier try_wait parity $primary $waiting : out paired pred, [0], u32, u32?
mbarrier try_wait parity $primary $waiting : $reported, [0], u32, u32?
mbarrier pending_count layout::v0? b64 : out u32, A
need mbarrier layout::v0|layout::v1|$phase @ 9.3 sm_90
never mbarrier acquire|release|relaxed !cta|cluster
never mbarrier cta|cluster !acquire|release|relaxed
need mbarrier|cp @ 7.0 sm_80
need mbarrier acquire|release|cta|cluster @ 8.0
need mbarrier $arrive|test_wait|try_wait relaxed @ 8.0 sm_90

# Copies by one thread

let copying = $own_shared global L2::cache_hint? $prefetch?
cp async ca $copying : [0], [1], const u32 4..16/x2, u32?, $policy
cp async ca $copying : [0], [1], const u32 4..16/x2, reg pred, $policy @ 7.5
cp async cg $copying : [0], [1], const u32 16..16, u32?, $policy
cp async cg $copying : [0], [1], const u32 16..16, reg pred, $policy @ 7.5
cp async commit_group|wait_all
cp async wait_group : const u32
cp async mbarrier arrive noinc? $own_shared? b64 : [0]

# Bulk copies

let multicasting = multicast::cluster|multicast::cluster::16b
let multicast = b16 if $multicasting
let ignored = u32 if ignore_oob
let to_own = shared::cta global $complete L2::cache_hint? ignore_oob?
let to_any = shared::cluster global $complete $multicasting? L2::cache_hint?
let to_other = shared::cluster shared::cta $complete
let from_own = global shared::cta bulk_group L2::cache_hint? cp_mask?
cp async bulk weak? $to_own : [0], [1], u32, $ignored, $ignored, [0], $policy @ 8.6
cp async bulk weak? $to_any : [0], [1], u32, [0], $multicast, $policy
cp async bulk weak? $to_other : [0], [1], u32, [0]
cp async bulk weak? $from_own : [0], [1], u32, $policy, b16 if cp_mask
cp async bulk relaxed $scope $to_own b128 : [0], [1], u32, $ignored, $ignored, [0], $policy
cp async bulk relaxed $scope $to_any b128 : [0], [1], u32, [0], $multicast, $policy
cp async bulk relaxed cta|cluster $to_other b128 : [0], [1], u32, [0]
cp async bulk relaxed $scope $from_own b128 : [0], [1], u32, $policy, b16 if cp_mask
cp async bulk prefetch L2 global L2::cache_hint? : [0], u32, $policy
cp async bulk commit_group
cp async bulk wait_group read? : const u32
cp async bulk wait_group sync_restrict::proxy::async : const u32 @ 9.5
need cp bulk @ 8.0 sm_90
need cp cp_mask @ 8.6 sm_100
need cp ignore_oob @ 9.2
need cp|tcgen05 multicast::cluster::16b @ 9.4
never cp $scope !relaxed
never cp relaxed !$scope

let to_cluster = reduce async bulk relaxed? cta|cluster? shared::cluster shared::cta $complete
cp $to_cluster and|or|xor b32 : [0], [1], u32, [0]
cp $to_cluster add $word|u64 : [0], [1], u32, [0]
cp $to_cluster min|max $word : [0], [1], u32, [0]
cp $to_cluster inc|dec u32 : [0], [1], u32, [0]

let to_global = reduce async bulk $strongly global shared::cta bulk_group L2::cache_hint?
cp $to_global and|or|xor b32|b64 : [0], [1], u32, $policy
cp $to_global add $word|u64|f32|f64 : [0], [1], u32, $policy
cp $to_global add noftz f16|bf16 : [0], [1], u32, $policy
cp $to_global add noftz f32 : [0], [1], u32, $policy @ 9.4
cp $to_global min|max $word|u64|s64|f16|bf16 : [0], [1], u32, $policy
cp $to_global inc|dec u32 : [0], [1], u32, $policy

# Tensor copies

let rank = 1d|2d|3d|4d|5d
let columns = im2col|im2col::w|im2col::w::128
let load_mode = tile|tile::gather4|$columns
let cta_group = cta_group::1|cta_group::2
let tensor = tensor s32*rank
let offsets = u16*offsets if $columns
cp async bulk tensor $rank shared::cta global $load_mode? $complete $cta_group? L2::cache_hint?
    : [0], $tensor, [0], $offsets, $policy @ 8.6
cp async bulk tensor $rank shared::cluster global $load_mode? $complete $multicasting?
    $cta_group? L2::cache_hint? : [0], $tensor, [0], $offsets, $multicast, $policy
cp async bulk tensor $rank global shared::cta tile|tile::scatter4|im2col_no_offs? bulk_group
    L2::cache_hint? : $tensor, [1], $policy
cp reduce async bulk tensor $rank global shared::cta add|min|max|inc|dec|and|or|xor
    tile|im2col_no_offs? bulk_group L2::cache_hint? : $tensor, [1], $policy
cp async bulk prefetch tensor $rank L2 global $load_mode? L2::cache_hint? : $tensor, $offsets, $policy
never cp $columns|im2col_no_offs 1d|2d
never cp tile::gather4|tile::scatter4 1d|3d|4d|5d
need cp tile::gather4|im2col::w @ 8.6 sm_100
need cp tile::gather4|im2col::w shared::cluster|prefetch @ $datacenter_blackwell
need cp tile::scatter4|im2col::w::128|$cta_group @ 8.6 $datacenter_blackwell

# The fabric

let fabric = async shared::cta mbarrier::report::fabric relaxed sys
let writing = $fabric mbarrier::complete_tx::16B L2::cache_hint?
let place = endpoint u64*1
let written = endpoint u64*counted, [0], u32, [0]
let red = try_red multimem? $writing counted::bytes?
let updated = $place, [0], [0], [0], $policy
let pulling = try_pullred multimem $fabric $complete sync
let pulled = [0], $place, u32, [0], const s32 -1..-1
fabric submit op_restrict::fetching?
fabric submit commit_group @ 9.5
fabric wait sync_restrict::reads
fabric wait sync_restrict::read : const u32 @ 9.5
fabric try_get $fabric $complete L2::cache_hint? b128 : [0], $place, u32, [0], $policy
fabric try_put multimem? $writing counted::bytes|cp_mask? b128 : $written, b16 if cp_mask, $policy
fabric $red and|or|xor b32|b64 : $written, $policy
fabric $red min|max $word|u64|s64|f16|bf16 : $written, $policy
fabric $red add u32|u64|f16|bf16|f32|f64 : $written, $policy
fabric try_atom $writing and|or|xor b32|b64 : $updated
fabric try_atom $writing exch|cas b32|b64|b128 : $updated
fabric try_atom $writing min|max u32|u64|f16x2|bf16x2 : $updated
fabric try_atom $writing add u32|u64|f16x2|bf16x2|f32|f64 : $updated
fabric $pulling and|or|xor b32|b64 : $pulled
fabric $pulling min|max $word|u64|s64|f16|bf16|e4m3|e5m2 : $pulled
fabric $pulling add u32|u64|f16|bf16|f32 : $pulled
fabric $pulling add acc::f32 f16|bf16 : $pulled
fabric $pulling add acc::f16 e4m3|e5m2 : $pulled
need fabric @ 9.3 sm_100
need fabric try_atom|L2::cache_hint @ 9.4
need fabric acc::f32|e4m3|e5m2 @ $datacenter_blackwell sm_120a sm_121a

# Tensor maps

let descriptor = global|shared::cta? b1024
tensormap replace tile global_address $descriptor b64 : [0], B
tensormap replace tile rank $descriptor b32 : [0], B
tensormap replace tile box_dim|global_dim|element_stride $descriptor b32 : [0], const u32 0..4, B
tensormap replace tile global_stride $descriptor b64 : [0], const u32 0..4, B
tensormap replace tile elemtype $descriptor b32 : [0], const B 0..15
tensormap replace tile interleave_layout $descriptor b32 : [0], const B 0..2
tensormap replace tile swizzle_mode $descriptor b32 : [0], const B 0..4
tensormap replace tile fill_mode $descriptor b32 : [0], const B 0..1
tensormap replace tile swizzle_atomicity $descriptor b32 : [0], const B 0..3 @ 8.6 $any_blackwell
need tensormap replace @ 8.3 sm_90a $any_blackwell
tensormap cp_fenceproxy global shared::cta tensormap::generic release $scope sync aligned
    : [0], [1], const u32 128..128 @ 8.3 sm_90
