//! What is said of a cubin alone: its explanation, its hot loop, its lines and its live registers.

use std::fs;

use serde_json::Value;

use super::{explain::SAMPLE, warpsmith};

/// An outer loop that does the work, around one that copies four words.
const NESTED: &str = ".version 8.0\n.target sm_90\n.address_size 64
.visible .entry _Z6nestedPfi(.param .u64 data, .param .u32 count) {
    .shared .align 4 .b8 tile[4096];
    .reg .pred %more; .reg .b32 %left, %at; .reg .f32 %x, %sum; .reg .b64 %data;
    ld.param.u64 %data, [data];
    ld.param.u32 %left, [count];
    mov.f32 %sum, 0f00000000;
outer:
    .pragma \"nounroll\";
    mov.u32 %at, %tid.x;
copy:
    .pragma \"nounroll\";
    st.volatile.shared.u8 [%at+1024], %left;
    add.u32 %at, %at, 256;
    setp.lt.u32 %more, %at, 1024;
    @%more bra copy;
    ld.volatile.shared.f32 %x, [tile];
    WORK
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra outer;
    st.global.f32 [%data], %sum;
    ret;
}";

/// Assembles the module to `k.cubin` and runs the line. Gives what it prints, and any `k.json`.
fn after_assembling(ptx: &str, options: &str, line: &str) -> (String, Value) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("k.ptx"), ptx).unwrap();
    fs::write(folder.path().join("sample.cu"), "one\ntwo\nthree\nsum += square;\n").unwrap();
    let outputs = [&format!("k.ptx -o k.cubin {options}"), line]
        .map(|it| warpsmith(folder.path(), it.split_whitespace()));
    assert!(outputs.iter().all(|it| it.status.success()), "{outputs:?}");
    let json = serde_json::from_slice(&fs::read(folder.path().join("k.json")).unwrap_or_default());
    (String::from_utf8_lossy(&outputs[1].stdout).into(), json.unwrap_or_default())
}

#[test]
fn the_hot_loop_is_where_the_time_goes_and_not_the_deepest() {
    let ptx = NESTED.replace("WORK", &"fma.rn.f32 %sum, %sum, %x, %x;\n".repeat(64));
    let (text, report) =
        after_assembling(&ptx, "-lineinfo", "k.cubin --explain --report k.json --kernel nest");
    assert!(text.starts_with("kernel nested(float*, int)"), "{text}");
    let kernel = &report["kernels"][0];
    let hot = &kernel["regions"][kernel["hot_region"].as_u64().unwrap() as usize];
    assert_eq!((&hot["depth"], &hot["work"]["count"]), (&1.into(), &128.into()), "{text}");
    assert_eq!(
        (&kernel["regions"][2]["depth"], &kernel["regions"][2]["trips"]),
        (&2.into(), &4.into())
    );
}

#[test]
fn unrolling_leaves_the_work_of_an_element_alone() {
    let ptx = SAMPLE.replace(".pragma \"nounroll\";", "");
    let (text, report) = after_assembling(
        &ptx,
        "-lineinfo --unroll 4",
        "k.ptx --unroll 1 --explain --report k.json --beside k.cubin",
    );
    let flops = |kernel: &Value| {
        kernel["regions"][kernel["hot_region"].as_u64().unwrap() as usize]["work"]["count"].as_u64()
    };
    let kernel = &report["kernels"][0];
    assert_eq!([flops(kernel), flops(&kernel["beside"])], [Some(2), Some(8)], "{text}");
    assert!(kernel["beside"]["code"].as_array().unwrap().iter().any(|it| it["ptx_line"] == 24));
    assert!(
        text.contains("Beside k.cubin") && text.contains("At sample.cu:4: table (64 bytes)"),
        "{text}"
    );
}

#[test]
fn dis_shows_lines_and_live_registers() {
    let (text, _) =
        after_assembling(SAMPLE, "-lineinfo", "dis k.cubin --lines --live --kernel samp");
    assert!(text.contains("//## sample.cu:4  sum += square;"), "{text}");
    let live = |opcode: &str| {
        let line = text.lines().find(|line| line.contains(opcode)).unwrap();
        line.rsplit("//").next().unwrap().trim().to_owned()
    };
    // A store needs its address and its value.
    assert_eq!([live("STG"), live("EXIT")], ["3 live", "0 live"], "{text}");
}
