//! `call`, the start and the end of a function, and the parameters that pass between them.
//!
//! Unless its address is taken, a `.param` variable of a call never exists in memory: each of its
//! words is an SSA variable.

use super::{
    Lowering, Outcome, Refusal,
    call_graph::is_variadic,
    context::{Frame, Return},
    operands::{Words, held_in},
    units::Origin,
    variables::{ADDRESS_BANK, POINTER_BANK},
};
use crate::{
    ir::{
        Build, CallTarget, Convention, Op, Operand, Role, SystemCall, Traits, Type, ssa::Variable,
    },
    ptx::{self, FunctionId, Modifier, Parameter, VariableId},
    sass::{self, Opcode},
};

/// The most bytes of one parameter or result of a function.
const MAX_PASSED_BYTES: u64 = 1 << 16;

impl<'m> Lowering<'m> {
    pub fn call(&mut self, instruction: &'m ptx::Instruction) -> Outcome {
        use ptx::Operand::{Function, List, Prototype, Register};
        self.take(Modifier::Uni);
        let [List(results), callee, List(arguments), prototype @ ..] = &instruction.operands[..]
        else {
            return Err(Refusal::Unsupported);
        };
        self.unguard();
        let (target, address, types) = match (callee, prototype) {
            (&Function(id), _) => {
                let callee = &self.module.functions[id];
                let types = [&callee.parameters, &callee.returns].map(|list| self.types_of(list));
                let (target, address) = match (&callee.body, self.outlined.0.get(&id)) {
                    (None, _) => self.system_call(id)?,
                    (Some(_), Some(&convention)) => (self.request(id, convention)?, None),
                    (Some(body), None) => {
                        let passed = self.read_all(arguments, &types[0])?;
                        return self.inline(Frame::new(id, body), results, &passed);
                    }
                };
                (target, address, types)
            }
            (&Register(pointer), &[Prototype(id)]) => {
                let prototype = &self.frame.body.prototypes[id];
                let types = [&prototype.parameters, &prototype.returns]
                    .map(|slots| slots.iter().map(|slot| slot.element).collect());
                self.request_pointees(prototype)?;
                let pointer = self.register(pointer);
                (CallTarget::Pointer, Some(self.look_up(pointer)), types)
            }
            _ => return Err(Refusal::Unsupported),
        };
        let passed = self.read_all(arguments, &types[0])?;
        let sizes = self.sizes_of(results, &types[1])?;
        let returned = self.call_out(target, address, Traits::empty(), &passed, &sizes);
        if target == CallTarget::System(SystemCall::FailAssertion) {
            self.trap();
        }
        self.write_all(results, &types[1], &returned)
    }

    fn system_call(&mut self, id: FunctionId) -> Outcome<(CallTarget, Option<Operand>)> {
        let Some(&(call, offset)) = self.layout.system_calls.get(&id) else {
            let name = self.module.functions[id].name;
            return Err(Refusal::Because(format!("Unresolved extern function '{name}'")));
        };
        Ok((CallTarget::System(call), Some(Operand::constant(Type::Wide, ADDRESS_BANK, offset))))
    }

    fn request(&mut self, id: FunctionId, convention: Convention) -> Outcome<CallTarget> {
        let function = &self.module.functions[id];
        if is_variadic(self.module, function) {
            return Err(Refusal::Because(format!(
                "Recursive and indirect calls to '{}', which has an unsized parameter, are not supported",
                function.name
            )));
        }
        let unit = self.units.request(Origin { library: None, id }, convention, self.span);
        Ok(CallTarget::Unit(unit))
    }

    /// Adds to the kernel every function that a call through a pointer might reach.
    fn request_pointees(&mut self, prototype: &ptx::Prototype) -> Outcome {
        let shape = (prototype.parameters.len(), prototype.returns.len());
        if self.units.pointer_shapes.insert(shape) {
            for &id in &self.layout.graph.pointed_to {
                let function = &self.module.functions[id];
                if (function.parameters.len(), function.returns.len()) == shape {
                    self.request(id, Convention::Standard)?;
                }
            }
        }
        Ok(())
    }

    /// Where in this kernel's code the function that a pointer stands for lies.
    fn look_up(&mut self, pointer: Operand) -> Operand {
        let table = Operand::constant(Type::Word, POINTER_BANK, 0).with_role(Role::Offset);
        let index = self.low(pointer).with_role(Role::Base);
        self.value(Op::machine(Opcode::LDC, &[sass::Modifier::_64]), Type::Wide, &[index, table])
    }

    /// Goes on with the statements of a callee.
    fn inline(
        &mut self,
        mut frame: Frame<'m>,
        results: &'m [ptx::Operand],
        passed: &[Words],
    ) -> Outcome {
        let callee = &self.module.functions[frame.id];
        let (skipped_to, stack_top) = (self.skipped_to.take(), self.stack_top());
        frame.returns =
            Some((self.new_block(), Return::Inlined { results, skipped_to, stack_top }));
        self.callers.push(std::mem::replace(&mut self.frame, frame));
        let types = self.types_of(&callee.parameters);
        self.write_all(&as_operands(&callee.parameters), &types, passed)
    }

    /// Starts a function that is called for real.
    pub fn enter_function(&mut self) -> Outcome {
        let function = &self.module.functions[self.frame.id];
        let [parameters, returns] =
            [&function.parameters, &function.returns].map(|list| as_operands(list));
        let types = self.types_of(&function.parameters);
        let sizes = self.sizes_of(&parameters, &types)?;
        let result_sizes = self.sizes_of(&returns, &self.types_of(&function.returns))?;
        let (passed, buffer) = self.receive(&sizes, &result_sizes);
        self.frame.returns = Some((self.new_block(), Return::Real { buffer }));
        self.write_all(&parameters, &types, &passed)
    }

    /// Hands the function's results to its caller, and goes on there if it is inlined.
    pub fn finish_function(&mut self) -> Outcome {
        let Some((last, how)) = self.frame.returns.take() else { return Ok(()) };
        self.jump(last);
        self.start(last);
        let returns = &self.module.functions[self.frame.id].returns;
        let types = self.types_of(returns);
        let returned = self.read_all(&as_operands(returns), &types)?;
        match how {
            Return::Real { buffer } => self.return_to_caller(&returned, buffer),
            Return::Inlined { results, skipped_to, stack_top } => {
                self.frame = self.callers.pop().expect("an inlined function has a caller");
                self.set_stack_top(stack_top);
                self.write_all(results, &types, &returned)?;
                self.skipped_to = skipped_to;
                self.rejoin();
            }
        }
        Ok(())
    }

    fn types_of(&self, parameters: &[Parameter]) -> Vec<ptx::Type> {
        let scalar_type = |parameter: &Parameter| match *parameter {
            Parameter::Variable(id) => self.module.variables[id].element,
            Parameter::Register(_, ty) => ty,
        };
        parameters.iter().map(scalar_type).collect()
    }

    /// The `.param` variable that an operand is, with its size in words.
    fn passed_variable(&self, operand: &ptx::Operand) -> Outcome<Option<(VariableId, u64)>> {
        let &ptx::Operand::Variable(id, _) = operand else { return Ok(None) };
        let ptx::Variable { name, size, space, .. } = self.module.variables[id];
        if space == ptx::Space::Param && size > MAX_PASSED_BYTES {
            let message =
                format!("Parameter '{name}' is over the limit of {MAX_PASSED_BYTES} bytes");
            return Err(Refusal::Because(message));
        }
        Ok((space == ptx::Space::Param).then_some((id, size.div_ceil(4))))
    }

    fn sizes_of(&self, operands: &[ptx::Operand], types: &[ptx::Type]) -> Outcome<Vec<usize>> {
        let size = |(operand, ty): (_, &ptx::Type)| {
            let variable = self.passed_variable(operand)?;
            Ok(variable.map_or(ty.bits().div_ceil(32) as usize, |(_, count)| count as usize))
        };
        operands.iter().zip(types).map(size).collect()
    }

    /// The words, or the one predicate, of each operand.
    fn read_all(&mut self, operands: &[ptx::Operand], types: &[ptx::Type]) -> Outcome<Vec<Words>> {
        let read = |(operand, &ty)| match self.passed_variable(operand)? {
            Some((id, count)) => {
                Ok((0..count).map(|index| self.read_parameter_word(id, index)).collect())
            }
            None => self.read_packed(operand, ty),
        };
        operands.iter().zip(types).map(read).collect()
    }

    fn write_all(
        &mut self,
        operands: &[ptx::Operand],
        types: &[ptx::Type],
        values: &[Words],
    ) -> Outcome {
        for ((operand, &ty), words) in operands.iter().zip(types).zip(values) {
            if let Some((id, _)) = self.passed_variable(operand)? {
                self.placement.note_size(id, 4 * words.len() as u64);
                (0..)
                    .zip(words)
                    .for_each(|(index, &word)| self.write_parameter_word(id, index, word));
            } else if held_in(ty) == Type::Predicate {
                let truth =
                    if words[0].ty == Type::Word { self.is_nonzero(words[0]) } else { words[0] };
                self.write(operand, truth)?;
            } else {
                self.write_packed(operand, ty, words)?;
            }
        }
        Ok(())
    }

    fn parameter_word(&mut self, id: VariableId, index: u64) -> Variable {
        let entry = self.frame.parameter_words.entry((id, index));
        *entry.or_insert_with(|| self.variables.declare(Type::Word))
    }

    pub fn read_parameter_word(&mut self, id: VariableId, index: u64) -> Operand {
        if let Some(&offset) = self.placement.parameters.get(&id) {
            return Operand::constant(Type::Word, 0, offset + 4 * index as u32);
        } else if self.layout.graph.addressed.contains(&id) {
            let base = self.local_address(id);
            return self.load_word(base, index);
        }
        let variable = self.parameter_word(id, index);
        self.get(variable)
    }

    pub fn write_parameter_word(&mut self, id: VariableId, index: u64, word: Operand) {
        if self.layout.graph.addressed.contains(&id) {
            let base = self.local_address(id);
            return self.store_word(base, index, word);
        }
        let variable = self.parameter_word(id, index);
        self.set(variable, word);
    }
}

/// Parameters as their own function names them.
fn as_operands(parameters: &[Parameter]) -> Vec<ptx::Operand> {
    let operand = |parameter: &Parameter| match *parameter {
        Parameter::Variable(id) => ptx::Operand::Variable(id, 0),
        Parameter::Register(register, _) => ptx::Operand::Register(register),
    };
    parameters.iter().map(operand).collect()
}
