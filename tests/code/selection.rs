//! The instructions that small pieces of PTX become.

use warpsmith::{Architecture, Options};
use warpsmith_cubin::Cubin;
use warpsmith_isa::{self as isa, Generation};

/// The instructions between the load of `%a`, `%b`, `%c` and `%d` and the store of `%a`.
fn select_with(body: &str, configure: impl FnOnce(&mut Options)) -> Vec<String> {
    let ptx = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.entry k() {{
        .reg .b32 %a, %b, %c, %d, %t, %u; .reg .pred %p, %q;
        mov.u32 %t, %tid.x;
        ld.shared.v4.b32 {{%a, %b, %c, %d}}, [%t];
        {body}
        st.shared.b32 [1024], %a;
        }}"
    );
    let mut options = Options::new(Architecture::SM_90);
    options.disabled_passes.push("pipes".into());
    configure(&mut options);
    let cubin = Cubin::read(&warpsmith::assemble(&ptx, &options).unwrap().cubin).unwrap();
    let code = cubin.kernels[0].code.iter().zip((0..).step_by(16));
    let texts = code
        .map(|(&word, address)| Generation::REFERENCE.decode(word, address).unwrap().to_string());
    let after_load = texts.skip_while(|text| !text.starts_with("LDS")).skip(1);
    after_load
        .take_while(|text| !text.starts_with("STS [0x400]") && !text.starts_with("EXIT"))
        .collect()
}

fn mnemonics(code: &[String]) -> Vec<&str> {
    code.iter().map(|text| text.split(' ').find(|word| !word.starts_with('@')).unwrap()).collect()
}

#[track_caller]
fn assert_selects(body: &str, expected: &[&str]) -> Vec<String> {
    let code = select_with(body, |_| ());
    assert_eq!(mnemonics(&code), expected, "{code:?}");
    code
}

#[test]
fn products_fuse_into_sums_unless_they_are_rounded() {
    assert_selects("mul.f32 %t, %a, %b; add.f32 %a, %t, %c;", &["FFMA"]);
    assert_selects("mul.rn.f32 %t, %a, %b; add.f32 %a, %t, %c;", &["FMUL", "FADD"]);
    assert_selects("mul.f32 %t, %a, %b; add.rn.f32 %a, %t, %c;", &["FMUL", "FADD"]);
    let code = select_with("mul.f32 %t, %a, %b; add.f32 %a, %t, %c;", |options| {
        options.fuse_multiply_add = false
    });
    assert_eq!(mnemonics(&code), ["FMUL", "FADD"]);
}

#[test]
fn a_product_with_another_use_is_not_fused() {
    let body = "mul.f32 %t, %a, %b; add.f32 %u, %t, %c; max.f32 %a, %t, %u;";
    assert_selects(body, &["FMUL", "FADD", "FMNMX"]);
}

#[test]
fn signs_become_operand_modifiers() {
    let code = assert_selects("abs.f32 %t, %a; neg.f32 %u, %t; max.f32 %a, %u, %b;", &["FMNMX"]);
    assert!(code[0].contains("-|R"), "{code:?}");
}

#[test]
fn integer_operations_fuse() {
    assert_selects("add.s32 %t, %a, %b; sub.s32 %a, %t, %c;", &["IADD3"]);
    assert_selects("shl.b32 %t, %a, 3; add.s32 %a, %t, %b;", &["LEA"]);
    assert_selects("mul.lo.s32 %t, %a, %b; add.s32 %a, %c, %t;", &["IMAD"]);
    assert_selects(
        "and.b32 %t, %a, %b; not.b32 %u, %a; and.b32 %u, %u, %c; xor.b32 %a, %t, %u;",
        &["LOP3.LUT"],
    );
    assert_selects("shl.b32 %t, %a, 5; shr.u32 %u, %a, 27; or.b32 %a, %t, %u;", &["SHF.L.U32.HI"]);
}

#[test]
fn a_sum_of_three_negates_one_source_at_most() {
    // A register, a constant, a uniform register and an immediate. The last sum keeps `%d` uniform.
    let kinds = ["%a", "%c", "%d", "5"];
    let triples =
        kinds.iter().flat_map(|x| kinds.iter().flat_map(move |y| kinds.map(|z| (x, y, z))));
    for (first, second, third) in triples {
        for inner in ["add", "sub"] {
            let body = format!(
                "mov.u32 %c, %ntid.x; mov.u32 %d, %ctaid.x;
                {inner}.s32 %t, {first}, {second}; sub.s32 %a, {}, %t;
                add.s32 %u, %d, %c; mad.lo.s32 %a, %a, %u, %b;",
                third.replace("%a", "%b")
            );
            let code = select_with(&body, |_| ());
            let negations = |text: &String| text.matches('-').count() - text.matches("-0x").count();
            assert!(code.iter().all(|text| negations(text) <= 1), "{body}: {code:?}");
        }
    }
}

#[test]
fn comparisons_chain() {
    let body = "setp.lt.s32 %p, %a, %b; setp.gt.f32 %q, %c, %d; or.pred %p, %p, %q; selp.b32 %a, %b, 7, %p;";
    assert_selects(body, &["ISETP.LT.AND", "FSETP.GT.OR", "SEL"]);
}

#[test]
fn constants_deep_in_an_address_become_its_offset() {
    let code = assert_selects(
        "add.s32 %t, %b, 3; shl.b32 %t, %t, 2; ld.shared.b32 %a, [%t+4];",
        &["SHF.L.U32", "LDS"],
    );
    assert!(code[1].contains("+0x10]"), "{code:?}");
}

#[test]
fn a_short_branch_becomes_a_guard() {
    let body = "setp.eq.s32 %p, %b, %c; @%p bra SKIP; ld.shared.b32 %a, [%d]; SKIP:";
    let code = assert_selects(body, &["ISETP.EQ.U32.AND", "LDS"]);
    assert!(code[1].starts_with("@!P"), "{code:?}");
}

#[test]
fn equal_values_are_computed_once_and_dead_ones_not_at_all() {
    let body = "min.s32 %t, %a, %b; min.s32 %u, %a, %b; popc.b32 %c, %c; mul.lo.s32 %a, %t, %u;";
    assert_selects(body, &["VIMNMX", "IMAD"]);
}

#[test]
fn only_a_divergent_loop_gets_a_convergence_barrier() {
    let with_bound = |bound| {
        let body = format!(
            "mov.u32 %t, 0; mov.u32 %u, {bound}; AGAIN: mul.lo.s32 %a, %a, %a; add.s32 %t, %t, 1;
            setp.lt.s32 %p, %t, %u; @%p bra AGAIN;"
        );
        select_with(&body, |_| ()).iter().filter(|text| text.starts_with("BSYNC")).count()
    };
    assert_eq!([with_bound("%b"), with_bound("%ctaid.x")], [1, 0]);
}

#[test]
fn a_loop_of_a_few_known_trips_is_no_loop() {
    let body = "mov.u32 %t, 0; AGAIN: mul.lo.s32 %a, %a, %a; add.s32 %t, %t, 2;
        setp.lt.s32 %p, %t, 5; @%p bra AGAIN;";
    assert_selects(body, &["IMAD"; 3]);
}

#[test]
fn a_second_shuffle_of_the_same_word_is_dropped() {
    let body = "shfl.sync.bfly.b32 %t, %a, 1, 31, -1; shfl.sync.bfly.b32 %u, %a, 1, 31, -1;
        mul.lo.s32 %a, %t, %u;";
    assert_selects(body, &["SHFL.BFLY", "IMAD"]);
}

#[test]
fn a_counter_is_not_uniform_where_lanes_break_from_an_inner_region() {
    let ptx = include_str!("../../ptx-tests/inner-break-counter/kernel.ptx");
    let assembled = warpsmith::assemble(ptx, &Options::new(Architecture::SM_90)).unwrap();
    let code = Cubin::read(&assembled.cubin).unwrap().kernels.remove(0).code;
    let words = code.iter().zip((0..).step_by(16));
    let opcodes = Vec::from_iter(
        words.map(|(&word, at)| Generation::REFERENCE.decode(word, at).unwrap().opcode),
    );
    assert!(opcodes.contains(&isa::Opcode::BREAK) && !opcodes.contains(&isa::Opcode::UIADD3));
}

#[test]
fn atomics_are_not_combined_on_a_counter_that_parted_lanes_may_disagree_on() {
    let combines_with = |stop| {
        let body = format!(
            "mov.u32 %t, 0; mov.u32 %u, %ctaid.x;
            AGAIN: .pragma \"nounroll\";
            setp.lt.s32 %q, {stop}, %t; @%q bra SKIP;
            INNER: ld.volatile.shared.b32 %c, [{stop}]; bar.warp.sync 1; setp.lt.s32 %q, {stop}, 7;
            @%q bra INNER;
            SKIP: atom.shared.add.u32 %d, [%t], 3; add.s32 %a, %a, %d;
            add.s32 %t, %t, 4; setp.lt.s32 %p, %t, %u; @%p bra AGAIN;"
        );
        mnemonics(&select_with(&body, |_| ())).contains(&"POPC")
    };
    assert_eq!([combines_with("%b"), combines_with("%u")], [false, true]);
}

#[test]
fn distant_halves_share_a_multiply_only_if_that_frees_a_factor() {
    let between = "st.volatile.shared.b32 [0], %d;".repeat(100);
    let multiplies_with = |last| {
        let body = format!(
            "mul.hi.u32 %t, %a, %b; st.shared.b32 [4], %t; {between}
            mul.lo.u32 %u, %a, %b; lop3.b32 %a, %u, {last}, %b, 0x96;"
        );
        mnemonics(&select_with(&body, |_| ())).iter().filter(|it| it.starts_with("IMAD")).count()
    };
    assert_eq!([multiplies_with("%c"), multiplies_with("%a")], [1, 2]);
}
