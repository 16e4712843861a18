//! The congestion cases: what they catch, and when they decline to judge.

use roce_spec::control::{Feature, Reply, Request};
use roce_spec::time::MILLISECOND;
use roce_spec::wire::mac_control::MacControlFrame;
use roce_spec::wire::{Framing, Vlan};
use rocedrill::notation::Script;
use rocedrill::runner::Verdict::{self, Fail, Inconclusive, Pass, Unsupported};
use rocedrill::runner::{Bench, CaseResult, catalogue};
use rstest::rstest;

use crate::bench::{behind, reference, run, run_text};

fn play(mut bench: Bench, id: &str) -> CaseResult {
    bench.target.routes.retain(|route| route.framing == Framing::Ipv4);
    let cases: Vec<_> = catalogue().unwrap().into_iter().filter(|case| case.id == format!("congestion/{id}")).collect();
    run(&mut bench, &cases).cases.remove(0)
}

#[rstest]
#[case("cnp/pacing", "it needs an interval of 20us, and this link's resolution is 1ms")]
#[case("pfc/zero-resumes", "it needs an interval of 19.2us, and this link's resolution is 1ms")]
fn a_coarse_link_is_unsupported_with_its_resolution(#[case] id: &str, #[case] reason: &str) {
    let mut bench = reference(0, None);
    bench.target.timing.tolerance = MILLISECOND;
    let result = play(bench, id);
    assert_eq!((result.verdict, result.reason.as_deref()), (Unsupported, Some(reason)));
}

#[rstest]
#[case("cnp/mark-draws-a-cnp", Pass)]
#[case("cnp/pacing", Unsupported)]
#[case("rate/cnp-slows-the-qp", Pass)]
#[case("rate/recovers-along-the-curve", Unsupported)]
#[case("pause/zero-resumes", Unsupported)]
fn a_target_is_held_only_to_what_it_declares(#[case] id: &str, #[case] verdict: Verdict) {
    let bench = behind(|device, request| {
        let mut reply = device.request(request);
        if let Reply::Hello { capabilities, .. } = &mut reply {
            capabilities.features -= Feature::Pause;
            capabilities.dcqcn = None;
        }
        Ok(reply)
    });
    assert_eq!(play(bench, id).verdict, verdict);
}

#[test]
fn nothing_happening_is_no_pass_without_a_pause_that_works() {
    let bench = behind(|device, request| match request {
        Request::Frame { bytes } if MacControlFrame::parse(bytes).is_ok() => Ok(Reply::Done),
        _ => Ok(device.request(request)),
    });
    let result = play(bench, "pfc/clear-enable-bit");
    assert!([Fail, Inconclusive].contains(&result.verdict));
    assert!(!result.runs[0].exercised.iter().any(|rule| rule == "pfc.enable-bit"));
}

#[test]
fn a_wrong_tag_is_caught_where_the_dscp_is_right() {
    let mut bench = reference(0, Some("priority-ignored"));
    bench
        .target
        .routes
        .iter_mut()
        .for_each(|route| route.vlan = Some(Vlan { id: 5, priority: 0, drop_eligible: false }));
    let result = run_text(&mut bench, "qp priority=3\npost write len=8\n< write-only psn=+0\n> ack psn=+0");
    assert_eq!(result.findings[0].message, "expected priority 3 and DSCP 0, got priority 0 and DSCP 0");
}

#[rstest]
#[case("> pfc p8=1", "unknown field `p8`")]
#[case("> pfc p3=65536", "0 to 65535")]
#[case("> pause", "quanta=N")]
#[case("wait 3 timers", "unknown unit `timers`")]
#[case("stream -1 quanta", "a count is from 0")]
fn a_bad_line_is_explained(#[case] line: &str, #[case] message: &str) {
    let error = line.parse::<Script>().unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}
