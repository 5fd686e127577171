//! Marks the machine instructions that a cubin points out to sanitizers.

use warpsmith_cubin::MbarrierOperation;
use warpsmith_isa::{Modifiers, Opcode};

use super::Lowering;
use crate::ir::{Annotation, Build, Machine, Operand, Role, Traits};

/// A word that must be in a general register at a marked instruction, for tools to read.
pub fn witness(word: Operand) -> Operand {
    word.with_role(Role::Implicit)
}

impl Lowering<'_> {
    pub fn annotated(&mut self, machine: Machine, annotation: Annotation) -> Machine {
        self.placement.storage.annotations.insert(self.span, annotation);
        machine.with_traits(Traits::ANNOTATED)
    }

    pub fn on_mbarrier(&mut self, machine: Machine, operation: MbarrierOperation) -> Machine {
        self.annotated(machine, Annotation::Mbarrier(operation))
    }

    /// Marks the place of an operation that no single instruction does for each lane.
    pub fn mark_mbarrier(&mut self, barrier: Operand, operation: MbarrierOperation) {
        let marker = self.on_mbarrier(Machine::new(Opcode::NOP, Modifiers::NONE), operation);
        self.emit(marker.into(), &[], &[witness(barrier)]);
    }
}
