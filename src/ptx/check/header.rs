//! `.version`, `.target` and `.address_size`, and which architectures a module assembles for.

use warpsmith_isa::{Architecture, Suffix};

use super::{Checker, refuse, scope::Binding};
use crate::{
    Diagnostic, Severity, Span,
    ptx::{
        Linkage, Version,
        limits::excerpt,
        parser::unexpected,
        syntax::{Fatal, Item, Name, fatal},
    },
};

/// The last minor version of each major version of PTX, from 1.
const LAST_MINORS: [u8; 9] = [5, 3, 2, 3, 1, 5, 8, 8, 5];

impl Version {
    /// The newest version that the front end reads.
    pub const NEWEST: Self = Self { major: 9, minor: 5 };

    /// Every version of PTX, oldest first.
    pub fn all() -> impl Iterator<Item = Self> {
        let majors = (1..).zip(LAST_MINORS);
        majors.flat_map(|(major, last)| (0..=last).map(move |minor| Self { major, minor }))
    }
}

/// Which part of the header comes next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Version,
    Target,
    Declarations,
}

impl<'source> Checker<'source> {
    /// Requires that `item` is not out of its place in the header.
    pub(super) fn advance(&mut self, item: &Item<'source>) -> Result<(), Fatal> {
        if self.later_starts.pop_if(|start| *start <= item.span().start as usize).is_some() {
            self.require_target(item.span())?;
            self.begin_next_module();
        }
        match (self.stage, item) {
            (Stage::Version, _) => self.stage = Stage::Target,
            (_, &Item::Version(span)) => return Err(unexpected(Name { text: ".version", span })),
            (_, Item::Target(_)) => self.stage = Stage::Declarations,
            _ => self.require_target(item.span())?,
        }
        Ok(())
    }

    /// Kernels keep their names to themselves in any case, since a program finds them by name.
    fn begin_next_module(&mut self) {
        let module = &self.module;
        self.scopes.forget(|binding| match binding {
            Binding::Variable(id) => module.variables[id].linkage == Linkage::Internal,
            Binding::Function(id) => {
                module.functions[id].linkage == Linkage::Internal && !module.functions[id].is_kernel
            }
            _ => true,
        });
        self.stage = Stage::Version;
    }

    pub(super) fn require_target(&self, span: Span) -> Result<(), Fatal> {
        match self.stage {
            Stage::Declarations => Ok(()),
            _ => Err(fatal(span, "Missing .target directive at start of file")),
        }
    }

    pub(super) fn version(&mut self, span: Span) -> Result<(), Fatal> {
        let text = self.text(span);
        let version = Version::parse(text);
        // XLA reads the newest version from between this message's only two apostrophes.
        self.module.version =
            version.filter(|&it| Version::all().any(|one| one == it)).ok_or_else(|| {
                let (text, newest) = (excerpt(text), Version::NEWEST);
                fatal(span, format!("Unsupported .version {text}; current version is '{newest}'"))
            })?;
        Ok(())
    }

    pub(super) fn target(&mut self, words: &[Name]) -> Result<(), Fatal> {
        let mut target = None;
        for word in words {
            match word.text {
                "debug" => self.module.is_debug = true,
                "texmode_independent" => self.module.has_independent_samplers = true,
                "texmode_unified" => self.module.has_independent_samplers = false,
                _ if target.is_some() => return Err(unsupported_target(word)),
                _ => target = Some(self.named_target(word)?),
            }
        }
        let missing = || fatal(words[0].span, "Target architecture not defined at start of file");
        self.module.target = target.ok_or_else(missing)?;
        self.mnemonics.clear();
        match incompatibility(self.module.target, self.architecture) {
            Some(message) => Err(Box::new(Diagnostic::new(Severity::Fatal, None, message))),
            None => Ok(()),
        }
    }

    fn named_target(&mut self, word: &Name) -> Result<Architecture, Fatal> {
        let target = word.text.replacen("compute_", "sm_", 1).parse().ok();
        let known = target.and_then(|target| Some((target, first_version(target)?)));
        let (mut target, first) = known.ok_or_else(|| unsupported_target(word))?;
        let version = self.module.version;
        if version < first {
            let message = format!("PTX .version {version} does not support .target {target}");
            self.report::<()>(refuse(word.span, message));
        }
        // PTX 9.0 renamed this architecture.
        if target.number == 101 {
            target.number = 110;
        }
        Ok(target)
    }
}

fn unsupported_target(word: &Name) -> Fatal {
    fatal(word.span, format!("Unsupported .target '{}'", excerpt(word.text)))
}

pub(super) fn address_size(bits: u64, span: Span) -> Result<(), Fatal> {
    match bits {
        64 => Ok(()),
        32 => Err(fatal(span, "32-bit addressing (.address_size 32) is not supported")),
        _ => Err(fatal(span, format!("Illegal value {bits} for .address_size, expected 64"))),
    }
}

/// The version of PTX that introduced `target`, if any did.
pub fn first_version(target: Architecture) -> Option<Version> {
    let (major, minor) = match (target.number, target.suffix) {
        (100 | 101 | 103 | 120 | 121, Suffix::Family) => (8, 8),
        (100 | 101, _) => (8, 6),
        (120, _) => (8, 7),
        (103 | 121, _) => (8, 8),
        (110, _) => (9, 0),
        (107, _) => (9, 4),
        (90, Suffix::Specific) => (8, 0),
        (_, Suffix::Specific | Suffix::Family) => return None,
        (10 | 11, _) => (1, 0),
        (12 | 13, _) => (1, 2),
        (20 | 21, _) => (2, 0),
        (30, _) => (3, 0),
        (35, _) => (3, 1),
        (32 | 50, _) => (4, 0),
        (37 | 52, _) => (4, 1),
        (53, _) => (4, 2),
        (60..=62, _) => (5, 0),
        (70, _) => (6, 0),
        (72, _) => (6, 1),
        (75, _) => (6, 3),
        (80, _) => (7, 0),
        (86, _) => (7, 1),
        (87, _) => (7, 4),
        (88, _) => (9, 0),
        (89 | 90, _) => (7, 8),
        _ => return None,
    };
    Some(Version { major, minor })
}

/// Why a module for `target` cannot be assembled for `architecture`, in the words of ptxas.
fn incompatibility(target: Architecture, architecture: Architecture) -> Option<String> {
    let program = format!("Program with .target '{target}' cannot be compiled to");
    match target.suffix {
        _ if target.number > architecture.number => {
            Some("SM version specified by .target is higher than default SM version assumed".into())
        }
        Suffix::Specific if target.number < architecture.number => {
            Some(format!("{program} future architecture"))
        }
        Suffix::Specific if target != architecture => Some(format!(
            "PTX with .target '{target}' cannot be compiled for architecture '{architecture}'"
        )),
        Suffix::Family if target.number / 10 != architecture.number / 10 => {
            Some(format!("{program} different SM-family architecture"))
        }
        _ => None,
    }
}
