//! A temporary folder in which to run the binary.

use std::fs;
use std::path::PathBuf;

pub struct Workdir(tempfile::TempDir);

impl Workdir {
    /// Breaks `rc.requester.ghost-ack`.
    pub const GHOST_FAULT: &str = "ghost-ack-completes";

    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    /// The exit status, and all that was printed.
    pub fn run(&self, arguments: &str) -> (i32, String) {
        crate::run_command::rocedrill(self.0.path(), arguments)
    }
}
