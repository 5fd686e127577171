//! Branches, calls, barriers and waits.
//!
//! Many take a predicate before their other sources, which must hold as well as the guard.

use super::operands::*;

pub const IF: Slot = P_IN.optional(Null);

const DISTANCE: Number =
    Number::signed(Bits::new(16..24).then(34..82)).formerly(Bits::new(34..82)).in_words();
pub const TARGET: Slot = Slot::source(Place::Target(DISTANCE));
/// What is added to a register that holds an address.
const DISPLACEMENT: Slot = Slot::source(Place::Immediate(DISTANCE))
    .written(Notation::SignedHex)
    .decorated(Decoration::Spaced);
/// The place that a register's offset counts from.
const ORIGIN: Slot = TARGET.decorated(Decoration::Spaced);
const ABSOLUTE: Slot = Slot::source(Place::Immediate(
    Number::unsigned(Bits::new(16..24).then(34..81)).formerly(Bits::new(34..81)).in_words(),
));

const POINTER: Slot = FIRST.pair();
const LANES: Slot = A.uncached();
const fn in_register(general_code: u16) -> [Layout; 2] {
    [
        Layout::single(general_code, general(24)),
        Layout::single(0x800, uniform(24)).set(&[USES_UNIFORM]),
    ]
}

const CALL_DEPTH: Field = field!(85..87: 0, 1 = INC, 2 = DEC);
const NOINC: Field = field!(86: NOINC);
const NODEC: Field = field!(86: NODEC);
const ANY: Field = field!(84: ANY);

pub const fn convergence_barrier(start: u8) -> Place {
    register(RegisterFile::Barrier, start)
}

// A block barrier takes its number and a thread count. Zero threads means all of them, and if both
// are registers, they are the same one.
const BLOCK_BARRIER: Form = Form::new(BAR, 0x11d).layouts(&[
    Layout::new(0xa00, unsigned(54..58), unsigned(42..54)),
    Layout::new(0x400, general(32), unsigned(42..54)),
    Layout::new(0x800, unsigned(54..58), general(32)),
    Layout::new(0x200, general(32), general(32)),
]);
const THREADS: Slot = SECOND.optional(Immediate(0)).never_null();
const DEFER_BLOCKING: Field = field!(80: DEFER_BLOCKING);

const SCOREBOARD: Slot = immediate(44..47).written(Notation::Scoreboard);
const SCOREBOARDS: Slot = immediate(32..38).written(Notation::ScoreboardSet).optional(Immediate(0));

const REGISTER_LIMIT: Form = Form::new(USETMAXREG, 0x9c8).uniform().set(&[USES_UNIFORM]);
const CTAPOOL: Field = field!(74..75: 1 = CTAPOOL).implied();

/// Asks whether the lanes of a mask have diverged.
pub const IF_DIVERGED: Form = Form::new(BRA, 0x947)
    .set(&[USES_UNIFORM])
    .fields(&[CALL_DEPTH, field!(32..34: 2 = DIV, 3 = CONV)])
    .operands(&[IF, Slot::source(uniform(24)).adjusts(&[not(30)]), TARGET]);

pub const FORMS: &[Form] = &[
    Form::new(BRA, 0x947)
        .fields(&[CALL_DEPTH, field!(32..34: 0, 1 = U, 2 = DIV, 3 = CONV), ANY])
        .operands(&[IF, TARGET])
        .only(|modifiers| with!(U)(modifiers) || without!(ANY)(modifiers)),
    IF_DIVERGED,
    Form::new(BRA, 0x547)
        .set(&[USES_UNIFORM])
        .fields(&[CALL_DEPTH, field!(32..34: 1 = U), ANY])
        .operands(&[
            IF,
            Slot::source(register(RegisterFile::UniformPredicate, 24)).adjusts(&[not(27)]),
            TARGET,
        ]),
    // Goes to the next instruction's address plus the register and the displacement.
    Form::new(BRX, 0x149)
        .fields(&[CALL_DEPTH])
        .operands(&[IF, POINTER, DISPLACEMENT.optional(Immediate(0))])
        .layouts(&[in_register(0x800)[0]]),
    Form::new(BRXU, 0x158)
        .fields(&[CALL_DEPTH])
        .operands(&[IF, POINTER, DISPLACEMENT.optional(Immediate(0))])
        .layouts(&[in_register(0x800)[1]]),
    Form::new(JMP, 0x94a).fields(&[CALL_DEPTH]).operands(&[IF, ABSOLUTE]),
    Form::new(CALL, 0x944).fields(&[field!(REL), NOINC]).operands(&[IF, TARGET]),
    Form::new(CALL, 0x144)
        .fields(&[field!(REL), NOINC])
        .operands(&[IF, POINTER, ORIGIN])
        .layouts(&in_register(0x200)),
    Form::new(CALL, 0x943).fields(&[field!(ABS), NOINC]).operands(&[IF, ABSOLUTE]),
    Form::new(CALL, 0x143)
        .fields(&[field!(ABS), NOINC])
        .operands(&[IF, POINTER, DISPLACEMENT.optional(Immediate(0))])
        .layouts(&in_register(0x200)),
    Form::new(RET, 0x150)
        .fields(&[field!(REL), NODEC])
        .operands(&[IF, POINTER, ORIGIN])
        .layouts(&in_register(0x800)),
    Form::new(RET, 0x150)
        .fields(&[field!(85..86: 1 = ABS), NODEC])
        .operands(&[IF, POINTER, DISPLACEMENT.or(Immediate(0))])
        .layouts(&in_register(0x800)),
    Form::new(EXIT, 0x94d)
        .fields(&[field!(84..86: 0, 1 = KEEPREFCOUNT, 2 = PREEMPTED), field!(86: NO_ATEXIT)])
        .operands(&[IF]),
    Form::new(KILL, 0x95b).operands(&[IF]),
    Form::new(BPT, 0x95c)
        .fields(&[field!(84..87: 3 = TRAP, 4 = INT)])
        .operands(&[immediate(34..37).optional(Immediate(0))]),
    Form::new(BSSY, 0x945).operands(&[
        IF,
        Slot::result(convergence_barrier(16)),
        Slot::source(Place::Target(Number::signed(Bits::new(34..64)).in_words())),
    ]),
    Form::new(BSYNC, 0x941).operands(&[IF, Slot::source(convergence_barrier(16))]),
    Form::new(BREAK, 0x942).operands(&[IF, Slot::source(convergence_barrier(16))]),
    Form::new(BMOV, 0x355)
        .fields(&[field!(_32).implied(), field!(84: CLEAR)])
        .operands(&[D, Slot::source(convergence_barrier(24))]),
    Form::new(BMOV, 0x156)
        .fields(&[field!(_32).implied()])
        .operands(&[Slot::result(convergence_barrier(24)), B.uncached()])
        .layouts(ANY_B),
    Form::new(WARPSYNC, 0x948).fields(&[field!(ALL)]).operands(&[IF]),
    Form::new(WARPSYNC, 0x348).fields(&[field!(85: EXCLUSIVE)]).operands(&[IF, LANES]),
    Form::new(WARPSYNC, 0x948)
        .fields(&[field!(86..87: 1 = COLLECTIVE.ALL)])
        .operands(&[IF, TARGET]),
    Form::new(WARPSYNC, 0x348)
        .fields(&[field!(86..87: 1 = COLLECTIVE)])
        .operands(&[IF, LANES, TARGET]),
    Form::new(ENDCOLLECTIVE, 0x91b).operands(&[IF]),
    BLOCK_BARRIER.fields(&[field!(SYNC), DEFER_BLOCKING]).operands(&[FIRST, THREADS]),
    BLOCK_BARRIER.fields(&[field!(77..79: 1 = ARV)]).operands(&[FIRST, SECOND]),
    BLOCK_BARRIER
        .fields(&[
            field!(77..79: 2 = RED),
            field!(74..76: 0 = POPC, 1 = AND, 2 = OR),
            DEFER_BLOCKING,
        ])
        .operands(&[FIRST, THREADS, P_IN]),
    // Fetches the outcome of `BAR.RED`.
    Form::new(B2R, 0x31c)
        .fields(&[field!(78..80: 1 = RESULT)])
        .operands(&[D.or(Null), P_OUT.optional(Null)]),
    Form::new(UCGABAR_ARV, 0x9c7).uniform().set(&[USES_UNIFORM]),
    Form::new(UCGABAR_WAIT, 0xdc7).uniform().set(&[USES_UNIFORM]),
    // Waits until the scoreboard is at most the count, and those of the set are zero.
    Form::new(DEPBAR, 0x91a).fields(&[field!(47..48: 1 = LE)]).operands(&[
        SCOREBOARD,
        immediate(38..44),
        SCOREBOARDS,
    ]),
    Form::new(DEPBAR, 0x91a).operands(&[SCOREBOARDS]),
    Form::new(NANOSLEEP, 0x15d)
        .fields(&[field!(86: RAND), field!(85: WARP), field!(84: SYNCS)])
        .operands(&[IF, B.uncached()])
        .layouts(ANY_B),
    Form::new(YIELD, 0x946).operands(&[IF]),
    Form::new(NOP, 0x918),
    Form::new(PMTRIG, 0x801).operands(&[IF, immediate(32..48)]),
    Form::new(ACQBULK, 0x82e),
    Form::new(PREEXIT, 0x82d),
    REGISTER_LIMIT
        .fields(&[field!(72..74: 1 = DEALLOC), CTAPOOL])
        .operands(&[immediate(32..42)])
        .unused(P_OUT),
    REGISTER_LIMIT
        .fields(&[field!(72..74: 2 = TRY_ALLOC), CTAPOOL])
        .operands(&[P_OUT, immediate(32..42)]),
];
