//! Nodes, the cables between them, and the routes across them.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};

use super::{Scenario, ScenarioError};
use crate::wire::Mac;

const MAX_HOSTS: usize = 1024;
const FIRST_ADDRESS: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();

/// Nodes are numbered hosts first. A cable joins ports 2n and 2n + 1, and port 2n is host n's own.
pub(super) struct Topology {
    pub names: Vec<String>,
    /// The group of each host.
    pub groups: Vec<String>,
    /// The node of each port.
    pub owners: Vec<usize>,
    /// By host and then node: the port that leads toward that host.
    routes: Vec<Vec<Option<usize>>>,
}

pub(super) fn peer(port: usize) -> usize {
    port ^ 1
}

pub(super) fn host_port(host: usize) -> usize {
    2 * host
}

pub(super) fn mac(port: usize) -> Mac {
    let [a, b, c, d] = (port as u32 + 1).to_be_bytes();
    Mac([2, 0, a, b, c, d])
}

pub(super) fn address(host: usize) -> IpAddr {
    Ipv4Addr::from_bits(FIRST_ADDRESS + host as u32).into()
}

impl Topology {
    pub fn new(scenario: &Scenario) -> Result<Self, ScenarioError> {
        let mut topology = Self { names: Vec::new(), groups: Vec::new(), owners: Vec::new(), routes: Vec::new() };
        for (group, hosts) in &scenario.hosts {
            for number in 1..=hosts.count.unwrap_or(1) {
                let name = if hosts.count.is_some() { format!("{group}{number}") } else { group.clone() };
                if topology.names.len() == MAX_HOSTS {
                    return Err(ScenarioError(format!("hosts.{group}.count makes more than {MAX_HOSTS} hosts")));
                }
                if topology.names.contains(&name) {
                    return Err(ScenarioError(format!("hosts.{group}: two hosts are named `{name}`")));
                }
                topology.names.push(name);
                topology.groups.push(group.clone());
            }
        }
        for host in 0..topology.groups.len() {
            let switch = topology.switch(&scenario.hosts[&topology.groups[host]].switch)?;
            topology.owners.extend([host, switch]);
        }
        for name in scenario.links.trunks.iter().flatten() {
            let switch = topology.switch(name)?;
            topology.owners.push(switch);
        }
        topology.routes = (0..topology.groups.len()).map(|host| topology.shortest_paths(host)).collect();
        Ok(topology)
    }

    fn switch(&mut self, name: &str) -> Result<usize, ScenarioError> {
        match self.names.iter().position(|known| known == name) {
            Some(node) if node < self.groups.len() => Err(ScenarioError(format!("`{name}` is a host, not a switch"))),
            Some(node) => Ok(node),
            None => {
                self.names.push(name.into());
                Ok(self.names.len() - 1)
            }
        }
    }

    fn shortest_paths(&self, host: usize) -> Vec<Option<usize>> {
        let mut toward = vec![None; self.names.len()];
        let mut reached = VecDeque::from([host_port(host)]);
        while let Some(port) = reached.pop_front() {
            let node = self.owners[peer(port)];
            if node != host && toward[node].is_none() {
                toward[node] = Some(peer(port));
                if node >= self.groups.len() {
                    reached.extend(self.ports_of(node));
                }
            }
        }
        toward
    }

    fn ports_of(&self, node: usize) -> impl Iterator<Item = usize> {
        (0..self.owners.len()).filter(move |port| self.owners[*port] == node)
    }

    /// The port on which a node sends to an address.
    pub fn route(&self, node: usize, destination: IpAddr) -> Option<usize> {
        let IpAddr::V4(destination) = destination else { return None };
        self.routes.get(destination.to_bits().checked_sub(FIRST_ADDRESS)? as usize)?[node]
    }

    /// The hosts that a name stands for.
    pub fn hosts_named(&self, name: &str) -> Vec<usize> {
        (0..self.groups.len()).filter(|host| self.groups[*host] == name || self.names[*host] == name).collect()
    }

    /// The port of `near` whose cable goes to `far`.
    pub fn port_between(&self, near: &str, far: &str) -> Option<usize> {
        let name = |port: usize| &self.names[self.owners[port]];
        (0..self.owners.len()).find(|port| name(*port) == near && name(peer(*port)) == far)
    }
}
