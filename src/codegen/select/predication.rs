//! The `guards` pass: predication. It turns a selection between a new and an old value into a guard
//! on the instruction that computes the new one.
//!
//! It needs selected code, and takes a `SEL` that is the only use of a value from its own block. It
//! leaves that value's instruction guarded, with its result tied to the old value, and no `SEL`.

use cranelift_entity::SecondaryMap;
use warpsmith_isa::Opcode;

use crate::ir::{Block, Function, Inst, Op, Operand, Substitution, Type, Value};

pub fn predicate_selections(function: &mut Function) {
    if !function.layout().any(|(_, inst)| function[inst].opcode() == Some(Opcode::SEL)) {
        return;
    }
    let mut fuser = Fuser {
        use_counts: function.use_counts(),
        uses_seen: function.value_map(0),
        places: function.value_map(None),
        substitution: Substitution::default(),
        function,
    };
    for block in fuser.function.order.clone() {
        fuser.fuse_in(block);
    }
    fuser.substitution.apply(fuser.function);
}

struct Fuser<'f> {
    function: &'f mut Function,
    use_counts: SecondaryMap<Value, u32>,
    /// The uses that are in a value's own block, up to the current instruction.
    uses_seen: SecondaryMap<Value, u32>,
    /// The block and the index in it of each definition so far.
    places: SecondaryMap<Value, Option<(Block, usize)>>,
    substitution: Substitution,
}

impl Fuser<'_> {
    fn fuse_in(&mut self, block: Block) {
        let mut insts: Vec<Option<Inst>> =
            self.function[block].insts.iter().copied().map(Some).collect();
        for (index, inst) in self.function[block].insts.clone().into_iter().enumerate() {
            self.substitution.apply_to(&mut self.function[inst].operands);
            let instruction = &self.function[inst];
            if instruction.op != Op::Phi {
                let is_local =
                    |&value: &Value| self.places[value].is_some_and(|place| place.0 == block);
                instruction.uses().filter(is_local).for_each(|value| self.uses_seen[value] += 1);
            }
            for &result in &instruction.results {
                self.places[result] = Some((block, index));
            }
            let (Some(Opcode::SEL), &[left, right, predicate]) =
                (instruction.opcode(), &instruction.operands[..])
            else {
                continue;
            };
            let selected = instruction.results[0];
            for (new, old, guard) in [(left, right, predicate), (right, left, predicate.inverted())]
            {
                let Some((value, source)) =
                    self.index_in(block, new).filter(|&(value, _)| self.use_counts[value] == 1)
                else {
                    continue;
                };
                let Some(definition) = insts[source] else { continue };
                if self.function[definition].guard() == Some(guard) {
                    if self.index_in(block, old).is_some_and(|(_, defined)| defined >= source)
                        || !self.tie(definition, value, old)
                    {
                        continue;
                    }
                    insts[index] = None;
                } else if self.can_take_guard(definition) && self.dies_here(old) {
                    self.tie(definition, value, old);
                    self.function[definition].set_guard(guard);
                    (insts[source], insts[index]) = (None, Some(definition));
                    self.places[value] = Some((block, index));
                } else {
                    continue;
                }
                (self.use_counts[value], self.uses_seen[value]) = (self.use_counts[selected], 0);
                self.substitution.insert(selected, new);
                break;
            }
        }
        self.function[block].insts = insts.into_iter().flatten().collect();
    }

    /// The operand's value and where it is defined, if that is in `block`.
    fn index_in(&self, block: Block, operand: Operand) -> Option<(Value, usize)> {
        let value = operand.value()?;
        self.places[value].filter(|place| place.0 == block).map(|place| (value, place.1))
    }

    fn can_take_guard(&self, inst: Inst) -> bool {
        let instruction = &self.function[inst];
        let is_vector_word = |value: Value| {
            self.function[value].ty == Type::Word && !self.function[value].is_uniform
        };
        instruction.machine().is_some()
            && instruction.guard().is_none()
            && instruction.facts().is_pure()
            && matches!(instruction.results[..], [only] if is_vector_word(only))
    }

    /// Whether the register of `old` is free to be overwritten. If not, a guard saves nothing.
    fn dies_here(&self, old: Operand) -> bool {
        old.value().is_some_and(|value| {
            !self.function[value].is_uniform && self.uses_seen[value] == self.use_counts[value]
        })
    }

    fn tie(&mut self, inst: Inst, result: Value, old: Operand) -> bool {
        let instruction = &self.function[inst];
        let undefined: Vec<Operand> = instruction
            .results
            .iter()
            .map(|&one| Operand::undefined(self.function[one].ty))
            .collect();
        let index = instruction
            .results
            .iter()
            .position(|&one| one == result)
            .expect("it defines the result");
        let is_free = instruction.tied().get(index).is_none_or(|tied| tied.is_undefined());
        if is_free {
            self.function[inst].tie(index, old, undefined.into_iter());
        }
        is_free
    }
}
