//! A line on the terminal that says how far a long batch has got.

use std::{
    io::{self, IsTerminal, Write},
    path::Path,
    time::Instant,
};

const BAR_WIDTH: usize = 20;
const NAME_WIDTH: usize = 36;

/// It shows nothing unless standard error is a terminal, so logs stay clean.
pub struct Progress {
    total: usize,
    done: usize,
    start: Instant,
    is_shown: bool,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        Self {
            total,
            done: 0,
            start: Instant::now(),
            is_shown: total > 1 && io::stderr().is_terminal(),
        }
    }

    /// Shows the line for as long as `work`, the next item of the batch, takes.
    pub fn during<T>(&mut self, name: &Path, work: impl FnOnce() -> T) -> T {
        self.show(&self.line(name));
        let outcome = work();
        self.show("");
        self.done += 1;
        outcome
    }

    fn line(&self, name: &Path) -> String {
        let Self { total, done, .. } = *self;
        let name = name.display().to_string();
        let tail =
            String::from_iter(name.chars().skip(name.chars().count().saturating_sub(NAME_WIDTH)));
        let left =
            (self.start.elapsed().as_millis() as usize * (total - done)).checked_div(1000 * done);
        let left = left.map(|seconds| format!(", {seconds} s left")).unwrap_or_default();
        format!(
            "[{:BAR_WIDTH$}] {}/{total}{left}: {tail}",
            "#".repeat(BAR_WIDTH * done / total),
            done + 1
        )
    }

    fn show(&self, line: &str) {
        if self.is_shown {
            _ = write!(io::stderr(), "\r\x1b[K{line}");
        }
    }
}
