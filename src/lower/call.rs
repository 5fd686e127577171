//! Direct calls, which are inlined, and the parameters that they pass.
//!
//! A `.param` variable of a call never exists in memory: each of its words is an SSA variable.

use super::{
    Lowering, Outcome, Refusal,
    context::Frame,
    operands::{Words, held_in},
};
use crate::{
    ir::{Operand, Type, ssa::Variable},
    ptx::{self, Modifier, Parameter, VariableId},
};

impl<'m> Lowering<'m> {
    pub fn call(&mut self, instruction: &'m ptx::Instruction) -> Outcome {
        self.take(Modifier::Uni);
        let [_, ptx::Operand::Function(id), ptx::Operand::List(arguments)] =
            &instruction.operands[..]
        else {
            return Err(Refusal::Because("Indirect calls are not supported".into()));
        };
        let callee = &self.module.functions[*id];
        let name = callee.name;
        let Some(body) = &callee.body else {
            return Err(Refusal::Because(format!("Unresolved extern function '{name}'")));
        };
        if self.callers.iter().chain([&self.frame]).any(|frame| frame.id == *id) {
            return Err(Refusal::Because(format!(
                "The recursive call to '{name}' is not supported"
            )));
        }
        if !self.placement.storage.callees.contains(id) {
            self.placement.storage.callees.push(*id);
        }
        self.unguard();
        let pairs = arguments.iter().zip(&callee.parameters);
        let passed: Outcome<Vec<Words>> =
            pairs.map(|(argument, &parameter)| self.read_passed(argument, parameter)).collect();
        let passed = passed?;
        let mut frame = Frame::new(*id, body);
        frame.caller = Some((instruction, self.new_block()));
        frame.skipped_to = self.skipped_to.take();
        self.callers.push(std::mem::replace(&mut self.frame, frame));
        for (&parameter, words) in callee.parameters.iter().zip(passed) {
            self.write_passed(&as_operand(parameter), parameter, &words)?;
        }
        Ok(())
    }

    /// Hands the callee's results to its caller, and goes on there.
    pub fn finish_call(&mut self) {
        let (call, after) = self.frame.caller.expect("a callee has a caller");
        self.jump(after);
        self.start(after);
        let returns = &self.module.functions[self.frame.id].returns;
        let results: Vec<Outcome<Words>> =
            returns.iter().map(|&result| self.read_passed(&as_operand(result), result)).collect();
        self.skipped_to = self.frame.skipped_to;
        self.frame = self.callers.pop().expect("a callee has a caller");
        if let ptx::Operand::List(destinations) = &call.operands[0] {
            for ((destination, &result), words) in destinations.iter().zip(returns).zip(results) {
                let written =
                    words.and_then(|words| self.write_passed(destination, result, &words));
                assert!(
                    written.is_ok(),
                    "the checker admits only registers and parameters as results"
                );
            }
        }
        self.rejoin();
    }

    fn scalar_type(&self, parameter: Parameter) -> ptx::Type {
        match parameter {
            Parameter::Variable(id) => self.module.variables[id].element,
            Parameter::Register(_, ty) => ty,
        }
    }

    /// The words, or the one predicate, of what is passed as `parameter`.
    fn read_passed(&mut self, operand: &ptx::Operand, parameter: Parameter) -> Outcome<Words> {
        match *operand {
            ptx::Operand::Variable(id, _)
                if self.module.variables[id].space == ptx::Space::Param =>
            {
                let count = self.module.variables[id].size.div_ceil(4);
                Ok((0..count).map(|index| self.read_parameter_word(id, index)).collect())
            }
            _ => self.read_packed(operand, self.scalar_type(parameter)),
        }
    }

    fn write_passed(
        &mut self,
        operand: &ptx::Operand,
        parameter: Parameter,
        words: &[Operand],
    ) -> Outcome {
        let ty = self.scalar_type(parameter);
        match *operand {
            ptx::Operand::Variable(id, _) => {
                words
                    .iter()
                    .zip(0..)
                    .for_each(|(&word, index)| self.write_parameter_word(id, index, word));
                Ok(())
            }
            _ if held_in(ty) == Type::Predicate => self.write(operand, words[0]),
            _ => self.write_packed(operand, ty, words),
        }
    }

    fn parameter_word(&mut self, id: VariableId, index: u64) -> Variable {
        let entry = self.frame.parameter_words.entry((id, index));
        *entry.or_insert_with(|| self.variables.declare(Type::Word))
    }

    pub fn read_parameter_word(&mut self, id: VariableId, index: u64) -> Operand {
        if let Some(&offset) = self.placement.parameters.get(&id) {
            return Operand::constant(Type::Word, 0, offset + 4 * index as u32);
        }
        let variable = self.parameter_word(id, index);
        self.get(variable)
    }

    pub fn write_parameter_word(&mut self, id: VariableId, index: u64, word: Operand) {
        let variable = self.parameter_word(id, index);
        self.set(variable, word);
    }
}

/// A parameter as its own function names it.
fn as_operand(parameter: Parameter) -> ptx::Operand {
    match parameter {
        Parameter::Variable(id) => ptx::Operand::Variable(id, 0),
        Parameter::Register(register, _) => ptx::Operand::Register(register),
    }
}
