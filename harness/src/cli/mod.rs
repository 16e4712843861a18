//! The command line. Each command has a file, with its `Args` and a `run` function.

mod check;
mod corpus;
mod decode;
mod differential;
mod doctor;
mod explain;
mod fuzz;
mod interrupt;
mod lab;
mod list;
mod outputs;
mod report;
mod run;
mod serve;
mod simulate;
mod vectors;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A conformance and fuzz test suite for RoCE.
#[derive(Parser)]
#[command(name = "rocedrill", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run conformance cases against a target
    Run(Box<run::Args>),
    /// Judge a packet capture, and summarise each connection in it
    Check(check::Args),
    /// Print a packet capture in the notation, or make a case of one connection
    Decode(decode::Args),
    /// Hold made-up conversations with a target, and shrink each finding to a script
    Fuzz(fuzz::Args),
    /// Write seeds and dictionaries for libFuzzer and AFL++
    Corpus(corpus::Args),
    /// Feed frames to another decoder, and report the fields that it reads otherwise
    Differential(differential::Args),
    /// List the cases, rules or seeded faults, one a line
    List(list::Args),
    /// Show a rule with its source, a case with its script, or a seeded fault
    Explain(explain::Args),
    /// Merge the shards of a run, or set several targets side by side
    Report(report::Args),
    /// Export stimulus and permitted responses as pcap, hex and JSON
    Vectors(vectors::Args),
    /// Simulate a fabric under congestion, and write plots, a CSV and a pcap
    Simulate(simulate::Args),
    /// Prepare the Linux guests behind `--target lab`
    Lab(lab::Args),
    /// Check a target step by step, and say what to mend
    Doctor(doctor::Args),
    /// Be a target: the reference endpoint on an interface, or as a simulator
    Serve(serve::Args),
}

/// How a command that did its job ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Nothing is wrong: status 0.
    Success = 0,
    /// Something broke a rule: status 1.
    Failure = 1,
    /// Nothing was judged, or not everything: status 2.
    Undecided = 2,
}

/// Why a command could not do its job; it exits with status 2. `?` makes one of any error.
#[derive(Debug)]
pub(crate) struct Error(pub String);

impl Error {
    /// For `map_err`: names the file that an error concerns.
    pub fn at<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Self {
        move |error| Self(format!("{}: {error}", path.display()))
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub(crate) fn print(text: &str) -> Result<(), Error> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error(format!("standard output: {error}"))),
        _ => Ok(()),
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(*args),
        Command::Check(args) => check::run(args),
        Command::Decode(args) => decode::run(args),
        Command::Fuzz(args) => fuzz::run(args),
        Command::Corpus(args) => corpus::run(args),
        Command::Differential(args) => differential::run(args),
        Command::List(args) => list::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Report(args) => report::run(args),
        Command::Vectors(args) => vectors::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Lab(args) => lab::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Serve(args) => serve::run(args),
    };
    ExitCode::from(outcome.unwrap_or_else(|Error(message)| {
        // With standard error closed too, the status is all that can be said.
        let _ = writeln!(io::stderr(), "error: {message}");
        Exit::Undecided
    }) as u8)
}
