//! Generic addresses, and the windows in them through which the other state spaces are seen.
//!
//! The shared window is the 4 GiB that have one high word, and the top byte of a shared address is
//! its block's rank in the cluster. The other windows, and before Hopper this one too, start
//! where constant bank 0 says.

use warpsmith_isa::{Feature, Modifier as M, Opcode, SpecialRegister};

use super::{
    Lowering, Outcome, Refusal,
    memory::{Place, SPACES},
};
use crate::{
    ir::{Binary, Build, Condition, Op, Operand, Sign, Spaces, Type},
    ptx::{self, Modifier, Space},
};

/// Where a block's rank in its cluster lies in a shared address.
pub const RANK_SHIFT: u32 = 24;

impl Lowering<'_> {
    /// The generic address of address zero in local, constant or parameter space.
    fn window(&mut self, space: Space) -> Operand {
        let bank0 = &self.surroundings.target.bank0;
        let at = |offset| Operand::constant(Type::Wide, 0, offset);
        match space {
            Space::Local => at(bank0.local_window),
            Space::Const => at(bank0.constant_window),
            Space::Shared => at(bank0.shared_window),
            _ if !self.surroundings.target.has(Feature::PARAMETER_POINTERS) => {
                at(bank0.parameter_window)
            }
            // A parameter's address is its offset in the bank, but the window starts at the first.
            _ => self.binary_with(
                Binary::Subtract,
                at(bank0.parameter_window),
                bank0.parameters.into(),
            ),
        }
    }

    /// A shared place may be in any block of the cluster.
    pub fn as_generic(&mut self, Place { space, address }: Place) -> Place {
        let address = match space {
            None | Some(Space::Global) => address,
            Some(Space::Shared) if self.surroundings.target.has(Feature::ALIGNED_SHARED_WINDOW) => {
                let low = self.resize(address, Type::Word, Sign::Unsigned);
                let high =
                    self.word(Opcode::S2R, &[], &[Operand::special(SpecialRegister::SWINHI)]);
                self.pack(low, high)
            }
            Some(space) => {
                let (offset, window) =
                    (self.resize(address, Type::Wide, Sign::Unsigned), self.window(space));
                self.add(offset, window)
            }
        };
        Place { space: None, address }
    }

    /// The address of a variable as the program sees it.
    pub fn pointer_to(&mut self, id: ptx::VariableId) -> Outcome<Operand> {
        let (space, address) = (self.surroundings.module.variables[id].space, self.address_of(id)?);
        Ok(match self.is_generic_already(space) {
            true => self.as_generic(Place { space: Some(space), address }).address,
            false => address,
        })
    }

    /// Whether the program's pointers into a space that has a window are generic addresses.
    pub fn is_generic_already(&self, space: Space) -> bool {
        space == Space::Const && self.surroundings.layout.has_generic_constants
    }

    /// `cvta`: between an address in a state space and a generic one.
    pub fn convert_address(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [address] = self.sources(instruction, ptx::Type::U64)?;
        let space = self.choose(&SPACES).ok_or(Refusal::Unsupported)?;
        let result = match self.take(Modifier::To) {
            _ if self.is_generic_already(space) => address,
            true => self.leave_window(space, address),
            false => self.enter_window(instruction, space, address),
        };
        self.finish_with(instruction, result)
    }

    fn enter_window(
        &mut self,
        instruction: &ptx::Instruction,
        space: Space,
        address: Operand,
    ) -> Operand {
        let generic = self.as_generic(Place { space: Some(space), address }).address;
        let may_be_remote = instruction.has(Modifier::SharedCluster)
            || self.surroundings.layout.graph.maps_addresses;
        let (origin, within) = match space {
            Space::Global => (Spaces::GLOBAL, address),
            Space::Shared if !may_be_remote => (Spaces::SHARED, self.low(address)),
            Space::Local => (Spaces::LOCAL, self.low(address)),
            _ => return generic,
        };
        self.value(Op::Generic(origin), Type::Wide, &[generic, within])
    }

    fn leave_window(&mut self, space: Space, generic: Operand) -> Operand {
        match space {
            Space::Global => generic,
            Space::Shared => self.shared_part(generic),
            _ => {
                let window = self.window(space);
                let within = self.subtract(generic, window);
                if space == Space::Local {
                    self.value(Op::FromGeneric, Type::Wide, &[within, generic])
                } else {
                    within
                }
            }
        }
    }

    /// The shared address that a generic one stands for.
    pub fn shared_part(&mut self, mut generic: Operand) -> Operand {
        if !self.surroundings.target.has(Feature::ALIGNED_SHARED_WINDOW) {
            let window = self.window(Space::Shared);
            generic = self.subtract(generic, window);
        }
        self.low(generic)
    }

    /// The shared address of an operand. It counts as generic unless its space is still to be
    /// taken, which on Hopper makes no difference.
    pub fn shared_address(&mut self, operand: &ptx::Operand) -> Outcome<Operand> {
        let Place { space, address } = self.place(operand)?;
        Ok(if space.is_none() { self.shared_part(address) } else { address })
    }

    /// Whether a generic address lies in the window that a modifier of `QSPC` names.
    pub fn is_in_window(&mut self, window: M, address: Operand) -> Operand {
        let place = Place { space: None, address };
        self.test(Opcode::QSPC, &[M::E, window], &place.bare_operands())
    }

    /// `isspacep`
    pub fn test_space(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [address] = self.sources(instruction, ptx::Type::U64)?;
        let is_inside = match self.choose(&SPACES).ok_or(Refusal::Unsupported)? {
            Space::Shared if instruction.has(Modifier::SharedCluster) => {
                self.is_in_window(M::D, address)
            }
            Space::Shared => self.is_in_window(M::S, address),
            Space::Local => self.is_in_window(M::L, address),
            Space::Const => self.is_constant_address(address),
            // To the hardware, constants lie in global memory.
            Space::Global => {
                let (is_far, is_constant) =
                    (self.is_in_window(M::G, address), self.is_constant_address(address));
                self.and(is_far, is_constant.inverted())
            }
            Space::Param => {
                let [first, last] = self.parameter_bounds();
                let is_past_first =
                    self.compare(Condition::GreaterOrEqual, Sign::Unsigned, address, first);
                let is_before_last =
                    self.compare(Condition::LessOrEqual, Sign::Unsigned, address, last);
                self.and(is_past_first, is_before_last)
            }
        };
        self.finish_with(instruction, is_inside)
    }

    /// The first and the last generic address of the kernel's parameters.
    fn parameter_bounds(&mut self) -> [Operand; 2] {
        let bank0 = &self.surroundings.target.bank0;
        let window = Operand::constant(Type::Wide, 0, bank0.parameter_window);
        if self.surroundings.target.has(Feature::PARAMETER_POINTERS) {
            return [window, Operand::constant(Type::Wide, 0, bank0.last_parameter)];
        }
        let last =
            self.extend(Sign::Unsigned, Operand::constant(Type::Word, 0, bank0.last_parameter));
        [Operand::wide(bank0.parameters.into()), last].map(|offset| self.add(window, offset))
    }

    fn is_constant_address(&mut self, address: Operand) -> Operand {
        let window = self.window(Space::Const);
        let offset = self.subtract(address, window);
        self.compare(
            Condition::Less,
            Sign::Unsigned,
            offset,
            Operand::wide(self.surroundings.layout.constant_bytes()),
        )
    }

    /// The second operand, as an address in the cluster's shared memory or a generic one.
    fn cluster_address(&mut self, instruction: &ptx::Instruction) -> Outcome<Operand> {
        let [address] = self.sources(instruction, instruction.types[0])?;
        let is_variable = matches!(instruction.operands[1], ptx::Operand::Variable(..));
        Ok(match !self.take(Modifier::SharedCluster) && is_variable && address.ty == Type::Wide {
            true => self.as_generic(Place::shared(address)).address,
            false => address,
        })
    }

    /// `mapa`: the same place in another block of the cluster.
    pub fn map_address(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let address = self.cluster_address(instruction)?;
        let rank = self.read(&instruction.operands[2], ptx::Type::U32)?;
        let mut words = self.words_of(address);
        words[0] = self.insert_bytes(words[0], rank, RANK_SHIFT / u8::BITS, 1);
        self.write_packed(&instruction.operands[0], instruction.types[0], &words)
    }

    /// `getctarank`
    pub fn rank_of_address(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let address = self.cluster_address(instruction)?;
        let low = self.resize(address, Type::Word, Sign::Unsigned);
        let rank = self.binary_with(Binary::ShiftRight(Sign::Unsigned), low, RANK_SHIFT.into());
        self.finish_with(instruction, rank)
    }
}
