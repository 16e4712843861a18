//! What users stored in format 1 opens whole. The files in `tests/format-1` must never be edited or made afresh.

use std::fs;
use std::path::Path;

use roce_spec::control::{Reply, Request};
use rocedrill::target::{OpenOptions, reference_device};
use rstest::rstest;
use serde_json::{Value, from_str, to_value};

use crate::run_command::rocedrill;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");

/// Whether `new` has all that `old` has. It may have more fields.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old.iter().all(|(key, old)| keeps(&new[key], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

#[rstest]
#[case("run case.drill --strict", 0, "1 case in 4 runs")]
#[case("run case.drill --target simulator.toml", 0, "1 case in 2 runs")]
#[case("run case.drill --target rnic.toml", 2, "there is no interface `absent0`")]
#[case("run case.drill --target wire-only.toml", 2, "there is no interface `absent0`")]
#[case("report results.json --golden golden", 1, "FAIL requester/ack/ghost-is-ignored")]
#[case("report results.json --golden golden --baseline baseline.toml", 0, "3 runs the same")]
fn stored_files_mean_what_they_did(#[case] arguments: &str, #[case] status: i32, #[case] message: &str) {
    let (found, output) = rocedrill(Path::new(FOLDER), arguments);
    assert!(found == status && output.contains(message), "status {found}:\n{output}");
}

#[test]
fn a_stored_report_loses_no_field() {
    let path = Path::new(FOLDER).join("results.json");
    let stored = from_str(&fs::read_to_string(&path).unwrap()).unwrap();
    assert!(keeps(&to_value(rocedrill::report::load(&path).unwrap()).unwrap(), &stored));
}

#[test]
fn a_stored_control_session_is_still_spoken() {
    let text = fs::read_to_string(Path::new(FOLDER).join("control.jsonl")).unwrap();
    let lines: Vec<Value> = text.lines().map(|line| from_str(line).unwrap()).collect();
    let (mut device, _) = reference_device(&OpenOptions::default()).unwrap();
    assert!(lines.len() > 40);
    for [asked, answered] in lines.as_chunks().0 {
        let request: Request = serde_json::from_value(asked.clone()).unwrap();
        let reply: Reply = serde_json::from_value(answered.clone()).unwrap();
        assert!(keeps(&to_value(&request).unwrap(), asked), "{asked}");
        assert!(keeps(&to_value(&reply).unwrap(), answered), "{answered}");
        assert_eq!(to_value(device.request(&request)).unwrap()["reply"], answered["reply"], "{asked}");
    }
}

#[test]
fn no_id_is_withdrawn() {
    let listed: String = ["cases", "rules"].map(|what| rocedrill(Path::new("."), &format!("list {what}")).1).concat();
    let ids: Vec<_> = listed.lines().filter_map(|line| line.split(' ').next()).collect();
    let stored = fs::read_to_string(Path::new(FOLDER).join("ids.txt")).unwrap();
    assert_eq!(stored.lines().filter(|id| !ids.contains(id)).collect::<Vec<_>>(), [""; 0]);
}
