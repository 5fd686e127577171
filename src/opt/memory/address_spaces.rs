//! The `address-spaces` pass: address space inference. It turns generic accesses into those of one
//! state space, where the address must have come from it.
//!
//! The steps that led to an address of known [`Provenance`] are rebuilt on the address within the
//! space, so that the conversion dies.
//!
//! It needs the `Generic` operations that lowering makes of `cvta`, and neutral arithmetic on whole
//! addresses. It leaves the old arithmetic for dead code removal, and other accesses generic.

use cranelift_entity::SecondaryMap;
use warpsmith_isa::{Modifier, Opcode};

use super::provenance::Provenance;
use crate::ir::{
    Build, Builder, Function, Inst, Instruction, Machine, Op, Operand, Operands, Role, Spaces,
    Type, Value,
};

/// Returns whether anything changed.
pub fn infer_address_spaces(function: &mut Function) -> bool {
    if !function.layout().any(|(_, inst)| matches!(function[inst].op, Op::Generic(_))) {
        return false;
    }
    let Some(provenance) = Provenance::new(function) else { return false };
    let mut narrower = Narrower {
        provenance,
        narrowed: function.value_map(None),
        phis: Vec::new(),
        has_changed: false,
    };
    function.rewrite(|builder, inst| narrower.visit(builder, inst));
    for &(old, new) in &narrower.phis {
        let ty = function.result(new).ty;
        function[new].operands =
            function[old].operands.iter().map(|&one| narrower.within(one, ty)).collect();
    }
    narrower.has_changed
}

struct Narrower {
    provenance: Provenance,
    /// For each generic address of one space, the address within it.
    narrowed: SecondaryMap<Value, Option<Operand>>,
    /// The phis of generic addresses, with their twins that have no operands yet.
    phis: Vec<(Inst, Inst)>,
    has_changed: bool,
}

impl Narrower {
    fn within(&self, pointer: Operand, ty: Type) -> Operand {
        pointer.value().and_then(|value| self.narrowed[value]).unwrap_or(Operand::undefined(ty))
    }

    fn visit(&mut self, builder: &mut Builder, inst: Inst) {
        let instruction = &builder.function[inst];
        let base = instruction.position(Role::Base).map(|position| instruction.operands[position]);
        if let Some((base, space)) =
            base.and_then(|base| Some((base, self.provenance.space_of(base)?)))
        {
            return self.narrow_access(builder, inst, space, self.within(base, Type::Word));
        }
        if let Some(offset) = self.undone_conversion(builder.function, inst) {
            self.has_changed = true;
            let offset = builder.pack(offset, Operand::ZERO);
            return builder.replace(inst, &[offset]);
        }
        builder.keep(inst);
        if let [result] = builder.function[inst].results[..]
            && let Some(space) = self.provenance.space_of(builder.function.operand(result))
        {
            let ty = if space == Spaces::GLOBAL { Type::Wide } else { Type::Word };
            self.narrowed[result] = Some(self.rebuild(builder, inst, ty));
        }
    }

    /// The local address, if the instruction computes it from a generic one that is known to be
    /// local.
    fn undone_conversion(&self, function: &Function, inst: Inst) -> Option<Operand> {
        let [_, generic] = function
            .matches(function.operand(*function[inst].results.first()?), Op::FromGeneric)?;
        (self.provenance.space_of(generic) == Some(Spaces::LOCAL))
            .then(|| self.within(generic, Type::Word))
    }

    /// Does to addresses within a space, of type `ty`, what `inst` does to generic ones.
    fn rebuild(&mut self, builder: &mut Builder, inst: Inst, ty: Type) -> Operand {
        let Instruction { op, operands, .. } = builder.function[inst].clone();
        match op {
            Op::Generic(_) => operands[1],
            Op::Phi => {
                let twin = builder.function.create(Op::Phi, &[ty], Operands::new(), builder.span);
                builder.keep(twin);
                self.phis.push((inst, twin));
                builder.function.result(twin)
            }
            _ => {
                let narrow = |&operand: &Operand| match operand.ty {
                    _ if self.provenance.space_of(operand).is_some() => self.within(operand, ty),
                    Type::Wide if ty == Type::Word => builder.low(operand),
                    _ => operand,
                };
                let operands: Operands = operands.iter().map(narrow).collect();
                builder.value(op, ty, &operands)
            }
        }
    }

    fn narrow_access(
        &mut self,
        builder: &mut Builder,
        inst: Inst,
        space: Spaces,
        address: Operand,
    ) {
        let Some(machine) = builder.function[inst].machine() else { return builder.keep(inst) };
        let results = builder.function[inst].results.clone();
        let report =
            results.last().copied().filter(|&last| builder.function[last].ty == Type::Predicate);
        let is_exchange = machine.has(Modifier::EXCH) || machine.has(Modifier::CAS);
        let opcode = match (machine.opcode, space) {
            (Opcode::QSPC, _) => {
                let window = match space {
                    Spaces::GLOBAL => machine.has(Modifier::G),
                    Spaces::LOCAL => machine.has(Modifier::L),
                    _ => machine.has(Modifier::S) || machine.has(Modifier::D),
                };
                self.has_changed = true;
                return builder.replace(inst, &[Operand::TRUE.inverted_if(!window)]);
            }
            (Opcode::LD, Spaces::GLOBAL) => Opcode::LDG,
            (Opcode::LD, Spaces::SHARED) => Opcode::LDS,
            (Opcode::LD, _) => Opcode::LDL,
            (Opcode::ST, Spaces::GLOBAL) => Opcode::STG,
            (Opcode::ST, Spaces::SHARED) => Opcode::STS,
            (Opcode::ST, _) => Opcode::STL,
            (Opcode::ATOM, Spaces::GLOBAL) if !machine.has(Modifier::CAST) => Opcode::ATOMG,
            // It would only report that it did nothing.
            (Opcode::ATOM, Spaces::SHARED) if report.is_some() && !is_exchange => {
                let nothing = |&result: &Value| match builder.function[result].ty {
                    Type::Predicate => Operand::FALSE,
                    ty => Operand::undefined(ty),
                };
                let nothing: Operands = results.iter().map(nothing).collect();
                self.has_changed = true;
                return builder.replace(inst, &nothing);
            }
            (Opcode::ATOM, Spaces::SHARED) if !machine.has(Modifier::RN) => Opcode::ATOMS,
            _ => return builder.keep(inst),
        };
        let instruction = &mut builder.function[inst];
        let mut narrowed = Machine { opcode, ..machine };
        if space != Spaces::GLOBAL {
            narrowed.modifiers =
                machine.modifiers.iter().filter(|&one| !is_about_caches(one)).collect();
            instruction.operands.retain(|operand| operand.role != Role::Descriptor);
        }
        instruction.op = narrowed.into();
        let bases = instruction.operands.iter_mut().filter(|operand| operand.role == Role::Base);
        bases.for_each(|base| *base = address.with_role(Role::Base));
        if let Some(report) = report {
            instruction.results.pop();
            builder.substitution.insert(report, Operand::TRUE);
        }
        self.has_changed = true;
        builder.keep(inst);
    }
}

fn is_about_caches(modifier: Modifier) -> bool {
    use Modifier::*;
    matches!(
        modifier,
        E | EF | EL | LU | EU | NA | LTC64B | LTC128B | LTC256B | STRONG | MMIO | SM | GPU | SYS
    )
}
