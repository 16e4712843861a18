//! The connection manager: REQ, REP and RTU to set a connection up, DREQ and DREP to tear it down.

use std::collections::VecDeque;
use std::mem;

use crate::control::{CmAction, CmEvent, CmEventKind, QpSettings};
use crate::time::Nanos;
use crate::wire::cm::{self, Body, IpHeader, Mad, Message, Reason, Rep, Req, ServiceId, Subject};
use crate::wire::{Packet, Qpn, Route};

/// The time code within which either side is to answer.
const RESPONSE_TIMEOUT: u8 = 16;
/// The time code that an MRA asks for.
const SERVICE_TIMEOUT: u8 = 20;
const ACK_TIMEOUT: u8 = 14;
const MAX_RETRIES: u8 = 3;
const GUID: u64 = 0x0200_00FF_FE00_0001;

/// What the manager needs done to a QP.
#[derive(Debug)]
pub(super) enum Order {
    /// Takes a QP from Init to RTS, keeping its receives.
    Start(QpSettings),
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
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
struct Unanswered {
    message: Message,
    deadline: Nanos,
    retries_left: u8,
}

#[derive(Clone, Debug)]
struct Connection {
    qpn: Qpn,
    route: Route,
    settings: QpSettings,
    state: State,
    local_id: u32,
    remote_id: u32,
    transaction: u64,
    period: Nanos,
    max_retries: u8,
    /// The RNR retry count that the application asks of its peer.
    offered_rnr_retry: u8,
    unanswered: Option<Unanswered>,
}

#[derive(Debug, Default)]
pub(super) struct Manager {
    connections: Vec<Connection>,
    last_id: u32,
    out: Output,
}

#[derive(Debug, Default)]
struct Output {
    messages: VecDeque<(Route, Mad)>,
    orders: Vec<(Qpn, Order)>,
    events: Vec<CmEvent>,
}

impl Manager {
    /// Forgets every connection, but reuses no communication id.
    pub fn reset(&mut self) {
        *self = Self { last_id: self.last_id, ..Self::default() };
    }

    pub fn poll_message(&mut self) -> Option<(Route, Mad)> {
        self.out.messages.pop_front()
    }

    pub fn take_orders(&mut self) -> Vec<(Qpn, Order)> {
        mem::take(&mut self.out.orders)
    }

    pub fn take_events(&mut self) -> Vec<CmEvent> {
        mem::take(&mut self.out.events)
    }

    pub fn deadline(&self, now: Nanos) -> Option<Nanos> {
        if !self.out.messages.is_empty() {
            return Some(now);
        }
        self.connections.iter().filter_map(|connection| Some(connection.unanswered.as_ref()?.deadline)).min()
    }

    pub fn handle_timeout(&mut self, now: Nanos) {
        self.connections.iter_mut().for_each(|connection| connection.handle_timeout(now, &mut self.out));
    }

    /// `route` leads to the peer of the QP, and `offer` is what the application gave it in Init.
    pub fn act(
        &mut self,
        now: Nanos,
        qpn: Qpn,
        route: Route,
        offer: QpSettings,
        action: CmAction,
    ) -> Result<(), String> {
        let state = match action {
            CmAction::Listen { port } => State::Listening(ServiceId::tcp(port)),
            CmAction::Connect { .. } => State::ReqSent,
            _ => {
                let connection = self.connections.iter_mut().rfind(|connection| connection.qpn == qpn);
                return connection.ok_or("the QP has no CM connection")?.act(now, action, &mut self.out);
            }
        };
        self.last_id += 1;
        let mut connection = Connection {
            qpn,
            route,
            settings: offer,
            state,
            local_id: self.last_id,
            remote_id: 0,
            transaction: u64::from(self.last_id) << 8,
            period: cm::timeout(RESPONSE_TIMEOUT),
            max_retries: MAX_RETRIES,
            offered_rnr_retry: offer.rnr_retry,
            unanswered: None,
        };
        if let CmAction::Connect { port } = action {
            connection.settings.timeout = ACK_TIMEOUT;
            connection.send_until_answered(now, connection.request(port), &mut self.out);
        }
        self.connections.push(connection);
        Ok(())
    }

    /// A data packet stands in for a lost RTU.
    pub fn handle_data(&mut self, qpn: Qpn) {
        let waiting = |connection: &&mut Connection| connection.qpn == qpn && connection.state == State::RepSent;
        if let Some(connection) = self.connections.iter_mut().find(waiting) {
            connection.enter(State::Established, CmEventKind::Established, None, &mut self.out);
        }
    }

    /// Takes a packet to QP 1, which came along `route`.
    pub fn handle_packet(&mut self, now: Nanos, route: Route, packet: &Packet<'_>) {
        let keyed = packet.headers.deth.is_some_and(|deth| deth.qkey == cm::QP1_QKEY);
        let well_formed = |mad: &Mad| keyed && Mad::CM_HEADER.iter().all(|&(_, field, value)| mad.get(field) == value);
        let Some(message) = Mad::in_packet(packet).filter(well_formed).and_then(|mad| Message::parse(&mad).ok()) else {
            return;
        };
        let known = self.connections.iter_mut().find(|connection| connection.owns(&route, &message));
        let answer = match (known, message.body) {
            (Some(connection), _) => return connection.handle_message(now, &message, &mut self.out),
            (None, Body::Req(req, _)) => match self.offer_to_listener(&route, &message, &req) {
                Ok(()) => return,
                Err(reason) => Body::Rej { subject: Subject::Req, reason },
            },
            (None, Body::Dreq { .. }) => Body::Drep,
            (None, _) => return,
        };
        let answer = Message { local_id: message.remote_id, remote_id: message.local_id, body: answer, ..message };
        let back = Route { traffic_class: 0, ..route.reversed() };
        self.out.messages.push_back((back, answer.to_mad()));
    }

    fn offer_to_listener(&mut self, route: &Route, message: &Message, req: &Req) -> Result<(), Reason> {
        let listens =
            |connection: &&mut Connection| connection.state == State::Listening(req.service) && connection.faces(route);
        let connection = self.connections.iter_mut().find(listens).ok_or(Reason::NO_LISTENER)?;
        if req.transport != 0 {
            return Err(Reason::BAD_TRANSPORT);
        }
        connection.settings = QpSettings {
            remote_qpn: req.qpn,
            mtu: req.mtu().ok_or(Reason::BAD_MTU)?,
            send_psn: req.psn,
            timeout: req.ack_timeout,
            retry: req.retry,
            rnr_retry: req.rnr_retry,
            max_rd_atomic: connection.settings.max_rd_atomic.min(req.responder_resources),
            max_dest_rd_atomic: connection.settings.max_dest_rd_atomic.min(req.initiator_depth),
            ..connection.settings
        };
        (connection.remote_id, connection.transaction) = (message.local_id, message.transaction);
        (connection.period, connection.max_retries) = (cm::timeout(req.local_timeout), req.max_retries);
        connection.enter(State::ReqReceived, CmEventKind::Request, None, &mut self.out);
        Ok(())
    }
}

impl Connection {
    fn faces(&self, inbound: &Route) -> bool {
        let own = &self.route;
        (own.framing, own.source, own.destination) == (inbound.framing, inbound.destination, inbound.source)
    }

    fn owns(&self, route: &Route, message: &Message) -> bool {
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

    fn enter(&mut self, state: State, kind: CmEventKind, reason: Option<Reason>, out: &mut Output) {
        (self.state, self.unanswered) = (state, None);
        out.events.push(CmEvent { qpn: self.qpn, kind, reason: reason.map(|reason| reason.0) });
    }

    fn act(&mut self, now: Nanos, action: CmAction, out: &mut Output) -> Result<(), String> {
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

    fn handle_message(&mut self, now: Nanos, message: &Message, out: &mut Output) {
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

    fn handle_timeout(&mut self, now: Nanos, out: &mut Output) {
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
