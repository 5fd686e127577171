//! What a kernel's PTX shows at a glance, for the commands that launch it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use warpsmith_graph::post_order;
use warpsmith_runner::{
    ElementType,
    capture::{Parameter, ParameterKind, Signature},
};

use crate::ptx::{
    self, Base, FunctionId, Instruction, Module, Opcode, Operand, Space, Special, Statement,
    Symbol, Type, VariableId,
};

/// A kernel, with all the functions that it may call.
pub struct Outline<'m> {
    module: &'m Module<'m>,
    kernel: FunctionId,
    reached: Vec<Symbol>,
}

/// A reason why two right assemblers may give different results.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Freedom {
    #[strum(to_string = "uses atomics")]
    Atomics,
    #[strum(to_string = "reads a clock or its place on the GPU")]
    Clocks,
    #[strum(to_string = "calls through pointers")]
    Pointers,
}

fn instructions<'m>(
    module: &'m Module,
    function: FunctionId,
) -> impl Iterator<Item = &'m Instruction> {
    let statements = module.functions[function].body.iter().flat_map(|body| &body.statements);
    statements.filter_map(|statement| match statement {
        Statement::Instruction(instruction) => Some(instruction),
        _ => None,
    })
}

/// The operands, with those within lists and vectors in their place.
fn leaves(instruction: &Instruction) -> impl Iterator<Item = &Operand> {
    instruction.operands.iter().flat_map(|operand| match operand {
        Operand::Vector(inner) | Operand::List(inner) | Operand::Indexed(inner) => &inner[..],
        _ => std::slice::from_ref(operand),
    })
}

fn variable_of(operand: &Operand) -> Option<VariableId> {
    match *operand {
        Operand::Variable(variable, _)
        | Operand::Address(ptx::Address { base: Base::Variable(variable), .. }) => Some(variable),
        _ => None,
    }
}

impl<'m> Outline<'m> {
    /// That of each kernel, with its name.
    pub fn all(module: &'m Module<'m>) -> impl Iterator<Item = (&'m str, Self)> {
        let named_by = |symbol: Symbol| -> Vec<Symbol> {
            match symbol {
                Symbol::Function(function) => {
                    let operands = instructions(module, function).flat_map(leaves);
                    let named = operands.filter_map(|operand| match *operand {
                        Operand::Function(callee) => Some(Symbol::Function(callee)),
                        _ => variable_of(operand).map(Symbol::Variable),
                    });
                    named.chain(module.functions[function].alias_of.map(Symbol::Function)).collect()
                }
                Symbol::Variable(variable) => module.variables[variable]
                    .initializer
                    .iter()
                    .flat_map(|it| &it.fixups)
                    .map(|it| it.symbol)
                    .collect(),
            }
        };
        let kernels = module.functions.iter().filter(|(_, function)| function.is_kernel);
        kernels.map(move |(kernel, function)| {
            (
                function.name,
                Self { module, kernel, reached: post_order([Symbol::Function(kernel)], named_by) },
            )
        })
    }

    fn instructions(&self) -> impl Iterator<Item = &'m Instruction> {
        let functions = self.reached.iter().filter_map(|symbol| match *symbol {
            Symbol::Function(function) => Some(function),
            Symbol::Variable(_) => None,
        });
        functions.flat_map(|function| instructions(self.module, function))
    }

    /// The variables in global and constant memory that it uses.
    pub fn variables(&self) -> impl Iterator<Item = &'m ptx::Variable<'m>> {
        let variables = self.reached.iter().filter_map(|symbol| match *symbol {
            Symbol::Variable(variable) => Some(&self.module.variables[variable]),
            Symbol::Function(_) => None,
        });
        variables.filter(|variable| matches!(variable.space, Space::Global | Space::Const))
    }

    pub fn parameters(&self) -> impl Iterator<Item = (VariableId, &'m ptx::Variable<'m>)> {
        self.module.functions[self.kernel].parameters.iter().filter_map(
            |parameter| match *parameter {
                ptx::Parameter::Variable(id) => Some((id, &self.module.variables[id])),
                ptx::Parameter::Register(..) => None,
            },
        )
    }

    pub fn directives(&self) -> &'m ptx::Directives {
        &self.module.functions[self.kernel].directives
    }

    pub fn signature(&self) -> Signature {
        let (kinds, has_hidden_handles) = self.handles();
        let parameters = self.parameters().map(|(id, parameter)| Parameter {
            size: parameter.size,
            alignment: parameter.alignment.max(1).into(),
            kind: kinds.get(&id).copied().unwrap_or(ParameterKind::Bytes),
        });
        // Each assembler gives functions and constants places of its own, which the loader fills in.
        let is_portable = |fixup: &ptx::Fixup| match fixup.symbol {
            Symbol::Variable(other) => {
                fixup.is_generic || self.module.variables[other].space == Space::Global
            }
            Symbol::Function(_) => false,
        };
        let variables = self
            .variables()
            .filter(|it| it.initializer.iter().flat_map(|it| &it.fixups).all(is_portable));
        Signature {
            parameters: parameters.collect(),
            variables: variables.map(|it| it.name.into()).collect(),
            has_hidden_handles,
        }
    }

    /// The parameters that are the handles of textures and surfaces, and whether it uses any others.
    fn handles(&self) -> (FxHashMap<VariableId, ParameterKind>, bool) {
        let kind_of = |instruction: &Instruction| match instruction.opcode {
            Opcode::Tex | Opcode::Tld4 | Opcode::Txq => Some(ParameterKind::Texture),
            Opcode::Suld | Opcode::Sust | Opcode::Sured | Opcode::Suq => {
                Some(ParameterKind::Surface)
            }
            _ => None,
        };
        let whole =
            FxHashSet::from_iter(self.parameters().filter(|it| it.1.size == 8).map(|it| it.0));
        let (mut copies, mut kinds, mut unexplained) =
            (FxHashMap::default(), FxHashMap::default(), 0);
        for instruction in instructions(self.module, self.kernel) {
            let copy_of = |operand: &Operand| match operand {
                Operand::Register(register)
                | Operand::Address(ptx::Address { base: Base::Register(register), .. }) => {
                    copies.get(register).copied()
                }
                _ => variable_of(operand).filter(|variable| whole.contains(variable)),
            };
            if let Some(kind) = kind_of(instruction) {
                let is_address = |operand: &&Operand| {
                    matches!(operand, Operand::Indexed(_) | Operand::Address(_))
                };
                let handle =
                    instruction.operands.iter().find(is_address).and_then(
                        |operand| match operand {
                            Operand::Indexed(inner) => copy_of(inner.first()?),
                            _ => copy_of(operand),
                        },
                    );
                kinds.extend(handle.map(|parameter| (parameter, kind)));
                unexplained -= i64::from(handle.is_some());
            } else if let (Opcode::Ld | Opcode::Mov, [Operand::Register(result), source]) =
                (instruction.opcode, &instruction.operands[..])
            {
                let is_load_through_copy =
                    instruction.opcode == Opcode::Ld && variable_of(source).is_none();
                let parameter = copy_of(source).filter(|_| !is_load_through_copy);
                copies.extend(parameter.map(|parameter| (*result, parameter)));
            }
        }
        unexplained += self.instructions().filter_map(kind_of).count() as i64;
        (kinds, unexplained > 0)
    }

    /// The types of the floats that it works with.
    pub fn floats(&self) -> Vec<ElementType> {
        let types =
            FxHashSet::from_iter(self.instructions().flat_map(|it| it.types.iter().copied()));
        let families = [
            (ElementType::F16, [Type::F16, Type::F16x2]),
            (ElementType::Bf16, [Type::Bf16, Type::Bf16x2]),
            (ElementType::F32, [Type::F32, Type::Tf32]),
            (ElementType::F64, [Type::F64; 2]),
        ];
        families
            .into_iter()
            .filter(|it| it.1.iter().any(|ty| types.contains(ty)))
            .map(|it| it.0)
            .collect()
    }

    pub fn freedoms(&self) -> BTreeSet<Freedom> {
        let varies = |operand: &Operand| {
            use Special::*;
            matches!(
                operand,
                Operand::Special(
                    Clock
                        | ClockHi
                        | Clock64
                        | Globaltimer
                        | GlobaltimerLo
                        | GlobaltimerHi
                        | Smid
                        | Warpid
                        | Gridid
                )
            )
        };
        let freedom = |instruction: &Instruction| match instruction.opcode {
            Opcode::Atom | Opcode::Red => Some(Freedom::Atomics),
            Opcode::Call if !matches!(instruction.operands[1], Operand::Function(_)) => {
                Some(Freedom::Pointers)
            }
            _ => leaves(instruction).any(varies).then_some(Freedom::Clocks),
        };
        self.instructions().filter_map(freedom).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Architecture;

    #[test]
    fn a_signature_has_the_variables_and_handles_that_are_used() {
        let source = ".version 8.0\n.target sm_90\n.address_size 64
            .global .u32 used; .global .u32 idle;
            .func f() { .reg .b32 %a; ld.global.u32 %a, [used]; ret; }
            .global .u64 table[1] = {f};
            .entry k(.param .u64 count, .param .u64 image) {
                .reg .b64 %t; .reg .f32 %x<4>;
                ld.global.u64 %t, [table];
                ld.param.u64 %t, [image];
                tex.1d.v4.f32.s32 {%x0, %x1, %x2, %x3}, [%t, {0}];
                ret;
            }";
        let module = ptx::check(source, Architecture::SM_90).unwrap();
        let signature = Outline::all(&module).next().unwrap().1.signature();
        let kinds = Vec::from_iter(signature.parameters.iter().map(|it| it.kind));
        assert_eq!(kinds, [ParameterKind::Bytes, ParameterKind::Texture]);
        assert_eq!(
            (signature.variables, signature.has_hidden_handles),
            (vec!["used".to_owned()], false)
        );
    }
}
