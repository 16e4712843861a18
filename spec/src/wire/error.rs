//! Why bytes could not be read.

/// A field that is missing or holds a value that stops the parse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} at byte {offset} {problem}")]
pub struct ParseError {
    /// The header or field.
    pub field: &'static str,
    /// Where it starts, from the start of the frame.
    pub offset: usize,
    /// What is wrong with it.
    pub problem: &'static str,
}

impl ParseError {
    #[inline]
    pub(super) fn cut(field: &'static str, offset: usize) -> Self {
        Self { field, offset, problem: "is cut short" }
    }
}

/// Takes fixed-size fields off the front of a slice, and remembers the offset for errors.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub rest: &'a [u8],
    pub offset: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn take<const N: usize>(&mut self, field: &'static str) -> Result<&'a [u8; N], ParseError> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(ParseError::cut(field, self.offset))?;
        self.rest = rest;
        self.offset += N;
        Ok(head)
    }
}

/// The big-endian number in up to eight bytes.
#[inline]
pub(super) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
