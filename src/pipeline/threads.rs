//! Work side by side, on threads that do not outlive it.
//!
//! A pool that stayed would be lost in a `fork`, after which the child would wait for it forever.

use std::{num::NonZero, thread};

use rayon::{ThreadBuilder, ThreadPoolBuilder, prelude::*};

/// Does `work` for each item, and gives the results in the items' order.
pub(super) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let in_parallel = || items.par_iter().map(&work).collect();
    // A caller that runs in a pool of its own has chosen its threads.
    if rayon::current_thread_index().is_some() {
        return in_parallel();
    }
    let count = thread::available_parallelism().map_or(1, NonZero::get).min(items.len());
    let pool = ThreadPoolBuilder::new().num_threads(count);
    let results = pool.build_scoped(ThreadBuilder::run, |pool| pool.install(in_parallel));
    results.unwrap_or_else(|_no_threads| items.iter().map(&work).collect())
}
