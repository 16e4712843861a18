//! Any MAC Control frame. A PAUSE or PFC frame that can be read can be written, and reads the same again.
#![no_main]

use libfuzzer_sys::fuzz_target;
use roce_spec::wire::mac_control::MacControlFrame;

fuzz_target!(|frame: &[u8]| {
    if let Ok(read) = MacControlFrame::parse(frame) {
        assert_eq!(MacControlFrame::parse(&read.build()), Ok(read));
    }
});
