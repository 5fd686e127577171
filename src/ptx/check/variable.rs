//! Declarations of variables and parameters in memory.

use super::{Checked, Checker, refuse, refuse_name, scope::Binding};
use crate::ptx::{
    FunctionId, Linkage, Pointee, Space, Type, Variable, VariableId,
    limits::*,
    syntax::{Declaration, Declarator, Name, Qualifier},
};

pub(super) const MISPLACED_POINTER: &str = "Attribute .ptr is allowed only on kernel parameters";

/// What the qualifiers of a declaration come to.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub element: Type,
    /// 1, or the length of a vector.
    pub lanes: u8,
    pub alignment: u32,
    pub pointee: Option<Pointee>,
    is_managed: bool,
}

impl Layout {
    pub fn of(declaration: &Declaration) -> Checked<Self> {
        let span = declaration.span;
        let (mut element, mut lanes, mut alignment) = (None, None, None);
        let (mut pointee, mut is_managed) = (None::<Pointee>, false);
        for qualifier in &declaration.qualifiers {
            let is_repeated = match *qualifier {
                Qualifier::Type(ty) => element.replace(ty).is_some(),
                Qualifier::Vector(length) => lanes.replace(length).is_some(),
                Qualifier::Pointer(Some(Space::Param)) => {
                    return refuse(span, "Attribute .ptr cannot point to .param");
                }
                Qualifier::Pointer(space) => {
                    pointee.replace(Pointee { space, alignment: 4 }).is_some()
                }
                Qualifier::Align(bytes) if !bytes.is_power_of_two() || bytes > MAX_ALIGNMENT => {
                    let message = format!("Alignment must be a power of two up to {MAX_ALIGNMENT}");
                    return refuse(span, message);
                }
                Qualifier::Align(bytes) => {
                    match &mut pointee {
                        Some(pointee) => pointee.alignment = bytes as u32,
                        None => alignment = alignment.max(Some(bytes as u32)),
                    }
                    false
                }
                Qualifier::Attributes(ref names) => {
                    if names[..] != [".managed"] || declaration.space != Some(Space::Global) {
                        return refuse(
                            span,
                            "Only attribute .managed, of .global variables, is supported",
                        );
                    }
                    std::mem::replace(&mut is_managed, true)
                }
            };
            if is_repeated {
                return refuse(span, "Conflicting qualifiers in declaration");
            }
        }
        let Some(element) = element else { return refuse(span, "Declaration has no type") };
        let lanes = lanes.unwrap_or(1);
        let bytes = element.bytes() * u32::from(lanes);
        if lanes > 1 && (bytes > 32 || element == Type::Pred || element.is_opaque()) {
            return refuse(span, format!("Illegal vector of {lanes} .{element} elements"));
        }
        if pointee.is_some() && declaration.space != Some(Space::Param) {
            return refuse(span, MISPLACED_POINTER);
        }
        Ok(Self { element, lanes, alignment: alignment.unwrap_or(bytes), pointee, is_managed })
    }
}

impl<'source> Checker<'source> {
    /// Declares variables in memory, in the module or in the function `owner`.
    pub(super) fn variables(
        &mut self,
        declaration: &Declaration<'source>,
        owner: Option<FunctionId>,
    ) -> Checked {
        let span = declaration.span;
        match (declaration.space, declaration.linkage, owner) {
            (None | Some(Space::Local | Space::Param), _, None) => {
                return refuse(
                    span,
                    "Only .global, .const and .shared variables may be declared outside a function",
                );
            }
            (Some(Space::Local | Space::Param), linkage, _) if linkage != Linkage::Internal => {
                return refuse(span, "A linking directive is not allowed in this state space");
            }
            (space, Linkage::Common, _) if space != Some(Space::Global) => {
                return refuse(span, "Only .global variables may be .common");
            }
            _ => {}
        }
        let layout = Layout::of(declaration)?;
        if layout.pointee.is_some() {
            return refuse(span, MISPLACED_POINTER);
        }
        for declarator in &declaration.declarators {
            let outcome = self.declare_variable(declaration, layout, declarator, owner);
            self.report(outcome);
        }
        Ok(())
    }

    fn declare_variable(
        &mut self,
        declaration: &Declaration,
        layout: Layout,
        declarator: &Declarator<'source>,
        owner: Option<FunctionId>,
    ) -> Checked {
        let name = declarator.name;
        let variable = describe(declaration, layout, declarator, owner)?;
        if variable.is_unsized && variable.linkage != Linkage::Extern {
            return refuse_name(name, "Non-external variable '{}' has incomplete type");
        }
        if variable.space == Space::Const && variable.linkage != Linkage::Extern {
            let start = self.constant_bytes.next_multiple_of(variable.alignment.into());
            self.constant_bytes = start + variable.size * declarator.count.unwrap_or(1);
        }
        if let Some(count) = declarator.count {
            return self.declare_numbered(variable, name, count);
        }
        let id = match self.scopes.binding(name.text) {
            Some(Binding::Variable(earlier)) if owner.is_none() => {
                self.redeclare(earlier, variable, name)?
            }
            _ => {
                self.scopes.declare(
                    name,
                    None,
                    Binding::Variable(self.module.variables.next_key()),
                )?;
                self.module.variables.push(variable)
            }
        };
        self.initialize(id, layout, declarator)
    }

    /// Declares `name<count>`. The variables all go by the prefix.
    fn declare_numbered(
        &mut self,
        variable: Variable<'source>,
        name: Name<'source>,
        count: u64,
    ) -> Checked {
        if variable.linkage != Linkage::Internal || variable.owner.is_none() {
            return refuse_name(
                name,
                "Numbered variables '{}' are supported only inside a function",
            );
        }
        let first = self.module.variables.next_key();
        self.scopes.declare(name, Some(count as u32), Binding::Variable(first))?;
        for _ in 0..count {
            self.module.variables.push(variable.clone());
        }
        Ok(())
    }

    /// Merges an `.extern` declaration with another declaration of the same variable.
    fn redeclare(
        &mut self,
        id: VariableId,
        later: Variable<'source>,
        name: Name,
    ) -> Checked<VariableId> {
        let earlier = &mut self.module.variables[id];
        if earlier.linkage != Linkage::Extern && later.linkage != Linkage::Extern {
            return refuse_name(name, "Duplicate definition of variable '{}'");
        }
        let sizes_agree = earlier.size == later.size || earlier.is_unsized || later.is_unsized;
        if earlier.space != later.space || !sizes_agree {
            return refuse_name(name, "Inconsistent redefinition of variable '{}'");
        }
        let alignment = earlier.alignment.max(later.alignment);
        let is_managed = earlier.is_managed || later.is_managed;
        if later.linkage != Linkage::Extern {
            *earlier = later;
        }
        (earlier.alignment, earlier.is_managed) = (alignment, is_managed);
        Ok(id)
    }
}

/// The variable that a declarator stands for, as yet without its initializer.
pub(super) fn describe<'source>(
    declaration: &Declaration,
    layout: Layout,
    declarator: &Declarator<'source>,
    owner: Option<FunctionId>,
) -> Checked<Variable<'source>> {
    let Declarator { name, count, ref dimensions, ref initializer } = *declarator;
    let space = declaration.space.unwrap_or(Space::Param);
    if layout.element == Type::Pred {
        return refuse_name(name, "Predicate variable '{}' must be in register state space");
    }
    if layout.element.is_opaque() && !matches!(space, Space::Global | Space::Param) {
        return refuse_name(
            name,
            "Texture, sampler or surface '{}' must be .global or a parameter",
        );
    }
    if count.is_some_and(|count| count > MAX_NUMBERED_VARIABLES) {
        return refuse_name(
            name,
            &format!("'{{}}' names more than {MAX_NUMBERED_VARIABLES} variables"),
        );
    }
    if count.is_some() && (!dimensions.is_empty() || initializer.is_some()) {
        return refuse_name(
            name,
            "Numbered variables '{}' cannot be arrays or have initial values",
        );
    }
    if dimensions.len() > MAX_DIMENSIONS || dimensions.iter().skip(1).any(Option::is_none) {
        let message =
            format!("Array '{{}}' may have {MAX_DIMENSIONS} dimensions, and omit only the first");
        return refuse_name(name, &message);
    }
    let limit = if space == Space::Global { MAX_GLOBAL_BYTES } else { MAX_VARIABLE_BYTES };
    let extents = declarator.extents(layout.lanes);
    let size = extents
        .iter()
        .fold(layout.element.bytes().into(), |size: u64, &it| size.saturating_mul(it));
    if size > limit {
        return refuse_name(
            name,
            &format!("Variable '{{}}' is larger than the limit of {limit} bytes"),
        );
    }
    Ok(Variable {
        name: name.text,
        space,
        element: layout.element,
        lanes: layout.lanes,
        size,
        alignment: layout.alignment,
        is_unsized: dimensions.first() == Some(&None) && initializer.is_none(),
        is_managed: layout.is_managed,
        linkage: declaration.linkage,
        owner,
        pointee: layout.pointee,
        initializer: None,
        span: name.span,
    })
}
