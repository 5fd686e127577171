//! The warp-wide operations that are one instruction until here, so that nothing comes between
//! their parts.

use warpsmith_isa::{Instruction, Modifier, Opcode, Operand, Register, RegisterFile};

use super::{Emitter, instruction};
use crate::codegen::{convention::uniform_temporary, schedule::Ordering};

impl Emitter<'_> {
    /// The lanes that synchronize run one copy of what lies between the brackets, and then each
    /// goes on after its own. So nothing may be in flight at either end.
    pub(super) fn collective(&mut self, mut operation: Instruction) {
        let after = Operand::Target(self.blocks.len() as u32);
        let sync = match operation.sources.pop() {
            Some(mask) => {
                instruction(Opcode::WARPSYNC, &[Modifier::COLLECTIVE], &[], &[mask, after])
            }
            None => {
                instruction(Opcode::WARPSYNC, &[Modifier::COLLECTIVE, Modifier::ALL], &[], &[after])
            }
        };
        self.push(sync, Ordering::drain());
        self.push_warp_wide(operation, Ordering::fence());
        self.push(instruction(Opcode::ENDCOLLECTIVE, &[], &[], &[]), Ordering::drain());
        self.cut(true);
    }

    /// Pushes an instruction, and after it any that is needed to fetch its result.
    pub(super) fn push_warp_wide(&mut self, mut operation: Instruction, ordering: Ordering) {
        let fetch = match (operation.opcode, operation.results.first_mut()) {
            (Opcode::BAR, Some(&mut result)) => {
                operation.results.clear();
                Some(instruction(Opcode::B2R, &[Modifier::RESULT], &[result], &[]))
            }
            (Opcode::REDUX | Opcode::ELECT, Some(result))
                if result.file == RegisterFile::General =>
            {
                let temporary = if result.is_null() {
                    Register::URZ
                } else {
                    uniform_temporary(self.function, self.target.generation)
                };
                let wanted = std::mem::replace(result, temporary);
                (!wanted.is_null())
                    .then(|| instruction(Opcode::MOV, &[], &[wanted], &[temporary.into()]))
            }
            _ => None,
        };
        self.push(operation, ordering);
        if let Some(fetch) = fetch {
            self.push(fetch, ordering);
        }
    }
}
