//! The generators and the mutator, held against the codec and the oracle's rules for single frames.

use proptest::collection::vec;
use proptest::prelude::*;
use roce_spec::generate::{Broken, ENTROPY_LEN, Flaw, Sample, mutate, repair};
use roce_spec::oracle::{Observed, Report, judge_frame};
use roce_spec::wire::{Defect, FrameView, Syndrome};

use crate::wire::seeded;

fn entropy() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..=ENTROPY_LEN)
}

fn shows(flaw: Flaw, view: &FrameView<'_>) -> bool {
    let only = |defect| view.defects == defect;
    let packet =
        |test: fn(roce_spec::wire::Packet<'_>) -> bool| view.defects.is_empty() && view.packet().is_ok_and(test);
    match flaw {
        Flaw::Icrc => packet(|_| true),
        Flaw::IpVersion => only(Defect::Version),
        Flaw::Protocol => only(Defect::Protocol),
        Flaw::IpChecksum => only(Defect::Checksum),
        Flaw::IpOptions => only(Defect::HeaderLength),
        Flaw::MayFragment => only(Defect::Flags),
        Flaw::Fragment => only(Defect::Fragment),
        Flaw::UdpPort => only(Defect::Port),
        Flaw::UdpLength => only(Defect::UdpLength),
        Flaw::CutFrame => only(Defect::Cut),
        Flaw::CutHeader => view.packet().is_err_and(|error| error.field != "PadCnt"),
        Flaw::PadCount => view.packet().is_err_and(|error| error.field == "PadCnt"),
        Flaw::Ragged => !view.transport_len().is_multiple_of(4),
        Flaw::LongPayload => packet(|packet| packet.payload.len() > 4096),
        Flaw::TransportVersion => packet(|packet| packet.bth.version != 0),
        Flaw::QpZero => packet(|packet| packet.bth.dest_qp.get() == 0),
        Flaw::ReservedOpcode => packet(|packet| packet.bth.opcode.operation().is_none()),
        Flaw::ReservedSyndrome => {
            packet(|packet| matches!(packet.headers.aeth.unwrap().syndrome, Syndrome::Reserved(_)))
        }
        _ => false,
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_sample_reads_back_and_breaks_no_rule(bytes in entropy()) {
        let sample = Sample::from_entropy(&bytes);
        let frame = sample.frame();
        let view = FrameView::parse(&frame).unwrap();
        prop_assert_eq!((view.route, view.packet().unwrap()), (sample.route, sample.packet()));
        let mut report = Report::default();
        judge_frame(&Observed::new(&view), &mut report);
        prop_assert_eq!(report.take_findings(), []);
    }

    #[test]
    fn a_broken_frame_has_its_flaw_and_otherwise_a_good_icrc(bytes in entropy()) {
        let Broken { flaw, frame } = Broken::from_entropy(&bytes);
        let view = FrameView::parse(&frame).unwrap();
        prop_assert!(shows(flaw, &view), "{flaw}");
        prop_assert_eq!(view.icrc().map(|icrc| icrc.is_good()), (flaw != Flaw::CutFrame).then_some(flaw != Flaw::Icrc));
    }

    #[test]
    fn a_mutated_frame_passes_the_icrc(bytes in entropy(), tail in vec(any::<u8>(), 0..30), seed in 1..16u32) {
        let mut data = Sample::from_entropy(&bytes).frame();
        let size = data.len();
        data.resize(size + tail.len(), 0);
        let size = mutate(&mut data, size, size + tail.len(), seed, |data, size, max_size| {
            data[size..].copy_from_slice(&tail);
            data[size - 10] ^= 0x40;
            max_size
        });
        let view = FrameView::parse(&data[..size]).unwrap();
        prop_assert!(view.defects.is_empty() && view.icrc().unwrap().is_good() && !view.has_wrong_udp_checksum());
    }

    #[test]
    fn repair_takes_any_prefix(bytes in entropy(), len in 0..90usize) {
        let mut frame = Broken::from_entropy(&bytes).frame;
        frame.truncate(len);
        let before = frame.clone();
        let is_repaired = repair(&mut frame);
        let is_good = FrameView::parse(&frame).is_ok_and(|view| view.icrc().is_some_and(|icrc| icrc.is_good()));
        let is_as_it_says = if is_repaired { is_good } else { frame == before };
        prop_assert!(is_as_it_says);
    }
}

#[cfg(feature = "proptest")]
proptest! {
    #![proptest_config(seeded(50))]

    #[test]
    fn the_strategies_give_what_they_promise(sample: Sample, broken: Broken) {
        prop_assert!(FrameView::parse(&sample.frame()).unwrap().defects.is_empty());
        prop_assert!(shows(broken.flaw, &FrameView::parse(&broken.frame).unwrap()));
    }
}

#[cfg(feature = "arbitrary")]
#[test]
fn arbitrary_takes_a_bounded_share_of_its_input() {
    let bytes: Vec<u8> = (0..=255).collect();
    let mut source = arbitrary::Unstructured::new(&bytes);
    assert_eq!(source.arbitrary::<Sample>().unwrap(), Sample::from_entropy(&bytes[..ENTROPY_LEN]));
    assert_eq!(source.arbitrary::<Broken>().unwrap(), Broken::from_entropy(&bytes[ENTROPY_LEN..]));
}
