//! Atomic operations and reductions on memory.
//!
//! Global memory does them all, except on 16 bits. Shared memory does those on 32-bit integers and
//! exchanges, and the rest are loops round a compare-and-swap. On a generic address the instruction
//! says whether the memory there did the work.

use warpsmith_isa::{Feature, Modifier as M, Modifiers, Opcode};

use super::{
    Lowering, Outcome, Refusal,
    annotations::witness,
    memory::{Place, size_modifier},
    operands::{Words, elements, sign_of},
    order::Scope,
};
use crate::{
    ir::{
        Annotation, Binary, Build, Condition, Machine, Op, Operand, Operands, Sign, Traits, Type,
    },
    ptx::{self, Modifier, Space},
};

/// The selectors of `PRMT` that put a second word's low half in place of a first word's low half,
/// and of its high half.
const REPLACE_LOW_HALF: Operand = Operand::word(0x3254);
const REPLACE_HIGH_HALF: Operand = Operand::word(0x5410);

pub const OPERATIONS: [(Modifier, M); 10] = [
    (Modifier::Add, M::ADD),
    (Modifier::Min, M::MIN),
    (Modifier::Max, M::MAX),
    (Modifier::Inc, M::INC),
    (Modifier::Dec, M::DEC),
    (Modifier::And, M::AND),
    (Modifier::Or, M::OR),
    (Modifier::Xor, M::XOR),
    (Modifier::Exch, M::EXCH),
    (Modifier::Cas, M::CAS),
];

/// The modifiers that say what an operation on `bytes` of elements of type `ty` works on.
pub fn data_modifiers(operation: M, ty: ptx::Type, bytes: u32) -> Modifiers {
    use ptx::Type::*;
    let by_size = |names: [M; 3]| names[bytes.max(4).ilog2() as usize - 2];
    let is_signed = ty.is_signed() && matches!(operation, M::MIN | M::MAX);
    match ty {
        F16 | F16x2 => Modifiers::new(&[by_size([M::F16x2, M::F16x4, M::F16x8]), M::RN]),
        Bf16 | Bf16x2 => Modifiers::new(&[by_size([M::BF16x2, M::BF16x4, M::BF16x8]), M::RN]),
        F32 => Modifiers::new(&[by_size([M::F32, M::F32x2, M::F32x4]), M::FTZ, M::RN]),
        E4m3 | E4m3x2 | E4m3x4 => {
            Modifiers::new(&[by_size([M::E4M3x4, M::E4M3x8, M::E4M3x16]), M::RN])
        }
        E5m2 | E5m2x2 | E5m2x4 => {
            Modifiers::new(&[by_size([M::E5M2x4, M::E5M2x8, M::E5M2x16]), M::RN])
        }
        F64 => Modifiers::new(&[M::F64, M::RN]),
        _ if is_signed => Modifiers::new(&[if bytes == 8 { M::S64 } else { M::S32 }]),
        _ => size_modifier(bytes, false).into_iter().collect(),
    }
}

/// What is to be done to a place in memory.
struct Update {
    operation: M,
    ty: ptx::Type,
    bytes: u32,
    scope: Scope,
    keeps_subnormals: bool,
    /// The operand, and for a compare-and-swap the new value.
    arguments: Vec<Words>,
}

impl Update {
    /// Whether it is a scalar that shared memory has no instruction for, or that local memory,
    /// which has none at all, is expected to take.
    fn may_be_declined(&self) -> bool {
        self.bytes == self.ty.bytes() && (self.bytes == 8 || self.ty.is_float())
    }

    fn is_exchange(&self) -> bool {
        matches!(self.operation, M::EXCH | M::CAS)
    }
}

impl Lowering<'_> {
    /// `atom` and `red`
    pub fn atomic(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let ty = instruction.types[0];
        let (destination, rest) = match instruction.opcode {
            ptx::Opcode::Atom => (&instruction.operands[0], &instruction.operands[1..]),
            _ => (&ptx::Operand::Sink, &instruction.operands[..]),
        };
        self.take_any(&[Modifier::V2, Modifier::V4, Modifier::V8]);
        let keeps_subnormals = self.take(Modifier::Noftz);
        let operation = self.choose(&OPERATIONS).ok_or(Refusal::Unsupported)?;
        let order = self.take_order(Some(Scope::Device));
        let arguments = &rest[1..=1 + usize::from(operation == M::CAS)];
        let update = Update {
            operation,
            ty,
            bytes: elements(&rest[1]).len() as u32 * ty.bytes(),
            scope: order.scope.unwrap_or(Scope::Device),
            keeps_subnormals,
            arguments: arguments
                .iter()
                .map(|one| self.read_packed(one, ty))
                .collect::<Outcome<_>>()?,
        };
        let place = self.data_place(instruction, &rest[0])?;
        if self.take(Modifier::Mmio) {
            self.begin_access(order);
            self.reduce_in_device_register(place, &update);
            return Ok(());
        }
        let address = self.updated_address(instruction, place, operation)?;
        self.begin_access(order);
        let old = match place.space {
            Some(Space::Local | Space::Const | Space::Param) => return Err(Refusal::Unsupported),
            _ if update.bytes == 2 => self.update_half(place, &update),
            Some(Space::Shared) if update.may_be_declined() && !update.is_exchange() => {
                let old = self.update_by_swaps(place, &update);
                self.words_of(old)
            }
            None if update.may_be_declined() => self.update_anywhere(place, address, &update),
            _ => self.update_natively(place, address, &update, false),
        };
        self.end_access(order, &old);
        self.write_packed(destination, ty, &old)
    }

    /// A relaxed operation on a scalar in global memory, for the whole system. Gives the old value.
    pub fn update_for_system(
        &mut self,
        instruction: &ptx::Instruction,
        place: Place,
        operation: M,
        arguments: Vec<Words>,
    ) -> Outcome<Words> {
        let (ty, scope) = (instruction.types[0], Scope::System);
        let update =
            Update { operation, ty, bytes: ty.bytes(), scope, keeps_subnormals: false, arguments };
        let address = self.updated_address(instruction, place, operation)?;
        Ok(self.update_natively(place, address, &update, false))
    }

    /// A compare-and-swap has no descriptor to take a hint in.
    fn updated_address(
        &mut self,
        instruction: &ptx::Instruction,
        place: Place,
        operation: M,
    ) -> Outcome<Operands> {
        if operation != M::CAS {
            return self.hinted_address(instruction, place);
        }
        self.take(Modifier::L2CacheHint);
        Ok(place.bare_operands())
    }

    /// The old value and, if `reports`, whether the memory did the work.
    fn update_natively(
        &mut self,
        place: Place,
        mut operands: Operands,
        update: &Update,
        reports: bool,
    ) -> Words {
        let data = data_modifiers(update.operation, update.ty, update.bytes);
        let mut machine = atomic_instruction(place, data.with(update.operation), update.scope);
        if update.keeps_subnormals {
            machine = machine.without(M::FTZ);
        }
        update.arguments.iter().for_each(|words| operands.extend(Operand::run(words.clone())));
        let mut types = vec![Type::Word; update.bytes as usize / 4];
        if reports {
            types.push(Type::Predicate);
        }
        self.emit(machine.into(), &types, &operands).into_iter().collect()
    }

    /// `red.async.mmio`, whose address is promised to be global.
    fn reduce_in_device_register(&mut self, place: Place, update: &Update) {
        let data = data_modifiers(update.operation, update.ty, update.bytes);
        let modifiers = data.iter().chain([M::E, update.operation, M::MMIO, M::SYS]).collect();
        let reduction = Machine::new(Opcode::REDG, modifiers).with_traits(Traits::VOLATILE);
        let mut operands = place.bare_operands();
        operands.extend(Operand::run(update.arguments[0].clone()));
        self.emit(reduction.into(), &[], &operands);
    }

    fn update_anywhere(&mut self, place: Place, address: Operands, update: &Update) -> Words {
        self.unguard();
        let mut words = self.update_natively(place, address, update, true);
        let is_done = words.pop().expect("it reports");
        let first = self.scalar(&words);
        let (old, end) = (self.variables.declare(first.ty), self.new_block());
        self.set(old, first);
        let declined = self.new_block();
        self.fork(is_done, end, declined);
        self.start_cold(declined);
        let own_address = self.shared_part(place.address);
        let own = Place::shared(own_address);
        let windows = [(M::S, own)]
            .into_iter()
            .chain(self.surroundings.target.has(Feature::CLUSTERS).then_some((M::D, place)));
        for (window, shared) in windows.filter(|_| !update.is_exchange()) {
            let (inside, outside) = (self.new_block(), self.new_block());
            let is_inside = self.is_in_window(window, place.address);
            self.fork(is_inside, inside, outside);
            self.start(inside);
            let seen = self.update_by_swaps(shared, update);
            self.set(old, seen);
            self.jump(end);
            self.start_cold(outside);
        }
        // No other thread sees local memory.
        let seen = self.load_scalar(place, first.ty);
        let new = self.updated(update, seen);
        let mut operands = self.address_operands(place);
        operands.push(new);
        self.emit(place.store(new.ty.bits() / 8).into(), &[], &operands);
        self.set(old, seen);
        self.jump(end);
        self.start(end);
        let old = self.get(old);
        self.words_of(old)
    }

    fn update_by_swaps(&mut self, place: Place, update: &Update) -> Operand {
        let ty = if update.bytes == 8 { Type::Wide } else { Type::Word };
        self.unguard();
        let (retry, end) = (self.new_block(), self.new_block());
        self.jump(retry);
        self.start(retry);
        let (load, address) = (place.load(ty.bits() / 8, false), self.address_operands(place));
        let old = self.value(load.with_traits(Traits::LOCK_FREE), ty, &address);
        let new = self.updated(update, old);
        let (swap, operands) = swap(place, &[M::CAST, M::SPIN], update.scope, [old, new]);
        let has_stored = if swap.opcode == Opcode::ATOMS
            && self.surroundings.target.has(Feature::PREDICATE_SWAPS)
        {
            self.value(swap, Type::Predicate, &operands)
        } else {
            let outcome = self.value(swap, ty, &operands);
            let outcome = self.resize(outcome, Type::Word, Sign::Unsigned);
            self.is_nonzero(outcome)
        };
        self.fork(has_stored, end, retry);
        self.start(end);
        old
    }

    /// Updates 16 bits by swapping the word that holds them.
    fn update_half(&mut self, half: Place, update: &Update) -> Words {
        self.unguard();
        let place = Place { address: self.binary_with(Binary::And, half.address, !3), ..half };
        let low_address = self.resize(half.address, Type::Word, Sign::Unsigned);
        let byte = self.binary_with(Binary::And, low_address, 2);
        let (shift, is_high) =
            (self.binary_with(Binary::ShiftLeft, byte, 3), self.is_nonzero(byte));
        let selector = self.select(is_high, REPLACE_HIGH_HALF, REPLACE_LOW_HALF);
        let load = self.annotated(place.load(4, false), Annotation::HalfAtomic);
        let mut address = self.address_operands(place);
        address.push(witness(low_address));
        let (guess, first) =
            (self.variables.declare(Type::Word), self.value(load, Type::Word, &address));
        let (retry, end) = (self.new_block(), self.new_block());
        self.set(guess, first);
        self.jump(retry);
        self.start(retry);
        let expected = self.get(guess);
        let old = self.binary(Binary::ShiftRight(Sign::Unsigned), expected, shift);
        let new = self.updated(update, old);
        let new = self.word(Opcode::PRMT, &[], &[expected, selector, new]);
        let (swap, mut operands) = swap(place, &[M::CAS], update.scope, [expected, new]);
        operands.push(witness(low_address));
        let swap = self.annotated(swap, Annotation::HalfAtomic);
        let seen = self.value(swap, Type::Word, &operands);
        self.set(guess, seen);
        let has_stored = self.compare(Condition::Equal, Sign::Unsigned, seen, expected);
        self.fork(has_stored, end, retry);
        self.start(end);
        self.words_of(old)
    }

    fn load_scalar(&mut self, place: Place, ty: Type) -> Operand {
        let address = self.address_operands(place);
        self.value(place.load(ty.bits() / 8, false), ty, &address)
    }

    fn scalar(&mut self, words: &[Operand]) -> Operand {
        if let [low, high] = *words { self.pack(low, high) } else { words[0] }
    }

    /// What the update makes of `old`.
    fn updated(&mut self, update: &Update, old: Operand) -> Operand {
        use ptx::Type::*;
        let (argument, sign) = (self.scalar(&update.arguments[0]), sign_of(update.ty));
        let mut add = |opcode, modifiers| {
            self.value(Op::machine(opcode, modifiers), old.ty, &[old, argument])
        };
        let binary = match (update.operation, update.ty) {
            (_, F16 | F16x2) => return add(Opcode::HADD2, &[]),
            (_, Bf16 | Bf16x2) => return add(Opcode::HADD2, &[M::BF16_V2]),
            (_, F32) => return add(Opcode::FADD, &[]),
            (_, F64) => return add(Opcode::DADD, &[]),
            (M::EXCH, _) => return argument,
            (M::CAS, ty) => {
                let [left, right] =
                    [old, argument].map(|one| self.extend_narrow(sign, ty.bits(), one));
                let matches = self.compare(Condition::Equal, sign, left, right);
                let new = self.scalar(&update.arguments[1]);
                return self.select(matches, new, old);
            }
            (M::MIN, _) => Binary::Minimum(sign),
            (M::MAX, _) => Binary::Maximum(sign),
            (M::AND, _) => Binary::And,
            (M::OR, _) => Binary::Or,
            (M::XOR, _) => Binary::Xor,
            _ => Binary::Add,
        };
        self.binary(binary, old, argument)
    }
}

/// A compare-and-swap, and its operands.
fn swap(place: Place, kind: &[M], scope: Scope, [old, new]: [Operand; 2]) -> (Machine, Operands) {
    let modifiers = kind.iter().copied().chain(size_modifier(old.ty.bits() / 8, false)).collect();
    let mut operands = place.bare_operands();
    operands.extend([old, new]);
    (atomic_instruction(place, modifiers, scope).with_traits(Traits::LOCK_FREE), operands)
}

fn atomic_instruction(place: Place, modifiers: Modifiers, scope: Scope) -> Machine {
    let far =
        |opcode| Machine::new(opcode, modifiers.iter().chain(scope.strong()).collect()).with(M::E);
    match place.space {
        None if modifiers.contains(M::CAST) => Machine::new(Opcode::ATOM, modifiers.with(M::E)),
        None => far(Opcode::ATOM),
        Some(Space::Global) => far(Opcode::ATOMG),
        _ => Machine::new(Opcode::ATOMS, modifiers),
    }
}
