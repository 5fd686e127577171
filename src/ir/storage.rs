//! What lowering found out about a function that its instructions do not show: its memory, its
//! register limits, and what tools are to be told.

use rustc_hash::FxHashMap;
use warpsmith_cubin::{self as cubin, MbarrierOperation};
use warpsmith_isa::{RegisterFile, Target};

use super::{Operand, Source, Type};
use crate::{Diagnostic, Span};

/// The register that points to the thread's stack frame, in a kernel that has one.
pub const STACK_POINTER: u8 = 1;
/// Its value, which is the local address of the frame.
pub const FRAME: Operand =
    Operand::new(Source::Register(RegisterFile::General, STACK_POINTER), Type::Word);
/// The stack pointer keeps at least this alignment.
pub const STACK_ALIGNMENT: u32 = 8;

/// The memory that a kernel needs.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub parameters: Vec<cubin::Parameter>,
    /// For each parameter, what its `.ptr` attribute promises.
    pub pointees: Vec<Option<cubin::Pointee>>,
    /// The texture and surface references whose handles follow the parameters.
    pub references: Vec<usize>,
    /// The static bytes, or `None` where no shared variable is used.
    pub shared_size: Option<u32>,
    pub shared_alignment: u32,
    pub uses_reserved_shared: bool,
    /// The bytes of its local variables, which start at the stack pointer.
    pub local_size: u32,
    pub local_alignment: u32,
    /// The bytes that `far-spills` has added to those, and how many it stores and loads.
    pub spill_size: u32,
    pub spill_store_bytes: u32,
    pub spill_load_bytes: u32,
    /// Whether it moves the top of the stack.
    pub allocates: bool,
    /// Whether its callers, its callees or `alloca` need the stack pointer.
    pub keeps_stack_pointer: bool,
    /// What divides the addresses of global variables, and the parameters that promise it.
    pub pointer_alignments: FxHashMap<Source, u32>,
    /// The loads that have a `used_bytes_mask`: the words that each takes, and the mask.
    pub used_bytes: FxHashMap<Span, (u8, u32)>,
    pub annotations: FxHashMap<Span, Annotation>,
    pub uses_wmma: bool,
    pub edits_tensor_maps: bool,
    pub peer_accesses: cubin::PeerAccesses,
    pub tensor_memory: cubin::TensorMemory,
    /// The sparse products in tensor memory, whose instructions do not say that they are.
    pub sparse_tensor_products: Vec<warpsmith_isa::Opcode>,
    pub barrier_count: u8,
    /// The most registers that a `setmaxnreg` leaves it with.
    pub highest_register_limit: Option<u32>,
    /// The fewest, which its callees must make do with.
    pub lowest_register_limit: Option<u32>,
    /// The highest counts of a `setmaxnreg.inc`, and of a `setmaxnreg.dec` with its place.
    pub largest_increase: u32,
    pub largest_decrease: Option<(u32, Span)>,
    /// The highest count of a `setmaxnreg` that was ignored.
    pub ignored_register_limit: u32,
}

impl Storage {
    /// Whether the stack pointer's register is taken even if nothing is spilled.
    pub fn has_frame(&self) -> bool {
        self.local_size > 0 || self.keeps_stack_pointer
    }

    /// Refuses a `setmaxnreg.dec` to more registers than a warp that starts with `entry` ever has.
    pub fn check_register_trades(&self, entry: u32, target: &Target) -> Result<(), Diagnostic> {
        let most =
            entry.next_multiple_of(target.multiprocessor.register_step).max(self.largest_increase);
        match self.largest_decrease.filter(|&(count, _)| count > most) {
            Some((count, span)) => {
                let limit = format!("the kernel never has more than {most}");
                let message = format!("'setmaxnreg.dec' to {count} registers, but {limit}");
                Err(Diagnostic::error(span, message))
            }
            None => Ok(()),
        }
    }

    /// What is known to divide each address that the function does not compute.
    pub fn alignments(&self) -> FxHashMap<Source, u32> {
        let pointers = self.pointer_alignments.iter().map(|(&source, &bytes)| (source, bytes));
        pointers.chain([(FRAME.source, self.local_alignment.max(STACK_ALIGNMENT))]).collect()
    }
}

/// What the marked instructions of one statement stand for.
#[derive(Clone, Copy, Debug)]
pub enum Annotation {
    Mbarrier(MbarrierOperation),
    /// An atomic operation on 16 bits, done on the word that holds them.
    HalfAtomic,
}
