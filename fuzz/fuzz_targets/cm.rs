//! Any MAD. A CM message that can be read can be written, and reads the same again.
#![no_main]

use libfuzzer_sys::fuzz_target;
use roce_spec::wire::cm::{Mad, Message};

fuzz_target!(|payload: &[u8]| {
    if let Ok(message) = Mad::parse(payload).and_then(|mad| Message::parse(&mad)) {
        assert_eq!(Message::parse(&message.to_mad()), Ok(message));
    }
});
