//! Fuzzes each seeded RC fault for up to ten seconds, and prints the table that `docs/fuzzing-faults.md` gives.

use std::time::Duration;

use rocedrill::fuzzing::{Campaign, Plan};
use rocedrill::spec::endpoint::faults;
use rocedrill::target::TargetError;

const LIMIT: Duration = Duration::from_secs(10);
const AREAS: [&str; 5] = ["rc.", "frame.", "drop.", "accept.", "target."];

fn main() -> Result<(), TargetError> {
    println!("| Fault | Seconds | Events | Reported under, if not its own rule |\n|---|--:|--:|---|");
    let (mut tried, mut sizes) = (0, Vec::new());
    for fault in faults::all().filter(|fault| AREAS.iter().any(|area| fault.rule.id.starts_with(area))) {
        let plan = Plan { fault: Some(fault.id.into()), time: Some(LIMIT), findings: Some(1), ..Plan::default() };
        tried += 1;
        let Some(found) = Campaign::open(plan)?.run(&mut ()).discoveries.pop() else {
            println!("| `{}` | missed | | |", fault.id);
            continue;
        };
        let other =
            if found.finding.rule == fault.rule.id { String::new() } else { format!("`{}` ", found.finding.rule) };
        println!("| `{}` | {:.2} | {} | {other}|", fault.id, found.after.as_secs_f64(), found.conversation.events());
        sizes.push(found.conversation.events());
    }
    sizes.sort_unstable();
    let (median, most) = (sizes.get(sizes.len() / 2).unwrap_or(&0), sizes.last().unwrap_or(&0));
    println!("\n{} of {tried} found; a median of {median} events, and at most {most}.", sizes.len());
    Ok(())
}
