//! The oracle. It judges and never plays: it reads timed events, tracks what the target must and may do next,
//! and reports the rules that were broken. A rule fires only on what is known.
//!
//! [`Oracle`] follows a live target, whose control tells it nearly everything. [`QpJudge`] and [`judge_frame`]
//! apply the same rules to a capture.

mod admission;
mod cm;
mod congestion;
mod framing;
mod live;
mod live_qp;
mod memory;
mod observed;
mod qp;
mod report;
mod requester;
mod responder;
mod scene;

pub use cm::judge_cm_message;
pub use framing::judge_frame;
pub use live::{Event, Oracle, Setup};
pub use observed::Observed;
pub use qp::{Facts, QpJudge};
pub use report::{Finding, Report};
pub use responder::Permitted;
pub use scene::Vantage;
