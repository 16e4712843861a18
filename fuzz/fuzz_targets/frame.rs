//! Any Ethernet frame, through the codec, the oracle's rules for single frames and the notation.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use roce_spec::oracle::{Observed, Report, judge_frame};
use roce_spec::wire::{FrameView, Psn, cm};
use rocedrill::notation::{Direction, Naming, render_frame};

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    roce_spec::generate::mutate(data, size, max_size, seed, fuzzer_mutate)
});

fuzz_target!(|frame: &[u8]| {
    let naming = Naming { receive_psn: Psn::new(0), send_psn: Psn::new(0), memory: &[], qp: None };
    render_frame(frame, Direction::ToTarget, &naming);
    for view in [FrameView::parse(frame), FrameView::parse_infiniband(frame)].into_iter().flatten() {
        judge_frame(&Observed::new(&view), &mut Report::default());
        let _ = (view.is_roce(), view.icrc_cause(), view.has_wrong_udp_checksum());
        let Ok(packet) = view.packet() else { continue };
        cm::Message::in_packet(&packet);
        let built = packet.build(&view.route);
        assert_eq!(FrameView::parse(&built).and_then(|view| view.packet()), Ok(packet));
    }
});
