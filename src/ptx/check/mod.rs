//! The checker: syntax trees to a [`Module`], or to everything that is wrong with them.

mod address;
mod body;
mod call;
mod debug;
mod directives;
mod function;
mod header;
mod initializer;
mod instruction;
mod operand;
mod scope;
mod variable;

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashSet;

pub use self::header::first_version;
use self::{header::Stage, instruction::Mnemonics, scope::Scopes};
use super::{
    FunctionId, Module, Pragma, Prototype, Version,
    limits::{MAX_CONSTANT_BYTES, MAX_DIAGNOSTICS, excerpt},
    signatures::Requirement,
    syntax::{Fatal, Item, Name, Operand},
};
use crate::{Architecture, Diagnostic, Diagnostics, Severity, Span};

/// The result of checking one thing. After an error, the checker goes on with the next.
type Checked<T = ()> = Result<T, Diagnostic>;

fn refuse<T>(span: Span, message: impl Into<String>) -> Checked<T> {
    Err(Diagnostic::error(span, message))
}

/// An error about a name, whose message has `{}` in that name's place.
fn refuse_name<T>(name: Name, message: &str) -> Checked<T> {
    refuse(name.span, message.replace("{}", &excerpt(name.text)))
}

/// A module under construction.
pub struct Checker<'source> {
    source: &'source str,
    architecture: Architecture,
    module: Module<'source>,
    /// Where in the source the modules begin that are still to come, the next one last.
    later_starts: Vec<usize>,
    stage: Stage,
    has_intermediate_source: bool,
    scopes: Scopes<'source>,
    mnemonics: Mnemonics<'source>,
    /// What a call to each function must pass.
    prototypes: PrimaryMap<FunctionId, Prototype>,
    file_indices: FxHashSet<u32>,
    /// Whether a `nounroll` stands outside the functions, where it holds for all of them.
    keeps_rolled: bool,
    constant_bytes: u64,
    initialized_bytes: u64,
    errors: Vec<Diagnostic>,
    /// Those of the function that is being parsed, in one list to spare an allocation each.
    pub(super) operands: Vec<Operand<'source>>,
}

impl<'source> Checker<'source> {
    pub fn new(source: &'source str, later_starts: &[usize], architecture: Architecture) -> Self {
        let module = Module {
            version: Version::default(),
            target: architecture,
            is_debug: false,
            has_independent_samplers: false,
            variables: PrimaryMap::new(),
            functions: PrimaryMap::new(),
            files: Vec::new(),
            sections: Vec::new(),
            own_convention: None,
            warnings: Vec::new(),
        };
        Self {
            source,
            architecture,
            module,
            later_starts: later_starts.iter().rev().copied().collect(),
            stage: Stage::Version,
            has_intermediate_source: false,
            scopes: Scopes::default(),
            mnemonics: Mnemonics::default(),
            prototypes: PrimaryMap::new(),
            file_indices: FxHashSet::default(),
            keeps_rolled: false,
            constant_bytes: 0,
            initialized_bytes: 0,
            errors: Vec::new(),
            operands: Vec::new(),
        }
    }

    pub fn text(&self, span: Span) -> &'source str {
        &self.source[span.start as usize..span.end as usize]
    }

    /// Adds the next top-level item.
    pub fn item(&mut self, item: Item<'source>) -> Result<(), Fatal> {
        self.advance(&item)?;
        let outcome = match item {
            Item::Version(span) => return self.version(span),
            Item::Target(words) => return self.target(&words),
            Item::AddressSize(bits, span) => return header::address_size(bits, span),
            Item::File { index, path, timestamp, size } => self.file(index, path, timestamp, size),
            Item::Section(name, lines) => self.section(name, lines),
            Item::Pragma(strings) => {
                self.keeps_rolled |= self.forbids_unrolling(&strings);
                Ok(())
            }
            Item::IntermediateSource(name) => self.ignore_intermediate_source(name),
            Item::Alias(alias, original) => self.alias(alias, original),
            Item::Variables(declaration) => self.variables(&declaration, None),
            Item::Function(function) => self.function(function),
        };
        self.report(outcome);
        if self.has_given_up() {
            let message = format!("Stopped after {MAX_DIAGNOSTICS} errors");
            return Err(Box::new(Diagnostic::new(Severity::Fatal, None, message)));
        }
        Ok(())
    }

    /// Ends the module, either at the end of its text or at a `fatal` error.
    pub fn finish(mut self, fatal: Option<Fatal>) -> Result<Module<'source>, Diagnostics> {
        let fatal = fatal.or_else(|| self.require_target(self.end()).err());
        if self.constant_bytes > MAX_CONSTANT_BYTES {
            let message = format!(
                "File uses too much global constant data \
                 ({:#x} bytes, {MAX_CONSTANT_BYTES:#x} max)",
                self.constant_bytes
            );
            self.errors.push(Diagnostic::new(Severity::Error, None, message));
        }
        if fatal.is_none() && self.errors.is_empty() {
            self.resolve_aliases();
            for function in self.module.functions.values_mut() {
                function.directives.keeps_rolled |= self.keeps_rolled;
            }
            return Ok(self.module);
        }
        let mut all = self.errors;
        all.append(&mut self.module.warnings);
        all.sort_by_key(|one| one.span.map_or(u32::MAX, |span| span.start));
        all.extend(fatal.map(|fatal| *fatal));
        Err(Diagnostics(all))
    }

    fn end(&self) -> Span {
        Span { start: self.source.len() as u32, end: self.source.len() as u32 }
    }

    fn has_given_up(&self) -> bool {
        self.errors.len() >= MAX_DIAGNOSTICS
    }

    fn report<T>(&mut self, outcome: Checked<T>) -> Option<T> {
        outcome.map_err(|error| self.errors.extend((!self.has_given_up()).then_some(error))).ok()
    }

    fn warn(&mut self, span: Span, message: String) {
        if self.module.warnings.len() < MAX_DIAGNOSTICS {
            self.module.warnings.push(Diagnostic::new(Severity::Warning, Some(span), message));
        }
    }

    /// Requires that the module's header allows the feature called `name`.
    fn require(&self, requirement: Requirement, name: Name) -> Checked {
        let outcome = requirement.check(self.module.version, self.module.target);
        outcome.or_else(|unmet| refuse_name(name, &format!("Feature '{{}}' {unmet}")))
    }

    /// Only tools read the lines of an intermediate language. One note stands for all.
    fn ignore_intermediate_source(&mut self, directive: Name) -> Checked {
        if !std::mem::replace(&mut self.has_intermediate_source, true) {
            let message = "The intermediate source is ignored: only '.loc' gives lines to tools";
            let note = Diagnostic::new(Severity::Info, Some(directive.span), message);
            self.module.warnings.push(note);
        }
        self.require(Requirement::since(9, 4, 0), directive)
    }

    /// What a string of a `.pragma` means, or else a warning.
    fn pragma(&mut self, string: Name) -> Option<Pragma> {
        let pragma = parse_pragma(string.text);
        if pragma.is_none() {
            self.warn(string.span, format!("Invalid pragma '{}'", excerpt(string.text)));
        }
        pragma
    }

    /// Whether a `.pragma` outside any body says `nounroll`, which is all that it may say.
    fn forbids_unrolling(&mut self, strings: &[Name]) -> bool {
        let mut forbids = false;
        for &string in strings {
            match self.pragma(string) {
                Some(Pragma::NoUnroll) => forbids = true,
                Some(_) => {
                    self.report::<()>(refuse_name(
                        string,
                        "Pragma '{}' is allowed only within function scope",
                    ));
                }
                None => {}
            }
        }
        forbids
    }
}

fn parse_pragma(text: &str) -> Option<Pragma> {
    let number = |digits: &str| match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => digits.parse().ok(),
    };
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        ["nounroll"] => Some(Pragma::NoUnroll),
        ["enable_smem_spilling"] => Some(Pragma::EnableSharedSpilling),
        ["mma_throughput"] => Some(Pragma::MmaThroughput),
        ["used_bytes_mask", mask] => number(mask)?.try_into().ok().map(Pragma::UsedBytesMask),
        ["frequency", count] => number(count).map(Pragma::Frequency),
        _ => None,
    }
}
