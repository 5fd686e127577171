//! Adds a pass to the assembler: `(a & b) + (a | b)` becomes `a + b`.
//!
//! Run it with `cargo run --example add_pass`. docs/internals/research.md goes through it.

use warpsmith::{
    Architecture, Options, assemble,
    research::{Binary, Function, Op, Operand, Pass, Position},
};

const PTX: &str = "
.version 8.0
.target sm_90
.address_size 64
.visible .entry mix(.param .u64 data) {
    .reg .b32 %a, %b, %both, %either, %sum;
    .reg .b64 %data;
    ld.param.u64 %data, [data];
    ld.global.v2.u32 {%a, %b}, [%data];
    and.b32 %both, %a, %b;
    or.b32 %either, %b, %a;
    add.u32 %sum, %both, %either;
    st.global.u32 [%data], %sum;
    ret;
}";

/// The `a` and `b` of `a & b` and `a | b`, if that is what the two operands are.
fn common_operands(function: &Function, both: Operand, either: Operand) -> Option<[Operand; 2]> {
    let [a, b] = function.matches(both, Op::Binary(Binary::And))?;
    let others = function.matches(either, Op::Binary(Binary::Or))?;
    (others == [a, b] || others == [b, a]).then_some([a, b])
}

fn unmix(function: &mut Function) {
    for (_, inst) in Vec::from_iter(function.layout()) {
        if let (Op::Binary(Binary::Add), &[left, right]) =
            (function[inst].op, function[inst].sources())
            && let Some(operands) =
                common_operands(function, left, right).or(common_operands(function, right, left))
        {
            // The `and` and the `or` are left to the removal of dead code.
            function[inst].operands = operands[..].into();
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut options = Options::new(Architecture::SM_90);
    options.verify = true;
    options.print_after.push("pipes".into());
    println!("Without the pass:\n{}", assemble(PTX, &options)?.listings);

    options
        .added_passes
        .push(Pass::new("unmix", Position::Optimized, |function, _| unmix(function)));
    println!("With it:\n{}", assemble(PTX, &options)?.listings);
    Ok(())
}

#[test]
fn the_pass_works_on_a_function_in_text() {
    let text = "block0:
        v0: word = and c[0][0x210], c[0][0x214]
        v1: word = or c[0][0x214], c[0][0x210]
        v2: word = add v1, v0
        exit";
    let mut function: Function = text.parse().unwrap();
    unmix(&mut function);
    assert!(function.to_string().contains("v2: word = add c[0][0x210], c[0][0x214]"));
}

#[test]
fn the_pass_removes_the_logic_from_the_kernel() {
    let mut options = Options::new(Architecture::SM_90);
    options.print_after.push("pipes".into());
    assert!(assemble(PTX, &options).unwrap().listings.contains("LOP3"));
    options
        .added_passes
        .push(Pass::new("unmix", Position::Optimized, |function, _| unmix(function)));
    assert!(!assemble(PTX, &options).unwrap().listings.contains("LOP3"));
}
