//! Operands that are values: registers, constants, symbols and vectors of them.

use std::fmt;

use super::{
    body::{BodyChecker, lanes},
    scope::Binding,
};
use crate::ptx::{
    Axis, Opcode, Operand, RegisterId, Selector, Space, Special, Type,
    constant::Constant,
    limits::excerpt,
    signatures::{Expected, Freedoms, Kind, Unmet, Values},
    syntax::Operand as Written,
};

/// What is wrong with an operand. Trying a form that does not fit costs no formatting.
pub(super) enum Fault<'source> {
    Unknown(&'source str),
    Count,
    /// A phrase for what it must be instead.
    Kind(&'static str),
    Type(Type),
    Length(u16),
    Value(Values),
    Space(Space),
    Unmet(Unmet),
}

pub(super) type Fitted<'source, T = Operand> = Result<T, Fault<'source>>;

impl fmt::Display for Fault<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unknown(name) => write!(formatter, "Unknown symbol '{}'", excerpt(name)),
            Self::Count => write!(formatter, "wrong number of operands"),
            Self::Kind(phrase) => write!(formatter, "must be {phrase}"),
            Self::Type(ty) => write!(formatter, "must fit type .{ty}"),
            Self::Length(length) => write!(formatter, "must be a vector of {length} elements"),
            Self::Value(values) => write!(formatter, "must be {values}"),
            Self::Space(space) => write!(formatter, "names a variable in state space .{space}"),
            Self::Unmet(unmet) => write!(formatter, "{unmet}"),
        }
    }
}

/// What a name in an operand stands for.
pub(super) enum Resolved {
    Register(RegisterId, Type),
    /// The first lane of a whole vector register, their type and their number.
    Vector(RegisterId, Type, u8),
    Special(Special),
    SpecialVector(fn(Axis) -> Special),
    /// The fourth component of a special register.
    Zero,
    Other(Binding),
}

const VIDEO: Freedoms = Freedoms::PART.union(Freedoms::HALVES).union(Freedoms::BYTES);

impl<'source> BodyChecker<'_, 'source> {
    pub(super) fn resolve(&mut self, name: &'source str) -> Fitted<'source, Resolved> {
        match self.checker.scopes.lookup(name) {
            Some((Binding::Registers(registers), number)) => {
                let first = self.register(registers, number, name);
                Ok(match registers.lanes {
                    1 => Resolved::Register(first, registers.ty),
                    count => Resolved::Vector(first, registers.ty, count),
                })
            }
            Some((binding, _)) => Ok(Resolved::Other(binding)),
            None => self.resolve_undeclared(name).ok_or(Fault::Unknown(name)),
        }
    }

    /// Resolves a special register, or a component of a vector.
    fn resolve_undeclared(&mut self, name: &'source str) -> Option<Resolved> {
        let Some((vector, component)) = name.split_once('.') else {
            let scalar = Special::scalar(name).map(Resolved::Special);
            return scalar.or_else(|| Special::vector(name).map(Resolved::SpecialVector));
        };
        let lane =
            ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|&it| it == component)? % 4;
        match self.resolve(vector).ok()? {
            Resolved::Vector(first, ty, count) => {
                Some(Resolved::Register(lanes(first, count).nth(lane)?, ty))
            }
            Resolved::SpecialVector(special) => Some(special_lane(special, lane)),
            _ => None,
        }
    }

    pub(super) fn operand(
        &mut self,
        written: &Written<'source>,
        expected: &Expected,
    ) -> Fitted<'source> {
        match (written, expected.length) {
            (Written::Pair(pair), _)
                if expected.kind == Kind::Pair || expected.freedoms.contains(Freedoms::PAIRED) =>
            {
                let first = Expected { kind: Kind::Destination, ..*expected };
                let freedoms = Freedoms::SINK;
                let predicate =
                    Expected { freedoms, ..Expected::plain(Kind::Destination, Type::Pred) };
                Ok(Operand::Pair(Box::new([
                    self.operand(&pair[0], &first)?,
                    self.scalar(&pair[1], &predicate)?,
                ])))
            }
            _ if expected.kind == Kind::Pair => Err(Fault::Kind("a pair, as in 'd|p'")),
            (_, Some(length)) => self.vector(written, expected, length),
            (Written::Vector(list), None)
                if list.len() == 1 && expected.freedoms.contains(Freedoms::BRACED) =>
            {
                self.scalar(&list[0], expected)
            }
            _ => self.scalar(written, expected),
        }
    }

    pub(super) fn vector(
        &mut self,
        written: &Written<'source>,
        expected: &Expected,
        length: u16,
    ) -> Fitted<'source> {
        let mut element = Expected { length: None, ..*expected };
        element.freedoms.set(Freedoms::SINK, expected.kind == Kind::Destination);
        element.freedoms.remove(Freedoms::SYMBOL);
        let elements: Fitted<Box<[_]>> = match written {
            Written::Vector(list) if list.len() == usize::from(length) => {
                let mut elements = Vec::with_capacity(list.len());
                for written in list {
                    elements.push(self.scalar(written, &element)?);
                }
                Ok(elements.into())
            }
            Written::Vector(_) => Err(Fault::Length(length)),
            Written::Sink if expected.freedoms.contains(Freedoms::SINK) => {
                Ok(vec![Operand::Sink; length.into()].into())
            }
            _ if length == 1 => Ok([self.scalar(written, &element)?].into()),
            Written::Name(name) => match self.resolve(name)? {
                Resolved::Vector(first, ty, count) if u16::from(count) == length => {
                    lanes(first, count)
                        .map(|id| self.fit(Resolved::Register(id, ty), &element))
                        .collect()
                }
                Resolved::SpecialVector(special) if length == 4 => {
                    (0..4).map(|lane| self.fit(special_lane(special, lane), &element)).collect()
                }
                _ => Err(Fault::Length(length)),
            },
            _ => Err(Fault::Length(length)),
        };
        elements.map(Operand::Vector)
    }

    pub(super) fn scalar(
        &mut self,
        written: &Written<'source>,
        expected: &Expected,
    ) -> Fitted<'source> {
        let Expected { kind, freedoms, ty, .. } = *expected;
        match *written {
            Written::Name(name) if freedoms.intersects(VIDEO) => {
                self.selected(name, false, expected)
            }
            Written::Name(name) => {
                let resolved = self.resolve(name)?;
                self.fit(resolved, expected)
            }
            Written::Constant(constant) if matches!(kind, Kind::Source | Kind::Constant) => {
                immediate(constant, expected)
            }
            Written::Sink if kind == Kind::Discard || freedoms.contains(Freedoms::SINK) => {
                Ok(Operand::Sink)
            }
            Written::Minus(name) if freedoms.contains(Freedoms::NEGATABLE) => {
                self.selected(name, true, expected)
            }
            Written::Not(name)
                if matches!(kind, Kind::Source | Kind::Register) && ty == Type::Pred =>
            {
                match self.resolve(name)? {
                    Resolved::Register(register, Type::Pred) => Ok(Operand::Not(register)),
                    _ => Err(Fault::Type(ty)),
                }
            }
            Written::Sum(name, offset) if kind == Kind::Source => {
                let resolved = self.resolve(name)?;
                let base = self.fit(resolved, expected)?;
                self.sum(base, offset, ty)
            }
            Written::Element(array, ref index) if freedoms.contains(Freedoms::SYMBOL) => {
                match self.element(array, index)? {
                    (variable, None, offset) if !ty.is_float() => {
                        Ok(Operand::Variable(variable, offset))
                    }
                    (_, Some(register), offset) if ty.bits() == 64 => {
                        self.sum(Operand::Register(register), offset, ty)
                    }
                    _ => Err(Fault::Type(ty)),
                }
            }
            _ => Err(wrong_kind(expected)),
        }
    }

    fn fit(&self, resolved: Resolved, expected: &Expected) -> Fitted<'source> {
        let Expected { kind, freedoms, ty, .. } = *expected;
        let takes_symbols =
            freedoms.contains(Freedoms::SYMBOL) && !ty.is_float() && ty != Type::Pred;
        match (resolved, kind) {
            (
                Resolved::Register(register, declared),
                Kind::Source | Kind::Destination | Kind::Register | Kind::Accumulator,
            ) => {
                let fits = holds(declared, ty, freedoms.contains(Freedoms::LOOSE));
                if fits { Ok(Operand::Register(register)) } else { Err(Fault::Type(ty)) }
            }
            (Resolved::Special(special), _) if freedoms.contains(Freedoms::SPECIAL) => {
                let module = &self.checker.module;
                special.requirement().check(module.version, module.target).map_err(Fault::Unmet)?;
                let fits = holds(
                    special.ty(),
                    ty,
                    freedoms.contains(Freedoms::LOOSE) || special.was_narrower(),
                );
                if fits { Ok(Operand::Special(special)) } else { Err(Fault::Type(ty)) }
            }
            (Resolved::Zero, _) if freedoms.contains(Freedoms::SPECIAL) => {
                Ok(Operand::Immediate(0))
            }
            (Resolved::Other(Binding::Variable(id)), _) if takes_symbols => {
                Ok(Operand::Variable(id, 0))
            }
            (Resolved::Other(Binding::Function(id)), _) if takes_symbols => {
                Ok(Operand::Function(id))
            }
            (Resolved::Other(Binding::Label(id)), Kind::Label) => Ok(Operand::Label(id)),
            (Resolved::Other(Binding::BranchTable(id)), Kind::Table) => {
                Ok(Operand::BranchTable(id))
            }
            _ => Err(wrong_kind(expected)),
        }
    }

    /// `base + offset`, as a value of type `ty`.
    fn sum(&mut self, base: Operand, offset: i64, ty: Type) -> Fitted<'source> {
        let unsigned = match (&base, ty) {
            (&Operand::Variable(variable, _), _) => return Ok(Operand::Variable(variable, offset)),
            (&Operand::Register(id), _) if self.body.registers[id].ty.bits() != ty.bits() => None,
            (Operand::Register(_), Type::B16 | Type::U16 | Type::S16) => Some(Type::U16),
            (Operand::Register(_), Type::B32 | Type::U32 | Type::S32) => Some(Type::U32),
            (Operand::Register(_), Type::B64 | Type::U64 | Type::S64) => Some(Type::U64),
            _ => None,
        };
        let ty =
            unsigned.ok_or(Fault::Kind("an integer register or a variable to have an offset"))?;
        let offset = immediate(Constant::Signed(offset), &Expected::plain(Kind::Source, ty))?;
        Ok(Operand::Register(self.temporary((Opcode::Add, None, ty), ty, &[base, offset])))
    }

    /// A register of a video instruction, with its selector and its sign.
    fn selected(
        &mut self,
        name: &'source str,
        negated: bool,
        expected: &Expected,
    ) -> Fitted<'source> {
        let split =
            name.rsplit_once('.').and_then(|(name, suffix)| Some((name, parse_selector(suffix)?)));
        let (name, selector) =
            split.map_or((name, None), |(name, selector)| (name, Some(selector)));
        if selector.is_some_and(|selector| !allows(expected, selector)) {
            return Err(Fault::Kind("a register with a selector that this instruction has"));
        }
        let resolved = self.resolve(name)?;
        Ok(match self.fit(resolved, expected)? {
            Operand::Register(register) if negated || selector.is_some() => {
                Operand::Selected { register, selector, negated }
            }
            plain => plain,
        })
    }
}

fn special_lane(special: fn(Axis) -> Special, lane: usize) -> Resolved {
    [Axis::X, Axis::Y, Axis::Z]
        .get(lane)
        .map_or(Resolved::Zero, |&axis| Resolved::Special(special(axis)))
}

fn wrong_kind(expected: &Expected) -> Fault<'static> {
    Fault::Kind(match expected.kind {
        Kind::Source => "a register or a constant",
        Kind::Constant => "a constant",
        Kind::Discard => "'_'",
        Kind::Label => "a label",
        Kind::Table => "a .branchtargets list",
        _ => "a register",
    })
}

fn immediate(constant: Constant, expected: &Expected) -> Fitted<'static> {
    // Texture coordinates mix integers and floats, so the table calls them bits.
    let is_coordinate = expected.freedoms.contains(Freedoms::MIXED) && constant.integer().is_err();
    let ty = if is_coordinate { Type::F32 } else { expected.ty };
    let bits = constant.to_bits(ty).ok_or(Fault::Type(ty))?;
    // A negative word may be written without its sign.
    let is_allowed = |value: u64| {
        expected.values.contains(value as i64)
            || u32::try_from(value).is_ok_and(|word| expected.values.contains((word as i32).into()))
    };
    if constant.integer().is_ok_and(|value| !is_allowed(value)) {
        return Err(Fault::Value(expected.values));
    }
    Ok(Operand::Immediate(bits))
}

/// Whether a register of type `declared` can be an operand of type `ty`.
pub(super) fn holds(declared: Type, ty: Type, may_be_wider: bool) -> bool {
    let is_integer = |ty: Type| ty.is_signed() || ty.is_unsigned();
    let kinds_agree =
        declared.is_untyped() || ty.is_untyped() || (is_integer(declared) && is_integer(ty));
    let sizes_agree = declared.bits() == ty.bits() || (may_be_wider && declared.bits() > ty.bits());
    declared == ty || (kinds_agree && sizes_agree && ty != Type::Pred)
}

fn parse_selector(suffix: &str) -> Option<Selector> {
    let (bits, digits) = match suffix.as_bytes() {
        [b'b', digits @ ..] => (8, digits),
        [b'h', digits @ ..] => (16, digits),
        _ => return None,
    };
    if !(1..=4).contains(&digits.len()) || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let mut parts = [0; 4];
    parts.iter_mut().zip(digits.iter().rev()).for_each(|(part, digit)| *part = digit - b'0');
    Some(Selector { bits, count: digits.len() as u8, parts })
}

fn allows(expected: &Expected, selector: Selector) -> bool {
    let (parts, per_word) = (&selector.parts[..selector.count.into()], 32 / selector.bits);
    let is_packed = expected.freedoms.contains(if selector.bits == 8 {
        Freedoms::BYTES
    } else {
        Freedoms::HALVES
    });
    match expected.kind {
        _ if expected.freedoms.contains(Freedoms::PART) => {
            matches!(*parts, [part] if part < per_word)
        }
        // A mask names each lane at most once, the highest first.
        Kind::Destination => {
            is_packed
                && parts.is_sorted_by(|a, b| a < b)
                && parts.iter().all(|&part| part < per_word)
        }
        // Each lane takes a part of either source.
        _ => {
            is_packed && selector.count == per_word && parts.iter().all(|&part| part < 2 * per_word)
        }
    }
}
