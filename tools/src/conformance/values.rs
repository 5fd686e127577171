//! The values that operands take: every pair of edge values first, and then random ones.

use fastrand::Rng;
use warpsmith::ptx::Type;

pub const THREADS: usize = 2048;

/// The value with the low `bits` set.
pub fn ones(bits: u32) -> u128 {
    u128::MAX >> (128 - bits)
}

/// A binary floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    exponent_bits: u32,
    pub fraction_bits: u32,
}

impl Format {
    /// The format of a type's elements, unless they are integers or narrower than 16 bits.
    pub fn of(ty: Type) -> Option<Self> {
        let (exponent_bits, fraction_bits) = match ty {
            Type::F16 | Type::F16x2 => (5, 10),
            Type::Bf16 | Type::Bf16x2 => (8, 7),
            Type::F32 | Type::Tf32 => (8, 23),
            Type::F64 => (11, 52),
            _ => return None,
        };
        Some(Self { exponent_bits, fraction_bits })
    }

    /// The same for a factor of `mma`, which may have eight bits.
    pub fn of_factor(ty: Type) -> Self {
        let exponent_bits = if ty == Type::E4m3 { 4 } else { 5 };
        Self::of(ty).unwrap_or(Self { exponent_bits, fraction_bits: 7 - exponent_bits })
    }

    /// The bits of element number `index` of a register.
    pub fn element(self, register: u128, index: u32) -> u128 {
        register >> (index * self.bits()) & ones(self.bits())
    }

    pub fn least_normal(self) -> f64 {
        2_f64.powi(1 - self.bias())
    }

    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    pub fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// The number in the low bits.
    pub fn number(self, bits: u128) -> f64 {
        let fraction =
            (bits & ones(self.fraction_bits)) as f64 / (1_u64 << self.fraction_bits) as f64;
        let magnitude = match (bits >> self.fraction_bits & ones(self.exponent_bits)) as i32 {
            0 => fraction * 2_f64.powi(1 - self.bias()),
            field if field <= 2 * self.bias() => (1.0 + fraction) * 2_f64.powi(field - self.bias()),
            _ if fraction == 0.0 => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits >> (self.bits() - 1) & 1 == 1 { -magnitude } else { magnitude }
    }

    /// The bits of a positive number, with the exponent brought into the range of the field.
    fn compose(self, exponent: i32, fraction: u64) -> u64 {
        let field = (exponent + self.bias()).clamp(0, 2 * self.bias() + 1) as u64;
        field << self.fraction_bits | fraction
    }

    fn edges(self) -> Vec<u64> {
        let (bias, full, half) =
            (self.bias(), ones(self.fraction_bits) as u64, 1 << (self.fraction_bits - 1));
        let either_sign = [
            (-bias, 0),
            (-bias, 1),
            (-bias, full),
            (1 - bias, 0),
            (-1, 0),
            (0, 0),
            (0, half),
            (1, half / 2),
            (7, 0),
            (15, 0),
            (31, 0),
            (63, 0),
            (bias, full),
            (bias + 1, 0),
            (bias + 1, half),
        ];
        let positive =
            [(-1, full), (0, 1), (7, full), (15, full), (32, 0), (bias - 1, 1), (bias + 1, 1)];
        let compose = |(exponent, fraction)| self.compose(exponent, fraction);
        let negative = either_sign.map(|parts| compose(parts) | 1 << (self.bits() - 1));
        either_sign.into_iter().chain(positive).map(compose).chain(negative).collect()
    }

    fn random(self, random: &mut Rng) -> u64 {
        let reach = [2, 30, 150, self.bias()][random.usize(..4)].min(self.bias());
        // Short fractions make exact results and ties.
        let dropped = if random.bool() { 0 } else { random.u32(..self.fraction_bits) };
        let fraction = (random.u64(..) & ones(self.fraction_bits) as u64) >> dropped << dropped;
        self.compose(random.i32(-reach..=reach), fraction)
            | u64::from(random.bool()) << (self.bits() - 1)
    }
}

/// The values that an operand may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Domain {
    Integer {
        bits: u32,
    },
    Float(Format),
    /// A word that counts bits or lanes, and so is mostly small.
    Distance,
    /// A word below a power of two, where the manual defines no result for a greater one.
    Below(u64),
    /// The mask of the whole warp.
    Warp,
    /// The mask of a thread's own part of its warp.
    Subgroup,
}

impl Domain {
    pub fn of(ty: Type) -> Self {
        match (ty, Format::of(ty)) {
            (_, Some(format)) => Self::Float(format),
            (Type::Pred, _) => Self::Below(2),
            (Type::U16x2 | Type::S16x2, _) => Self::Integer { bits: 16 },
            _ if ty.is_float() => Self::Integer { bits: 8 },
            _ => Self::Integer { bits: ty.bits().min(64) },
        }
    }

    fn bits(self) -> u32 {
        match self {
            Self::Integer { bits } => bits,
            Self::Float(format) => format.bits(),
            _ => 32,
        }
    }

    fn edges(self) -> Vec<u64> {
        let distances =
            [0, 1, 2, 7, 8, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 255, 256, -1, -2, -32];
        match self {
            Self::Integer { bits } => {
                let powers = [7, 8, 15, 16, 23, 24, 31, 32, 63].into_iter().filter(|&at| at < bits);
                let near = powers.flat_map(|at| [(1 << at) - 1, 1 << at, u64::MAX << at]);
                let small = [0, 1, 2, 3, 7, 10, -1, -2, -7].map(i64::cast_unsigned);
                near.chain(small).chain([(1 << (bits - 1)) + 1]).collect()
            }
            Self::Float(format) => format.edges(),
            Self::Distance => distances.map(i64::cast_unsigned).into(),
            Self::Below(limit) => distances.map(|one| one.cast_unsigned() % limit).into(),
            Self::Warp | Self::Subgroup => vec![u64::MAX],
        }
    }

    fn random(self, random: &mut Rng) -> u64 {
        match self {
            Self::Integer { bits } => {
                let length = if random.bool() { bits } else { random.u32(1..=bits) };
                (random.u64(..) >> (64 - length)) ^ if random.u8(..4) == 0 { u64::MAX } else { 0 }
            }
            Self::Float(format) => format.random(random),
            Self::Distance => random.i64(-20..70).cast_unsigned(),
            Self::Below(limit) => random.u64(..limit.min(70)),
            Self::Warp | Self::Subgroup => u64::MAX,
        }
    }

    /// 128 bits of elements, so that there are enough for any register and for any vector.
    fn fill(self, element: impl FnMut(usize) -> u64) -> u128 {
        let elements = (0..(128 / self.bits()) as usize).rev().map(element);
        elements.fold(0, |all, one| all << self.bits() | u128::from(one) & ones(self.bits()))
    }

    /// A value for all the threads.
    pub fn constant(self, random: &mut Rng) -> u128 {
        let edges = self.edges();
        self.fill(|_| match random.u8(..3) {
            0 => self.random(random),
            _ => edges[random.usize(..edges.len())],
        })
    }
}

/// A value for each thread. The first two positions go through every pair of edge values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    pub domain: Domain,
    pub position: usize,
}

impl Column {
    pub fn values(self) -> Vec<u128> {
        let (domain, edges) = (self.domain, self.domain.edges());
        let mut random = Rng::with_seed(self.position as u64);
        let value = |thread: usize| {
            domain.fill(|element| match self.position {
                _ if domain == Domain::Subgroup => {
                    let parts = [0x0000_ffff, 0x0aaa_0000, 0x7555_0000, 0x8000_0000];
                    parts.into_iter().find(|part| part >> (thread % 32) & 1 == 1).unwrap_or(0)
                }
                _ if thread >= edges.len().pow(2) => domain.random(&mut random),
                0 => edges[(thread + 5 * element) % edges.len()],
                1 => edges[(thread / edges.len() + 5 * element) % edges.len()],
                _ => edges[random.usize(..edges.len())],
            })
        };
        (0..THREADS).map(value).collect()
    }
}
