//! Reduces a run to what the same target does every time.

use std::collections::BTreeSet;

use roce_spec::rules::Level;

use crate::report::printable;
use crate::runner::Run;

/// The verdict, the findings and the events of a run, one a line.
pub(super) fn trace(run: &Run) -> String {
    let findings = run.findings.iter().filter(|finding| finding.level > Level::Note);
    let findings: BTreeSet<_> = findings.map(|finding| format!("finding {} {}", finding.rule, finding.level)).collect();
    let events = run.trace.iter().map(|line| line.text.clone());
    let lines = [format!("verdict {}", run.verdict)].into_iter().chain(findings).chain(events);
    lines.map(|line| printable(line.trim()) + "\n").filter(|line| line != "\n").collect()
}
