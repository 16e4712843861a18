//! The integration tests, as one binary.

mod endpoint;
mod generate;
mod tshark;

mod wire;
