//! An endpoint as a target: with a stepped clock, and perhaps a seeded fault.

use super::faults::{Fault, Injector};
use super::{Config, Endpoint};
use crate::control::{Reply, Request, TimedFrame};
use crate::time::Nanos;

/// The most frames in one step, so that a long message can be interrupted.
const STEP_FRAMES: usize = 256;

/// An [`Endpoint`] behind an optional seeded fault.
pub struct Device {
    endpoint: Endpoint,
    injector: Option<Injector>,
    clock: Nanos,
}

impl Device {
    /// A device with no QPs or regions, whose clock reads 0.
    pub fn new(mut config: Config, fault: Option<&'static Fault>) -> Self {
        let injector = fault.map(|fault| Injector::new(fault, &mut config.policy));
        Self { endpoint: Endpoint::new(config), injector, clock: 0 }
    }

    /// As [`Endpoint::handle_frame`].
    pub fn handle_frame(&mut self, now: Nanos, frame: &[u8]) {
        match &mut self.injector {
            Some(injector) => injector.handle_frame(&mut self.endpoint, now, frame),
            None => self.endpoint.handle_frame(now, frame),
        }
    }

    /// As [`Endpoint::handle_request`].
    pub fn handle_request(&mut self, now: Nanos, request: &Request) -> Reply {
        match &mut self.injector {
            Some(injector) => injector.handle_request(&mut self.endpoint, now, request),
            None => self.endpoint.handle_request(now, request),
        }
    }

    /// As [`Endpoint::poll_frame`].
    pub fn poll_frame(&mut self, now: Nanos) -> Option<Vec<u8>> {
        match &mut self.injector {
            Some(injector) => injector.poll_frame(&mut self.endpoint, now),
            None => self.endpoint.poll_frame(now),
        }
    }

    /// As [`Endpoint::next_deadline`].
    pub fn next_deadline(&self) -> Option<Nanos> {
        self.endpoint.next_deadline()
    }

    /// Carries out any request on the device's own clock, which only [`Request::Step`] moves.
    pub fn request(&mut self, request: &Request) -> Reply {
        match request {
            Request::Frame { bytes } => {
                self.handle_frame(self.clock, bytes);
                Reply::Done
            }
            Request::Step { until } => self.step(*until),
            _ => self.handle_request(self.clock, request),
        }
    }

    fn step(&mut self, until: Nanos) -> Reply {
        // Leaves room to add any timer to the clock.
        let until = until.min(Nanos::MAX / 2);
        loop {
            let at = self.clock;
            let leaving = std::iter::from_fn(|| self.poll_frame(at)).take(STEP_FRAMES);
            let frames: Vec<_> = leaving.map(|bytes| TimedFrame { at, bytes }).collect();
            if !frames.is_empty() || at >= until {
                return Reply::Stepped { now: at, frames };
            }
            self.clock = self.next_deadline().unwrap_or(until).clamp(at + 1, until);
        }
    }
}
