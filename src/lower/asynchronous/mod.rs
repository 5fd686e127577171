//! The asynchronous units, and the instructions that coordinate with them.
//!
//! Many of them run on the uniform datapath. Here they still mean what PTX says, once for each lane
//! that passes the guard; `codegen::waterfall` makes that so.

mod ampere;
mod bulk;
mod cluster;
mod columns;
mod fabric;
mod launch_control;
mod mbarrier;
mod remote_copies;
mod tensor_map;
mod tensor_memory;

pub use remote_copies::RemoteCopy;
use warpsmith_isa::{Modifier as M, Modifiers, Opcode};

use super::{Lowering, Outcome, Refusal, atomic::OPERATIONS, operands::Words};
use crate::{
    Diagnostic, Severity,
    ir::{Build, Convention, Machine, Operand, Operands, Role, Traits},
    ptx::{self, Modifier},
};

const SHARED_SPACES: [Modifier; 3] =
    [Modifier::Shared, Modifier::SharedCta, Modifier::SharedCluster];

const MULTICASTS: [Modifier; 2] = [Modifier::MulticastCluster, Modifier::MulticastCluster16b];

/// Words that an instruction reads from a run of uniform registers, which it names as an address.
fn uniform_run(words: impl IntoIterator<Item = Operand>) -> Operands {
    let mut operands: Operands = Operand::run(words).collect();
    operands[0].role = Role::UniformBase;
    operands.push(Operand::ZERO.with_role(Role::Offset));
    operands
}

impl Lowering<'_> {
    /// Lowers the instruction if it is one of this family. Several share opcodes with others.
    pub fn asynchronous(&mut self, instruction: &ptx::Instruction) -> Option<Outcome> {
        use {Modifier::*, ptx::Opcode as O};
        let has = |modifier| instruction.has(modifier);
        Some(match instruction.opcode {
            O::Mbarrier => self.mbarrier(instruction),
            O::Cp if has(Mbarrier) => self.arrive_after_copies(instruction),
            O::Cp if has(Bulk) => self.bulk(instruction),
            O::Multimem if self.take(Cp) => self.bulk(instruction),
            O::Fabric => self.fabric(instruction),
            O::Tensormap if has(Replace) => self.replace_in_tensor_map(instruction),
            O::Tensormap => self.publish_tensor_map(instruction),
            O::Barrier if has(Cluster) => self.cluster_barrier(),
            O::Tcgen05 => self.tensor_memory(instruction),
            O::Clusterlaunchcontrol => self.control_launch(instruction),
            O::St if has(Bulk) => self.clear_shared(instruction),
            // Waiting for a store to global memory is one way to let it finish some time later.
            O::St | O::Red if has(Release) && self.take(Async) => return None,
            O::St | O::Red if has(Async) => self.store_remotely(instruction),
            O::Griddepcontrol => self.grid_dependency(),
            O::Setmaxnreg => self.set_register_limit(instruction),
            _ => return None,
        })
    }

    fn grid_dependency(&mut self) -> Outcome {
        let choices =
            [(Modifier::Wait, Opcode::ACQBULK), (Modifier::LaunchDependents, Opcode::PREEXIT)];
        let opcode = self.choose(&choices).ok_or(Refusal::Unsupported)?;
        self.effect(opcode, &[], &[]);
        Ok(())
    }

    /// `setmaxnreg`, which trades registers within the number that the block was launched with.
    fn set_register_limit(&mut self, instruction: &ptx::Instruction) -> Outcome {
        self.take_all(&[Modifier::Sync, Modifier::Aligned]);
        let change = self.choose(&[(Modifier::Inc, M::TRY_ALLOC), (Modifier::Dec, M::DEALLOC)]);
        let (Some(change), &[ptx::Operand::Immediate(count)]) = (change, &instruction.operands[..])
        else {
            return Err(Refusal::Unsupported);
        };
        if self.surroundings.calls_foreign_code {
            let message = "'setmaxnreg' is ignored, since the kernel calls a function that is \
                compiled apart from it, and may need more registers";
            self.warnings.push(Diagnostic::new(Severity::Info, Some(self.span), message));
            return Ok(());
        }
        let directives = &self.surroundings.kernel.directives;
        let has_bounds = directives.most_threads().and(directives.min_blocks).is_some();
        if directives.max_registers.or(self.surroundings.settings.max_registers).is_none()
            && !has_bounds
        {
            let message = "'setmaxnreg' is ignored, since no '.maxnreg', -maxrregcount or launch \
                bounds with '.minnctapersm' fix the registers at entry";
            self.warnings.push(Diagnostic::new(Severity::Info, Some(self.span), message));
            let ignored = &mut self.placement.storage.ignored_register_limit;
            *ignored = (count as u32).max(*ignored);
            return Ok(());
        }
        if self.function.calls.convention != Convention::Kernel {
            let message = "'setmaxnreg' in a function that is not inlined is not supported";
            return Err(Refusal::Because(message.into()));
        }
        let (storage, count) = (&mut self.placement.storage, count as u32);
        storage.highest_register_limit = storage.highest_register_limit.max(Some(count));
        storage.lowest_register_limit =
            Some(storage.lowest_register_limit.unwrap_or(count).min(count));
        match change {
            M::DEALLOC => {
                storage.largest_decrease = storage.largest_decrease.max(Some((count, self.span)))
            }
            _ => storage.largest_increase = storage.largest_increase.max(count),
        }
        let machine = Machine::new(Opcode::USETMAXREG, Modifiers::new(&[change, M::CTAPOOL]));
        self.emit(
            machine.with_traits(Traits::ALIGNED | Traits::DRAINS).into(),
            &[],
            &[Operand::literal(count)],
        );
        Ok(())
    }

    /// Takes modifiers that only spell out which instruction this is.
    fn take_all(&mut self, modifiers: &[Modifier]) {
        while self.take_any(modifiers).is_some() {}
    }

    fn take_multicast(&mut self) -> bool {
        self.take_any(&MULTICASTS).is_some()
    }

    /// The words of a generic address, once the instruction's state spaces have been taken.
    fn far_address(&mut self, operand: &ptx::Operand) -> Outcome<Words> {
        let place = self.place(operand)?;
        let address = self.as_generic(place).address;
        Ok(self.words_of(address))
    }
}
