//! Every form assembles whatever is known of its operands, as in code that is never reached.

use rayon::prelude::*;
use warpsmith::{
    Architecture, OptimizationLevel, Options,
    ptx::{Opcode, Version, signatures::EXAMPLE_DECLARATIONS},
};

use crate::common;

/// How many mnemonics are taken from each line of the signature table.
const SAMPLE: usize = 3;

/// What the registers that the examples name first hold. All the others are undefined.
const PROLOGUES: [&str; 5] = [
    "",
    "mov.b32 %b32_0, 0; mov.b64 %b64_0, 0;",
    "mov.u32 %b32_0, %tid.x;",
    "mov.u64 %b64_0, %clock64;",
    "mov.u32 %b32_0, %ctaid.x; mov.b64 %b64_0, {%b32_1, %b32_0};",
];

fn examples(opcode: Opcode, architecture: Architecture) -> Vec<String> {
    let mut examples = Vec::new();
    for signature in opcode.signatures() {
        let mnemonics = signature.mnemonics(opcode);
        for mnemonic in mnemonics.iter().step_by(mnemonics.len().div_ceil(SAMPLE).max(1)) {
            let forms = mnemonic.forms().unwrap_or_default().into_iter().filter(|form| {
                form.requirements.iter().all(|it| it.check(Version::NEWEST, architecture).is_ok())
            });
            examples.extend(forms.map(|form| form.example(mnemonic)));
        }
    }
    examples
}

fn assemble(body: &str, architecture: Architecture, level: OptimizationLevel) -> common::Outcome {
    let source = format!(
        ".version {}\n.target {architecture}\n.address_size 64\n.func callee() {{ ret; }}
        .entry k() .maxnreg 232 {{ {EXAMPLE_DECLARATIONS} {body}
        st.shared.b32 [0], %b32_0; st.shared.b64 [8], %b64_0; @%b1_0 st.shared.b16 [4], %b16_0; }}",
        Version::NEWEST
    );
    let mut options = Options::new(architecture);
    (options.level, options.verify) = (level, true);
    common::check_hazards(&warpsmith::assemble(&source, &options)?.cubin)
}

#[test]
fn undefined_and_null_operands_have_encodings() {
    let mut faults = Vec::<String>::new();
    for architecture in ["sm_75", "sm_80", "sm_89", "sm_90a"].map(|name| name.parse().unwrap()) {
        let examples = Opcode::ALL.iter().flat_map(|&opcode| examples(opcode, architecture));
        let examples = Vec::from_iter(examples);
        let fault = |example: &String| {
            let levels = [OptimizationLevel::O0, OptimizationLevel::O3];
            let mut trials = PROLOGUES.iter().flat_map(|first| levels.map(|level| (first, level)));
            trials.find_map(|(prologue, level)| {
                let body = format!("{prologue} {example}");
                let error = assemble(&body, architecture, level).err()?.to_string();
                let is_refusal = error.contains("not supported") && !error.contains("Internal");
                (!is_refusal).then(|| format!("{architecture} {level:?} {body:.200}: {error:.200}"))
            })
        };
        assert!(examples.len() > 500);
        faults.par_extend(examples.par_iter().filter_map(fault));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
