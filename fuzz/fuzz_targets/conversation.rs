//! The reference endpoint against the oracle. The input picks a legal style and a conversation.
#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|choices: &[u8]| {
    if let Err(script) = rocedrill::fuzzing::play_bytes(choices) {
        panic!("the oracle objects to the reference endpoint:\n{script}");
    }
});
