//! The fabric simulator, and what `check` makes of its captures.

use std::process::Command;

use roce_spec::congestion::Rate;
use roce_spec::fabric::{Fabric, Outcome};
use roce_spec::rules::Level;
use roce_spec::time::{MILLISECOND, Nanos};
use roce_spec::wire::mac_control::MacControl;
use roce_spec::wire::{FrameView, Mac, Opcode};
use rocedrill::capture::{Options, Source, check};
use rocedrill::pcap::PcapWriter;
use rocedrill::simulate::{built_in, load};
use rstest::rstest;

/// A built-in scenario's name, and then settings.
fn fabric(command: &str) -> Result<Fabric, String> {
    let words: Vec<_> = command.split(' ').collect();
    Fabric::new(&load(built_in(words[0]).unwrap(), &words[1..])?).map_err(|error| error.to_string())
}

fn simulate(command: &str) -> Outcome {
    fabric(command).unwrap().run(|_, _| {}).unwrap()
}

/// Checks a run's capture, in which `edit` has put any frames in place of each. Gives the warnings and all diagnoses.
fn diagnose(command: &str, mut edit: impl FnMut(Nanos, &[u8]) -> Vec<Vec<u8>>) -> Vec<&'static str> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut pcap = PcapWriter::new(std::io::BufWriter::new(&file), 96).unwrap();
    fabric(command)
        .unwrap()
        .run(|at, frame| edit(at, frame).iter().for_each(|frame| pcap.write(at, frame).unwrap()))
        .unwrap();
    pcap.finish().unwrap();
    let options = Options { link_speed: Some(Rate::gbps(40)), ..Options::default() };
    let findings = check(vec![Source::File(file.path().into())], &options).findings;
    let telling = findings.iter().filter(|finding| finding.level > Level::Note || finding.rule.starts_with("fabric."));
    let mut rules: Vec<_> = telling.map(|finding| finding.rule.trim_start_matches("fabric.")).collect();
    rules.sort_unstable();
    rules
}

#[rstest]
#[case("incast duration=15ms", &[])]
#[case("incast duration=15ms hosts.sender.count=100 capture=['sender1','tor']", &[])]
#[case("convergence duration=12ms", &[])]
#[case("victim-flow duration=8ms", &["victim-flows"])]
#[case("priority-mismatch", &["unprotected-priority"])]
#[case("ecn-too-low duration=30ms", &["early-marking"])]
#[case("late-marking duration=38ms", &["oscillation", "sustained-congestion"])]
#[case("pause-storm", &["pause-storm"])]
#[case("deadlock", &["stuck-pause"])]
#[case("convergence duration=6ms dcqcn.g=0 dcqcn.initial-alpha=0", &["cnps-ignored"])]
fn check_names_the_cause(#[case] command: &str, #[case] causes: &[&str]) {
    assert_eq!(diagnose(command, |_, frame| vec![frame.to_vec()]), causes);
}

#[test]
fn check_tells_bursts_from_sustained_congestion() {
    let burst = |at| format!(" flows.b{at}={{from='sender',to='receiver',size='100KB',start='{at}ms'}}");
    let command = format!("incast duration=20ms flows.incast.size=100KB{}", [6, 12].map(burst).concat());
    assert_eq!(diagnose(&command, |_, frame| vec![frame.to_vec()]), ["microbursts"]);
}

#[test]
fn check_misses_the_cnps_of_a_mute_receiver() {
    let is_cnp =
        |frame: &[u8]| FrameView::parse(frame).and_then(|view| view.bth()).is_ok_and(|bth| bth.opcode == Opcode::CNP);
    let causes = diagnose("incast duration=5ms", |_, frame| if is_cnp(frame) { vec![] } else { vec![frame.to_vec()] });
    assert_eq!(causes, ["marks-unanswered"]);
}

#[rstest]
#[case::the_receiver_pauses(1, &["sent-while-paused"])]
#[case::the_sender_pauses(2, &[])]
fn check_sees_data_go_toward_a_pause(#[case] port: u8, #[case] causes: &[&str]) {
    let mut pause = Some(MacControl::pfc(3, u16::MAX).build(Mac([2, 0, 0, 0, 0, port])));
    let edit = |at, frame: &[u8]| pause.take_if(|_| at > MILLISECOND).into_iter().chain([frame.to_vec()]).collect();
    assert_eq!(diagnose("incast duration=3ms hosts.sender.count=1", edit), causes);
}

#[test]
fn a_run_repeats_exactly_and_its_seed_matters() {
    let run = |seed| simulate(&format!("incast duration=1ms seed={seed}"));
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[rstest]
#[case("22.4KB", false)]
#[case("4KB", true)]
fn pfc_loses_frames_only_without_headroom(#[case] headroom: &str, #[case] loses: bool) {
    let counts =
        simulate(&format!("incast duration=1ms switches.ecn=false switches.xoff=24KB switches.headroom={headroom}"))
            .counts();
    assert!(counts.pauses > 0);
    assert_eq!(counts.drops > 0, loses);
}

#[rstest]
#[case("links.rate=40", "`40` is not a rate above zero with its unit, such as 40Gbps, in `links.rate`")]
#[case("dcqcn.pmax=150%", "in `dcqcn.pmax`")]
#[case("dcqcn.kmin=1MB", "kmin (1MB) is above kmax (200KB)")]
#[case("dcqcn.profile=dctcp", "unknown variant `dctcp`")]
#[case("duration=0ms", "duration must be above zero")]
#[case("switches.buffer=1MB", "switches.buffer is used up")]
#[case("hosts.sender.count=5000", "hosts.sender.count makes more than 1024 hosts")]
#[case("hosts.receiver.switch=island", "flows.incast: links.trunks has no path")]
#[case("flows.incast.to=nobody", "flows.incast: no host or group is named `nobody`")]
#[case("capture=['sender1','receiver']", "capture: no link joins")]
#[case("duration.x=1", "`duration` has no settings inside it")]
#[case("duration", "is not KEY=VALUE")]
fn a_bad_setting_is_refused_by_name(#[case] setting: &str, #[case] message: &str) {
    let error = fabric(&format!("incast {setting}")).err().unwrap();
    assert!(error.contains(message), "{error}");
}

#[test]
fn the_command_writes_a_plot_a_table_and_a_capture() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_rocedrill"));
    let output = command.args(["simulate", "deadlock", "--out"]).arg(folder.path()).output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap().contains("nothing moves"));
    let read = |name| std::fs::read(folder.path().join(name)).unwrap();
    assert!(read("deadlock.svg").starts_with(b"<svg") && read("deadlock.pcap").len() > 1000);
    assert_eq!(read("deadlock.csv").iter().filter(|byte| **byte == b'\n').count(), 501);
}
