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

/// What passes between a function and its caller.
struct Interface<'a> {
    inputs: Registers<'a>,
    outputs: Registers<'a>,
}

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
        self.definitions
            .iter()
            .enumerate()
            .map(|(index, text)| text.replace(NAME, &name(index)))
            .collect()
    }

    /// Makes a function of each of `bodies`, and returns the lines that call one. Of two bodies, an
    /// indirect call takes the second where `%test` holds.
    pub fn outline(&mut self, callee: Callee, bodies: &[&[&[Node]]]) -> String {
        let print = |lists: &&[&[Node]]| {
            let mut printer = Printer::new(self);
            lists.iter().for_each(|list| printer.sequence(list));
            (printer.text, printer.cold)
        };
        let bodies = Vec::from_iter(bodies.iter().map(print));
        let steps: String = bodies.iter().flat_map(|(text, cold)| [&text[..], cold]).collect();
        let mut interface = Interface {
            inputs: self.shared_with_caller(callee, words(&steps)),
            outputs: self.shared_with_caller(callee, steps.lines().flat_map(destinations)),
        };
        if callee.kind == CallKind::Recursive {
            interface.inputs.insert("%threads", Class::B32);
        }
        let define = |body| self.define(callee.kind, &interface, body);
        let names = Vec::from_iter(bodies.into_iter().map(define));
        match callee.kind {
            CallKind::Direct | CallKind::Recursive => interface.direct_call(&names[0]),
            CallKind::Large => interface.dead_call(&names[0]) + &interface.direct_call(&names[0]),
            CallKind::Indirect => interface.indirect_call(names),
        }
    }

    /// Adds a function and returns its name. Equal ones are added once, so that threads can reach
    /// one instruction from different callers.
    fn define(
        &mut self,
        kind: CallKind,
        interface: &Interface,
        (text, cold): (String, String),
    ) -> String {
        let Interface { inputs, outputs } = interface;
        let passed = inputs.iter().filter(|(name, _)| self.kernel_registers.contains_key(*name));
        let mut prologue: String =
            passed.map(|(name, class)| format!(".reg .{class} {name};\n")).collect();
        prologue += &transfer(inputs, load, |index| format!("input{index}"));
        prologue += &match kind {
            CallKind::Direct | CallKind::Indirect => String::new(),
            CallKind::Large => "mov.u32 %offset, 0; ".repeat(PADDING),
            CallKind::Recursive => interface.dead_call(NAME),
        };
        let epilogue = transfer(outputs, store, |index| format!("output+{}", STRIDE * index));
        let printer = Printer { text: indented(&prologue) + &text, cold, ..Printer::new(self) };
        let body = with_declarations(printer.finish(&epilogue), self.registers);

        // ptxas crashes on a recursive function that it finds unused and may drop.
        let linkage = if kind == CallKind::Recursive { ".visible " } else { "" };
        let (result, parameters) =
            (interface.result("output"), interface.parameters("input").join(", "));
        let definition =
            format!("{linkage}.func ({result}) {NAME}({parameters})\n{{\n{body}}}\n\n");
        let index = self.definitions.iter().position(|other| *other == definition);
        name(index.unwrap_or_else(|| {
            self.definitions.push(definition);
            self.definitions.len() - 1
        }))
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

fn name(index: usize) -> String {
    format!("function{index}")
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

impl Interface<'_> {
    fn parameters(&self, name: &str) -> Vec<String> {
        let declare = |(index, &class)| format!(".param .{} {name}{index}", carrier(class));
        self.inputs.values().enumerate().map(declare).collect()
    }

    fn result(&self, name: &str) -> String {
        format!(".param .align {STRIDE} .b8 {name}[{}]", STRIDE * self.outputs.len().max(1))
    }

    fn direct_call(&self, name: &str) -> String {
        self.call("", name, "")
    }

    /// A call under a condition that never holds.
    fn dead_call(&self, name: &str) -> String {
        let call = self.direct_call(name);
        format!(
            "{{\nsetp.ne.u32 %test, %threads, 0;\n@%test bra UNCALLED;\n{call}\nUNCALLED:\n}}\n"
        )
    }

    fn indirect_call(&self, mut names: Vec<String>) -> String {
        let choices = ["", "@%test "].iter().zip(&names);
        let mut setup: String =
            choices.map(|(guard, name)| format!("{guard}mov.u64 %address, {name};\n")).collect();
        names.dedup();
        setup += &format!("targets: .calltargets {};\n", names.join(", "));
        self.call(&setup, "%address", ", targets")
    }

    fn call(&self, setup: &str, target: &str, suffix: &str) -> String {
        let declarations = [self.parameters("argument"), vec![self.result("returned")]];
        let declarations = declarations.concat().join(";\n");
        let stores = transfer(&self.inputs, store, |index| format!("argument{index}"));
        let loads = transfer(&self.outputs, load, |index| format!("returned+{}", STRIDE * index));
        let arguments = (0..self.inputs.len()).map(|index| format!("argument{index}"));
        let arguments = Vec::from_iter(arguments).join(", ");
        format!(
            "{{\n{setup}{declarations};\n{stores}\
             call (returned), {target}, ({arguments}){suffix};\n{loads}}}"
        )
    }
}
