//! Live progress on standard error, shown only if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::printable;
use crate::runner::{CaseResult, Verdict};

/// A progress bar over the cases of a run. It clears itself when dropped.
pub struct Progress {
    bar: ProgressBar,
    failed: usize,
}

impl Progress {
    /// A bar for this many cases.
    pub fn new(cases: usize) -> Self {
        let style = ProgressStyle::with_template("{elapsed:>4} [{bar:24}] {pos}/{len}{prefix}  {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
        let bar = ProgressBar::new(cases as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(250));
        }
        Self { bar, failed: 0 }
    }

    /// Says what is under way, such as the id of a case.
    pub fn start(&self, what: &str) {
        self.bar.set_message(printable(what));
    }

    /// Counts a case as done.
    pub fn finish(&mut self, case: &CaseResult) {
        if case.verdict == Verdict::Fail {
            self.failed += 1;
            self.bar.set_prefix(format!(", {} failed", self.failed));
        }
        self.start(&case.id);
        self.bar.inc(1);
    }
}
