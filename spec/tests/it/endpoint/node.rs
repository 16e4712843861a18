//! A device with one connected QP and one region, and an oracle at its port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use enumset::EnumSet;
use roce_spec::control::{Activity, Buffer, Path, QpSettings, QpState, Reply, Request, VERSION};
use roce_spec::endpoint::{Config, Device, Policy};
use roce_spec::oracle::{Event, Oracle, Setup};
use roce_spec::time::Nanos;
use roce_spec::wire::{Framing, Mac, Qpn, RKey};

/// The addresses of node 0 or node 1.
pub fn station(side: u8, framing: Framing) -> (Mac, IpAddr) {
    let address = match framing {
        Framing::Ipv6 => Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1 + u16::from(side)).into(),
        _ => Ipv4Addr::new(192, 0, 2, 1 + side).into(),
    };
    (Mac([2, 0, 0, 0, 0, 1 + side]), address)
}

pub struct Node {
    pub device: Device,
    pub oracle: Oracle,
    pub now: Nanos,
    pub qpn: Qpn,
    pub address: u64,
    pub rkey: RKey,
    pub path: Path,
}

impl Node {
    pub fn new(side: u8, framing: Framing, policy: Policy, size: u64) -> Self {
        let ((mac, local), (remote_mac, remote)) = (station(side, framing), station(1 - side, framing));
        let mut device = Device::new(Config { mac, addresses: vec![local], policy, seed: side.into() }, None);
        let Reply::Hello { capabilities, .. } = device.request(&Request::Hello { version: VERSION }) else {
            panic!("no hello")
        };
        let oracle = Oracle::new(Setup { capabilities, ..Setup::default() });
        let path =
            Path { framing, local, remote, remote_mac, vlan: None, priority: 0, traffic_class: 0, hop_limit: 64 };
        let mut node = Self { device, oracle, now: 0, qpn: Qpn::default(), address: 0, rkey: RKey::default(), path };
        let Reply::Qp { qpn } = node.ask(Request::CreateQp { pd: 0 }) else { panic!("no QP") };
        let region = node.ask(Request::CreateRegion { pd: 0, size, access: EnumSet::all() });
        let Reply::Region { address, rkey, .. } = region else { panic!("no region") };
        Self { qpn, address, rkey, ..node }
    }

    /// Makes a request that must not be refused.
    pub fn ask(&mut self, request: Request) -> Reply {
        let reply = self.device.handle_request(self.now, &request);
        assert!(!matches!(reply, Reply::Error { .. }), "{request:?} got {reply:?}");
        self.oracle.observe(self.now, Event::Control { request: &request, reply: &reply });
        reply
    }

    pub fn connect(&mut self, settings: QpSettings) {
        self.ask(Request::Connect { qpn: self.qpn, path: self.path, settings, state: QpState::Rts });
    }

    pub fn receive(&mut self, frame: &[u8]) {
        self.oracle.observe(self.now, Event::ToTarget(frame));
        self.device.handle_frame(self.now, frame);
    }

    pub fn transmit(&mut self) -> Option<Vec<u8>> {
        self.device.poll_frame(self.now).inspect(|frame| self.oracle.observe(self.now, Event::FromTarget(frame)))
    }

    pub fn poll(&mut self) -> Activity {
        let Reply::Activity(activity) = self.ask(Request::Poll) else { panic!("no activity") };
        activity
    }

    /// The region's content, whose guards must be whole.
    pub fn memory(&mut self) -> Vec<u8> {
        let Reply::Memory { bytes, stray: false } = self.ask(Request::ReadMemory { region: 0 }) else {
            panic!("stray")
        };
        bytes
    }
}

pub fn buffer(offset: usize, len: u32) -> Buffer {
    Buffer { region: 0, offset: offset as u64, len, bad_key: false }
}
