//! `mine-latencies`: the least gap that ptxas leaves between each two classes of instruction.

use std::path::PathBuf;

use anyhow::Result;
use warpsmith::Architecture;

use super::{
    gaps::{LeastGaps, Order, gaps},
    probes, samples,
};

const HEADER: &str = "\
# The least cycles that ptxas leaves between dependent instructions.
# Written by `warpsmith-tools mine-latencies`; docs/internals/machine.md explains it.
# FILE FIRST-CLASS USE SECOND-CLASS=CYCLES...
";

/// A longer gap before an overwrite is chance, and says nothing about the hardware.
const LONGEST_OVERWRITE_GAP: u8 = 13;

#[derive(clap::Args)]
pub struct Arguments {
    /// ptxas's cubins, or PTX for it to assemble. The built-in probes are always added
    files: Vec<PathBuf>,
    /// The architecture of the probes, and of the files
    #[arg(long, default_value = "sm_90a")]
    arch: Architecture,
}

impl Arguments {
    pub fn run(mut self) -> Result<()> {
        let folder = tempfile::tempdir()?;
        for (number, module) in probes::modules(self.arch).iter().enumerate() {
            let path = folder.path().join(format!("probe{number}.ptx"));
            std::fs::write(&path, module)?;
            self.files.push(path);
        }
        let mut least = LeastGaps::default();
        for gap in samples(&self.files, self.arch)?.iter().flat_map(|sample| gaps(&sample.code)) {
            let is_read = matches!(gap.pair.order, Order::ReadAfterWrite(_));
            if is_read || gap.cycles <= LONGEST_OVERWRITE_GAP {
                let cycles = least.0.entry(gap.pair).or_insert(gap.cycles);
                *cycles = gap.cycles.min(*cycles);
            }
        }
        print!("{HEADER}{least}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use warpsmith_isa::Generation;
    use warpsmith_isa::timing::Read;

    use super::super::gaps::Pair;
    use super::*;

    /// What the hazard checker asks for.
    fn figure(machine: Generation, Pair { file, first, is_high_word, order, second }: Pair) -> u8 {
        let word = is_high_word.into();
        match order {
            Order::ReadAfterWrite(read) => {
                machine.timing().latency(first, file, word, second, read)
            }
            Order::WriteAfterWrite { is_guarded } => {
                machine.timing().rewrite_latency(first, file, word, second, is_guarded)
            }
            Order::WriteAfterRead => machine.timing().write_after_read(first, file, second),
        }
    }

    /// The reads for which the table has less than ptxas was seen to leave. In every sample
    /// something else held the reader back, so the figure is that of the reader's neighbours.
    const INFERRED: &str = "\
R Alu Data MatrixAsync=7
R Vote Data Multiply=5
R Multiply Data RareAlu=5
R PairMove Data Shared=5
R MultiplyWide Data Branch=4 BlockBarrier=5
R MultiplyWide.high Data Branch=4 BlockBarrier=5
R MultiplyHigh Data MatrixDouble=7
R Half Data Multiply=5 MatrixDouble=7
R HalfCompare Data MatrixDouble=7
R HalfToFloat Data MatrixDouble=7
R Double Data MatrixDouble=11 Transaction=6
R MatrixTiny Data Transcendental=11 Constant=11 Shared=12 Texture=11
R MatrixSmall Data Transcendental=14 MatrixDouble=16 Constant=14 Texture=14
UR UniformAlu AddendLow MultiplyWide=6
UR UniformAlu AddendHigh MultiplyWide=6
UR UniformMove Data Bulk=2
UR UniformMove Address UniformMove=5
P Alu Guard CacheControl=13
P RareAlu Guard Float=13
P Vote Data Global=13
P HalfCompare Data RareAlu=5 Global=13
P Double Data Global=14";

    #[test]
    fn the_table_has_the_gaps_that_ptxas_leaves() {
        let figure = |pair| figure(Generation::Sm90, pair);
        let mined = LeastGaps::committed(Generation::Sm90).unwrap();
        let inferred = INFERRED.parse::<LeastGaps>().unwrap().0;
        assert!(mined.0.len() > 500);
        for (pair, least) in mined.0 {
            assert!(figure(pair) <= least, "ptxas leaves only {least} for {pair:?}");
            if let Order::ReadAfterWrite(_) = pair.order {
                assert_eq!(figure(pair), *inferred.get(&pair).unwrap_or(&least), "{pair:?}");
            }
        }
    }

    #[test]
    fn no_gap_on_another_machine_is_shorter_than_with_ptxas() {
        use Generation::*;
        let mut faults = String::new();
        for machine in [Sm75, Sm80, Sm86, Sm89, Sm100, Sm103, Sm120] {
            let mined = LeastGaps::committed(machine).unwrap();
            assert!(mined.0.len() > 500);
            for (&pair, &least) in &mined.0 {
                let Pair { file, first, is_high_word, order, second } = pair;
                // The low word of a product is never later than the high one.
                let high = mined.0.get(&Pair { is_high_word: true, ..pair });
                let least = high.map_or(least, |&high| least.min(high));
                // Nor is an addend read sooner than other data.
                let is_addend =
                    matches!(order, Order::ReadAfterWrite(Read::AddendLow | Read::AddendHigh));
                let as_data =
                    mined.0.get(&Pair { order: Order::ReadAfterWrite(Read::Data), ..pair });
                let least = as_data.filter(|_| is_addend).map_or(least, |&data| least.min(data));
                let (needed, word) = (figure(machine, pair), is_high_word.into());
                let left = match order {
                    // The scheduler does not tell an addend from other data.
                    Order::ReadAfterWrite(Read::AddendLow | Read::AddendHigh) => {
                        machine.timing().read_after_write(first, file, word, second, Read::Data)
                    }
                    Order::ReadAfterWrite(read) => {
                        machine.timing().read_after_write(first, file, word, second, read)
                    }
                    // More than a read would need is chance.
                    Order::WriteAfterWrite { is_guarded: true } => {
                        let left =
                            machine.timing().write_after_write(first, file, word, second, true);
                        let is_ample =
                            left >= machine.timing().latency(first, file, word, second, Read::Data);
                        if is_ample { least } else { left }
                    }
                    _ => least,
                };
                if !(needed..=left).contains(&least) {
                    faults +=
                        &format!("{machine:?} {pair:?}: {least} is not in {needed}..={left}\n");
                }
            }
        }
        assert!(faults.is_empty(), "{faults}");
    }
}
