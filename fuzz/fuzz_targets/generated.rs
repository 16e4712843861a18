//! The generators, as another project would use them: a valid frame reads back, and a broken one differs.
#![no_main]

use libfuzzer_sys::fuzz_target;
use roce_spec::generate::{Broken, Flaw, Sample};
use roce_spec::wire::FrameView;

fuzz_target!(|input: (Sample, Broken)| {
    let (sample, Broken { flaw, frame }) = input;
    let valid = sample.frame();
    let view = FrameView::parse(&valid).unwrap();
    assert_eq!((view.route, view.packet()), (sample.route, Ok(sample.packet())));
    assert_ne!(sample.broken(flaw), Some(valid));
    let is_good = FrameView::parse(&frame).unwrap().icrc().is_some_and(|icrc| icrc.is_good());
    assert_eq!(is_good, !matches!(flaw, Flaw::Icrc | Flaw::CutFrame));
});
