//! Any lines of the control protocol. They survive a round trip, and the reference endpoint answers any request.
#![no_main]

use libfuzzer_sys::fuzz_target;
use roce_spec::control::{Reply, Request};
use rocedrill::target::{OpenOptions, reference_device};
use serde_json::{from_slice, to_vec};

/// Larger regions are legal, and would only spend the fuzzer's time and memory.
const MAX_REGION: u64 = 1 << 20;

fuzz_target!(|session: &[u8]| {
    let (mut device, _) = reference_device(&OpenOptions::default()).unwrap();
    for line in session.split(|byte| *byte == b'\n') {
        let reply = match from_slice::<Request>(line) {
            Ok(Request::CreateRegion { size, .. }) if size > MAX_REGION => continue,
            Ok(request) => {
                assert_eq!(from_slice::<Request>(&to_vec(&request).unwrap()).unwrap(), request);
                Ok(device.request(&request))
            }
            Err(_) => from_slice::<Reply>(line),
        };
        if let Ok(reply) = reply {
            assert_eq!(from_slice::<Reply>(&to_vec(&reply).unwrap()).unwrap(), reply);
        }
    }
});
