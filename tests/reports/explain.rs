//! `--explain` and the JSON report.

use serde_json::{Value, json};

use super::{printed, ptx_of, warpsmith};

/// A loop that multiplies and adds, with an array that is indexed by a variable.
pub const SAMPLE: &str = r#".version 8.0
.target sm_90
.address_size 64
.file 1 "sample.cu"
.visible .entry sample(.param .u64 data, .param .u32 count) {
    .local .align 4 .b8 table[64];
    .reg .pred %more;
    .reg .b32 %left;
    .reg .f32 %sum, %item, %square;
    .reg .b64 %data, %slot, %table;
    .loc 1 2 0
    ld.param.u64 %data, [data];
    ld.param.u32 %left, [count];
    ld.global.f32 %sum, [%data];
    mov.u64 %table, table;
again:
    .pragma "nounroll";
    .loc 1 4 0
    mul.wide.u32 %slot, %left, 4;
    add.u64 %slot, %slot, %table;
    ld.local.f32 %item, [%slot];
    mul.f32 %square, %item, %item;
    add.f32 %sum, %sum, %square;
    st.local.f32 [%slot+4], %sum;
    .loc 1 3 0
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra again;
    .loc 1 5 0
    st.global.f32 [%data], %sum;
    ret;
}
"#;

fn report(ptx: &str, options: &[&str]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    printed(ptx, &[options, &["--report", path.to_str().unwrap()]].concat());
    let mut report: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(report["version"], 1);
    report["kernels"][0].take()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn advised_options(kernel: &Value) -> Vec<&str> {
    items(&kernel["advice"][0]["options"]).map(|word| word.as_str().unwrap()).collect()
}

#[test]
fn the_loop_and_values_at_fault_are_named_and_the_advice_removes_the_spills() {
    let ptx = ptx_of("polymul-spill");
    let kernel = report(&ptx, &["-maxrregcount=32"]);
    let lines = Vec::from_iter(ptx.lines());
    let line = |number: &Value| lines[number.as_u64().unwrap() as usize - 1];

    let at_fault = &kernel["pressure"]["loop"];
    assert!(
        line(&at_fault["last_line"])
            .ends_with(&format!("{};", at_fault["label"].as_str().unwrap()))
    );
    // Both polynomials, of 28 coefficients each, are live throughout.
    assert!(kernel["pressure"]["peak"].as_u64().unwrap() > 56);
    let worst = &kernel["spills"][0];
    assert_eq!(
        [&worst["loop"], &worst["loop_depth"], &worst["cause"]],
        [at_fault, &json!(1), &json!("pressure")]
    );
    let named = Vec::from_iter(
        items(&kernel["spills"]).filter(|it| it["name"].as_str().unwrap().starts_with('%')),
    );
    assert!(named.len() >= 28);
    for spill in named {
        let result = line(&spill["defined"]["ptx_line"]).split_whitespace().nth(1).unwrap();
        assert_eq!(result.trim_end_matches(','), spill["name"]);
    }
    let loads: u64 = items(&kernel["spills"]).map(|spill| spill["loads"].as_u64().unwrap()).sum();
    assert_eq!(kernel["spill_load_bytes"], 4 * loads);
    assert!(items(&kernel["code"]).any(|instruction| instruction["is_spill"] == true));

    let followed = report(&ptx, &advised_options(&kernel));
    assert_eq!([&followed["spill_load_bytes"], &followed["spills"]], [&json!(0), &json!([])]);
}

#[test]
fn advice_about_launch_bounds_can_be_followed() {
    let ptx = ptx_of("polymul").replacen(")\n{", ")\n.maxntid 512, 1, 1\n.minnctapersm 2\n{", 1);
    let kernel = report(&ptx, &[]);
    assert_eq!(kernel["register_limit"], json!({ "count": 64, "set_by": "launch_bounds" }));
    assert!(kernel["advice"][0]["message"].as_str().unwrap().contains("(512, 2) to (512, 1)"));
    assert_eq!(report(&ptx, &advised_options(&kernel))["spill_load_bytes"], 0);
}

#[test]
fn the_text_speaks_in_the_terms_of_the_source() {
    let text = printed(SAMPLE, &["--explain"]);
    let wanted = [
        "No spills",
        "Local variables: 64 bytes, which are not spills\n    At sample.cu:4: table (64 bytes)",
        "1 x mul.f32 + add.f32 -> FFMA, rounded once: line 23",
        "loop again (lines 19-28, sample.cu:3): ",
        "%sum",
        "8 blocks of 256 threads (assumed; see --block-size)",
    ];
    wanted.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in\n{text}"));
}

#[test]
fn the_next_step_of_occupancy_is_exact() {
    let occupancy = |bytes: u64| {
        report(SAMPLE, &["--block-size=128", &format!("--dynamic-shared={bytes}")])["occupancy"]
            .take()
    };
    let now = occupancy(80_000);
    assert_eq!([&now["blocks"], &now["limiter"]], [&json!(2), &json!("shared memory")]);
    let enough = 80_000 - now["next_step"]["shared_bytes_less"].as_u64().unwrap();
    assert_eq!([&occupancy(enough)["blocks"], &occupancy(enough + 1)["blocks"]], [3, 2]);
}

#[test]
fn a_report_does_not_change_the_cubin_and_bad_requests_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("k.ptx"), ptx_of("call-conventions")).unwrap();
    let cubin = |options: &[&str]| {
        assert!(
            warpsmith(folder.path(), [&["k.ptx", "-o", "k.cubin"], options].concat())
                .status
                .success()
        );
        std::fs::read(folder.path().join("k.cubin")).unwrap()
    };
    assert_eq!(
        cubin(&[]),
        cubin(&["--explain", "--report=k.json,k.html", "--emit=cfg,sass=k.sass"])
    );
    for (option, complaint) in [
        ("--report=k.txt", "must end in .json or .html"),
        ("--report=absent/k.json", "could not be written"),
        ("--emit=tokens", "these can: lowered"),
        ("--block-size=2000", "from 1 to 1024"),
    ] {
        let output = warpsmith(folder.path(), ["k.ptx", option]);
        assert_eq!(output.status.code(), Some(255));
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{output:?}");
    }
}

#[test]
fn the_graph_has_the_edge_that_closes_a_loop() {
    let graph = printed(SAMPLE, &["--emit=cfg"]);
    assert!(
        graph.starts_with("digraph \"sample\" {") && graph.contains("b1 -> b1 [style=bold];"),
        "{graph}"
    );
}
