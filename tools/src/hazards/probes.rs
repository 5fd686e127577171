//! Kernels of two dependent steps. With nothing to fill the gap, ptxas leaves the least it can.

use warpsmith::{Architecture, ptx};

const STEPS: &str = include_str!("../../data/probe-steps.txt");

/// One module for each first step, with a kernel for each step that can follow it, and one of
/// guarded steps that write the same register.
pub fn modules(architecture: Architecture) -> Vec<String> {
    let header = format!(".version 8.8\n.target {architecture}\n.address_size 64\n");
    let exists = |line: &&str| {
        let module = header.clone() + &kernel(0, &step(line, "%x", "%result"));
        !line.starts_with('#') && ptx::check(&module, architecture).is_ok()
    };
    let groups: Vec<Vec<_>> =
        (STEPS.split("\n\n").skip(1)).map(|group| group.lines().filter(exists).collect()).collect();
    let [values, tests, choices, guarded] = &groups[..] else {
        panic!("the steps come in four groups")
    };
    let module = |first: &str, seconds: &[&str]| {
        let kernels = seconds.iter().enumerate().map(|(number, second)| {
            kernel(number, &(step(first, "%x", "%between") + &step(second, "%between", "%result")))
        });
        header.clone() + &kernels.collect::<String>()
    };
    let of_values = values.iter().map(|first| module(first, values));
    let of_tests = tests.iter().map(|first| module(first, choices));
    let overwrites =
        guarded.iter().flat_map(|first| guarded.iter().map(move |second| (first, second)));
    let overwrites = overwrites.enumerate().map(|(number, (first, second))| {
        let guards = "setp.eq.u32 %p, %v, 1; setp.eq.u32 %s, %w, 1; mov.b32 %result, %tid.x;";
        let (first, second) = (step(first, "%x", "%result"), step(second, "%z", "%result"));
        kernel(number, &format!("{guards} {first} {}", second.replace("@%p", "@%s")))
    });
    of_values.chain(of_tests).chain([header.clone() + &overwrites.collect::<String>()]).collect()
}

fn step(text: &str, input: &str, output: &str) -> String {
    let text = text.replace("%i", input).replace("%o", output);
    format!(
        "{{ .reg .b32 %t<3>; .reg .b64 %d, %f; .reg .b16 %h, %g; .reg .pred %q, %r; {text} }}\n"
    )
}

fn kernel(number: usize, body: &str) -> String {
    format!(
        ".entry k{number}(.param .u64 data, .param .u64 handle) {{
        .reg .b32 %x, %y, %z, %v, %w, %between, %result;
        .reg .b64 %a, %e, %texture;
        .reg .pred %p, %s;
        ld.param.u64 %texture, [handle];
        ld.param.u64 %a, [data];
        mov.u32 %x, %tid.x;
        mad.wide.u32 %a, %x, 128, %a;
        ld.global.v4.b32 {{%y, %z, %v, %w}}, [%a];
        ld.global.b32 %x, [%a+16];
        mov.b64 %e, {{%v, %w}};
        {body}
        st.global.b32 [%a], %result;
        }}\n"
    )
}
