//! The kinds of step that programs are made of. Each states its PTX and its meaning side by side.
//!
//! To add a family, add a variant here, and a function that makes one step of it.

mod bits;
mod calls;
mod control;
mod convergence;
mod floats;
mod halves;
mod integers;
mod memory;
mod pitfalls;
mod pointers;
mod predicates;
mod streams;
mod undefined;
mod values;
mod warps;

pub use calls::routines;
pub use convergence::{ALL_LANES, scratch::variables};
pub use memory::initialize_memory;
pub use values::{initialize, observe};

use super::generator::Generator;

/// A feature that programs may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Family {
    /// Arithmetic on integers of 16, 32 and 64 bits
    Integers,
    /// Integer division and remainder
    Division,
    /// Chains of additions, subtractions and products with carries
    Carries,
    /// Conversions among integers of 8 to 64 bits, packing and unpacking
    Conversions,
    /// Pairs of 16-bit integers, and dot products
    Packed,
    /// Logic and shifts
    Logic,
    /// Counting, extracting and permuting bits
    Fields,
    /// Comparisons, selections and logic on predicates
    Predicates,
    /// f32 with explicit rounding
    Floats,
    /// f64 with explicit rounding
    Doubles,
    /// f16 and bf16, alone and in pairs
    Halves,
    /// Division and square roots, in programs that have floats or doubles
    Roots,
    /// Branches, some laid out far away
    Branches,
    /// Nested loops, with jumps out of them
    Loops,
    /// Irreducible control flow
    Mazes,
    /// Threads that exit early
    Exits,
    /// Calls to small functions
    Calls,
    /// Calls to functions that are made of random steps
    Callees,
    /// Loads and stores of global memory, scalar and vector
    Global,
    /// The same in shared memory
    Shared,
    /// The same in local memory
    Local,
    /// Generic addresses for any of those
    Generic,
    /// Pointers that are rebased from one space or buffer to another
    Pointers,
    /// Loops that load by their counter, and then compute for long
    Streams,
    /// Atomics and reductions
    Atomics,
    /// Barriers, and exchanges through memory across them
    Barriers,
    /// Shuffles, votes and reductions in a warp
    Warps,
    /// Branches and loops that keep a mask of their lanes
    Masks,
    /// Collectives and elections among any lanes that are known to be together
    Collectives,
    /// Collectives and barriers that lanes reach at different instructions
    Meetings,
    /// Lanes that sleep while others go on to a join
    Sleeps,
    /// Lanes that poll for a message from another
    Flags,
    /// Pairs of threads that wait for each other at an mbarrier
    Mbarriers,
    /// Spin locks, and counters that a block shares
    Locks,
    /// Producers and consumers around a ring of mbarriers
    Pipelines,
    /// Registers that were never written, where their values do not matter
    Undefined,
    /// Patterns that assemblers have got wrong
    Pitfalls,
    /// Guards on other families' instructions
    Guards,
    /// Values, branches and loops that are the same for a whole block
    Uniform,
    /// Many live registers and predicates
    Pressure,
}

impl Family {
    /// Those that test convergence, and those that they nest in.
    pub const CONVERGENCE: &[Self] = {
        use Family::*;
        &[
            Branches,
            Loops,
            Mazes,
            Exits,
            Callees,
            Atomics,
            Barriers,
            Masks,
            Collectives,
            Meetings,
            Sleeps,
            Flags,
            Mbarriers,
            Locks,
            Pipelines,
            Guards,
            Uniform,
        ]
    };

    /// How often it makes a step. Zero for those that only change other families' steps.
    pub fn weight(self) -> u32 {
        use Family::*;
        match self {
            Integers | Predicates => 8,
            Logic | Floats => 6,
            Conversions | Fields | Branches | Global | Pitfalls => 4,
            Doubles | Loops | Shared | Local | Warps | Masks | Collectives => 3,
            Carries | Packed | Halves | Atomics | Barriers | Pointers | Meetings | Sleeps => 2,
            Division | Mazes | Exits | Calls | Callees | Streams | Undefined => 1,
            Flags | Mbarriers | Locks | Pipelines => 1,
            Roots | Generic | Guards | Uniform | Pressure => 0,
        }
    }

    /// Whether its steps give uniform results from uniform operands.
    pub fn may_be_uniform(self) -> bool {
        use Family::*;
        matches!(
            self,
            Integers
                | Division
                | Carries
                | Conversions
                | Packed
                | Logic
                | Fields
                | Predicates
                | Floats
                | Doubles
                | Halves
                | Branches
                | Loops
                | Calls
                | Global
        )
    }

    /// Adds a step, unless none of this family may stand in the generator's context.
    pub fn generate(self, generator: &mut Generator) {
        use super::{machine::Region, program::Class};
        use convergence::{locks, masks, meetings, pipelines, sleeps};
        match self {
            Self::Integers => integers::arithmetic(generator),
            Self::Division => integers::division(generator),
            Self::Carries => integers::carries(generator),
            Self::Conversions => integers::conversion(generator),
            Self::Packed => integers::packed(generator),
            Self::Logic => bits::logic(generator),
            Self::Fields => bits::field(generator),
            Self::Predicates => predicates::step(generator),
            Self::Floats => floats::step::<rustc_apfloat::ieee::Single>(generator, Class::F32),
            Self::Doubles => floats::step::<rustc_apfloat::ieee::Double>(generator, Class::F64),
            Self::Halves => halves::step(generator),
            Self::Branches => control::branch(generator),
            Self::Loops => control::loop_or_jump(generator),
            Self::Mazes => control::maze(generator),
            Self::Exits => control::exit(generator),
            Self::Calls => calls::step(generator),
            Self::Global => memory::global(generator),
            Self::Shared => memory::access(generator, Region::Shared),
            Self::Local => memory::access(generator, Region::Local),
            Self::Streams => streams::step(generator),
            Self::Atomics => memory::atomic(generator),
            Self::Barriers => warps::barrier(generator),
            Self::Warps => warps::step(generator),
            Self::Callees => calls::callee(generator),
            Self::Pointers => pointers::step(generator),
            Self::Masks => masks::step(generator),
            Self::Collectives => meetings::collective(generator),
            Self::Meetings => meetings::step(generator),
            Self::Sleeps => sleeps::step(generator),
            Self::Flags => meetings::message(generator),
            Self::Mbarriers => meetings::rendezvous(generator),
            Self::Locks => locks::step(generator),
            Self::Pipelines => pipelines::step(generator),
            Self::Undefined => undefined::step(generator),
            Self::Pitfalls => pitfalls::step(generator),
            Self::Roots | Self::Generic | Self::Guards | Self::Uniform | Self::Pressure => {}
        }
    }
}
