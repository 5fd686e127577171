//! Tensor memory, and the tensor cores that work in it.
//!
//! An address there has a lane in its upper half and a column in its lower one.

use super::{
    super::{
        asynchronous::{uniform_run, uniform_run_fields},
        operands::*,
    },
    datacenter, on_uniform_datapath,
};

const fn address(start: u8) -> Slot {
    let offset = Number::signed(Bits::new(40..64).then(72..80));
    Slot::source(Place::Address(AddressFields {
        offset,
        signs_lone_offset: true,
        ..uniform_run_fields(start)
    }))
    .decorated(Decoration::TensorMemory)
}

// Loads and stores

const TILE: Field = field!(81..83, 87..88:
    0 = _16dp128bit, 1 = _16dp256bit, 2, 3 = _16dp64bit, 4 = _16dp32bit_t0_t15, 5 = _16dp32bit_t16_t31);
const REPEAT: Field =
    field!(83..86: 0, 1 = x2, 2 = x4, 3 = x8, 4 = x16, 5 = x32, 6 = x64, 7 = x128);
const MOST_WORDS: u32 = 128;

fn tile_words(modifiers: Modifiers) -> u32 {
    use Modifier::*;
    let factor = |modifier| match modifier {
        x2 | _16dp128bit => 2,
        x4 | _16dp256bit => 4,
        x8 => 8,
        x16 => 16,
        x32 => 32,
        x64 => 64,
        x128 => 128,
        _ => 1,
    };
    modifiers.iter().map(factor).product()
}

fn run_length(modifiers: Modifiers) -> u8 {
    tile_words(modifiers).min(MOST_WORDS) as u8
}

fn fits_registers(modifiers: Modifiers) -> bool {
    tile_words(modifiers) <= MOST_WORDS
}

const LOAD: Form =
    datacenter(Form::new(LDTM, 0x9ee)).uniform_guard().set(&[USES_UNIFORM]).only(fits_registers);
const LOADED: Slot = D.sized(run_length).never_null();

// Products

const PAIRED: Field = field!(85: _2CTA);
const STATIONARY: Field = field!(83..84: 1 = WS);
const SHIFT: Field = field!(74: ASHIFT);
const REUSE_A: Field = field!(86: A_REUSE).after_slot(0);
const KEEP_A: Field = field!(84: A_KEEP).after_slot(0);

const DESCRIBED_A: Slot = A.pair().decorated(Decoration::MatrixDescriptor);
const STORED_A: Slot = uniform_run(24).decorated(Decoration::TensorMemory);
const DESCRIBED_B: Slot = REGISTER_B.pair().decorated(Decoration::MatrixDescriptor);
const SUM: Slot = REGISTER_C.decorated(Decoration::TensorMemory);
/// The address of a sparse `A`'s metadata, and the word that describes the product.
const DESCRIPTION: Slot =
    Slot::source(general(40)).pair().never_null().decorated(Decoration::MetadataAndDescriptor);
/// The lanes that keep their sums, or with `.WS` the columns of `B` that count as zeros.
const DISABLED: Slot = Slot::source(general(48)).optional(Null).sized(|modifiers| match () {
    () if with!(WS)(modifiers) => 2,
    () if with!(_2CTA)(modifiers) => 8,
    () => 4,
});
/// The addresses of the scales of `A` and of `B`.
const SCALES: Slot = Slot::source(general(48)).pair().decorated(Decoration::TensorMemory);
/// The old sums count only where this is true.
const ACCUMULATES: Slot = P_IN;
/// They are first halved this many times.
const HALVINGS: Slot = immediate(75..79).optional(Immediate(0));

const fn plain(a: Slot) -> [Slot; 6] {
    [a, DESCRIBED_B, SUM, DESCRIPTION, DISABLED, ACCUMULATES]
}

const fn halving(a: Slot) -> [Slot; 7] {
    [a, DESCRIBED_B, SUM, DESCRIPTION, DISABLED, ACCUMULATES, HALVINGS]
}

const fn scaled(a: Slot) -> [Slot; 6] {
    [a, DESCRIBED_B, SUM, DESCRIPTION, SCALES, ACCUMULATES]
}

const fn unit(opcode: crate::Opcode, code: u16) -> Form {
    datacenter(on_uniform_datapath(opcode, code))
}

const USUAL: &[Field] = &[PAIRED, REUSE_A, KEEP_A];
const SHIFTING: &[Field] = &[PAIRED, SHIFT, REUSE_A, KEEP_A];
const KEEPING_B: &[Field] = &[
    STATIONARY,
    field!(82: B_REUSE).after_slot(1),
    field!(81: B_KEEP).after_slot(1),
    field!(79..81: 0, 1 = BUFFER1, 2 = BUFFER2, 3 = BUFFER3).after_slot(1),
];
const SCALED_BYTES: &[Field] = &[field!(SF), PAIRED, REUSE_A, KEEP_A];
const NIBBLES: &[Field] = &[PAIRED, field!(62..63: 0 = _4X, 1), REUSE_A, KEEP_A];

/// Those whose `A` is in shared memory, and in tensor memory.
const HALVES: [Form; 2] = [
    unit(UTCHMMA, 0x5ea).fields(USUAL).operands(&halving(DESCRIBED_A)),
    unit(UTCHMMA, 0x9ea).fields(SHIFTING).operands(&halving(STORED_A)),
];

const fn of_kind(form: Form, opcode: crate::Opcode, bits: &[u8]) -> Form {
    let slots = form.slots.split_last().unwrap().1;
    Form { opcode, slots, ..form }.set(bits)
}

const BYTES: [Form; 2] = [
    of_kind(HALVES[0], UTCIMMA, &[72]).between(Sm100, Sm100),
    of_kind(HALVES[1], UTCIMMA, &[72]).between(Sm100, Sm100),
];
const NARROW: [Form; 2] =
    [of_kind(HALVES[0], UTCQMMA, &[72, 73]), of_kind(HALVES[1], UTCQMMA, &[72, 73])];

const COMMIT: Form = unit(UTCBAR, 0x3e9).unused(REGISTER_B);
const ARRIVAL: Slot = uniform_run(24).decorated(Decoration::Suffix(", URZ"));

pub const FORMS: &[Form] = &[
    LOAD.fields(&[TILE, REPEAT, field!(80: PACK16BIT)]).operands(&[LOADED, address(32)]),
    // It also gives the least or the greatest of a lane's words.
    LOAD.variant(LDTM, 0x5ee)
        .between(Sm103, Sm103)
        .fields(&[
            field!(STAT),
            field!(81..83, 87..88: 2, 4 = _16dp32bit_t0_t15, 5 = _16dp32bit_t16_t31),
            field!(83..86: 1 = x2, 2 = x4, 3 = x8, 4 = x16, 5 = x32, 6 = x64, 7 = x128),
            field!(66..68: 0 = MAX, 1 = MAXABS, 2 = MIN, 3 = MINABS),
            field!(64..66: 0, 1 = S32, 2 = F32),
            field!(68: NAN),
        ])
        .operands(&[Slot::result(general(24)), LOADED, address(32)])
        .only(|modifiers| with!(F32)(modifiers) || without!(MAXABS | MINABS | NAN)(modifiers)),
    LOAD.variant(STTM, 0x9ed)
        .fields(&[TILE, REPEAT, field!(80: EXPAND16BIT)])
        .operands(&[address(64), REGISTER_B.sized(run_length)]),
    datacenter(Form::new(FENCE, 0x3c6))
        .fields(&[field!(VIEW.ASYNC).implied(), field!(72..74: 2 = T)]),
    HALVES[0],
    HALVES[1],
    BYTES[0],
    BYTES[1],
    NARROW[0],
    NARROW[1],
    HALVES[0].fields(KEEPING_B).operands(&plain(DESCRIBED_A)),
    HALVES[1].fields(KEEPING_B).operands(&plain(STORED_A)),
    BYTES[0].fields(KEEPING_B),
    BYTES[1].fields(KEEPING_B),
    NARROW[0].fields(KEEPING_B),
    NARROW[1].fields(KEEPING_B),
    // `.SF` is not printed, and tells the scales from a mask.
    unit(UTCQMMA, 0xdea).set(&[72, 73]).fields(SCALED_BYTES).operands(&scaled(DESCRIBED_A)),
    unit(UTCQMMA, 0xfea).set(&[72, 73]).fields(SCALED_BYTES).operands(&scaled(STORED_A)),
    unit(UTCOMMA, 0x5ea).set(&[63]).fields(NIBBLES).operands(&scaled(DESCRIBED_A)),
    unit(UTCOMMA, 0x9ea).set(&[63]).fields(NIBBLES).operands(&scaled(STORED_A)),
    unit(UTCCP, 0x9e7)
        .fields(&[
            field!(T.S).implied(),
            PAIRED,
            field!(83..85, 88..89:
                0, 2 = _4dp256bit, 3 = _128dp128bit, 4 = _2x64dp128bit_lw02_lw13,
                5 = _2x64dp128bit_lw01_lw23, 6 = _4x32dp128bit),
            field!(80..82: 0, 1 = U4x16P64, 2 = U6x16P32),
        ])
        .operands(&[address(24), DESCRIBED_B]),
    unit(UTCSHIFT, 0x9e6).fields(&[PAIRED, field!(80..81: 1 = DOWN)]).operands(&[address(24)]),
    // Arrives at an mbarrier once all of the above have finished, in the blocks of a mask.
    COMMIT.fields(&[PAIRED]).operands(&[ARRIVAL]).unused(REGISTER_C),
    COMMIT
        .set(&[75])
        .fields(&[PAIRED, field!(MULTICAST)])
        .operands(&[ARRIVAL, REGISTER_C.optional(Null)]),
    // Takes free units of 32 columns, and gives the first and whether there were enough.
    unit(UTCATOMSWS, 0x5e3)
        .fields(&[PAIRED, field!(FIND_AND_SET), field!(75: ALIGN)])
        .operands(&[P_OUT, D, REGISTER_B]),
    unit(UTCATOMSWS, 0x9e3)
        .fields(&[PAIRED, field!(87..88: 0 = AND, 1 = OR)])
        .operands(&[D.or(Null), REGISTER_B]),
    datacenter(Form::new(UVIRTCOUNT, 0x84c))
        .uniform()
        .fields(&[field!(DEALLOC.SMPOOL)])
        .operands(&[immediate(32..64)]),
];
