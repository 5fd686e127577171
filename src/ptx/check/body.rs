//! The statements of one function: scopes, labels and registers.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{
    Checked, Checker,
    function::{agree, prototype},
    refuse, refuse_name,
    scope::{Binding, Registers},
    variable::{Layout, MISPLACED_POINTER, describe},
};
use crate::{
    Span,
    ptx::{
        Body, FunctionId, Linkage, Location, LocationId, Parameter, Prototype, Register,
        RegisterId, Statement, VariableId,
        syntax::{self, Block, Declaration, Declarator, Header, Name},
    },
};

/// A function's body under construction.
pub(super) struct BodyChecker<'checker, 'source> {
    pub checker: &'checker mut Checker<'source>,
    pub function: FunctionId,
    pub body: Body<'source>,
    /// The parameters in memory, which may not be written.
    pub inputs: Range<VariableId>,
    /// The `.loc` in force.
    pub location: Option<LocationId>,
    /// The instruction that is being checked.
    pub span: Span,
    /// The first lane of each register that has been used, by its declarator and its number.
    used: FxHashMap<(u32, u32), RegisterId>,
    declarators: u32,
}

impl<'checker, 'source> BodyChecker<'checker, 'source> {
    pub fn new(checker: &'checker mut Checker<'source>, function: FunctionId) -> Self {
        let next = checker.module.variables.next_key();
        Self {
            checker,
            function,
            body: Body::default(),
            inputs: next..next,
            location: None,
            span: Span::default(),
            used: FxHashMap::default(),
            declarators: 0,
        }
    }

    /// Declares the results and the parameters. They take over the variables of an earlier
    /// declaration of the function, so that the module holds each only once.
    pub fn parameters(&mut self, header: &Header<'source>) -> (Vec<Parameter>, Vec<Parameter>) {
        let earlier = &self.checker.module.functions[self.function];
        let first = earlier.returns.iter().chain(&earlier.parameters).find_map(|one| match one {
            Parameter::Variable(id) => Some(*id),
            Parameter::Register(..) => None,
        });
        let mut next = first.unwrap_or(self.checker.module.variables.next_key());
        let returns = self.parameter_list(&header.returns, &mut next);
        self.inputs.start = next;
        let parameters = self.parameter_list(&header.parameters, &mut next);
        self.inputs.end = next;
        (returns, parameters)
    }

    fn parameter_list(
        &mut self,
        declarations: &[Declaration<'source>],
        next: &mut VariableId,
    ) -> Vec<Parameter> {
        let mut list = Vec::with_capacity(declarations.len());
        for declaration in declarations {
            let outcome = self.parameter(declaration, next, &mut list);
            self.checker.report(outcome);
        }
        list
    }

    fn parameter(
        &mut self,
        declaration: &Declaration<'source>,
        next: &mut VariableId,
        list: &mut Vec<Parameter>,
    ) -> Checked {
        let (layout, declarator) = (Layout::of(declaration)?, &declaration.declarators[0]);
        if layout.pointee.is_some() && !self.checker.module.functions[self.function].is_kernel {
            return refuse(declaration.span, MISPLACED_POINTER);
        }
        if declaration.space.is_none() {
            let registers = self.declare_registers(layout, declarator)?;
            let first = self.register(registers, 0, declarator.name.text);
            list.extend(
                lanes(first, layout.lanes).map(|id| Parameter::Register(id, layout.element)),
            );
            return Ok(());
        }
        let variable = describe(declaration, layout, declarator, Some(self.function))?;
        let id = std::mem::replace(next, VariableId::from_u32(next.as_u32() + 1));
        match self.checker.module.variables.get_mut(id) {
            Some(earlier) => *earlier = variable,
            None => _ = self.checker.module.variables.push(variable),
        }
        list.push(Parameter::Variable(id));
        self.declare(declarator.name, None, Binding::Variable(id))
    }

    /// Declares a name, unless it is the placeholder `_`.
    fn declare(&mut self, name: Name<'source>, count: Option<u32>, binding: Binding) -> Checked {
        if name.text == "_" { Ok(()) } else { self.checker.scopes.declare(name, count, binding) }
    }

    /// Checks the function's block, which shares the scope of the parameters.
    pub fn check(mut self, block: Block<'source>) -> Body<'source> {
        self.body.statements.reserve(block.len());
        self.used.reserve(block.len() / 2);
        self.declare_labels(&block);
        let mut operands = std::mem::take(&mut self.checker.operands);
        let mut open = vec![block.into_iter()];
        while let Some(block) = open.last_mut() {
            match block.next().filter(|_| !self.checker.has_given_up()) {
                Some(syntax::Statement::Block(inner)) => {
                    self.checker.scopes.open();
                    self.declare_labels(&inner);
                    open.push(inner.into_iter());
                }
                Some(statement) => {
                    let outcome = self.statement(&statement, &operands);
                    self.checker.report(outcome);
                }
                None => {
                    open.pop();
                    if !open.is_empty() {
                        self.checker.scopes.close();
                    }
                }
            }
        }
        operands.clear();
        self.checker.operands = operands;
        self.body
    }

    /// Declares the labels of a block ahead of its statements, which may jump forward.
    fn declare_labels(&mut self, block: &Block<'source>) {
        for statement in block {
            let (name, binding) = match *statement {
                syntax::Statement::Label(name) => {
                    (name, Binding::Label(self.body.labels.push(name.text)))
                }
                syntax::Statement::BranchTargets(name, _) => {
                    (name, Binding::BranchTable(self.body.branch_tables.push(Vec::new())))
                }
                _ => continue,
            };
            let outcome = self.checker.scopes.declare(name, None, binding);
            self.checker.report(outcome);
        }
    }

    fn statement(
        &mut self,
        statement: &syntax::Statement<'source>,
        operands: &[syntax::Operand<'source>],
    ) -> Checked {
        use syntax::Statement::*;
        match statement {
            Instruction(instruction) => {
                let Range { start, end } = instruction.operands;
                self.instruction(instruction, &operands[start as usize..end as usize])?;
            }
            Label(name) => {
                if let Some(Binding::Label(id)) = self.checker.scopes.binding(name.text) {
                    self.body.statements.push(Statement::Label(id));
                }
            }
            &Position(position) => self.locate(Location { position, inlined: None }),
            InlinedLocation(location) => self.locate(**location),
            Variables(declaration) if declaration.space.is_none() => self.registers(declaration)?,
            Variables(declaration) => self.checker.variables(declaration, Some(self.function))?,
            Pragma(strings) => {
                let pragmas = strings.iter().filter_map(|&string| self.checker.pragma(string));
                self.body.statements.extend(pragmas.map(Statement::Pragma));
            }
            IntermediateLocation(name) => self.checker.ignore_intermediate_source(*name)?,
            BranchTargets(name, targets) => self.branch_targets(*name, targets)?,
            CallTargets(name, targets) => {
                let targets = targets.iter().map(|&target| self.checker.callable(target));
                let prototype = self.common_prototype(targets.collect::<Checked<_>>()?, *name)?;
                self.declare_prototype(*name, prototype)?;
            }
            CallPrototype(name, header) => {
                let directives = self.checker.directives(header, false);
                self.declare_prototype(*name, prototype(header, &directives)?)?;
            }
            Block(_) => unreachable!("`check` walks into blocks"),
        }
        Ok(())
    }

    fn locate(&mut self, location: Location<'source>) {
        if self.location.is_none_or(|current| self.body.locations[current] != location) {
            self.location = Some(self.body.locations.push(location));
        }
    }

    fn branch_targets(&mut self, name: Name, targets: &[Name]) -> Checked {
        let scopes = &self.checker.scopes;
        let labels = targets.iter().map(|&target| match scopes.binding(target.text) {
            Some(Binding::Label(id)) => Ok(id),
            _ => refuse_name(target, "Unknown label '{}'"),
        });
        if let Some(Binding::BranchTable(id)) = scopes.binding(name.text) {
            self.body.branch_tables[id] = labels.collect::<Checked<_>>()?;
        }
        Ok(())
    }

    /// The prototype of a call to any one of `targets`, the list called `name`.
    pub fn common_prototype(&self, targets: Vec<FunctionId>, name: Name) -> Checked<Prototype> {
        let mut prototypes = targets.iter().map(|&id| &self.checker.prototypes[id]);
        match prototypes.next().filter(|first| prototypes.all(|other| agree(first, other))) {
            Some(first) => Ok(Prototype { no_return: false, ..first.clone() }),
            None => refuse_name(name, "'{}' must list functions with one and the same prototype"),
        }
    }

    fn declare_prototype(&mut self, name: Name<'source>, prototype: Prototype) -> Checked {
        let id = self.body.prototypes.push(prototype);
        self.declare(name, None, Binding::Prototype(id))
    }

    fn registers(&mut self, declaration: &Declaration<'source>) -> Checked {
        let layout = Layout::of(declaration)?;
        if declaration.linkage != Linkage::Internal {
            return refuse(declaration.span, "A linking directive is not allowed on registers");
        }
        for declarator in &declaration.declarators {
            let outcome = self.declare_registers(layout, declarator);
            self.checker.report(outcome);
        }
        Ok(())
    }

    fn declare_registers(
        &mut self,
        layout: Layout,
        declarator: &Declarator<'source>,
    ) -> Checked<Registers> {
        let Declarator { name, count, ref dimensions, ref initializer } = *declarator;
        if !dimensions.is_empty() || initializer.is_some() || layout.element.is_opaque() {
            return refuse_name(name, "Variable '{}' cannot be allocated into a register");
        }
        let Ok(count) = count.map(u32::try_from).transpose() else {
            return refuse_name(name, "The number of registers '{}' does not fit in 32 bits");
        };
        let registers =
            Registers { serial: self.declarators, ty: layout.element, lanes: layout.lanes };
        self.declarators += 1;
        self.declare(name, count, Binding::Registers(registers))?;
        Ok(registers)
    }

    /// The first lane of register `number` among `registers`. Its first use creates all its lanes.
    pub fn register(
        &mut self,
        registers: Registers,
        number: u32,
        name: &'source str,
    ) -> RegisterId {
        *self.used.entry((registers.serial, number)).or_insert_with(|| {
            let first = self.body.registers.next_key();
            for _ in 0..registers.lanes {
                self.body.registers.push(Register { name, ty: registers.ty });
            }
            first
        })
    }
}

/// The `count` lanes of the vector register that starts at `first`.
pub(super) fn lanes(first: RegisterId, count: u8) -> impl Iterator<Item = RegisterId> {
    (first.as_u32()..).take(count.into()).map(RegisterId::from_u32)
}
