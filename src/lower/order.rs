//! The memory model: orders, scopes and fences.
//!
//! A release is a `MEMBAR` before the access. An acquire waits for the loads before it and then,
//! beyond the block's scope, empties the first-level cache.

use warpsmith_isa::{Modifier as M, Modifiers, Opcode};

use super::{Lowering, Outcome, Refusal};
use crate::{
    ir::{Build, Machine, Operand, Role, Traits},
    ptx::{self, Modifier},
};

/// The threads that an order holds among. The hardware treats a cluster as the whole device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Block,
    Device,
    System,
}

impl Scope {
    /// The modifiers of an access that is coherent within the scope.
    pub fn strong(self) -> [M; 2] {
        [M::STRONG, [M::SM, M::GPU, M::SYS][self as usize]]
    }
}

/// What an access promises to other threads.
#[derive(Clone, Copy)]
pub struct Order {
    /// A weak access has none.
    pub scope: Option<Scope>,
    pub acquires: bool,
    pub releases: bool,
}

/// The mask of `DEPBAR` that names every scoreboard.
const ALL_SCOREBOARDS: u32 = 0x3f;

impl Lowering<'_> {
    pub fn take_scope(&mut self) -> Option<Scope> {
        self.choose(&[
            (Modifier::Cta, Scope::Block),
            (Modifier::Cluster, Scope::Device),
            (Modifier::Gpu, Scope::Device),
            (Modifier::Gl, Scope::Device),
            (Modifier::Sys, Scope::System),
        ])
    }

    /// Takes the instruction's order and its scope, which is `default` unless one is written.
    pub fn take_order(&mut self, default: Option<Scope>) -> Order {
        use Modifier::{AcqRel, Acquire, Relaxed, Release, Volatile, Weak};
        let written = self.take_any(&[Weak, Volatile, Relaxed, Acquire, Release, AcqRel]);
        let default = if written == Some(Volatile) { Some(Scope::System) } else { default };
        Order {
            scope: self.take_scope().or(default),
            acquires: matches!(written, Some(Acquire | AcqRel)),
            releases: matches!(written, Some(Release | AcqRel)),
        }
    }

    /// What comes before an access.
    pub fn begin_access(&mut self, order: Order) {
        if let Some(scope) = order.scope.filter(|_| order.releases) {
            self.release(scope);
        }
    }

    /// What comes after an access that gave `loaded`.
    pub fn end_access(&mut self, order: Order, loaded: &[Operand]) {
        if let Some(scope) = order.scope.filter(|_| order.acquires) {
            self.acquire(scope, &loaded[..loaded.len().min(1)]);
        }
    }

    pub fn release(&mut self, scope: Scope) {
        self.memory_barrier(M::ALL, scope);
    }

    /// Naming what was `loaded` keeps an access whose result is otherwise unused from dropping it.
    pub fn acquire(&mut self, scope: Scope, loaded: &[Operand]) {
        let machine = match scope {
            Scope::Block => Machine::new(Opcode::NOP, Modifiers::NONE),
            _ => Machine::new(Opcode::CCTL, Modifiers::new(&[M::IVALL])),
        };
        let kept: Vec<Operand> = loaded.iter().map(|one| one.with_role(Role::Implicit)).collect();
        self.emit(machine.with_traits(Traits::DRAINS).into(), &[], &kept);
    }

    fn memory_barrier(&mut self, kind: M, scope: Scope) {
        self.effect(Opcode::MEMBAR, &[kind, [M::CTA, M::GPU, M::SYS][scope as usize]], &[]);
        if scope != Scope::Block {
            self.effect(Opcode::ERRBAR, &[], &[]);
            self.effect(Opcode::CGAERRBAR, &[], &[]);
        }
    }

    /// `fence` and `membar`
    pub fn fence(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        let is_sequential = self.take(Sc) || instruction.opcode == ptx::Opcode::Membar;
        let order = self.take_order(None);
        let (acquires, releases) =
            (!order.releases || order.acquires, !order.acquires || order.releases);
        let scope = order.scope.unwrap_or(Scope::System);
        self.take(Proxy);
        self.take_any(&[GenericFabric, FabricGeneric, FabricFabric]);
        let restriction = self.take_any(&[SyncRestrictSharedCta, SyncRestrictSharedCluster]);
        let orders_reads = self.take_any(&[SyncRestrictRead, SyncRestrictSharedRead]).is_some();
        match self.take_any(&[Alias, Async, AsyncGeneric, TensormapGeneric, MbarrierInit]) {
            // A read is over once its value has come.
            _ if orders_reads => self.acquire(Scope::Block, &[]),
            // Shared memory has no cache to empty.
            _ if restriction.is_some() && acquires => self.acquire(Scope::Block, &[]),
            _ if restriction.is_some() => self.asynchronous_fence(Some(SharedCta)),
            Some(Async) => {
                let space = self.take_any(&[Global, SharedCta, SharedCluster]);
                self.asynchronous_fence(space);
            }
            // Barriers are initialized in order with the cluster's own barrier.
            Some(MbarrierInit) => self.effect(Opcode::NOP, &[], &[]),
            Some(TensormapGeneric) if releases => self.release(scope.max(Scope::Device)),
            Some(TensormapGeneric) => {
                let map = self.place(instruction.operands.first().ok_or(Refusal::Unsupported)?)?;
                self.effect(Opcode::DEPBAR, &[], &[Operand::literal(ALL_SCOREBOARDS)]);
                self.control_tensor_map_cache(M::IV, map);
            }
            Some(Alias) if acquires && releases => {
                self.memory_barrier(M::SC, Scope::System);
                self.acquire(Scope::System, &[]);
            }
            _ => {
                if releases {
                    self.memory_barrier(if is_sequential { M::SC } else { M::ALL }, scope);
                }
                if acquires {
                    self.acquire(scope, &[]);
                }
            }
        }
        Ok(())
    }

    /// Orders ordinary accesses to a space, or to all, against those of the asynchronous units.
    pub fn asynchronous_fence(&mut self, space: Option<Modifier>) {
        let (barrier, view) = match space {
            Some(Modifier::Global) => (None, M::G),
            Some(Modifier::SharedCta) => (Some(M::CTA), M::S),
            _ => (Some(M::GPU), M::S),
        };
        if let Some(scope) = barrier {
            self.effect(Opcode::MEMBAR, &[M::ALL, scope], &[]);
        }
        self.effect(Opcode::FENCE, &[M::VIEW, M::ASYNC, view], &[]);
    }
}
