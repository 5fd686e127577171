//! What each instruction does. A function for each takes its operands and gives a closure.
//!
//! An instruction of the uniform datapath shares its function with its ordinary twin: only the
//! register files of their operands differ.

mod atomic;
mod bits;
pub mod bulk;
mod compare;
mod control;
mod convert;
mod cooperation;
mod cross_lane;
mod float;
mod half;
mod integer;
mod load_store;
mod matrix;
mod mbarrier;
mod mma;
mod moves;
mod texture;
mod tiles;

pub use mbarrier::fresh_barrier;

use warpsmith_isa::{
    Modifier::{_64, _256, ARRIVE, S64, U64},
    Opcode::*,
};

use super::{
    Trap,
    operands::{Operands, Source},
    warp::Step,
};

/// An instruction, ready to be executed.
pub type Action = Box<dyn Fn(&mut Step) -> Result<(), Trap>>;

pub fn translate(it: &mut Operands) -> Action {
    let translate: fn(&mut Operands) -> Action = match it.opcode {
        IADD | IADD3 | UIADD3 => integer::add_three,
        VIADD | UVIADD => integer::add,
        IMAD | UIMAD => integer::multiply_add,
        LEA | ULEA => integer::shift_add,
        IABS | UIABS => integer::absolute,
        IMNMX | UIMNMX if it.lists(U64) || it.lists(S64) => integer::wide_extreme,
        IMNMX | VIMNMX | UVIMNMX | VIMNMX3 | VIADDMNMX => integer::extreme,
        IDP => integer::dot_product,
        VABSDIFF | VABSDIFF4 => integer::absolute_difference,

        LOP3 | ULOP3 => bits::logic,
        PLOP3 | UPLOP3 => bits::predicate_logic,
        SHF | USHF => bits::funnel_shift,
        PRMT | UPRMT => bits::permute,
        BMSK | UBMSK => bits::mask,
        SGXT | USGXT => bits::extend,
        FLO | UFLO => bits::find_leading,
        POPC | UPOPC => |it| unary(it, Operands::integer, u32::count_ones),
        BREV | UBREV => |it| unary(it, Operands::integer, u32::reverse_bits),

        MOV | UMOV | SEL | USEL if it.lists(_64) => moves::select_pair,
        MOV | UMOV => moves::copy,
        SEL | USEL | FSEL | UFSEL => moves::select,
        P2R | UP2UR => moves::pack_predicates,
        R2P | UR2UP => moves::unpack_predicates,
        S2R | S2UR | CS2R | CS2UR => moves::read_special,
        RPCMOV => moves::move_spare,
        LEPC | ULEPC => moves::code_address,

        FADD | FMUL | FFMA | UFADD | UFMUL | UFFMA => float::single,
        FADD2 | FMUL2 | FFMA2 => float::pair,
        FHADD | FHFMA => float::mixed,
        DADD | DMUL | DFMA => float::double,
        FMNMX | FMNMX3 | UFMNMX => float::extreme,
        FCHK => float::check_division,
        MUFU => float::transcendental,
        HADD2 | HMUL2 | HFMA2 => half::arithmetic,
        HMNMX2 | VHMNMX => half::extreme,

        ISETP | UISETP => compare::integers,
        FSETP | FSET | UFSETP | UFSET => compare::singles,
        DSETP => compare::doubles,
        HSETP2 | HSET2 => compare::halves,

        F2F | UF2F => convert::float_to_float,
        FRND | UFRND => convert::round,
        F2I | UF2I => convert::float_to_integer,
        I2F | I2FP | UI2F | UI2FP => convert::integer_to_float,
        I2I | UI2I | I2IP => convert::integer_to_integer,
        F2IP | UF2IP => convert::pack_floats_as_bytes,
        F2FP | UF2FP => convert::pack_floats,

        LDG | STG if it.lists(_256) => load_store::move_sector,
        LD | LDG | LDS | LDL => load_store::load,
        ST | STG | STS | STL | USTGR => load_store::store,
        UMEMSETS => load_store::clear,
        LDC | ULDC | LDCU => load_store::load_constant,
        QSPC => load_store::query_space,
        LDGSTS => load_store::start_copy,
        LDGDEPBAR => load_store::commit_copies,
        DEPBAR => load_store::wait_for_copies,
        MEMBAR | ERRBAR | CGAERRBAR | FENCE | CCTL | CCTLL => load_store::order,
        ATOM | ATOMS if it.lists(ARRIVE) => mbarrier::count_arrival,
        ATOM | ATOMG | ATOMS | REDG | UREDGR => atomic::update,
        LDGMC => atomic::load_reduced,

        TEX | TLD | TLD4 | TXD => texture::fetch::fetch,
        TXQ => texture::fetch::query,
        SULD => texture::surface::load,
        SUST => texture::surface::store,
        SURED => texture::surface::reduce,

        SYNCS => mbarrier::operate,
        ARRIVES => mbarrier::arrive_after_copies,
        STAS | REDAS => mbarrier::store_and_signal,
        UBLKCP | UBLKRED => bulk::linear,
        UTMALDG | UTMASTG | UTMAREDG => bulk::tensor,
        UBLKPF | UTMAPF | UTMACCTL => bulk::prefetch,
        UTMACMDFLUSH => bulk::commit,
        UCGABAR_ARV => cooperation::arrive,
        UCGABAR_WAIT => cooperation::wait,
        UGETNEXTWORKID => cooperation::cancel_cluster,
        USETMAXREG => cooperation::set_register_limit,

        SHFL => cross_lane::shuffle,
        VOTE | VOTEU => cross_lane::vote,
        MATCH => cross_lane::match_values,
        REDUX | CREDUX => cross_lane::reduce,
        R2UR => cross_lane::to_uniform,
        ELECT => cross_lane::elect,
        LDSM | STSM => matrix::transfer,
        HMMA | QMMA | OMMA | IMMA | BMMA | DMMA => mma::multiply_add,
        HGMMA | QGMMA | IGMMA | BGMMA => mma::warpgroup::multiply_add,
        WARPGROUP => mma::warpgroup::synchronize,
        MOVM => matrix::rearrange,

        UTCATOMSWS => tiles::allocate,
        UVIRTCOUNT => tiles::relinquish,
        LDTM | STTM => tiles::transfer,
        UTCCP => tiles::copy,
        UTCBAR => tiles::commit,
        UTCHMMA | UTCIMMA | UTCQMMA | UTCOMMA => mma::in_tensor_memory::multiply_add,

        BRA => control::branch,
        BRX | BRXU | CALL | RET => control::jump,
        EXIT => control::exit,
        BPT => control::trap,
        BSSY | BSYNC | BREAK => control::convergence,
        BMOV => control::move_barrier,
        WARPSYNC => control::meet,
        ENDCOLLECTIVE => control::end_collective,
        YIELD | NANOSLEEP => control::give_way,
        BAR => control::block_barrier,
        B2R => control::barrier_result,
        // With one grid at a time, there is no other to wait for or to let start.
        NOP | ACQBULK | PREEXIT => |_| infallible(|_| ()),

        other => return it.refuse(other.name()),
    };
    translate(it)
}

fn infallible(run: impl Fn(&mut Step) + 'static) -> Action {
    Box::new(move |step| {
        run(step);
        Ok(())
    })
}

/// An instruction whose one result is a function of one word in the same lane.
fn unary<'a>(
    it: &mut Operands<'a>,
    read: fn(&mut Operands<'a>) -> Source,
    compute: impl Fn(u32) -> u32 + 'static,
) -> Action {
    let (source, result) = (read(it), it.result(1));
    infallible(move |step| {
        let values = step.read(source);
        step.write_each(result, |lane| compute(values[lane]));
    })
}

/// An instruction whose one result is a function of three words in the same lane.
fn ternary(
    it: &mut Operands,
    [a, b, c]: [Source; 3],
    compute: impl Fn(u32, u32, u32) -> u32 + 'static,
) -> Action {
    let result = it.result(1);
    infallible(move |step| {
        let (a, b, c) = (step.read(a), step.read(b), step.read(c));
        step.write_each(result, |lane| compute(a[lane], b[lane], c[lane]));
    })
}

/// The next three integer sources. Those that are absent are zero.
fn integers(it: &mut Operands) -> [Source; 3] {
    [(); 3].map(|()| it.integer())
}

/// An integer type of up to 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer {
    bits: u32,
    is_signed: bool,
}

impl Integer {
    const U32: Self = Self::unsigned(32);
    const S32: Self = Self::signed(32);

    const fn signed(bits: u32) -> Self {
        Self { bits, is_signed: true }
    }

    const fn unsigned(bits: u32) -> Self {
        Self { bits, is_signed: false }
    }

    /// The type that the instruction names first.
    fn named(it: &mut Operands) -> Option<Self> {
        use warpsmith_isa::Modifier::*;
        Self::among(it, [U8, S8, U16, S16, U32, S32, U64, S64])
    }

    /// The type that the instruction names for its source, or second.
    fn named_second(it: &mut Operands) -> Option<Self> {
        use warpsmith_isa::Modifier::*;
        Self::among(
            it,
            [FROM_U8, FROM_S8, FROM_U16, FROM_S16, FROM_U32, FROM_S32, FROM_U64, FROM_S64],
        )
    }

    fn among(it: &mut Operands, names: [warpsmith_isa::Modifier; 8]) -> Option<Self> {
        let types = [8, 16, 32, 64].map(|bits| [Self::unsigned(bits), Self::signed(bits)]);
        it.choose(names.into_iter().zip(types.into_iter().flatten()))
    }

    /// The low bits of `code`, extended to 64.
    #[inline(always)]
    fn extend(self, code: u64) -> i64 {
        let unused = 64 - self.bits;
        if self.is_signed {
            (code << unused) as i64 >> unused
        } else {
            (code << unused >> unused) as i64
        }
    }

    /// The number that the low bits of `code` stand for.
    #[inline(always)]
    fn value(self, code: u64) -> i128 {
        if self.is_signed { self.extend(code).into() } else { (self.extend(code) as u64).into() }
    }

    /// The number that is the `index`th of this type in `word`.
    #[inline(always)]
    fn element(self, word: u32, index: u32) -> i64 {
        self.extend((word >> (index * self.bits)).into())
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// The bits of the nearest number of this type.
    fn saturate(self, value: i128) -> u64 {
        let max = i128::from(self.mask() >> u32::from(self.is_signed));
        value.clamp(if self.is_signed { -max - 1 } else { 0 }, max) as u64 & self.mask()
    }
}
