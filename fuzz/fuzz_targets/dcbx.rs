//! Any LLDP frame. DCBX that can be read can be written, and reads the same again.
#![no_main]

use libfuzzer_sys::fuzz_target;
use roce_spec::wire::dcbx::Dcbx;

fuzz_target!(|frame: &[u8]| {
    if let Ok(dcbx) = Dcbx::parse(frame) {
        let _ = (dcbx.lossless(), dcbx.applications().count());
        assert_eq!(Dcbx::parse(&dcbx.build()), Ok(dcbx));
    }
});
