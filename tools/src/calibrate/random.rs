//! Random loops of arithmetic and shared memory, timed by the clock register.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use rayon::prelude::*;
use warpsmith::asm::{self, Controls};
use warpsmith_analysis::{
    cycles::{Conditions, USUAL_MEMORY_LATENCY, estimate},
    hazard,
};
use warpsmith_runner::{Backend, Buffer, ElementType, Gpu, Launch};

use super::Sample;

const TRIPS: u32 = 400;
/// The threads that give each of the four schedulers one warp.
const THREADS_A_ROUND: u32 = 128;
const REGISTERS: Range<u32> = 8..60;

/// `$1`, `$2` and `$4` stand for random runs of that many registers. Each has a relative frequency.
const FORMS: [(&str, f32); 19] = [
    ("FFMA $1, $1, $1, $1", 8.0),
    ("FMUL $1, $1, $1", 4.0),
    ("FADD $1, $1, 1", 4.0),
    ("IADD3 $1, $1, $1, RZ", 4.0),
    ("LOP3.LUT $1, $1, $1, $1, 0x96, !PT", 4.0),
    ("SHF.R.W.U32 $1, $1, 0x7, $1", 4.0),
    ("MOV $1, $1", 4.0),
    ("IMAD $1, $1, $1, $1", 4.0),
    ("IMAD.WIDE.U32 $2, $1, $1, $2", 4.0),
    ("HFMA2 $1, $1, $1, $1", 4.0),
    ("F2FP.F16.F32.PACK_AB $1, $1, $1", 4.0),
    ("DFMA $2, $2, $2, $2", 4.0),
    ("HMMA.16816.F32 $4, $4, $2, $4", 1.0),
    ("MUFU.EX2 $1, $1", 1.0),
    ("F2I.NTZ $1, $1", 1.0),
    ("SHFL.BFLY PT, $1, $1, 0x1, 0x1f", 1.0),
    ("LDS $1, [R4+0x400]", 1.0),
    ("LDS.128 $4, [R5+0x400]", 1.0),
    ("STS [R4+0x800], $1", 1.0),
];

/// Each thread stores the clock before and after its loop.
const KERNEL: &str = r#".sass 1
.target sm_90
.kernel "loop"
.register_count 64
.barrier_count 1
.shared_size 4096
.shared_alignment 16
.parameters [{"offset": 0, "size": 8}, {"offset": 8, "size": 4}]
    S2R R2, SR_TID.X
    LDC R0, c[0x0][0x218]
    ULDC.64 UR4, c[0x0][0x208]
    LOP3.LUT R3, R2, 0x1f, RZ, 0xc0, !PT
    IMAD R4, R3, 0x4, RZ
    IMAD R5, R3, 0x10, RZ
    VIADD R0, R0, 0x0
    BAR.SYNC.DEFER_BLOCKING 0x0
    CS2R.32 R6, SR_CLOCKLO
top:
    VIADD R0, R0, 0xffffffff
    ISETP.NE.AND P0, PT, R0, RZ, PT
BODY
    @P0 BRA `(top)
    CS2R.32 R7, SR_CLOCKLO
    LDC.64 R4, c[0x0][0x210]
    IMAD.WIDE.U32 R4, R2, 0x8, R4
    STG.E.64 desc[UR4][R4.64], R6
    EXIT
end:
    BRA `(end)
"#;

pub fn measure(seeds: Range<u64>) -> Result<Vec<Sample>> {
    let mut gpu = Gpu::new(&["calibrate", "--gpu-worker"], Duration::from_secs(20));
    let loops = seeds.clone().into_par_iter().map(make).collect::<Result<Vec<_>>>()?;
    let sample = |(seed, (cubin, warps, estimated)): (u64, (Vec<u8>, u32, f64))| {
        let measured = time(&mut gpu, &cubin, warps)?;
        Ok(Sample { name: format!("seed {seed}, {warps} warps"), estimated, measured })
    };
    seeds.zip(loops).map(sample).collect()
}

/// A cubin, how many warps a scheduler is to have, and the model's estimate for that.
fn make(seed: u64) -> Result<(Vec<u8>, u32, f64)> {
    let mut random = Rng::with_seed(seed);
    let text = KERNEL.replace("BODY", &body(&mut random));
    let cubin = asm::assemble(&text, Controls::Recomputed)?.cubin;
    let (kernel, warps) = (&cubin.kernels[0], 1 << random.u32(..4));
    let conditions =
        Conditions { warps, warps_of_block: warps, memory_latency: USUAL_MEMORY_LATENCY };
    Ok((
        cubin.write(),
        warps,
        estimate(kernel, &hazard::instructions(kernel)?, conditions)[1].cycles,
    ))
}

/// A mix of a few of the forms.
fn body(random: &mut Rng) -> String {
    let count = random.usize(2..=5);
    let mut pool = Vec::new();
    for (form, frequency) in random.choose_multiple(FORMS, count) {
        pool.extend(std::iter::repeat_n(form, 1 + (8.0 * frequency * random.f32()) as usize));
    }
    let mut text = String::new();
    for _ in 0..random.usize(16..200) {
        let mut parts = pool[random.usize(..pool.len())].split('$');
        text.extend(parts.next());
        for part in parts {
            let size = u32::from(part.as_bytes()[0] - b'0');
            text += &format!("R{}{}", random.u32(REGISTERS) / size * size, &part[1..]);
        }
        text.push('\n');
    }
    text
}

fn time(gpu: &mut Gpu, cubin: &[u8], warps: u32) -> Result<f64> {
    let threads = warps * THREADS_A_ROUND;
    let mut launch = Launch::new("loop", [1; 3], [threads, 1, 1]);
    launch.pass_buffer(Buffer::output("clocks", ElementType::U32, vec![0; 8 * threads as usize]));
    launch.pass_bytes(TRIPS.to_le_bytes());
    let execution = gpu.execute(&launch, cubin)?;
    let clocks = Vec::from_iter(
        execution.outputs["clocks"].as_chunks().0.iter().map(|word| i32::from_le_bytes(*word)),
    );
    let since_first = || clocks.iter().map(|clock| clock.wrapping_sub(clocks[0]));
    let elapsed = since_first().max().unwrap_or(0) - since_first().min().unwrap_or(0);
    Ok(f64::from(elapsed) / f64::from(TRIPS * warps))
}

#[cfg(test)]
mod tests {
    use warpsmith_cubin::Cubin;

    use super::*;

    #[test]
    fn random_loops_have_no_hazards() {
        for seed in 0..16 {
            let (cubin, _, estimated) = make(seed).unwrap();
            let kernel = &Cubin::read(&cubin).unwrap().kernels[0];
            assert_eq!(hazard::check(kernel, &hazard::instructions(kernel).unwrap()), []);
            assert!(estimated >= 16.0);
        }
    }
}
