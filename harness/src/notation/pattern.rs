//! The bytes that fill payloads and regions.

/// The first `len` bytes of pattern `number`. No pattern repeats, so misplaced data never looks right.
///
/// This is SplitMix64, spelled out because golden traces depend on its output never changing.
pub(crate) fn pattern(number: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    let mut state = number << 32;
    for word in bytes.as_chunks_mut().0 {
        state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (state ^ state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        *word = (mixed ^ mixed >> 31).to_le_bytes();
    }
    bytes.truncate(len);
    bytes
}

/// What a script's area holds at the start. These patterns are numbered clear of those of payloads.
pub(crate) fn region_pattern(area: usize, len: usize) -> Vec<u8> {
    pattern((1 << 31) + area as u64, len)
}
