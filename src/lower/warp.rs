//! What the lanes of a warp do together.

use super::{Lowering, Outcome, Refusal, operands::sides};
use crate::{
    ir::{Build, Condition, Op, Operand, Role, Sign, Type},
    ptx::{self, Modifier},
    sass::{Modifier as M, Opcode},
};

const WHOLE_WARP: Operand = Operand::word(u32::MAX);

impl Lowering<'_> {
    /// The member mask, which is a `.sync` instruction's last operand.
    pub fn members(&mut self, instruction: &ptx::Instruction) -> Outcome<Operand> {
        let last = instruction.operands.last().filter(|_| self.take(Modifier::Sync));
        Ok(self.read(last.ok_or(Refusal::Unsupported)?, ptx::Type::B32)?.with_role(Role::Members))
    }

    pub fn shuffle(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let modes = [
            (Modifier::Up, M::UP),
            (Modifier::Down, M::DOWN),
            (Modifier::Bfly, M::BFLY),
            (Modifier::Idx, M::IDX),
        ];
        let mode = self.choose(&modes).ok_or(Refusal::Unsupported)?;
        let members = self.members(instruction)?;
        let [value, lane, bounds] = self.sources(instruction, ptx::Type::B32)?;
        let operands = [value, lane, bounds, members];
        let results = self.emit(
            Op::machine(Opcode::SHFL, &[mode]),
            &[Type::Word, Type::Predicate],
            &operands,
        );
        let mut pairs = sides(&instruction.operands[0]).into_iter().zip(results);
        pairs.try_for_each(|(destination, result)| self.write(destination, result))
    }

    pub fn vote(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let mode = self.take_any(&[Modifier::All, Modifier::Any, Modifier::Uni, Modifier::Ballot]);
        let members = self.members(instruction)?;
        let [predicate] = self.sources(instruction, ptx::Type::Pred)?;
        let is_whole = members.plain() == WHOLE_WARP;
        let mut vote = |mode, predicate| {
            self.emit(
                Op::machine(Opcode::VOTE, &[mode]),
                &[Type::Word, Type::Predicate],
                &[predicate, members],
            )
        };
        let result = match mode {
            Some(Modifier::All) if is_whole => vote(M::ALL, predicate)[1],
            Some(Modifier::Any) if is_whole => vote(M::ANY, predicate)[1],
            Some(Modifier::Uni) if is_whole => vote(M::EQ, predicate)[1],
            // Lanes of other groups may be voting at the same time, so their bits are masked off.
            _ => {
                let [ayes, noes] = [predicate, predicate.inverted()];
                let wanted: &[Operand] = match mode {
                    Some(Modifier::All) => &[noes],
                    Some(Modifier::Uni) => &[ayes, noes],
                    _ => &[ayes],
                };
                let ballots: Vec<Operand> =
                    wanted.iter().map(|&side| vote(M::ANY, side)[0]).collect();
                let ballots: Vec<Operand> =
                    ballots.iter().map(|&all| self.and(all, members.plain())).collect();
                let empty: Vec<Operand> = (ballots.iter())
                    .map(|&ballot| {
                        self.compare(Condition::Equal, Sign::Unsigned, ballot, Operand::ZERO)
                    })
                    .collect();
                match mode {
                    Some(Modifier::All) => empty[0],
                    Some(Modifier::Any) => empty[0].inverted(),
                    Some(Modifier::Uni) => self.or(empty[0], empty[1]),
                    _ => ballots[0],
                }
            }
        };
        self.finish_with(instruction, result)
    }

    pub fn active_mask(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let mask = self.word(Opcode::VOTE, &[M::ANY], &[Operand::TRUE]);
        self.finish_with(instruction, mask)
    }
}
