//! The time and memory of `check` beside `cksum` and tshark. The captures need 4.5 GB in the temporary folder.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;
use std::process::Command;

use rocedrill::pcap::PcapWriter;
use rocedrill::spec::wire::*;

use crate::{Outcome, fastest, printed, rocedrill, route};

/// Frames and QPs.
const ROWS: [(u32, u32); 3] = [(500_000, 64), (5_000_000, 64), (500_000, 50_000)];

/// Each QP in turn sends a WRITE of four packets at path MTU 1024, and gets an ACK.
fn write_capture(path: &Path, frames: u32, qps: u32) -> io::Result<()> {
    let mut file = PcapWriter::new(BufWriter::with_capacity(1 << 20, File::create(path)?), u16::MAX.into())?;
    let mut random = fastrand::Rng::with_seed(1);
    let starts: Vec<_> = (0..qps).map(|_| (Psn::new(random.u32(..)), random.u16(0xC000..))).collect();
    let mut payload = [0; 1024];
    for message in 0..frames / 5 {
        let (qp, round) = (message % qps, message / qps);
        let (first, source_port) = starts[qp as usize];
        let (route, psn) = (Route { source_port, ..route() }, first + 4 * round);
        random.fill(&mut payload);
        let write = |(index, opcode)| {
            let mut packet = Packet::new(Opcode(opcode), Qpn::new(0x100 + qp), psn + index, &payload);
            packet.headers.reth = packet.headers.reth.and(Some(Reth { address: 1 << 20, rkey: RKey(7), len: 4096 }));
            packet.bth.ack_request = index == 3;
            packet.build(&route)
        };
        let ack = Packet::acknowledge(Qpn::new(0x10_0000 + qp), psn + 3, Syndrome::ACK, Msn::new(round + 1));
        let built = (0..).zip([6, 7, 7, 8]).map(write).chain([ack.build(&route.reversed())]);
        (u64::from(message) * 5..).zip(built).try_for_each(|(number, frame)| file.write(number * 100, &frame))?;
    }
    file.finish().map(drop)
}

pub fn run() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("writes.pcap");
    println!("   frames    QPs     cksum     check  ratio  ns/frame  peak memory");
    for (frames, qps) in ROWS {
        write_capture(&path, frames, qps)?;
        let (cksum, _) = fastest(7, || printed(Command::new("cksum").arg(&path)))?;
        let (check, text) = fastest(7, || printed(rocedrill()?.arg("check").arg(&path)))?;
        assert!(text.contains(&format!("{frames} with a good ICRC")), "{text}");
        assert!(text.contains(&format!("0 fail, 0 warn, 0 note in {qps} connections")), "{text}");
        let (ratio, each) = (check.div_duration_f64(cksum), (check / frames).as_nanos());
        let memory = text.lines().last().unwrap_or_default();
        println!("{frames:9} {qps:6} {cksum:9.0?} {check:9.0?} {ratio:6.2} {each:9}  {memory}");
        if (frames, qps) == ROWS[0] {
            match fastest(1, || printed(Command::new("tshark").args(["-q", "-z", "expert", "-r"]).arg(&path))) {
                Ok((time, _)) => {
                    println!("  tshark takes {time:.2?}, {:.0} times as long", time.div_duration_f64(check))
                }
                Err(error) => println!("  tshark was not run: {error}"),
            }
        }
    }
    Ok(())
}
