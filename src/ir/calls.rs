//! Calls between the functions of a kernel, and what a caller knows of its callees.
//!
//! A call is the machine instruction `CALL`, whose results are the words that come back. A callee
//! starts with an [`super::Op::Claim`] of its arguments and has one `RET`, just before an exit.

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use warpsmith_isa::Opcode;

use super::{Block, Function, Inst, Operand, Operands, Role, Type, convergence::observes_others};

/// The most words that go to a callee, or come back, in registers.
pub const PASSED_WORDS: usize = 12;

/// A function in a section of code. The kernel, or the function that the section is for, is the
/// first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Unit(u32);
entity_impl!(Unit, "unit");

impl Unit {
    pub const KERNEL: Self = Self(0);
}

/// A variable or a function of a relocatable module.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(u32);
entity_impl!(Symbol, "symbol");

/// An index into [`Calls::callees`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Callee(u32);
entity_impl!(Callee, "callee");

/// What a function and its callers have agreed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Convention {
    #[default]
    Kernel,
    /// It is compiled before its callers, and they avoid the registers that it turned out to use.
    Private,
    /// It preserves the registers that NVIDIA's ABI says, so its callers need not know it.
    Standard,
}

/// What a call runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallTarget {
    Unit(Unit),
    /// The function of the kernel whose offset each lane has.
    Pointer,
    System(SystemCall),
    /// A function in a section of its own, which the linker finds.
    Symbol(Symbol),
    /// The function in a section of its own whose address each lane has.
    Address,
}

impl CallTarget {
    /// Whether it lies outside the caller's section, and so needs a whole return address.
    pub fn is_distant(self) -> bool {
        !matches!(self, Self::Unit(_) | Self::Pointer)
    }

    pub fn is_indirect(self) -> bool {
        matches!(self, Self::Pointer | Self::Address)
    }
}

/// A function of the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SystemCall {
    /// Its place in the module's table of addresses.
    pub slot: u32,
    pub returns: bool,
}

/// What running a function, with all that it calls, does to its caller.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub convention: Convention,
    /// The general registers that it overwrites, in order.
    pub registers: Vec<u8>,
    /// A bit for each predicate that it overwrites.
    pub predicates: u8,
    /// A bit for each convergence barrier that it overwrites.
    pub barriers: u16,
    /// It leaves the uniform registers from this one on alone.
    pub uniform_end: u32,
    pub uses_stack: bool,
    pub flow: Flow,
}

/// What becomes of lanes that enter a function together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    /// They may be diverged when they return.
    pub parts: bool,
    /// They may yield to other subwarps, so that a convergence barrier stops waiting for them.
    pub yields: bool,
    /// They may wait for the whole warp to reconverge.
    pub gathers: bool,
    /// They may come to a `.sync` instruction or a barrier, and synchronize with lanes that are
    /// elsewhere.
    pub meets: bool,
    /// They may look at what other threads do, so that a loop round the call may be polling.
    pub observes: bool,
}

impl Flow {
    /// That of a function of which nothing is known.
    pub const UNKNOWN: Self =
        Self { parts: true, yields: true, gathers: false, meets: true, observes: true };

    /// What the function's instructions and its callees' footprints show. That is all but `parts`.
    pub fn within(function: &Function) -> Self {
        let mut flow = Self::default();
        for (_, inst) in function.layout() {
            let callee = function.footprint(inst).map(|it| it.flow).unwrap_or_default();
            flow.yields |= function.may_yield(inst);
            flow.gathers |= function.waits_for_warp(inst);
            flow.meets |= callee.meets || function[inst].position(Role::Members).is_some();
            flow.observes |= callee.observes || observes_others(&function[inst]);
        }
        flow
    }

    /// That of a call which may lead to any of these functions, before they are compiled.
    pub fn of_any<'f>(functions: impl IntoIterator<Item = &'f Function>) -> Self {
        let mut any = Self { meets: false, observes: false, ..Self::UNKNOWN };
        for function in functions {
            let mut targets = function.calls.callees.values().map(|callee| callee.0);
            if targets.any(|it| matches!(it, CallTarget::Symbol(_) | CallTarget::Address)) {
                return Self::UNKNOWN;
            }
            let own = Self::within(function);
            (any.meets, any.observes) = (any.meets | own.meets, any.observes | own.observes);
        }
        any
    }
}

/// A function's place among those of its kernel.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    pub convention: Convention,
    /// Whether its callers lie in other sections.
    pub is_distant: bool,
    /// Whether it has arguments on the stack, and so claims its caller's stack pointer last.
    pub takes_stack: bool,
    /// The footprints are filled in once the callees are compiled.
    pub callees: PrimaryMap<Callee, (CallTarget, Footprint)>,
    /// Its own, which reconvergence finds.
    pub flow: Flow,
}

/// The operands of a `CALL`.
pub struct Call<'a> {
    pub callee: Callee,
    /// The callee's stack pointer, or undefined if it is the caller's and passes nothing.
    pub stack_top: Operand,
    /// The bytes that are passed there. If it has moved, the caller's stack pointer follows them.
    pub stack_bytes: u32,
    /// The words of the callee's address, which are undefined if the target says it all.
    pub address: [Operand; 2],
    pub arguments: &'a [Operand],
}

impl Call<'_> {
    /// The position of the address among the operands.
    pub const ADDRESS: usize = 3;
    pub const NO_ADDRESS: [Operand; 2] = [Operand::undefined(Type::Word); 2];

    pub fn operands(&self) -> Operands {
        let head =
            [Operand::word(self.callee.as_u32()), self.stack_top, Operand::word(self.stack_bytes)];
        let all = head.iter().chain(&self.address).chain(self.arguments);
        all.map(|operand| operand.with_role(Role::Implicit)).collect()
    }
}

impl Function {
    pub fn is_kernel(&self) -> bool {
        self.calls.convention == Convention::Kernel
    }

    /// Whether the block goes back to the caller, and so never comes to its terminator.
    pub fn returns(&self, block: Block) -> bool {
        self.body(block).last().is_some_and(|&last| self[last].opcode() == Some(Opcode::RET))
    }

    pub fn call(&self, inst: Inst) -> Option<Call<'_>> {
        match (self[inst].opcode(), self[inst].sources()) {
            (Some(Opcode::CALL), &[callee, stack_top, bytes, low, high, ref arguments @ ..]) => {
                let callee = Callee::new(callee.bits()? as usize);
                let stack_bytes = bytes.bits()? as u32;
                Some(Call { callee, stack_top, stack_bytes, address: [low, high], arguments })
            }
            _ => None,
        }
    }

    /// What `inst` overwrites besides its results, if it is a call.
    pub fn footprint(&self, inst: Inst) -> Option<&Footprint> {
        Some(&self.calls.callees[self.call(inst)?.callee].1)
    }

    pub fn is_indirect_call(&self, inst: Inst) -> bool {
        self.call(inst).is_some_and(|call| self.calls.callees[call.callee].0.is_indirect())
    }

    /// Whether a convergence barrier may open without the lanes that run `inst`, or what it calls.
    pub fn may_yield(&self, inst: Inst) -> bool {
        self.footprint(inst).map_or_else(|| self[inst].facts().may_yield, |it| it.flow.yields)
    }

    /// Whether lanes wait for the whole warp at `inst`, or in what it calls.
    pub fn waits_for_warp(&self, inst: Inst) -> bool {
        self[inst].is_aligned()
            || self[inst].names_whole_warp()
            || self.footprint(inst).is_some_and(|callee| callee.flow.gathers)
    }

    /// The footprints of all that it calls.
    pub fn footprints(&self) -> impl Iterator<Item = &Footprint> {
        self.calls.callees.values().map(|callee| &callee.1)
    }
}
