//! The rule table in the manual is generated from the catalogue.

use std::fmt::Write;
use std::{env, fs};

use roce_spec::endpoint::faults;
use roce_spec::rules::{self, Level};
use rocedrill::runner::catalogue;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/rules.md");
const INTRODUCTION: &str = "# Rules

Generated from the catalogue by `UPDATE_DOCS=1 cargo test rule_table`. `rocedrill explain RULE` shows one rule, and
[limits.md](limits.md) says what has no rule and why.

A breach counts as `fail` only for a *must* whose evidence is first-hand (read in the standard) or cross-checked (two
independent sources). Numbers that start with `CA17` or `A17` are in the RoCEv2 annex. The others are in the InfiniBand
specification, volume 1, release 1.4, which was read only through study notes and quotations, so their numbering is
second-hand too. The last column names the cases about the rule, and then the seeded faults that break it.
";

fn page() -> String {
    let cases = catalogue().unwrap();
    let mut page = INTRODUCTION.to_owned();
    let mut last_area = "";
    for rule in rules::all() {
        let area = rule.id.rsplit_once('.').map_or(rule.id, |(area, _)| area);
        if std::mem::replace(&mut last_area, area) != area {
            write!(page, "\n## {area}\n\n| Rule | Breach | Source | Cases and faults |\n|---|---|---|---|\n").unwrap();
        }
        let named = cases.iter().filter(|case| case.script.rules().contains(&rule)).map(|case| case.id.as_str());
        let named = named.collect::<Vec<_>>().join(", ");
        let broken = faults::all().filter(|fault| fault.rule == rule).map(|fault| format!("`{}`", fault.id));
        let proof = match rule.level() {
            Level::Note if named.is_empty() => "noted wherever it shows".into(),
            _ => format!("{named}<br>{}", broken.collect::<Vec<_>>().join(", ")),
        };
        let source = format!("{}, {}, {}", rule.strength, rule.clause, rule.evidence);
        writeln!(page, "| `{}`: {} | {} | {source} | {proof} |", rule.id, rule.text, rule.level()).unwrap();
    }
    page
}

#[test]
fn the_rule_table_is_current() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    let stored = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    assert!(stored == page(), "docs/rules.md is stale; run `UPDATE_DOCS=1 cargo test rule_table`");
}
