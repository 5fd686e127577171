# Moves, which also pack and unpack

mov pred : out A, special A
mov v2|v4? $scalar : out A*vector, special symbol A*vector
mov b128 : out A, reg A
mov b16 : out A, b8*2
mov b32 : out A, b16*2
mov b32 : out A, b8*4
mov b64 : out A, b32*2
mov b64 : out A, b16*4
mov b128 : out A, b64*2
mov b128 : out A, b32*4
mov b16 : out b8*2, A
mov b32 : out b16*2, A
mov b32 : out b8*4, A
mov b64 : out b32*2, A
mov b64 : out b16*4, A
mov b128 : out b64*2, reg A
mov b128 : out b32*4, reg A

# Between integers; `.sat` only where a value can be out of range

let any_integer = u8|s8|$integer
let converted = out loose A, loose B
cvt $any_integer $any_integer : out loose A, special loose B
cvt sat u8 s8|$integer : $converted
cvt sat u16 s8|$signed|u32|u64 : $converted
cvt sat u32 s8|$signed|u64 : $converted
cvt sat u64 s8|$signed : $converted
cvt sat s8 u8|$integer : $converted
cvt sat s16 $unsigned|s32|s64 : $converted
cvt sat s32 u32|u64|s64 : $converted
cvt sat s64 u64 : $converted
cvt pack sat u16|s16 s32 : out u32, B, B @ 6.5 sm_72
cvt pack sat u8|s8 s32 b32 : out u32, B, B, C @ 6.5 sm_72
cvt pack sat u2|s2|u4|s4 s32 b32 : out u32, B, B, C @ 6.5 sm_75

# Between integers and floats

let integral = rni|rzi|rmi|rpi
cvt $round ftz? sat? f32 $any_integer : $converted
cvt $round sat? f16|f64 $any_integer : $converted
cvt $integral ftz? sat? $any_integer f32 : $converted
cvt $integral sat? $any_integer f16|f64 : $converted
cvt $round bf16 $any_integer : $converted @ 7.8 sm_90
cvt $integral $any_integer bf16 : $converted @ 7.8 sm_90

# Between floats

cvt $integral? ftz? sat? f32 f32 : $converted
cvt $integral? sat? f16 f16 : $converted
cvt $integral? sat? f64 f64 : $converted
cvt ftz? sat? f32 f16 : $converted
cvt ftz? sat? f64 f32 : $converted
cvt sat? f64 f16 : $converted
cvt $round ftz? sat? f16 f32 : $converted
cvt $round ftz? sat? f32 f64 : $converted
cvt $round sat? f16 f64 : $converted
cvt rn|rz relu? satfinite? f16|bf16 f32 : $converted @ 7.0 sm_80
cvt rn|rz relu? satfinite? f16x2|bf16x2 f32 : $converted, B @ 7.0 sm_80
cvt f32 bf16 : $converted @ 7.1 sm_80
cvt $round f32 bf16 : $converted @ 7.8 sm_80
cvt $round? ftz f32 bf16 : $converted @ 7.8 sm_90
cvt $round ftz? bf16 f32 : $converted @ 7.8 sm_80
cvt $round? f16|f64 bf16 : $converted @ 7.8 sm_90
cvt $round? bf16 f16 : $converted @ 7.8 sm_90
cvt $round bf16 f64 : $converted @ 7.8 sm_90
cvt $integral? bf16 bf16 : $converted @ 7.8 sm_90
cvt rna satfinite? tf32 f32 : out A, B @ 7.0 sm_80
cvt rn|rz relu? tf32 f32 : out A, B @ 7.8 sm_90
cvt rn|rz relu? satfinite tf32 f32 : out A, B @ 8.6 sm_100
need cvt satfinite f16|bf16|bf16x2|tf32 @ 8.1

# Formats of eight bits and fewer

let eight = e4m3x2|e5m2x2
let narrow = e2m1x2|e2m3x2|e3m2x2
cvt rn satfinite relu? $eight f32 : $converted, B @ 7.8 sm_89
cvt rn satfinite relu? $eight f16x2 : $converted @ 7.8 sm_89
cvt rn relu? f16x2 $eight : $converted @ 7.8 sm_89
cvt rn satfinite relu? $narrow f32 : $converted, B @ 8.6 $any_blackwell
cvt rn relu? f16x2 $narrow : $converted @ 8.6 $any_blackwell
cvt rn satfinite relu? $narrow f16x2 : $converted @ 9.1 $any_blackwell
cvt rn satfinite relu? $eight|$narrow bf16x2 : $converted @ 9.1 $any_blackwell
let scaling = scaled::n2::ue8m0?
let pair_scales = reg b16 if scaled::n2::ue8m0
cvt rn relu? satfinite? $scaling bf16x2 $eight|$narrow : $converted, $pair_scales @ 9.2 $any_blackwell
cvt rn relu? satfinite? $scaling bf16x2 s2f6x2 : $converted, $pair_scales
cvt rn relu? satfinite $scaling s2f6x2 f32 : $converted, B, $pair_scales
cvt rn relu? satfinite $scaling s2f6x2 bf16x2 : $converted, $pair_scales
need cvt s2f6x2 @ 9.1 sm_100a sm_103a sm_107a sm_110a sm_120a sm_121a
cvt rz|rp satfinite? ue8m0x2 f32 : $converted, B @ 8.6 $any_blackwell
cvt rz|rp satfinite? ue8m0x2 bf16x2 : $converted @ 8.6 $any_blackwell
cvt rn bf16x2 ue8m0x2 : $converted @ 8.6 $any_blackwell
cvt rs relu? satfinite? f16x2|bf16x2 f32 : out A, B, B, reg b32 @ 8.7 sm_100a sm_103a
cvt rs relu? satfinite e4m3x4|e5m2x4|e2m3x4|e3m2x4|e2m1x4 f32
    : out A, B*4, reg b32 @ 8.7 sm_100a sm_103a
