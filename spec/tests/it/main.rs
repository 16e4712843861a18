//! The integration tests, as one binary.

mod tshark;

mod wire;
