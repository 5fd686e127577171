//! An operation with its operands and results.

use smallvec::SmallVec;
use warpsmith_isa::Opcode;

use super::{Machine, Op, Operand, Role, Traits, Value};
use crate::Span;

pub type Operands = SmallVec<[Operand; 4]>;

#[derive(Clone, Debug)]
pub struct Instruction {
    pub op: Op,
    /// Words first, then predicates. Where a guard is false they are undefined, unless tied.
    pub results: SmallVec<[Value; 4]>,
    /// The sources, then the tied operands, then the guard.
    pub operands: Operands,
    /// The PTX instruction that it comes from.
    pub span: Span,
}

impl Instruction {
    pub fn machine(&self) -> Option<Machine> {
        match self.op {
            Op::Machine(machine) => Some(machine),
            _ => None,
        }
    }

    pub fn opcode(&self) -> Option<Opcode> {
        self.machine().map(|machine| machine.opcode)
    }

    /// Whether PTX promises that every lane of the warp comes to it.
    pub fn is_aligned(&self) -> bool {
        self.machine().is_some_and(|machine| machine.traits.contains(Traits::ALIGNED))
    }

    /// Whether it is a `.sync` instruction or a barrier whose members are all the lanes.
    pub fn names_whole_warp(&self) -> bool {
        let members = self.position(Role::Members).map(|position| self.operands[position]);
        members.is_some_and(|members| members.bits() == Some(u32::MAX.into()))
    }

    pub fn guard(&self) -> Option<Operand> {
        self.operands.last().filter(|last| last.role == Role::Guard).map(|guard| guard.plain())
    }

    pub fn set_guard(&mut self, guard: Operand) {
        self.operands.truncate(self.operands.len() - usize::from(self.guard().is_some()));
        self.operands.push(guard.with_role(Role::Guard));
    }

    pub fn clear_guard(&mut self) {
        self.operands.retain(|operand| !matches!(operand.role, Role::Tied | Role::Guard));
    }

    /// The operands before the tied ones and the guard.
    pub fn sources(&self) -> &[Operand] {
        let is_source = |operand: &Operand| !matches!(operand.role, Role::Tied | Role::Guard);
        let count = self.operands.iter().rposition(is_source).map_or(0, |last| last + 1);
        &self.operands[..count]
    }

    /// What each result is tied to. It is empty if none is.
    pub fn tied(&self) -> &[Operand] {
        let end = self.operands.len() - usize::from(self.guard().is_some());
        &self.operands[self.sources().len()..end]
    }

    /// Makes result number `index` share its register with `old`.
    pub fn tie(&mut self, index: usize, old: Operand, undefined: impl Iterator<Item = Operand>) {
        let first = self.sources().len();
        if self.tied().is_empty() {
            self.operands.insert_many(first, undefined.map(|one| one.with_role(Role::Tied)));
        }
        self.operands[first + index] = old.with_role(Role::Tied);
    }

    /// The operands, with the words of each run together.
    pub fn runs(&self) -> impl Iterator<Item = &[Operand]> {
        self.operands.chunk_by(|_, next| next.role == Role::Continued)
    }

    /// Whether some operand must be next to another, or share its register with a result.
    pub fn binds_operands(&self) -> bool {
        self.operands.iter().any(|operand| matches!(operand.role, Role::Continued | Role::Tied))
    }

    /// The position of the first operand that has `role`.
    pub fn position(&self, role: Role) -> Option<usize> {
        self.operands.iter().position(|operand| operand.role == role)
    }

    /// The values that it reads, with repeats.
    pub fn uses(&self) -> impl Iterator<Item = Value> {
        self.operands.iter().filter_map(|operand| operand.value())
    }
}
