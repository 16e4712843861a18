//! A conformance and fuzz test suite for RoCE.

pub use roce_spec as spec;

pub mod cli;

pub mod notation;

pub mod runner;

pub mod target;
