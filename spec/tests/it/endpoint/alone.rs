//! One endpoint against hand-made packets: what the cases cannot reach, and its control's refusals.

use std::collections::HashSet;

use roce_spec::control::{QpSettings, QpState, Receive, Reply, Request, Status, Verb, Work};
use roce_spec::endpoint::{AckStyle, Config, Device, Policy, faults};
use roce_spec::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use roce_spec::wire::{FrameView, Framing, Msn, Opcode, PKey, Packet, Psn, Qpn, Reth, Route, Syndrome};
use rstest::rstest;

use super::node::{Node, buffer, station};

fn connected(policy: Policy) -> Node {
    let mut node = Node::new(0, Framing::Ipv4, policy, 4096);
    node.connect(QpSettings::default());
    node
}

fn send(node: &mut Node, packet: &Packet<'_>) {
    node.receive(&packet.build(&Route::new(Framing::Ipv4, station(1, Framing::Ipv4), station(0, Framing::Ipv4))));
}

/// Sends a READ, or a WRITE Only of ones, for `len` bytes at `offset`.
fn request(node: &mut Node, opcode: Opcode, psn: u32, offset: u64, len: u32) {
    let payload = vec![1; if opcode == Opcode::READ { 0 } else { len as usize }];
    let mut packet = Packet::new(opcode, node.qpn, Psn::new(psn), &payload);
    packet.bth.ack_request = true;
    packet.headers.reth = Some(Reth { address: node.address + offset, rkey: node.rkey, len });
    send(node, &packet);
}

/// The next `most` frames that leave within `span`, each as its opcode and PSN.
fn sent(node: &mut Node, most: usize, span: Nanos) -> Vec<String> {
    let (end, mut seen) = (node.now + span, Vec::new());
    while seen.len() < most {
        if let Some(frame) = node.transmit() {
            let packet = FrameView::parse(&frame).unwrap().packet().unwrap();
            seen.push(match packet.headers.aeth.map(|aeth| aeth.syndrome) {
                Some(Syndrome::Nak(nak)) => format!("nak {nak} {}", packet.bth.psn),
                _ => format!("{} {}", packet.bth.opcode, packet.bth.psn),
            });
        } else if node.now < end {
            node.now = node.device.next_deadline().unwrap_or(end).min(end);
        } else {
            break;
        }
    }
    seen
}

fn all_sent(node: &mut Node) -> Vec<String> {
    sent(node, usize::MAX, MILLISECOND)
}

#[rstest]
#[case(AckStyle::Asked, &["ack 0", "ack 1", "read-only 2", "ack 3"])]
#[case(AckStyle::Coalesced(50 * MICROSECOND), &["read-only 2", "ack 3"])]
fn acks_follow_the_style(#[case] acks: AckStyle, #[case] expected: &[&str]) {
    let mut node = connected(Policy { acks, ..Policy::default() });
    for (psn, opcode) in (0..).zip([Opcode::WRITE_ONLY, Opcode::WRITE_ONLY, Opcode::READ, Opcode::WRITE_ONLY]) {
        request(&mut node, opcode, psn, 0, 8);
    }
    assert_eq!(all_sent(&mut node), expected);
}

#[rstest]
#[case(true, ["read-first 1", "read-last 2"])]
#[case(false, ["read-middle 1", "read-last 2"])]
fn a_resumed_read_breaks_off_the_original(#[case] resume_afresh: bool, #[case] expected: [&str; 2]) {
    let mut node = connected(Policy { resume_afresh, ..Policy::default() });
    request(&mut node, Opcode::READ, 0, 0, 768);
    assert_eq!(sent(&mut node, 2, MILLISECOND), ["read-first 0", "read-middle 1"]);
    request(&mut node, Opcode::READ, 1, 256, 512);
    assert_eq!(all_sent(&mut node), expected);
}

#[test]
fn a_nak_takes_the_place_of_a_response_whose_key_is_gone() {
    let mut node = connected(Policy::default());
    request(&mut node, Opcode::READ, 0, 0, 768);
    assert_eq!(sent(&mut node, 1, MILLISECOND), ["read-first 0"]);
    node.ask(Request::RevokeRegion { region: 0 });
    assert_eq!(all_sent(&mut node), ["nak access 1"]);
    assert_eq!(node.poll().qps[0].state, QpState::Error);
}

#[test]
fn memory_trails_the_ack_by_the_lag() {
    let mut node = connected(Policy { lag: 100 * MICROSECOND, ..Policy::default() });
    request(&mut node, Opcode::WRITE_ONLY, 0, 0, 8);
    assert_eq!(sent(&mut node, 1, MILLISECOND), ["ack 0"]);
    assert_eq!(node.memory()[..8], [0; 8]);
    node.now = 100 * MICROSECOND;
    assert_eq!(node.memory()[..8], [1; 8]);
}

#[test]
fn a_posted_receive_is_announced() {
    let mut node = connected(Policy { announce_credits: true, ..Policy::default() });
    node.ask(Request::PostRecv { qpn: node.qpn, receive: Receive { id: 1, buffer: buffer(0, 8) } });
    assert_eq!(all_sent(&mut node), ["ack 16777215"]);
}

#[test]
fn the_window_holds_a_long_message_back() {
    let mut node = connected(Policy { window: 2, ..Policy::default() });
    let work = Work { verb: Verb::Write, buffer: buffer(0, 1024), ..Work::default() };
    node.ask(Request::PostSend { qpn: node.qpn, work });
    assert_eq!(all_sent(&mut node), ["write-first 0", "write-middle 1"]);
    let ack = Packet::acknowledge(node.qpn, Psn::new(1), Syndrome::ACK, Msn::new(0));
    send(&mut node, &ack);
    assert_eq!(all_sent(&mut node), ["write-middle 2", "write-last 3"]);
}

#[test]
fn work_with_a_bad_buffer_fails_in_its_turn() {
    let mut node = connected(Policy::default());
    for (id, offset) in [(1, 0), (2, 4090), (3, 0)] {
        node.ask(Request::PostSend { qpn: node.qpn, work: Work { id, buffer: buffer(offset, 8), ..Work::default() } });
    }
    assert_eq!(all_sent(&mut node), ["send-only 0"]);
    let ack = Packet::acknowledge(node.qpn, Psn::new(0), Syndrome::ACK, Msn::new(1));
    send(&mut node, &ack);
    assert_eq!(all_sent(&mut node), [""; 0]);
    let outcomes: Vec<_> = node.poll().completions.iter().map(|done| (done.id, done.status)).collect();
    assert_eq!(outcomes, [(1, Status::Success), (2, Status::LocalProtection), (3, Status::Flushed)]);
}

#[rstest]
#[case::no_qp(|_: &Node| Request::SetState { qpn: Qpn::new(2), state: QpState::Rts }, "no QP 2")]
#[case::no_region(|_: &Node| Request::ReadMemory { region: 9 }, "no region 9")]
#[case::outside(|_: &Node| Request::WriteMemory { region: 0, offset: u64::MAX, bytes: vec![0] }, "not inside")]
#[case::huge(|_: &Node| Request::CreateRegion { pd: 0, size: u64::MAX, access: Default::default() }, "at most")]
#[case::backwards(|node: &Node| Request::SetState { qpn: node.qpn, state: QpState::Init }, "from Rts to Init")]
#[case::pkey(
    |node: &Node| {
        let settings = QpSettings { pkey: PKey(5), ..QpSettings::default() };
        Request::Connect { qpn: node.qpn, path: node.path, settings, state: QpState::Rts }
    },
    "P_Key"
)]
fn a_refusal_names_its_cause(#[case] request: fn(&Node) -> Request, #[case] cause: &str) {
    let mut node = connected(Policy::default());
    let reply = node.device.handle_request(0, &request(&node));
    assert!(matches!(&reply, Reply::Error { message } if message.contains(cause)), "{reply:?}");
}

#[test]
fn an_idle_step_runs_to_its_deadline_and_never_backwards() {
    let config = Config { mac: Default::default(), addresses: Vec::new(), policy: Policy::default(), seed: 0 };
    let mut device = Device::new(config, None);
    for until in [SECOND, 0] {
        assert_eq!(device.request(&Request::Step { until }), Reply::Stepped { now: SECOND, frames: Vec::new() });
    }
}

#[test]
fn every_fault_has_an_id_of_its_own() {
    let ids: HashSet<_> = faults::all().map(|fault| fault.id).collect();
    assert_eq!(ids.len(), faults::all().count());
}
