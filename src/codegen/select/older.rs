//! Replaces the instructions that a machine before Hopper lacks.
//!
//! Everything before this speaks Hopper's language. What changes only an instruction's spelling
//! waits until the code is final: see `codegen::retarget`.

use half::bf16;
use warpsmith_isa::{
    Generation::{Sm75, Sm86},
    Modifier::*,
    Modifiers, Opcode, Target,
};

use super::null::avoid_null_registers;
use crate::ir::{Build, Builder, Function, Inst, Machine, Op, Operand, Role, Source, Traits};

/// The selector of `PRMT` that joins the low halves of two words.
const LOW_HALVES: Operand = Operand::word(0x5410);

pub fn use_older_instructions(function: &mut Function, target: &Target) {
    let generation = target.generation;
    function.rewrite(|builder, inst| {
        // No branch asks all lanes by itself.
        if builder.function[inst].op == Op::BranchIfAny {
            let condition = builder.function[inst].operands[0];
            builder.function[inst].operands[0] = builder.test(Opcode::VOTE, &[ANY], &[condition]);
        }
        let Some(machine) = builder.function[inst].machine() else { return builder.keep(inst) };
        let as_opcode = |opcode| Machine { opcode, ..machine };
        let instruction = &mut builder.function[inst];
        let replacement = match machine.opcode {
            Opcode::CGAERRBAR => return,
            Opcode::F2FP if generation == Sm75 => return narrow_separately(builder, inst, machine),
            Opcode::VIMNMX => as_opcode(Opcode::IMNMX),
            Opcode::I2FP if generation < Sm86 => {
                as_opcode(Opcode::I2F).without(F32).without(FROM_S32)
            }
            Opcode::HADD2 if machine.has(BF16_V2) => {
                let ones = Operand::word(0x1_0001 * u32::from(bf16::ONE.to_bits()));
                instruction.operands.insert(1, ones);
                as_opcode(Opcode::HFMA2)
            }
            Opcode::HMUL2 if machine.has(BF16_V2) => {
                instruction.operands.insert(2, Operand::ZERO.negated());
                as_opcode(Opcode::HFMA2)
            }
            Opcode::ATOMS if machine.has(POPC) && generation == Sm75 => {
                instruction.operands.insert(instruction.sources().len(), Operand::word(1));
                machine.without(POPC).without(INC).with(ADD)
            }
            Opcode::BAR if generation == Sm75 || !machine.traits.contains(Traits::ALIGNED) => {
                machine.without(DEFER_BLOCKING)
            }
            Opcode::ATOM | Opcode::ATOMG if machine.has(CAS) && generation == Sm75 => {
                let end = instruction.sources().len();
                avoid_null_registers(
                    builder,
                    inst,
                    end - if machine.has(_64) { 4 } else { 2 }..end,
                );
                with_descriptor(builder.function, inst, machine, target)
            }
            _ => with_descriptor(builder.function, inst, machine, target),
        };
        builder.function[inst].op = replacement.into();
        builder.keep(inst);
    });
}

/// Turing has no descriptors, and Ampere must be told when one is a cache policy.
fn with_descriptor(
    function: &mut Function,
    inst: Inst,
    machine: Machine,
    target: &Target,
) -> Machine {
    let Some(first) = function[inst].position(Role::Descriptor) else { return machine };
    if target.generation == Sm75 {
        function[inst].operands.drain(first..first + 2);
        return machine;
    }
    let descriptor = function[inst].operands[first];
    let load = function.definition(descriptor).filter(|it| it.opcode() == Some(Opcode::ULDC));
    let usual = Source::Constant { bank: 0, offset: target.bank0.global_descriptor };
    let is_usual = load.map_or(descriptor, |load| load.operands[0]).source == usual;
    if is_usual { machine } else { machine.with(POLICY) }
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
