//! Wireshark's dissector reads our frames as we mean them, field by field.

use std::io::Write;
use std::process::{Command, Stdio};

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use roce_spec::wire::{FrameView, Framing, Opcode, Operation, Service};

use crate::wire::{sample, seeded};

/// Each field with the number that we read in it, if the frame has that field.
fn fields(frame: &[u8]) -> Vec<(&'static str, Option<u64>)> {
    let view = FrameView::parse(frame).unwrap();
    let (route, packet) = (view.route, view.packet().unwrap());
    let (bth, headers) = (packet.bth, packet.headers);
    let of = |framing, value: u64| (route.framing == framing).then_some(value);
    let mut fields = vec![
        ("vlan.id", route.vlan.map(|vlan| vlan.id.into())),
        ("vlan.priority", route.vlan.map(|vlan| vlan.priority.into())),
        ("ip.dsfield", of(Framing::Ipv4, route.traffic_class.into())),
        ("ip.ttl", of(Framing::Ipv4, route.hop_limit.into())),
        ("ip.id", of(Framing::Ipv4, route.ip_id.into())),
        ("ip.checksum.status", of(Framing::Ipv4, 1)),
        ("ipv6.tclass", of(Framing::Ipv6, route.traffic_class.into())),
        ("ipv6.flow", of(Framing::Ipv6, route.flow_label.into())),
        ("ipv6.hlim", of(Framing::Ipv6, route.hop_limit.into())),
        ("udp.srcport", (route.framing != Framing::V1).then_some(route.source_port.into())),
        ("udp.length", (route.framing != Framing::V1).then_some(view.transport_len() as u64 + 8)),
        ("infiniband.grh.tclass", of(Framing::V1, route.traffic_class.into())),
        ("infiniband.grh.flowlabel", of(Framing::V1, route.flow_label.into())),
        ("infiniband.grh.paylen", of(Framing::V1, view.transport_len() as u64)),
        ("infiniband.grh.hoplmt", of(Framing::V1, route.hop_limit.into())),
        ("infiniband.bth.opcode", Some(bth.opcode.0.into())),
        ("infiniband.bth.se", Some(bth.solicited.into())),
        ("infiniband.bth.m", Some(bth.migrated.into())),
        ("infiniband.bth.padcnt", Some(bth.pad_count.into())),
        ("infiniband.bth.tver", Some(bth.version.into())),
        ("infiniband.bth.p_key", Some(bth.pkey.0.into())),
        ("infiniband.bth.destqp", Some(bth.dest_qp.get().into())),
        ("infiniband.bth.a", Some(bth.ack_request.into())),
        ("infiniband.bth.reserved7", Some(bth.reserved7.into())),
        ("infiniband.bth.psn", Some(bth.psn.get().into())),
    ];
    // Wireshark lays the extension headers of RD and XRC out otherwise.
    if matches!(bth.opcode.service(), Service::Rd | Service::Xrc) {
        return fields;
    }
    // It files the address and key of an AtomicETH under the RETH.
    let remote =
        headers.reth.map(|reth| (reth.address, reth.rkey)).or(headers.atomic.map(|eth| (eth.address, eth.rkey)));
    fields.extend([
        ("infiniband.deth.q_key", headers.deth.map(|deth| deth.qkey.into())),
        ("infiniband.deth.srcqp", headers.deth.map(|deth| deth.source_qp.get().into())),
        ("infiniband.reth.va", remote.map(|remote| remote.0)),
        ("infiniband.reth.r_key", remote.map(|remote| remote.1.0.into())),
        ("infiniband.reth.dmalen", headers.reth.map(|reth| reth.len.into())),
        ("infiniband.atomiceth.swapdt", headers.atomic.map(|atomic| atomic.swap_or_add)),
        ("infiniband.atomiceth.cmpdt", headers.atomic.map(|atomic| atomic.compare)),
        ("infiniband.aeth.syndrome", headers.aeth.map(|aeth| u8::from(aeth.syndrome).into())),
        ("infiniband.aeth.msn", headers.aeth.map(|aeth| aeth.msn.get().into())),
        ("infiniband.atomicacketh.origremdt", headers.original),
        ("infiniband.immdt", headers.immediate.map(u64::from)),
        ("infiniband.ieth", headers.invalidate.map(|key| key.0.into())),
        ("infiniband.invariant.crc", view.icrc().map(|icrc| icrc.carried.swap_bytes().into())),
    ]);
    fields
}

fn number(field: &str, text: &str) -> Option<u64> {
    let is_bytes = matches!(field, "infiniband.immdt" | "infiniband.ieth");
    match text {
        "True" => Some(1),
        "False" => Some(0),
        _ if is_bytes || text.starts_with("0x") => u64::from_str_radix(text.trim_start_matches("0x"), 16).ok(),
        _ => text.parse().ok(),
    }
}

fn dissect(frames: &[Vec<u8>], fields: &[&str]) -> String {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let mut pcap = words(&[0xA1B2_C3D4, 0x0004_0002, 0, 0, 65535, 1]);
    for frame in frames {
        pcap.extend(words(&[0, 0, frame.len() as u32, frame.len() as u32]));
        pcap.extend(frame);
    }
    let mut tshark = Command::new("tshark")
        .args(["-r", "-", "-o", "ip.check_checksum:TRUE", "-T", "fields", "-E", "occurrence=f"])
        .args(fields.iter().flat_map(|field| ["-e", field]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("tshark is installed");
    let mut input = tshark.stdin.take().unwrap();
    let writer = std::thread::spawn(move || input.write_all(&pcap));
    let output = tshark.wait_with_output().unwrap();
    writer.join().unwrap().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs tshark"]
fn tshark_reads_every_field_as_we_do() {
    let unknown_to_it = |opcode: &Opcode| {
        matches!(opcode.operation(), Some(Operation::Flush | Operation::AtomicWrite | Operation::Cnp))
    };
    let mut runner = TestRunner::new(seeded(1));
    let mut frames = Vec::new();
    for opcode in Opcode::defined().filter(|opcode| !unknown_to_it(opcode)) {
        for framing in Framing::ALL {
            let mut drawn = sample(opcode, framing).new_tree(&mut runner).unwrap().current();
            // A low source port would send the frame to another dissector.
            drawn.route.source_port |= 0xC000;
            // Random bytes would look like some upper protocol, whose dissector hides the ICRC.
            drawn.payload.fill(0xAB);
            if !matches!(opcode.operation(), Some(Operation::Send | Operation::Write | Operation::ReadResponse)) {
                (drawn.payload, drawn.bth.pad_count) = (Vec::new(), 0);
            }
            frames.push(drawn.frame());
        }
    }
    let names: Vec<_> = fields(&frames[0]).into_iter().map(|(name, _)| name).collect();
    let output = dissect(&frames, &names);
    assert_eq!(output.lines().count(), frames.len());
    let mut differences = Vec::new();
    for (frame, line) in frames.iter().zip(output.lines()) {
        for ((name, ours), text) in fields(frame).into_iter().zip(line.split('\t')) {
            let opcode = FrameView::parse(frame).unwrap().bth().unwrap().opcode;
            // It shows no ICRC for some of the RC SENDs that end a message.
            let ends_send = opcode.service() == Service::Rc
                && opcode.operation() == Some(Operation::Send)
                && opcode.position().ends();
            let withheld = ends_send && name == "infiniband.invariant.crc" && text.is_empty();
            if number(name, text) != ours && !withheld {
                differences.push(format!("{opcode}: {name} is {text:?}, not {ours:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
