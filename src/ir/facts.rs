//! What an instruction does besides computing its results.

use warpsmith_isa::{Modifier, Opcode, SpecialRegister};

use super::{Instruction, Machine, Op, Role, Source, Traits};

bitflags::bitflags! {
    /// Kinds of memory that never overlap.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Spaces: u8 {
        const GLOBAL = 1;
        const SHARED = 1 << 1;
        const LOCAL = 1 << 2;
        /// Memory that the kernel has promised not to write.
        const INVARIANT = 1 << 3;
        /// Not memory: what keeps volatile accesses, fences and barriers in their order.
        const ORDER = 1 << 4;
        /// The stack slots of spilled values.
        const SLOTS = 1 << 5;
        const GENERIC = Self::GLOBAL.bits() | Self::SHARED.bits() | Self::LOCAL.bits();
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub reads: Spaces,
    pub writes: Spaces,
    /// Its meaning depends on which lanes run it together, so it stays under the same branches.
    pub is_convergent: bool,
    /// Its results may differ between lanes whose operands do not.
    pub varies: bool,
    /// No other instruction may be scheduled across it.
    pub is_fence: bool,
    /// It waits for all that is in flight, whatever the registers.
    pub drains: bool,
    /// Lanes on another path may run before it ends, and overwrite uniform registers.
    pub lets_others_run: bool,
    /// A convergence barrier may also open without its lanes.
    pub may_yield: bool,
}

impl Facts {
    /// Whether it may be merged with a twin, or run where it was not asked for.
    pub fn is_pure(self) -> bool {
        self.reads.is_empty() && self.writes.is_empty() && !self.is_convergent
    }

    /// Whether it may be left out when nothing uses its results.
    pub fn is_removable(self) -> bool {
        self.writes.is_empty()
    }

    fn reading(reads: Spaces) -> Self {
        Self { reads, varies: reads.contains(Spaces::LOCAL), ..Self::default() }
    }

    fn writing(writes: Spaces) -> Self {
        Self { writes, varies: true, ..Self::default() }
    }

    fn fence() -> Self {
        Self { is_fence: true, ..Self::writing(Spaces::all()) }.convergent()
    }

    fn switching(self) -> Self {
        Self { lets_others_run: true, ..self }
    }

    fn yielding(self) -> Self {
        Self { may_yield: true, ..self.switching() }
    }

    fn convergent(self) -> Self {
        Self { is_convergent: true, ..self }
    }
}

impl Instruction {
    pub fn facts(&self) -> Facts {
        match self.op {
            Op::Machine(machine) => Facts {
                drains: machine.traits.contains(Traits::DRAINS),
                ..self.machine_facts(machine)
            },
            Op::Claim => Facts { is_fence: true, ..Facts::writing(Spaces::all()) },
            op if op.is_terminator() => Facts::writing(Spaces::all()),
            _ => Facts::default(),
        }
    }

    fn machine_facts(&self, machine: Machine) -> Facts {
        use Opcode::*;
        let shared_by_threads = Spaces::GLOBAL | Spaces::SHARED | Spaces::ORDER;
        let has_members = || self.position(Role::Members).is_some();
        let is_strong = || machine.traits.contains(Traits::VOLATILE);
        let load = |spaces| match is_strong() {
            true => Facts { reads: spaces, ..Facts::writing(Spaces::ORDER) },
            false => Facts::reading(spaces),
        };
        let store =
            |spaces| Facts::writing(if is_strong() { spaces | Spaces::ORDER } else { spaces });
        match machine.opcode {
            _ if machine.traits.contains(Traits::COLLECTIVE) => Facts::fence().yielding(),
            BMSK | BREV | FLO | IABS | IADD3 | IDP | IMAD | IMNMX | ISETP | LEA | LOP3 | POPC
            | SGXT | SHF | VABSDIFF | VABSDIFF4 | VIADD | VIADDMNMX | VIMNMX | VIMNMX3 | MOV
            | PLOP3 | PRMT | SEL | DADD | DFMA | DMUL | DSETP | FADD | FCHK | FFMA | FMNMX
            | FMUL | FSEL | FSET | FSETP | MUFU | HADD2 | HFMA2 | HMNMX2 | HMUL2 | HSET2
            | HSETP2 | F2F | F2FP | F2I | F2IP | FRND | I2F | I2FP | I2I | I2IP | QSPC | UBMSK
            | UBREV | UFLO | UIADD3 | UIMAD | UISETP | ULDC | ULEA | ULOP3 | UMOV | UPLOP3
            | UPOPC | UPRMT | USEL | USGXT | USHF => Facts::default(),
            S2R | S2UR | CS2R => match self.operands[0].source {
                Source::Special(register) => special_facts(register),
                _ => Facts::default(),
            },
            LDC if self.uses().next().is_none() => Facts::default(),
            LDC | TEX | TLD | TLD4 | TXD | TXQ | TMML => Facts::reading(Spaces::INVARIANT),
            LDG if machine.has(Modifier::CONSTANT) => Facts::reading(Spaces::INVARIANT),
            LDG | LDGMC | SULD => load(Spaces::GLOBAL),
            LDS => load(Spaces::SHARED),
            LDL => load(Spaces::LOCAL),
            LD => load(Spaces::GENERIC),
            STG | SUST => store(Spaces::GLOBAL),
            STS => store(Spaces::SHARED),
            STL => store(Spaces::LOCAL),
            ST => store(Spaces::GENERIC),
            ATOMG | REDG | SUATOM | SURED => Facts::writing(Spaces::GLOBAL | Spaces::ORDER),
            ATOMS => Facts::writing(Spaces::SHARED | Spaces::ORDER),
            // Prefetches and other hints change no value.
            CCTL if !machine.has(Modifier::IVALL) && !machine.has(Modifier::RML2) => {
                Facts::writing(Spaces::ORDER)
            }
            CCTLL | PMTRIG => Facts::writing(Spaces::ORDER),
            ATOM => Facts::writing(Spaces::GENERIC | Spaces::ORDER),
            NANOSLEEP => Facts { is_fence: true, ..Facts::writing(shared_by_threads) }.yielding(),
            MEMBAR | ERRBAR | CGAERRBAR | CCTL | FENCE | NOP => Facts::writing(shared_by_threads),
            BAR | WARPSYNC if has_members() => {
                Facts::writing(shared_by_threads).convergent().yielding()
            }
            BAR | B2R => Facts::writing(shared_by_threads).convergent(),
            LDSM => Facts { varies: true, ..Facts::reading(Spaces::SHARED) }.convergent(),
            STSM => Facts::writing(Spaces::SHARED).convergent(),
            // Lanes that have not converged wait for each other at these, in their order.
            SHFL | VOTE | VOTEU | MATCH | REDUX | ELECT if has_members() => {
                Facts::writing(Spaces::ORDER).convergent().yielding()
            }
            SHFL | VOTE | VOTEU | MATCH | REDUX | ELECT | MOVM | HMMA | QMMA | IMMA | DMMA
            | BMMA => Facts { varies: true, ..Facts::default() }.convergent(),
            LDGSTS => Facts { reads: Spaces::GLOBAL, ..Facts::writing(Spaces::SHARED) },
            // A warp has one count of its groups, so these take no guard.
            LDGDEPBAR | DEPBAR => Facts::writing(shared_by_threads).convergent(),
            HGMMA | IGMMA | QGMMA | BGMMA | WARPGROUP => {
                Facts { reads: Spaces::SHARED, ..Facts::writing(Spaces::ORDER) }.convergent()
            }
            CALL if machine.traits.contains(Traits::ROUTINE) => {
                Facts { is_fence: true, ..Facts::default() }.convergent().switching()
            }
            // The whole warp may wait here for a while. One address gets one answer.
            SYNCS if machine.has(Modifier::PHASECHK) => {
                Facts { writes: shared_by_threads, is_fence: true, ..Facts::default() }
            }
            // Outside a cluster these fault even if no lane passes their guard, so they take none.
            STAS | REDAS => Facts::writing(shared_by_threads).convergent(),
            SYNCS | ARRIVES | UBLKCP | UBLKRED | UBLKPF | UTMALDG | UTMASTG | UTMAREDG | UTMAPF
            | UTMACCTL | UTMACMDFLUSH => Facts::writing(shared_by_threads),
            R2UR => Facts::default().convergent(),
            BSSY | BPT | PREEXIT => Facts::fence(),
            // Whether a call yields is in its callee's footprint.
            BSYNC | CALL | RET => Facts::fence().switching(),
            _ => Facts::fence().yielding(),
        }
    }
}

fn special_facts(register: SpecialRegister) -> Facts {
    use SpecialRegister::*;
    match register {
        CTAID_X | CTAID_Y | CTAID_Z | NTID | CgaCtaId | SWINLO | SWINHI | SWINSZ | SMEMSZ
        | LWINLO | LWINHI | LWINSZ | Z => Facts::default(),
        LANEID | TID | TID_X | TID_Y | TID_Z | EQMASK | LTMASK | LEMASK | GTMASK | GEMASK => {
            Facts { varies: true, ..Facts::default() }
        }
        // Clocks, counters and the thread's place in the machine change as it runs.
        _ => Facts { is_fence: true, ..Facts::writing(Spaces::all()) },
    }
}
