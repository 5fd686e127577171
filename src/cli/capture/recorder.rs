//! Decides which launches to capture, stores them, and keeps count of the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};
use warpsmith_hints::short_name;

use indicatif::{HumanBytes, ProgressBar};
use rustc_hash::FxHashMap;
use twox_hash::XxHash3_128;
use warpsmith_hints::{MAX_LISTED, counted};
use warpsmith_runner::{
    Launch, Store,
    capture::{Event, Obstacle, Pending},
};

use super::{
    Choices,
    sources::{Source, Sources},
};

/// The most letters of a kernel's name that go into a case's.
const MAX_NAME_LENGTH: usize = 48;

/// A kernel is its name in an image, which is known by the hash of its bytes.
type KernelKey = (u128, String);

pub struct Recorder<'a> {
    store: Store,
    choices: &'a Choices,
    sources: Sources,
    /// The hash of each image that a process has loaded, and what each hash turned out to be.
    hashes: FxHashMap<(i32, u32), u128>,
    images: FxHashMap<u128, Result<Vec<Arc<Source>>, String>>,
    kernels: BTreeMap<KernelKey, Kernel>,
    case_count: usize,
    progress: ProgressBar,
}

#[derive(Default)]
struct Kernel {
    /// The launches that have been seen outside of graphs.
    seen: u32,
    is_captured: bool,
    /// Why the latest attempt failed.
    obstacle: Option<String>,
}

/// What a capture came to.
pub struct Summary {
    pub case_count: usize,
    kernel_count: usize,
    size: u64,
    /// The kernels of which nothing was captured, by the reason.
    pub missed: BTreeMap<String, Vec<String>>,
    /// The first ptxas that the program ran.
    pub ptxas: Option<PathBuf>,
}

/// The lock is not held while the launch is under way, as that may wait for another thread's.
pub fn handle(recorder: &Mutex<Recorder>, event: Event) {
    let lock =
        || -> MutexGuard<Recorder> { recorder.lock().unwrap_or_else(PoisonError::into_inner) };
    let mut pending = match event {
        Event::Assembled(words, _waiting) => {
            lock().sources.note_assembly(&words);
            return;
        }
        Event::Compiled(parts, _waiting) => {
            lock().sources.note_compilation(&parts);
            return;
        }
        Event::Launch(pending) => pending,
    };
    let Some((key, source, max_bytes)) = lock().admit(&mut pending) else { return };
    let launch = pending.record(&source.signatures[&key.1], max_bytes);
    // A later launch may well be outside of a graph.
    pending.wants_more |= launch == Err(Obstacle::Graph);
    drop(pending);
    lock().keep(key, &source, launch);
}

impl<'a> Recorder<'a> {
    pub fn new(store: Store, choices: &'a Choices) -> Self {
        let (sources, hashes, images, kernels) = Default::default();
        Self {
            store,
            choices,
            sources,
            hashes,
            images,
            kernels,
            case_count: 0,
            progress: ProgressBar::new_spinner(),
        }
    }

    /// If the launch is to be captured: its kernel, its module, and the bytes that it may take.
    fn admit(&mut self, pending: &mut Pending) -> Option<(KernelKey, Arc<Source>, u64)> {
        let Choices { launches, skip, max_launch_size, max_size, .. } = *self.choices;
        if !self.choices.wants(&pending.kernel) {
            return None;
        }
        let (hash, sources) = self.source_of(pending);
        let key = (hash, pending.kernel.clone());
        let kernel = self.kernels.entry(key.clone()).or_default();
        let source = sources.and_then(|all| {
            match all.into_iter().find(|it| it.signatures.contains_key(&key.1)) {
                _ if self.store.size >= u64::from(max_size) << 20 => {
                    Err("after the limit on the size of the cases".into())
                }
                Some(source) => Ok(source),
                None => Err("that their image's PTX lacks".into()),
            }
        });
        let source = source.map_err(|reason| kernel.obstacle = Some(reason)).ok()?;
        kernel.seen += 1;
        let wanted = skip.saturating_add(1)..=skip.saturating_add(launches);
        pending.wants_more = kernel.seen < *wanted.end();
        kernel.obstacle.get_or_insert_with(|| format!("launched no more than {skip} times"));
        wanted.contains(&kernel.seen).then_some((key, source, u64::from(max_launch_size) << 20))
    }

    fn source_of(&mut self, pending: &mut Pending) -> (u128, Result<Vec<Arc<Source>>, String>) {
        let Some(key) = pending.image_key() else {
            return (0, Err("from an image that the driver or a library loaded by itself".into()));
        };
        if let Some(&hash) = self.hashes.get(&key) {
            return (hash, self.images[&hash].clone());
        }
        let image = pending.image().unwrap_or_default();
        let hash = *self.hashes.entry(key).or_insert(XxHash3_128::oneshot(&image));
        (
            hash,
            self.images
                .entry(hash)
                .or_insert_with(|| self.sources.find(&image, pending.architecture()))
                .clone(),
        )
    }

    fn keep(&mut self, key: KernelKey, source: &Source, launch: Result<Launch, Obstacle>) {
        let short = short_name(&key.1);
        let kernel = self.kernels.entry(key).or_default();
        kernel.seen -= u32::from(launch == Err(Obstacle::Graph));
        let letters = short.chars().filter(|it| it.is_ascii_alphanumeric() || *it == '_');
        let name = format!(
            "{:04}-{}",
            self.case_count + 1,
            String::from_iter(letters.take(MAX_NAME_LENGTH))
        );
        let stored = launch.map_err(|obstacle| obstacle.to_string()).and_then(|launch| {
            self.store
                .add(&name, &launch, &source.ptx, &source.options)
                .map_err(|error| format!("that could not be written: {error}"))
        });
        match stored {
            Ok(_) => (kernel.is_captured, self.case_count) = (true, self.case_count + 1),
            Err(reason) => kernel.obstacle = Some(reason),
        }
        self.progress.set_message(format!(
            "captured {}, {}: {short}",
            self.case_count,
            HumanBytes(self.store.size)
        ));
    }

    pub fn finish(self) -> Summary {
        self.progress.finish_and_clear();
        let (mut missed, mut kernel_count) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for ((_, name), kernel) in self.kernels {
            match kernel.obstacle.filter(|_| !kernel.is_captured) {
                Some(reason) => missed.entry(reason).or_default().push(name),
                None => kernel_count += 1,
            }
        }
        Summary {
            case_count: self.case_count,
            kernel_count,
            size: self.store.size,
            missed,
            ptxas: self.sources.ptxas,
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let launches = if self.case_count == 1 { "launch" } else { "launches" };
        writeln!(
            out,
            "captured {} {launches} of {} ({})",
            self.case_count,
            counted(self.kernel_count, "kernel"),
            HumanBytes(self.size)
        )?;
        for (reason, kernels) in &self.missed {
            let names = BTreeSet::from_iter(kernels.iter().map(|name| short_name(name)));
            let shown = Vec::from_iter(
                names
                    .iter()
                    .take(MAX_LISTED)
                    .map(|it| format!("{:.MAX_NAME_LENGTH$}", it.escape_debug().to_string())),
            );
            let more = if names.len() > shown.len() { ", ..." } else { "" };
            writeln!(
                out,
                "  not captured: {} {reason}: {}{more}",
                counted(kernels.len(), "kernel"),
                shown.join(", ")
            )?;
        }
        Ok(())
    }
}
