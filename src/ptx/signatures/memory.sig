# Loads and stores

let stored = b8|u8|s8|$scalar|b128
let vector = v2|v4|v8
let l1_eviction = L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate
let l2_eviction = L2::evict_normal|L2::evict_first|L2::evict_last
let hints = $l1_eviction? $l2_eviction? L2::cache_hint?
let prefetch = L2::64B|L2::128B|L2::256B
let writable = global|local|$any_shared|param|param::func
let readable = $writable|const|param::entry
let private = local|const|param|param::entry|param::func
let loaded = out loose A*vector, [0]

ld weak? $readable? $hints $prefetch? $vector? $stored : $loaded, $policy
ld weak? $readable? ca|cg|cs|lu|cv L2::cache_hint? $prefetch? $vector? $stored : $loaded, $policy
ld global nc $hints $prefetch? $vector? $stored : $loaded, $policy @ 3.1 sm_32
ld global ca|cg|cs nc L2::cache_hint? $prefetch? $vector? $stored : $loaded, $policy @ 3.1 sm_32
ld volatile global|$any_shared? $prefetch? $vector? $stored : $loaded
ld volatile local $vector? $stored : $loaded @ 9.1
ld relaxed|acquire $scope global|$any_shared? $hints $prefetch? $vector? $stored
    : $loaded, $policy @ 6.0 sm_70
ld mmio relaxed sys global? $stored : $loaded @ 8.2 sm_70
ld mmio acquire sys global? $stored : $loaded @ 9.3 sm_75
ld global? proxy::readonly v2|v4? $stored : $loaded @ 9.4 sm_90
ldu global? v2|v4? $stored : $loaded

let storing = [0], loose A*vector
st weak? $writable? $hints $vector? $stored : $storing, $policy
st weak? $writable? wb|cg|cs|wt L2::cache_hint? $vector? $stored : $storing, $policy
st volatile global|$any_shared? $vector? $stored : $storing
st volatile local $vector? $stored : $storing @ 9.1
st relaxed|release $scope global|$any_shared? $hints $vector? $stored : $storing, $policy @ 6.0 sm_70
st mmio relaxed sys global? $stored : $storing @ 8.2 sm_70
st mmio release sys global? $stored : $storing @ 9.3 sm_75

let thirty_two = b32|$word|f32
let sixty_four = b64|u64|s64|f64
need ld|st $l1_eviction @ 7.4 sm_70
need ld|st $l2_eviction @ 8.8 sm_100
need ld|st v8 @ 8.8 sm_100
need ld|st v4 $sixty_four @ 8.8 sm_100
never ld|st|atom|red $l1_eviction|$l2_eviction|$prefetch|L2::cache_hint $any_shared|$private
never ld|st $l2_eviction !v4|v8
never ld|st $l2_eviction v4 !$sixty_four
never st async v4 $sixty_four
never ld|st|ldu $vector b128
never ld|st v8 b8|u8|s8|b16|u16|s16|$sixty_four
never ld|st v8 $any_shared|$private
never ld|st v4 $sixty_four $any_shared|$private
never ldu|mov v4 $sixty_four

let complete = mbarrier::complete_tx::bytes
st async weak|cluster? shared::cluster? $complete v2|v4? $thirty_two|$sixty_four
    : [0], A*vector, [0] @ 8.1 sm_90
st async weak|cluster? shared::cluster? $complete b128 : [0], reg A, [0] @ 9.2 sm_90
st async mmio? release gpu|sys global? b8|u8|s8|$scalar : [0], loose A @ 8.7 sm_100
st bulk weak? shared::cta? : [0], u64, const u64 0..0 @ 8.6 sm_100
st bulk weak? shared::cta? : [0], u32, const u64 0..0 @ 9.0 sm_100

# Atomics and reductions

let atomic = relaxed|acquire|release|acq_rel? $scope? global|$any_shared?
let fetched = out sink A*vector, [0], A*vector, $policy
atom $atomic and|or|xor|exch L2::cache_hint? b32|b64 : $fetched
atom $atomic exch L2::cache_hint? b128 : $fetched @ 8.3 sm_90
atom $atomic cas $bits : out sink A, [0], A, A
atom $atomic cas b128 : out sink A, [0], reg A, reg A @ 8.3 sm_90
atom $atomic add L2::cache_hint? $word|u64|f32|f64 : $fetched
atom $atomic inc|dec L2::cache_hint? u32 : $fetched
atom $atomic min|max L2::cache_hint? $word|u64|s64 : $fetched
atom $atomic add noftz L2::cache_hint? $half|$brain : $fetched @ 6.2 sm_60
atom $atomic add L2::cache_hint? v2|v4 f32 : $fetched
atom $atomic add noftz L2::cache_hint? v2|v4? f32 : $fetched @ 9.4 sm_90
atom $atomic add|min|max noftz L2::cache_hint? $vector $half|$brain : $fetched

let reducing = relaxed|release? $scope? global|$any_shared?
let reduced = [0], A*vector, $policy
red $reducing and|or|xor L2::cache_hint? b32|b64 : $reduced
red $reducing add L2::cache_hint? $word|u64|f32|f64 : $reduced
red $reducing inc|dec L2::cache_hint? u32 : $reduced
red $reducing min|max L2::cache_hint? $word|u64|s64 : $reduced
red $reducing add noftz L2::cache_hint? $half|$brain : $reduced @ 6.2 sm_60
red $reducing add L2::cache_hint? v2|v4 f32 : $reduced
red $reducing add noftz L2::cache_hint? v2|v4? f32 : $reduced @ 9.4 sm_90
red $reducing add|min|max noftz L2::cache_hint? $vector $half|$brain : $reduced

need atom|red $scope|f64 @ 5.0 sm_60
need atom|red relaxed|acquire|release|acq_rel @ 6.0 sm_70
need atom|red f16|b16 @ 6.3 sm_70
need atom|red $brain @ 7.8 sm_90
need atom|red $vector @ 8.1 sm_90
never atom|red $vector $any_shared
never atom|red|multimem v8 f16x2|bf16x2|f32

let remote = async relaxed cluster shared::cluster? $complete
red $remote inc|dec u32 : [0], A, [0] @ 8.1 sm_90
red $remote min|max $word : [0], A, [0] @ 8.1 sm_90
red $remote and|or|xor b32 : [0], A, [0] @ 8.1 sm_90
red $remote add $word|u64 : [0], A, [0] @ 8.1 sm_90
red async mmio? release gpu|sys global? add $word|u64|s64 : [0], A @ 8.7 sm_100
never st|red mmio gpu

# Memory on several devices

let fp8 = e5m2|e5m2x2|e5m2x4|e4m3|e4m3x2|e4m3x4
let gather = ld_reduce weak|relaxed|acquire? $scope? global?
let scatter = relaxed|release? $scope? global?
multimem $gather and|or|xor b32|b64 : out A, [0]
multimem $gather add $word|u64 : out A, [0]
multimem $gather min|max $word|u64|s64 : out A, [0]
multimem $gather add $vector? f32|f64 : out A*vector, [0]
multimem $gather add|min|max acc::f32? $vector? $half|$brain : out A*vector, [0]
multimem $gather add|min|max acc::f16? $vector? $fp8 : out A*vector, [0]
multimem st weak|relaxed|release? $scope? global? b32|b64|$word|u64|s64 : [0], A
multimem st weak|relaxed|release? $scope? global? $vector? $half|$brain|f32|f64|$fp8 : [0], A*vector
multimem red $scatter and|or|xor b32|b64 : [0], A
multimem red $scatter add $word|u64 : [0], A
multimem red $scatter min|max $word|u64|s64 : [0], A
multimem red $scatter add $vector? $half|$brain|f32|f64 : [0], A*vector
multimem st async release gpu|sys global? b8|u8|s8|$scalar : [0], loose A @ 9.3 sm_100
multimem red async release gpu|sys global? add $word|u64 : [0], A @ 9.3 sm_100
let in_bulk = async bulk global shared::cta bulk_group
let strongly = relaxed? $scope?
multimem cp $in_bulk weak? cp_mask? : [0], [1], u32, b16 if cp_mask @ 9.1
multimem cp $in_bulk relaxed $scope cp_mask? b128 : [0], [1], u32, b16 if cp_mask
multimem cp reduce $in_bulk $strongly and|or|xor b32|b64 : [0], [1], u32 @ 9.1
multimem cp reduce $in_bulk $strongly add $word|u64|f32|f64 : [0], [1], u32 @ 9.1
multimem cp reduce $in_bulk $strongly add noftz f16|bf16 : [0], [1], u32 @ 9.1
multimem cp reduce $in_bulk $strongly add noftz f32 : [0], [1], u32 @ 9.4
multimem cp reduce $in_bulk $strongly min|max $word|u64|s64|f16|bf16 : [0], [1], u32 @ 9.1
need multimem|cp bulk weak|relaxed @ 9.3
need multimem cp_mask @ sm_100
need multimem @ 8.1 sm_90
need multimem acc::f32 @ 8.2
need multimem $fp8 @ 8.6 $datacenter_blackwell sm_120a sm_121a
never multimem $scope !relaxed|acquire|release
never multimem relaxed|acquire|release !$scope
never multimem f16|bf16|e5m2|e4m3|e5m2x2|e4m3x2 !$vector|cp
never multimem v2 e5m2|e4m3
never multimem v8 e5m2x4|e4m3x4
never multimem acc::f32|acc::f16 min|max
never multimem $vector f64

# Caches

prefetch global|local? L1|L2 : [0]
prefetch global? L2::evict_last|L2::evict_normal : [0] @ 7.4 sm_80
prefetch const|param? tensormap : [0] @ 8.0 sm_90
prefetch global? L1::32B valid_addr : [0] @ 9.4 sm_90
prefetchu L1 : [0]
applypriority global? L2::evict_normal : [0], const u32 128..128 @ 7.4 sm_80
discard global? L2 : [0], const u32 128..128 @ 7.4 sm_80

let priorities = $l2_eviction|L2::evict_unchanged L2::evict_first|L2::evict_unchanged?
createpolicy range global? $priorities b64 : out A, [0], u32, u32
createpolicy range fabric $priorities b64 : out A, endpoint u64*1, u32, u32 @ 9.4 sm_100
createpolicy fractional $priorities b64 : out A, f32?
createpolicy cvt L2 b64 : out A, A
need createpolicy @ 7.4 sm_80

# Addresses and the stack

let window = global|local|const|$any_shared|param|param::entry
isspacep $window : out pred, u64
cvta $window u64 : out A, symbol A
cvta to $window u64 : out A, A
need cvta|isspacep param @ 7.7 sm_70
mapa shared::cluster? u32|u64 : out A, symbol A, u32 @ 7.8 sm_90
getctarank shared::cluster? u32|u64 : out u32, symbol A @ 7.8 sm_90
stacksave u32|u64 : out A @ 7.3 sm_52
stackrestore u32|u64 : reg A @ 7.3 sm_52
alloca u32|u64 : out A, A, const u32 1..8388608/x2? @ 7.3 sm_52

# Textures and surfaces

let geometry = 1d|2d|3d|a1d|a2d
let sampled = out paired A*vector, texture mixed b32*coordinates
let offset = s32*axes? if $geometry|2dms|a2dms
let depth = f32? if 1d|2d|a1d|a2d|cube|acube
let sampling = B if level, mixed b32*axes if grad, mixed b32*axes if grad, $offset
tex base|level|grad? $geometry|cube|acube v4 $word|f16|f32 f32 : $sampled, $sampling, $depth
tex base|level|grad? $geometry|2dms|a2dms v4 $word|f16|f32 s32 : $sampled, $sampling
tex base|level|grad? $geometry|cube|acube v2 f16x2 f32 : $sampled, $sampling, $depth
tex base|level|grad? $geometry|2dms|a2dms v2 f16x2 s32 : $sampled, $sampling
need tex $half @ 4.2 sm_53
tld4 r|g|b|a 2d|a2d|cube|acube v4 $word|f32 f32 : $sampled, $offset, $depth
never tex 2dms|a2dms level|grad

let extent = width|height|depth
let layout_query = $extent|channel_data_type|channel_order|array_size
txq $layout_query|normalized_coords|num_mipmap_levels|num_samples b32 : out A, handle
txq force_unnormalized_coords|filter_mode|addr_mode_0|addr_mode_1|addr_mode_2 b32 : out A, handle
txq level $extent b32 : out A, handle, s32 @ 4.3 sm_30
suq $layout_query|memory_layout b32 : out A, handle
istypep texref|samplerref|surfref : out pred, symbol u64 @ 4.0 sm_30

let edge = trap|clamp|zero
let texel = surface s32*coordinates
suld b 1d|2d|3d|a1d|a2d ca|cg|cs|cv? v2|v4? $edge b8|$bits : out loose A*vector, $texel
sust b 1d|2d|3d|a1d|a2d wb|cg|cs|wt? v2|v4? $edge b8|$bits : $texel, loose A*vector
sust p 1d|2d|3d wb|cg|cs|wt? v2|v4? $edge b32 : $texel, A*vector
sured b add 1d|2d|3d $edge $word|u64 : $texel, A
sured b min|max 1d|2d|3d $edge $word|u64|s64 : $texel, A
sured b and|or 1d|2d|3d $edge b32 : $texel, A
sured p add|min|max|and|or 1d|2d|3d $edge b32 : $texel, A
sured p min|max 1d|2d|3d $edge b64 : $texel, A @ 8.1 sm_50
never suld|sust v4 b64
