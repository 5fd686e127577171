//! Constants, and the expressions over them, which the parser evaluates as it goes.

use std::cmp::Ordering;

use super::Type;

/// The value of a literal or of a constant expression.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Constant {
    Signed(i64),
    Unsigned(u64),
    /// The bits of a `0f` literal, which takes no part in arithmetic.
    Single(u32),
    Double(f64),
}

/// A binary operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    Greater,
    LessOrEqual,
    GreaterOrEqual,
    Equal,
    NotEqual,
    And,
    Xor,
    Or,
    LogicalAnd,
    LogicalOr,
}

/// Why an expression has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConstantError {
    #[error("Constant expression has division by zero")]
    DivisionByZero,
    #[error("Constant expression has an operand of the wrong type")]
    Type,
}

type Evaluated = Result<Constant, ConstantError>;

impl Operator {
    pub fn spelled(text: &str) -> Option<Self> {
        Some(match text {
            "*" => Self::Multiply,
            "/" => Self::Divide,
            "%" => Self::Remainder,
            "<<" => Self::ShiftLeft,
            ">>" => Self::ShiftRight,
            "<=" => Self::LessOrEqual,
            ">=" => Self::GreaterOrEqual,
            "==" => Self::Equal,
            "!=" => Self::NotEqual,
            "&" => Self::And,
            "^" => Self::Xor,
            "&&" => Self::LogicalAnd,
            "||" => Self::LogicalOr,
            _ => return None,
        })
    }

    /// As in C; higher binds tighter.
    fn precedence(self) -> u8 {
        match self {
            Self::Multiply | Self::Divide | Self::Remainder => 10,
            Self::Add | Self::Subtract => 9,
            Self::ShiftLeft | Self::ShiftRight => 8,
            Self::Less | Self::Greater | Self::LessOrEqual | Self::GreaterOrEqual => 7,
            Self::Equal | Self::NotEqual => 6,
            Self::And => 5,
            Self::Xor => 4,
            Self::Or => 3,
            Self::LogicalAnd => 2,
            Self::LogicalOr => 1,
        }
    }

    fn compare(self, order: Option<Ordering>) -> Evaluated {
        let holds = match self {
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::LessOrEqual => order.is_some_and(Ordering::is_le),
            Self::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::NotEqual => !order.is_some_and(Ordering::is_eq),
            _ => return Err(ConstantError::Type),
        };
        Ok(holds.into())
    }

    fn apply(self, left: Constant, right: Constant) -> Evaluated {
        if let (Constant::Double(left), Constant::Double(right)) = (left, right) {
            return match self {
                Self::Add => Ok(Constant::Double(left + right)),
                Self::Subtract => Ok(Constant::Double(left - right)),
                Self::Multiply => Ok(Constant::Double(left * right)),
                Self::Divide if right == 0.0 => Err(ConstantError::DivisionByZero),
                Self::Divide => Ok(Constant::Double(left / right)),
                _ => self.compare(left.partial_cmp(&right)),
            };
        }
        let (a, b) = (left.integer()?, right.integer()?);
        let is_signed = left.is_signed() && right.is_signed();
        let converted = |bits| Constant::from_bits(bits, is_signed);
        Ok(match self {
            Self::Divide | Self::Remainder if b == 0 => return Err(ConstantError::DivisionByZero),
            Self::Multiply => converted(a.wrapping_mul(b)),
            Self::Divide if is_signed => Constant::Signed((a as i64).wrapping_div(b as i64)),
            Self::Divide => Constant::Unsigned(a / b),
            Self::Remainder => Constant::Unsigned(a % b),
            Self::Add => converted(a.wrapping_add(b)),
            Self::Subtract => converted(a.wrapping_sub(b)),
            // Like ptxas, count modulo 64.
            Self::ShiftLeft => Constant::from_bits(a.wrapping_shl(b as u32), left.is_signed()),
            Self::ShiftRight if left.is_signed() => {
                Constant::Signed((a as i64).wrapping_shr(b as u32))
            }
            Self::ShiftRight => Constant::Unsigned(a.wrapping_shr(b as u32)),
            Self::And => converted(a & b),
            Self::Xor => converted(a ^ b),
            Self::Or => converted(a | b),
            Self::LogicalAnd => (a != 0 && b != 0).into(),
            Self::LogicalOr => (a != 0 || b != 0).into(),
            _ if is_signed => return self.compare(Some((a as i64).cmp(&(b as i64)))),
            _ => return self.compare(Some(a.cmp(&b))),
        })
    }
}

/// The left part of a run of binary operators: operands that wait for a right side, with
/// operators that bind ever tighter. This spares the grammar a rule for each precedence, and
/// every lone literal a climb through them.
#[derive(Debug, Default)]
pub struct Pending(Vec<(Constant, Operator)>);

impl Pending {
    pub fn push(mut self, operand: Constant, operator: Operator) -> Result<Self, ConstantError> {
        let left = self.reduce(operand, operator.precedence())?;
        self.0.push((left, operator));
        Ok(self)
    }

    pub fn finish(mut self, last: Constant) -> Evaluated {
        self.reduce(last, 0)
    }

    fn reduce(&mut self, mut right: Constant, precedence: u8) -> Evaluated {
        while let Some((left, operator)) = self.0.pop_if(|(_, it)| it.precedence() >= precedence) {
            right = operator.apply(left, right)?;
        }
        Ok(right)
    }
}

impl From<bool> for Constant {
    fn from(truth: bool) -> Self {
        Self::Signed(truth.into())
    }
}

impl Constant {
    fn from_bits(bits: u64, is_signed: bool) -> Self {
        if is_signed { Self::Signed(bits as i64) } else { Self::Unsigned(bits) }
    }

    fn is_signed(self) -> bool {
        matches!(self, Self::Signed(_))
    }

    /// The bits of an integer.
    pub fn integer(self) -> Result<u64, ConstantError> {
        match self {
            Self::Signed(value) => Ok(value as u64),
            Self::Unsigned(value) => Ok(value),
            Self::Single(_) | Self::Double(_) => Err(ConstantError::Type),
        }
    }

    pub fn negate(self) -> Evaluated {
        match self {
            Self::Double(value) => Ok(Self::Double(-value)),
            Self::Single(bits) => Ok(Self::Single(bits ^ 1 << 31)),
            _ => Ok(Self::from_bits(self.integer()?.wrapping_neg(), self.is_signed())),
        }
    }

    pub fn cast(self, ty: Type) -> Evaluated {
        match ty {
            Type::S64 | Type::U64 => Ok(Self::from_bits(self.integer()?, ty == Type::S64)),
            _ => Err(ConstantError::Type),
        }
    }

    /// `self ? yes : no`
    pub fn choose(self, yes: Self, no: Self) -> Evaluated {
        let chosen = if self.integer()? != 0 { yes } else { no };
        match (yes.integer(), no.integer()) {
            (Err(_), Err(_)) => Ok(chosen),
            (Ok(_), Ok(_)) => {
                Ok(Self::from_bits(chosen.integer()?, yes.is_signed() && no.is_signed()))
            }
            _ => Err(ConstantError::Type),
        }
    }

    /// The bits of this constant as a value of `ty`, if it can be one.
    pub fn to_bits(self, ty: Type) -> Option<u64> {
        use Type::*;
        match (self, ty) {
            // ptxas does not widen a `0f` literal to a double: it takes the bits.
            (Self::Single(bits), F32 | B32 | F64) => Some(bits.into()),
            (Self::Double(value), F64 | B64) => Some(value.to_bits()),
            (Self::Double(value), F32) => Some((value as f32).to_bits().into()),
            (_, Pred) => Some((self.integer().ok()? != 0).into()),
            (_, B8 | B16 | B32 | B64 | U8 | U16 | U32 | U64 | S8 | S16 | S32 | S64) => {
                Some(self.integer().ok()? & u64::MAX >> (64 - ty.bits()))
            }
            _ => None,
        }
    }
}
