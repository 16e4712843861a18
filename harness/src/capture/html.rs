//! The summary as a page, with plots.

use maud::{Markup, PreEscaped, html};

use super::summary::{Connection, Summary};
use crate::report::html::page;
use roce_spec::time::display;

const PLOT_STYLE: &str = "
.plot { width: 49%; min-width: 22rem; font-size: 12px; fill: var(--soft); }
.plot .dots { stroke: currentColor; stroke-width: 3.5; stroke-linecap: round; }
.plot .line { fill: none; stroke: currentColor; stroke-width: 1.5; }
.plot .nak { stroke-width: 6; }
.axis { color: var(--rule); } .request { color: #1a56b0; } .response { color: var(--pass); }
.resend { color: #e08a00; } .nak { color: var(--fail); }";

impl Summary {
    /// A page that needs no other file, with the worst `top` connections. Plots need [`super::Options::plots`].
    pub fn html(&self, top: usize) -> String {
        let body = html! {
            style { (PreEscaped(PLOT_STYLE)) }
            dl {
                @for file in &self.files {
                    dt { "file" }
                    dd { code { (file.name) } ", from frame " (file.first_frame) @if let Some(error) = &file.error { p.alert { (error) } } }
                }
                dt { "frames" } dd { (self.frames.total) " over " (display(self.duration)) ": " (self.frames.line()) }
                dt { "result" } dd { (self.tally()) @if self.complete { ", with the capture declared complete" } }
            }
            @if let Some(reason) = &self.nothing_judged { p.alert { (reason) } }
            @if !self.findings.is_empty() {
                h2 { "Findings" }
                table.list {
                    thead { tr { th.verdict { "Level" } th.source { "Rule" } th { "First seen" } } }
                    @for finding in &self.findings {
                        tr {
                            td.verdict { span.badge.(finding.level) { (finding.level) } }
                            td { code { (finding.rule) } }
                            td { (finding.message) small { (finding.place()) } }
                        }
                    }
                }
            }
            h2 { "Connections, worst first" }
            @for connection in self.connections.iter().take(top) { (article(connection)) }
            @if self.connection_count > top { p { (self.connection_count - top) " more are no worse." } }
        };
        page("RoCE capture report", body)
    }
}

fn article(connection: &Connection) -> Markup {
    html! {
        article {
            h4 { (connection.title()) }
            dl { @for (name, words) in connection.facts() { dt { (name) } dd { (words) } } }
            @for (requester, timeline) in &connection.timelines {
                @if let Some(svg) = timeline.svg() {
                    p {
                        "Requests from " (requester) ":"
                        @for class in ["request", "resend", "response", "nak"] { span.(class) { " ● " (class) } }
                    }
                    (PreEscaped(svg))
                }
            }
        }
    }
}
