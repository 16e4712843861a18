//! The connection manager: REQ, REP and RTU to set a connection up, DREQ and DREP to tear it down.

mod connection;

use std::collections::VecDeque;
use std::mem;

pub(super) use connection::{Connection, State};

use crate::control::{CmAction, CmEvent, CmEventKind, QpSettings};
use crate::time::Nanos;
use crate::wire::cm::{self, Body, Mad, Message, Reason, Req, ServiceId, Subject};
use crate::wire::{Packet, Qpn, Route};

/// What the manager needs done to a QP.
#[derive(Debug)]
pub(super) enum Order {
    /// Takes a QP from Init to RTS, keeping its receives.
    Start(QpSettings),
    Fail,
}

#[derive(Debug, Default)]
pub(super) struct Manager {
    pub connections: Vec<Connection>,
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
        let mut connection = Connection::new(qpn, route, offer, state, self.last_id);
        if let CmAction::Connect { port } = action {
            connection.connect(now, port, &mut self.out);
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
