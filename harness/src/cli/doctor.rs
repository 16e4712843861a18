//! `rocedrill doctor`.

use anstyle::AnsiColor;

use super::{Error, Exit, interrupt, print};
use crate::doctor::{Health, examine};

#[derive(clap::Args)]
pub(super) struct Args {
    /// What to check: reference, lab, lab:KERNEL or a target's TOML file
    #[arg(long, default_value = "reference")]
    target: String,
}

pub(super) fn run(args: Args) -> Result<Exit, Error> {
    let (mut worst, mut printed) = (Health::Good, Ok(()));
    examine(&args.target, interrupt::watch()?, &mut |health, subject, detail| {
        let (word, colour) = match health {
            Health::Good => ("ok", AnsiColor::Green),
            Health::Doubtful => ("warn", AnsiColor::Yellow),
            Health::Broken => ("FAIL", AnsiColor::Red),
        };
        let style = colour.on_default().bold();
        worst = worst.max(health);
        if printed.is_ok() {
            printed = print(&format!("{style}{word:4}{style:#}  {subject:14}  {detail}\n"));
        }
    });
    printed.map(|()| if worst == Health::Broken { Exit::Undecided } else { Exit::Success })
}
