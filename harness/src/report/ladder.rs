//! The ladder diagram of a failure: the harness on the left, the target on the right, and time running down.

use maud::{Markup, html};

use super::section::Section;
use super::{plural, printable};

/// Frames are arrows between the two rails. What the control did or saw stands beside the target's rail.
pub(super) fn render(section: &Section) -> Markup {
    let Some((run, lines)) = section.excerpt(24, 5) else { return html! {} };
    let skipped =
        |count| html! { @if count > 0 { tr { td {} td.lane.skipped { (plural(count, "more line")) } td {} } } };
    html! {
        table.ladder {
            thead { tr { th { "ms" } th.rails { span { "harness" } span { "target" } } th {} } }
            (skipped(lines.start))
            @for index in lines.clone() {
                @let text = printable(&run.trace[index].text);
                tr.offending[section.marks(index)] {
                    td.time { (format!("{:.3}", run.trace[index].at as f64 / 1e6)) }
                    @match text.split_once(' ') {
                        Some((">", frame)) => { td.lane { div.arrow.to { (frame) } } td.control {} }
                        Some(("<", frame)) if !frame.starts_with("nothing") => { td.lane { div.arrow.from { (frame) } } td.control {} }
                        Some(("<", silence)) => { td.lane.skipped { (silence) } td.control {} }
                        _ => { td.lane {} td.control { (text) } }
                    }
                }
            }
            (skipped(run.trace.len() - lines.end))
        }
    }
}
