//! Calls to a few fixed functions and to random ones, from wherever a program has got to.

use crate::fuzz::{
    generator::{Context, Generator},
    program::{Class, Node},
};

/// A function from a word and a double word to a double word.
struct Routine {
    name: &'static str,
    /// It finds its arguments in `%a` and `%b`, and leaves its result in `%b`.
    body: &'static str,
    meaning: fn(u64, u64) -> u64,
}

const ROUTINES: [Routine; 3] = [
    Routine {
        name: "scaled_sum",
        body: "mad.wide.u32 %b, %a, 77, %b;",
        meaning: |a, b| b.wrapping_add(77 * a),
    },
    // Threads leave its loop at different times.
    Routine {
        name: "tripled_often",
        body: "and.b32 %a, %a, 7;\nAGAIN:\nsetp.eq.u32 %done, %a, 0;\n@%done bra END;\n\
               mul.lo.u64 %b, %b, 3;\nsub.u32 %a, %a, 1;\nbra AGAIN;\nEND:",
        meaning: |a, b| b.wrapping_mul(3u64.pow(a as u32 & 7)),
    },
    // It has a frame of its own.
    Routine {
        name: "chosen_byte",
        body: ".local .align 8 .b8 bytes[8];\nst.local.b64 [bytes], %b;\nand.b32 %a, %a, 7;\n\
               mov.u64 %b, bytes;\nmad.wide.u32 %b, %a, 1, %b;\nld.local.s8 %b, [%b];",
        meaning: |a, b| (b >> (8 * (a & 7))) as i8 as u64,
    },
];

/// The name, the header and the body of each function that programs may call.
pub fn routines() -> impl Iterator<Item = (&'static str, String, String)> {
    let ordinary = ROUTINES.iter().map(|Routine { name, body, .. }| {
        let header = format!(".func (.param .b64 result) {name}(.param .b32 a, .param .b64 b)");
        let body = format!(
            ".reg .pred %done;\n.reg .b32 %a;\n.reg .b64 %b;\n\
             ld.param.b32 %a, [a];\nld.param.b64 %b, [b];\n{body}\nst.param.b64 [result], %b;\nret;"
        );
        (*name, header, body)
    });
    ordinary.chain([("out_of_bounds", ".func out_of_bounds()".into(), "trap;".into())])
}

/// A call to a function that is made of random steps.
pub fn callee(generator: &mut Generator) {
    if generator.context.may_nest() {
        let context =
            Context { is_in_callee: true, loops: Vec::new(), ..generator.context.clone() };
        let (callee, body) = (generator.callee(), generator.nested(context, |_| ()));
        generator.push(Node::Call(callee, body));
    }
}

pub fn step(generator: &mut Generator) {
    let Routine { name, meaning, .. } = ROUTINES[generator.random.usize(..ROUTINES.len())];
    let (a, b) = (generator.value(Class::B32), generator.value(Class::B64));
    let target = generator.destination(Class::B64);
    let text = format!(
        "{{\n.param .b32 a;\n.param .b64 b;\n.param .b64 result;\n\
         st.param.b32 [a], {a};\nst.param.b64 [b], {b};\n\
         call (result), {name}, (a, b);\nld.param.b64 {target}, [result];\n}}"
    );
    generator.action(None, text, move |block, thread| {
        block.write(target, thread, meaning(block.read(a, thread)?, block.read(b, thread)?));
        Ok(())
    });
}
