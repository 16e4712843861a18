//! Plays scripts against a target, with the oracle watching.

mod results;

pub use results::{CaseResult, FORMAT, Finding, Results, Run, TargetInfo, TraceLine, Verdict};
