//! The raw link's send rate beside a bare `sendmmsg` loop, on a veth pair in a namespace of its own.

use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::process::Command;

use rocedrill::link::{PacketLink, Station, Surroundings};
use rocedrill::spec::wire::{Opcode, Packet, Psn, Qpn};
use rocedrill::target::Link;
use socket2::{Domain, Socket, Type};

use crate::{Outcome, ROLE, fastest, printed, route};

const BATCH: usize = 256;
const BATCHES: usize = 2_000;

pub fn run() -> Outcome {
    let mut inside = Command::new("unshare");
    inside.args(["--map-root-user", "--net"]).arg(std::env::current_exe()?).env(ROLE, "link");
    print!("{}", printed(&mut inside).unwrap_or_else(|error| format!("not run: {error}\n")));
    Ok(())
}

fn rate(mut send_batch: impl FnMut() -> Outcome) -> Outcome<f64> {
    let (time, ()) = fastest(5, || (0..BATCHES).try_for_each(|_| send_batch()))?;
    Ok((BATCH * BATCHES) as f64 / time.as_secs_f64())
}

fn bare(frame: &[u8]) -> Outcome<f64> {
    let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
    let mut slice = IoSlice::new(frame);
    // SAFETY: zero is a valid `sockaddr_ll` and `mmsghdr`, the name is a C string, and `bind` gets the true length.
    let mut message: libc::mmsghdr = unsafe {
        let sll_ifindex = libc::if_nametoindex(c"near".as_ptr()) as _;
        let address = libc::sockaddr_ll { sll_family: libc::AF_PACKET as _, sll_ifindex, ..std::mem::zeroed() };
        assert_eq!(libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _), 0);
        std::mem::zeroed()
    };
    (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = ((&raw mut slice).cast(), 1);
    let mut messages = [message; BATCH];
    rate(|| {
        // SAFETY: there are `BATCH` messages, and each points at `slice`, which is laid out as an `iovec`.
        let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), messages.as_mut_ptr(), BATCH as _, 0) };
        if sent as usize == BATCH { Ok(()) } else { Err(io::Error::last_os_error().into()) }
    })
}

pub fn in_namespace() -> Outcome {
    for line in ["link add near up type veth peer name far", "link set far up"] {
        printed(Command::new("ip").args(line.split(' ')))?;
    }
    let route = route();
    let frame = Packet::new(Opcode::SEND_ONLY, Qpn::new(17), Psn::new(0), &[7; 256]).build(&route);
    let bare = bare(&frame)?;
    let mut link = PacketLink::open("near", Station::sending(route.source_mac, &[route]), Surroundings::default())?;
    let batch = [frame.as_slice(); BATCH];
    println!("bare sendmmsg: {bare:.0} frames/s");
    let show = |name, rate: f64| println!("{name}: {rate:.0} frames/s, {:.0}%", 100.0 * rate / bare);
    show("the link, in batches", rate(|| Ok(link.send_all(&batch)?))?);
    show("the link, frame by frame", rate(|| Ok(batch.iter().try_for_each(|frame| link.send(frame))?))?);
    assert_eq!(link.drops(), 0, "frames were dropped, so the rates mean nothing");
    Ok(())
}
