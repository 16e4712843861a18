//! Seeded faults: ways to make the reference endpoint break one rule, which prove that the checks can fail.

use super::{Check, Endpoint, Policy};
use crate::control::{Reply, Request};
use crate::rules::{Rule, responder};
use crate::time::Nanos;

/// One way to break one rule.
#[derive(Debug)]
pub struct Fault {
    /// A stable slug.
    pub id: &'static str,
    /// The rule that it breaks.
    pub rule: &'static Rule,
    /// Whether a complete capture proves the breach, with no knowledge of keys, memory, settings or completions.
    pub wire_visible: bool,
    /// What goes wrong, in a sentence.
    pub summary: &'static str,
    restyle: fn(&mut Policy),
}

static FAULTS: &[Fault] = &[Fault {
    id: "empty-last-accepted",
    rule: &responder::PAYLOAD_LENGTH,
    wire_visible: true,
    summary: "a Last packet with no payload is executed",
    restyle: |policy| policy.checks -= Check::EmptyLast,
}];

/// Every seeded fault.
pub fn all() -> impl Iterator<Item = &'static Fault> {
    FAULTS.iter()
}

/// The fault with this id.
pub fn find(id: &str) -> Option<&'static Fault> {
    all().find(|fault| fault.id == id)
}

pub(super) struct Injector;

impl Injector {
    pub fn new(fault: &'static Fault, policy: &mut Policy) -> Self {
        (fault.restyle)(policy);
        Self
    }

    pub fn handle_frame(&mut self, endpoint: &mut Endpoint, now: Nanos, frame: &[u8]) {
        endpoint.handle_frame(now, frame);
    }

    pub fn handle_request(&mut self, endpoint: &mut Endpoint, now: Nanos, request: &Request) -> Reply {
        endpoint.handle_request(now, request)
    }

    pub fn poll_frame(&mut self, endpoint: &mut Endpoint, now: Nanos) -> Option<Vec<u8>> {
        endpoint.poll_frame(now)
    }
}
