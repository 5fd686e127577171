//! The way of one launch from a file to the multiprocessors, as `run --explain` tells it.

use std::{
    fmt::{self, Display, Formatter},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use warpsmith_analysis::{AssumedLaunch, OccupancyReport, cycles::USUAL_MULTIPROCESSORS};
use warpsmith_cubin::{Cubin, Kernel};
use warpsmith_isa::Target;

use crate::{Argument, Launch, Pointer, Step, launch::volume};

const SHOWN_BYTES: usize = 16;

/// What the driver says about the GPU, and about a launch on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceFacts {
    pub name: String,
    pub multiprocessors: u32,
    /// For each step.
    pub resident_blocks: Vec<u32>,
}

/// Where the time went, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Phases(pub Vec<(String, Duration)>);

impl Phases {
    pub fn time<T>(&mut self, name: &str, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = work();
        self.0.push((name.into(), start.elapsed()));
        outcome
    }
}

pub struct LaunchPath<'a> {
    pub launch: &'a Launch,
    pub cubin: &'a Cubin,
    pub target: &'a Target,
    pub device: Option<&'a DeviceFacts>,
    pub phases: &'a Phases,
}

impl Display for LaunchPath<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for (index, step) in self.launch.steps.iter().enumerate() {
            let kernel =
                step.kernel_in(self.cubin, &self.launch.buffers).map_err(|_| fmt::Error)?;
            if self.launch.steps.len() > 1 {
                writeln!(out, "  Step {}: {}", index + 1, step.kernel.escape_debug())?;
            }
            self.write_arguments(out, step, kernel)?;
            self.write_waves(out, index, kernel)?;
        }
        writeln!(out, "  Time")?;
        let mut phases = self.phases.0.iter();
        phases.try_for_each(|(name, time)| {
            writeln!(out, "    {:10.3} ms  {name}", time.as_secs_f64() * 1e3)
        })
    }
}

impl LaunchPath<'_> {
    fn write_arguments(&self, out: &mut Formatter, step: &Step, kernel: &Kernel) -> fmt::Result {
        writeln!(out, "  Arguments, in constant bank 0")?;
        for (argument, parameter) in step.arguments.iter().zip(&kernel.parameters) {
            let offset = self.target.first_parameter(kernel.parameter_size()) + parameter.offset;
            writeln!(
                out,
                "    c[0x0][{offset:#05x}] {:5} bytes  {}",
                parameter.size,
                self.describe(argument)
            )?;
        }
        Ok(())
    }

    fn describe(&self, argument: &Argument) -> String {
        let address = |pointer: &Pointer| {
            let name = self.launch.buffers[pointer.buffer].name.escape_debug();
            match pointer.offset {
                0 => format!("the address of {name}"),
                offset => format!("the address of {name} {offset:+}"),
            }
        };
        match argument {
            Argument::Pointer(pointer) => address(pointer),
            Argument::TensorMap(map) => format!("a tensor map at {}", address(&map.base)),
            Argument::Texture(texture) => {
                format!("the handle of texels at {}", address(&texture.base))
            }
            Argument::Bytes { bytes, pointers } => {
                let mut text = Vec::from_iter(
                    bytes.iter().take(SHOWN_BYTES).map(|byte| format!("{byte:02x}")),
                )
                .join(" ");
                text.extend((bytes.len() > SHOWN_BYTES).then_some(" ..."));
                text.extend(
                    pointers
                        .iter()
                        .map(|(at, pointer)| format!(", {} at byte {at}", address(pointer))),
                );
                text
            }
        }
    }

    fn write_waves(&self, out: &mut Formatter, index: usize, kernel: &Kernel) -> fmt::Result {
        let step = &self.launch.steps[index];
        let threads = Some(volume(step.block) as u32);
        let assumed = AssumedLaunch { threads, dynamic_shared: step.shared };
        let occupancy = OccupancyReport::new(self.target, kernel, assumed);
        let (registers, shared) = (kernel.register_count, occupancy.shared_bytes);
        writeln!(
            out,
            "  Blocks, with {registers} registers a thread and {shared} bytes of shared memory"
        )?;
        occupancy
            .to_string()
            .split_inclusive(". ")
            .try_for_each(|it| writeln!(out, "    {}", it.trim_end()))?;
        let (multiprocessors, resident) = match self.device {
            Some(&DeviceFacts { ref name, multiprocessors, ref resident_blocks }) => {
                let resident_blocks = resident_blocks[index];
                let verdict =
                    if resident_blocks == occupancy.blocks { "agrees" } else { "differs" };
                writeln!(
                    out,
                    "    The driver {verdict}: {resident_blocks} on each of the {multiprocessors} multiprocessors of the {name}."
                )?;
                (multiprocessors, resident_blocks)
            }
            None => {
                writeln!(
                    out,
                    "    An H100 SXM or an H200 has {USUAL_MULTIPROCESSORS} multiprocessors."
                )?;
                (USUAL_MULTIPROCESSORS, occupancy.blocks)
            }
        };
        let (blocks, wave) =
            (volume(step.grid), u128::from(multiprocessors) * u128::from(resident));
        let Some(rest) = (blocks - 1).checked_rem(wave) else { return Ok(()) };
        let (waves, last) = (blocks as f64 / wave as f64, 100 * (rest + 1) / wave);
        writeln!(
            out,
            "    The grid of {blocks} makes {waves:.2} waves of {wave}; the last is {last}% full."
        )
    }
}
