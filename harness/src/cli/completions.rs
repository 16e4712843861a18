//! `rocedrill completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Error, Exit, print};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub(super) fn run(args: Args) -> Result<Exit, Error> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "rocedrill", &mut script);
    print(&String::from_utf8_lossy(&script)).map(|()| Exit::Success)
}
