//! The hosts: reference endpoints, and the applications that keep their flows busy.

use rustc_hash::FxHashMap;

use super::topology::{Topology, address, host_port, mac, peer};
use super::{Counts, FlowOutcome, Flows, Scenario, ScenarioError};
use crate::congestion::{ECN_CAPABLE, FRAME_OVERHEAD, Rate};
use crate::control::{Access, Buffer, Path, QpSettings, QpState, Reply, Request, Verb, Work};
use crate::endpoint::{Config, CongestionStyle, Endpoint, Policy};
use crate::time::Nanos;
use crate::wire::{FrameView, Framing, Opcode, Psn, Qpn, RKey};

const MESSAGE: u32 = 256 * 1024;
/// The messages that a flow keeps posted: more than any buffer on its way can hold.
const POSTED: usize = 256;
const MAX_FLOWS: usize = 2048;
const DEFAULT_PRIORITY: u8 = 3;
const VLAN: u16 = 100;
/// 67 ms, the usual choice of applications.
const ACK_TIMEOUT: u8 = 14;

struct Host {
    endpoint: Endpoint,
    /// Its one region, which every flow reads or writes.
    region: (u32, u64, RKey),
    /// The flows that end here, by QP.
    inbound: FxHashMap<Qpn, usize>,
}

struct Flow {
    hosts: [usize; 2],
    qpn: Qpn,
    start: Nanos,
    initial_rate: Option<Rate>,
    unposted: u64,
    /// The next PSN in order at the receiver.
    expected: Psn,
    /// The bytes of link time delivered in this sample.
    delivered: u64,
}

pub(super) struct Traffic {
    hosts: Vec<Host>,
    flows: Vec<Flow>,
}

fn refused(reply: Reply) -> ScenarioError {
    ScenarioError(format!("an endpoint refused the traffic: {reply:?}"))
}

impl Host {
    fn new(index: usize, scenario: &Scenario) -> Result<Self, ScenarioError> {
        let congestion =
            CongestionStyle { line_rate: scenario.links.rate, dcqcn: scenario.dcqcn, ..Default::default() };
        let policy = Policy { congestion, ..Policy::default() };
        let config = Config { mac: mac(host_port(index)), addresses: vec![address(index)], policy, seed: index as u64 };
        let mut endpoint = Endpoint::new(config);
        match endpoint
            .handle_request(0, &Request::CreateRegion { pd: 0, size: MESSAGE.into(), access: Access::Write.into() })
        {
            Reply::Region { region, address, rkey } => {
                Ok(Self { endpoint, region: (region, address, rkey), inbound: FxHashMap::default() })
            }
            other => Err(refused(other)),
        }
    }

    fn request(&mut self, now: Nanos, request: &Request) -> Result<Reply, ScenarioError> {
        match self.endpoint.handle_request(now, request) {
            error @ Reply::Error { .. } => Err(refused(error)),
            reply => Ok(reply),
        }
    }

    fn create_qp(&mut self) -> Result<Qpn, ScenarioError> {
        match self.request(0, &Request::CreateQp { pd: 0 })? {
            Reply::Qp { qpn } => Ok(qpn),
            other => Err(refused(other)),
        }
    }
}

impl Traffic {
    pub fn new(scenario: &Scenario, topology: &Topology) -> Result<Self, ScenarioError> {
        let hosts = (0..topology.groups.len()).map(|index| Host::new(index, scenario)).collect::<Result<_, _>>()?;
        let mut traffic = Self { hosts, flows: Vec::new() };
        for (name, flows) in &scenario.flows {
            let error = |problem: String| ScenarioError(format!("flows.{name}: {problem}"));
            let named = |name: &String| {
                Some(topology.hosts_named(name))
                    .filter(|hosts| !hosts.is_empty())
                    .ok_or_else(|| error(format!("no host or group is named `{name}`")))
            };
            let (senders, receivers) = (named(&flows.from)?, named(&flows.to)?);
            let pairs = senders.iter().flat_map(|from| receivers.iter().map(|to| [*from, *to]));
            let pairs: Vec<_> = pairs.filter(|[from, to]| from != to).collect();
            if pairs.is_empty() {
                return Err(error("a host cannot send to itself".into()));
            }
            if traffic.flows.len() + pairs.len() > MAX_FLOWS {
                return Err(error(format!("this makes more than {MAX_FLOWS} flows")));
            }
            for hosts @ [from, to] in pairs {
                if topology.route(from, address(to)).is_none() {
                    return Err(error(format!(
                        "links.trunks has no path from `{}` to `{}`",
                        topology.names[from], topology.names[to]
                    )));
                }
                traffic.connect(hosts, flows, scenario)?;
            }
        }
        Ok(traffic)
    }

    fn connect(&mut self, hosts: [usize; 2], flows: &Flows, scenario: &Scenario) -> Result<(), ScenarioError> {
        let qpns = [self.hosts[hosts[0]].create_qp()?, self.hosts[hosts[1]].create_qp()?];
        let priority = flows.priority.unwrap_or(DEFAULT_PRIORITY);
        for (near, far) in [(0, 1), (1, 0)] {
            let path = Path {
                framing: Framing::Ipv4,
                local: address(hosts[near]),
                remote: address(hosts[far]),
                remote_mac: mac(peer(host_port(hosts[near]))),
                vlan: Some(VLAN),
                priority,
                traffic_class: priority << 5 | ECN_CAPABLE,
                hop_limit: 64,
            };
            let settings = QpSettings {
                remote_qpn: qpns[far],
                mtu: scenario.links.mtu,
                timeout: ACK_TIMEOUT,
                ..QpSettings::default()
            };
            self.hosts[hosts[near]]
                .request(0, &Request::Connect { qpn: qpns[near], path, settings, state: QpState::Rts })?;
        }
        self.hosts[hosts[1]].inbound.insert(qpns[1], self.flows.len());
        self.flows.push(Flow {
            hosts,
            qpn: qpns[0],
            start: flows.start.map_or(0, |start| start.0),
            initial_rate: flows.initial_rate,
            unposted: flows.size.map_or(u64::MAX, |size| size.0),
            expected: QpSettings::default().receive_psn,
            delivered: 0,
        });
        Ok(())
    }

    pub fn endpoint(&mut self, host: usize) -> &mut Endpoint {
        &mut self.hosts[host].endpoint
    }

    pub fn starts(&self) -> impl Iterator<Item = Nanos> {
        self.flows.iter().map(|flow| flow.start)
    }

    /// Starts a flow, and gives its sender.
    pub fn start(&mut self, now: Nanos, flow: usize) -> Result<usize, ScenarioError> {
        let Flow { hosts: [sender, _], qpn, initial_rate, .. } = self.flows[flow];
        if let Some(rate) = initial_rate {
            self.endpoint(sender).restart_at(now, qpn, rate);
        }
        (0..POSTED).try_fold(sender, |_, _| self.post(now, flow))
    }

    /// Posts a flow's next message, if it has one, and gives its sender.
    fn post(&mut self, now: Nanos, flow: usize) -> Result<usize, ScenarioError> {
        let Flow { hosts: [sender, receiver], qpn, ref mut unposted, .. } = self.flows[flow];
        let len = (*unposted).min(MESSAGE.into()) as u32;
        *unposted -= u64::from(len);
        if len > 0 {
            let ((region, ..), (_, remote_address, rkey)) = (self.hosts[sender].region, self.hosts[receiver].region);
            let buffer = Buffer { region, len, ..Buffer::default() };
            let work = Work { verb: Verb::Write, buffer, remote_address, rkey, unsignalled: true, ..Work::default() };
            self.hosts[sender].request(now, &Request::PostSend { qpn, work })?;
        }
        Ok(sender)
    }

    /// Delivers a frame. If it ends a message, gives the host that has posted another.
    pub fn receive(
        &mut self,
        now: Nanos,
        host: usize,
        frame: &[u8],
        counts: &mut Counts,
    ) -> Result<Option<usize>, ScenarioError> {
        self.endpoint(host).handle_frame(now, frame);
        let Ok(bth) = FrameView::parse(frame).and_then(|view| view.bth()) else { return Ok(None) };
        counts.cnps += u64::from(bth.opcode == Opcode::CNP);
        let flow = self.hosts[host].inbound.get(&bth.dest_qp).copied();
        let Some(index) = flow.filter(|flow| bth.opcode != Opcode::CNP && self.flows[*flow].expected == bth.psn) else {
            return Ok(None);
        };
        let flow = &mut self.flows[index];
        flow.expected = flow.expected + 1;
        flow.delivered += frame.len() as u64 + FRAME_OVERHEAD;
        bth.opcode.position().ends().then(|| self.post(now, index)).transpose()
    }

    /// The rate of each flow over the `span` since this was last asked.
    pub fn take_rates(&mut self, span: Nanos) -> Vec<Rate> {
        self.flows.iter_mut().map(|flow| Rate::of(std::mem::take(&mut flow.delivered), span)).collect()
    }

    pub fn describe(&self, topology: &Topology) -> Vec<FlowOutcome> {
        let describe = |Flow { hosts, .. }: &Flow| FlowOutcome {
            name: hosts.map(|host| topology.names[host].as_str()).join(">"),
            addresses: hosts.map(address),
        };
        self.flows.iter().map(describe).collect()
    }
}
