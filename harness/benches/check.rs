//! `cargo bench --bench check`: the time and memory of `check` beside `cksum`, on captures of 4 KiB WRITEs.
//!
//! The captures go in a temporary folder, which needs 4.5 GB. Name some rows after `--` to run only those.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use rocedrill::runner::to_pcap;
use rocedrill::spec::wire::*;

const ROWS: [(&str, u32, u32); 3] = [("base", 500_000, 64), ("long", 5_000_000, 64), ("wide", 500_000, 50_000)];
const RUNS: usize = 7;
const PCAP_HEADER_LEN: usize = 24;

/// Each QP in turn sends a WRITE of four packets at path MTU 1024, and gets an ACK.
fn write_capture(path: &Path, frames: u32, qps: u32) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    file.write_all(&to_pcap([].into_iter()))?;
    let end = |host| (Mac([2, 0, 0, 0, 0, host]), [192, 0, 2, host].into());
    let mut random = fastrand::Rng::with_seed(1);
    let starts: Vec<_> = (0..qps).map(|_| (Psn::new(random.u32(..)), random.u16(0xC000..))).collect();
    let mut payload = [0; 1024];
    for message in 0..frames / 5 {
        let (qp, round) = (message % qps, message / qps);
        let (first, source_port) = starts[qp as usize];
        let (route, psn) = (Route { source_port, ..Route::new(Framing::Ipv4, end(1), end(2)) }, first + 4 * round);
        random.fill(&mut payload);
        let write = |(index, opcode)| {
            let mut packet = Packet::new(Opcode(opcode), Qpn::new(0x100 + qp), psn + index, &payload);
            packet.headers.reth = packet.headers.reth.and(Some(Reth { address: 1 << 20, rkey: RKey(7), len: 4096 }));
            packet.bth.ack_request = index == 3;
            packet.build(&route)
        };
        let ack = Packet::acknowledge(Qpn::new(0x10_0000 + qp), psn + 3, Syndrome::ACK, Msn::new(round + 1));
        let built: Vec<_> = (0..).zip([6, 7, 7, 8]).map(write).chain([ack.build(&route.reversed())]).collect();
        let times = (u64::from(message) * 5..).map(|frame| frame * 100);
        file.write_all(&to_pcap(times.zip(built.iter().map(Vec::as_slice)))[PCAP_HEADER_LEN..])?;
    }
    file.flush()
}

/// The fastest of several runs, and what the last one printed.
fn fastest(command: &mut Command) -> io::Result<(Duration, String)> {
    let (mut best, mut printed) = (Duration::MAX, String::new());
    for _ in 0..RUNS {
        let start = Instant::now();
        let output = command.output()?;
        best = best.min(start.elapsed());
        assert!(output.status.success(), "{command:?} failed");
        printed = String::from_utf8_lossy(&output.stdout).into_owned();
    }
    Ok((best, printed))
}

fn main() -> io::Result<ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    // Run again as the command, so that the peak memory is that of `check` alone.
    if args.first().is_some_and(|arg| arg == "check") {
        let status = rocedrill::cli::main();
        let memory = fs::read_to_string("/proc/self/status").unwrap_or_default();
        println!("{}", memory.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim());
        return Ok(status);
    }
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("writes.pcap");
    println!("row     frames    QPs     cksum     check  ratio  ns/frame  peak memory");
    for (name, frames, qps) in ROWS.into_iter().filter(|row| args.is_empty() || args.iter().any(|arg| arg == row.0)) {
        write_capture(&path, frames, qps)?;
        let (cksum, _) = fastest(Command::new("cksum").arg(&path))?;
        let (check, printed) = fastest(Command::new(std::env::current_exe()?).arg("check").arg(&path))?;
        assert!(printed.contains(&format!("{frames} with a good ICRC")), "{printed}");
        assert!(printed.contains(&format!("0 fail, 0 warn, 0 note in {qps} connections")), "{printed}");
        let (ratio, each) = (check.div_duration_f64(cksum), (check / frames).as_nanos());
        let memory = printed.lines().last().unwrap_or_default();
        println!("{name} {frames:9} {qps:6} {cksum:9.0?} {check:9.0?} {ratio:6.2} {each:9}  {memory}");
    }
    Ok(ExitCode::SUCCESS)
}
