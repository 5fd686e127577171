//! The `lower` pass: from checked PTX to the IR, with a file for each family of instructions.
//!
//! It needs a checked module and its layout. It leaves a kernel and its callees in SSA form, with
//! neutral integer arithmetic, and the reference generation's machine instructions for all else.

mod annotations;
mod asynchronous;
mod atomic;
mod barrier;
mod bits;
mod cache;
mod call;
mod call_graph;
mod carry;
mod carryless;
mod compare;
mod context;
mod control;
mod devirtualize;
mod fields;
mod float;
mod fragments;
mod generic;
mod gradients;
mod homes;
mod integer;
mod matrix;
mod memory;
mod multimem;
mod operands;
mod order;
mod parameters;
mod passing;
mod resize;
mod routines;
mod special;
mod stack;
mod storage;
mod surface;
mod symbols;
mod texture;
mod units;
mod variables;
mod video;
mod warp;

use crate::ptx::{self, Opcode};
use context::{Lowering, Outcome, Refusal};
pub use devirtualize::devirtualize;
pub use homes::FrameLayout;
pub use storage::too_much;
pub use units::{Lowered, LoweredUnit, lower};
pub use variables::{ModuleLayout, define_extern_variables, linkage_of};

/// The options that lowering depends on.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub inlines: bool,
    pub is_relocatable: bool,
    /// Whether debuggers are to find each function's caller.
    pub describes_frames: bool,
    pub max_registers: Option<u32>,
    pub column_record: warpsmith_isa::tensor_memory::Record,
}

impl<'m> Lowering<'m> {
    fn dispatch(&mut self, instruction: &'m ptx::Instruction) -> Outcome {
        use Opcode::*;
        if let Some(outcome) = self.asynchronous(instruction) {
            return outcome;
        }
        let is_float = instruction.types.first().is_some_and(|ty| ty.is_float());
        match instruction.opcode {
            Rsqrt | Sin | Cos | Lg2 | Ex2 | Tanh => self.approximate(instruction),
            Div | Rcp | Sqrt if instruction.find(&float::APPROXIMATIONS).is_some() => {
                self.approximate(instruction)
            }
            Sqrt => self.square_root(instruction),
            Div | Rcp if is_float => self.float_division(instruction),
            Copysign => self.copy_sign(instruction),
            Testp => self.test_class(instruction),
            Cvt if instruction.types.iter().any(|ty| ty.is_float()) => {
                self.convert_float(instruction)
            }
            Add | Sub | Mul | Mad | Fma | Min | Max | Neg | Abs if is_float => {
                self.float_arithmetic(instruction)
            }
            Add | Sub | Mad if instruction.has(ptx::Modifier::Cc) => {
                self.carry_arithmetic(instruction)
            }
            Addc | Subc | Madc => self.carry_arithmetic(instruction),
            Add | Sub | Mul | Mad | Mul24 | Mad24 | Div | Rem | Min | Max | Sad | Neg | Abs
                if !is_float =>
            {
                self.integer_arithmetic(instruction)
            }
            Clmad => self.carryless_multiply_add(instruction),
            Dp4a | Dp2a => self.dot_product(instruction),
            Vadd | Vsub | Vabsdiff | Vmin | Vmax | Vshl | Vshr | Vset => {
                self.scalar_video(instruction)
            }
            Vmad => self.video_multiply_add(instruction),
            Vadd2 | Vsub2 | Vavrg2 | Vabsdiff2 | Vmin2 | Vmax2 | Vset2 => {
                self.packed_video(instruction, 2)
            }
            Vadd4 | Vsub4 | Vavrg4 | Vabsdiff4 | Vmin4 | Vmax4 | Vset4 => {
                self.packed_video(instruction, 4)
            }
            Bfe => self.extract_field(instruction),
            Bfi => self.insert_field(instruction),
            Szext | Bmsk => self.extend_or_mask(instruction),
            Prmt => self.permute_bytes(instruction),
            Bfind => self.find_leading_bit(instruction),
            Fns => self.find_nth_bit(instruction),
            Cvt => self.convert_integer(instruction),
            And | Or | Xor | Not | Cnot | Lop3 => self.logic(instruction),
            Shl | Shr => self.shift(instruction),
            Shf => self.funnel_shift(instruction),
            Popc | Clz | Brev => self.count_bits(instruction),
            Setp => self.set_predicate(instruction),
            Set => self.set_value(instruction),
            Slct => self.select_by_sign(instruction),
            Selp => self.select_by_predicate(instruction),
            Mov => self.move_value(instruction),
            Cvta => self.convert_address(instruction),
            Ld | Ldu => self.load(instruction),
            St => self.store(instruction),
            Atom | Red => self.atomic(instruction),
            Multimem => self.multimem(instruction),
            Fence | Membar => self.fence(instruction),
            Isspacep => self.test_space(instruction),
            Mapa => self.map_address(instruction),
            Getctarank => self.rank_of_address(instruction),
            Createpolicy => self.create_policy(instruction),
            Prefetch | Prefetchu | Applypriority | Discard => self.control_cache(instruction),
            Ldmatrix => self.load_matrices(instruction),
            Stmatrix => self.store_matrices(instruction),
            Movmatrix => self.transpose_matrix(instruction),
            Match => self.match_lanes(instruction),
            Redux => self.reduce_lanes(instruction),
            Elect => self.elect(instruction),
            Nanosleep | Pmevent | Brkpt => self.signal(instruction),
            Tex | Tld4 => self.fetch_texture(instruction),
            Txq | Suq => self.query_texture(instruction),
            Istypep => self.test_handle(instruction),
            Suld | Sust | Sured => self.access_surface(instruction),
            Shfl => self.shuffle(instruction),
            Vote => self.vote(instruction),
            Activemask => self.active_mask(instruction),
            Bar | Barrier => self.barrier(instruction),
            Cp if instruction.find(&[ptx::Modifier::Bulk, ptx::Modifier::Mbarrier]).is_none() => {
                self.copy_asynchronously(instruction)
            }
            Mma => self.multiply_matrices(instruction),
            Wmma => self.tiled_matrix(instruction),
            Wgmma => self.multiply_in_warpgroup(instruction),
            Bra => self.branch(instruction),
            Brx => self.switch(instruction),
            Alloca | Stacksave | Stackrestore => self.manage_stack(instruction),
            Call => self.call(instruction),
            Ret => self.leave_function(),
            Exit | Trap => self.end_thread(instruction),
            _ => Err(Refusal::Unsupported),
        }
    }
}
