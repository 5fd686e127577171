# Names and rules that several families share. docs/internals/front-end.md explains the notation.

let unsigned = u16|u32|u64
let signed = s16|s32|s64
let integer = $unsigned|$signed
let bits = b16|b32|b64
let scalar = $bits|$integer|f32|f64
let word = u32|s32
let half = f16|f16x2
let brain = bf16|bf16x2
let round = rn|rz|rm|rp
let scope = cta|cluster|gpu|sys
let own_shared = shared|shared::cta
let any_shared = $own_shared|shared::cluster
let policy = b64 if L2::cache_hint

let datacenter_blackwell = sm_100f sm_110f
let any_blackwell = sm_100f sm_110f sm_120f

need * shared::cta @ 7.8
need * shared::cluster|cluster @ 7.8 sm_90
need * param::entry|param::func @ 8.3
need * b128 @ 8.3 sm_70
need * b128 sys @ 8.4
need * L2::cache_hint|L2::256B @ 7.4 sm_80
need * L2::64B|L2::128B @ 7.4 sm_75
need * f32x2 @ 8.6 sm_100
need * u16x2|s16x2 @ 8.0 sm_90
