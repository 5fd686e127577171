//! The assembler's side of the preloaded library: it takes the jobs of NVRTC, nvJitLink and the driver.

use std::{
    env,
    ffi::OsString,
    fmt::Display,
    io::{self, Write},
};

use warpsmith_cubin::{
    CudaRelease,
    fatbin::{self, Image, Kind},
};
use warpsmith_hook::{Answer, Caller, Job, Message, Task};
use warpsmith_isa::{Architecture, Suffix};

use super::{
    cache::{Cache, Entry},
    experiments,
    stand_in::Stamp,
    tally::Run,
};
use crate::{
    cli::embedded::{self, Source},
    ptx,
    report::explain::Subject,
};

/// The option of an object's PTX in a fatbin. The job knows better whether it will be linked.
const COMPILE_ONLY: [&str; 2] = ["--compile-only", "-c"];

/// Answers the job that is on standard input.
pub fn serve(stamp: &Stamp) -> io::Result<()> {
    let job = Job::of(&Message::receive(&mut io::stdin().lock())?);
    let server = Server { stamp, job: &job.ok_or(io::ErrorKind::InvalidData)? };
    let mut reply = Vec::new();
    server.answer().unwrap_or_else(|answer| answer).message().send(&mut reply)?;
    io::stdout().write_all(&reply).and_then(|()| io::stdout().flush())
}

/// What the driver would assemble PTX with this target for, on a GPU of that architecture.
pub fn jit_architecture(target: Architecture, gpu: Architecture) -> Architecture {
    if target.number == gpu.number && gpu.suffix == Suffix::Portable { target } else { gpu }
}

/// The images that a GPU can take, the best first. Of cubins, only those of its own generation run.
pub fn suitable<'a, 'b>(images: &'a [Image<'b>], gpu: u16) -> Vec<&'a Image<'b>> {
    let suits = |&&Image { kind, architecture: Architecture { number, suffix }, .. }: &&Image| {
        let is_known = if suffix == Suffix::Specific { number == gpu } else { number <= gpu };
        is_known && (kind != Kind::Cubin || number / 10 == gpu / 10)
    };
    let mut images = Vec::from_iter(images.iter().filter(suits));
    images.sort_by_key(|it| {
        std::cmp::Reverse((it.architecture.number, it.architecture.suffix != Suffix::Portable))
    });
    images
}

struct Server<'a> {
    stamp: &'a Stamp,
    job: &'a Job,
}

/// What becomes of a job's input for one architecture.
enum Part<'a> {
    Ptx { source: Source, options: Vec<String>, architecture: Architecture },
    Cubin(Image<'a>),
}

/// The error is an answer that ends the job early.
type Step<T> = Result<T, Answer>;

impl<'a> Server<'a> {
    fn answer(&self) -> Step<Answer> {
        let Job { task, architectures, input, .. } = self.job;
        // A name that is no architecture's is for the caller to complain of.
        let gpus = architectures.iter().map(|name| name.parse().or(Err(Answer::Pass)));
        let gpus = gpus.collect::<Step<Vec<Architecture>>>()?;
        match task {
            Task::Offer => {
                gpus.into_iter().try_for_each(|gpu| self.take(gpu)).map(|()| Answer::Accepted)
            }
            Task::Concede => Err(self.concede(String::from_utf8_lossy(input))),
            Task::CountForeign => {
                Run::Foreign.record();
                Ok(Answer::Pass)
            }
            Task::Assemble | Task::AssembleFatbin | Task::AssembleUnlessLto => self.assemble(&gpus),
        }
    }

    fn release(&self) -> CudaRelease {
        let [major, minor] = self.job.release;
        CudaRelease::new(major as u8, minor as u8)
    }

    /// As for ptxas, what is in a module never decides who assembles it.
    fn take(&self, architecture: Architecture) -> Step<()> {
        if self.release() < self.release().nearest_known() {
            return Err(self.concede(format_args!("CUDA {}", self.release().major)));
        }
        if self.stamp.takes(architecture) { Ok(()) } else { Err(self.concede(architecture)) }
    }

    /// Leaves something to the caller's own assembler, unless that is forbidden.
    fn concede(&self, what: impl Display) -> Answer {
        let caller = self.job.caller.name();
        if !self.stamp.forbids_handing_over() {
            Run::LeftTo { caller: caller.into(), what: what.to_string() }.record();
            return Answer::Pass;
        }
        self.refuse(format_args!(
            "warpsmith does not take {what}, and --strict forbids leaving it to {caller}"
        ))
    }

    fn refuse(&self, reason: impl Display) -> Answer {
        let reason = format!("ptxas fatal   : {reason}");
        let log = format!("{reason}\n");
        Run::Refused { reason }.record();
        Answer::Refused { log }
    }

    fn assemble(&self, gpus: &[Architecture]) -> Step<Answer> {
        let parts = gpus.iter().filter_map(|&gpu| self.part_for(gpu).transpose());
        let parts = parts.collect::<Step<Vec<_>>>()?;
        if parts.iter().all(|part| matches!(part, Part::Cubin(_))) {
            return Ok(Answer::Pass);
        }
        let (mut images, mut log) = (Vec::new(), String::new());
        for part in parts {
            images.push(match part {
                Part::Cubin(image) => image,
                Part::Ptx { source, options, architecture } => {
                    let entry = self.compile(source, options, architecture)?;
                    log += &entry.log;
                    Image::of_cubin(entry.cubin).map_err(|error| self.refuse(error))?
                }
            });
        }
        let is_bare = gpus.len() == 1 && self.job.task != Task::AssembleFatbin;
        let image = if is_bare { images.remove(0).stored.into() } else { fatbin::write(&images) };
        Ok(Answer::Assembled { image, log })
    }

    /// There is none if the input has nothing for the GPU.
    fn part_for(&self, gpu: Architecture) -> Step<Option<Part<'a>>> {
        let Job { task, caller, input, .. } = self.job;
        let of_ptx = |text: &[u8], options| {
            let source = Source::up_to_nul(text);
            let target = ptx::target_of(&source.text).filter(|_| *caller == Caller::Driver);
            let architecture = target.map_or(gpu, |target| jit_architecture(target, gpu));
            self.take(architecture).map(|()| Some(Part::Ptx { source, options, architecture }))
        };
        if !fatbin::holds_machine_code(input) {
            return of_ptx(input, Vec::new());
        }
        // The caller has its own words for a damaged file.
        let images = fatbin::images(input).or(Err(Answer::Pass))?;
        let images = suitable(&images, gpu.number);
        let best = |kind| images.iter().copied().find(|image| image.kind == kind);
        let is_library = input.starts_with(b"!<arch>");
        let is_forced = *caller == Caller::Driver
            && !is_library
            && env::var_os("CUDA_FORCE_PTX_JIT").is_some_and(|it| it == "1");
        match (best(Kind::Cubin), best(Kind::Ptx)) {
            _ if *task == Task::AssembleUnlessLto && best(Kind::Other).is_some() => {
                Err(Answer::Lto)
            }
            (Some(cubin), ptx) if ptx.is_none() || !is_forced => {
                Ok(Some(Part::Cubin(cubin.clone())))
            }
            (_, None) => Ok(None),
            // Only the linker knows which of its members are needed.
            _ if is_library => Err(self.concede("a static library with only PTX")),
            (_, Some(image)) => {
                let text = image
                    .contents()
                    .ok()
                    .filter(|text| ptx::target_of(&String::from_utf8_lossy(text)).is_some());
                let text = text.ok_or_else(|| self.concede("a fatbin whose PTX cannot be read"))?;
                let options =
                    image.options.split_whitespace().filter(|it| !COMPILE_ONLY.contains(it));
                of_ptx(&text, options.map(String::from).collect())
            }
        }
    }

    fn compile(
        &self,
        source: Source,
        own_options: Vec<String>,
        architecture: Architecture,
    ) -> Step<Entry> {
        let first = [
            format!("-arch={architecture}"),
            format!("--cuda-release={}", self.release().nearest_known()),
        ];
        let options = [&first[..], &own_options, &self.job.options].concat();
        let cache = Cache::of_user().filter(|_| self.job.caller == Caller::Driver);
        let slot = cache.map(|cache| cache.slot(self.stamp.build, &options, &source.text));
        let count = |entry: &Entry, is_cached| {
            Run::Served {
                caller: self.job.caller.name().into(),
                kernels: entry.kernels,
                is_cached,
            }
            .record();
        };
        if let Some(entry) = slot.as_ref().and_then(|slot| slot.read()) {
            Run::note_if_unproven(architecture);
            count(&entry, true);
            return Ok(entry);
        }
        let outcome =
            embedded::assemble_uncounted(source, options.into_iter().map(OsString::from).collect());
        let run = outcome.run();
        let Ok(embedded::Assembly { source, options, assembled }) = outcome.assembly else {
            run.record();
            return Err(Answer::Refused { log: outcome.info_log + &outcome.error_log });
        };
        let subject = Subject {
            name: &source.name,
            ptx: &source.text,
            options: &options,
            assembled: &assembled,
        };
        let entry = Entry {
            kernels: assembled.report.kernels.len(),
            cubin: experiments::apply(subject).map_err(|error| self.refuse(error))?.into(),
            log: outcome.info_log,
        };
        // A cache that cannot be written only makes the next run slower.
        _ = slot.map(|slot| slot.write(&entry));
        count(&entry, false);
        Ok(entry)
    }
}
