//! Runs as captures.

use roce_spec::time::{Nanos, SECOND};

/// Marks a pcap file whose times are in nanoseconds.
const MAGIC: u32 = 0xA1B2_3C4D;
/// Version 2.4, as two little-endian halves.
const VERSION: u32 = 2 | 4 << 16;
const SNAP_LEN: u32 = 1 << 18;
const ETHERNET: u32 = 1;

/// A pcap file of Ethernet frames, each with its time.
pub fn to_pcap<'a>(frames: impl IntoIterator<Item = (Nanos, &'a [u8])>) -> Vec<u8> {
    let mut file = [MAGIC, VERSION, 0, 0, SNAP_LEN, ETHERNET].map(u32::to_le_bytes).concat();
    for (at, frame) in frames {
        let len = frame.len() as u32;
        file.extend([(at / SECOND) as u32, (at % SECOND) as u32, len, len].map(u32::to_le_bytes).as_flattened());
        file.extend_from_slice(frame);
    }
    file
}
