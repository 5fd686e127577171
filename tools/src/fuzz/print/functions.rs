//! Moves steps into functions of their own.
//!
//! A function uses the same register names as its caller. It takes as parameters those that it
//! shares with the caller, and returns those of them that it may write.

use std::collections::BTreeMap;

use super::{Printer, indented, kernel_registers, with_declarations, words};
use crate::fuzz::program::{CallKind, Callee, Class, Node, Program};

/// The functions of a module, each after those that it calls.
pub struct Functions {
    registers: usize,
    kernel_registers: BTreeMap<&'static str, Class>,
    /// Their texts, with [`NAME`] for their names.
    definitions: Vec<String>,
}

const NAME: &str = "<name>";
/// The bytes that each returned register has to itself.
const STRIDE: usize = 8;

/// More statements than an assembler would inline twice.
const PADDING: usize = 420;

/// Registers by name.
type Registers<'a> = BTreeMap<&'a str, Class>;

impl Functions {
    pub fn new(program: &Program) -> Self {
        let kernel_registers = kernel_registers(program).map(|(name, class, _)| (name, class));
        Self {
            registers: program.registers,
            kernel_registers: kernel_registers.into(),
            definitions: Vec::new(),
        }
    }

    pub fn text(&self) -> String {
        self.definitions.iter().enumerate().map(|(index, text)| named(text, index)).collect()
    }

    /// Makes a function of `lists`, and returns the lines that call it. Equal steps share one
    /// function, so that threads can reach one instruction from different callers.
    pub fn outline(&mut self, callee: Callee, lists: &[&[Node]]) -> String {
        let mut printer = Printer::new(self);
        lists.iter().for_each(|list| printer.sequence(list));
        let Printer { text, cold, .. } = printer;

        let steps = text.clone() + &cold;
        let mut inputs = self.shared_with_caller(callee, words(&steps));
        let outputs = self.shared_with_caller(callee, steps.lines().flat_map(destinations));
        if callee.kind == CallKind::Recursive {
            inputs.insert("%threads", Class::B32);
        }
        let passed = inputs.iter().filter(|(name, _)| self.kernel_registers.contains_key(*name));
        let mut prologue: String =
            passed.map(|(name, class)| format!(".reg .{class} {name};\n")).collect();
        prologue += &transfer(&inputs, load, |index| format!("input{index}"));
        let mut call = call(callee.kind, &inputs, &outputs);
        let never_run = format!(
            "{{\nsetp.ne.u32 %test, %threads, 0;\n@%test bra UNCALLED;\n{call}\nUNCALLED:\n}}\n"
        );
        match callee.kind {
            CallKind::Direct | CallKind::Indirect => {}
            CallKind::Recursive => prologue += &never_run,
            CallKind::Large => {
                prologue += &"mov.u32 %offset, 0; ".repeat(PADDING);
                call = never_run + &call;
            }
        }
        let epilogue = transfer(&outputs, store, |index| format!("output+{}", STRIDE * index));
        let printer = Printer { text: indented(&prologue) + &text, cold, ..Printer::new(self) };
        let body = with_declarations(printer.finish(&epilogue), self.registers);

        let header = signature(NAME, &inputs, &outputs);
        // ptxas crashes on a recursive function that it finds unused and may drop.
        let linkage = if callee.kind == CallKind::Recursive { ".visible " } else { "" };
        let definition = format!("{linkage}.func {header}\n{{\n{body}}}\n\n");
        let index = self.definitions.iter().position(|other| *other == definition);
        let index = index.unwrap_or_else(|| {
            self.definitions.push(definition);
            self.definitions.len() - 1
        });
        named(&call, index)
    }

    /// Those of `words` that name registers of the caller.
    fn shared_with_caller<'a>(
        &self,
        callee: Callee,
        words: impl Iterator<Item = &'a str>,
    ) -> Registers<'a> {
        let class_of = |word: &str| {
            let is_prefix = |class: &Class| {
                let index = word.strip_prefix(class.prefix()).and_then(|it| it.parse().ok());
                index.is_some_and(|index: usize| index < callee.first_register)
            };
            Class::ALL.into_iter().find(is_prefix).or(self.kernel_registers.get(word).copied())
        };
        words.filter_map(|word| Some((word, class_of(word)?))).collect()
    }
}

fn named(text: &str, index: usize) -> String {
    text.replace(NAME, &format!("function{index}"))
}

/// The words in the first operand of an instruction, unless that is an address.
fn destinations(line: &str) -> impl Iterator<Item = &str> {
    let skipped = 1 + usize::from(line.trim_start().starts_with('@'));
    let operands = line.trim_start().splitn(skipped + 1, ' ').nth(skipped).unwrap_or_default();
    let end = if operands.starts_with('{') { '}' } else { ',' };
    words(operands.split([end, '[']).next().unwrap_or_default())
}

/// The class of the parameter that carries a register.
fn carrier(class: Class) -> Class {
    if class == Class::Predicate { Class::B32 } else { class }
}

fn load(register: &str, class: Class, place: String) -> String {
    match class {
        Class::Predicate => {
            format!("ld.param.b32 %offset, [{place}];\nsetp.ne.u32 {register}, %offset, 0;\n")
        }
        _ => format!("ld.param.{class} {register}, [{place}];\n"),
    }
}

fn store(register: &str, class: Class, place: String) -> String {
    match class {
        Class::Predicate => {
            format!("selp.u32 %offset, 1, 0, {register};\nst.param.b32 [{place}], %offset;\n")
        }
        _ => format!("st.param.{class} [{place}], {register};\n"),
    }
}

/// Loads or stores each of `registers` at the place that its position gives.
fn transfer(
    registers: &Registers,
    access: fn(&str, Class, String) -> String,
    place: fn(usize) -> String,
) -> String {
    let numbered = registers.iter().enumerate();
    numbered.map(|(index, (name, &class))| access(name, class, place(index))).collect()
}

fn parameters(name: &str, inputs: &Registers) -> Vec<String> {
    let declare = |(index, &class)| format!(".param .{} {name}{index}", carrier(class));
    inputs.values().enumerate().map(declare).collect()
}

fn result(name: &str, outputs: &Registers) -> String {
    format!(".param .align {STRIDE} .b8 {name}[{}]", STRIDE * outputs.len().max(1))
}

fn signature(name: &str, inputs: &Registers, outputs: &Registers) -> String {
    format!("({}) {name}({})", result("output", outputs), parameters("input", inputs).join(", "))
}

fn call(kind: CallKind, inputs: &Registers, outputs: &Registers) -> String {
    let declarations = [parameters("argument", inputs), vec![result("returned", outputs)]];
    let declarations = declarations.concat().join(";\n");
    let stores = transfer(inputs, store, |index| format!("argument{index}"));
    let loads = transfer(outputs, load, |index| format!("returned+{}", STRIDE * index));
    let arguments = Vec::from_iter((0..inputs.len()).map(|index| format!("argument{index}")));
    let arguments = arguments.join(", ");
    let (setup, call) = match kind {
        CallKind::Indirect => (
            format!("mov.u64 %address, {NAME};\ntargets: .calltargets {NAME};\n"),
            format!("call (returned), %address, ({arguments}), targets;"),
        ),
        _ => (String::new(), format!("call (returned), {NAME}, ({arguments});")),
    };
    format!("{{\n{setup}{declarations};\n{stores}{call}\n{loads}}}")
}
