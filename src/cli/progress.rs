//! A line on the terminal that says how far a long batch has got.

use std::path::Path;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const TEMPLATE: &str = "[{bar:20}] {pos}/{len}, {eta} left: {wide_msg}";

/// It shows nothing unless standard error is a terminal, so logs stay clean.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(total: usize) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::new(total as u64).with_style(style.progress_chars("# "));
        if total <= 1 {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        Self(bar)
    }

    /// Shows the line for `work`, the next item of the batch.
    pub fn during<T>(&self, name: &Path, work: impl FnOnce() -> T) -> T {
        self.0.set_message(name.display().to_string());
        let outcome = work();
        self.0.inc(1);
        outcome
    }

    /// Takes the line away while `print` writes to the terminal.
    pub fn above<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
