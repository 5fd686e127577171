//! The operands of `call`, which a prototype decides and not the signature table.

use std::slice;

use super::{
    Checked,
    body::{BodyChecker, lanes},
    instruction::Misfit,
    operand::{Fault, Fitted, Resolved},
    refuse,
    scope::Binding,
};
use crate::ptx::{
    Operand, Prototype, PrototypeId, Slot, Space, Symbol, Type,
    limits::excerpt,
    signatures::{Expected, Freedoms, Kind},
    syntax::{Name, Operand as Written},
};

impl<'source> BodyChecker<'_, 'source> {
    pub(super) fn call(&mut self, written: &[Written<'source>]) -> Checked<Vec<Operand>> {
        let (results, rest) = split_list(written);
        let [Written::Name(callee), rest @ ..] = rest else {
            return refuse(self.span, "Call target not recognized");
        };
        let (arguments, rest) = split_list(rest);
        let callee = Name { text: callee, span: self.span };
        let (target, prototype, indirect) = match (self.resolve(callee.text), rest) {
            (
                Ok(Resolved::Register(register, Type::B64 | Type::U64 | Type::S64)),
                &[Written::Name(text)],
            ) => {
                let id = self.prototype_named(Name { text, span: self.span })?;
                (Operand::Register(register), self.body.prototypes[id].clone(), Some(id))
            }
            (Ok(Resolved::Register(..)), _) | (_, [_, ..]) => {
                return refuse(
                    self.span,
                    "An indirect call takes a 64-bit register and a prototype or a list of targets",
                );
            }
            _ => {
                let id = self.checker.callable(callee)?;
                (Operand::Function(id), self.checker.prototypes[id].clone(), None)
            }
        };
        let Prototype { returns, parameters, .. } = &prototype;
        let results = self.passed(results, returns, Kind::Destination, callee.text)?;
        let arguments = self.passed(arguments, parameters, Kind::Source, callee.text)?;
        Ok([results, target, arguments]
            .into_iter()
            .chain(indirect.map(Operand::Prototype))
            .collect())
    }

    /// A `.callprototype`, a `.calltargets` list, or an array that is initialized with functions.
    fn prototype_named(&mut self, name: Name) -> Checked<PrototypeId> {
        let table = match self.checker.scopes.binding(name.text) {
            Some(Binding::Prototype(id)) => return Ok(id),
            Some(Binding::Variable(id)) => self.checker.module.variables[id].initializer.as_ref(),
            _ => None,
        };
        let functions =
            table.iter().flat_map(|table| &table.fixups).filter_map(|it| match it.symbol {
                Symbol::Function(id) => Some(id),
                Symbol::Variable(_) => None,
            });
        let prototype = self.common_prototype(functions.collect(), name)?;
        Ok(self.body.prototypes.push(prototype))
    }

    /// The results or the arguments of a call to `callee`, one for each slot.
    fn passed(
        &mut self,
        written: &[Written<'source>],
        slots: &[Slot],
        kind: Kind,
        callee: &str,
    ) -> Checked<Operand> {
        let miscounted = |span| {
            let what = if kind == Kind::Source { "arguments" } else { "results" };
            refuse(span, format!("Call to '{}' must have {} {what}", excerpt(callee), slots.len()))
        };
        let mut list = Vec::with_capacity(slots.len());
        for one in written {
            let position = list.len();
            let Some(&slot) = slots.get(position) else { return miscounted(self.span) };
            if let Err(fault) = self.pass(one, slot, kind, &mut list) {
                return self.refuse_operands("call", Misfit { position: Some(position), fault });
            }
        }
        // An unsized array stands for variable arguments, of which there may be none.
        match slots.get(list.len()..) {
            Some([] | [Slot { size: 0, .. }]) => Ok(Operand::List(list.into())),
            _ => miscounted(self.span),
        }
    }

    fn pass(
        &mut self,
        written: &Written<'source>,
        slot: Slot,
        kind: Kind,
        list: &mut Vec<Operand>,
    ) -> Fitted<'source, ()> {
        let wrong_size = Fault::Kind("of the size that the callee declares");
        if let Written::Name(name) = *written {
            match self.resolve(name)? {
                Resolved::Other(Binding::Variable(id)) => {
                    let variable = &self.checker.module.variables[id];
                    if variable.space != Space::Param {
                        return Err(Fault::Space(variable.space));
                    }
                    if self.inputs.contains(&id) {
                        return Err(Fault::Kind(
                            "a copy of the caller's parameter, not the parameter itself",
                        ));
                    }
                    list.push(Operand::Variable(id, 0));
                    return if [0, variable.size].contains(&slot.size) {
                        Ok(())
                    } else {
                        Err(wrong_size)
                    };
                }
                Resolved::Vector(first, ty, count)
                    if slot.is_register && ty.bits() == slot.element.bits() =>
                {
                    list.extend(lanes(first, count).map(Operand::Register));
                    return Ok(());
                }
                _ => {}
            }
        }
        if slot.size != u64::from(slot.element.bytes()) {
            return Err(wrong_size);
        }
        let mut expected = Expected::plain(kind, slot.element);
        expected.freedoms.set(Freedoms::SINK, kind == Kind::Destination);
        list.push(self.scalar(written, &expected)?);
        Ok(())
    }
}

/// Takes a list in parentheses off the front of some operands, if there is one.
fn split_list<'list, 'source>(
    operands: &'list [Written<'source>],
) -> (&'list [Written<'source>], &'list [Written<'source>]) {
    match operands {
        [Written::List(list), rest @ ..] => (list, rest),
        [constant @ Written::Constant(_), rest @ ..] => (slice::from_ref(constant), rest),
        _ => (&[], operands),
    }
}
