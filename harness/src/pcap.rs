//! Writing pcap files of Ethernet frames, with times in nanoseconds.

use std::io::{self, Write};

use roce_spec::time::{Nanos, SECOND};

const NANOSECOND_MAGIC: u32 = 0xA1B2_3C4D;
const ETHERNET: u32 = 1;
const WHOLE_FRAMES: u32 = 1 << 18;

/// A whole pcap file, from frames and their times.
pub fn to_pcap<'a>(frames: impl IntoIterator<Item = (Nanos, &'a [u8])>) -> Vec<u8> {
    let mut file = header(WHOLE_FRAMES).as_flattened().to_vec();
    for (at, frame) in frames {
        file.extend([record(at, frame.len(), frame.len()).as_flattened(), frame].into_iter().flatten());
    }
    file
}

fn header(snap_len: u32) -> [[u8; 4]; 6] {
    let version = u32::from_le_bytes([2, 0, 4, 0]);
    [NANOSECOND_MAGIC, version, 0, 0, snap_len, ETHERNET].map(u32::to_le_bytes)
}

fn record(at: Nanos, kept: usize, len: usize) -> [[u8; 4]; 4] {
    [(at / SECOND) as u32, (at % SECOND) as u32, kept as u32, len as u32].map(u32::to_le_bytes)
}

/// Writes frames as they come.
pub struct PcapWriter<W> {
    out: W,
    snap_len: u32,
}

impl<W: Write> PcapWriter<W> {
    /// Starts a file that keeps the first `snap_len` bytes of each frame.
    pub fn new(mut out: W, snap_len: u32) -> io::Result<Self> {
        out.write_all(header(snap_len).as_flattened())?;
        Ok(Self { out, snap_len })
    }

    /// Adds a frame.
    pub fn write(&mut self, at: Nanos, frame: &[u8]) -> io::Result<()> {
        let kept = &frame[..frame.len().min(self.snap_len as usize)];
        self.out.write_all(record(at, kept.len(), frame.len()).as_flattened())?;
        self.out.write_all(kept)
    }

    /// Flushes the file, and gives it back.
    pub fn finish(mut self) -> io::Result<W> {
        self.out.flush().map(|()| self.out)
    }
}
