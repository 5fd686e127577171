//! What each name means, in nested scopes.
//!
//! `%r<N>` is one entry, however large `N` is.

use rustc_hash::FxHashMap;

use super::{Checked, refuse_name};
use crate::ptx::{BranchTableId, FunctionId, LabelId, PrototypeId, Type, VariableId, syntax::Name};

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Binding {
    Registers(Registers),
    /// For `name<N>`, the first of `N` consecutive variables.
    Variable(VariableId),
    Function(FunctionId),
    Label(LabelId),
    BranchTable(BranchTableId),
    Prototype(PrototypeId),
}

/// The registers of one declarator, which exist only once they are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Registers {
    /// Its number among the function's register declarators.
    pub serial: u32,
    pub ty: Type,
    /// 1, or the length of a vector.
    pub lanes: u8,
}

#[derive(Default)]
pub(super) struct Scopes<'source> {
    /// The declarations of all open scopes, in order.
    entries: Vec<Entry<'source>>,
    /// Where each scope but the module's starts among the entries.
    starts: Vec<usize>,
    /// The innermost entry for each plain name.
    names: FxHashMap<&'source str, usize>,
    /// The innermost entry for each prefix of numbered names.
    prefixes: FxHashMap<&'source str, usize>,
}

struct Entry<'source> {
    name: &'source str,
    /// The `N` of `name<N>`.
    count: Option<u32>,
    binding: Binding,
    /// The entry of an outer scope that this one hides.
    hides: Option<usize>,
}

impl<'source> Scopes<'source> {
    pub fn open(&mut self) {
        self.starts.push(self.entries.len());
    }

    pub fn close(&mut self) {
        let start = self.starts.pop().unwrap_or(self.entries.len());
        for entry in self.entries.drain(start..).rev() {
            let map = if entry.count.is_some() { &mut self.prefixes } else { &mut self.names };
            match entry.hides {
                Some(outer) => map.insert(entry.name, outer),
                None => map.remove(entry.name),
            };
        }
    }

    /// Frees the names of some of the module's declarations.
    pub fn forget(&mut self, is_forgotten: impl Fn(Binding) -> bool) {
        self.names.retain(|_, &mut entry| !is_forgotten(self.entries[entry].binding));
    }

    /// Declares `name`, or with a count, `name<count>`, in the innermost scope.
    pub fn declare(
        &mut self,
        name: Name<'source>,
        count: Option<u32>,
        binding: Binding,
    ) -> Checked {
        let earlier = match count {
            Some(_) => self.prefixes.get(name.text).copied(),
            None => self.find(name.text).map(|(entry, _)| entry),
        };
        if earlier.is_some_and(|entry| entry >= self.starts.last().copied().unwrap_or(0)) {
            let kind = if matches!(binding, Binding::Label(_)) { "label" } else { "variable" };
            return refuse_name(name, &format!("Duplicate definition of {kind} '{{}}'"));
        }
        if name.text.contains('.') {
            return refuse_name(name, "'{}' is not an identifier");
        }
        let map = if count.is_some() { &mut self.prefixes } else { &mut self.names };
        let hides = map.insert(name.text, self.entries.len());
        self.entries.push(Entry { name: name.text, count, binding, hides });
        Ok(())
    }

    /// What `name` stands for, and its number if it is one of `name<N>`.
    pub fn lookup(&self, name: &str) -> Option<(Binding, u32)> {
        let (entry, number) = self.find(name)?;
        Some(match self.entries[entry].binding {
            Binding::Variable(first) => {
                (Binding::Variable(VariableId::from_u32(first.as_u32() + number)), number)
            }
            binding => (binding, number),
        })
    }

    /// The latest declarations of the open scopes, with the `N` of each `name<N>`.
    pub fn recent(&self) -> impl Iterator<Item = (&str, Option<u32>)> + Clone {
        const COUNT: usize = 1000;
        self.entries.iter().rev().take(COUNT).map(|entry| (entry.name, entry.count))
    }

    pub fn binding(&self, name: &str) -> Option<Binding> {
        self.lookup(name).map(|(binding, _)| binding)
    }

    fn find(&self, name: &str) -> Option<(usize, u32)> {
        let plain = self.names.get(name).map(|&entry| (entry, 0));
        plain.max(self.find_numbered(name))
    }

    fn find_numbered(&self, name: &str) -> Option<(usize, u32)> {
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let (prefix, digits) = name.split_at(name.len() - digits);
        let number = digits.parse().ok()?;
        let mut entry = *self.prefixes.get(prefix)?;
        while self.entries[entry].count <= Some(number) {
            entry = self.entries[entry].hides?;
        }
        Some((entry, number))
    }
}
