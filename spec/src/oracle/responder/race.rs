//! Requests in flight that something else overtakes. Either order is legal, so judging stops.

use super::fetch::Fetch;
use super::verdict::Action;
use super::{Entry, Responder};
use crate::oracle::memory::Span;
use crate::oracle::scene::Scene;
use crate::wire::Operation;

/// Memory that a request may reach at any moment.
#[derive(Clone, Copy)]
pub(in crate::oracle) struct Touch {
    span: Span,
    writes: bool,
}

impl Responder {
    /// The control changed memory or keys under requests that may still be in flight.
    pub fn race(&mut self, scene: &mut Scene<'_>) {
        let in_flight = self.log.iter().any(|entry| matches!(entry.verdict.action, Action::Execute | Action::Refuse));
        if in_flight || self.fetches.iter().any(Fetch::is_owed) {
            scene.give_up("the control acted while a request was in flight");
        }
    }

    /// The control wrote memory that a request in flight may touch.
    pub fn race_over(&mut self, span: Span, scene: &mut Scene<'_>) {
        let touches = |entry: &Entry| {
            self.context(scene).footprint(entry.before, &entry.arrival).packet.is_some_and(|own| own.overlaps(span))
        };
        if self.log.iter().any(touches) {
            self.race(scene);
        }
    }

    /// The connection ends where it stands, so what was under way may or may not have been written.
    pub fn abandon(&mut self, scene: &mut Scene<'_>) {
        self.race(scene);
        if let Some((memory, span)) = scene.memory.as_deref_mut().zip(self.receives.unfinished) {
            memory.blur(span);
        }
    }

    fn touch(&self, entry: &Entry, scene: &Scene<'_>) -> Option<Touch> {
        let writes = entry.arrival.operation() != Some(Operation::Read);
        let acts = match entry.verdict.action {
            Action::Execute | Action::Refuse => true,
            Action::Duplicate => !writes,
            Action::Ignore => false,
        };
        let span = self.context(scene).footprint(entry.before, &entry.arrival).packet.filter(|_| acts)?;
        Some(Touch { span, writes })
    }

    pub fn latest_touch(&self, scene: &Scene<'_>) -> Option<Touch> {
        self.touch(self.log.back()?, scene)
    }

    /// Another QP took a request. Nothing orders it against those in flight here.
    pub fn race_with(&mut self, other: Touch, scene: &mut Scene<'_>) {
        let reading = self.fetches.iter().filter(|fetch| fetch.is_owed()).filter_map(Fetch::source);
        let reading = reading.map(|span| Touch { span, writes: false });
        let mut own = self.log.iter().filter_map(|entry| self.touch(entry, scene)).chain(reading);
        if own.any(|own| (own.writes || other.writes) && own.span.overlaps(other.span)) {
            scene.give_up("requests on two QPs reach the same memory in no known order");
        }
    }
}
