//! The text form of a function.

use std::fmt::{self, Display, Formatter};

use warpsmith_isa::{Adjust, Modifier};

use super::{Function, Inst, Op, Operand, Packed, Role, Source, Type, Value};

/// The adjustments that are written before an operand, in their order.
pub(super) const PREFIXES: [(Adjust, &str); 3] =
    [(Adjust::NOT, "!"), (Adjust::NEGATE, "-"), (Adjust::ABSOLUTE, "abs ")];

/// Unlike SASS, the text keeps the `FROM_` of a second type, since its modifiers have no order.
pub(super) fn spelling(modifier: Modifier) -> &'static str {
    <&str>::from(modifier).trim_start_matches('_')
}

impl Display for Function {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for &block in &self.order {
            let data = &self[block];
            write!(out, "{block}")?;
            separated(out, " from ", &data.predecessors)?;
            let marks = [
                (data.is_cold, " cold"),
                (data.is_converged, " converged"),
                (data.keeps_rolled, " rolled"),
            ];
            marks.iter().filter(|mark| mark.0).try_for_each(|mark| out.write_str(mark.1))?;
            if data.withheld > 0 {
                write!(out, " withholds {}", data.withheld)?;
            }
            out.write_str(":")?;
            data.insts.iter().try_for_each(|&inst| write!(out, "\n    {}", self.display(inst)))?;
            separated(out, " to ", &data.successors)?;
            writeln!(out)?;
        }
        Ok(())
    }
}

impl Function {
    /// One instruction, such as `v3: word = @v1 LDS base:v2, offset:0x10`.
    pub fn display(&self, inst: Inst) -> impl Display {
        fmt::from_fn(move |out| {
            let instruction = &self[inst];
            separated(out, "", instruction.results.iter().map(|&result| self.declaration(result)))?;
            out.write_str(if instruction.results.is_empty() { "" } else { " = " })?;
            if let Some(guard) = instruction.guard() {
                write!(out, "@{guard} ")?;
            }
            write!(out, "{}", instruction.op)?;
            separated(out, " ", instruction.sources().iter().chain(instruction.tied()))
        })
    }

    fn declaration(&self, value: Value) -> impl Display {
        fmt::from_fn(move |out| {
            let data = &self[value];
            let datapath = if data.is_uniform { "uniform " } else { "" };
            let pin = if data.is_pinned { "pinned " } else { "" };
            write!(out, "{value}: {pin}{datapath}{}", lowercase(data.ty))?;
            if let Some(register) = data.fixed {
                write!(out, " in {register}")?;
            }
            Ok(())
        })
    }
}

impl Display for Op {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Machine(machine) => {
                out.write_str(machine.opcode.name())?;
                machine.modifiers.iter().try_for_each(|word| write!(out, ".{}", spelling(word)))?;
                let mut traits = machine.traits.iter_names();
                traits.try_for_each(|(name, _)| write!(out, ".{}", name.to_lowercase()))
            }
            Self::Binary(binary) => {
                out.write_str(&lowercase(binary).replace('(', ".").replace(')', ""))
            }
            Self::Compare(condition, sign) => {
                write!(out, "{}.{}", lowercase(condition), lowercase(sign))
            }
            Self::Generic(spaces) => {
                out.write_str("generic")?;
                spaces
                    .iter_names()
                    .try_for_each(|(name, _)| write!(out, ".{}", name.to_lowercase()))
            }
            other => out.write_str(&lowercase(other)),
        }
    }
}

impl Display for Operand {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self.role {
            Role::Plain => {}
            Role::Literal => out.write_str("#")?,
            Role::Continued => out.write_str("+")?,
            role => write!(out, "{}:", lowercase(role))?,
        }

        let mut others = self.adjust;
        for (flag, text) in PREFIXES.into_iter().filter(|prefix| self.adjust.contains(prefix.0)) {
            out.write_str(text)?;
            others -= flag;
        }
        let width = fmt::from_fn(|out| match self.ty {
            Type::Word => Ok(()),
            ty => write!(out, ".{}", lowercase(ty)),
        });
        match self.source {
            Source::Value(value) => write!(out, "{value}"),
            Source::Immediate(bits) if self.ty == Type::Predicate => {
                write!(out, "{}", bits != Packed(0))
            }
            Source::Immediate(Packed(bits)) => write!(out, "{bits:#x}{width}"),
            Source::Constant { bank, offset } => write!(out, "c[{bank}][{offset:#x}]{width}"),
            Source::Special(register) => write!(out, "SR_{register:?}"),
            Source::Register(file, index) => write!(out, "{}#{index}{width}", lowercase(file)),
            Source::Block(block) => write!(out, "{block}{width}"),
            Source::Undefined => write!(out, "undefined{width}"),
            Source::Symbol(symbol, part) => write!(out, "{symbol}/{}", lowercase(part)),
        }?;
        others.iter_names().try_for_each(|(name, _)| write!(out, ".{name}"))
    }
}

/// Writes `lead` and then the items between commas, unless there are none.
fn separated(
    out: &mut Formatter,
    lead: &str,
    items: impl IntoIterator<Item: Display>,
) -> fmt::Result {
    let mut items = items.into_iter().enumerate();
    items
        .try_for_each(|(index, item)| write!(out, "{}{item}", if index == 0 { lead } else { ", " }))
}

/// The name of a variant in snake case.
fn lowercase(variant: impl fmt::Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_uppercase() && name.ends_with(char::is_alphabetic) {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}
