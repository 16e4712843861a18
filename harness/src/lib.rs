//! A conformance and fuzz test suite for RoCE.

pub use roce_spec as spec;

pub mod baseline;

pub mod capture;

pub mod cli;

mod file;
pub use file::FileError;

pub mod control;
pub mod fuzzing;

pub mod golden;

mod doctor;

pub mod lab;

pub mod link;

pub mod notation;

pub mod pcap;
pub mod report;

pub mod runner;

pub mod simulate;

pub mod target;

pub mod vectors;
