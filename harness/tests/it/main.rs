//! The integration tests, as one binary.

mod bench;
mod catalogue;
mod faults;
mod notation;
mod run_command;
mod runner;
mod target_file;
