//! What the machines before Hopper lack, and the forms that they have in its place.
//!
//! A form that names no generations is Hopper's, and [`first_generation`] says how far back it holds.

use super::{
    atomic::{OPERATION, REDUCTION, SWAP},
    memory::*,
    operands::*,
};
use crate::Generation::{self, Sm86};

/// The first generation that encodes these modifiers of a form as Hopper does. The opcode's row
/// has the rule, and these are the exceptions.
pub fn first_generation(form: &Form, modifiers: Modifiers) -> Generation {
    let names_uniform = form.fixed >> USES_UNIFORM & 1 != 0;
    let is_bfloat = with!(BF16 | FROM_BF16 | BF16_V2)(modifiers);
    match form.opcode {
        FMNMX | HMNMX2 if with!(XORSIGN)(modifiers) => Sm86,
        FMNMX if with!(NAN)(modifiers) => Sm80,
        HFMA2 if with!(OOB)(modifiers) || is_bfloat && with!(MMA)(modifiers) => Sm90,
        HFMA2 if is_bfloat || with!(RELU | MMA)(modifiers) => Sm80,
        F2F if is_bfloat && with!(FROM_F32)(modifiers) => Sm80,
        F2FP if with!(TF32)(modifiers) => Sm90,
        F2FP if with!(E4M3 | E5M2 | FROM_E4M3 | FROM_E5M2)(modifiers) => Sm89,
        HMMA if with!(_1688)(modifiers) && without!(BF16 | TF32 | SP)(modifiers) => Sm75,
        IMMA if with!(_8816)(modifiers) => Sm75,
        DMMA if with!(_8x8x4)(modifiers) => Sm80,
        // These had `bf16` from the start.
        F2FP | HMNMX2 | HMMA => form.opcode.row().since,
        BRA if with!(ANY)(modifiers) => Sm90,
        BRA if names_uniform => Sm80,
        CCTL if with!(PML2 | DML2 | RML2)(modifiers) => Sm80,
        MEMBAR if with!(MMIO)(modifiers) => Sm80,
        MUFU if with!(F16)(modifiers) => Sm90,
        QSPC => Sm90,
        NANOSLEEP if with!(SYNCS)(modifiers) => Sm90,
        _ if is_bfloat => Sm90,
        _ => form.opcode.row().since,
    }
}

// Global and generic memory

/// Set where the descriptor is a cache policy. nvdisasm shows the descriptor only then.
pub const NAMES_POLICY: Field = field!(101: POLICY).keyword();

/// Turing has no descriptors, and names a scope even for a weak access.
const LOAD_STRENGTH: Field = field!(79..81: 0 = CONSTANT, 1, 2 = STRONG, 3 = MMIO);
pub const STRENGTH: Field = field!(79..81: 1, 2 = STRONG, 3 = MMIO);
pub const ATOMIC_STRENGTH: Field = field!(79..81: 1, 2 = STRONG);
pub const SCOPE: Field = field!(77..79: 0 = CTA, 1 = SM, 2 = GPU, 3 = SYS);
const TURING_SIZE: Field =
    field!(73..76: 0 = U8, 1 = S8, 2 = U16, 3 = S16, 4, 5 = _64, 6 = _128, 7 = U._128);
const TURING_PREFETCH: Field = field!(68..70: 0, 1 = LTC64B, 2 = LTC128B);

const TYPE: Field =
    field!(73..76: 0, 1 = S32, 2 = _64, 3 = F32.FTZ.RN, 4 = F16x2.RN, 5 = S64, 6 = F64.RN);
const SHORT_TYPE: Field = field!(73..76: 0, 1 = S32, 2 = _64);

/// The layouts of a global address without the descriptor's, and with `[UR4+8]`.
const fn undescribed(plain: Layout, uniform: u8, wide_bit: u8) -> [Layout; 4] {
    let [_, plain, wide, narrow] = global(plain, uniform, wide_bit, 0);
    [plain, wide, without_base(wide), narrow]
}

/// Hopper's layouts of a form's global address, and `[UR4+8]`.
const fn described_or_not(form: Form) -> [Layout; 5] {
    let &[described, plain, wide, narrow] = form.layouts else { panic!("no global address") };
    [described, plain, wide, without_base(wide), narrow]
}

const fn without_base(wide: Layout) -> Layout {
    let Place::Address(AddressFields { uniform, .. }) = wide.places[0] else {
        panic!("no address")
    };
    let fields = AddressFields { base: None, uniform, ..based(2) };
    let places = [Place::Address(fields), wide.places[1]];
    Layout { fixed: wide.fixed | Bits::new(24..32).mask(), places }
}

/// In their first layout, Turing's atomics name `RZ` for a third source.
const fn without_third<const COUNT: usize>(mut layouts: [Layout; COUNT]) -> [Layout; COUNT] {
    layouts[0].fixed |= Bits::new(64..72).mask();
    layouts
}

const fn ampere(form: Form, fields: &'static [Field]) -> Form {
    form.fields(fields).between(Sm80, Sm89)
}

const fn turing(form: Form, fields: &'static [Field], layouts: &'static [Layout]) -> Form {
    form.fields(fields).layouts(layouts).between(Sm75, Sm75)
}

const AMPERE_LOAD: &[Field] = &[E, EVICTION, PREFETCH, SIZE, LOAD_ORDER, NAMES_POLICY];
const AMPERE_STORE: &[Field] = &[E, EVICTION, SIZE, STORE_ORDER, NAMES_POLICY];
const AMPERE_ATOMIC: &[Field] = &[E, OPERATION, EVICTION, TYPE, STORE_ORDER, NAMES_POLICY];
const TURING_LOAD: &[Field] = &[E, EVICTION, TURING_PREFETCH, TURING_SIZE, LOAD_STRENGTH, SCOPE];
const TURING_STORE: &[Field] = &[E, EVICTION, SIZE, STRENGTH, SCOPE];
const TURING_ATOMIC: &[Field] = &[E, OPERATION, EVICTION, TYPE, ATOMIC_STRENGTH, SCOPE];

const OLDER_QUERY_LAYOUTS: &[Layout] = {
    let [plain, wide, narrow] = QUERY_LAYOUTS;
    &[plain, wide, without_base(wide), narrow]
};
const ARRIVAL_LAYOUTS: &[Layout] = {
    let wide = Layout::single(0, Place::Address(with_uniform_pair(64, 2))).set(&[USES_UNIFORM, 70]);
    &[wide, without_base(wide)]
};
const TURING_ATOMIC_LAYOUTS: &[Layout] = &without_third(undescribed(PLAIN_GLOBAL, 64, 70));
const ATOMIC: Form = super::atomic::ATOMIC;
const GLOBAL_ATOMIC: Form = ATOMIC.variant(ATOMG, 0x1a8);
const COMPARE_AND_SWAP: Form = super::atomic::COMPARE_AND_SWAP;
const GLOBAL_SWAP: Form = COMPARE_AND_SWAP.variant(ATOMG, 0x1a9);
const REDUCE: Form = super::atomic::REDUCE;

// Shared memory, whose base register can be scaled: `[R2.X4+8]`

const SCALES: &[Switch] = &[Switch::bit(Adjust::TIMES_4, 78), Switch::bit(Adjust::TIMES_8, 79)];
const SCALED: Slot = ADDRESS.adjusts(SCALES);
const COUNTED: Slot = Slot::source(Place::Address(with_uniform(64))).adjusts(SCALES);

const fn older(form: Form) -> Form {
    form.between(Sm75, Sm89)
}

const SHARED_ATOMIC: Form = Form::new(ATOMS, 0x18c).operands(&[LOADED, SCALED, STORED]);
const MEETING: Form = Form::new(WARPSYNC, 0x148).operands(&[P_IN.optional(Null), B.uncached()]);

pub const FORMS: &[Form] = &[
    QUERY_SPACE.layouts(OLDER_QUERY_LAYOUTS).only(without!(D)).between(Sm75, Sm89),
    ampere(GLOBAL_LOAD, AMPERE_LOAD).layouts(&const { described_or_not(GLOBAL_LOAD) }),
    ampere(GENERIC_LOAD, AMPERE_LOAD).layouts(&const { described_or_not(GENERIC_LOAD) }),
    ampere(GLOBAL_STORE, AMPERE_STORE).layouts(&const { described_or_not(GLOBAL_STORE) }),
    ampere(GENERIC_STORE, AMPERE_STORE).layouts(&const { described_or_not(GENERIC_STORE) }),
    ampere(ATOMIC, AMPERE_ATOMIC).layouts(&const { described_or_not(ATOMIC) }),
    ampere(GLOBAL_ATOMIC, AMPERE_ATOMIC).layouts(&const { described_or_not(GLOBAL_ATOMIC) }),
    ampere(COMPARE_AND_SWAP, &[E, SWAP, EVICTION, SHORT_TYPE, STORE_ORDER]),
    ampere(GLOBAL_SWAP, &[E, field!(CAS), EVICTION, SHORT_TYPE, STORE_ORDER]),
    ampere(REDUCE, &[E, REDUCTION, EVICTION, TYPE, STORE_ORDER, NAMES_POLICY])
        .layouts(&const { described_or_not(REDUCE) }),
    turing(GLOBAL_LOAD, TURING_LOAD, &undescribed(PLAIN_GLOBAL, 32, 90)),
    turing(GENERIC_LOAD, TURING_LOAD, &const { undescribed(GENERIC_LOAD.layouts[1], 32, 90) }),
    turing(GLOBAL_STORE, TURING_STORE, &undescribed(PLAIN_GLOBAL, 64, 90)),
    turing(GENERIC_STORE, TURING_STORE, &const { undescribed(GENERIC_STORE.layouts[1], 64, 90) }),
    turing(ATOMIC, TURING_ATOMIC, TURING_ATOMIC_LAYOUTS),
    turing(GLOBAL_ATOMIC, TURING_ATOMIC, TURING_ATOMIC_LAYOUTS),
    turing(
        COMPARE_AND_SWAP,
        &[E, SWAP, EVICTION, SHORT_TYPE, ATOMIC_STRENGTH, SCOPE],
        &[PLAIN_GLOBAL],
    ),
    turing(
        GLOBAL_SWAP,
        &[E, field!(CAS), EVICTION, SHORT_TYPE, ATOMIC_STRENGTH, SCOPE],
        &[PLAIN_GLOBAL],
    ),
    turing(
        REDUCE,
        &[E, REDUCTION, EVICTION, TYPE, ATOMIC_STRENGTH, SCOPE],
        &const { undescribed(REDUCE.layouts[1], 64, 90) },
    ),
    ampere(SHARED_LOAD.operands(&[LOADED, SCALED]), &[SIZE]),
    turing(SHARED_LOAD.operands(&[LOADED, SCALED]), &[field!(76: U), SIZE], SHARED_LOAD.layouts),
    older(SHARED_STORE.operands(&[SCALED, STORED])),
    ampere(SHARED_ATOMIC.layouts(&windowed(0x200, 64)), &[OPERATION, SHORT_TYPE]),
    turing(SHARED_ATOMIC, &[OPERATION, SHORT_TYPE], &const { without_third(windowed(0x200, 64)) }),
    older(Form::new(ATOMS, 0x38d)).fields(&[SWAP, SHORT_TYPE]).operands(&[
        LOADED,
        Slot::source(Place::Address(based(1))).adjusts(SCALES),
        STORED,
        REGISTER_C.sized(words),
    ]),
    // `ARRIVE` counts an arrival at an mbarrier, and starts the next phase after the last.
    ampere(
        Form::new(ATOMS, 0xf8c).set(&[USES_UNIFORM]).operands(&[LOADED, COUNTED]),
        &[field!(73..76, 87..91: 0o120 = POPC.INC._32, 0o112 = ARRIVE._64)],
    ),
    ampere(
        Form::new(ATOM, 0xf8a)
            .operands(&[P_OUT.or(Null), LOADED, ADDRESS])
            .layouts(ARRIVAL_LAYOUTS),
        &[E, field!(73..76, 87..91: 0o112 = ARRIVE._64), STORE_ORDER],
    )
    .set(&[84]),
    ampere(
        Form::new(ARRIVES, 0x9b0).set(&[USES_UNIFORM]).operands(&[COUNTED.adjusts(&[])]),
        &[field!(73..76: 5 = LDGSTSBAR._64)],
    ),
    older(Form::new(R2UR, 0x3c2)).operands(&[P_OUT.optional(Null), UNIFORM_D, A.uncached()]),
    older(Form::new(LEPC, 0x34e)).operands(&[D.pair()]),
    older(Form::new(BMOV, 0xf55)).fields(&[field!(_32), field!(84..85: 1 = CLEAR)]).operands(&[
        Slot::result(register(RegisterFile::Barrier, 16)),
        Slot::source(register(RegisterFile::Barrier, 24)),
    ]),
    older(MEETING).layouts(&[RR, IR]),
    ampere(MEETING.layouts(&[RR]), &[field!(86..87: 1 = EXCLUSIVE)]),
];
