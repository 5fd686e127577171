# Integers

add $integer|u16x2|s16x2 : out A, A, A
sub|div|rem $integer : out A, A, A
add|sub sat s32 : out A, A, A
mul lo|hi $integer : out A, A, A
mul wide u16|s16|$word : out 2A, A, A
mad lo|hi $integer : out A, A, A, A
mad wide u16|s16|$word : out 2A, A, A, 2A
mad|mad24 hi sat s32 : out A, A, A, A
mul24 lo|hi $word : out A, A, A
mad24 lo|hi $word : out A, A, A, A
sad $integer : out A, A, A, A
abs|neg $signed : out A, A
min|max $integer|u16x2|s16x2 : out A, A, A
min|max relu s32|s16x2 : out A, A, A @ 8.0 sm_90
add|sub sat? u8x4|s8x4 : out A, A, A @ 9.2 sm_120f
add sat u32|u16x2|s16x2 : out A, A, A @ 9.2 sm_120f
neg s8x4 : out A, A @ 9.2 sm_120f
min|max u8x4|s8x4 : out A, A, A @ 9.2 sm_120f
min|max relu s8x4 : out A, A, A @ 9.2 sm_120f
clmad lo|hi u64 : out A, A, A, A @ 9.3 sm_80
dp4a $word $word : out u32, A, B, u32 @ 5.0 sm_61
dp2a lo|hi $word $word : out u32, A, B, u32 @ 5.0 sm_61

# Carries

let carried = $word|u64|s64
add|sub cc $carried : out A, A, A
addc|subc cc? $carried : out A, A, A
mad lo|hi cc $carried : out A, A, A, A @ 3.0
madc lo|hi cc? $carried : out A, A, A, A @ 3.0

# Bits

and|or|xor pred|$bits : out A, A, A
not pred|$bits : out A, A
cnot $bits : out A, A
# The table is often an expression with `~`, of which only the low bits count.
lop3 b32 : out A, A, A, A, const b8 @ 4.3 sm_50
lop3 and|or b32 : pair sink A, A, A, A, const b8, pred @ 8.2 sm_70
shl $bits : out A, A, u32
shr $bits|$integer : out A, A, u32
shf l|r clamp|wrap b32 : out A, A, A, u32 @ 3.1 sm_32
popc|clz b32|b64 : out u32, A
brev b32|b64 : out A, A
bfind shiftamt? $carried : out u32, A
fns b32 : out A, A, A, s32 @ 6.0 sm_30
bfe $carried : out A, A, u32, u32
bfi b32|b64 : out A, A, A, u32, u32
szext clamp|wrap $word : out A, A, u32 @ 7.6 sm_70
bmsk clamp|wrap b32 : out A, A, A @ 7.6 sm_70
prmt f4e|b4e|rc8|ecl|ecr|rc16? b32 : out A, A, A, A

# Single and double precision

add|sub|mul $round? ftz? sat? f32 : out A, A, A
add|sub|mul $round? ftz? f32x2 : out A, A, A
add|sub|mul $round? f64 : out A, A, A
fma|mad $round ftz? sat? f32 : out A, A, A, A
fma $round ftz? f32x2 : out A, A, A, A
fma|mad $round f64 : out A, A, A, A
div approx|full|$round ftz? f32 : out A, A, A
div $round f64 : out A, A, A
abs|neg ftz? f32 : out A, A
abs|neg f64 : out A, A
min|max ftz? NaN? f32 : out A, A, A
min|max ftz? NaN? xorsign abs f32|$half : out A, A, A @ 7.2 sm_86
min|max ftz? NaN? abs? f32 : out A, A, A, A @ 8.8 sm_100
min|max f64 : out A, A, A
need min|max NaN @ 7.0 sm_80
rcp|sqrt approx|$round ftz? f32 : out A, A
rcp|sqrt $round f64 : out A, A
rcp approx ftz f64 : out A, A
rsqrt approx ftz? f32|f64 : out A, A
sin|cos|lg2|ex2 approx ftz? f32 : out A, A
sin|cos approx ftz 2pi f32 : out A, A @ 9.5
tanh approx f32 : out A, A @ 7.0 sm_75
testp finite|infinite|number|notanumber|normal|subnormal f32|f64 : out pred, A
copysign f32|f64 : out A, A, A

# Half and mixed precision

add|sub|mul rn? ftz? sat? $half : out A, A, A @ 4.2 sm_53
add|sub|mul rn? $brain : out A, A, A @ 7.8 sm_90
fma rn ftz? sat? $half : out A, A, A, A @ 4.2 sm_53
fma rn ftz? relu $half : out A, A, A, A @ 7.0 sm_80
fma rn relu? $brain : out A, A, A, A @ 7.0 sm_80
fma rn oob relu? $half|$brain : out A, A, A, A @ 8.1 sm_90
neg ftz? $half : out A, A @ 6.0 sm_53
abs ftz? $half : out A, A @ 6.5 sm_53
abs|neg $brain : out A, A @ 7.0 sm_80
min|max ftz? NaN? $half : out A, A, A @ 7.0 sm_80
min|max NaN? $brain : out A, A, A @ 7.0 sm_80
min|max NaN? xorsign abs $brain : out A, A, A @ 7.2 sm_86
tanh|ex2 approx $half : out A, A @ 7.0 sm_75
tanh approx $brain : out A, A @ 7.8 sm_90
ex2 approx ftz $brain : out A, A @ 7.8 sm_90
add|sub $round? sat? f32 f16|bf16 : out A, B, A @ 8.6 sm_100
fma $round sat? f32 f16|bf16 : out A, B, B, A @ 8.6 sm_100

# Four floats of eight bits or fewer

let quad = e4m3x4|e5m2x4
let any_quad = $quad|e3m2x4|e2m3x4|e2m1x4|e2m1p4x4|ue8m0x4
add|sub rn? satfinite? $quad $any_quad : out A, reg B, reg A @ 9.4 sm_100a sm_103a
mul rn? satfinite? $quad $any_quad $any_quad : out A, reg B, reg C @ 9.4 sm_100a sm_103a
fma rn? satfinite? $quad $any_quad $any_quad : out A, reg B, reg C, reg A @ 9.4 sm_100a sm_103a

# Comparison and selection

let ordering = eq|ne|lt|le|gt|ge
let unsigned_ordering = $ordering|lo|ls|hi|hs
let float_ordering = $ordering|equ|neu|ltu|leu|gtu|geu|num|nan
let combine = and|or|xor
let combined = pred if $combine

setp eq|ne $combine? $bits : out sink paired pred, A, A, $combined
setp $ordering $combine? $signed : out sink paired pred, A, A, $combined
setp $unsigned_ordering $combine? $unsigned : out sink paired pred, A, A, $combined
setp $float_ordering $combine? ftz? f32 : out sink paired pred, A, A, $combined
setp $float_ordering $combine? f64 : out sink paired pred, A, A, $combined
setp $float_ordering $combine? ftz? f16 : out pred, A, A, $combined @ 4.2 sm_53
setp $float_ordering $combine? ftz? f16x2 : out sink paired pred, A, A, $combined @ 4.2 sm_53
setp $float_ordering $combine? bf16 : out pred, A, A, $combined
setp $float_ordering $combine? bf16x2 : out sink paired pred, A, A, $combined

let truth = $word|f32|f16|bf16
set eq|ne $combine? $truth $bits : out A, B, B, $combined
set $ordering $combine? $truth $signed : out A, B, B, $combined
set $unsigned_ordering $combine? $word|f32 $unsigned : out A, B, B, $combined
set $ordering $combine? f16|bf16 $unsigned : out A, B, B, $combined
set $float_ordering $combine? ftz? $word|f32|f16 f32 : out A, B, B, $combined
set $float_ordering $combine? $truth f64 : out A, B, B, $combined
set $float_ordering $combine? bf16 f16|f32 : out A, B, B, $combined
set $float_ordering $combine? ftz? u16|s16|$word|f16 f16 : out A, B, B, $combined
set $float_ordering $combine? ftz? $word|f16x2 f16x2 : out A, B, B, $combined
set $float_ordering $combine? u16|s16|$word|bf16 bf16 : out A, B, B, $combined
set $float_ordering $combine? $word|bf16x2 bf16x2 : out A, B, B, $combined
need set $half @ 4.2 sm_53
need set|setp $brain @ 7.8 sm_90

selp $scalar : out A, A, A, pred
slct $scalar s32 : out A, A, A, B
slct ftz? $scalar f32 : out A, A, A, B

# Video

let secondary = add|min|max
let parts = part B, part C
vadd|vsub|vabsdiff|vmin|vmax sat? $secondary? $word $word $word : out A, $parts, A if $secondary
vadd|vsub|vabsdiff|vmin|vmax sat? $word $word $word : out part A, $parts, A
vshl|vshr sat? clamp|wrap $secondary? $word $word u32 : out A, $parts, A if $secondary
vshl|vshr sat? clamp|wrap $word $word u32 : out part A, $parts, A
vmad sat? shr7|shr15? $word $word $word : out A, negatable part B, negatable part C, negatable A
vmad po sat? shr7|shr15? $word $word $word : out A, $parts, A
vset $ordering $secondary? $word $word : out u32, part A, part B, u32 if $secondary
vset $ordering $word $word : out part u32, part A, part B, u32
vadd2|vsub2|vavrg2|vabsdiff2|vmin2|vmax2 sat|add? $word $word $word
    : out halves A, halves B, halves C, A @ 3.0 sm_30
vset2 $ordering add? $word $word : out halves u32, halves A, halves B, u32 @ 3.0 sm_30
vadd4|vsub4|vavrg4|vabsdiff4|vmin4|vmax4 sat|add? $word $word $word
    : out bytes A, bytes B, bytes C, A @ 3.0 sm_30
vset4 $ordering add? $word $word : out bytes u32, bytes A, bytes B, u32 @ 3.0 sm_30
