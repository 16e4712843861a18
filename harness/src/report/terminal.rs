//! The report on the terminal. It is always styled; `anstream` strips the styles for pipes and `NO_COLOR`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use roce_spec::rules::Level;

use super::section::Section;
use super::{Report, VERDICTS, plural, printable, tally};
use crate::golden::{Blessing, Comparison, Difference};
use crate::runner::{CaseResult, Results, Verdict};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const CHANGED: Style = AnsiColor::Cyan.on_default().bold();
/// The most lines of one golden difference, and the most differences, that are shown.
const DIFF_LINES: usize = 16;
const DIFFERENCES: usize = 40;
/// More inconclusive cases with one reason than this are listed together.
const ALIKE: usize = 3;

fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Unsupported => DIM,
        Verdict::Pass => AnsiColor::Green.on_default(),
        Verdict::Warn => AnsiColor::Yellow.on_default().bold(),
        Verdict::Inconclusive => AnsiColor::Magenta.on_default().bold(),
        Verdict::Fail => AnsiColor::Red.on_default().bold(),
    }
}

fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// What went wrong, then a summary by area.
pub fn render(report: &Report) -> String {
    let sections = report.sections();
    let (known, new): (Vec<_>, Vec<_>) = sections.iter().partition(|section| section.known.is_some());
    let mut paragraphs = failures(&new, report.results);
    let differences = report.golden.iter().flat_map(|golden| &golden.differences);
    paragraphs.extend(differences.take(DIFFERENCES).map(difference));
    paragraphs.extend([
        against_baseline(report, &known),
        notes(report.results),
        summary(report),
        conclusion(report, &new),
    ]);
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n")
}

fn failures(sections: &[&Section], results: &Results) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, BTreeSet<_>>::new();
    for section in sections.iter().filter(|section| section.verdict == Verdict::Inconclusive) {
        by_reason.entry(section.message).or_default().insert(&section.case.id);
    }
    by_reason.retain(|_, cases| cases.len() > ALIKE);
    let alone =
        |section: &&&Section| section.verdict != Verdict::Inconclusive || !by_reason.contains_key(section.message);
    let together = by_reason.iter().map(|(reason, cases)| {
        let some: Vec<_> = cases.iter().take(ALIKE).map(|id| printable(id)).collect();
        let word = paint(style(Verdict::Inconclusive), "INCONCLUSIVE");
        format!("{word} {} and {} more\n  reason    {}\n", some.join(", "), cases.len() - ALIKE, printable(reason))
    });
    sections.iter().filter(alone).map(|section| failure(section, results)).chain(together).collect()
}

/// The requirement, the permitted outcomes, what happened, and how to see it again.
pub(super) fn failure(section: &Section, results: &Results) -> String {
    let word = paint(style(section.verdict), section.verdict.to_string().to_uppercase());
    let label = if section.runs.is_empty() { String::new() } else { format!("  [{}]", section.label()) };
    let mut text = format!("{word} {}{label}\n", paint(BOLD, printable(&section.case.id)));
    let fact = |(label, fact): (&str, String)| format!("  {}{fact}\n", paint(DIM, format!("{label:10}")));
    text.extend(section.facts().into_iter().map(fact));
    if let Some((run, lines)) = section.excerpt(10, 2) {
        let skipped =
            |count| (count > 0).then(|| format!("      {}\n", paint(DIM, format!("... {}", plural(count, "line")))));
        text.push('\n');
        text.extend(skipped(lines.start));
        for index in lines.clone() {
            let event = printable(&run.trace[index].text);
            let is_frame = event.starts_with(['<', '>']);
            text += &match (section.marks(index), is_frame) {
                (true, _) => format!("  {}\n", paint(style(section.verdict), format!("! {event}"))),
                (false, true) => format!("    {event}\n"),
                (false, false) => format!("      {event}\n"),
            };
        }
        text.extend(skipped(run.trace.len() - lines.end));
        text.push('\n');
    }
    let counters: Vec<_> = section.case.counters.iter().map(|(name, change)| format!("{name} +{change}")).collect();
    text.extend((!counters.is_empty()).then(|| fact(("counters", printable(&counters.join(", ")).to_string()))));
    text + &fact(("again", section.again(results)))
}

/// A golden difference, which is no verdict on the target.
pub(super) fn difference(difference: &Difference) -> String {
    let passed = difference.recorded.as_ref().map(|trace| trace.starts_with("verdict pass\n"));
    let standing = match (difference.verdict, passed) {
        (Verdict::Pass, Some(true)) => "still legal".into(),
        (Verdict::Pass, Some(false)) => "now passes".into(),
        (verdict, _) => format!("verdict: {verdict}"),
    };
    let (case, runs) = (paint(BOLD, printable(&difference.case)), difference.runs.join(", "));
    let mut text = format!("{} {case}  [{runs}]  {standing}\n", paint(CHANGED, "CHANGED"));
    let lines = difference.diff();
    for line in lines.iter().take(DIFF_LINES) {
        let colour = match line.chars().next() {
            Some('-') => AnsiColor::Red.on_default(),
            Some('+') => AnsiColor::Green.on_default(),
            _ => DIM,
        };
        text += &format!("  {}\n", paint(colour, printable(line)));
    }
    if lines.len() > DIFF_LINES {
        text += &format!("    ... {}\n", plural(lines.len() - DIFF_LINES, "more line"));
    }
    text
}

fn against_baseline(report: &Report, known: &[&Section]) -> String {
    let known = known.iter().map(|section| {
        format!("{} {}\n", paint(DIM, "known"), printable(&format!("{}  {}", section.case.id, section.rules.join(" "))))
    });
    let mended = report.baseline.mended(report.results).into_iter().map(|entry| {
        let framing = entry.framing.map(|framing| format!("  [{framing}]")).unwrap_or_default();
        let what = printable(&format!("{}  {}{framing}", entry.case, entry.rule));
        format!("{} {what}  now passes; take it out of the baseline\n", paint(style(Verdict::Pass).bold(), "FIXED"))
    });
    known.chain(mended).collect()
}

/// Each note once, however many cases gave it.
fn notes(results: &Results) -> String {
    let mut notes = BTreeMap::new();
    for finding in results.cases.iter().flat_map(|case| &case.findings).filter(|finding| finding.level == Level::Note) {
        notes.entry(&finding.rule).or_insert(&finding.message);
    }
    let line = |(rule, message)| format!("{} {}\n", paint(DIM, "note"), printable(&format!("{rule}: {message}")));
    notes.into_iter().map(line).collect()
}

fn summary(report: &Report) -> String {
    let mut rows: Vec<_> = report.areas().into_iter().map(|(area, cases)| (printable(area), tally(cases))).collect();
    rows.push(("total".into(), tally(&report.results.cases)));
    counts("area", &rows)
}

fn counts(heading: &str, rows: &[(String, [usize; 5])]) -> String {
    let width = rows.iter().map(|(name, _)| name.chars().count()).fold(heading.len(), usize::max);
    let headings: String = VERDICTS.iter().map(|verdict| format!("  {verdict}")).collect();
    let mut text = paint(BOLD, format!("{heading:width$}{headings}")) + "\n";
    for (name, counts) in rows {
        text += &format!("{name:width$}");
        for (verdict, &count) in VERDICTS.into_iter().zip(counts) {
            let cell = format!("  {count:>0$}", verdict.to_string().len());
            text += &paint(if count == 0 { DIM } else { style(verdict) }, cell);
        }
        text.push('\n');
    }
    text
}

fn conclusion(report: &Report, new: &[&Section]) -> String {
    let results = report.results;
    let runs = results.cases.iter().map(|case| case.runs.len()).sum();
    let shard = results.shard.as_ref().map(|shard| format!(", shard {}", printable(shard))).unwrap_or_default();
    let (cases, runs) = (plural(results.cases.len(), "case"), plural(runs, "run"));
    let mut lines = vec![format!("{cases} in {runs} on {}, seed {}{shard}", report.title(), results.seed)];
    if !report.baseline.known.is_empty() {
        let failed: BTreeSet<_> = new.iter().filter(|s| s.verdict == Verdict::Fail).map(|s| &s.case.id).collect();
        let (listed, mended) = (report.baseline.known.len(), report.baseline.mended(results).len());
        lines.push(format!("baseline: {listed} listed, {mended} fixed, {}", plural(failed.len(), "new failure")));
    }
    lines.extend(report.golden.iter().map(compared));
    lines.extend(report.blessing.iter().flat_map(blessed));
    if let Some(why) = &results.unfinished {
        lines.push(paint(style(Verdict::Inconclusive), format!("the run did not finish: {}", printable(why))));
    } else if report.judged_nothing() {
        lines.push(paint(style(Verdict::Inconclusive), "nothing was judged"));
    }
    lines.join("\n") + "\n"
}

fn compared(golden: &Comparison) -> String {
    let changed: usize = golden.differences.iter().map(|difference| difference.runs.len()).sum();
    let mut text = format!("golden: {} the same, {changed} changed", plural(golden.same, "run"));
    if golden.undecided > 0 {
        text += &format!(", {} inconclusive and not compared", golden.undecided);
    }
    if golden.differences.len() > DIFFERENCES {
        text += &format!("; the first {DIFFERENCES} differences are shown, and --html has them all");
    }
    text.extend(golden.other_seed.map(|seed| format!("; the traces were recorded with --seed {seed}")));
    text
}

fn blessed(blessing: &Blessing) -> Vec<String> {
    let mut lines =
        vec![format!("blessed: {} written, {} unchanged", plural(blessing.written, "file"), blessing.unchanged)];
    if !blessing.failing.is_empty() {
        let text = format!("blessing recorded {}", plural(blessing.failing.len(), "failing trace"));
        lines.push(paint(style(Verdict::Warn), text));
    }
    if !blessing.skipped.is_empty() {
        let text = format!("blessing left out the inconclusive runs of {}", plural(blessing.skipped.len(), "case"));
        lines.push(paint(style(Verdict::Warn), text));
    }
    lines
}

/// Several targets in columns: the cases that one of them does not pass, then the totals.
pub fn side_by_side(reports: &[Report]) -> String {
    let titles = super::titles(reports);
    let mut rows = super::case_rows(reports);
    let passes = |case: &Option<&CaseResult>| case.is_some_and(|case| case.verdict == Verdict::Pass);
    rows.retain(|_, cases| !cases.iter().all(passes));
    let width = rows.keys().map(|id| printable(id).chars().count()).max().unwrap_or(0);
    let cell =
        |title: &String, text: &dyn Display| format!("  {text:0$}", title.chars().count().max("inconclusive".len()));
    let mut text = String::new();
    if !rows.is_empty() {
        let headings: String = titles.iter().map(|title| cell(title, title)).collect();
        text = paint(BOLD, format!("{:width$}{}", "case", headings.trim_end())) + "\n";
        for (id, cases) in &rows {
            text += &format!("{:width$}", printable(id));
            for (title, case) in titles.iter().zip(cases) {
                text += &case
                    .map_or(cell(title, &"not run"), |case| paint(style(case.verdict), cell(title, &case.verdict)));
            }
            text.push('\n');
        }
        text.push('\n');
    }
    let totals: Vec<_> =
        titles.iter().zip(reports).map(|(title, r)| (title.clone(), tally(&r.results.cases))).collect();
    text + &counts("target", &totals)
}
