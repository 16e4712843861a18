//! The lines about connection management.

use rocedrill::runner::Verdict::{self, Fail, Pass};
use rstest::rstest;

use crate::bench::{reference, run_text};

const ACCEPTED: &str = "cm listen\n> cm-req timeout=10 resends=15\ncm event request\ncm accept\n< cm-rep\n";

#[rstest]
#[case::a_message_breaks_silence("> cm-req\n< nothing", Fail)]
#[case::a_message_that_was_named_does_not("> cm-req\n< cm-rej\n< nothing", Pass)]
#[case::nor_does_a_resend(&format!("{ACCEPTED}< nothing for=10ms\n> cm-rtu"), Pass)]
#[case::a_field_must_match("> cm-req\n< cm-rej reason=28", Fail)]
#[case::an_event_must_match("cm listen\n> cm-req\ncm event established", Fail)]
#[case::a_receive_outlasts_the_handshake(
    &format!("post recv len=8\n{ACCEPTED}> cm-rtu\n> send-only psn=+0 len=8 ackreq\ncompletion recv len=8"),
    Pass
)]
fn each_line_is_checked(#[case] script: &str, #[case] verdict: Verdict) {
    let played = run_text(&mut reference(0, None), script);
    assert_eq!(played.verdict, verdict, "{:?} {:?}", played.reason, played.findings);
}
