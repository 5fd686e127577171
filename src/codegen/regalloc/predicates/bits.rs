//! Keeps spilled predicates as the bits of words.
//!
//! Those that one block stores share words, and each takes one instruction to store and one to
//! reload. A slot that a phi joins with others has a word to itself.

use cranelift_entity::{EntitySet, SecondaryMap};
use warpsmith_isa::Opcode;

use crate::ir::{Build, Builder, Function, Inst, Op, Operand, Type, Value, lut};

/// Replaces every spill and reload, which must all be of predicates.
pub fn lower_slots(function: &mut Function) {
    let mut joined = EntitySet::new();
    for phi in function.layout().map(|(_, inst)| &function[inst]).filter(|it| it.op == Op::Phi) {
        joined
            .extend(phi.uses().chain([phi.results[0]]).filter(|&it| function[it].ty == Type::Slot));
    }
    let mut packer = Packer { words: Vec::new(), bits: SecondaryMap::new(), next: None };
    function.rewrite(|builder, inst| match builder.function[inst].op {
        Op::Spill if joined.contains(builder.function[inst].results[0]) => {
            let word = lowest_bit(builder, builder.function[inst].operands[0]);
            builder.replace(inst, &[word]);
        }
        Op::Spill => packer.store(builder, inst),
        Op::Reload => {
            let slot = builder.function[inst].operands[0];
            let bit = slot.value().and_then(|slot| packer.bits[slot]);
            let (word, mask) = bit
                .map_or((Operand { ty: Type::Word, ..slot }, 1), |(word, mask)| {
                    (packer.words[word], mask)
                });
            let sources =
                [word, Operand::literal(mask), Operand::ZERO, Operand::literal(lut::A & lut::B)];
            let test = builder.test(Opcode::LOP3, &[], &sources);
            builder.replace(inst, &[test]);
        }
        op => {
            packer.next = packer.next.filter(|_| !op.is_terminator());
            builder.keep(inst);
        }
    });
    joined.iter().for_each(|slot| function[slot].ty = Type::Word);
    for operand in
        function.insts.values_mut().flat_map(|it| &mut it.operands).filter(|it| it.ty == Type::Slot)
    {
        operand.ty = Type::Word;
    }
}

struct Packer {
    /// The latest value of each word.
    words: Vec<Operand>,
    /// Each slot's word, and its mask there.
    bits: SecondaryMap<Value, Option<(usize, u32)>>,
    /// The next mask of the last word, while that has room and belongs to the current block.
    next: Option<u32>,
}

impl Packer {
    fn store(&mut self, builder: &mut Builder, spill: Inst) {
        let (predicate, slot) =
            (builder.function[spill].operands[0], builder.function[spill].results[0]);
        let word = match self.next.and_then(|mask| Some((mask, self.words.pop()?))) {
            Some((mask, old)) => {
                let sources =
                    [old, Operand::literal(mask), Operand::ZERO, Operand::literal(lut::A | lut::B)];
                let new = builder.word(Opcode::LOP3, &[], &sources);
                let setter =
                    builder.function[new.value().expect("it is a result")].definition.unwrap();
                builder.function[setter].tie(0, old, [old].into_iter());
                builder.function[setter].set_guard(predicate);
                new
            }
            None => lowest_bit(builder, predicate),
        };
        let mask = self.next.unwrap_or(1);
        self.bits[slot] = Some((self.words.len(), mask));
        self.words.push(word);
        self.next = mask.checked_mul(2);
    }
}

fn lowest_bit(builder: &mut Builder, predicate: Operand) -> Operand {
    builder.word(Opcode::SEL, &[], &[Operand::ZERO, Operand::literal(1), predicate.inverted()])
}
