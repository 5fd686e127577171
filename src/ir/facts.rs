//! What an instruction does besides computing its results.

use warpsmith_isa::{Effect, Modifier, Opcode, Space, SpecialRegister};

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

impl From<Space> for Spaces {
    fn from(space: Space) -> Self {
        match space {
            Space::Global => Self::GLOBAL,
            Space::Shared => Self::SHARED,
            Space::Local => Self::LOCAL,
            Space::Generic => Self::GENERIC,
        }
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
        let effect = machine.opcode.row().effect;
        // First come the instructions whose modifiers, traits or operands change their opcode's
        // effect.
        match (machine.opcode, effect) {
            _ if machine.traits.contains(Traits::COLLECTIVE) => Facts::fence().yielding(),
            (LDC, _) if self.uses().next().is_none() => Facts::default(),
            (LDG, _) if machine.has(Modifier::CONSTANT) => Facts::reading(Spaces::INVARIANT),
            (CCTL, _) if machine.has(Modifier::IVALL) || machine.has(Modifier::RML2) => {
                Facts::writing(shared_by_threads)
            }
            (BAR | WARPSYNC, _) if has_members() => {
                Facts::writing(shared_by_threads).convergent().yielding()
            }
            // Lanes that have not converged wait for each other at these, in their order.
            (_, Effect::CrossLane) if has_members() => {
                Facts::writing(Spaces::ORDER).convergent().yielding()
            }
            (CALL, _) if machine.traits.contains(Traits::ROUTINE) => {
                Facts { is_fence: true, ..Facts::default() }.convergent().switching()
            }
            // The whole warp may wait here for a while. One address gets one answer.
            (SYNCS, _) if machine.has(Modifier::PHASECHK) => {
                Facts { writes: shared_by_threads, is_fence: true, ..Facts::default() }
            }

            (_, Effect::Pure) => Facts::default(),
            (_, Effect::ReadsSpecial) => match self.operands[0].source {
                Source::Special(register) => special_facts(register),
                _ => Facts::default(),
            },
            (_, Effect::ReadsInvariant) => Facts::reading(Spaces::INVARIANT),
            (_, Effect::Load(space)) => load(space.into()),
            (_, Effect::Store(space)) => store(space.into()),
            (_, Effect::Atomic(space)) => Facts::writing(Spaces::from(space) | Spaces::ORDER),
            (_, Effect::Hint) => Facts::writing(Spaces::ORDER),
            (_, Effect::Orders) => Facts::writing(shared_by_threads),
            (_, Effect::OrdersWarp) => Facts::writing(shared_by_threads).convergent(),
            (_, Effect::LoadMatrix) => {
                Facts { varies: true, ..Facts::reading(Spaces::SHARED) }.convergent()
            }
            (_, Effect::StoreMatrix) => Facts::writing(Spaces::SHARED).convergent(),
            (_, Effect::CrossLane | Effect::WarpMatrix) => {
                Facts { varies: true, ..Facts::default() }.convergent()
            }
            (_, Effect::AsyncCopy) => {
                Facts { reads: Spaces::GLOBAL, ..Facts::writing(Spaces::SHARED) }
            }
            (_, Effect::AsyncMma) => {
                Facts { reads: Spaces::SHARED, ..Facts::writing(Spaces::ORDER) }.convergent()
            }
            (_, Effect::ReadsOneLane) => Facts::default().convergent(),
            (_, Effect::Pinned) => Facts::fence(),
            // Whether a call yields is in its callee's footprint.
            (_, Effect::Switches) => Facts::fence().switching(),
            (_, Effect::Sleep) => {
                Facts { is_fence: true, ..Facts::writing(shared_by_threads) }.yielding()
            }
            (_, Effect::Unknown) => Facts::fence().yielding(),
        }
    }
}

fn special_facts(register: SpecialRegister) -> Facts {
    use SpecialRegister::*;
    match register {
        CTAID_X | CTAID_Y | CTAID_Z | NTID | CgaCtaId | CgaSize | SWINLO | SWINHI | SWINSZ
        | SMEMSZ | LWINLO | LWINHI | LWINSZ | Z => Facts::default(),
        LANEID | TID | TID_X | TID_Y | TID_Z | EQMASK | LTMASK | LEMASK | GTMASK | GEMASK => {
            Facts { varies: true, ..Facts::default() }
        }
        // Clocks, counters and the thread's place in the machine change as it runs.
        _ => Facts { is_fence: true, ..Facts::writing(Spaces::all()) },
    }
}
