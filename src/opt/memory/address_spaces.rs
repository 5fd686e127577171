//! Turns generic accesses into those of one state space, where the address must have come from it.
//!
//! What is known starts at each [`Op::Generic`] and follows additions, selections and phis. The
//! same steps are then repeated on the address within the space, so that the conversion dies.

use cranelift_entity::SecondaryMap;

use crate::{
    ir::{
        Binary, Build, Builder, Function, Inst, Instruction, Machine, Op, Operand, Operands, Role,
        Spaces, Type, Value,
    },
    sass::{Modifier, Opcode},
};

/// Each round takes what is known round one more back edge.
const MAX_ROUNDS: usize = 12;
/// Clearing these bits leaves an address in its window.
const ALIGNMENT_BITS: u64 = 0xfff;

/// The spaces that a value may point into: none while it has not been looked at, and all of them
/// if it may be anything, a plain number too.
type Origins = SecondaryMap<Value, Spaces>;

/// Returns whether anything changed.
pub fn infer_address_spaces(function: &mut Function) -> bool {
    if !function.layout().any(|(_, inst)| matches!(function[inst].op, Op::Generic(_))) {
        return false;
    }
    let Some(origins) = find_origins(function) else { return false };
    let mut narrower = Narrower {
        origins,
        narrowed: function.value_map(None),
        phis: Vec::new(),
        has_changed: false,
    };
    function.rewrite(|builder, inst| narrower.visit(builder, inst));
    for &(old, new) in &narrower.phis {
        let ty = function.result(new).ty;
        function[new].operands =
            function[old].operands.iter().map(|&one| narrower.within(one, ty)).collect();
    }
    narrower.has_changed
}

fn find_origins(function: &Function) -> Option<Origins> {
    let mut origins = function.value_map(Spaces::empty());
    for _ in 0..MAX_ROUNDS {
        let mut has_changed = false;
        for (_, inst) in function.layout() {
            for &result in &function[inst].results {
                let spaces = match function[result].ty {
                    Type::Wide => origins[result] | origin(function, &origins, &function[inst]),
                    _ => Spaces::GENERIC,
                };
                let spaces = if is_single(spaces) { spaces } else { Spaces::GENERIC };
                has_changed |= std::mem::replace(&mut origins[result], spaces) != spaces;
            }
        }
        if !has_changed {
            return Some(origins);
        }
    }
    None
}

fn is_single(spaces: Spaces) -> bool {
    spaces.bits().is_power_of_two()
}

fn origin_of(origins: &Origins, operand: Operand) -> Spaces {
    let other = if operand.is_undefined() { Spaces::empty() } else { Spaces::GENERIC };
    operand.value().map_or(other, |value| origins[value])
}

fn origin(function: &Function, origins: &Origins, instruction: &Instruction) -> Spaces {
    let of = |&operand: &Operand| origin_of(origins, operand);
    // What cancels a pointer makes a distance of it, which may be added to any other.
    let is_negation = |&operand: &Operand| {
        function
            .matches(operand, Op::Binary(Binary::Subtract))
            .is_some_and(|[left, _]| left.is_zero())
            || function
                .matches(operand, Op::Binary(Binary::Xor))
                .is_some_and(|[_, right]| right.bits() == Some(u64::MAX))
    };
    match (instruction.op, &instruction.operands[..]) {
        (Op::Generic(space), _) => space,
        (Op::Phi, choices) | (Op::Select, [_, choices @ ..]) => choices.iter().map(of).collect(),
        (Op::Binary(Binary::Add), [pointer, number])
        | (Op::Binary(Binary::Add), [number, pointer])
            if of(number) == Spaces::GENERIC && !is_negation(number) =>
        {
            of(pointer)
        }
        (Op::Binary(Binary::Subtract), [pointer, number]) if number.bits().is_some() => of(pointer),
        (Op::Binary(Binary::And), [pointer, mask])
            if mask.bits().is_some_and(|bits| !bits <= ALIGNMENT_BITS) =>
        {
            of(pointer)
        }
        _ => Spaces::GENERIC,
    }
}

struct Narrower {
    origins: Origins,
    /// For each generic address of one space, the address within it.
    narrowed: SecondaryMap<Value, Option<Operand>>,
    /// The phis of generic addresses, with their twins that have no operands yet.
    phis: Vec<(Inst, Inst)>,
    has_changed: bool,
}

impl Narrower {
    fn space_of(&self, operand: Operand) -> Option<Spaces> {
        Some(origin_of(&self.origins, operand)).filter(|&spaces| is_single(spaces))
    }

    fn within(&self, pointer: Operand, ty: Type) -> Operand {
        pointer.value().and_then(|value| self.narrowed[value]).unwrap_or(Operand::undefined(ty))
    }

    fn visit(&mut self, builder: &mut Builder, inst: Inst) {
        let instruction = &builder.function[inst];
        let base = instruction.position(Role::Base).map(|position| instruction.operands[position]);
        if let Some((base, space)) = base.and_then(|base| Some((base, self.space_of(base)?))) {
            return self.narrow_access(builder, inst, space, self.within(base, Type::Word));
        }
        if let Some(offset) = self.undone_conversion(builder.function, inst) {
            self.has_changed = true;
            let offset = builder.pack(offset, Operand::ZERO);
            return builder.replace(inst, &[offset]);
        }
        builder.keep(inst);
        if let [result] = builder.function[inst].results[..]
            && let Some(space) = self.space_of(builder.function.operand(result))
        {
            let ty = if space == Spaces::GLOBAL { Type::Wide } else { Type::Word };
            self.narrowed[result] = Some(self.repeat(builder, inst, ty));
        }
    }

    /// The local address, if the instruction computes it from a generic one that is known to be local.
    fn undone_conversion(&self, function: &Function, inst: Inst) -> Option<Operand> {
        let [_, generic] = function
            .matches(function.operand(*function[inst].results.first()?), Op::FromGeneric)?;
        (self.space_of(generic) == Some(Spaces::LOCAL)).then(|| self.within(generic, Type::Word))
    }

    /// Does to addresses within a space, of type `ty`, what `inst` does to generic ones.
    fn repeat(&mut self, builder: &mut Builder, inst: Inst, ty: Type) -> Operand {
        let Instruction { op, operands, .. } = builder.function[inst].clone();
        match op {
            Op::Generic(_) => operands[1],
            Op::Phi => {
                let twin = builder.function.create(Op::Phi, &[ty], Operands::new(), builder.span);
                builder.keep(twin);
                self.phis.push((inst, twin));
                builder.function.result(twin)
            }
            _ => {
                let narrow = |&operand: &Operand| match operand.ty {
                    _ if self.space_of(operand).is_some() => self.within(operand, ty),
                    Type::Wide if ty == Type::Word => builder.low(operand),
                    _ => operand,
                };
                let operands: Operands = operands.iter().map(narrow).collect();
                builder.value(op, ty, &operands)
            }
        }
    }

    fn narrow_access(
        &mut self,
        builder: &mut Builder,
        inst: Inst,
        space: Spaces,
        address: Operand,
    ) {
        let Some(machine) = builder.function[inst].machine() else { return builder.keep(inst) };
        let results = builder.function[inst].results.clone();
        let report =
            results.last().copied().filter(|&last| builder.function[last].ty == Type::Predicate);
        let is_exchange = machine.has(Modifier::EXCH) || machine.has(Modifier::CAS);
        let opcode = match (machine.opcode, space) {
            (Opcode::QSPC, _) => {
                let window = match space {
                    Spaces::GLOBAL => machine.has(Modifier::G),
                    Spaces::LOCAL => machine.has(Modifier::L),
                    _ => machine.has(Modifier::S) || machine.has(Modifier::D),
                };
                self.has_changed = true;
                return builder.replace(inst, &[Operand::TRUE.inverted_if(!window)]);
            }
            (Opcode::LD, Spaces::GLOBAL) => Opcode::LDG,
            (Opcode::LD, Spaces::SHARED) => Opcode::LDS,
            (Opcode::LD, _) => Opcode::LDL,
            (Opcode::ST, Spaces::GLOBAL) => Opcode::STG,
            (Opcode::ST, Spaces::SHARED) => Opcode::STS,
            (Opcode::ST, _) => Opcode::STL,
            (Opcode::ATOM, Spaces::GLOBAL) if !machine.has(Modifier::CAST) => Opcode::ATOMG,
            // It would only report that it did nothing.
            (Opcode::ATOM, Spaces::SHARED) if report.is_some() && !is_exchange => {
                let nothing = |&result: &Value| match builder.function[result].ty {
                    Type::Predicate => Operand::FALSE,
                    ty => Operand::undefined(ty),
                };
                let nothing: Operands = results.iter().map(nothing).collect();
                self.has_changed = true;
                return builder.replace(inst, &nothing);
            }
            (Opcode::ATOM, Spaces::SHARED) if !machine.has(Modifier::RN) => Opcode::ATOMS,
            _ => return builder.keep(inst),
        };
        let instruction = &mut builder.function[inst];
        let mut narrowed = Machine { opcode, ..machine };
        if space != Spaces::GLOBAL {
            narrowed.modifiers =
                machine.modifiers.iter().filter(|&one| !is_about_caches(one)).collect();
            instruction.operands.retain(|operand| operand.role != Role::Descriptor);
        }
        instruction.op = narrowed.into();
        let bases = instruction.operands.iter_mut().filter(|operand| operand.role == Role::Base);
        bases.for_each(|base| *base = address.with_role(Role::Base));
        if let Some(report) = report {
            instruction.results.pop();
            builder.substitution.insert(report, Operand::TRUE);
        }
        self.has_changed = true;
        builder.keep(inst);
    }
}

fn is_about_caches(modifier: Modifier) -> bool {
    use Modifier::*;
    matches!(
        modifier,
        E | EF | EL | LU | EU | NA | LTC64B | LTC128B | LTC256B | STRONG | MMIO | SM | GPU | SYS
    )
}
