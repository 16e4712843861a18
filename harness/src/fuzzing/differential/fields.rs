//! The fields that a decoder can be asked about.

use roce_spec::wire::{FrameView, Framing, Packet};

/// A field of a frame.
pub struct Field {
    /// Its key in a decoder's output.
    pub name: &'static str,
    /// What Wireshark calls it; the first of these that a frame has counts.
    pub(super) wireshark: &'static [&'static str],
    pub(super) read: fn(&FrameView<'_>, &Packet<'_>) -> Option<u64>,
}

macro_rules! fields {
    (|$view:ident, $packet:ident| $($name:literal [$($wireshark:literal),*] $value:expr;)*) => {
        /// Every field. Numbers are as big-endian headers give them, and the ICRC is its four bytes read that way.
        pub static FIELDS: &[Field] = &[$(Field {
            name: $name,
            wireshark: &[$($wireshark),*],
            read: |$view, $packet| {
                let _ = ($view, $packet);
                Some(u64::from($value))
            },
        }),*];
    };
}

fields! {
    |view, packet|
    "vlan.id" ["vlan.id"] view.route.vlan?.id;
    "vlan.priority" ["vlan.priority"] view.route.vlan?.priority;
    "net.tclass" ["ip.dsfield", "ipv6.tclass", "infiniband.grh.tclass"] view.route.traffic_class;
    "net.hop-limit" ["ip.ttl", "ipv6.hlim", "infiniband.grh.hoplmt"] view.route.hop_limit;
    "net.flow" ["ipv6.flow", "infiniband.grh.flowlabel"] (view.route.framing != Framing::Ipv4).then_some(view.route.flow_label)?;
    "udp.sport" ["udp.srcport"] (view.route.framing != Framing::V1).then_some(view.route.source_port)?;
    "bth.opcode" ["infiniband.bth.opcode"] packet.bth.opcode.0;
    "bth.opcode.known" ["_ws.col.opcode"] packet.bth.opcode.operation().is_some();
    "bth.se" ["infiniband.bth.se"] packet.bth.solicited;
    "bth.migreq" ["infiniband.bth.m"] packet.bth.migrated;
    "bth.padcnt" ["infiniband.bth.padcnt"] packet.bth.pad_count;
    "bth.tver" ["infiniband.bth.tver"] packet.bth.version;
    "bth.pkey" ["infiniband.bth.p_key"] packet.bth.pkey.0;
    "bth.fecn" [] packet.bth.fecn;
    "bth.becn" [] packet.bth.becn;
    "bth.dqpn" ["infiniband.bth.destqp"] packet.bth.dest_qp.get();
    "bth.ackreq" ["infiniband.bth.a"] packet.bth.ack_request;
    "bth.psn" ["infiniband.bth.psn"] packet.bth.psn.get();
    "rdeth.eecn" ["infiniband.rdeth.eecnxt"] packet.headers.rdeth?;
    "xrceth.srqn" [] packet.headers.xrceth?;
    "deth.qkey" ["infiniband.deth.q_key"] packet.headers.deth?.qkey;
    "deth.srcqp" ["infiniband.deth.srcqp"] packet.headers.deth?.source_qp.get();
    "feth" [] packet.headers.feth?.0;
    "va" ["infiniband.reth.va"] packet.headers.reth.map(|reth| reth.address).or(packet.headers.atomic.map(|eth| eth.address))?;
    "rkey" ["infiniband.reth.r_key"] packet.headers.reth.map(|reth| reth.rkey).or(packet.headers.atomic.map(|eth| eth.rkey))?.0;
    "reth.dmalen" ["infiniband.reth.dmalen"] packet.headers.reth?.len;
    "atomic.swap" ["infiniband.atomiceth.swapdt"] packet.headers.atomic?.swap_or_add;
    "atomic.compare" ["infiniband.atomiceth.cmpdt"] packet.headers.atomic?.compare;
    "aeth.syndrome" ["infiniband.aeth.syndrome"] u8::from(packet.headers.aeth?.syndrome);
    "aeth.msn" ["infiniband.aeth.msn"] packet.headers.aeth?.msn.get();
    "original" ["infiniband.atomicacketh.origremdt"] packet.headers.original?;
    "imm" ["infiniband.immdt"] packet.headers.immediate?;
    "inv" ["infiniband.ieth"] packet.headers.invalidate?.0;
    "payload.len" [] packet.payload.len() as u32;
    "icrc" ["infiniband.invariant.crc"] view.icrc()?.carried.swap_bytes();
    "icrc.good" [] view.icrc()?.is_good();
}
