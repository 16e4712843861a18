//! Turns capture files into frames.
//!
//! One thread reads large blocks, finds the frames in them and verifies each ICRC while the bytes are in its cache.
//! The caller's thread then touches only headers. Blocks go back and forth, so memory stays flat.

mod format;
mod link;
mod source;

use std::io::{ErrorKind, Read};
use std::ops::{ControlFlow, Range};
use std::sync::mpsc;
use std::thread;

use roce_spec::time::Nanos;
use serde::Serialize;

use format::{Format, FormatError};
pub(crate) use link::{Content, Layer};
pub use source::Source;

const BLOCK_LEN: usize = 128 << 10;
const BLOCKS: usize = 4;
const CACHE_LINE: usize = 64;

/// A frame of a capture, out of its tunnels.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    /// Counts from 1, and runs on through a set of files.
    pub number: u64,
    pub at: Nanos,
    pub layer: Layer,
    pub bytes: &'a [u8],
    pub content: Content,
    /// Its record admits that the frame was longer.
    pub snapped: bool,
}

/// One file of a capture, as far as it was read.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct File {
    /// Its path.
    pub name: String,
    /// The number of its first frame.
    pub first_frame: u64,
    /// How many frames it gave.
    pub frames: u64,
    /// Whether it ends in mid-record.
    pub cut: bool,
    /// Why it could not be read to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

struct Entry {
    at: Nanos,
    layer: Layer,
    range: Range<usize>,
    content: Content,
    snapped: bool,
}

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl Block {
    /// Fetches every frame's headers from the other core's cache at once, so that the waits overlap.
    fn warm(&self) {
        let lines = self.entries.iter().flat_map(|entry| [entry.range.start, entry.range.start + CACHE_LINE]);
        std::hint::black_box(lines.filter_map(|offset| self.bytes.get(offset)).fold(0, |sum, byte| sum ^ byte));
    }
}

/// Hands every frame of `sources` to `visit`, until it breaks. A file that fails does not stop the next.
pub(crate) fn frames(sources: Vec<Source>, mut visit: impl FnMut(&Frame<'_>) -> ControlFlow<()>) -> Vec<File> {
    let mut number = 0;
    let mut visit_all = |block: &Block| {
        block.entries.iter().try_for_each(|&Entry { at, layer, ref range, content, snapped }| {
            number += 1;
            visit(&Frame { number, at, layer, bytes: &block.bytes[range.clone()], content, snapped })
        })
    };
    if sources.iter().all(|source| matches!(source, Source::Memory(_))) {
        return read_all(sources, |block| visit_all(&block).is_continue().then_some(block));
    }
    let ((to_visitor, full), (to_reader, empty)) = (mpsc::channel(), mpsc::channel());
    for _ in 1..BLOCKS {
        let _ = to_reader.send(Block::default());
    }
    let exchange = move |block| to_visitor.send(block).ok().and_then(|()| empty.recv().ok());
    let reader = thread::spawn(move || read_all(in_time_order(sources), exchange));
    for block in full {
        block.warm();
        if visit_all(&block).is_break() {
            // The reader may be waiting on a pipe, so it is left to end by itself.
            return Vec::new();
        }
        let _ = to_reader.send(block);
    }
    reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A shell sorts a rotated set as `cap1 cap10 cap2`, and a ring of files starts anywhere.
fn in_time_order(mut sources: Vec<Source>) -> Vec<Source> {
    let can_reopen = |source: &Source| matches!(source, Source::File(path) if path.is_file());
    if sources.len() > 1 && sources.iter().all(can_reopen) {
        sources.sort_by_cached_key(|source| {
            let mut first = None;
            read_all(vec![source.clone()], |block| {
                first = block.entries.first().map(|entry| entry.at);
                None
            });
            first
        });
    }
    sources
}

/// `exchange` takes a block of frames, and gives back one to fill unless reading should stop.
fn read_all(sources: Vec<Source>, mut exchange: impl FnMut(Block) -> Option<Block>) -> Vec<File> {
    let (mut files, mut block, mut first_frame) = (Vec::new(), Some(Block::default()), 1);
    for source in sources {
        let mut file = File { name: source.name(), first_frame, ..File::default() };
        file.error = read_file(source, &mut file, &mut block, &mut exchange).err().map(|error| error.to_string());
        first_frame += file.frames;
        files.push(file);
    }
    files
}

fn read_file(
    source: Source,
    file: &mut File,
    slot: &mut Option<Block>,
    exchange: &mut impl FnMut(Block) -> Option<Block>,
) -> Result<(), Box<dyn std::error::Error>> {
    let (mut input, mut format, mut partial) = (source.open()?, Format::default(), Vec::new());
    let mut filled = 0;
    while let Some(block) = slot {
        // Room grows only as bytes arrive, whatever length a record claims.
        if block.bytes.len() <= filled {
            block.bytes.resize(BLOCK_LEN.max(2 * filled), 0);
        }
        match input.read(&mut block.bytes[filled..]) {
            Ok(0) => break,
            Ok(len) => filled += len,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                file.cut = true;
                break;
            }
            Err(error) => return Err(error.into()),
        }
        let (used, outcome) = split(&mut format, block, filled);
        file.frames += block.entries.len() as u64;
        if block.entries.is_empty() {
            block.bytes.copy_within(used..filled, 0);
        } else {
            partial.clear();
            partial.extend_from_slice(&block.bytes[used..filled]);
            *slot = slot.take().and_then(&mut *exchange);
            if let Some(next) = slot {
                next.bytes.resize(next.bytes.len().max(BLOCK_LEN).max(partial.len()), 0);
                next.bytes[..partial.len()].copy_from_slice(&partial);
            }
        }
        filled -= used;
        outcome?;
    }
    if !format.is_known() {
        return Err(if filled == 0 { "this is empty, not a capture".into() } else { FormatError::NoCapture.into() });
    }
    file.cut |= filled > 0;
    Ok(())
}

/// Lists the whole records among the first `filled` bytes of a block. Says how many bytes they take.
fn split(format: &mut Format, block: &mut Block, filled: usize) -> (usize, Result<(), FormatError>) {
    block.entries.clear();
    let mut used = 0;
    loop {
        let (len, record) = match format.step(&block.bytes[used..filled]) {
            Ok(Some(step)) => step,
            outcome => return (used, outcome.map(drop)),
        };
        used += len;
        if let Some(record) = record {
            let (layer, bytes, content) = link::unwrap(record.link_type, record.bytes);
            let start = bytes.as_ptr().addr() - block.bytes.as_ptr().addr();
            let range = start..start + bytes.len();
            block.entries.push(Entry { at: record.at, layer, range, content, snapped: record.snapped });
        }
    }
}
