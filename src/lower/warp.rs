//! What the lanes of a warp do together.

use warpsmith_isa::{Feature, Modifier as M, Opcode};

use super::{
    Lowering, Outcome, Refusal,
    operands::{sides, sign_of},
};
use crate::{
    ir::{Build, Condition, Machine, Op, Operand, Role, Sign, Type},
    ptx::{self, Modifier},
};

impl Lowering<'_> {
    /// The member mask, which is a `.sync` instruction's last operand. The old forms without
    /// `.sync` are for whichever lanes run them together.
    pub fn members(&mut self, instruction: &ptx::Instruction) -> Outcome<Operand> {
        let mask = match instruction.operands.last().filter(|_| self.take(Modifier::Sync)) {
            Some(last) => self.read(last, ptx::Type::B32)?,
            None => self.active_lanes(),
        };
        Ok(mask.with_role(Role::Members))
    }

    fn active_lanes(&mut self) -> Operand {
        self.word(Opcode::VOTE, &[M::ANY], &[Operand::TRUE])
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
        self.finish_with_pair(instruction, &results)
    }

    /// Writes `d|p`, or `d` alone.
    fn finish_with_pair(&mut self, instruction: &ptx::Instruction, results: &[Operand]) -> Outcome {
        let mut pairs = sides(&instruction.operands[0]).into_iter().zip(results);
        pairs.try_for_each(|(destination, &result)| self.write(destination, result))
    }

    /// `match`
    pub fn match_lanes(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let mode = self.choose(&[(Modifier::Any, M::ANY), (Modifier::All, M::ALL)]);
        let members = self.members(instruction)?;
        let [value] = self.sources(instruction, instruction.types[0])?;
        // Only the collective form keeps apart the groups that run it at the same time.
        let native = mode.map(|mode| {
            if self.surroundings.target.has(Feature::COLLECTIVE_FORM) { mode } else { M::ANY }
        });
        let modifiers = native.into_iter().chain((value.ty == Type::Wide).then_some(M::U64));
        let op = Op::from(Machine::new(Opcode::MATCH, modifiers.collect()));
        if native == Some(M::ALL) {
            let results = self.emit(op, &[Type::Word, Type::Predicate], &[value, members]);
            return self.finish_with_pair(instruction, &results);
        }
        let equals = self.value(op, Type::Word, &[value, members]);
        let equals = self.and(equals, members.plain());
        if mode == native {
            return self.finish_with(instruction, equals);
        }
        let present = self.word(Opcode::VOTE, &[M::ANY], &[Operand::TRUE, members]);
        let present = self.and(present, members.plain());
        let are_equal = self.compare(Condition::Equal, Sign::Unsigned, equals, present);
        let mask = self.select(are_equal, present, Operand::ZERO);
        self.finish_with_pair(instruction, &[mask, are_equal])
    }

    /// `redux`
    pub fn reduce_lanes(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let operations = [
            (Modifier::And, None),
            (Modifier::Or, Some(M::OR)),
            (Modifier::Xor, Some(M::XOR)),
            (Modifier::Add, Some(M::SUM)),
            (Modifier::Min, Some(M::MIN)),
            (Modifier::Max, Some(M::MAX)),
        ];
        let ty = instruction.types[0];
        let operation =
            match (self.choose(&operations).ok_or(Refusal::Unsupported)?, self.take(Modifier::Abs))
            {
                (Some(M::MIN), true) => Some(M::MINABS),
                (Some(M::MAX), true) => Some(M::MAXABS),
                (operation, _) => operation,
            };
        let format = match sign_of(ty) {
            _ if ty.is_float() => Some(M::F32),
            Sign::Signed => Some(M::S32),
            Sign::Unsigned => None,
        };
        let keeps_nan = self.take(Modifier::PropagateNan).then_some(M::NAN);
        let modifiers = [operation, format, keeps_nan].into_iter().flatten().collect();
        let (members, [value]) = (self.members(instruction)?, self.sources(instruction, ty)?);
        let total =
            self.value(Machine::new(Opcode::REDUX, modifiers), Type::Word, &[value, members]);
        self.finish_with(instruction, total)
    }

    pub fn elect(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let members = self.members(instruction)?;
        let results =
            self.emit(Op::machine(Opcode::ELECT, &[]), &[Type::Word, Type::Predicate], &[members]);
        self.finish_with_pair(instruction, &results)
    }

    pub fn vote(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let mode = self.take_any(&[Modifier::All, Modifier::Any, Modifier::Uni, Modifier::Ballot]);
        let members = self.members(instruction)?;
        let [predicate] = self.sources(instruction, ptx::Type::Pred)?;
        // Without the collective form, groups with different masks may share a subroutine.
        let is_one_group = members.bits().is_some_and(|mask| {
            self.surroundings.target.has(Feature::COLLECTIVE_FORM) || mask == u64::from(u32::MAX)
        });
        let mut vote = |mode, predicate| {
            self.emit(
                Op::machine(Opcode::VOTE, &[mode]),
                &[Type::Word, Type::Predicate],
                &[predicate, members],
            )
        };
        let result = match mode {
            Some(Modifier::All) if is_one_group => vote(M::ALL, predicate)[1],
            Some(Modifier::Any) if is_one_group => vote(M::ANY, predicate)[1],
            Some(Modifier::Uni) if is_one_group => vote(M::EQ, predicate)[1],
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
        let mask = self.active_lanes();
        self.finish_with(instruction, mask)
    }
}
