//! Built-in routines: functions written in PTX, for the rare paths of long instructions.
//!
//! A file is parsed when one of its routines is first called, so each should be small. It is a
//! whole module without variables, whose functions take and return `.reg` parameters. Calls between
//! them are inlined. A routine touches no memory, and gives the same results for the same
//! arguments.

use std::hash::Hash;

use once_cell::race::OnceBox;

use warpsmith_isa::Target;

use super::{
    Lowering, ModuleLayout,
    operands::{Words, held_in},
    passing::Shape,
    units::Origin,
};
use crate::{
    Architecture,
    ir::{Build, CallTarget, Convention, Operand, Results, Traits, Type},
    lower::Settings,
    ptx,
};

/// A file of routines. Declare it as `static NAME: Library = Library::new(include_str!(..))`.
pub struct Library {
    source: &'static str,
    /// It has no lock, which a `fork` could leave held for good.
    parsed: OnceBox<(ptx::Module<'static>, ModuleLayout)>,
}

impl Library {
    pub const fn new(source: &'static str) -> Self {
        Self { source, parsed: OnceBox::new() }
    }

    pub fn parsed(&self, target: &Target) -> &(ptx::Module<'static>, ModuleLayout) {
        self.parsed.get_or_init(|| {
            let module = ptx::check(self.source, Architecture::SM_90).expect("routines are valid");
            let layout = ModuleLayout::new(&module, target, Settings::default())
                .expect("routines have no variables");
            Box::new((module, layout))
        })
    }
}

impl PartialEq for Library {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Library {}

impl Hash for Library {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl Lowering<'_> {
    /// Calls the function `name` of a library, out of line. The arguments and results are words,
    /// wide values and predicates, as its parameters are.
    pub fn call_routine(
        &mut self,
        library: &'static Library,
        name: &str,
        arguments: &[Operand],
    ) -> Results {
        let functions = &library.parsed(self.surroundings.target).0.functions;
        let (id, routine) =
            functions.iter().find(|one| one.1.name == name).expect("the library has the routine");
        let origin = Origin { library: Some(library), id };
        let unit = self.units.request(origin, Convention::Private, self.span);
        let types = routine.returns.iter().map(|&result| match result {
            ptx::Parameter::Register(_, ty) => held_in(ty),
            ptx::Parameter::Variable(_) => unreachable!("routines return registers"),
        });
        let shape = |ty| Shape::scalar(1 + usize::from(ty == Type::Wide));
        let sent: Vec<Shape> = arguments.iter().map(|argument| shape(argument.ty)).collect();
        let returned: Vec<Shape> = types.clone().map(shape).collect();
        let arguments: Vec<Words> = arguments.iter().map(|&one| self.words_of(one)).collect();
        let callee = (CallTarget::Unit(unit), None);
        let results = self.call_out(callee, Traits::ROUTINE, &arguments, [&sent, &returned]);
        let whole = |(ty, words): (Type, Words)| match ty {
            Type::Wide => self.pack(words[0], words[1]),
            Type::Predicate => self.is_nonzero(words[0]),
            _ => words[0],
        };
        types.zip(results).map(whole).collect()
    }
}
