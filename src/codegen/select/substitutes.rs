//! The `older` pass: replaces the selected instructions that the target lacks by others that it
//! has.
//!
//! It needs selected code, which has the instructions of the reference generation, and runs before
//! legalization, since a substitute may have other operands. It leaves to `retarget` what changes
//! only an instruction's spelling, and to `legalize` and `retarget` the refusal of what has no
//! substitute.

use half::bf16;
use warpsmith_isa::{Feature, Modifier::*, Modifiers, Opcode, Target};

use super::null::avoid_null_registers;
use crate::ir::{
    Build, Builder, Float, Function, Inst, Machine, Op, Operand, Role, Source, Traits, Type, lut,
};

/// The selector of `PRMT` that joins the low halves of two words.
const LOW_HALVES: Operand = Operand::word(0x5410);

pub fn substitute_instructions(function: &mut Function, target: &Target) {
    let lacks = |opcode| !target.has_opcode(opcode);
    function.rewrite(|builder, inst| {
        if builder.function[inst].op == Op::BranchIfAny && !target.has(Feature::VOTING_BRANCH) {
            let condition = builder.function[inst].operands[0];
            builder.function[inst].operands[0] = builder.test(Opcode::VOTE, &[ANY], &[condition]);
        }
        let Some(machine) = builder.function[inst].machine() else { return builder.keep(inst) };
        if matches!(machine.opcode, Opcode::ATOM | Opcode::ATOMG) || machine.has(_256) {
            fit_offset(builder, inst, machine, target);
        }
        let as_opcode = |opcode| Machine { opcode, ..machine };
        let instruction = &mut builder.function[inst];
        let replacement = match machine.opcode {
            Opcode::CGAERRBAR if lacks(Opcode::CGAERRBAR) => return,
            Opcode::F2FP if lacks(Opcode::F2FP) => {
                return narrow_separately(builder, inst, machine);
            }
            Opcode::UTCATOMSWS => return fetch_uniform_results(builder, inst),
            Opcode::VIMNMX if lacks(Opcode::VIMNMX) => as_opcode(Opcode::IMNMX),
            Opcode::I2FP if lacks(Opcode::I2FP) => {
                as_opcode(Opcode::I2F).without(F32).without(FROM_S32)
            }
            Opcode::HADD2 if machine.has(BF16_V2) && !target.has(Feature::BFLOAT_ARITHMETIC) => {
                let ones = Operand::word(Float::both_halves(bf16::ONE.to_bits()));
                instruction.operands.insert(1, ones);
                as_opcode(Opcode::HFMA2)
            }
            Opcode::HMUL2 if machine.has(BF16_V2) && !target.has(Feature::BFLOAT_ARITHMETIC) => {
                instruction.operands.insert(2, Operand::ZERO.negated());
                as_opcode(Opcode::HFMA2)
            }
            Opcode::ATOMS if machine.has(POPC) && !target.has(Feature::COUNTING_ATOMICS) => {
                instruction.operands.insert(instruction.sources().len(), Operand::word(1));
                machine.without(POPC).without(INC).with(ADD)
            }
            Opcode::BAR if !can_defer(machine, target) => machine.without(DEFER_BLOCKING),
            Opcode::ATOM | Opcode::ATOMG
                if machine.has(CAS) && !target.has(Feature::NULL_SWAP_OPERANDS) =>
            {
                let end = instruction.sources().len();
                // The words that it compares and those that it stores are its last sources.
                let data_words = if machine.has(_64) { 4 } else { 2 };
                avoid_null_registers(builder, inst, end - data_words..end);
                with_descriptor(builder.function, inst, machine, target)
            }
            _ => with_descriptor(builder.function, inst, machine, target),
        };
        builder.function[inst].op = replacement.into();
        builder.keep(inst);
    });
}

/// Adds to the base of a global address an offset that the target has no room for.
fn fit_offset(builder: &mut Builder, inst: Inst, machine: Machine, target: &Target) {
    let instruction = &builder.function[inst];
    let Some(position) = instruction.position(Role::Offset) else { return };
    let [.., low, high, offset] = instruction.operands[..=position] else { return };
    let offset = offset.bits().unwrap_or(0) as i32;
    if target.generation.holds_offset(machine.opcode, machine.modifiers, offset) {
        return;
    }
    let (zero, add) = (Operand::ZERO, Op::machine(Opcode::IADD3, &[]));
    let terms = [low.plain(), Operand::word(offset as u32), zero];
    let sum = builder.emit(add, &[Type::Word, Type::Predicate], &terms);
    let terms = [high.plain(), Operand::word((offset >> 31) as u32), zero, sum[1], Operand::FALSE];
    let words = [sum[0], builder.word(Opcode::IADD3, &[X], &terms), zero];
    for (operand, word) in builder.function[inst].operands[position - 2..].iter_mut().zip(words) {
        *operand = word.with_role(operand.role);
    }
}

/// Has an instruction of the uniform datapath write its own files, and copies its results out.
fn fetch_uniform_results(builder: &mut Builder, inst: Inst) {
    builder.keep(inst);
    for index in 0..builder.function[inst].results.len() {
        let outer = builder.function[inst].results[index];
        let inner = builder.function.add_value_like(outer);
        builder.function[inner].definition = inst.into();
        builder.function[inst].results[index] = inner;
        let inner = builder.make_uniform(builder.function.operand(inner));
        let copy = match inner.ty {
            Type::Predicate => {
                let sources = [Operand::TRUE, Operand::TRUE, inner, Operand::literal(lut::C)];
                builder.test(Opcode::PLOP3, &[], &sources)
            }
            _ => builder.word(Opcode::MOV, &[], &[inner]),
        };
        builder.substitution.insert(outer, copy);
    }
}

fn can_defer(barrier: Machine, target: &Target) -> bool {
    target.has(match barrier.traits.contains(Traits::ALIGNED) {
        true => Feature::DEFERRED_BARRIERS,
        false => Feature::DEFERRED_DIVERGENT_BARRIERS,
    })
}

/// Drops the descriptor, or says that it is a cache policy, if the target wants that.
fn with_descriptor(
    function: &mut Function,
    inst: Inst,
    machine: Machine,
    target: &Target,
) -> Machine {
    let Some(first) = function[inst].position(Role::Descriptor) else { return machine };
    if !target.has(Feature::MEMORY_DESCRIPTORS) {
        function[inst].operands.drain(first..first + 2);
        return machine;
    }
    let descriptor = function[inst].operands[first];
    let load = function.definition(descriptor).filter(|it| it.opcode() == Some(Opcode::ULDC));
    let usual = Source::Constant { bank: 0, offset: target.bank0.global_descriptor };
    let is_usual = load.map_or(descriptor, |load| load.operands[0]).source == usual;
    if is_usual || !target.has(Feature::POLICY_FLAG) { machine } else { machine.with(POLICY) }
}

/// `F2FP.PACK_AB` as a conversion for each half.
fn narrow_separately(builder: &mut Builder, inst: Inst, machine: Machine) {
    let [high, low] = builder.function[inst].operands[..] else { return builder.keep(inst) };
    let conversion = Op::from(Machine::new(Opcode::F2F, machine.modifiers.without(PACK_AB)));
    let mut packed = builder.value(conversion, low.ty, &[low]);
    if !high.is_zero() {
        let high = builder.value(conversion, high.ty, &[high]);
        let join = Machine::new(Opcode::PRMT, Modifiers::NONE);
        packed = builder.value(join, low.ty, &[packed, LOW_HALVES, high]);
    }
    builder.replace(inst, &[packed]);
}
