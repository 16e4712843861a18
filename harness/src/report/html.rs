//! The conformance report: one HTML file with no scripts and no links to anything outside it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use maud::{DOCTYPE, Markup, PreEscaped, html};
use roce_spec::rules::{self, Level};
use serde::Serialize;

use super::coverage::{Standing, standing};
use super::section::Section;
use super::{Report, VERDICTS, case_rows, ladder, plural, printable, tally, titles};
use crate::runner::{CaseResult, Results, Verdict};

/// A page with the reports' style sheet.
pub(crate) fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body { (body) }
        }
    };
    page.into_string() + "\n"
}

/// The report on one target, or on several side by side.
pub fn render(reports: &[Report]) -> String {
    let titles = titles(reports);
    let columns: Vec<_> = titles.iter().map(String::as_str).zip(reports).collect();
    let body = html! {
        h1 { "RoCE conformance report" }
        nav {
            a href="#departures" { "Departures" } a href="#rules" { "Rules" } a href="#untested" { "Not tested" }
            a href="#details" { "Details" } a href="#cases" { "All cases" }
        }
        div.cards { @for (title, report) in &columns { (card(title, report)) } }
        h2 #departures { "Departures" } (departures(reports, &titles))
        h2 #rules { "Verdict for each rule" } (rule_table(&columns))
        h2 #untested { "Not tested" } @for (title, report) in &columns { (untested(title, report.results)) }
        h2 #details { "Details" } @for (column, (title, report)) in columns.iter().enumerate() { (details(column, title, report)) }
        h2 #cases { "All cases" } (case_table(&titles, case_rows(reports)))
        footer {
            p { "This report records what rocedrill observed. It is not an IBTA certification." }
            div.signature { span { "Reviewed by" } span { "Date" } span { "Signature" } }
        }
    };
    page(&format!("RoCE conformance report: {}", titles.join(", ")), body)
}

fn badge(class: impl std::fmt::Display) -> Markup {
    html! { span.badge.(class.to_string()) { (class.to_string()) } }
}

/// The names that a list has in JSON.
fn names(list: impl Serialize) -> String {
    let names: Vec<String> = serde_json::to_value(list).and_then(serde_json::from_value).unwrap_or_default();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn card(title: &str, report: &Report) -> Markup {
    let (results, target) = (report.results, &report.results.target);
    let tagged = results.cases.iter().flat_map(|case| &case.runs).any(|run| run.vlan.is_some());
    let facts = [
        ("Device", target.identity.device.clone()),
        ("Firmware", target.identity.firmware.clone()),
        ("Kernel", target.identity.kernel.clone()),
        ("Framings", names(&target.framings) + if tagged { "; with VLAN tags" } else { "" }),
        ("Features", names(target.capabilities.features)),
        ("Declared quirks", names(target.capabilities.quirks)),
        ("Ignored settings", names(target.capabilities.ignored)),
        (
            "Tool",
            format!(
                "rocedrill {}, seed {}{}",
                results.version,
                results.seed,
                if results.strict { ", strict" } else { "" }
            ),
        ),
    ];
    let row = |name: &str, counts: [usize; 5]| {
        html! {
            tr { th { (printable(name)) } @for (verdict, count) in VERDICTS.iter().zip(counts) { td.(verdict.to_string()).zero[count == 0] { (count) } } }
        }
    };
    html! {
        section.card {
            h2 { (title) }
            @if let Some(why) = &results.unfinished { p.alert { "The run did not finish: " (printable(why)) } }
            @if let Some(shard) = &results.shard { p.alert { "This is only shard " (printable(shard)) " of the run." } }
            dl { @for (name, value) in facts { dt { (name) } dd { @if value.is_empty() { "not reported" } @else { (printable(&value)) } } } }
            table.counts {
                thead { tr { th { "Cases" } @for verdict in VERDICTS { th { (verdict.to_string()) } } } }
                @for (area, cases) in report.areas() { (row(area, tally(cases))) }
                tfoot { (row("total", tally(&results.cases))) }
            }
        }
    }
}

fn departures(reports: &[Report], titles: &[String]) -> Markup {
    let worst = |cases: &[Option<&CaseResult>]| cases.iter().flatten().map(|case| case.verdict).max();
    let mut rows: Vec<_> =
        case_rows(reports).into_iter().filter(|(_, cases)| worst(cases) > Some(Verdict::Pass)).collect();
    rows.sort_by_key(|(_, cases)| Reverse(worst(cases)));
    html! { @if rows.is_empty() { p { "No case failed, warned or was inconclusive." } } @else { (case_table(titles, rows)) } }
}

fn anchor(column: usize, case: &CaseResult) -> String {
    format!("{column}-{}", printable(&case.id).replace(' ', "_"))
}

fn case_table<'a>(titles: &[String], rows: impl IntoIterator<Item = (&'a str, Vec<Option<&'a CaseResult>>)>) -> Markup {
    html! {
        table.list {
            thead { tr { th { "Case" } @for title in titles { th.verdict { (title) } } } }
            @for (id, cases) in rows {
                tr {
                    td { code { (printable(id)) } @if let Some(case) = cases.iter().flatten().next() { small { (printable(&case.purpose)) } } }
                    @for (column, case) in cases.iter().enumerate() {
                        td.verdict { @match case {
                            Some(case) if case.verdict > Verdict::Pass => a href={ "#" (anchor(column, case)) } { (badge(case.verdict)) },
                            Some(case) => (badge(case.verdict)),
                            None => small { "not run" },
                        } }
                    }
                }
            }
        }
    }
}

fn rule_table(columns: &[(&str, &Report)]) -> Markup {
    html! {
        table.list {
            thead { tr { th { "Rule" } th { "Source" } @for (title, _) in columns { th.verdict { (title) } } } }
            @for rule in rules::all() {
                tr {
                    td { code { (rule.id) } small { (rule.text) } }
                    td.source { (rule.clause) small { (rule.strength.to_string()) ", " (rule.evidence.to_string()) } }
                    @for (_, report) in columns {
                        td.verdict { @match standing(rule, report.results) {
                            Standing::Broken(level, cases) => { (badge(level)) small { (plural(cases, "case")) } }
                            Standing::Held(cases) => { (badge(Verdict::Pass)) small { (plural(cases, "case")) } }
                            Standing::Untested(_) => span.badge.unsupported { "not tested" },
                        } }
                    }
                }
            }
        }
    }
}

fn untested(title: &str, results: &Results) -> Markup {
    let mut by_reason = BTreeMap::<String, (BTreeSet<&str>, BTreeSet<&str>)>::new();
    for rule in rules::all().filter(|rule| rule.level() > Level::Note) {
        if let Standing::Untested(reason) = standing(rule, results) {
            by_reason.entry(reason).or_default().0.insert(rule.id);
        }
    }
    for case in &results.cases {
        let open = |verdict| matches!(verdict, Verdict::Unsupported | Verdict::Inconclusive);
        let of_runs = case.runs.iter().filter(|run| open(run.verdict)).filter_map(|run| run.reason.as_ref());
        for reason in of_runs.chain(case.reason.as_ref().filter(|_| open(case.verdict))) {
            by_reason.entry(reason.clone()).or_default().1.insert(&case.id);
        }
    }
    let list = |ids: &BTreeSet<&str>| html! { td { @for id in ids { code.item { (printable(id)) } } } };
    html! {
        h3 { (title) }
        @if by_reason.is_empty() { p { "Every rule was put to the test, and every case ran." } } @else {
            table.list.reasons {
                thead { tr { th { "Why" } th { "Rules" } th { "Cases, in whole or in part" } } }
                @for (reason, (rules, cases)) in &by_reason { tr { td { (printable(reason)) } (list(rules)) (list(cases)) } }
            }
        }
    }
}

fn details(column: usize, title: &str, report: &Report) -> Markup {
    let mended = report.baseline.mended(report.results);
    let differences = report.golden.as_ref().map_or(&[][..], |golden| &golden.differences);
    html! {
        h3 { (title) }
        @if report.sections().is_empty() && differences.is_empty() { p { "There is nothing to show." } }
        @for case in report.results.cases.iter().filter(|case| case.verdict > Verdict::Pass) {
            div id=(anchor(column, case)) { @for section in Section::all(report, case) { (failure(&section, title, report.results)) } }
        }
        @for entry in mended { p { (badge("fixed")) " " code { (printable(&entry.case)) } " is in the baseline, but now keeps " code { (printable(&entry.rule)) } "." } }
        @for difference in differences {
            article {
                h4 { (badge("changed")) " " code { (printable(&difference.case)) } " " span.runs { (difference.runs.join(", ")) } }
                p { "The trace differs from the golden one. The verdict is " (difference.verdict.to_string()) "." }
                pre { @for line in difference.diff() { span.removed[line.starts_with('-')].added[line.starts_with('+')] { (printable(&line)) "\n" } } }
            }
        }
    }
}

fn failure(section: &Section, title: &str, results: &Results) -> Markup {
    html! {
        article {
            h4 { (badge(section.verdict)) " " code { (printable(&section.case.id)) } " " span.runs { (title) " · " (section.label()) } }
            p { (printable(&section.case.purpose)) }
            @if !section.case.counters.is_empty() {
                p { "Counters:" @for (name, change) in &section.case.counters { " " code { (printable(name)) " +" (change) } } }
            }
            dl { @for (name, fact) in section.facts() { dt { (name) } dd { (fact) } } }
            (ladder::render(section))
            pre { (section.again(results)) }
        }
    }
}
