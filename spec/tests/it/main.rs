//! The integration tests, as one binary.

mod endpoint;
mod tshark;

mod wire;
