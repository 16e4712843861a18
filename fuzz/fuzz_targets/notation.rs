//! Any text as a script. One that can be read prints as one that reads the same.
#![no_main]

use libfuzzer_sys::fuzz_target;
use rocedrill::notation::Script;

fuzz_target!(|bytes: &[u8]| {
    if let Ok(script) = String::from_utf8_lossy(bytes).parse::<Script>() {
        let again: Script = script.to_string().parse().unwrap();
        assert_eq!((again.rules(), again.variants().len()), (script.rules(), script.variants().len()));
    }
});
