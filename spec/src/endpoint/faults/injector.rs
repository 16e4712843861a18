//! Runs a fault's filters around an endpoint.

use rustc_hash::FxHashMap;

use super::Fault;
use super::cm::Datagram;
use super::filter::{Exchange, Filter, Frame, FrameFilter, Scene};
use crate::control::{Reply, Request};
use crate::endpoint::{Endpoint, Policy};
use crate::time::Nanos;
use crate::wire::mac_control::MacControlFrame;
use crate::wire::{Qpn, Service};

pub(in crate::endpoint) struct Injector {
    filters: &'static [Filter],
    notes: FxHashMap<Qpn, u64>,
}

impl Injector {
    pub fn new(fault: &'static Fault, policy: &mut Policy) -> Self {
        for filter in fault.filters {
            if let Filter::Restyle(restyle) = filter {
                restyle(policy);
            }
        }
        Self { filters: fault.filters, notes: FxHashMap::default() }
    }

    fn on_qp(&mut self, endpoint: &mut Endpoint, qpn: Qpn, act: impl FnOnce(&mut Scene<'_>)) {
        if let Some(qp) = endpoint.qps.get_mut(&qpn) {
            act(&mut Scene { qp, host: &mut endpoint.host, note: self.notes.entry(qpn).or_default() });
            endpoint.reschedule(qpn);
        }
    }

    fn run(
        &mut self,
        endpoint: &mut Endpoint,
        qpn: Qpn,
        frame: &mut Frame,
        pick: impl Fn(&Filter) -> Option<FrameFilter>,
    ) {
        for filter in self.filters.iter().filter_map(pick) {
            self.on_qp(endpoint, qpn, |scene| filter(frame, scene));
        }
    }

    pub fn handle_frame(&mut self, endpoint: &mut Endpoint, now: Nanos, bytes: &[u8]) {
        endpoint.advance(now);
        if let ([Filter::Pausing(edit)], Ok(mut pause)) = (self.filters, MacControlFrame::parse(bytes)) {
            edit(&mut pause, &endpoint.host);
            return endpoint.handle_frame(now, &pause.build());
        }
        let Some(original) = Frame::parse(bytes) else { return endpoint.handle_frame(now, bytes) };
        let mut frame = original.clone();
        for filter in self.filters {
            if let Filter::CmIn(filter) = filter {
                Datagram::filter(&mut frame, endpoint, *filter);
            }
        }
        let named = Some(frame.bth.dest_qp).filter(|qpn| endpoint.qps.contains_key(qpn));
        let nearest = named.or_else(|| endpoint.qps.keys().copied().min_by_key(|qpn| qpn.get())).unwrap_or_default();
        self.run(
            endpoint,
            nearest,
            &mut frame,
            |filter| if let Filter::Arriving(f) = filter { Some(*f) } else { None },
        );

        let (qpn, is_response) = (frame.bth.dest_qp, frame.bth.opcode.is_response());
        let sound = frame.is_intact() && frame.bth.version == 0 && frame.bth.opcode.service() == Service::Rc;
        let taker = endpoint.qps.get(&qpn).filter(|qp| sound && qp.admits(&frame.route, &frame.packet()));
        let Some(qp) = taker else { return deliver(endpoint, &frame, original, bytes) };
        let expected = if is_response { qp.psn_of(qp.requester.unacknowledged) } else { qp.responder.expected };
        frame.distance = frame.bth.psn.since(expected);
        self.run(endpoint, qpn, &mut frame, |filter| match (filter, is_response) {
            (Filter::RequestIn(f), false) | (Filter::ResponseIn(f), true) => Some(*f),
            _ => None,
        });
        if frame.lost {
            return;
        }
        deliver(endpoint, &frame, original, bytes);
        self.run(endpoint, qpn, &mut frame, |filter| match (filter, is_response) {
            (Filter::AfterRequest(f), false) | (Filter::AfterResponse(f), true) => Some(*f),
            _ => None,
        });
    }

    pub fn poll_frame(&mut self, endpoint: &mut Endpoint, now: Nanos) -> Option<Vec<u8>> {
        loop {
            let bytes = endpoint.poll_frame(now)?;
            let Some(original) = Frame::parse(&bytes) else { return Some(bytes) };
            let (mut frame, to) = (original.clone(), (original.bth.dest_qp, original.route.destination));
            let sender = endpoint.qps.values().find(|qp| (qp.settings.remote_qpn, qp.route.destination) == to);
            let qpn = sender.map(|qp| qp.qpn).unwrap_or_default();
            for filter in self.filters {
                if let Filter::CmOut(filter) = filter {
                    Datagram::filter(&mut frame, endpoint, *filter);
                }
            }
            self.run(endpoint, qpn, &mut frame, |filter| match (filter, original.bth.opcode.is_response()) {
                (Filter::Leaving(f), _) | (Filter::RequestOut(f), false) | (Filter::ResponseOut(f), true) => Some(*f),
                _ => None,
            });
            if frame == original {
                return Some(bytes);
            } else if !frame.lost {
                return Some(frame.packet().build_with(&frame.route, &frame.overrides));
            }
        }
    }

    pub fn handle_request(&mut self, endpoint: &mut Endpoint, now: Nanos, request: &Request) -> Reply {
        let mut edited = request.clone();
        for filter in self.filters {
            if let Filter::Asked(edit) = filter {
                edit(&mut edited);
            }
        }
        let mut reply = endpoint.handle_request(now, &edited);
        for filter in self.filters {
            match (filter, request, &mut reply) {
                (Filter::Connected(edit), Request::Connect { qpn, .. }, Reply::Connected { .. }) => {
                    self.on_qp(endpoint, *qpn, edit);
                }
                (Filter::Completed(edit), _, Reply::Activity(activity)) => {
                    activity.completions.iter_mut().for_each(edit)
                }
                (Filter::Served(edit), _, reply) => {
                    edit(&mut Exchange { request, reply, endpoint, notes: &mut self.notes })
                }
                _ => {}
            }
        }
        if *request == Request::Reset {
            self.notes.clear();
        }
        reply
    }
}

/// Gives the endpoint a frame as the filters left it. `original` is how they found it, parsed from `bytes`.
fn deliver(endpoint: &mut Endpoint, frame: &Frame, original: Frame, bytes: &[u8]) {
    let now = endpoint.host.now;
    if *frame == (Frame { distance: frame.distance, ..original }) {
        endpoint.handle_frame(now, bytes);
    } else if frame.is_intact() {
        endpoint.handle_frame(now, &frame.packet().build(&frame.route));
    }
}
