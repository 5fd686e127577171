//! Declarations of kernels and functions: parameters, directives and aliases.

use super::{
    Checked, Checker,
    body::BodyChecker,
    refuse_name,
    scope::Binding,
    variable::{Layout, describe},
};
use crate::{
    Diagnostic, Severity,
    ptx::{
        Directives, Function, FunctionId, Linkage, Operand, Prototype, Slot, Space, Statement,
        Symbol, Version,
        limits::{MAX_LEGACY_PARAMETER_BYTES, MAX_PARAMETER_BYTES, excerpt},
        syntax::{self, Declaration, Header, Name},
    },
};

impl<'source> Checker<'source> {
    pub(super) fn function(&mut self, function: syntax::Function<'source>) -> Checked {
        let syntax::Function { linkage, is_kernel, ref header, ref body, .. } = function;
        let name = header.name;
        if !function.attributes.is_empty() {
            return refuse_name(name, "Attributes of function '{}' are not supported");
        }
        if linkage == Linkage::Common || (linkage == Linkage::Extern && body.is_some()) {
            return refuse_name(name, "Illegal linking directive for function '{}'");
        }
        if is_kernel && body.is_none() && !header.directives.is_empty() {
            return refuse_name(name, "The directives of kernel '{}' belong on its definition");
        }
        let directives = self.directives(header, is_kernel);
        let prototype = prototype(header, &directives)?;
        if is_kernel {
            let outcome = self.check_kernel_parameters(name, &prototype);
            self.report(outcome);
        }
        let id = self.declare_function(&function, prototype)?;
        if body.is_none() && self.module.functions[id].body.is_some() {
            return Ok(());
        }

        self.scopes.open();
        let mut checker = BodyChecker::new(self, id);
        let (returns, parameters) = checker.parameters(header);
        let body = function.body.map(|block| checker.check(block));
        self.scopes.close();

        let entry = &mut self.module.functions[id];
        // A definition need not repeat that its declaration was visible.
        let linkage = match (entry.linkage, linkage) {
            (earlier @ (Linkage::Visible | Linkage::Weak), Linkage::Internal) => earlier,
            _ => linkage,
        };
        *entry =
            Function { linkage, parameters, returns, directives, body, span: name.span, ..*entry };
        Ok(())
    }

    /// Adds a function to the module, or finds the earlier declaration that it agrees with.
    fn declare_function(
        &mut self,
        function: &syntax::Function<'source>,
        prototype: Prototype,
    ) -> Checked<FunctionId> {
        let name = function.header.name;
        if let Some(Binding::Function(id)) = self.scopes.binding(name.text) {
            let earlier = &self.module.functions[id];
            if function.body.is_some() && (earlier.body.is_some() || earlier.alias_of.is_some()) {
                return refuse_name(name, "Duplicate definition of function '{}'");
            }
            let declared = &self.prototypes[id];
            if earlier.is_kernel != function.is_kernel
                || declared.no_return != prototype.no_return
                || !agree(declared, &prototype)
            {
                return refuse_name(name, "Function '{}' does not match its earlier declaration");
            }
            return Ok(id);
        }
        self.scopes.declare(name, None, Binding::Function(self.prototypes.next_key()))?;
        self.prototypes.push(prototype);
        Ok(self.module.functions.push(Function {
            name: name.text,
            is_kernel: function.is_kernel,
            linkage: function.linkage,
            parameters: Vec::new(),
            returns: Vec::new(),
            directives: Directives::default(),
            body: None,
            alias_of: None,
            span: name.span,
        }))
    }

    fn check_kernel_parameters(&self, name: Name, prototype: &Prototype) -> Checked {
        let slots = &prototype.parameters;
        if !prototype.returns.is_empty()
            || slots.iter().any(|slot| slot.is_register || slot.size == 0)
        {
            return refuse_name(
                name,
                "Entry function '{}' may have only sized .param parameters, and no result",
            );
        }
        let size = slots
            .iter()
            .fold(0u64, |end, slot| end.next_multiple_of(slot.alignment.into()) + slot.size);
        let is_legacy = self.module.version < Version { major: 8, minor: 1 };
        let limit = if is_legacy { MAX_LEGACY_PARAMETER_BYTES } else { MAX_PARAMETER_BYTES };
        if size > limit {
            let message = format!(
                "Entry function '{}' uses too much parameter space \
                 ({size:#x} bytes, {limit:#x} max)",
                excerpt(name.text)
            );
            return Err(Diagnostic::new(Severity::Error, Some(name.span), message));
        }
        Ok(())
    }

    /// The function, not a kernel, that `name` stands for.
    pub(super) fn callable(&self, name: Name) -> Checked<FunctionId> {
        match self.scopes.binding(name.text) {
            Some(Binding::Function(id)) if !self.module.functions[id].is_kernel => Ok(id),
            Some(_) => refuse_name(name, "'{}' is not a device function"),
            None => refuse_name(name, "Unknown symbol '{}'"),
        }
    }

    pub(super) fn alias(&mut self, alias: Name, original: Name) -> Checked {
        let (id, target) = (self.callable(alias)?, self.callable(original)?);
        let functions = &mut self.module.functions;
        if functions[id].body.is_some() || functions[id].alias_of.is_some() {
            return refuse_name(alias, "Alias '{}' is already defined");
        }
        if functions[target].body.is_none() {
            return refuse_name(
                original,
                "Function '{}' must be defined before it is given an alias",
            );
        }
        if !agree(&self.prototypes[id], &self.prototypes[target]) {
            return refuse_name(alias, "Alias '{}' does not match the function that it names");
        }
        functions[id].alias_of = Some(target);
        Ok(())
    }

    /// Makes every use of an alias a use of its function. Uses may precede the `.alias`.
    pub(super) fn resolve_aliases(&mut self) {
        let aliases: Vec<_> = self.module.functions.values().map(|it| it.alias_of).collect();
        if aliases.iter().all(Option::is_none) {
            return;
        }
        let resolve = |id: &mut FunctionId| *id = aliases[id.as_u32() as usize].unwrap_or(*id);
        for body in self.module.functions.values_mut().filter_map(|it| it.body.as_mut()) {
            for statement in &mut body.statements {
                let Statement::Instruction(instruction) = statement else { continue };
                for operand in &mut instruction.operands {
                    if let Operand::Function(id) = operand {
                        resolve(id);
                    }
                }
            }
        }
        let initializers =
            self.module.variables.values_mut().filter_map(|it| it.initializer.as_mut());
        for fixup in initializers.flat_map(|initializer| &mut initializer.fixups) {
            if let Symbol::Function(id) = &mut fixup.symbol {
                resolve(id);
            }
        }
    }
}

/// The layout of the parameters and results in `header`.
pub(super) fn prototype(header: &Header, directives: &Directives) -> Checked<Prototype> {
    Ok(Prototype {
        parameters: slots(&header.parameters)?,
        returns: slots(&header.returns)?,
        no_return: directives.no_return,
    })
}

/// A slot for each parameter, and for each component of a vector register.
fn slots(declarations: &[Declaration]) -> Checked<Vec<Slot>> {
    let mut slots = Vec::with_capacity(declarations.len());
    for declaration in declarations {
        let (layout, declarator) = (Layout::of(declaration)?, &declaration.declarators[0]);
        let Layout { element, alignment, .. } = layout;
        match declaration.space {
            _ if declarator.count.is_some() || declarator.initializer.is_some() => {
                return refuse_name(declarator.name, "Illegal declaration of parameter '{}'");
            }
            Some(Space::Param) => {
                let size = describe(declaration, layout, declarator, None)?.size;
                slots.push(Slot { element, size, alignment, is_register: false });
            }
            None => {
                let (size, alignment) = (element.bytes().into(), element.bytes());
                let slot = Slot { element, size, alignment, is_register: true };
                slots.extend(std::iter::repeat_n(slot, layout.lanes.into()));
            }
            Some(_) => {
                return refuse_name(declarator.name, "Parameter '{}' must be .param or .reg");
            }
        }
    }
    Ok(slots)
}

/// Whether a call that suits one prototype suits the other.
pub(super) fn agree(one: &Prototype, other: &Prototype) -> bool {
    let layout = |slot: &Slot| (slot.size, slot.is_register);
    one.parameters.iter().map(layout).eq(other.parameters.iter().map(layout))
        && one.returns.iter().map(layout).eq(other.returns.iter().map(layout))
}
