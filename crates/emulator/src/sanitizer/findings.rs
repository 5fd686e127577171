//! The mistakes that have been found, and their text.

use std::fmt::Write as _;

use rustc_hash::FxHashSet;

use super::{clock::Agent, history::Stamp, order::Scope, sites::SiteIndex};
use crate::{
    lanes::{Mask, first_lane},
    program::Program,
    warp::thread_id,
};

/// An unrolled loop can have hundreds of findings that all say the same.
const MOST_SHOWN: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
pub enum Kind {
    #[strum(to_string = "race")]
    Race,
    #[strum(to_string = "uninitialized read")]
    Uninitialized,
    #[strum(to_string = "divergent barrier")]
    DivergentBarrier,
    #[strum(to_string = "mismatched barrier")]
    MismatchedBarrier,
}

/// A thread, and what it did.
#[derive(Clone, Copy)]
pub struct Party {
    pub action: &'static str,
    pub warp: Agent,
    /// The first of them is named.
    pub lanes: Mask,
    pub site: SiteIndex,
}

impl From<Stamp> for Party {
    fn from(Stamp { epoch, deed }: Stamp) -> Self {
        let action = match (deed.scope(), deed.writes()) {
            (None, false) => "read",
            (None, true) => "write",
            (Some(Scope::Block), false) => "block-scoped read",
            (Some(Scope::Block), true) => "block-scoped write",
            (Some(Scope::Device), false) => "strong read",
            (Some(Scope::Device), true) => "strong write",
        };
        Self { action, warp: epoch.agent, lanes: epoch.lanes, site: deed.site() }
    }
}

struct Finding {
    kind: Kind,
    subject: String,
    parties: Vec<Party>,
}

#[derive(Default)]
pub struct Findings {
    list: Vec<Finding>,
    known: FxHashSet<(Kind, [Option<SiteIndex>; 2])>,
}

impl Findings {
    /// Adds a finding, unless the same instructions have one of its kind.
    #[cold]
    pub fn add(&mut self, kind: Kind, parties: &[Party], subject: impl FnOnce() -> String) {
        let sites = parties.iter().map(|party| party.site);
        if self.known.insert((kind, [sites.clone().min(), sites.max()])) {
            self.list.push(Finding { kind, subject: subject(), parties: parties.to_vec() });
        }
    }

    /// The text, if there are any. `blocks` has the block of each group.
    pub fn describe(
        &self,
        kernel: &str,
        program: &Program,
        blocks: &[[u32; 3]],
        block_shape: [u32; 3],
    ) -> Option<String> {
        // A read that wins its race finds nothing written yet, which is the same mistake.
        let races = self.list.iter().filter(|it| it.kind == Kind::Race);
        let racing = FxHashSet::from_iter(races.flat_map(|it| &it.parties).map(|it| it.site));
        let list =
            Vec::from_iter((self.list.iter()).filter(|it| {
                it.kind != Kind::Uninitialized || !racing.contains(&it.parties[0].site)
            }));
        let mut text = match list.len() {
            0 => return None,
            1 => format!("1 finding in {kernel}"),
            count => format!("{count} findings in {kernel}"),
        };
        for Finding { kind, subject, parties } in list.iter().take(MOST_SHOWN) {
            let _ = write!(text, "\n     {kind}: {subject}");
            for &Party { action, warp, lanes, site } in parties {
                let thread = thread_id(warp.warp_index(), first_lane(lanes), block_shape);
                let (block, place) =
                    (blocks[warp.group().0 as usize], program.describe(site.address()));
                let _ = write!(
                    text,
                    "\n       {action} in thread {thread:?} of block {block:?} at {place}"
                );
            }
        }
        if list.len() > MOST_SHOWN {
            let _ = write!(text, "\n     and {} more", list.len() - MOST_SHOWN);
        }
        Some(text)
    }
}
