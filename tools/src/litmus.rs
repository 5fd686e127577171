//! Runs the small kernels that show how a warp diverges and meets. docs/internals/convergence.md has the rules.
//!
//! A file of `tools/litmus` is the body of a kernel for one warp, in which each lane leaves a word in
//! R4. Its second line has the outcome that Hopper gave: after `always` if the rules allow no other,
//! and otherwise after `may`.

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use warpsmith::asm::{self, Controls};
use warpsmith_emulator::Emulator;
use warpsmith_isa::WARP_SIZE;
use warpsmith_runner::{Backend, Buffer, ElementType, Failure, Gpu, Launch};

/// It leaves the lane's number in R0, and in R9 the address of an mbarrier that nothing arrives at.
/// The words at R9+0x10 and R9+0x20, and those from R10.64+0x400 on, are free. The first is zero.
const PROLOGUE: &str = r#".sass 1
.target sm_90a
.kernel "litmus"
.parameters[] {"offset":0,"size":8}
.register_count 32
.shared_size 64
.shared_alignment 16
.barrier_count 1
.mbarrier_count 1
.L_start:
    S2R R0, SR_LANEID
    LDC.64 R10, c[0x0][0x210]
    ULDC.64 UR4, c[0x0][0x208]
    IMAD.WIDE.U32 R2, R0, 0x4, R10
    MOV R4, RZ
    MOV R5, RZ
    MOV R9, 0x400
    STS [R9+0x10], RZ
    UMOV UR8, 0x400
    UMOV UR10, 0x1ffffe
    UMOV UR11, 0x7ffff800
    SYNCS.EXCH.64 URZ, [UR8], UR10
    FENCE.VIEW.ASYNC.S
"#;
const EPILOGUE: &str = "
    STG.E desc[UR4][R2.64], R4
    EXIT
.L_end:
    BRA `(.L_end)
";
const BUFFER_BYTES: usize = 2048;
const GPU_TIME_LIMIT: Duration = Duration::from_secs(2);
const GPU_RUNS: usize = 5;
const SEEDS: u64 = 32;
const HANG: &str = "hang";

/// Run the litmus kernels of convergence, and compare their outcomes with the recorded ones
#[derive(clap::Args)]
pub struct Arguments {
    /// Run them on the GPU, and not on the emulator
    #[arg(long)]
    gpu: bool,
    /// The folder that has them
    #[arg(default_value = "tools/litmus")]
    folder: std::path::PathBuf,
    #[arg(long, hide = true)]
    gpu_worker: bool,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        if self.gpu_worker {
            return Ok(Gpu::serve()?);
        }
        let mut gpu = self.gpu.then(|| Gpu::new(&["litmus", "--gpu-worker"], GPU_TIME_LIMIT));
        let (mut passed, mut failed) = (0, 0);
        for litmus in Litmus::read_all(&self.folder)? {
            let outcomes = match &mut gpu {
                Some(gpu) => litmus.on_gpu(gpu)?,
                None => litmus.on_emulator()?,
            };
            let (verdict, count) = if litmus.admits(&outcomes) {
                ("ok  ", &mut passed)
            } else {
                ("FAIL", &mut failed)
            };
            *count += 1;
            println!("{verdict} {}: {}", litmus.name, Vec::from_iter(outcomes).join(" | "));
        }
        println!("{passed} passed, {failed} failed");
        ensure!(failed == 0, "some outcomes are not as recorded");
        Ok(())
    }
}

struct Litmus {
    name: String,
    cubin: Vec<u8>,
    recorded: String,
    is_promised: bool,
}

impl Litmus {
    fn read_all(folder: &Path) -> Result<Vec<Self>> {
        let entries = fs::read_dir(folder).with_context(|| folder.display().to_string())?;
        let paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<BTreeSet<_>>>()?;
        paths
            .iter()
            .map(|path| Self::read(path).with_context(|| path.display().to_string()))
            .collect()
    }

    fn read(path: &Path) -> Result<Self> {
        let body = fs::read_to_string(path)?;
        let (is_promised, recorded) = match body.lines().nth(1).and_then(|it| it.split_once(": ")) {
            Some(("// always", outcome)) => (true, outcome.into()),
            Some(("// may", outcome)) => (false, outcome.into()),
            _ => bail!("line 2 has no outcome"),
        };
        let text = [PROLOGUE, &body, EPILOGUE].concat();
        let asm::Reassembled { cubin, hazards } = asm::assemble(&text, Controls::Recomputed)?;
        ensure!(hazards.is_empty(), "{hazards:?}");
        let name = path.file_stem().unwrap_or_default().display().to_string();
        Ok(Self { name, cubin: cubin.write(), recorded, is_promised })
    }

    /// The recorded outcome must be among them, and the only one if the rules promise it.
    fn admits(&self, outcomes: &BTreeSet<String>) -> bool {
        outcomes.contains(&self.recorded) && (!self.is_promised || outcomes.len() == 1)
    }

    fn on_emulator(&self) -> Result<BTreeSet<String>> {
        (0..SEEDS).map(|seed| self.outcome(&mut Emulator { seed, ..Emulator::default() })).collect()
    }

    fn on_gpu(&self, gpu: &mut Gpu) -> Result<BTreeSet<String>> {
        let runs = if self.recorded == HANG { 1 } else { GPU_RUNS };
        (0..runs).map(|_| self.outcome(gpu)).collect()
    }

    /// `LANES=WORD` for each word that some lanes left, from the lowest lane on.
    fn outcome(&self, backend: &mut dyn Backend) -> Result<String> {
        let mut launch = Launch::new("litmus", [1; 3], [WARP_SIZE, 1, 1]);
        launch.pass_buffer(Buffer::output("out", ElementType::U32, vec![0; BUFFER_BYTES]));
        let execution = match backend.execute(&launch, &self.cubin) {
            Err(Failure::Fault(fault))
                if fault.starts_with("deadlock") || fault.starts_with("no result") =>
            {
                return Ok(HANG.into());
            }
            execution => execution.with_context(|| self.name.clone())?,
        };
        let mut groups = Vec::<(u32, u32)>::new();
        for (lane, &bytes) in (0..WARP_SIZE).zip(execution.outputs["out"].as_chunks().0) {
            let word = u32::from_le_bytes(bytes);
            match groups.iter_mut().find(|group| group.1 == word) {
                Some(group) => group.0 |= 1 << lane,
                None => groups.push((1 << lane, word)),
            }
        }
        Ok(Vec::from_iter(groups.iter().map(|(lanes, word)| format!("{lanes:08x}={word:x}")))
            .join(" "))
    }
}

#[test]
fn the_emulator_agrees_with_hardware() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("litmus");
    Arguments { gpu: false, folder, gpu_worker: false }.run().unwrap();
}
