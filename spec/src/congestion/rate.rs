//! DCQCN's reaction point: the sender's rate for one flow.

use super::{Algorithm, Dcqcn, Rate};
use crate::time::Nanos;

/// Recovery only nears the line rate, so a flow counts as recovered at this share of it.
const RECOVERED: f64 = 0.999;

/// The rate of one flow. Timers run when [`Self::advance`] is called, however late that is.
#[derive(Clone, Debug)]
pub struct RateControl {
    parameters: Dcqcn,
    line: f64,
    /// Rc and Rt, in bits a second.
    current: f64,
    target: f64,
    alpha: f64,
    /// The start of alpha's present period. Alpha stands still until the first CNP.
    alpha_since: Option<Nanos>,
    /// NVIDIA's alpha counts a CNP at the end of its period.
    notified: bool,
    cut_due: Option<Nanos>,
    last_cut: Option<Nanos>,
    rise_due: Option<Nanos>,
    /// T and BC: the rises since the last cut, by timer and by byte counter.
    timer_stage: u32,
    byte_stage: u32,
    bytes: u64,
}

impl RateControl {
    /// A flow at line rate.
    pub fn new(parameters: Dcqcn, line_rate: Rate) -> Self {
        let line = line_rate.0 as f64;
        Self {
            parameters,
            line,
            current: line,
            target: line,
            alpha: parameters.initial_alpha.get(),
            alpha_since: None,
            notified: false,
            cut_due: None,
            last_cut: None,
            rise_due: None,
            timer_stage: 0,
            byte_stage: 0,
            bytes: 0,
        }
    }

    /// The rate at which the flow may send.
    pub fn rate(&self) -> Rate {
        Rate(self.current as u64)
    }

    /// The estimate of congestion, from 0 to 1.
    pub fn alpha(&self) -> f64 {
        self.alpha
    }

    /// When a timer next changes the rate.
    pub fn next_deadline(&self) -> Option<Nanos> {
        self.cut_due.into_iter().chain(self.rise_due).min()
    }

    /// Runs the timers up to `now`.
    pub fn advance(&mut self, now: Nanos) {
        while let Some(due) = self.next_deadline().filter(|due| *due <= now) {
            if self.cut_due == Some(due) {
                self.decay_alpha(due);
                self.cut(due);
            } else {
                self.rise_due = Some(due + self.parameters.rate_timer.0.max(1));
                self.timer_stage = self.timer_stage.saturating_add(1);
                self.rise();
            }
        }
        self.decay_alpha(now);
    }

    /// A CNP names this flow.
    pub fn handle_cnp(&mut self, now: Nanos) {
        self.advance(now);
        self.cut_due = Some(self.last_cut.map_or(now, |last| now.max(last + self.parameters.cut_interval.0)));
        self.advance(now);
        match self.parameters.algorithm {
            Algorithm::Paper => {
                self.alpha += self.parameters.g.get() * (1.0 - self.alpha);
                self.alpha_since = Some(now);
            }
            Algorithm::Nvidia => {
                self.notified = true;
                self.alpha_since.get_or_insert(now);
            }
        }
    }

    /// Puts the flow at a rate, from which it rises as after a cut.
    pub(crate) fn restart_at(&mut self, now: Nanos, rate: Rate) {
        (self.current, self.target) = (rate.0 as f64, rate.0 as f64);
        self.rise_due = Some(now + self.parameters.rate_timer.0);
    }

    /// The flow sends so many bytes.
    pub fn handle_sent(&mut self, now: Nanos, bytes: u64) {
        self.advance(now);
        self.bytes += bytes;
        let counter = self.parameters.byte_counter.0;
        while self.rise_due.is_some() && (1..=self.bytes).contains(&counter) {
            self.bytes -= counter;
            self.byte_stage = self.byte_stage.saturating_add(1);
            self.rise();
        }
    }

    fn decay_alpha(&mut self, now: Nanos) {
        let (period, g) = (self.parameters.alpha_timer.0.max(1), self.parameters.g.get());
        let Some(since) = self.alpha_since.filter(|since| since + period <= now) else { return };
        let periods = (now - since) / period;
        self.alpha = (1.0 - g) * self.alpha + if std::mem::take(&mut self.notified) { g } else { 0.0 };
        self.alpha *= (1.0 - g).powi(i32::try_from(periods - 1).unwrap_or(i32::MAX));
        self.alpha_since = Some(since + periods * period);
    }

    fn cut(&mut self, now: Nanos) {
        if self.parameters.algorithm == Algorithm::Paper || self.timer_stage > 0 || self.byte_stage > 0 {
            self.target = self.current;
        }
        let floor = self.current.min(self.parameters.min_rate.0 as f64);
        self.current = floor.max(self.current * (1.0 - self.alpha / 2.0));
        (self.timer_stage, self.byte_stage, self.bytes) = (0, 0, 0);
        (self.cut_due, self.last_cut) = (None, Some(now));
        self.rise_due = Some(now + self.parameters.rate_timer.0);
    }

    fn rise(&mut self) {
        let Dcqcn { algorithm, fast_recovery, additive_step, hyper_step, .. } = self.parameters;
        let (least, most) = (self.timer_stage.min(self.byte_stage), self.timer_stage.max(self.byte_stage));
        let step = match algorithm {
            Algorithm::Paper if most < fast_recovery => 0.0,
            Algorithm::Paper if least > fast_recovery => f64::from(least - fast_recovery) * hyper_step.0 as f64,
            Algorithm::Nvidia if most <= fast_recovery => 0.0,
            Algorithm::Nvidia if most - 1 > fast_recovery => hyper_step.0 as f64,
            _ => additive_step.0 as f64,
        };
        self.target = self.line.min(self.target + step);
        self.current = (self.current + self.target) / 2.0;
        if self.current >= RECOVERED * self.line {
            (self.current, self.target, self.rise_due) = (self.line, self.line, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::time::{MICROSECOND, SECOND};

    fn after_cnps(parameters: Dcqcn, micros: &[u64]) -> RateControl {
        let mut flow = RateControl::new(parameters, Rate::gbps(40));
        micros.iter().for_each(|at| flow.handle_cnp(at * MICROSECOND));
        flow
    }

    fn megabits_at(flow: &mut RateControl, micros: u64) -> u64 {
        flow.advance(micros * MICROSECOND);
        (flow.rate().0 as f64 / 1e6).round() as u64
    }

    #[test]
    fn one_cnp_halves_the_rate_and_each_timer_halves_the_loss() {
        let mut flow = after_cnps(Dcqcn::PAPER, &[0]);
        let rates = [0, 54, 55, 110, 165, 220].map(|at| megabits_at(&mut flow, at));
        assert_eq!(rates, [20_000, 20_000, 30_000, 35_000, 37_500, 38_750]);
        assert!((flow.alpha() - (255.0f64 / 256.0).powi(4)).abs() < 1e-12);
    }

    #[test]
    fn additive_increase_follows_fast_recovery() {
        let mut flow = after_cnps(Dcqcn::PAPER, &[0, 0]);
        assert_eq!([0, 220, 275].map(|at| megabits_at(&mut flow, at)), [10_000, 19_375, 19_708]);
    }

    #[test]
    fn hyper_increase_needs_both_counters() {
        let mut flow = after_cnps(Dcqcn::PAPER, &[0, 0]);
        flow.handle_sent(330 * MICROSECOND, 50_000_000);
        let before = flow.target;
        flow.handle_sent(330 * MICROSECOND, 10_000_000);
        assert_eq!(flow.target - before, 200e6);
    }

    #[test]
    fn nvidia_cuts_once_a_period_and_keeps_its_target() {
        let mut flow = after_cnps(Dcqcn::NVIDIA, &[0, 1, 2, 3]);
        assert_eq!([3, 4, 303, 304].map(|at| megabits_at(&mut flow, at)), [20_020, 10_019, 10_019, 25_010]);
    }

    proptest! {
        #[test]
        fn the_rate_stays_in_bounds_and_comes_back(mut cnps in prop::collection::vec(0..2_000u64, 1..200), which in 0..3usize) {
            cnps.sort_unstable();
            let parameters = [Dcqcn::PAPER, Dcqcn::STRAWMAN, Dcqcn::NVIDIA][which];
            let mut flow = after_cnps(parameters, &cnps);
            prop_assert!((parameters.min_rate..Rate::gbps(40)).contains(&flow.rate()));
            flow.advance(10 * SECOND);
            prop_assert_eq!((flow.rate(), flow.next_deadline()), (Rate::gbps(40), None));
        }
    }
}
