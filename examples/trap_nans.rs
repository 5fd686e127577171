//! An assembler that instruments kernels: a thread traps as soon as it computes a NaN.
//!
//! It takes ptxas's options, and `--only=TEXT` for the functions that have the text in their names.
//! docs/internals/research.md measures it.

use std::{env, ffi::OsString, process::ExitCode};

use warpsmith::research::{Build, Function, Modifier, Op, Opcode, Operand, Pass, Position, Type};

fn instrument(function: &mut Function) {
    function.rewrite(|builder, inst| {
        builder.keep(inst);
        let instruction = &builder.function[inst];
        if !matches!(instruction.opcode(), Some(Opcode::FADD | Opcode::FMUL | Opcode::FFMA)) {
            return;
        }
        let result = builder.function.operand(instruction.results[0]);
        let test = Op::machine(Opcode::FSETP, &[Modifier::NAN, Modifier::AND]);
        let is_nan = builder.value(test, Type::Predicate, &[result, result, Operand::TRUE]);
        let trap = Op::machine(Opcode::BPT, &[Modifier::TRAP]);
        let trap =
            builder.function.create(trap, &[], [Operand::literal(1)][..].into(), builder.span);
        builder.function[trap].set_guard(is_nan);
        builder.keep(trap);
    });
}

/// It runs before the optimizer moves anything, so that it sees only what the program computes, and
/// after products have been fused into sums, so that it changes no rounding.
fn pass(only: String) -> Pass {
    Pass::new("trap-nans", Position::After("contract"), move |function, name| {
        if name.contains(&only) {
            instrument(function);
        }
    })
}

fn main() -> ExitCode {
    let own = |word: &OsString| Some(word.to_str()?.strip_prefix("--only=")?.to_owned());
    let (ours, others): (Vec<_>, Vec<_>) = env::args_os().skip(1).partition(|it| own(it).is_some());
    let only = ours.last().and_then(own).unwrap_or_default();
    warpsmith::cli::assemble_with(others, |options| options.added_passes.push(pass(only.clone())))
}

#[test]
fn only_a_nan_in_a_chosen_kernel_traps() {
    use warpsmith_runner::{Buffer, ElementType, Launch, Role};
    let ptx = ".version 8.0\n.target sm_90\n.address_size 64
        .visible .entry cancel(.param .u64 data) {
            .reg .f32 %x; .reg .b64 %data;
            ld.param.u64 %data, [data];
            ld.global.f32 %x, [%data];
            sub.f32 %x, %x, %x;
            st.global.f32 [%data], %x;
            ret;
        }";
    let traps = |only: &str, input: f32| {
        let mut options = warpsmith::Options::new(warpsmith::Architecture::SM_90);
        options.added_passes.push(pass(only.into()));
        let mut launch = Launch::new("cancel", [1; 3], [1; 3]);
        let bytes = input.to_le_bytes().into();
        launch.pass_buffer(Buffer::new("data", ElementType::F32, 4, bytes, Role::Scratch));
        let cubin = warpsmith::assemble(ptx, &options).unwrap().cubin;
        launch.run(&mut warpsmith_emulator::Emulator::default(), &cubin).is_err()
    };
    assert!(traps("can", f32::INFINITY));
    assert!(!traps("can", 1.5) && !traps("other", f32::INFINITY));
}
