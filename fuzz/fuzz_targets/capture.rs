//! Any file as a capture, through all that `check` and `decode` do with one.
#![no_main]

use libfuzzer_sys::fuzz_target;
use rocedrill::capture::{Options, Source, check, decode, to_case};

fuzz_target!(|file: &[u8]| {
    let source = || Source::Memory(file.into());
    // The length picks among the ways to read it, so that a seed stays a plain capture.
    let options = Options { complete: file.len().is_multiple_of(2), plots: true, ..Options::default() };
    match file.len() / 2 % 4 {
        0 => drop(check(vec![source()], &options).html(4)),
        1 => drop(check(vec![source()], &options).text(4)),
        2 => drop(decode(source(), &options, &mut std::io::sink())),
        _ => drop(to_case(source(), &options)),
    }
});
