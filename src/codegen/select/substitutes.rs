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
    Build, Builder, Float, Function, Inst, Machine, Op, Operand, Role, Source, Traits,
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
        let as_opcode = |opcode| Machine { opcode, ..machine };
        let instruction = &mut builder.function[inst];
        let replacement = match machine.opcode {
            Opcode::CGAERRBAR if lacks(Opcode::CGAERRBAR) => return,
            Opcode::F2FP if lacks(Opcode::F2FP) => {
                return narrow_separately(builder, inst, machine);
            }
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
