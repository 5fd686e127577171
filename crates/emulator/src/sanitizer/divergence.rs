//! Lanes that go round a block barrier at which the rest of their warp arrives.
//!
//! A lane may exit instead of arriving, so being absent is no mistake yet. It becomes one when the
//! lane goes on after the barrier has counted its warp. If it ran ahead and has exited by then, it
//! becomes one when the others come to the code that it ran.

use super::{
    findings::{Findings, Kind, Party},
    sites::Role,
};
use crate::{lanes::Mask, paths::Paths};

#[derive(Default)]
pub struct Absences {
    /// An arrival of a part of the warp, and the live lanes that it lacked.
    awaited: Option<(Party, Mask)>,
    /// The last access of a diverged part, with all its lanes.
    apart: Option<(Party, Mask)>,
    /// The same, once those lanes have exited.
    departed: Option<Party>,
    /// The first arrival after that, and that access.
    skipped: Option<[Party; 2]>,
}

impl Absences {
    /// Follows an access, an exit or an arrival of `party`.
    pub fn follow(&mut self, party: Party, role: Role, paths: &Paths, findings: &mut Findings) {
        if role == Role::Exit {
            let departed = self.apart.take_if(|(_, lanes)| *lanes & paths.live == 0);
            self.departed = departed.map(|(access, _)| access).or(self.departed);
            return;
        }
        let late = self.awaited.take_if(|(_, absent)| *absent & party.lanes != 0);
        let late =
            late.map(|(arrival, absent)| [arrival, Party { lanes: absent & party.lanes, ..party }]);
        if let Some(parties) =
            late.or(self.skipped.take_if(|[_, access]| access.site == party.site))
        {
            findings.add(Kind::DivergentBarrier, &parties, || {
                "some lanes of a warp arrive, and others go past".into()
            });
        }
        if role == Role::BlockBarrier {
            let (arrival, absent) =
                (Party { action: "arrival", ..party }, paths.live & !party.lanes);
            self.awaited = (absent != 0).then_some((arrival, absent)).or(self.awaited);
            self.skipped = self.skipped.or(self.departed.take().map(|access| [arrival, access]));
        }
        if role != Role::BlockBarrier && !paths.parked.is_empty() {
            self.apart = Some((party, paths.running.lanes));
        } else {
            self.apart = None;
        }
    }
}
