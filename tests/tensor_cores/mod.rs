//! What the loops of matrix products look like, and what is said of the waits that are added.

use rayon::prelude::*;
use warpsmith::cli::parse_options;
use warpsmith_analysis::hazard;
use warpsmith_cubin::Cubin;
use warpsmith_isa::{
    INSTRUCTION_SIZE, Instruction, Opcode, Operand, RegisterFile,
    timing::{Class, Pipe},
};

use crate::common;

/// The code of a module's first kernel, and its notes with their lines.
struct Compiled {
    code: Vec<Instruction>,
    notes: Vec<(usize, String)>,
}

fn compile(source: &str) -> Compiled {
    let options = parse_options(["-arch=sm_90a"]).unwrap();
    let assembled = warpsmith::assemble(source, &options).unwrap();
    common::check_hazards(&assembled.cubin).unwrap();
    let notes = assembled.warnings.into_iter().map(|note| {
        let before = &source[..=note.span.unwrap().start as usize];
        (before.lines().count(), note.message)
    });
    let code = hazard::instructions(&Cubin::read(&assembled.cubin).unwrap().kernels[0]).unwrap();
    Compiled { code, notes: notes.collect() }
}

fn class(instruction: &Instruction) -> Class {
    instruction.class()
}

fn is_product(instruction: &Instruction) -> bool {
    class(instruction).pipe() == Pipe::Tensor
}

fn is_wait(instruction: &Instruction) -> bool {
    class(instruction) == Class::WarpgroupWait
}

fn is_copy(instruction: &Instruction) -> bool {
    let is_move = instruction.opcode == Opcode::MOV || instruction.to_string().contains("IMAD.MOV");
    is_move && instruction.reads().any(|run| run.file == RegisterFile::General)
}

fn is_spill(instruction: &Instruction) -> bool {
    matches!(instruction.opcode, Opcode::LDL | Opcode::STL)
}

fn count(code: &[Instruction], test: fn(&Instruction) -> bool) -> usize {
    code.iter().filter(|&instruction| test(instruction)).count()
}

impl Compiled {
    /// The innermost of the loops that have products.
    fn main_loops(&self) -> Vec<&[Instruction]> {
        let mut loops: Vec<std::ops::Range<usize>> = Vec::new();
        let ends = |it: &Instruction| it.opcode == Opcode::EXIT && it.guard.is_null();
        for (end, branch) in self.code.iter().enumerate() {
            if let (Opcode::BRA, Some(&Operand::Target(to))) =
                (branch.opcode, branch.sources.last())
                && let start = (to / INSTRUCTION_SIZE) as usize
                && let Some(body) = self.code.get(start..end)
                && body.iter().any(is_product)
                && !body.iter().any(ends)
                && loops.last().is_none_or(|inner| inner.end < start)
            {
                loops.push(start..end);
            }
        }
        loops.into_iter().map(|range| &self.code[range]).collect()
    }
}

/// A kernel whose `body` starts on line 10, with `FENCE`, `COMMIT`, `WAIT`, and `x += A` for a
/// product into the accumulator `x` of `words` registers. `EACH x` repeats a line for all of those.
fn kernel(words: usize, body: &str) -> String {
    let list = |name: &str, count| Vec::from_iter((0..count).map(|word| format!("%{name}{word}")));
    let expand = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        ["FENCE"] => "wgmma.fence.sync.aligned;".into(),
        ["COMMIT"] => "wgmma.commit_group.sync.aligned;".into(),
        ["WAIT", pending] => format!("wgmma.wait_group.sync.aligned {pending};"),
        [sum, assign @ ("+=" | "="), left] => format!(
            "wgmma.mma_async.sync.aligned.m64n{}k32.s32.s8.s8 {{{}}}, {}, tile, {};",
            2 * words,
            list(sum, words).join(","),
            if left == "tile" { left.into() } else { format!("{{{}}}", list(left, 4).join(",")) },
            u8::from(assign == "+="),
        ),
        ["EACH", name, ref rest @ ..] => String::from_iter(
            list(name, words).iter().map(|word| rest.join(" ").replace('?', word)),
        ),
        _ => line.into(),
    };
    let body = Vec::from_iter(body.lines().map(expand)).join("\n");
    format!(
        ".version 8.7
         .target sm_90a
         .address_size 64
         .visible .entry k(.param .u64 place, .param .u64 first, .param .u32 trips) {{
         .reg .b32 %x<128>, %y<128>, %a<4>, left;
         .reg .b64 out, tile;
         .reg .pred p;
         ld.param.u64 out, [place]; ld.param.u64 tile, [first]; ld.param.u32 left, [trips];
         ld.global.v4.b32 {{%a0, %a1, %a2, %a3}}, [out];
         {body}
         ret; }}"
    )
}

const NEXT_TRIP: &str =
    "add.u64 tile, tile, 64; sub.u32 left, left, 1; setp.ne.u32 p, left, 0; @p bra again;";
const STORE_X: &str = "EACH x st.volatile.global.b32 [out], ?;";

#[test]
fn a_rescaled_accumulator_goes_round_a_loop_in_flight() {
    let compiled = compile(&kernel(
        64,
        &format!(
            "EACH x mov.b32 ?, 0;
             again:
             FENCE
             y = tile
             COMMIT
             WAIT 0
             EACH y xor.b32 %a0, %a0, ?;
             EACH x mul.lo.u32 ?, ?, %a0;
             FENCE
             x += a
             COMMIT
             {NEXT_TRIP}
             WAIT 0
             {STORE_X}"
        ),
    ));
    let [body] = compiled.main_loops()[..] else { panic!("there is one loop") };
    assert_eq!(compiled.notes, []);
    assert_eq!([is_wait, is_spill].map(|test| count(body, test)), [1, 0]);
    assert!(count(body, is_copy) <= 4 && body.iter().all(|it| it.opcode != Opcode::R2UR));
}

#[test]
fn a_missing_wait_is_added_after_the_loop_and_not_in_it() {
    let body =
        format!("EACH x mov.b32 ?, 0;\nagain:\nFENCE\nx += tile\nCOMMIT\n{NEXT_TRIP}\n{STORE_X}");
    let compiled = compile(&kernel(32, &body));
    let note = "A wgmma.wait_group is added here, where '%x0' is still in flight";
    assert_eq!(compiled.notes, [(16, note.into())]);
    assert_eq!([&compiled.code, compiled.main_loops()[0]].map(|code| count(code, is_wait)), [1, 0]);
}

#[test]
fn a_missing_fence_is_added() {
    let body = format!(
        "FENCE\nx = tile\nCOMMIT\nWAIT 0\nadd.u32 %x2, %x2, 1;\nx += tile\nCOMMIT\nWAIT 0\n{STORE_X}"
    );
    let note = "A wgmma.fence is added here, since '%x2' is used after the last one";
    assert_eq!(compile(&kernel(4, &body)).notes, [(15, note.into())]);
}

#[test]
fn accumulators_that_do_not_fit_together_take_turns() {
    let body = format!(
        "FENCE\nx = tile\ny = tile\nCOMMIT\nWAIT 0\n{STORE_X}\n{}",
        STORE_X.replace('x', "y")
    );
    let note = "A wgmma.wait_group is added here, since there are too few registers to keep '%x0' in flight";
    assert_eq!(compile(&kernel(128, &body)).notes, [(12, note.into())]);
}

/// A case of the corpus, its main loops, and the most waits and register copies in one of them.
#[rustfmt::skip]
const CORPUS: [(&str, usize, usize, usize); 18] = [
    ("triton-tensor/attention-bwd-d64", 2, 2, 4),
    ("triton-tensor/attention-fwd-d128", 1, 1, 4),
    ("triton-tensor/attention-fwd-d64", 2, 1, 4),
    ("triton-tensor/linear-gelu", 1, 1, 0),
    ("triton-tensor/matmul-bf16-128x128", 1, 1, 0),
    ("triton-tensor/matmul-f16-128x256", 1, 1, 0),
    ("triton-tensor/matmul-fp8", 1, 1, 0),
    ("triton-tensor/matmul-int8", 1, 1, 0),
    ("triton-tensor/matmul-mma-32x64", 1, 0, 2),
    ("triton-tensor/matmul-persistent", 1, 2, 12),
    ("triton-tensor/matmul-split-k", 1, 1, 0),
    ("triton-tensor/matmul-tf32", 1, 1, 0),
    ("triton-tensor/matmul-tma", 1, 1, 0),
    ("triton-tensor/matmul-warp-specialised", 2, 1, 4),
    ("hopper/cutlass-f16-cooperative", 1, 1, 2),
    ("hopper/mma-pipelined", 1, 0, 16),
    ("hopper/wgmma-gemm", 1, 1, 0),
    // One of its loops passes 32 scalars on to the next trip by copies.
    ("inductor/flex-attention-bwd", 4, 2, 32),
];

#[test]
fn the_corpus_stays_pipelined_without_spills_or_copied_accumulators() {
    let Some(corpus) = common::corpus() else { return };
    CORPUS.into_par_iter().for_each(|(case, loop_count, waits, copies)| {
        let source = std::fs::read_to_string(corpus.join(case).join("kernel.ptx")).unwrap();
        let compiled = compile(&source);
        assert_eq!(compiled.notes, [], "{case}");
        assert!(compiled.main_loops().len() >= loop_count, "{case}");
        for body in compiled.main_loops() {
            let found = [is_wait, is_copy, is_spill].map(|test| count(body, test));
            assert!(found[0] <= waits && found[1] <= copies && found[2] == 0, "{case}: {found:?}");
        }
    });
}
