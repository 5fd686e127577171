//! The forms of the signature table, sampled where their modifiers multiply out too far.

use std::{collections::HashSet, sync::OnceLock};

use fastrand::Rng;
use warpsmith::{
    Architecture,
    ptx::{
        Opcode, Version,
        signatures::{Form, Mnemonic},
    },
};

/// The newest version that the ptxas on `PATH` reads.
pub static CHOSEN_VERSION: OnceLock<Version> = OnceLock::new();

fn version() -> Version {
    CHOSEN_VERSION.get().copied().unwrap_or(Version { major: 9, minor: 0 })
}

/// What the command line has chosen in place of `sm_90a`.
pub static CHOSEN_TARGET: OnceLock<Architecture> = OnceLock::new();

pub fn target() -> Architecture {
    CHOSEN_TARGET.get().copied().unwrap_or(Architecture::SM_90A)
}

/// What every module starts with.
pub fn header() -> String {
    format!(".version {}\n.target {}\n.address_size 64\n", version(), target())
}

/// A mnemonic with one of its lists of operands.
pub struct Entry {
    pub mnemonic: Mnemonic,
    pub form: Form,
}

impl Entry {
    pub fn is_on_target(&self) -> bool {
        self.form.requirements.iter().all(|needs| needs.check(version(), target()).is_ok())
    }
}

#[derive(Default)]
pub struct Entries {
    pub sample: Vec<Entry>,
    /// Whether any line of the table had more mnemonics than were taken.
    pub is_partial: bool,
}

/// The wanted forms of `opcode`, from at most `limit` mnemonics of each line of the table.
pub fn entries(
    opcode: Opcode,
    limit: usize,
    random: &mut Rng,
    is_wanted: impl Fn(&Entry) -> bool,
) -> Entries {
    let (mut entries, mut seen) = (Entries::default(), HashSet::new());
    for signature in opcode.signatures() {
        let mut mnemonics = signature.mnemonics(opcode);
        random.shuffle(&mut mnemonics);
        let unseen = mnemonics.into_iter().filter(|mnemonic| seen.insert(mnemonic.clone()));
        let wanted = unseen.map(|mnemonic| {
            let forms = mnemonic.forms().unwrap_or_default().into_iter();
            let all = forms.map(|form| Entry { mnemonic: mnemonic.clone(), form });
            all.filter(&is_wanted).collect::<Vec<_>>()
        });
        let mut wanted = wanted.filter(|forms| !forms.is_empty());
        entries.sample.extend(wanted.by_ref().take(limit).flatten());
        entries.is_partial |= wanted.next().is_some();
    }
    entries
}
