//! Two endpoints in any legal styles, over a link that loses, duplicates, delays and reorders.

use std::collections::BTreeMap;

use fastrand::Rng;
use proptest::prelude::*;
use roce_spec::control::{Completion, CompletionKind, QpSettings, Receive, Request, Status, Verb, Work};
use roce_spec::endpoint::Policy;
use roce_spec::oracle::Event;
use roce_spec::rules::Level;
use roce_spec::time::{MICROSECOND, MILLISECOND, Nanos};
use roce_spec::wire::{Framing, Mtu, Psn};

use super::node::{Node, buffer};
use crate::wire::seeded;

const WORKS: usize = 12;
const SLOT: usize = 1536;
/// Each node's region has four areas, with a slot in each for every work request, and then a counter.
const SOURCE: usize = 0;
const WRITTEN: usize = WORKS * SLOT;
const RECEIVED: usize = 2 * WRITTEN;
const FETCHED: usize = 3 * WRITTEN;
const COUNTER: usize = 4 * WRITTEN;
/// The ids of receives follow those of work.
const FIRST_RECEIVE: u64 = 100;

enum Step {
    Arrival(Vec<u8>),
    Post(Request),
}

struct Pair {
    rng: Rng,
    nodes: [Node; 2],
    /// The chance of each kind of mishap, in percent.
    mishaps: u8,
    /// What is still to happen, by time and then by order of entry, and to which node.
    agenda: BTreeMap<(Nanos, usize), (usize, Step)>,
    entries: usize,
    works: [Vec<Work>; 2],
    completions: [Vec<Completion>; 2],
}

impl Pair {
    fn new(styles: [u64; 2], seed: u64, mishaps: u8) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (framing, mtu) = (Framing::ALL[rng.usize(..3)], Mtu::ALL[rng.usize(..2)]);
        let mut nodes = [0, 1]
            .map(|side| Node::new(side, framing, Policy::from_seed(styles[usize::from(side)]), COUNTER as u64 + 8));
        let (psns, depth) = ([0; 2].map(|_| Psn::new(0) - rng.u32(..40)), rng.u8(1..5));
        for side in 0..2 {
            let settings = QpSettings {
                remote_qpn: nodes[1 - side].qpn,
                mtu,
                send_psn: psns[side],
                receive_psn: psns[1 - side],
                rnr_timer: rng.u8(1..14),
                timeout: rng.u8(9..12),
                max_rd_atomic: depth,
                max_dest_rd_atomic: depth,
                ..QpSettings::default()
            };
            nodes[side].connect(settings);
            let bytes = std::iter::repeat_with(|| rng.u8(..)).take(WRITTEN).collect();
            nodes[side].ask(Request::WriteMemory { region: 0, offset: SOURCE as u64, bytes });
        }
        let (agenda, works, completions) = Default::default();
        let mut pair = Self { rng, nodes, mishaps, agenda, entries: 0, works, completions };
        (0..2).for_each(|side| pair.plan_work(side));
        pair
    }

    fn schedule(&mut self, at: Nanos, side: usize, step: Step) {
        self.entries += 1;
        self.agenda.insert((at, self.entries), (side, step));
    }

    /// Plans a node's work, and the peer's receives for it, some of which come late.
    fn plan_work(&mut self, side: usize) {
        let (mut work_at, mut receive_at) = (0, 0);
        for slot in 0..WORKS {
            let work = self.random_work(side, slot);
            work_at += self.rng.u64(..2) * self.rng.u64(..400 * MICROSECOND);
            self.schedule(work_at, side, Step::Post(Request::PostSend { qpn: self.nodes[side].qpn, work }));
            self.works[side].push(work);
            if uses_receive(&work) {
                let (id, buffer) = (FIRST_RECEIVE + work.id, buffer(RECEIVED + slot * SLOT, SLOT as u32));
                let post = Request::PostRecv { qpn: self.nodes[1 - side].qpn, receive: Receive { id, buffer } };
                receive_at += self.rng.u64(..2) * self.rng.u64(..2 * MILLISECOND);
                self.schedule(receive_at, 1 - side, Step::Post(post));
            }
        }
    }

    fn random_work(&mut self, side: usize, slot: usize) -> Work {
        let (rng, peer, offset) = (&mut self.rng, &self.nodes[1 - side], slot * SLOT);
        let verb = [Verb::Send, Verb::Write, Verb::Read, Verb::FetchAdd][rng.usize(..4)];
        let len = [0, 256 * rng.u32(1..6), rng.u32(1..256), rng.u32(..SLOT as u32)][rng.usize(..4)];
        let (buffer, remote) = match verb {
            Verb::Read => (buffer(FETCHED + offset, len), SOURCE + offset),
            Verb::FetchAdd => (buffer(FETCHED + offset, 8), COUNTER),
            _ => (buffer(SOURCE + offset, len), WRITTEN + offset),
        };
        Work {
            id: slot as u64,
            verb,
            buffer,
            remote_address: peer.address + remote as u64,
            rkey: peer.rkey,
            immediate: (matches!(verb, Verb::Send | Verb::Write) && rng.bool()).then(|| rng.u32(..)),
            swap_or_add: rng.u64(..),
            unsignalled: slot + 1 < WORKS && rng.u8(..4) == 0,
            fence: rng.u8(..6) == 0,
            ..Work::default()
        }
    }

    fn carry(&mut self, now: Nanos, to: usize, frame: &[u8]) {
        let [lost, doubled] = [0; 2].map(|_| self.rng.u8(..100) < self.mishaps);
        for _ in 0..usize::from(!lost) + usize::from(doubled) {
            let delay = if self.rng.u8(..100) < self.mishaps { self.rng.u64(..600 * MICROSECOND) } else { 0 };
            self.schedule(now + 5 * MICROSECOND + delay, to, Step::Arrival(frame.to_vec()));
        }
    }

    fn run_until_idle(&mut self) {
        for _ in 0..100_000 {
            let deadlines = self.nodes.iter().filter_map(|node| node.device.next_deadline());
            let Some(now) = deadlines.chain(self.agenda.keys().next().map(|key| key.0)).min() else { return };
            self.nodes.iter_mut().for_each(|node| node.now = node.now.max(now));
            while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= now) {
                match entry.remove() {
                    (side, Step::Arrival(frame)) => self.nodes[side].receive(&frame),
                    (side, Step::Post(request)) => drop(self.nodes[side].ask(request)),
                }
            }
            for side in 0..2 {
                while let Some(frame) = self.nodes[side].transmit() {
                    self.carry(now, 1 - side, &frame);
                }
                self.completions[side].extend(self.nodes[side].poll().completions);
            }
        }
        panic!("the pair never comes to rest");
    }

    /// Checks that one node's work all completed, and had its effect exactly once.
    fn check_work(&mut self, side: usize) {
        let (own, peer, works) = (self.nodes[side].memory(), self.nodes[1 - side].memory(), &self.works[side]);
        let done = self.completions[side].iter().filter(|done| done.id < FIRST_RECEIVE);
        let signalled = works.iter().filter(|work| !work.unsignalled).map(|work| (work.id, Status::Success));
        assert_eq!(Vec::from_iter(done.map(|done| (done.id, done.status))), Vec::from_iter(signalled));

        let received = self.completions[1 - side].iter().filter(|done| done.id >= FIRST_RECEIVE);
        let kind = |work: &Work| if work.verb == Verb::Send { CompletionKind::Recv } else { CompletionKind::RecvWrite };
        let sent = works.iter().filter(|work| uses_receive(work));
        assert_eq!(
            Vec::from_iter(received.map(|done| (done.id - FIRST_RECEIVE, done.kind, done.len, done.immediate))),
            Vec::from_iter(sent.map(|work| (work.id, Some(kind(work)), work.buffer.len, work.immediate))),
        );

        let mut counter = 0u64;
        for work in works {
            let slot =
                |memory: &[u8], area| memory[area + work.id as usize * SLOT..][..work.buffer.len as usize].to_vec();
            let (got, wanted) = match work.verb {
                Verb::Send => (slot(&peer, RECEIVED), slot(&own, SOURCE)),
                Verb::Write => (slot(&peer, WRITTEN), slot(&own, SOURCE)),
                Verb::Read => (slot(&own, FETCHED), slot(&peer, SOURCE)),
                _ => (slot(&own, FETCHED), counter.to_le_bytes().into()),
            };
            assert_eq!(got, wanted, "{work:?}");
            counter = counter.wrapping_add(if work.verb == Verb::FetchAdd { work.swap_or_add } else { 0 });
        }
        assert_eq!(peer[COUNTER..], counter.to_le_bytes());
    }
}

fn uses_receive(work: &Work) -> bool {
    work.verb == Verb::Send || work.immediate.is_some()
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_two_styles_get_their_work_done_and_draw_no_objection(styles: [u64; 2], seed: u64, mishaps in 0..8u8) {
        let mut pair = Pair::new(styles, seed, mishaps);
        pair.run_until_idle();
        (0..2).for_each(|side| pair.check_work(side));
        for node in &mut pair.nodes {
            node.oracle.observe(node.now, Event::Settled);
            let objections = Vec::from_iter(node.oracle.findings().iter().filter(|finding| finding.level > Level::Note));
            prop_assert!(objections.is_empty(), "{objections:#?}");
            prop_assert!(node.oracle.is_running(node.qpn), "the oracle lost track");
        }
    }
}
