//! DCQCN's notification point: when a receiver sends CNPs for one flow.

use super::Span;
use crate::time::Nanos;

/// Turns marks into CNPs: the first at once, then at most one in each interval that saw a mark.
#[derive(Clone, Copy, Debug)]
pub struct Notifier {
    interval: Nanos,
    quiet_until: Nanos,
    marked: bool,
}

impl Notifier {
    /// A flow that has seen no mark.
    pub fn new(interval: Span) -> Self {
        Self { interval: interval.0, quiet_until: 0, marked: false }
    }

    /// A valid packet of the flow arrives with a mark.
    pub fn handle_mark(&mut self) {
        self.marked = true;
    }

    /// When the CNP that is owed may go, if one is.
    pub fn next_deadline(&self) -> Option<Nanos> {
        self.marked.then_some(self.quiet_until)
    }

    /// Whether to send a CNP now.
    pub fn poll_cnp(&mut self, now: Nanos) -> bool {
        let due = self.marked && self.quiet_until <= now;
        if due {
            (self.marked, self.quiet_until) = (false, now + self.interval);
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_within_an_interval_share_one_cnp() {
        let mut notifier = Notifier::new(Span(50));
        let cnps = (0..300).filter(|now| {
            if [7, 8, 30, 200].contains(now) {
                notifier.handle_mark();
            }
            notifier.poll_cnp(*now)
        });
        assert_eq!(cnps.collect::<Vec<_>>(), [7, 57, 200]);
    }
}
