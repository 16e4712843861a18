//! RoCE as executable logic. Nothing here does I/O or reads a clock: time is an argument.
#![forbid(unsafe_code)]

pub mod congestion;
pub mod control;
pub mod endpoint;
pub mod fabric;
pub mod generate;
pub mod oracle;
pub mod rules;
pub mod time;
pub mod wire;
