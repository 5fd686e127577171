//! Which modifiers, types, operands, versions and targets each opcode takes.
//!
//! The table is written in the `.sig` files beside this one, and the build script turns it into
//! constants. [`Mnemonic::forms`] looks a mnemonic up, and [`Signature::mnemonics`] lists them.

mod example;
mod mnemonic;
mod operands;
mod requirement;

pub use example::EXAMPLE_DECLARATIONS;
pub use mnemonic::{Mnemonic, MnemonicError};
use warpsmith_isa::{Architecture, Suffix};

use super::{Modifier, Opcode, Shape, Type, Version};
use operands::{Count, Pattern, TypeRule};
pub use operands::{Expected, Freedoms, Kind, Values};
pub use requirement::{Requirement, Targets, Unmet};

include!(concat!(env!("OUT_DIR"), "/signatures.rs"));

/// One line of the table: a family of mnemonics with the same operands.
#[derive(Debug)]
pub struct Signature {
    modifiers: &'static [Group],
    /// The choices for each type, in written order.
    types: &'static [WordSet],
    shapes: &'static [Shape],
    operands: &'static [Pattern],
    needs: Requirement,
}

/// Modifiers that exclude each other.
#[derive(Debug)]
struct Group {
    words: WordSet,
    optional: bool,
}

/// A condition on the mnemonics that have a word from each of some sets, and none from others.
struct Rule {
    /// The opcodes that it applies to, or none if it applies to all.
    opcodes: &'static [Opcode],
    present: &'static [WordSet],
    absent: &'static [WordSet],
    /// `None` if those mnemonics do not exist.
    needs: Option<Requirement>,
}

/// A bit for each type and for each modifier.
#[derive(Debug)]
struct WordSet {
    types: u64,
    modifiers: [u64; Modifier::ALL.len().div_ceil(64)],
}

/// One way to give a mnemonic its operands.
#[derive(Clone, Debug)]
pub struct Form {
    pub operands: Vec<Expected>,
    /// All of these must be met.
    pub requirements: Vec<Requirement>,
}

impl WordSet {
    fn has_type(&self, ty: Type) -> bool {
        self.types >> ty as u32 & 1 == 1
    }

    fn has_modifier(&self, modifier: Modifier) -> bool {
        self.modifiers[modifier as usize / 64] >> (modifier as usize % 64) & 1 == 1
    }

    fn occurs_in(&self, mnemonic: &Mnemonic) -> bool {
        mnemonic.types.iter().any(|&ty| self.has_type(ty))
            || mnemonic.modifiers.iter().any(|&modifier| self.has_modifier(modifier))
    }
}

impl Opcode {
    /// The lines of the table for this opcode.
    pub fn signatures(self) -> &'static [Signature] {
        SIGNATURES[self as usize]
    }
}

impl Signature {
    /// Every mnemonic of `opcode` that this signature accepts.
    pub fn mnemonics(&self, opcode: Opcode) -> Vec<Mnemonic> {
        fn extend<T: Copy>(all: &mut Vec<Mnemonic>, choices: &[T], add: impl Fn(&mut Mnemonic, T)) {
            let with = |mnemonic: &Mnemonic, choice| {
                let mut longer = mnemonic.clone();
                add(&mut longer, choice);
                longer
            };
            let products = all.iter().flat_map(|one| choices.iter().map(|&it| with(one, it)));
            *all = products.collect();
        }

        let mut all = vec![Mnemonic::bare(opcode)];
        for group in self.modifiers {
            let present = Modifier::ALL.iter().copied().filter(|&it| group.words.has_modifier(it));
            let choices: Vec<_> =
                group.optional.then_some(None).into_iter().chain(present.map(Some)).collect();
            extend(&mut all, &choices, |mnemonic, choice| mnemonic.modifiers.extend(choice));
        }
        for set in self.types {
            let choices: Vec<_> =
                Type::ALL.iter().copied().filter(|&it| set.has_type(it)).collect();
            extend(&mut all, &choices, |mnemonic, choice| mnemonic.types.push(choice));
        }
        if !self.shapes.is_empty() {
            extend(&mut all, self.shapes, |mnemonic, choice| mnemonic.shape = Some(choice));
        }
        all.retain(|mnemonic| mnemonic.rules().all(|rule| rule.needs.is_some()));
        all
    }

    fn accepts(&self, mnemonic: &Mnemonic) -> bool {
        self.accepts_types(mnemonic) && self.unfilled_groups(mnemonic) == Some(0)
    }

    fn accepts_types(&self, mnemonic: &Mnemonic) -> bool {
        self.types.len() == mnemonic.types.len()
            && self.types.iter().zip(&mnemonic.types).all(|(set, &ty)| set.has_type(ty))
            && mnemonic.shape.map_or(self.shapes.is_empty(), |shape| self.shapes.contains(&shape))
    }

    /// Gives each modifier a group of its own, and returns a bit for each required one left over.
    fn unfilled_groups(&self, mnemonic: &Mnemonic) -> Option<u32> {
        let (mut filled, mut first) = (0u32, 0);
        for &modifier in &mnemonic.modifiers {
            // Modifiers come in any order, but a copy's destination precedes its source.
            let is_space = modifier.space().is_some();
            let index =
                (if is_space { first } else { 0 }..self.modifiers.len()).find(|&index| {
                    filled >> index & 1 == 0 && self.modifiers[index].words.has_modifier(modifier)
                })?;
            filled |= 1 << index;
            if is_space {
                first = index + 1;
            }
        }
        // Likewise the layout of a product's left factor precedes that of its right one.
        let layouts =
            || mnemonic.modifiers.iter().filter(|it| matches!(it, Modifier::Row | Modifier::Col));
        let groups = self.modifiers.iter().map(|group| &group.words);
        let groups =
            groups.filter(|it| it.has_modifier(Modifier::Row) || it.has_modifier(Modifier::Col));
        if !layouts().zip(groups).all(|(&layout, words)| words.has_modifier(layout)) {
            return None;
        }
        let required = self.modifiers.iter().enumerate().filter(|(_, group)| !group.optional);
        Some(required.fold(0, |set, (index, _)| set | 1 << index) & !filled)
    }

    /// The operand lists of `mnemonic`, with and without each optional operand.
    fn operand_lists(&self, mnemonic: &Mnemonic) -> Vec<Vec<Expected>> {
        let mut lists = vec![Vec::with_capacity(self.operands.len())];
        for pattern in self.operands {
            if pattern.condition.is_none_or(|words| words.occurs_in(mnemonic)) {
                let expected = pattern.resolve(mnemonic);
                let first_with = if pattern.optional { lists.len() } else { 0 };
                lists.extend_from_within(..first_with);
                lists[first_with..].iter_mut().for_each(|list| list.push(expected));
            }
        }
        lists
    }
}

impl Mnemonic {
    /// The ways in which this mnemonic can be used, or why there is none.
    pub fn forms(&self) -> Result<Vec<Form>, MnemonicError> {
        let shared: Option<Vec<_>> = self.rules().map(|rule| rule.needs).collect();
        let shared = shared.ok_or_else(|| MnemonicError::Combination(self.to_string()))?;
        let mut forms = Vec::new();
        for signature in self.opcode.signatures().iter().filter(|it| it.accepts(self)) {
            forms.extend(signature.operand_lists(self).into_iter().map(|operands| Form {
                operands,
                requirements: [&shared[..], &[signature.needs]].concat(),
            }));
        }
        if forms.is_empty() { Err(self.diagnose()) } else { Ok(forms) }
    }

    fn rules(&self) -> impl Iterator<Item = &'static Rule> {
        RULES.iter().filter(|rule| {
            (rule.opcodes.is_empty() || rule.opcodes.contains(&self.opcode))
                && rule.present.iter().all(|words| words.occurs_in(self))
                && !rule.absent.iter().any(|words| words.occurs_in(self))
        })
    }

    /// Finds the most telling reason why no signature accepts this mnemonic.
    fn diagnose(&self) -> MnemonicError {
        let signatures = self.opcode.signatures().iter();
        let typed: Vec<_> = signatures.filter(|it| it.accepts_types(self)).collect();
        if typed.is_empty() {
            return MnemonicError::Types(self.to_string());
        }
        let groups = typed.iter().flat_map(|signature| signature.modifiers);
        let is_foreign = |&&word: &&Modifier| !groups.clone().any(|it| it.words.has_modifier(word));
        if let Some(&modifier) = self.modifiers.iter().find(is_foreign) {
            return MnemonicError::Illegal(modifier, self.to_string());
        }
        let unfilled = typed.iter().filter_map(|it| Some((it, it.unfilled_groups(self)?)));
        let missing = unfilled.min_by_key(|(_, groups)| groups.count_ones());
        let Some((signature, groups)) = missing else {
            return MnemonicError::Combination(self.to_string());
        };
        let words = &signature.modifiers[groups.trailing_zeros() as usize].words;
        let choices = Modifier::ALL.iter().filter(|&&modifier| words.has_modifier(modifier));
        let choices: Vec<_> = choices.map(|modifier| format!("'.{modifier}'")).collect();
        MnemonicError::Missing(self.to_string(), choices.join(" or "))
    }
}
