//! The memory in which threads synchronize: variables of the module, which the kernel sets up first.
//!
//! A block's scratch memory holds an outbox for each thread, and then the locks. All steps share
//! them, and leave them ready for the next.

use crate::fuzz::{
    generator::Generator,
    machine::{BLOCKS, Region, THREADS},
    program::{Class, Register, Value},
};

/// The bytes of an outbox, and of a lock with its counter.
pub const CELL: usize = 16;
/// The offset of the first lock.
pub const LOCKS: usize = THREADS * CELL;
const SIZE: usize = 2 * LOCKS;
/// Each pair of threads whose numbers differ in one of these bits has an mbarrier.
pub const PAIR_DISTANCES: [usize; 4] = [1, 4, 16, 32];
pub const MBARRIER_SIZE: usize = 8;
pub const MAX_STAGES: usize = 4;
/// The bytes of one stage of a pipeline's ring: a word for each lane.
pub const STAGE_SIZE: usize = 128;
/// The offset in `ring_buffer` of the barriers that say that a stage is full, and that it is empty.
pub const FULL: usize = MAX_STAGES * STAGE_SIZE;
pub const EMPTY: usize = FULL + MAX_STAGES * MBARRIER_SIZE;

pub struct Variable {
    pub name: &'static str,
    pub declaration: String,
    /// What each thread does at the start of the kernel, ahead of a barrier.
    pub setup: String,
}

pub fn variables() -> [Variable; 4] {
    let variable = |space: &str, name, size: usize, setup| Variable {
        name,
        declaration: format!(".{space} .align 128 .b8 {name}[{size}];"),
        setup,
    };
    let clear = |region: Region| {
        let store =
            |offset| format!("st.{}.v2.b64 [%address+{offset}], {{0, 0}};\n", region.name());
        let own = format!("mad.wide.u32 %address, %thread, {CELL}, %address;\n");
        start(region, "%address") + &own + &store(0) + &store(LOCKS)
    };
    let row_size = THREADS * MBARRIER_SIZE;
    let mut pairs = format!(
        "mov.u32 %offset, pairs;\nmad.lo.u32 %offset, %thread, {MBARRIER_SIZE}, %offset;\n"
    );
    for row in 0..PAIR_DISTANCES.len() {
        pairs += &format!("mbarrier.init.shared.b64 [%offset+{}], 2;\n", row * row_size);
    }
    [
        variable("global", "global_scratch", BLOCKS * SIZE, clear(Region::Global)),
        variable("shared", "shared_scratch", SIZE, clear(Region::Shared)),
        variable("shared", "pairs", PAIR_DISTANCES.len() * row_size, pairs),
        variable("shared", "ring_buffer", EMPTY + MAX_STAGES * MBARRIER_SIZE, String::new()),
    ]
}

/// The lines that put the address of the block's scratch memory in `register`.
fn start(region: Region, register: &str) -> String {
    match region {
        Region::Shared => format!("mov.u64 {register}, shared_scratch;\n"),
        _ => format!(
            "mov.u64 {register}, global_scratch;\n\
             mad.wide.u32 {register}, %block, {SIZE}, {register};\n"
        ),
    }
}

/// An address in a register.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub register: Register,
    /// The state space with its dot, or nothing for a generic address.
    pub space: &'static str,
}

impl Pointer {
    /// A pointer to a cell in the scratch memory of `region`, given the cell's number.
    pub fn to_cell(
        generator: &mut Generator,
        region: Region,
        number: impl std::fmt::Display,
    ) -> Self {
        let register = generator.temporary(Class::B64);
        let start = start(region, &register.to_string());
        generator.lines(format!("{start}mad.wide.u32 {register}, {number}, {CELL}, {register};"));
        let space = if region == Region::Shared { ".shared" } else { ".global" };
        Self { register, space }.perhaps_generic(generator)
    }

    fn perhaps_generic(self, generator: &mut Generator) -> Self {
        if !generator.one_in(3) {
            return self;
        }
        let Self { register, space } = self;
        generator.lines(format!("cvta{space}.u64 {register}, {register};"));
        Self { register, space: "" }
    }

    /// Arrives at the mbarrier here, and returns the state that names its phase.
    pub fn arrive(self, generator: &mut Generator) -> Value {
        let (Self { register, space }, state) = (self, generator.temporary(Class::B64));
        generator.lines(format!("mbarrier.arrive{space}.b64 {state}, [{register}];"));
        state.into()
    }
}

/// The mbarrier that a thread shares with its partner at `PAIR_DISTANCES[row]`.
pub fn pair_barrier(generator: &mut Generator, row: usize) -> Pointer {
    let (register, others) = (generator.temporary(Class::B64), THREADS - 1 - PAIR_DISTANCES[row]);
    generator.lines(format!(
        "and.b32 %offset, %thread, {others};\nadd.u32 %offset, %offset, {};\n\
         mov.u64 {register}, pairs;\nmad.wide.u32 {register}, %offset, {MBARRIER_SIZE}, {register};",
        row * THREADS
    ));
    Pointer { register, space: ".shared" }.perhaps_generic(generator)
}
