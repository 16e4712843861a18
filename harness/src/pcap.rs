//! Writing pcap files of Ethernet frames, with times in nanoseconds.

use std::io::{self, Write};

use roce_spec::time::{Nanos, SECOND};

const NANOSECOND_MAGIC: u32 = 0xA1B2_3C4D;
const ETHERNET: u32 = 1;

/// Writes frames as they come.
pub struct PcapWriter<W> {
    out: W,
    snap_len: u32,
}

impl<W: Write> PcapWriter<W> {
    /// Starts a file that keeps the first `snap_len` bytes of each frame.
    pub fn new(mut out: W, snap_len: u32) -> io::Result<Self> {
        let version = u32::from_le_bytes([2, 0, 4, 0]);
        out.write_all([NANOSECOND_MAGIC, version, 0, 0, snap_len, ETHERNET].map(u32::to_le_bytes).as_flattened())?;
        Ok(Self { out, snap_len })
    }

    /// Adds a frame.
    pub fn write(&mut self, at: Nanos, frame: &[u8]) -> io::Result<()> {
        let kept = &frame[..frame.len().min(self.snap_len as usize)];
        let record = [(at / SECOND) as u32, (at % SECOND) as u32, kept.len() as u32, frame.len() as u32];
        self.out.write_all(record.map(u32::to_le_bytes).as_flattened())?;
        self.out.write_all(kept)
    }

    /// Flushes the file, and gives it back.
    pub fn finish(mut self) -> io::Result<W> {
        self.out.flush().map(|()| self.out)
    }
}
