//! `call`, the start and the end of a function, and the parameters that pass between them.
//!
//! Unless its address is taken, a `.param` variable of a call never exists in memory: each of its
//! words is an SSA variable.

use warpsmith_isa::{self as isa, Opcode};

use super::{
    Lowering, Outcome, Refusal,
    context::{Frame, Return},
    operands::{Words, held_in},
    passing::{Passed, Shape},
    symbols::{prototype_of, signature},
    units::Origin,
    variables::{ADDRESS_BANK, POINTER_BANK},
};
use crate::{
    ir::{
        Build, CallTarget, Convention, Op, Operand, Role, SystemCall, Traits, Type, ssa::Variable,
    },
    ptx::{self, FunctionId, Modifier, Parameter, Slot, VariableId},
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
        let (callee, prototype) = match (callee, prototype) {
            (&Function(id), _) => {
                let function = &self.surroundings.module.functions[id];
                let prototype = prototype_of(self.surroundings.module, function);
                if let (Some(body), None) = (&function.body, self.surroundings.outlined.0.get(&id))
                {
                    let passed = self.read_all(arguments, &prototype.parameters)?;
                    return self.inline(Frame::new(id, body), results, &passed);
                }
                (self.direct_callee(id)?, prototype)
            }
            (&Register(pointer), &[Prototype(id)]) => {
                let (pointer, prototype) =
                    (self.register(pointer), &self.frame.body.prototypes[id]);
                (self.indirect_callee(pointer, prototype), prototype.clone())
            }
            _ => return Err(Refusal::Unsupported),
        };
        let passed = self.read_all(arguments, &prototype.parameters)?;
        let sent = self.shapes_of(arguments, &prototype.parameters)?;
        let returned = self.shapes_of(results, &prototype.returns)?;
        let returned = self.call_out(callee, Traits::empty(), &passed, [&sent, &returned]);
        if let CallTarget::System(SystemCall { returns: false, .. }) = callee.0 {
            self.trap();
        }
        if prototype.no_return {
            self.exit();
        }
        self.write_all(results, &prototype.returns, &returned)
    }

    /// What a call to a function that is not inlined runs, and the address that it needs for that.
    fn direct_callee(&mut self, id: FunctionId) -> Outcome<(CallTarget, Option<Operand>)> {
        let layout = self.surroundings.layout;
        match (self.surroundings.outlined.0.get(&id), &layout.symbols, layout.system_calls.get(&id))
        {
            (None | Some(Convention::Standard), Some(symbols), _) => {
                Ok((CallTarget::Symbol(symbols.of_function(id)), None))
            }
            (Some(&convention), ..) => Ok((self.request(id, convention), None)),
            (.., Some(&callee)) => Ok((callee, address_in_table(callee))),
            _ => {
                let name = self.surroundings.module.functions[id].name;
                Err(Refusal::Because(format!("Unresolved extern function '{name}'")))
            }
        }
    }

    fn indirect_callee(
        &mut self,
        pointer: Operand,
        prototype: &ptx::Prototype,
    ) -> (CallTarget, Option<Operand>) {
        if self.surroundings.layout.symbols.is_some() {
            self.units.pointer_signatures.insert(signature(prototype));
            return (CallTarget::Address, Some(pointer));
        }
        self.request_pointees(prototype);
        (CallTarget::Pointer, Some(self.look_up(pointer)))
    }

    fn request(&mut self, id: FunctionId, convention: Convention) -> CallTarget {
        CallTarget::Unit(self.units.request(Origin { library: None, id }, convention, self.span))
    }

    /// Adds to the kernel every function that a call through a pointer might reach.
    fn request_pointees(&mut self, prototype: &ptx::Prototype) {
        let shape = (prototype.parameters.len(), prototype.returns.len());
        if self.units.pointer_shapes.insert(shape) {
            for &id in &self.surroundings.layout.graph.pointed_to {
                let function = &self.surroundings.module.functions[id];
                if (function.parameters.len(), function.returns.len()) == shape {
                    self.request(id, Convention::Standard);
                }
            }
        }
    }

    /// Where in this kernel's code the function that a pointer stands for lies.
    fn look_up(&mut self, pointer: Operand) -> Operand {
        let table = Operand::constant(Type::Word, POINTER_BANK, 0).with_role(Role::Offset);
        let index = self.low(pointer).with_role(Role::Base);
        self.value(Op::machine(Opcode::LDC, &[isa::Modifier::_64]), Type::Wide, &[index, table])
    }

    /// Goes on with the statements of a callee.
    fn inline(
        &mut self,
        mut frame: Frame<'m>,
        results: &'m [ptx::Operand],
        passed: &[Words],
    ) -> Outcome {
        let callee = &self.surroundings.module.functions[frame.id];
        let (skipped_to, stack_top) = (self.skipped_to.take(), self.stack_top());
        frame.returns =
            Some((self.new_block(), Return::Inlined { results, skipped_to, stack_top }));
        self.callers.push(std::mem::replace(&mut self.frame, frame));
        let slots = prototype_of(self.surroundings.module, callee).parameters;
        self.write_all(&as_operands(&callee.parameters), &slots, passed)
    }

    /// Starts a function that is called for real.
    pub fn enter_function(&mut self) -> Outcome {
        let function = &self.surroundings.module.functions[self.frame.id];
        let (prototype, parameters) =
            (prototype_of(self.surroundings.module, function), as_operands(&function.parameters));
        let shapes = self.shapes_of(&parameters, &prototype.parameters)?;
        let results = self.shapes_of(&as_operands(&function.returns), &prototype.returns)?;
        let (passed, buffer) = self.receive(&shapes, &results);
        self.frame.returns = Some((self.new_block(), Return::Real { buffer }));
        for (index, passed) in passed.into_iter().enumerate() {
            let words = match (passed, function.parameters[index]) {
                (Passed::InRegisters(words), _) => words,
                (Passed::InMemory(address), Parameter::Variable(id)) => {
                    self.placement.incoming.insert(id, address);
                    continue;
                }
                (Passed::InMemory(address), _) => self.load_words(address, shapes[index].words),
            };
            self.write_all(&parameters[index..], &prototype.parameters[index..], &[words])?;
        }
        Ok(())
    }

    /// Hands the function's results to its caller, and goes on there if it is inlined.
    pub fn finish_function(&mut self) -> Outcome {
        let Some((last, how)) = self.frame.returns.take() else { return Ok(()) };
        self.jump(last);
        self.start(last);
        let function = &self.surroundings.module.functions[self.frame.id];
        let (returns, slots) = (
            as_operands(&function.returns),
            prototype_of(self.surroundings.module, function).returns,
        );
        let returned = self.read_all(&returns, &slots)?;
        match how {
            Return::Real { buffer } => {
                self.return_to_caller(&returned, &self.shapes_of(&returns, &slots)?, buffer);
            }
            Return::Inlined { results, skipped_to, stack_top } => {
                self.frame = self.callers.pop().expect("an inlined function has a caller");
                self.set_stack_top(stack_top);
                self.write_all(results, &slots, &returned)?;
                self.skipped_to = skipped_to;
                self.rejoin();
            }
        }
        Ok(())
    }

    /// The `.param` variable that an operand is, with its size in words.
    fn passed_variable(&self, operand: &ptx::Operand) -> Outcome<Option<(VariableId, u64)>> {
        let &ptx::Operand::Variable(id, _) = operand else { return Ok(None) };
        let ptx::Variable { name, size, space, .. } = self.surroundings.module.variables[id];
        if space == ptx::Space::Param && size > MAX_PASSED_BYTES {
            let message =
                format!("Parameter '{name}' is over the limit of {MAX_PASSED_BYTES} bytes");
            return Err(Refusal::Because(message));
        }
        Ok((space == ptx::Space::Param).then_some((id, size.div_ceil(4))))
    }

    fn shapes_of(&self, operands: &[ptx::Operand], slots: &[Slot]) -> Outcome<Vec<Shape>> {
        let shape = |(operand, &Slot { size, alignment, .. }): (_, &Slot)| {
            let words = self.passed_variable(operand)?.map_or(size.div_ceil(4), |found| found.1);
            Ok(Shape { words: words as usize, alignment, is_unsized: size == 0 })
        };
        operands.iter().zip(slots).map(shape).collect()
    }

    /// The words, or the one predicate, of each operand.
    fn read_all(&mut self, operands: &[ptx::Operand], slots: &[Slot]) -> Outcome<Vec<Words>> {
        let read = |(operand, slot): (_, &Slot)| match self.passed_variable(operand)? {
            Some((id, count)) => {
                Ok((0..count).map(|index| self.read_parameter_word(id, index)).collect())
            }
            None => self.read_packed(operand, slot.element),
        };
        operands.iter().zip(slots).map(read).collect()
    }

    fn write_all(
        &mut self,
        operands: &[ptx::Operand],
        slots: &[Slot],
        values: &[Words],
    ) -> Outcome {
        for ((operand, &Slot { element: ty, .. }), words) in operands.iter().zip(slots).zip(values)
        {
            if let Some((id, _)) = self.passed_variable(operand)? {
                self.placement.note_size(id, 4 * words.len() as u64);
                for (index, &word) in (0..).zip(words) {
                    self.write_parameter_word(id, index, word);
                }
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

    fn is_in_memory(&self, parameter: VariableId) -> bool {
        self.surroundings.layout.graph.addressed.contains(&parameter)
            || self.placement.incoming.contains_key(&parameter)
    }

    pub fn read_parameter_word(&mut self, id: VariableId, index: u64) -> Operand {
        if let Some(&offset) = self.placement.parameters.get(&id) {
            return Operand::constant(Type::Word, 0, offset + 4 * index as u32);
        } else if self.is_in_memory(id) {
            let base = self.local_address(id);
            return self.load_word(base, index);
        }
        let variable = self.parameter_word(id, index);
        self.get(variable)
    }

    pub fn write_parameter_word(&mut self, id: VariableId, index: u64, word: Operand) {
        if self.is_in_memory(id) {
            let base = self.local_address(id);
            return self.store_word(base, index, word);
        }
        let variable = self.parameter_word(id, index);
        self.set(variable, word);
    }
}

/// Where the loader puts the address of a function of the driver.
pub fn address_in_table(callee: CallTarget) -> Option<Operand> {
    let CallTarget::System(call) = callee else { return None };
    Some(Operand::constant(Type::Wide, ADDRESS_BANK, 8 * call.slot))
}

/// Parameters as their own function names them.
fn as_operands(parameters: &[Parameter]) -> Vec<ptx::Operand> {
    let operand = |parameter: &Parameter| match *parameter {
        Parameter::Variable(id) => ptx::Operand::Variable(id, 0),
        Parameter::Register(register, _) => ptx::Operand::Register(register),
    };
    parameters.iter().map(operand).collect()
}
