//! The catalogue, the simulator and the fuzzer, each on the reference endpoint.

use std::time::Duration;

use rocedrill::fuzzing::{Campaign, Plan};

use crate::{Outcome, fastest, printed, rocedrill};

pub fn run() -> Outcome {
    for words in [&["run"][..], &["simulate", "incast"]] {
        let (time, _) = fastest(3, || printed(rocedrill()?.args(words)))?;
        println!("rocedrill {}: {time:.2?}", words.join(" "));
    }
    let summary = Campaign::open(Plan { time: Some(Duration::from_secs(5)), ..Plan::default() })?.run(&mut ());
    println!("rocedrill fuzz: {:.0} judged frames/s", summary.rate());
    Ok(())
}
