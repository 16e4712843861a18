//! One connection, from either side.

use super::{Order, Output};
use crate::control::{CmAction, CmEvent, CmEventKind, QpSettings};
use crate::time::Nanos;
use crate::wire::cm::{self, Body, IpHeader, Message, Reason, Rep, Req, ServiceId, Subject};
use crate::wire::{Qpn, Route};

/// The time code within which either side is to answer.
const RESPONSE_TIMEOUT: u8 = 16;
/// The time code that an MRA asks for.
const SERVICE_TIMEOUT: u8 = 20;
const ACK_TIMEOUT: u8 = 14;
const MAX_RETRIES: u8 = 3;
const GUID: u64 = 0x0200_00FF_FE00_0001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::endpoint) enum State {
    Listening(ServiceId),
    ReqSent,
    ReqReceived,
    RepSent,
    RepReceived,
    Established,
    DreqSent,
    Closed,
}

/// A message that is resent until it is answered.
#[derive(Clone, Debug)]
pub(in crate::endpoint) struct Unanswered {
    pub message: Message,
    pub deadline: Nanos,
    pub retries_left: u8,
}

#[derive(Clone, Debug)]
pub(in crate::endpoint) struct Connection {
    pub qpn: Qpn,
    pub route: Route,
    pub settings: QpSettings,
    pub state: State,
    pub local_id: u32,
    pub remote_id: u32,
    pub transaction: u64,
    pub period: Nanos,
    pub max_retries: u8,
    /// The RNR retry count that the application asks of its peer.
    pub offered_rnr_retry: u8,
    pub unanswered: Option<Unanswered>,
}

impl Connection {
    pub(super) fn new(qpn: Qpn, route: Route, offer: QpSettings, state: State, local_id: u32) -> Self {
        Self {
            qpn,
            route,
            settings: offer,
            state,
            local_id,
            remote_id: 0,
            transaction: u64::from(local_id) << 8,
            period: cm::timeout(RESPONSE_TIMEOUT),
            max_retries: MAX_RETRIES,
            offered_rnr_retry: offer.rnr_retry,
            unanswered: None,
        }
    }

    pub(super) fn connect(&mut self, now: Nanos, port: u16, out: &mut Output) {
        self.settings.timeout = ACK_TIMEOUT;
        self.send_until_answered(now, self.request(port), out);
    }

    pub(super) fn faces(&self, inbound: &Route) -> bool {
        let own = &self.route;
        (own.framing, own.source, own.destination) == (inbound.framing, inbound.destination, inbound.source)
    }

    pub(super) fn owns(&self, route: &Route, message: &Message) -> bool {
        let by_peer = self.remote_id == message.local_id && !matches!(self.state, State::Listening(_));
        self.faces(route) && if message.remote_id == 0 { by_peer } else { message.remote_id == self.local_id }
    }

    fn request(&self, port: u16) -> Body {
        let (settings, source, destination) = (&self.settings, self.route.source, self.route.destination);
        let req = Req {
            service: ServiceId::tcp(port),
            guid: GUID,
            qpn: self.qpn,
            responder_resources: settings.max_dest_rd_atomic,
            initiator_depth: settings.max_rd_atomic,
            remote_timeout: RESPONSE_TIMEOUT,
            local_timeout: RESPONSE_TIMEOUT,
            psn: settings.receive_psn,
            retry: settings.retry,
            pkey: settings.pkey,
            mtu_code: settings.mtu.code(),
            rnr_retry: self.offered_rnr_retry,
            max_retries: MAX_RETRIES,
            local_gid: source,
            remote_gid: destination,
            traffic_class: self.route.traffic_class,
            hop_limit: self.route.hop_limit,
            ack_timeout: ACK_TIMEOUT,
            ..Req::default()
        };
        Body::Req(req, Some(IpHeader { source_port: 0xC000 | self.local_id as u16, source, destination }))
    }

    fn reply(&self) -> Body {
        Body::Rep(Rep {
            qpn: self.qpn,
            psn: self.settings.receive_psn,
            responder_resources: self.settings.max_dest_rd_atomic,
            initiator_depth: self.settings.max_rd_atomic,
            rnr_retry: self.offered_rnr_retry,
            guid: GUID,
            ..Rep::default()
        })
    }

    fn send(&self, body: Body, out: &mut Output) -> Message {
        let message =
            Message { transaction: self.transaction, local_id: self.local_id, remote_id: self.remote_id, body };
        out.messages.push_back((self.route, message.to_mad()));
        message
    }

    fn send_until_answered(&mut self, now: Nanos, body: Body, out: &mut Output) {
        let message = self.send(body, out);
        self.unanswered = Some(Unanswered { message, deadline: now + self.period, retries_left: self.max_retries });
    }

    pub(super) fn enter(&mut self, state: State, kind: CmEventKind, reason: Option<Reason>, out: &mut Output) {
        (self.state, self.unanswered) = (state, None);
        out.events.push(CmEvent { qpn: self.qpn, kind, reason: reason.map(|reason| reason.0) });
    }

    pub(super) fn act(&mut self, now: Nanos, action: CmAction, out: &mut Output) -> Result<(), String> {
        self.state = match (action, self.state) {
            (CmAction::Accept, State::ReqReceived) => {
                out.orders.push((self.qpn, Order::Start(self.settings)));
                self.send_until_answered(now, self.reply(), out);
                State::RepSent
            }
            (CmAction::Accept, State::RepReceived) => {
                out.orders.push((self.qpn, Order::Start(self.settings)));
                self.send(Body::Rtu, out);
                State::Established
            }
            (CmAction::Reject, State::ReqReceived | State::RepReceived) => {
                let subject = if self.state == State::ReqReceived { Subject::Req } else { Subject::Rep };
                self.send(Body::Rej { subject, reason: Reason::REFUSED }, out);
                State::Closed
            }
            (CmAction::Disconnect, State::Established | State::RepSent) => {
                out.orders.push((self.qpn, Order::Fail));
                self.transaction = u64::from(self.local_id) << 8 | 1;
                self.send_until_answered(now, Body::Dreq { remote_qpn: self.settings.remote_qpn }, out);
                State::DreqSent
            }
            (CmAction::Disconnect, State::Closed | State::DreqSent) => self.state,
            (action, state) => return Err(format!("the CM cannot {action:?} in state {state:?}")),
        };
        Ok(())
    }

    pub(super) fn handle_message(&mut self, now: Nanos, message: &Message, out: &mut Output) {
        use State::*;
        match (message.body, self.state) {
            (Body::Req(..), ReqReceived) => {
                self.send(Body::Mra { subject: Subject::Req, service_timeout: SERVICE_TIMEOUT }, out);
            }
            (Body::Rep(rep), ReqSent) => {
                self.remote_id = message.local_id;
                self.settings = QpSettings {
                    remote_qpn: rep.qpn,
                    send_psn: rep.psn,
                    rnr_retry: rep.rnr_retry,
                    max_rd_atomic: self.settings.max_rd_atomic.min(rep.responder_resources),
                    ..self.settings
                };
                self.enter(RepReceived, CmEventKind::Response, None, out);
            }
            (Body::Rep(_), Established) => {
                self.send(Body::Rtu, out);
            }
            (Body::Rtu, RepSent) => self.enter(Established, CmEventKind::Established, None, out),
            (Body::Mra { service_timeout, .. }, ReqSent | RepSent) => {
                if let Some(unanswered) = &mut self.unanswered {
                    unanswered.deadline = now + cm::timeout(service_timeout);
                }
            }
            (Body::Rej { reason, .. }, ReqSent | ReqReceived | RepSent | RepReceived) => {
                self.enter(Closed, CmEventKind::Rejected, Some(reason), out);
            }
            (Body::Dreq { remote_qpn }, RepSent | Established | DreqSent | Closed) if remote_qpn == self.qpn => {
                if self.state != Closed {
                    out.orders.push((self.qpn, Order::Fail));
                    self.enter(Closed, CmEventKind::Disconnected, None, out);
                }
                self.transaction = message.transaction;
                self.send(Body::Drep, out);
            }
            (Body::Drep, DreqSent) => self.enter(Closed, CmEventKind::Disconnected, None, out),
            _ => {}
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Nanos, out: &mut Output) {
        let Some(unanswered) = self.unanswered.as_mut().filter(|unanswered| unanswered.deadline <= now) else { return };
        if unanswered.retries_left > 0 {
            unanswered.retries_left -= 1;
            unanswered.deadline = now + self.period;
            out.messages.push_back((self.route, unanswered.message.to_mad()));
        } else if self.state == State::DreqSent {
            self.enter(State::Closed, CmEventKind::Disconnected, None, out);
        } else {
            self.send(Body::Rej { subject: Subject::Other, reason: Reason::TIMEOUT }, out);
            self.enter(State::Closed, CmEventKind::Unreachable, None, out);
        }
    }
}
