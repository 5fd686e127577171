//! Which sources of an instruction can stay outside its own register file.
//!
//! An encoding has room for about one immediate, constant or uniform operand, in certain positions.
//! The instruction table is asked about each order of the sources that keeps the meaning.

use arrayvec::ArrayVec;
use smallvec::SmallVec;
use warpsmith_isa::{Adjust, Feature, Generation, Modifier, Opcode, OperandKind, RegisterFile};

use super::logic::compose;
use crate::ir::{
    Float, Function, Instruction, Machine, Operand, Packed, Role, Source, Type, Value, lut::INPUTS,
};

/// The place of an `mma`'s addend among its sources.
const MMA_ADDEND: usize = 2;
/// The positions of the predicate of a `SEL`, and of the lookup table of a `LOP3`.
const SEL_PREDICATE: usize = 2;
const LOP3_TABLE: usize = 3;

/// The operands that make one source in the encoding.
#[derive(Clone, Copy)]
pub struct Slot {
    pub start: usize,
    pub length: usize,
    /// How it could be encoded without a move, or `None` if it needs one in any case.
    pub kind: Option<OperandKind>,
    /// Whether a move into a register is allowed.
    is_movable: bool,
}

/// How to make an instruction encodable.
pub struct Plan {
    /// Two sources that change places.
    pub exchange: Option<[usize; 2]>,
    /// The sources, by their old places, that must be moved, and whether to uniform registers.
    pub moves: SmallVec<[(Slot, bool); 2]>,
    /// The constants that the machine cannot read in place, and would take from either file.
    pub loads: SmallVec<[Slot; 1]>,
}

/// The plan with the fewest moves, or `None` if the table has no form for the instruction.
pub fn plan(
    generation: Generation,
    function: &Function,
    instruction: &Instruction,
    is_uniform: impl Fn(Value) -> bool,
) -> Option<Plan> {
    let machine = instruction.machine()?;
    let home =
        if machine.opcode.row().is_uniform { OperandKind::Uniform } else { OperandKind::General };
    let is_general = |operand: &Operand| match operand.value() {
        Some(value) => !is_uniform(value),
        None => !matches!(operand.role, Role::Plain | Role::Continued),
    };
    let no_moves = Plan { exchange: None, moves: SmallVec::new(), loads: SmallVec::new() };
    // Most instructions read general registers alone.
    if home == OperandKind::General
        && instruction.operands.iter().all(is_general)
        && !machine.opcode.row().needs_uniform_sources
    {
        return Some(no_moves);
    }
    let mut slots = slots(function, instruction, machine, home, is_uniform);
    let mut constants = SmallVec::<[usize; 2]>::new();
    if !generation.has(Feature::CONSTANT_OPERANDS) {
        // These are loads themselves, or are about to be.
        let is_move = matches!(machine.opcode, Opcode::MOV | Opcode::ULDC | Opcode::LDCU);
        if is_move && slots[0].kind == Some(OperandKind::Constant) {
            return Some(no_moves);
        }
        for (index, slot) in slots.iter_mut().enumerate() {
            if slot.is_movable && slot.kind == Some(OperandKind::Constant) {
                slot.kind = (home == OperandKind::General).then_some(OperandKind::Uniform);
                constants.extend(slot.kind.map(|_| index));
            }
        }
    }
    let is_away = |slot: &Slot| slot.is_movable && slot.kind != Some(home);
    let away: SmallVec<[usize; 4]> =
        (0..slots.len()).filter(|&index| is_away(&slots[index])).collect();
    let accepts = |kinds: &[OperandKind], exchange: Option<[usize; 2]>| {
        let mut kinds = SmallVec::<[OperandKind; 8]>::from_slice(kinds);
        if let Some([left, right]) = exchange {
            kinds.swap(left, right);
        }
        // A reduction of singles gets its own opcode only when it is respelled.
        let modifiers =
            if machine.opcode == Opcode::REDUX { Default::default() } else { machine.modifiers };
        generation.accepts(machine.opcode, modifiers, &kinds)
    };
    if away.is_empty() && !machine.opcode.row().needs_uniform_sources {
        return Some(no_moves);
    }
    // A constant is the dearest to move and an immediate the cheapest, so they stay in that order.
    let mut favourites = away.clone();
    favourites.sort_by_key(|&index| {
        (
            slots[index].length == 1,
            slots[index].kind == Some(OperandKind::Immediate),
            constants.contains(&index),
        )
    });
    let singles = favourites.iter().map(std::slice::from_ref).filter(|_| away.len() > 1);
    let mut kept_sets = std::iter::once(&away[..]).chain(singles).chain([&[][..]]);
    let plain = kept_sets.find_map(|kept| {
        let is_moved = |index: &usize| away.contains(index) && !kept.contains(index);
        let kind = |index| if is_moved(&index) { Some(home) } else { slots[index].kind };
        let kinds: SmallVec<[OperandKind; 8]> =
            (0..slots.len()).map(kind).collect::<Option<_>>()?;
        let mut exchanges =
            std::iter::once(None).chain(exchanges(machine).iter().copied().map(Some));
        let exchange = exchanges.find(|&exchange| accepts(&kinds, exchange))?;
        let moves = (0..slots.len())
            .filter(is_moved)
            .map(|index| (slots[index], home == OperandKind::Uniform));
        let loads = constants.iter().filter(|index| !is_moved(index)).map(|&index| slots[index]);
        Some(Plan { exchange, moves: moves.collect(), loads: loads.collect() })
    });
    plain.or_else(|| {
        constants.iter().for_each(|&index| slots[index].kind = None);
        plan_with_uniform_sources(&slots, |kinds| accepts(kinds, None))
    })
}

/// Some vector instructions take certain sources only from uniform registers. This tries each
/// choice of a file for each source.
fn plan_with_uniform_sources(
    slots: &[Slot],
    accepts: impl Fn(&[OperandKind]) -> bool,
) -> Option<Plan> {
    let movable: ArrayVec<usize, 8> =
        (0..slots.len()).filter(|&index| slots[index].is_movable).collect();
    (1..1_u32 << movable.len()).find_map(|choice| {
        let mut kinds: SmallVec<[Option<OperandKind>; 8]> =
            slots.iter().map(|slot| slot.kind).collect();
        let mut moves = SmallVec::new();
        for (bit, &index) in movable.iter().enumerate() {
            let to_uniform = choice >> bit & 1 != 0;
            let wanted = Some(if to_uniform { OperandKind::Uniform } else { OperandKind::General });
            if kinds[index] != wanted {
                kinds[index] = wanted;
                moves.push((slots[index], to_uniform));
            }
        }
        let kinds: SmallVec<[OperandKind; 8]> = kinds.into_iter().flatten().collect();
        accepts(&kinds).then_some(Plan { exchange: None, moves, loads: SmallVec::new() })
    })
}

fn slots(
    function: &Function,
    instruction: &Instruction,
    machine: Machine,
    home: OperandKind,
    is_uniform: impl Fn(Value) -> bool,
) -> SmallVec<[Slot; 6]> {
    let (mut slots, mut start) = (SmallVec::new(), 0);
    for run in instruction.runs() {
        let first = run[0];
        let fixed =
            |kind| Some(Slot { start, length: run.len(), kind: Some(kind), is_movable: false });
        slots.extend(match (first.role, first.source) {
            (Role::Offset, Source::Constant { .. }) => fixed(OperandKind::Constant),
            (Role::Offset, _) => fixed(OperandKind::Address),
            (Role::Literal, Source::Special(_)) => fixed(OperandKind::Special),
            (Role::Literal, Source::Block(_)) => fixed(OperandKind::Target),
            (Role::Literal, Source::Register(file, _)) => fixed(file.into()),
            (Role::Literal, _) => fixed(OperandKind::Immediate),
            (Role::Plain, _) if first.ty == Type::Predicate => {
                let is_uniform = match first.source {
                    Source::Value(value) => function[value].is_uniform,
                    Source::Register(file, _) => file == RegisterFile::UniformPredicate,
                    _ => home == OperandKind::Uniform,
                };
                fixed(if is_uniform {
                    OperandKind::UniformPredicate
                } else {
                    OperandKind::Predicate
                })
            }
            // An `mma`'s addend may be the null register, however long it is.
            (Role::Plain, _)
                if slots.len() == MMA_ADDEND
                    && machine.class().is_mma_in_registers()
                    && run.iter().all(|word| word.is_zero()) =>
            {
                fixed(OperandKind::General)
            }
            (Role::Plain, _) => Some(Slot {
                start,
                length: run.len(),
                kind: kind_of(machine, run, home, &is_uniform),
                is_movable: true,
            }),
            _ => None,
        });
        start += run.len();
    }
    slots
}

/// How a run of words could be encoded as it is.
pub fn kind_of(
    machine: Machine,
    run: &[Operand],
    home: OperandKind,
    is_uniform: impl Fn(Value) -> bool,
) -> Option<OperandKind> {
    let file = |word: &Operand| match word.source {
        Source::Value(value) if is_uniform(value) => Some(OperandKind::Uniform),
        Source::Value(_) => Some(OperandKind::General),
        Source::Register(file, _) if run.len() == 1 => Some(file.into()),
        _ => None,
    };
    let mut defined = run.iter().filter(|word| !word.is_undefined());
    match run {
        _ if run.len() <= 2
            && defined.clone().all(|word| word.source == Source::Immediate(Packed(0))) =>
        {
            Some(home)
        }
        _ if immediate(machine, run).is_some() => Some(OperandKind::Immediate),
        _ if constant(run).is_some() => Some(OperandKind::Constant),
        _ => {
            let first = defined.next().map_or(Some(home), file);
            first.filter(|_| defined.all(|word| file(word) == first))
        }
    }
}

/// The place in a constant bank that a run of one or two words lies at.
pub fn constant(run: &[Operand]) -> Option<Source> {
    let Source::Constant { bank, offset } = run[0].source else { return None };
    let is_whole = match run {
        [_] => true,
        [_, high] => {
            offset % 8 == 0 && high.source == Source::Constant { bank, offset: offset + 4 }
        }
        _ => false,
    };
    is_whole.then_some(run[0].source)
}

/// The bits that encode a run as an immediate, with its adjustment applied.
pub fn immediate(machine: Machine, run: &[Operand]) -> Option<u32> {
    if !matches!(run[0].source, Source::Immediate(_)) {
        return None;
    }
    let (format, adjust) = (machine.float_sources(), run[0].adjust);
    let bits = match (run[0].source, run.get(1).map(|high| high.source), format) {
        // `XORSIGN` reads the sign that an adjustment would remove.
        _ if machine.reads_one_half() || machine.has(Modifier::XORSIGN) => return None,
        (Source::Immediate(Packed(bits)), None, _) => bits as u32,
        // Only the high word of a double can be written.
        (
            Source::Immediate(Packed(0)),
            Some(Source::Immediate(Packed(high))),
            Some(Float::Double),
        ) => high as u32,
        _ => return None,
    };
    match (format, adjust) {
        _ if adjust.is_empty() => Some(bits),
        (None, Adjust::NEGATE) if machine.opcode.row().negates_integers => {
            Some(bits.wrapping_neg())
        }
        (None, Adjust::NOT) => Some(!bits),
        (Some(Float::Double), _) => Some(Float::Single.adjusted(bits.into(), adjust) as u32),
        (Some(format), _) => Some(format.adjusted(bits.into(), adjust) as u32),
        _ => None,
    }
}

/// The pairs of sources that [`exchange`] can swap.
fn exchanges(machine: Machine) -> &'static [[usize; 2]] {
    // `DSETP.MIN` and `.MAX` tell which source they chose, and a widening sum reads its two unlike.
    let is_lopsided = match machine.opcode {
        Opcode::HADD2 => machine.reads_one_half(),
        _ => machine.has(Modifier::MIN) || machine.has(Modifier::MAX),
    };
    if is_lopsided { &[] } else { machine.opcode.row().commuting }
}

/// Swaps two neighbouring sources, and changes whatever else keeps the meaning.
pub fn exchange(instruction: &mut Instruction, [left, right]: [usize; 2]) {
    use Modifier::*;
    let lengths: ArrayVec<usize, 3> = instruction.runs().take(right + 1).map(<[_]>::len).collect();
    let start: usize = lengths[..left].iter().sum();
    instruction.operands[start..start + lengths[left] + lengths[right]].rotate_left(lengths[left]);
    let Some(machine) = instruction.machine() else { return };
    match machine.opcode {
        Opcode::SEL | Opcode::USEL | Opcode::FSEL => {
            let predicate = &mut instruction.operands[SEL_PREDICATE];
            *predicate = predicate.inverted();
        }
        Opcode::LOP3 | Opcode::ULOP3 => {
            let mut inputs = INPUTS;
            inputs.swap(left, right);
            let table =
                instruction.operands[LOP3_TABLE].bits().expect("a lookup table is a literal");
            instruction.operands[LOP3_TABLE] =
                Operand::literal(compose(table as u8, inputs).into());
        }
        _ => {
            let mirrors = [[LT, GT], [LE, GE], [LTU, GTU], [LEU, GEU]];
            let mut changes =
                mirrors.into_iter().flat_map(|[less, greater]| [(less, greater), (greater, less)]);
            if let Some((old, new)) = changes.find(|change| machine.has(change.0)) {
                instruction.op = machine.without(old).with(new).into();
            }
        }
    }
}
