//! Products across a warpgroup, and their fences and waits. Each warp computes its own rows.

use warpsmith_isa::{Adjust, Modifier::*, Operand, RegisterFile};

use super::{
    Arithmetic,
    described::{Described, Descriptor},
    fragment::{Fragment, Sparsity},
};
use crate::{
    flights::WARPGROUP_SIZE,
    instructions::{Action, matrix::require_whole_warp},
    operands::{Condition, Destination, Operands, Word},
    sanitizer::Unit,
    warp::Step,
};

const ROWS: usize = 16;
/// The registers of a fragment of `A`, and those of the two descriptors.
const RUN: u8 = 4;

/// The next source, if it is a run in `file`, and what is done to the matrices that it stands for.
fn leading_run(it: &mut Operands, file: RegisterFile) -> Option<(Word, Adjust)> {
    let register = it.take_next(|operand| match operand {
        Operand::Register(register) if register.file == file => Some(register),
        _ => None,
    })?;
    Some((it.run(register, RUN), register.adjust))
}

fn descriptor(step: &Step, low: Word) -> Descriptor {
    let [low, high] = [low, low.offset(1)].map(|word| u64::from(step.read_first(word.into())));
    Descriptor::new(high << 32 | low)
}

/// `HGMMA`, `QGMMA`, `IGMMA` and `BGMMA`
pub fn multiply_add(it: &mut Operands) -> Action {
    let shape = it.find_modifier(|modifier| modifier.warpgroup_shape());
    let in_registers = leading_run(it, RegisterFile::General);
    let (Some((columns, depth)), Some((descriptors, mut adjust))) =
        (shape, leading_run(it, RegisterFile::Uniform))
    else {
        return it.refuse("this form of product");
    };
    if let Some((_, own)) = in_registers {
        adjust.set(Adjust::NEGATE_A, own.contains(Adjust::NEGATE));
    }
    let is_negated = adjust.contains(Adjust::NEGATE_A) != adjust.contains(Adjust::NEGATE_B);
    let (arithmetic, columns, depth) = (Arithmetic::of(it), columns as usize, depth as usize);
    let left = Fragment::factor(arithmetic.factors[0], ROWS, depth >> u32::from(it.lists(SP)));
    let [described_a, described_b] =
        [(0, left.columns, Adjust::TRANSPOSE_A), (1, depth, Adjust::TRANSPOSE_B)].map(
            |(factor, depth, flag)| Described {
                element: arithmetic.factors[factor],
                depth,
                is_transposed: adjust.contains(flag),
            },
        );
    let sum = Fragment::sum(arithmetic.sum, ROWS, columns);
    let (addend, uses_addend) = (it.words(sum.words()), it.condition(Condition::TRUE));
    let (sparsity, result, commits) = (Sparsity::of(it), it.result(sum.words()), it.has(gsb0));
    let touches = it.touches;
    Box::new(move |step| {
        require_whole_warp(step)?;
        let mut reads = Vec::new();
        if result != Destination::Nowhere {
            let first_row = step.warp.index % WARPGROUP_SIZE * ROWS;
            let [of_a, of_b] = [0, 2].map(|word| descriptor(step, descriptors.offset(word)));
            let issue =
                step.issue_to(Unit::Warpgroup(step.warp.index / WARPGROUP_SIZE), step.lanes);
            let mut a = match in_registers {
                Some((first, _)) => left.gather(step, first),
                None => step.on_behalf_of(&issue, |step| {
                    described_a.gather(step, of_a, first_row..first_row + ROWS, &mut reads)
                })?,
            };
            if let Some(sparsity) = sparsity {
                a = sparsity.expand(step, left, &a);
            }
            a.iter_mut().filter(|_| is_negated).for_each(|value| *value = -*value);
            let b = step.on_behalf_of(&issue, |step| {
                described_b.gather(step, of_b, 0..columns, &mut reads)
            })?;
            let c =
                sum.gather(step, if step.test(uses_addend) == 0 { Word::Fixed(0) } else { addend });
            sum.scatter(step, result, &arithmetic.multiply_add(depth, [&a, &b, &c]));
        }
        step.start_product(touches, reads, commits);
        Ok(())
    })
}

/// `WARPGROUP`
pub fn synchronize(it: &mut Operands) -> Action {
    it.ignore(&[DEPBAR, LE, gsb0]);
    let pending = (!it.has(ARRIVE)).then(|| it.immediate());
    Box::new(move |step| {
        require_whole_warp(step)?;
        pending.map_or(Ok(()), |pending| step.wait_for_products(pending))
    })
}
