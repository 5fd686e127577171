//! Accesses to an address that stands for memory on several devices.

use warpsmith_cubin::PeerAccesses;
use warpsmith_isa::{Modifier as M, Modifiers, Opcode};

use super::{
    Lowering, Outcome, Refusal,
    atomic::{OPERATIONS, data_modifiers},
    memory::Place,
    operands::{Words, elements},
    order::{Order, Scope},
};
use crate::{
    ir::{Build, Machine, Operand, Role, Traits, Type},
    ptx::{self, Modifier},
};

impl Lowering<'_> {
    pub fn multimem(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let ty = instruction.types[0];
        let kind = self.take_any(&[Modifier::LdReduce, Modifier::St, Modifier::Red]);
        let is_load = kind == Some(Modifier::LdReduce);
        let (first, second) = (&instruction.operands[0], &instruction.operands[1]);
        let (data, address) = if is_load { (first, second) } else { (second, first) };
        let bytes = elements(data).len() as u32 * ty.bytes();
        self.take_any(&[Modifier::V2, Modifier::V4, Modifier::V8]);
        let order = self.take_order((kind == Some(Modifier::Red)).then_some(Scope::System));
        let place = self.place(address)?;
        // As for one device, a release is one way to let a store finish some time later.
        let least_bytes = if self.take(Modifier::Async) { 1 } else { 4 };
        if !(least_bytes..=16).contains(&bytes) || !place.is_far() {
            return Err(Refusal::Unsupported);
        }
        let operation = self.choose(&OPERATIONS);
        self.note_multimem(!is_load);
        let (machine, mut operands) = match operation {
            Some(operation) if is_load => {
                let load = self.reducing_load(operation, ty, bytes);
                let words = self.load_reduced(load, place, bytes);
                // It passes the first-level cache by, which even an acquire within the block must
                // empty.
                self.end_access(Order { scope: Some(Scope::System), ..order }, &words);
                return self.write_packed(data, ty, &words);
            }
            Some(operation) => {
                let scope = order.scope.unwrap_or(Scope::System);
                (
                    coherent(Opcode::REDG, operation, describe(operation, ty, bytes), scope),
                    self.address_operands(place),
                )
            }
            None => self.qualify(instruction, place, order, place.store(bytes))?,
        };
        operands.extend(Operand::run(self.read_packed(data, ty)?));
        self.begin_access(order);
        self.emit(machine.into(), &[], &operands);
        Ok(())
    }

    pub fn note_multimem(&mut self, writes: bool) {
        let accesses = &mut self.placement.storage.peer_accesses;
        *accesses |= PeerAccesses::MULTIMEM;
        if writes {
            *accesses |= PeerAccesses::MULTIMEM_WRITES;
        }
    }

    /// The instruction that combines `bytes` of every device's elements.
    pub fn reducing_load(&mut self, operation: M, ty: ptx::Type, bytes: u32) -> Machine {
        let data = describe(operation, ty, bytes);
        let mut load = coherent(Opcode::LDGMC, operation, data, Scope::System).without(M::FTZ);
        // Unlike an atomic, it names the size of a plain word.
        if data.is_empty() {
            load = load.with(M::_32);
        }
        if self.take_any(&[Modifier::AccF32, Modifier::AccF16]).is_some() {
            load = load.without(M::ADD).with(M::F32ADD);
        }
        load.with_traits(Traits::VOLATILE)
    }

    pub fn load_reduced(&mut self, load: Machine, place: Place, bytes: u32) -> Words {
        let mut address = place.bare_operands();
        address.insert(1, Operand::wide(0).with_role(Role::UniformBase));
        let types = &[Type::Word; 4][..bytes as usize / 4];
        self.emit(load.into(), types, &address).into_iter().collect()
    }
}

/// Unlike an atomic's, its sums say that they are signed.
fn describe(operation: M, ty: ptx::Type, bytes: u32) -> Modifiers {
    match ty {
        ptx::Type::S32 => Modifiers::new(&[M::S32]),
        _ => data_modifiers(operation, ty, bytes),
    }
}

fn coherent(opcode: Opcode, operation: M, data: Modifiers, scope: Scope) -> Machine {
    Machine::new(opcode, data.iter().chain(scope.strong()).chain([M::E, operation]).collect())
}
