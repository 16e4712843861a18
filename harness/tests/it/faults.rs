//! Every rule can be broken, and the oracle alone says so.

use std::collections::BTreeSet;

use roce_spec::endpoint::faults::{self, Fault};
use roce_spec::rules::{self, Level};
use rocedrill::runner::{Case, catalogue};

use crate::bench::reference;

#[test]
fn every_rule_that_can_count_against_a_target_has_a_fault() {
    let unbroken = rules::all().filter(|rule| rule.level() > Level::Note && faults::all().all(|f| f.rule != *rule));
    assert_eq!(unbroken.map(|rule| rule.id).collect::<Vec<_>>(), [""; 0]);
}

/// Runs the cases that name a fault's rule until one catches it. Otherwise gives the rules that were blamed instead.
fn catch(fault: &Fault, cases: &[Case]) -> Result<(), BTreeSet<String>> {
    let mut bench = reference(0, Some(fault.id));
    (bench.options.check_lines, bench.options.trace) = (false, false);
    let mut blamed = BTreeSet::new();
    for case in cases.iter().filter(|case| case.script.rules().contains(&fault.rule)) {
        let findings = bench.run_script(&case.script).into_iter().flat_map(|played| played.run.findings);
        blamed.extend(findings.filter(|finding| finding.level > Level::Note).map(|finding| finding.rule));
        if blamed.contains(fault.rule.id) {
            return Ok(());
        }
    }
    Err(blamed)
}

#[test]
fn every_fault_is_caught_under_its_own_rule_by_the_oracle_alone() {
    let cases = catalogue().unwrap();
    let missed = |fault: &Fault| {
        catch(fault, &cases).err().map(|blamed| format!("{} breaks {}, not {blamed:?}", fault.id, fault.rule.id))
    };
    let misses: Vec<_> = faults::all().filter_map(missed).collect();
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}
