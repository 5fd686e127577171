//! Loops of one block that count towards a bound.

use crate::ir::{Binary, Block, Build, Builder, Condition, Function, Op, Operand, Sign};

/// The most trips that are counted.
const MAX_TRIPS: usize = 1 << 12;

/// The test that ends each trip: a counter of constant step against something invariant.
#[derive(Clone, Copy)]
pub struct Counter {
    /// Which of the block's phis it is.
    pub phi: usize,
    step: u64,
    /// Whether the test sees the counter after its step.
    is_stepped: bool,
    /// What must hold between the counter and the bound for the loop to go on.
    relation: Condition,
    sign: Sign,
    bound: Operand,
}

impl Counter {
    /// `block` ends in a branch to itself.
    pub fn find(function: &Function, block: Block) -> Option<Self> {
        let condition = function[function.terminator(block)].operands[0];
        let test = function.definition(condition)?;
        let (Op::Compare(relation, sign), &[left, right]) = (test.op, &test.operands[..]) else {
            return None;
        };
        let leaves_if_true = (function[block].successors[1] == block) != condition.is_inverted();
        let relation = if leaves_if_true { relation.opposite() } else { relation };
        let edge = function.edge_index(block, block);
        let is_inside =
            |value| function[block].insts.contains(&function.values[value].definition.unwrap());
        let sides = [(left, relation, right), (right, relation.swapped(), left)];
        sides.into_iter().find_map(|(tested, relation, bound)| {
            let names = |&phi: &_| [function.result(phi), function[phi].operands[edge]];
            let phi = function.phis(block).iter().position(|phi| names(phi).contains(&tested))?;
            let [current, next] = names(&function.phis(block)[phi]);
            let [from, step] = function.matches(next, Op::Binary(Binary::Add))?;
            let (step, is_stepped) = (step.bits()?, tested == next);
            (from == current && !bound.value().is_some_and(is_inside)).then_some(Self {
                phi,
                step,
                is_stepped,
                relation,
                sign,
                bound,
            })
        })
    }

    /// How far the counter has come from a trip's start when it is tested, `later` trips on.
    fn advance(self, later: usize) -> u64 {
        self.step.wrapping_mul(later as u64 + u64::from(self.is_stepped))
    }

    /// The number of trips, if the start and the bound are constants.
    pub fn trips(self, function: &Function, block: Block) -> Option<usize> {
        let incoming: [Operand; 2] =
            function[function.phis(block)[self.phi]].operands[..].try_into().ok()?;
        let start = incoming[1 - function.edge_index(block, block)].bits()?;
        let (ty, bound) = (self.bound.ty, self.bound.bits()?);
        let goes_on = |&trip: &usize| {
            let count = Binary::Add.evaluate(ty, start, self.advance(trip));
            self.relation.holds(self.sign.number(ty, count), self.sign.number(ty, bound))
        };
        (0..MAX_TRIPS).find(|trip| !goes_on(trip)).map(|last| last + 1)
    }

    /// Whether the loop goes on after each of so many `trips`, the first of which starts at
    /// `count`.
    pub fn outlasts(self, builder: &mut Builder, count: Operand, trips: usize) -> Operand {
        (0..trips).fold(Operand::TRUE, |so_far, trip| {
            let count = builder.binary_with(Binary::Add, count, self.advance(trip));
            let goes_on = builder.compare(self.relation, self.sign, count, self.bound);
            builder.and(so_far, goes_on)
        })
    }
}
