//! What a run of the suite found. This is the JSON that `--json` writes.

use std::collections::BTreeMap;
use std::fmt;

use roce_spec::control::{Capabilities, Identity};
use roce_spec::rules::Level;
use roce_spec::time::Nanos;
use roce_spec::wire::Framing;
use serde::{Deserialize, Serialize};

/// The version of the JSON layout.
pub const FORMAT: u32 = 1;

/// The results of some cases on one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Results {
    /// Always [`FORMAT`].
    pub format: u32,
    /// The version of rocedrill.
    #[serde(default)]
    pub version: String,
    /// What was tested.
    #[serde(default)]
    pub target: TargetInfo,
    /// The seed of the starting PSNs, and of the reference endpoint's style.
    #[serde(default)]
    pub seed: u64,
    /// Whether warnings counted as failures.
    #[serde(default)]
    pub strict: bool,
    /// The share of the cases that ran, as `I/N`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    /// For a shard, a digest of the cases that were shared out and how they were judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
    /// Why the suite stopped early, if it did. The cases that it did not reach are inconclusive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<String>,
    /// Every case, in the order run.
    pub cases: Vec<CaseResult>,
}

/// A target, as reports describe it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TargetInfo {
    /// What `--target` takes to reach it again.
    pub name: String,
    /// The fault seeded in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// Who it says it is.
    pub identity: Identity,
    /// What it says it has.
    pub capabilities: Capabilities,
    /// The framings tested.
    pub framings: Vec<Framing>,
}

/// The result of one case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CaseResult {
    /// Its slug, or the path of a user's file. Either way `rocedrill run` takes it.
    pub id: String,
    /// Its opening comment.
    #[serde(default)]
    pub purpose: String,
    /// The rules that it is about.
    #[serde(default)]
    pub rules: Vec<String>,
    /// The worst verdict of its runs; unsupported only if all are.
    pub verdict: Verdict,
    /// Why it is unsupported or inconclusive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The first finding of its runs under each rule.
    pub findings: Vec<Finding>,
    /// The device's counters that changed during the case, and by how much.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, u64>,
    /// One for each route and combination of sweep values.
    pub runs: Vec<Run>,
}

/// One playing of a script.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// The kind of frame.
    pub framing: Framing,
    /// The VLAN id, if frames were tagged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    /// The value of each swept name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sweep: BTreeMap<String, String>,
    /// How it ended.
    pub verdict: Verdict,
    /// Why it is unsupported or inconclusive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How many times it was played.
    #[serde(default)]
    pub attempts: u32,
    /// When it began, on a simulator's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Nanos>,
    /// How long it took, on the link's clock.
    #[serde(default)]
    pub duration: Nanos,
    /// The rules that the oracle saw put to the test.
    #[serde(default)]
    pub exercised: Vec<String>,
    /// What was wrong or worth noting.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// What happened: the declarations, then each event. The lines make a script.
    #[serde(default)]
    pub trace: Vec<TraceLine>,
    /// The indices of the trace's lines that the script wrote or waited for, in the script's order.
    #[serde(default)]
    pub dialogue: Vec<usize>,
}

/// A departure from a rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The rule's id.
    pub rule: String,
    /// How much it matters.
    pub level: Level,
    /// `expected` and `got` in one sentence.
    pub message: String,
    /// What was permitted.
    #[serde(default)]
    pub expected: String,
    /// What happened.
    #[serde(default)]
    pub got: String,
    /// The index, in its run's trace, of the line that shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
}

/// An event of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TraceLine {
    /// When, from the start of the run.
    pub at: Nanos,
    /// A line of notation.
    pub text: String,
}

/// The outcome of a run or a case, ordered so that the greatest is a case's verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The case needs something that the target does not declare.
    Unsupported,
    /// Each rule that the case names was tested, and none was broken.
    Pass,
    /// A recommendation, or a thinly sourced rule, was broken.
    Warn,
    /// Frames were lost, the timing was unclear, or the target stopped answering.
    Inconclusive,
    /// A well-sourced requirement was broken.
    Fail,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["unsupported", "pass", "warn", "inconclusive", "fail"][*self as usize])
    }
}
